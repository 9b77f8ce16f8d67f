//! Detects the server kind, selects a model, and queries the model's capabilities.
//!
//! `/api/tags` identifies Ollama, and `/props` identifies llama.cpp. Any other server only needs a
//! model list, which is optional if `MODEL` is set.

use super::cloud;
use super::endpoint::{Endpoint, parse_azure_deployment};
use super::info::{ModelInfo, Purpose, ServerKind, ServerUrls};
use super::lm_studio;
use crate::codec::json::{Json, Raw};
use crate::codec::url::Url;
use crate::config::settings::get_api_path;
use crate::object;
use crate::protocol::ollama::is_same_model;
use crate::util::cancel::Cancel;
use crate::util::error::{Error, ErrorKind, Result, UpstreamError};
use crate::util::sync::lock;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

const DEFAULT_VISION_MODEL: &str = "gpt-4.1-mini";

/// The fallback if Ollama reports no context length. Ollama caps `num_ctx` at the trained length.
const ASSUMED_TRAINED_CONTEXT: usize = 131_072;

const TAGS_RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(200), Duration::from_millis(600)];

/// Substrings that identify the names of non-chat models.
const NON_CHAT_KEYWORDS: [&str; 7] = [
    "embed",
    "rerank",
    "whisper",
    "tts",
    "dall-e",
    "moderation",
    "image",
];

/// Caches Ollama's `/api/show` by model name and digest. That route is slow, and its response
/// changes only with the digest.
pub type CapabilityCache = Mutex<HashMap<String, Capabilities>>;

#[derive(Clone)]
pub struct Capabilities {
    system_prompt: String,
    can_chat: bool,
    supports_tools: Option<bool>,
    has_vision: bool,
    can_think: bool,
    location: Location,
    trained_context_length: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Location {
    Local,
    Cloud,
}

pub struct Probe<'a> {
    endpoint: &'a Endpoint,
    capabilities: &'a CapabilityCache,
    /// The result of the previous probe.
    previous: Option<&'a ModelInfo>,
    cancel: &'a Cancel,
    /// The last transient error. The failed route may exist, so the probe result is incomplete.
    transient_error: Option<Error>,
}

