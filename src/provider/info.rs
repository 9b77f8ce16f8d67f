//! Metadata about a model and its server.

use crate::codec::url::Url;

#[derive(Clone)]
pub struct ModelInfo {
    /// The model's name on the server.
    pub name: String,
    pub server_kind: ServerKind,
    /// `None` if the server does not report tool support.
    pub supports_tools: Option<bool>,
    pub has_vision: Option<bool>,
    pub can_think: bool,
    /// True if the server computes prompts itself, and reports how long that takes.
    pub runs_locally: bool,
    /// Ollama's major and minor version. Zero for other servers.
    pub(super) ollama_version: [u32; 2],
    /// False for an embedding-only model.
    pub can_chat: bool,
    /// The model's default system prompt, which Ollama uses only if the request has none.
    pub system_prompt: String,
    /// llama-server's Jinja template. Empty if the server reports none.
    pub chat_template: String,
    /// The maximum token count of a request.
    pub context_length: Option<usize>,
    pub(super) urls: ServerUrls,
}

impl ModelInfo {
    /// Returns true if a request's `shift` is an option of the model's process, so that changing it
    /// reloads the model.
    pub(super) fn is_shift_fixed(&self) -> bool {
        self.ollama_version >= [0, 30]
    }
}

#[derive(Clone)]
pub(super) struct ServerUrls {
    /// The base URL of the server's native routes, such as Ollama's `api/chat`.
    pub root: Url,
    /// The base URL of the OpenAI-compatible routes.
    pub api: Url,
    pub chat: Url,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ServerKind {
    Ollama,
    LlamaCpp,
    /// Any other server that implements the chat completions API.
    OpenAiCompatible,
}

impl ServerKind {
    /// Returns true for Ollama and llama.cpp, which report model capabilities, ignore
    /// `tool_choice`, and enforce `response_format` as a grammar.
    pub fn is_local(self) -> bool {
        self != ServerKind::OpenAiCompatible
    }

    pub fn get_display_name(self) -> &'static str {
        match self {
            ServerKind::Ollama => "Ollama",
            ServerKind::LlamaCpp => "llama.cpp",
            ServerKind::OpenAiCompatible => "an OpenAI-compatible server",
        }
    }
}

/// The role of a model, which determines the default model and the settings named in errors.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Chat,
    Vision,
}

impl Purpose {
    pub(super) fn get_url_setting(self) -> &'static str {
        match self {
            Purpose::Chat => "MODEL_API_BASE",
            Purpose::Vision => "VISION_API_BASE_URL",
        }
    }

    pub(super) fn get_key_setting(self) -> &'static str {
        match self {
            Purpose::Chat => "MODEL_API_KEY",
            Purpose::Vision => "VISION_API_KEY",
        }
    }

    pub(super) fn get_model_setting(self) -> &'static str {
        match self {
            Purpose::Chat => "MODEL",
            Purpose::Vision => "VISION_API_MODEL",
        }
    }
}
