//! A provider-independent model request.

use crate::codec::json::{Object, Raw};
use crate::tool::ExposedTool;
use crate::types::{Message, ToolChoice};

#[derive(Clone, Copy)]
pub struct Prompt<'a> {
    pub messages: &'a [Message<'a>],
    pub tools: &'a [ExposedTool<'a>],
    pub tool_choice: &'a ToolChoice,
    pub format: ResponseFormat<'a>,
    /// Other chat-completions parameters.
    pub params: &'a Object<'a>,
    /// True if the client set `params` directly, so a rejected parameter is reported to the client.
    pub has_client_params: bool,
    pub stream: bool,
    /// The estimated prompt size, which determines Ollama's context size.
    pub estimated_tokens: usize,
    /// True if results of bridge tools may follow, for which the context needs spare capacity.
    pub expects_results: bool,
    pub unlisted_calls: UnlistedCalls,
    /// Identifies the conversation, for a provider that routes requests to their cache by a key.
    pub cache_key: Option<&'a str>,
}

/// Whether the model may call a tool that is not in `tools`, which a local server cannot parse.
#[derive(Clone, Copy, PartialEq)]
pub enum UnlistedCalls {
    Impossible,
    /// The model knows some names. Ollama then also returns its raw text.
    Possible,
    /// A message defines such a tool. llama-server then returns calls as text, without its grammar.
    Expected,
}

#[derive(Clone, Copy)]
pub enum ResponseFormat<'a> {
    Text,
    /// Specified by the client, and never dropped.
    Required(Raw<'a>),
    /// Generated for prompt-based tool calling, and dropped if the provider rejects it.
    Optional(Raw<'a>),
}

impl<'a> Prompt<'a> {
    /// Creates a non-streaming request without tools.
    pub fn from_messages(messages: &'a [Message<'a>], params: &'a Object<'a>) -> Prompt<'a> {
        Prompt {
            messages,
            tools: &[],
            tool_choice: &ToolChoice::Auto,
            format: ResponseFormat::Text,
            params,
            has_client_params: true,
            stream: false,
            estimated_tokens: 0,
            expects_results: false,
            unlisted_calls: UnlistedCalls::Impossible,
            cache_key: None,
        }
    }

    /// Returns `max_completion_tokens`, or else `max_tokens`, or `null`.
    pub fn get_max_tokens(&self) -> Raw<'a> {
        self.params
            .get("max_completion_tokens")
            .or(self.params.get("max_tokens"))
    }

    /// Returns an upper bound on the request body size for any provider.
    pub fn estimate_json_bytes(&self) -> usize {
        const VALUE_OVERHEAD_BYTES: usize = 64;
        let mut bytes = 16 * VALUE_OVERHEAD_BYTES
            + self
                .messages
                .iter()
                .map(Message::estimate_json_bytes)
                .sum::<usize>();
        bytes += self.count_tool_bytes();
        for (name, value) in self.params.iter() {
            bytes += name.len() + value.as_text().len() + VALUE_OVERHEAD_BYTES;
        }
        if let ResponseFormat::Required(format) | ResponseFormat::Optional(format) = self.format {
            bytes += format.as_text().len();
        }
        bytes
    }

    pub fn count_tool_bytes(&self) -> usize {
        self.tools
            .iter()
            .map(|tool| tool.get_definition().as_text().len())
            .sum()
    }

    /// Returns true for a parameter that an API adapter generated, or that changes no response.
    pub(super) fn may_omit_param(&self, name: &str) -> bool {
        !self.has_client_params || name == "user"
    }

    pub fn has_tools(&self) -> bool {
        !self.tools.is_empty()
    }

    pub fn has_files(&self) -> bool {
        self.messages.iter().any(Message::has_file)
    }

    pub fn has_images(&self) -> bool {
        self.messages
            .iter()
            .any(|message| message.iter_data_urls().next().is_some())
    }
}
