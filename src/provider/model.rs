//! One model on one server, with its cached metadata and learned compatibility flags.

use super::adapter::{ProviderAdapter, Target};
use super::cached_turn::CachedTurn;
use super::cloud;
use super::compatibility::{CompatibilityFlag, CompatibilityFlags, LearnedFlags};
use super::corrections::CorrectionCache;
use super::discovery::DiscoveryCache;
use super::endpoint::{Endpoint, QUERY_TIMEOUT};
use super::errors;
use super::health::Health;
use super::info::{ModelInfo, Purpose, ServerKind};
use super::installed;
use super::installed::InstalledModel;
use super::ollama::Ollama;
use super::openai::ChatCompletions;
use super::prefill::PrefillSpeed;
use super::probe::is_chat_model_name;
use crate::codec::json::{Json, Raw};
use crate::codec::lines::MAX_MESSAGE_BYTES;
use crate::config::settings::ModelSettings;
use crate::memory::IncrementalReservation;
use crate::memory::threads;
use crate::net::HttpClient;
use crate::object;
use crate::protocol::ollama::is_same_model;
use crate::types::Usage;
use crate::types::context::RequestContext;
use crate::util::cancel::Cancel;
use crate::util::clock::Instant;
use crate::util::error::{Error, Result};
use crate::util::sync::lock;
use crate::util::text;
use std::sync::{Arc, Mutex};

pub struct Model {
    pub health: Health,
    endpoint: Endpoint,
    discovery: DiscoveryCache,
    learned: Mutex<LearnedFlags>,
    pub(super) corrections: Mutex<CorrectionCache>,
    pub(super) prefill_speed: Mutex<PrefillSpeed>,
    pub(super) cached_turn: Mutex<Option<Arc<CachedTurn>>>,
    /// Used only if the server is detected as Ollama.
    ollama: Ollama,
}

#[derive(Clone, Copy)]
pub enum EmbeddingRoute {
    /// `/v1/embeddings`
    OpenAi,
    /// `/api/embed`
    Ollama,
    /// `/api/embeddings`
    OllamaLegacy,
}

impl Model {
    pub fn new(http: &Arc<HttpClient>, settings: ModelSettings, purpose: Purpose) -> Model {
        Model::from_endpoint(Endpoint::new(http, settings, purpose))
    }

    /// Creates a `Model` for `name` on the same server.
    pub fn for_model(&self, name: &str) -> Model {
        Model::from_endpoint(self.endpoint.for_model(name))
    }

    fn from_endpoint(endpoint: Endpoint) -> Model {
        Model {
            health: Health::default(),
            endpoint,
            discovery: DiscoveryCache::default(),
            learned: Mutex::default(),
            corrections: Mutex::default(),
            prefill_speed: Mutex::default(),
            cached_turn: Mutex::default(),
            ollama: Ollama::default(),
        }
    }

    pub fn get_settings(&self) -> &ModelSettings {
        &self.endpoint.settings
    }

    /// Returns the model metadata, probing the server if the cache has expired.
    pub fn get_info(&self, cancel: &Cancel) -> Result<Arc<ModelInfo>> {
        self.discovery.get(&self.endpoint, cancel)
    }

    /// Returns the last probe result without a request, or `None` before the first probe.
    pub fn get_cached_info(&self) -> Option<Result<Arc<ModelInfo>>> {
        self.discovery.peek()
    }

    /// Lists the models installed on a local server.
    pub fn list_installed_models(
        &self,
        info: Option<&ModelInfo>,
        cancel: &Cancel,
    ) -> Result<Vec<InstalledModel>> {
        installed::list_models(&self.endpoint, info, cancel)
            .map_err(|error| self.endpoint.add_hint(error))
    }

    /// Returns true if the model supports chat. Uses the model name if the server does not report
    /// it.
    pub fn supports_chat(&self) -> bool {
        match self.get_cached_info() {
            Some(Ok(info)) if info.server_kind == ServerKind::Ollama => info.can_chat,
            _ => self
                .get_settings()
                .name
                .as_deref()
                .is_none_or(is_chat_model_name),
        }
    }

