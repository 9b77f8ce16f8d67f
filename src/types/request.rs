//! A client's chat request.

use super::message::Message;
use crate::codec::json::{Json, Object};

#[derive(Default)]
pub struct ChatRequest<'a> {
    /// The requested model name, as configured in the bridge. It is not the upstream's name.
    pub model: String,
    /// Never empty.
    pub messages: Vec<Message<'a>>,
    pub tools: Vec<ClientTool>,
    /// The names of provider-hosted tools in the request, which the bridge cannot run.
    pub ignored_tools: Vec<String>,
    /// The names of the parameters that have no equivalent in chat completions.
    pub lost_params: Vec<String>,
    pub tool_choice: ToolChoice,
    /// A `response_format` other than plain text.
    pub response_format: Option<Json<'a>>,
    pub stream: bool,
    pub user: UserClaims,
    pub purpose: Purpose,
    /// The ID of the response, if the client will echo it in later requests.
    pub response_id: Option<String>,
    /// All other chat completions parameters, which are forwarded to the model.
    pub params: Object<'a>,
    /// True if the client sent `params` directly. Otherwise an API adapter derived them, possibly
    /// incorrectly.
    pub has_client_params: bool,
    /// `store: false`: no content of this request may be written to disk.
    pub forbids_storage: bool,
    pub image_output: ImageOutput,
}

/// Whether the client's API can return a tool's images with the response.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum ImageOutput {
    #[default]
    Supported,
    Unsupported,
}

/// The user identity claims in a request body.
#[derive(Default)]
pub struct UserClaims {
    /// The IDs that identify an end user.
    pub ids: Vec<String>,
    /// `ids` and all other claims, concatenated. Used only for equality comparison.
    pub combined: String,
}

/// The client application's intent, which the API format cannot express.
#[derive(Default)]
pub struct Purpose {
    /// True for an automatic request, such as title generation, that should not run tools.
    pub is_background: bool,
    /// True if the client is in a read-only or planning mode.
    pub is_read_only: bool,
    /// True if another model wrote the user messages.
    pub is_from_subagent: bool,
}

/// A tool that the client executes. The bridge only returns its calls to the client.
#[derive(Clone)]
pub struct ClientTool {
    pub name: String,
    /// The tool definition in the chat completions format.
    pub definition: Json<'static>,
    /// The maximum bytes of `$ref` targets that may be inlined into the schema.
    pub max_inlined_bytes: usize,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub enum ToolChoice {
    #[default]
    Auto,
    None,
    Required,
    Named(String),
}

impl ToolChoice {
    /// Returns true if the model must call a tool.
    pub fn is_forced(&self) -> bool {
        matches!(self, ToolChoice::Required | ToolChoice::Named(_))
    }
}
