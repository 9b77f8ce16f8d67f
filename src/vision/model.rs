//! Selects the vision model.
//!
//! Uses the model at `VISION_API_BASE_URL`. If that is unset, uses the chat server if it is Ollama,
//! which reports the models that support vision.

use crate::codec::url::Url;
use crate::config::settings::{ModelSettings, VisionSettings};
use crate::net::HttpClient;
use crate::provider::{Model, ModelInfo, Purpose, ServerKind};
use crate::util::cancel::Cancel;
use crate::util::error::{Error, ErrorKind, Result};
use std::sync::Arc;

pub enum VisionModel {
    None,
    DedicatedServer(Model),
    ChatServer { chat: Arc<Model>, vision: Model },
}

impl VisionModel {
    pub(super) fn new(
        http: &Arc<HttpClient>,
        settings: &VisionSettings,
        chat_model: Option<&Arc<Model>>,
    ) -> VisionModel {
        let build_model = |base_url: &Url, api_key: &Option<String>| {
            let settings = ModelSettings {
                base_url: base_url.clone(),
                api_key: api_key.clone(),
                name: settings.model.clone(),
                context_length: None,
                has_vision: None,
                timeout: settings.timeout,
                offline: settings.offline,
            };
            Model::new(http, settings, Purpose::Vision)
        };
        match (&settings.base_url, chat_model) {
            (Some(base_url), _) => {
                VisionModel::DedicatedServer(build_model(base_url, &settings.api_key))
            }
            (None, Some(chat)) => VisionModel::ChatServer {
                chat: chat.clone(),
                vision: build_model(&chat.get_settings().base_url, &chat.get_settings().api_key),
            },
            (None, None) => VisionModel::None,
        }
    }

    /// Returns true if the `see` tool should be exposed. An explicitly configured server is not
    /// probed: if it is down, the tool call returns the error.
    pub fn is_available(&self, cancel: &Cancel) -> bool {
        matches!(self, VisionModel::DedicatedServer(_)) || self.get(cancel).is_ok()
    }

    /// Returns an error if no vision model is configured. Sends no request.
    pub(super) fn check_configured(&self) -> Result<()> {
        match self {
            VisionModel::None => Err(build_not_configured_error()),
            VisionModel::DedicatedServer(_) | VisionModel::ChatServer { .. } => Ok(()),
        }
    }

    pub fn clear_compatibility_flags(&self) {
        if let VisionModel::DedicatedServer(model) | VisionModel::ChatServer { vision: model, .. } =
            self
        {
            model.clear_flags();
        }
    }

    pub fn get(&self, cancel: &Cancel) -> Result<(&Model, Arc<ModelInfo>)> {
        let model = match self {
            VisionModel::None => return Err(build_not_configured_error()),
            VisionModel::DedicatedServer(model) => model,
            VisionModel::ChatServer { chat, vision } => {
                let info = chat
                    .get_info(cancel)
                    .map_err(|error| error.with_hint("or set VISION_API_BASE_URL"))?;
                if info.server_kind != ServerKind::Ollama {
                    return Err(build_not_configured_error());
                }
                // Prefer the chat model, because loading a second model would evict it from memory.
                let chat_model_has_vision = info.has_vision == Some(true) && chat.has_vision(&info);
                if chat_model_has_vision && vision.get_settings().name.is_none() {
                    return Ok((chat, info));
                }
                vision
            }
        };
        let info = model.get_info(cancel)?;
        if info.has_vision == Some(false) {
            let message = format!("the model {:?} cannot see", info.name);
            return Err(Error::new(ErrorKind::NoVisionModel, message)
                .with_hint("set VISION_API_MODEL to one that can"));
        }
        Ok((model, info))
    }
}

fn build_not_configured_error() -> Error {
    Error::new(ErrorKind::NoVisionModel, "there is no vision model")
        .with_hint("set VISION_API_BASE_URL, for example to http://127.0.0.1:11434 for Ollama")
}