    /// Tells Ollama to unload the model. Other servers have no such request.
    pub fn unload(&self, cancel: &Cancel) -> Result<()> {
        let info = self.get_info(cancel)?;
        if info.server_kind == ServerKind::Ollama {
            let body = object! {"model": info.name, "keep_alive": 0u64};
            let url = self.endpoint.build_root_url("api/generate");
            self.endpoint
                .query_json(&url, Some(body.as_text()), cancel)?;
        }
        Ok(())
    }

    /// Starts a background health check, unless the last result is still fresh.
    pub fn start_health_check(self: &Arc<Self>) {
        if !self.health.begin_check() {
            return;
        }
        let model = self.clone();
        let check = move || {
            let Model {
                health, endpoint, ..
            } = &*model;
            let cancel = Cancel::from_timeout(2 * QUERY_TIMEOUT);
            let result = model.get_info(&cancel).and_then(|info| {
                health
                    .check_server(endpoint, &info, &cancel)
                    .map_err(|error| endpoint.add_hint(error))
            });
            health.finish_check(endpoint, result.err());
        };
        if threads::spawn("health", check).is_err() {
            self.health
                .finish_check(&self.endpoint, self.health.get_check_error());
        }
    }

    /// Returns true unless the server reports no tool support or the `NoTools` flag is set.
    pub fn supports_tools(&self, info: &ModelInfo) -> bool {
        info.supports_tools != Some(false) && !self.get_flags().contains(CompatibilityFlag::NoTools)
    }

    /// Returns `MODEL_VISION` if set. Otherwise assumes vision support unless the server reports
    /// none or the `NoImages` flag is set.
    pub fn has_vision(&self, info: &ModelInfo) -> bool {
        let detected = info.has_vision != Some(false)
            && !self.get_flags().contains(CompatibilityFlag::NoImages);
        self.get_settings().has_vision.unwrap_or(detected)
    }

    /// Formats a one-line, human-readable description of the model.
    pub fn format_summary(&self, info: &ModelInfo) -> String {
        let server = info.server_kind.get_display_name();
        let origin = self.get_settings().base_url.get_origin();
        let mut summary = format!("{} on {server} at {origin}", info.name);
        if info.supports_tools.is_some() {
            summary += if self.supports_tools(info) {
                ", takes tools"
            } else {
                ", no native tools"
            };
        }
        if self.get_settings().has_vision.or(info.has_vision).is_some() {
            summary += if self.has_vision(info) {
                ", sees"
            } else {
                ", text only"
            };
        }
        if let Some(tokens) = info.context_length {
            summary += &format!(", context up to {tokens}");
        }
        summary
    }