impl<'a> Probe<'a> {
    pub fn new(
        endpoint: &'a Endpoint,
        capabilities: &'a CapabilityCache,
        previous: Option<&'a ModelInfo>,
        cancel: &'a Cancel,
    ) -> Probe<'a> {
        Probe {
            endpoint,
            capabilities,
            previous,
            cancel,
            transient_error: None,
        }
    }

    pub fn is_incomplete(&self) -> bool {
        self.transient_error.is_some()
    }

    pub fn detect_model(&mut self) -> Result<ModelInfo> {
        let tags = self.query_tags()?;
        let tags_error = self.transient_error.clone();
        // llama-server also has this route, but returns `data` in addition to `models`.
        let [installed, data] = tags.as_raw().get_fields(["models", "data"]);
        if installed.is_array() && data.is_null() && !self.is_sglang(installed)? {
            Ok(ModelInfo {
                ollama_version: self.query_ollama_version()?,
                ..self.probe_ollama(installed)?
            })
        } else {
            self.probe_openai_compatible(tags_error)
        }
    }

    /// Returns the major and minor version, or zeros if the server does not report them.
    fn query_ollama_version(&mut self) -> Result<[u32; 2]> {
        let response = self.query_route(&self.endpoint.build_root_url("api/version"), None)?;
        let version = response.as_raw().get("version").as_string_or_empty();
        let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
        Ok([(); 2].map(|()| numbers.next().unwrap_or(0)))
    }

    /// Returns true for SGLang, which emulates Ollama's routes without tool support, and reports a
    /// model size of 0.
    fn is_sglang(&mut self, installed: Raw) -> Result<bool> {
        if installed.as_text().contains("sglang") {
            return Ok(true);
        }
        if !installed
            .iter_items()
            .any(|tag| tag.get("size").as_number() == Some(0))
        {
            return Ok(false);
        }
        let (_, listing) = self.find_model_list()?;
        Ok(listing
            .as_raw()
            .get("data")
            .first()
            .get("owned_by")
            .equals_str("sglang"))
    }

    /// Queries `/api/tags`, with brief retries in case Ollama is starting or overloaded.
    fn query_tags(&mut self) -> Result<Json<'static>> {
        let url = self.endpoint.build_root_url("api/tags");
        let mut tags = self.query_route(&url, None)?;
        for delay in TAGS_RETRY_DELAYS {
            let is_busy = |error: &Error| error.kind != ErrorKind::TimedOut;
            if self.previous.is_some()
                || self
                    .transient_error
                    .take_if(|error| is_busy(error))
                    .is_none()
            {
                break;
            }
            self.cancel.sleep(delay)?;
            tags = self.query_route(&url, None)?;
        }
        Ok(tags)
    }

    /// Probes a non-Ollama server. If `tags_error` is set, requires evidence that the server is not
    /// Ollama, whose OpenAI route silently truncates long prompts.
    fn probe_openai_compatible(&mut self, tags_error: Option<Error>) -> Result<ModelInfo> {
        let mut props = self.query_route(&self.endpoint.build_root_url("props"), None)?;
        let is_llama_cpp = props
            .as_raw()
            .get("default_generation_settings")
            .is_object();
        let (api_prefix, listing) = self.find_model_list()?;
        let listed = listing.as_raw().get("data");
        if let Some(error) = tags_error
            && !is_llama_cpp
            && !listed.iter_items().any(is_non_ollama_entry)
        {
            return Err(
                error.with_context("cannot detect the server kind, because /api/tags failed")
            );
        }
        let name = self.select_listed_model(listed)?;

        let entry = listed
            .iter_items()
            .find(|entry| entry.get("id").equals_str(&name))
            .unwrap_or(Raw::NULL);
        if props.as_raw().get("role").equals_str("router") {
            if let Some(info) = self.find_unloaded_model(entry) {
                return Ok(info.clone());
            }
            props = self.query_model_properties(&name)?;
        }
        let fields = [
            "default_generation_settings",
            "chat_template",
            "chat_template_caps",
            "modalities",
        ];
        let [generation, template, capabilities, modalities] = props.as_raw().get_fields(fields);
        // llama.cpp, vLLM and OpenRouter each report the context length in a different field.
        let reported_length = generation
            .get("n_ctx")
            .or(entry.get("max_model_len"))
            .or(entry.get("context_length"));
        let configured_length = self.endpoint.settings.context_length;
        let limits = [configured_length, parse_positive_number(reported_length)];
        let mut info = ModelInfo {
            name,
            server_kind: ServerKind::OpenAiCompatible,
            supports_tools: capabilities.get("supports_tools").as_bool(),
            has_vision: modalities.get("vision").as_bool(),
            can_think: false,
            runs_locally: is_llama_cpp,
            ollama_version: [0, 0],
            can_chat: true,
            system_prompt: String::new(),
            chat_template: template.as_string_or_empty().into(),
            context_length: limits.into_iter().flatten().min(),
            urls: ServerUrls {
                root: self.endpoint.build_root_url(""),
                api: self.build_url(&api_prefix, ""),
                chat: self.build_url(&api_prefix, "chat/completions"),
            },
        };
        if is_llama_cpp {
            info.server_kind = ServerKind::LlamaCpp;
        } else if listed.first().get("owned_by").equals_str(lm_studio::OWNER) {
            let models = self.query_route(&self.endpoint.build_root_url("api/v1/models"), None)?;
            lm_studio::apply_model_list(models.as_raw(), &mut info);
        }
        Ok(info)
    }

    /// Returns the previous result for the router's model `entry`, unless that is loaded. Asking
    /// for its properties would load it, and might unload another one.
    fn find_unloaded_model(&self, entry: Raw) -> Option<&'a ModelInfo> {
        self.previous.filter(|info| {
            entry.get("id").equals_str(&info.name)
                && !entry.get("status").get("value").equals_str("loaded")
                && !info.chat_template.is_empty()
        })
    }

    fn query_model_properties(&mut self, name: &str) -> Result<Json<'static>> {
        let reference = format!(
            "props?model={}",
            utf8_percent_encode(name, NON_ALPHANUMERIC)
        );
        self.query_route(
            &self.endpoint.build_root_url("props").join(&reference)?,
            None,
        )
    }

    /// Returns the path prefix of the OpenAI routes, and the response of its `models` route. Users
    /// often omit `/v1`, but a few servers have no such prefix.
    fn find_model_list(&mut self) -> Result<(String, Json<'static>)> {
        let configured_prefix = get_api_path(&self.endpoint.settings.base_url);
        let default_prefix = self.get_default_api_prefix();
        let listing = self.query_route(&self.build_url(&default_prefix, "models"), None)?;
        if listing.as_raw().get("data").is_array() || default_prefix == configured_prefix {
            return Ok((default_prefix, listing));
        }
        let listing = self.query_route(&self.build_url(configured_prefix, "models"), None)?;
        if listing.as_raw().get("data").is_array() {
            Ok((configured_prefix.into(), listing))
        } else {
            Ok((default_prefix, listing))
        }
    }

    /// Returns the configured path, with `/v1` appended unless it has a version such as
    /// `/v1beta/openai`.
    fn get_default_api_prefix(&self) -> String {
        let path = get_api_path(&self.endpoint.settings.base_url);
        let is_version = |segment: &str| matches!(segment.as_bytes(), [b'v', b'0'..=b'9', ..]);
        let is_azure = parse_azure_deployment(&self.endpoint.settings.base_url).is_some();
        if is_azure || path.split('/').any(is_version) {
            path.into()
        } else {
            format!("{path}/v1")
        }
    }

    fn select_listed_model(&mut self, listed: Raw) -> Result<String> {
        if let Some(name) = &self.endpoint.settings.name {
            if self.endpoint.settings.offline && cloud::has_cloud_tag(name) {
                return Err(cloud::build_offline_error(name));
            }
            return Ok(name.clone());
        }
        if let Some(name) = parse_azure_deployment(&self.endpoint.settings.base_url) {
            return Ok(name.into());
        }
        if self.endpoint.purpose == Purpose::Vision {
            return Ok(DEFAULT_VISION_MODEL.into());
        }
        for name in listed
            .iter_items()
            .filter_map(|entry| entry.get("id").as_string())
        {
            if is_chat_model_name(&name) && !cloud::has_cloud_tag(&name) {
                return Ok(name.into());
            }
        }
        if let Some(error) = self.transient_error.take() {
            return Err(error);
        }
        let origin = self.endpoint.settings.base_url.get_origin();
        Err(Error::peer(format!("{origin} lists no chat model"))
            .with_hint("set MODEL, or correct MODEL_API_BASE"))
    }

    fn probe_ollama(&mut self, installed: Raw) -> Result<ModelInfo> {
        let mut tags: Vec<_> = installed.iter_items().collect();
        if let Some(configured_name) = &self.endpoint.settings.name {
            let Some(tag) = tags
                .iter()
                .find(|tag| is_same_model(&get_tag_name(**tag), configured_name))
            else {
                return Err(self.build_no_model_error(installed));
            };
            // `/api/show` of a cloud model may itself be relayed.
            let is_offline = self.endpoint.settings.offline;
            if is_offline && cloud::is_cloud_entry(*tag) {
                return Err(cloud::build_offline_error(configured_name));
            }
            let capabilities = self.query_capabilities(*tag)?;
            if is_offline && capabilities.location == Location::Cloud {
                return Err(cloud::build_offline_error(configured_name));
            }
            return Ok(self.build_ollama_info(configured_name.clone(), &capabilities));
        }

        // Ollama lists the newest model first. Pulling a model must not change the selection.
        tags.sort_by_key(|tag| {
            self.previous
                .is_none_or(|info| info.name != get_tag_name(*tag))
        });
        tags.retain(|tag| !cloud::is_cloud_entry(*tag));
        let mut without_tools = None;
        for tag in tags {
            let capabilities = self.query_capabilities(tag)?;
            if capabilities.location == Location::Cloud {
                continue;
            }
            let info = self.build_ollama_info(get_tag_name(tag), &capabilities);
            match self.endpoint.purpose {
                Purpose::Vision if capabilities.has_vision => return Ok(info),
                Purpose::Chat if capabilities.can_chat => {
                    if capabilities.supports_tools != Some(false) {
                        return Ok(info);
                    }
                    without_tools.get_or_insert(info);
                }
                Purpose::Vision | Purpose::Chat => {}
            }
        }
        without_tools.ok_or_else(|| self.build_no_model_error(installed))
    }

    fn build_ollama_info(&self, name: String, capabilities: &Capabilities) -> ModelInfo {
        let limits = [
            self.endpoint.settings.context_length,
            capabilities.trained_context_length,
        ];
        ModelInfo {
            name,
            server_kind: ServerKind::Ollama,
            supports_tools: capabilities.supports_tools,
            has_vision: Some(capabilities.has_vision),
            can_think: capabilities.can_think,
            runs_locally: capabilities.location == Location::Local,
            ollama_version: [0, 0],
            can_chat: capabilities.can_chat,
            system_prompt: capabilities.system_prompt.clone(),
            chat_template: String::new(),
            context_length: limits
                .into_iter()
                .flatten()
                .min()
                .or(Some(ASSUMED_TRAINED_CONTEXT)),
            urls: ServerUrls {
                root: self.endpoint.build_root_url(""),
                api: self.build_url(&self.get_default_api_prefix(), ""),
                chat: self.endpoint.build_root_url("api/chat"),
            },
        }
    }

    fn query_capabilities(&mut self, tag: Raw) -> Result<Capabilities> {
        let name = get_tag_name(tag);
        let cache_key = format!("{name} {}", tag.get("digest").as_text());
        if let Some(capabilities) = lock(self.capabilities).get(&cache_key) {
            return Ok(capabilities.clone());
        }
        let body = object! {"model": name};
        let show_response = self.query_route(
            &self.endpoint.build_root_url("api/show"),
            Some(body.as_text()),
        )?;
        let capabilities = Capabilities::parse(show_response.as_raw(), tag);
        if !self.is_incomplete() {
            lock(self.capabilities).insert(cache_key, capabilities.clone());
        }
        Ok(capabilities)
    }

    fn build_no_model_error(&self, installed: Raw) -> Error {
        let purpose = self.endpoint.purpose;
        let (problem, suggestion) = match (&self.endpoint.settings.name, purpose) {
            (Some(name), _) => (
                format!("the model {name:?} is not installed in Ollama"),
                &**name,
            ),
            (None, Purpose::Chat) => ("Ollama has no local chat model".into(), "qwen3:4b"),
            (None, Purpose::Vision) => ("Ollama has no local vision model".into(), "qwen2.5vl:3b"),
        };
        let names: Vec<_> = installed.iter_items().map(get_tag_name).collect();
        let names = if names.is_empty() {
            "none".into()
        } else {
            names.join(", ")
        };
        let kind = match purpose {
            Purpose::Chat => ErrorKind::ModelNotFound,
            Purpose::Vision => ErrorKind::NoVisionModel,
        };
        Error::new(kind, format!("{problem} (installed: {names})")).with_hint(format!(
            "run `ollama pull {suggestion}`, or set {}",
            purpose.get_model_setting()
        ))
    }

    /// Queries `url`, returning `null` if the route fails. Returns an error only if the server is
    /// unreachable or the request is cancelled.
    fn query_route(&mut self, url: &Url, body: Option<&str>) -> Result<Json<'static>> {
        // After one timeout, skip the remaining routes, which would probably time out too.
        if self
            .transient_error
            .as_ref()
            .is_some_and(|error| error.kind == ErrorKind::TimedOut)
        {
            return Ok(Raw::NULL.into());
        }
        let error = match self.endpoint.query_json(url, body, self.cancel) {
            Ok(response) => return Ok(response),
            Err(error) => error,
        };
        // Hosted servers also return authentication errors for unknown routes. So such an error is
        // relevant only for the model list, and only if the list is required.
        let needs_this_route =
            url.get_path().ends_with("/models") && self.endpoint.settings.name.is_none();
        let is_transient = match &error.kind {
            _ if error.is_cancellation() => return Err(error),
            ErrorKind::Unreachable => return Err(error),
            ErrorKind::ContextOverflow => false,
            _ => error
                .as_upstream_error()
                .is_none_or(|upstream: &UpstreamError| {
                    upstream.is_transient() || (upstream.is_auth_failure() && needs_this_route)
                }),
        };
        if is_transient {
            self.transient_error = Some(error);
        }
        Ok(Raw::NULL.into())
    }

    fn build_url(&self, prefix: &str, route: &str) -> Url {
        self.endpoint
            .settings
            .base_url
            .with_path(&format!("{prefix}/{route}"))
    }
}

