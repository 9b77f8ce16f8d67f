//! A model's call to a tool.

use crate::codec::json::{Json, Object, Raw};
use crate::util::error::Error;
use crate::util::ids;

/// The maximum number of tool calls in one message.
pub const MAX_CALLS: usize = 256;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// The model's verbatim output, which may be invalid JSON.
    pub arguments: String,
    /// Unknown fields, such as a signature that the provider requires in the next request.
    pub extra: Object<'static>,
}

/// A tool call that is pending user approval.
#[derive(Debug, Clone)]
pub struct PendingToolCall {
    pub name: String,
    /// `None` for one of the bridge's helper tools.
    pub server: Option<String>,
    /// The arguments that will be passed to the tool.
    pub arguments: Json<'static>,
}

impl ToolCall {
    /// Creates a call with a new ID. `arguments` is an object, or a string that contains one.
    pub fn new(name: &str, arguments: Raw) -> ToolCall {
        ToolCall {
            id: ToolCall::generate_id(),
            name: name.into(),
            arguments: arguments.or(Raw::EMPTY_OBJECT).as_string_or_json().into(),
            extra: Object::default(),
        }
    }

    pub fn build_call_limit_error() -> Error {
        Error::peer(format!(
            "the model made more than {MAX_CALLS} tool calls in one response"
        ))
    }

    /// Generates a call ID. Mistral accepts only nine alphanumeric characters.
    pub fn generate_id() -> String {
        ids::generate_alphanumeric(9)
    }

    /// Sets the peer's `id`, unless it is missing or empty.
    pub fn with_id(mut self, id: Raw) -> ToolCall {
        let id = id.as_string_or_empty();
        if !id.is_empty() {
            self.id = id.into();
        }
        self
    }

    /// Parses `arguments`, or returns `{}` if they are not a JSON object. Providers reject a
    /// history with any other value.
    pub fn parse_arguments(&self) -> Raw<'_> {
        Raw::parse_object(&self.arguments).unwrap_or(Raw::EMPTY_OBJECT)
    }
}
