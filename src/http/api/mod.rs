//! Adapters for the four chat API formats that clients use.
//!
//! Each adapter decodes a request into the internal [`ChatRequest`], and returns a
//! [`ResponseEncoder`] for the response to that request.
//!
//! Invariant: an adapter only translates. It performs no I/O and contains no tool loop logic.

pub mod chat_completions;
pub mod messages;
pub mod ollama;
pub mod responses;

use crate::codec::json::{Json, Object, Raw};
use crate::codec::sse;
use crate::object;
use crate::types::ImageOutput;
use crate::types::context::Caller;
use crate::types::{ChatRequest, CollectedResponse, CompletionMetadata};
use crate::util::error::{Error, ErrorKind, Result};
use crate::util::redaction::redact_and_truncate;

const MAX_PARAMS: usize = 1000;

/// Decodes a request body. The second argument is the default model name.
pub type RequestDecoder = for<'a> fn(&'a str, &str) -> Result<DecodedRequest<'a>>;

pub type DecodedRequest<'a> = (ChatRequest<'a>, Box<dyn ResponseEncoder + 'a>);

/// Builds a keep-alive event, which may be sent at any point after `write_start`.
pub type Ping = Box<dyn Fn() -> String + Send>;

/// Encodes one response: either non-streaming with [`encode_response`](Self::encode_response), or
/// as a stream from `write_start` to `write_end` or `write_error`. The streaming methods append
/// their events to `out`.
pub trait ResponseEncoder {
    fn encode_response(
        &mut self,
        response: &CollectedResponse,
        metadata: &CompletionMetadata,
    ) -> Json<'static>;

    fn write_start(&mut self, out: &mut String);
    fn write_text(&mut self, text: &str, out: &mut String);
    fn write_reasoning(&mut self, text: &str, out: &mut String);
    fn write_end(&mut self, metadata: &CompletionMetadata, out: &mut String);
    fn write_error(&mut self, error: &Error, out: &mut String);

    /// Returns true if the API format has a field for the model's refusal text.
    fn has_refusal_field(&self) -> bool {
        false
    }

    fn get_image_output(&self) -> ImageOutput {
        ImageOutput::Unsupported
    }

    /// Returns the content type of a streaming response.
    fn get_content_type(&self) -> &'static str {
        sse::MIME
    }

    fn create_ping(&self) -> Ping {
        Box::new(|| sse::PING.into())
    }
}

/// Splits `body` into its `known` members and the remaining parameters. Sets a missing `model` to
/// `default_model`.
pub fn split_body<'a, const N: usize>(
    body: &'a str,
    default_model: &str,
    known: [&str; N],
) -> Result<([Raw<'a>; N], Object<'a>)> {
    let body = Raw::parse_object(body).map_err(|error| {
        Error::invalid(format!(
            "the request body is not a valid JSON object: {error}"
        ))
    })?;
    let (known_values, mut params) = Object::partition_members(body, known);
    // Setting a parameter is a linear search, so the count is limited.
    if params.len() > MAX_PARAMS {
        return Err(Error::invalid(format!(
            "a request may have at most {MAX_PARAMS} parameters"
        )));
    }
    if params.get("model").as_string_or_empty().is_empty() {
        params.set("model", default_model);
    }
    Ok((known_values, params))
}

/// Rejects parameters with which a restricted key could bypass its model allowlist. Unknown
/// parameters are forwarded to the upstream, where Ollama treats `Model` as `model` and OpenRouter
/// accepts `models`.
pub fn check_model_params(params: &Object, caller: &Caller) -> Result<()> {
    let is_model_alias =
        |name: &&str| *name != "model" && ["model", "models"].contains(&&*name.to_lowercase());
    match params.iter().map(|(name, _)| name).find(is_model_alias) {
        Some(name) if caller.get_restricted_key().is_some() => Err(Error::new(
            ErrorKind::PermissionDenied,
            format!("the parameter `{name}` is not allowed with a restricted API key"),
        )
        .with_hint("specify one model in `model`")),
        _ => Ok(()),
    }
}

/// Returns the names of the members of `params` that are set, and are not among `known`.
fn list_unknown_params(params: &Object, known: &[&str]) -> Vec<String> {
    let is_set = |value: Raw| !matches!(value.as_text(), "null" | "[]" | "{}");
    let unknown = params
        .iter()
        .filter(|(name, value)| is_set(*value) && !known.contains(name));
    unknown.map(|(name, _)| name.into()).collect()
}

/// How to handle content of an unsupported type.
#[derive(Clone, Copy, PartialEq)]
enum UnsupportedContent {
    /// Return an error. Used for new content, which the user can replace.
    Reject,
    /// Substitute a placeholder. Used for history and tool results, where an error would make every
    /// later request in the conversation fail.
    Replace,
}

/// Returns the placeholder text for unsupported `content_type`, or an error if `policy` is
/// `Reject`.
fn build_placeholder(content_type: &str, policy: UnsupportedContent) -> Result<String> {
    let content_type = redact_and_truncate(content_type, 100);
    match policy {
        UnsupportedContent::Replace => Ok(format!(
            "[a {content_type} was left out, as it cannot be shown]"
        )),
        UnsupportedContent::Reject => Err(Error::invalid(format!(
            "this {content_type} is not supported"
        ))
        .with_hint("send text, or an image")),
    }
}

/// Builds the error for a request that requires the provider-hosted tool `name`. Without the tool,
/// the model would hallucinate its results.
fn build_hosted_tool_error(name: &str) -> Error {
    Error::invalid(format!(
        "the tool {:?} is not supported, as only its provider's servers can run it",
        redact_and_truncate(name, 100)
    ))
    .with_hint("add an MCP server that provides an equivalent tool")
}

/// Builds the top-level extension fields that every adapter adds to its response.
fn build_extension_fields(metadata: &CompletionMetadata) -> Json<'static> {
    let ignored_tools = Some(&metadata.ignored_tools).filter(|names| !names.is_empty());
    object! {
        "tool_used": metadata.tool_used,
        "approval": metadata.build_approval_json(),
        "elicitation": metadata.elicitation,
        "ignored_tools": ignored_tools,
    }
}

/// Builds the `total_usage` extension field, the sum over all rounds. `usage.input_tokens` covers
/// only the last round, because agents use it to measure context usage.
fn build_total_usage_field(metadata: &CompletionMetadata) -> Json<'static> {
    let total = metadata.usage.as_ref().map(|usage| {
        object! {
            "input_tokens": usage.prompt_tokens,
            "cached_tokens": usage.get_cached_tokens(),
            "output_tokens": usage.completion_tokens,
        }
    });
    object! {"total_usage": total}
}

/// Writes an SSE event whose `name` is also its `type`, as the Responses and Messages APIs require.
fn write_typed_event(out: &mut String, name: &str, members: &Json) {
    sse::write_event(out, Some(name), &object! {"type": name, ..members});
}