impl Capabilities {
    /// Parses `show_response`, from `/api/show`, falling back to the `/api/tags` entry `tag`.
    fn parse(show_response: Raw, tag: Raw) -> Capabilities {
        let [listed, details, projector] =
            show_response.get_fields(["capabilities", "model_info", "projector_info"]);
        let listed = listed.or(tag.get("capabilities"));
        let has = |name| listed.iter_items().any(|item| item.equals_str(name));
        // The key begins with the architecture, as in `qwen3.context_length`.
        let is_context_key = |key: &str| matches!(key.split_once('.'), Some((_, "context_length")));
        let context_length = details
            .iter_members()
            .filter(|(key, _)| is_context_key(key))
            .last();
        Capabilities {
            system_prompt: show_response.get("system").as_string_or_empty().into(),
            can_chat: has("completion") || !has("embedding"),
            supports_tools: listed.is_array().then(|| has("tools")),
            has_vision: has("vision") || projector.is_object(),
            can_think: has("thinking"),
            location: if cloud::is_cloud_entry(show_response) {
                Location::Cloud
            } else {
                Location::Local
            },
            trained_context_length: context_length
                .and_then(|(_, length)| parse_positive_number(length)),
        }
    }
}

pub fn is_chat_model_name(name: &str) -> bool {
    let name = name.to_lowercase();
    !NON_CHAT_KEYWORDS
        .iter()
        .any(|keyword| name.contains(keyword))
}

/// Returns true if a `/v1/models` `entry` is not from Ollama, whose model names all have a tag.
fn is_non_ollama_entry(entry: Raw) -> bool {
    let [id, owner, context, max_length] =
        entry.get_fields(["id", "owned_by", "context_length", "max_model_len"]);
    let is_untagged = !id.as_string_or_empty().contains(':');
    !context.or(max_length).is_null()
        || (is_untagged && owner.is_string() && !owner.equals_str("library"))
}

/// Returns the model name in an entry of Ollama's `/api/tags` or `/api/ps`.
pub fn get_tag_name(tag: Raw) -> String {
    tag.get("name")
        .or(tag.get("model"))
        .as_string_or_empty()
        .into()
}

/// Parses `value` as a positive integer. Servers report an unknown length as 0.
pub fn parse_positive_number(value: Raw) -> Option<usize> {
    value.as_number().filter(|&number| number > 0)
}