    /// Returns the descriptions of the learned compatibility flags.
    pub fn describe_flags(&self) -> Vec<&'static str> {
        lock(&self.learned).describe_flags(Instant::now())
    }

    pub fn clear_flags(&self) {
        *lock(&self.learned) = LearnedFlags::default();
    }

    /// Under `OFFLINE`, returns an error if `name` is a cloud model of this server.
    fn reject_cloud_model(&self, name: &str, info: &ModelInfo, cancel: &Cancel) -> Result<()> {
        if !self.get_settings().offline {
            return Ok(());
        }
        let is_match =
            |model: &InstalledModel| model.is_cloud_model() && is_same_model(&model.name, name);
        if cloud::has_cloud_tag(name)
            || self
                .list_installed_models(Some(info), cancel)?
                .iter()
                .any(is_match)
        {
            return Err(cloud::build_offline_error(name));
        }
        Ok(())
    }

    /// Forwards an embedding request, and returns the response body.
    pub fn forward_embedding_request(
        &self,
        info: &ModelInfo,
        route: EmbeddingRoute,
        body: Raw,
        context: &RequestContext,
        cancel: &Cancel,
    ) -> Result<Vec<u8>> {
        self.reject_cloud_model(&body.get("model").as_string_or_empty(), info, cancel)?;
        let url = match route {
            EmbeddingRoute::OpenAi => info.urls.api.join("embeddings")?,
            EmbeddingRoute::Ollama => info.urls.root.join("api/embed")?,
            EmbeddingRoute::OllamaLegacy => info.urls.root.join("api/embeddings")?,
        };
        let response = self.endpoint.post_json(&url, body.as_text(), cancel);
        let mut response = response.map_err(|error| self.endpoint.add_hint(error))?;
        if !response.status.is_success() {
            return Err(self.endpoint.add_hint(errors::from_response(response)));
        }
        let mut reservation = IncrementalReservation::default();
        let response_body = response.read_all(MAX_MESSAGE_BYTES, &mut reservation)?;
        // The response to the client is a second copy of the body.
        reservation.ensure_total_reserved(2 * response_body.len(), &context.cancel)?;
        context.memory.merge_from(reservation.finish());
        if let Ok(body) = Raw::parse(&text::decode_utf8_lossy(&response_body)) {
            let [usage, ollama_count] = body.get_fields(["usage", "prompt_eval_count"]);
            let count = usage.get("prompt_tokens").or(ollama_count).as_number();
            context.record_token_usage(&Usage::from_counts(count, None).unwrap_or_default());
        }
        Ok(response_body)
    }

    /// Returns one embedding for each of `texts`, from the model `name` on the same server.
    pub fn embed_texts(
        &self,
        name: &str,
        texts: &[&str],
        context: &RequestContext,
        cancel: &Cancel,
    ) -> Result<Vec<Vec<f32>>> {
        let info = self.get_info(cancel)?;
        let route = match info.server_kind {
            ServerKind::Ollama => EmbeddingRoute::Ollama,
            ServerKind::LlamaCpp | ServerKind::OpenAiCompatible => EmbeddingRoute::OpenAi,
        };
        let body = object! {"model": name, "input": Json::from_items(texts.iter().copied())};
        let response_body =
            self.forward_embedding_request(&info, route, body.as_raw(), context, cancel)?;
        let response_body = text::decode_utf8_lossy(&response_body);
        let [ollama_vectors, openai_items] = Raw::parse(&response_body)
            .unwrap_or(Raw::NULL)
            .get_fields(["embeddings", "data"]);
        let vectors = ollama_vectors
            .iter_items()
            .chain(openai_items.iter_items().map(|item| item.get("embedding")));
        let parse_vector = |vector: Raw| vector.iter_items().filter_map(Raw::as_number).collect();
        let vectors: Vec<Vec<f32>> = vectors.map(parse_vector).collect();
        if vectors.len() != texts.len() || vectors.iter().any(Vec::is_empty) {
            return Err(Error::peer(format!(
                "expected {} non-empty embeddings in the response of {name:?}",
                texts.len()
            )));
        }
        Ok(vectors)
    }

    pub(super) fn refresh_info(&self, cancel: &Cancel) -> Result<Arc<ModelInfo>> {
        self.discovery.refresh_info(&self.endpoint, cancel)
    }

    pub(super) fn get_adapter(&self, info: &ModelInfo) -> &dyn ProviderAdapter {
        match info.server_kind {
            ServerKind::Ollama => &self.ollama,
            ServerKind::LlamaCpp | ServerKind::OpenAiCompatible => &ChatCompletions,
        }
    }

    pub(super) fn build_target<'a>(
        &'a self,
        info: &'a ModelInfo,
        cancel: &'a Cancel,
    ) -> Target<'a> {
        Target {
            endpoint: &self.endpoint,
            info,
            cancel,
        }
    }

    pub(super) fn get_flags(&self) -> CompatibilityFlags {
        lock(&self.learned).get_active_flags(Instant::now())
    }

    pub(super) fn record_flags(&self, confirmed: CompatibilityFlags) {
        if confirmed != CompatibilityFlags::default() {
            lock(&self.learned).add_flags(confirmed, Instant::now());
        }
    }
}
