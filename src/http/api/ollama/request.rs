//! Decodes an Ollama request.

use super::response::{OllamaEncoder, OllamaEndpoint};
use crate::codec::json::{Object, Raw};
use crate::http::api::{DecodedRequest, split_body};
use crate::image::has_image_signature;
use crate::protocol::chat_completions;
use crate::protocol::ollama::{OLLAMA_ONLY_PARAM, SHARED_OPTIONS, parse_format};
use crate::types::{Content, Message, Part, Role, ToolCall};
use crate::util::error::{Error, ErrorKind, Result};
use crate::util::ids::compute_short_hash;
use base64::prelude::{BASE64_STANDARD, Engine};

/// Enough base64 to identify an image format.
const SIGNATURE_CHARS: usize = 64;

pub fn decode_request<'a>(
    body: &'a str,
    default_model: &str,
    endpoint: OllamaEndpoint,
) -> Result<DecodedRequest<'a>> {
    let known = [
        "messages", "tools", "format", "stream", "system", "prompt", "images",
    ];
    let ([messages, tools, format, stream, system, prompt, images], mut other_params) =
        split_body(body, default_model, known)?;
    let messages = match endpoint {
        OllamaEndpoint::Chat => parse_messages(messages)?,
        OllamaEndpoint::Generate => {
            reject_raw_completion(&mut other_params)?;
            parse_prompt(system, prompt, images)
        }
    };

    let mut params = Object::default();
    params.set("model", other_params.take("model"));
    params.set("tools", tools);
    // In the Ollama API, `stream` defaults to true.
    params.set("stream", !stream.is_false());
    params.set("response_format", parse_format(format));
    let options = other_params.get("options");
    for name in SHARED_OPTIONS {
        params.set(name, options.get(name));
    }
    // A negative number means no limit.
    params.set(
        "max_tokens",
        options
            .get("num_predict")
            .as_number::<u64>()
            .filter(|&count| count > 0),
    );
    let user = chat_completions::parse_user_claims(&other_params);
    params.set(OLLAMA_ONLY_PARAM, other_params);

    let mut request = chat_completions::parse_request(messages, params)?;
    request.user = user;
    let encoder = OllamaEncoder::new(&request.model, endpoint);
    Ok((request, Box::new(encoder)))
}

fn parse_messages(messages: Raw<'_>) -> Result<Vec<Message<'_>>> {
    let mut reader = MessageReader::default();
    for message in messages.iter_items() {
        reader.add_message(message)?;
    }
    Ok(reader.messages)
}

fn parse_prompt<'a>(system: Raw<'a>, prompt: Raw<'a>, images: Raw<'a>) -> Vec<Message<'a>> {
    let mut messages = Vec::new();
    if !system.as_string_or_empty().is_empty() {
        messages.push(Message::new(Role::System, Content::Text(system.into())));
    }
    let mut user_message = Message::from_text(Role::User, &prompt.as_string_or_json());
    add_images(&mut user_message, images);
    messages.push(user_message);
    messages
}

/// Rejects parameters that bypass the chat template, which tool calling requires.
fn reject_raw_completion(params: &mut Object) -> Result<()> {
    for name in ["raw", "suffix", "template", "context"] {
        if !matches!(
            params.take(name).as_text(),
            "null" | "false" | "\"\"" | "[]"
        ) {
            let error = Error::new(
                ErrorKind::UnsupportedParameter(name),
                format!("`{name}` is not supported"),
            );
            return Err(
                error.with_hint("use /api/chat, or send raw completions directly to Ollama")
            );
        }
    }
    Ok(())
}

/// Ollama's API has no other field for a file.
fn parse_attachment(data: Raw) -> Part<'static> {
    let part = Part::from_base64_image(data);
    match (
        BASE64_STANDARD.decode(data.decode_prefix(SIGNATURE_CHARS)),
        &part,
    ) {
        (Ok(start), Part::Image(image)) if !has_image_signature(&start) => {
            Part::from_file_url(image.url.to_string().into(), "")
        }
        _ => part,
    }
}

fn add_images(message: &mut Message, images: Raw) {
    let images: Vec<_> = images.iter_items().map(parse_attachment).collect();
    // Skip images in an assistant message: they are tool output that was sent for display.
    if !images.is_empty() && message.role != Role::Assistant {
        let text = Part::from_text(message.content.join_text());
        message.content = Content::Parts([text].into_iter().chain(images).collect());
    }
}

/// Converts Ollama messages. Other providers require a call id on each tool result, but Ollama
/// clients often omit both ids and tool names. This type generates ids and matches results to calls
/// in order.
#[derive(Default)]
struct MessageReader<'a> {
    messages: Vec<Message<'a>>,
    /// Calls of the latest assistant message that have no result yet.
    pending_calls: Vec<ToolCall>,
}

impl<'a> MessageReader<'a> {
    fn add_message(&mut self, raw: Raw<'a>) -> Result<()> {
        let mut message = chat_completions::parse_message(raw)?;
        // The remaining fields are Ollama-specific, and other providers would reject them.
        let fields = std::mem::take(&mut message.extra);
        message.set_reasoning(&fields.get("thinking").as_string_or_empty());

        if message.role == Role::Tool {
            let id = self.take_call_id(fields.get("tool_call_id"), fields.get("tool_name"));
            message.extra.set("tool_call_id", id);
        } else if !message.calls.is_empty() {
            assign_stable_ids(&mut message.calls, raw);
            self.pending_calls.clone_from(&message.calls);
        }

        add_images(&mut message, raw.get("images"));
        if message.content == Content::Null {
            message.content = Content::from_text("");
        }
        self.messages.push(message);
        Ok(())
    }

    /// Removes the pending call that matches `id` or `name`, or else the first, and returns its id.
    fn take_call_id(&mut self, id: Raw, name: Raw) -> String {
        if self.pending_calls.is_empty() {
            // Providers reject a tool result without a call, and a user message would be treated as
            // trusted. Therefore insert a synthetic call.
            let mut call = ToolCall::new(
                &name.as_string().unwrap_or("tool".into()),
                Raw::EMPTY_OBJECT,
            );
            call.id = format!("call{:05}", self.messages.len() % 100_000);
            let assistant_message = self.messages.pop_if(|last| last.role == Role::Assistant);
            let mut assistant_message =
                assistant_message.unwrap_or_else(|| Message::from_text(Role::Assistant, ""));
            assistant_message.calls.push(call.clone());
            self.messages.push(assistant_message);
            return call.id;
        }
        let by_id = self
            .pending_calls
            .iter()
            .position(|call| id.equals_str(&call.id));
        let by_name = self
            .pending_calls
            .iter()
            .position(|call| name.equals_str(&call.name));
        self.pending_calls.remove(by_id.or(by_name).unwrap_or(0)).id
    }
}

/// Derives missing call ids from the hash of `message`. Random ids would change in every turn and
/// invalidate the provider's prompt cache.
fn assign_stable_ids(calls: &mut [ToolCall], message: Raw) {
    let hash = compute_short_hash(message.as_text().as_bytes(), 6);
    for (index, (call, raw_call)) in calls
        .iter_mut()
        .zip(message.get("tool_calls").iter_items())
        .enumerate()
    {
        if raw_call.get("id").as_string_or_empty().is_empty() {
            call.id = format!("{hash}{index:03}");
        }
    }
}
