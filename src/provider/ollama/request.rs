//! Encodes a request to `/api/chat`.

use crate::codec::json::{Json, Object, ObjectWriter, Raw};
use crate::protocol::chat_completions::{CACHE_CONTROL, CACHE_KEY_PARAM};
use crate::protocol::ollama;
use crate::protocol::ollama::{OLLAMA_ONLY_PARAM, SHARED_OPTIONS};
use crate::provider::adapter::{ContextWindow, select_response_format};
use crate::provider::compatibility::CompatibilityFlags;
use crate::provider::info::ModelInfo;
use crate::provider::prompt::{Prompt, UnlistedCalls};
use crate::types::{Message, Part, Role, ToolCall};
use crate::util::error::{Error, Result};

/// Sampling parameters that OpenAI lacks, and that clients of local servers send at the top level.
const LOCAL_OPTIONS: [&str; 3] = ["top_k", "min_p", "repeat_penalty"];

pub fn encode_request(
    info: &ModelInfo,
    prompt: &Prompt,
    window: &ContextWindow,
    flags: CompatibilityFlags,
) -> Result<Json<'static>> {
    let last_user_message = prompt
        .messages
        .last()
        .filter(|last| last.role == Role::User);
    if last_user_message.is_some_and(has_other_parts) {
        return Err(Error::invalid("Ollama supports only text and image parts")
            .with_hint("send the content of other parts as text"));
    }

    let mut params = translate_params(info, prompt, window);
    if let Some(format) = select_response_format(prompt, flags) {
        params.set("format", ollama::encode_format(format));
    }
    // With `truncate` and `shift` disabled, an oversized prompt returns a recoverable error.
    params.set("truncate", false);
    params.set("shift", (!info.is_shift_fixed()).then_some(false));
    if prompt.unlisted_calls != UnlistedCalls::Impossible && info.runs_locally {
        params.set("logprobs", true);
    }
    params.set("stream", prompt.stream);
    params.set("model", &info.name);

    let mut body = ObjectWriter::with_capacity(prompt.estimate_json_bytes());
    body.extend_members(&params);
    if prompt.has_tools() {
        body.write_object_array("tools", prompt.tools, |writer, tool| {
            writer.extend_members(&tool.get_ollama_definition());
        });
    }
    let mut latest_calls: &[ToolCall] = &[];
    body.write_object_array("messages", prompt.messages, |writer, message| {
        if !message.calls.is_empty() {
            latest_calls = &message.calls;
        }
        write_message(writer, message, latest_calls);
    });
    Ok(body.finish())
}

/// Builds the top-level request parameters, including `options`.
fn translate_params<'a>(
    info: &ModelInfo,
    prompt: &Prompt<'a>,
    window: &ContextWindow,
) -> Object<'a> {
    let mut params = Object::from_raw(prompt.params.get(OLLAMA_ONLY_PARAM));
    let mut options = Object::from_raw(ollama::get_options(prompt.params));
    for (name, value) in prompt.params.iter() {
        match name {
            OLLAMA_ONLY_PARAM | CACHE_KEY_PARAM => {}
            "stop" if value.is_string() => options.set(name, [value]),
            "max_tokens" | "max_completion_tokens" => {
                options.set("num_predict", prompt.get_max_tokens());
            }
            "reasoning_effort" if params.contains_key("think") => {}
            "reasoning_effort" => params.set("think", to_think_value(value, info)),
            _ if SHARED_OPTIONS.contains(&name) || LOCAL_OPTIONS.contains(&name) => {
                options.set(name, value);
            }
            _ => params.set(name, value),
        }
    }
    // Ollama rejects `think` for a model without thinking support.
    if !info.can_think {
        params.take("think");
    }
    if let Some(max_tokens) = window.max_completion_tokens {
        let requested = options.get("num_predict").as_number().unwrap_or(usize::MAX);
        options.set("num_predict", max_tokens.min(requested));
    }
    options.set("num_ctx", window.requested);
    params.set("options", options);
    params
}

/// Returns the parameters that Ollama ignores, or that the model does not support.
pub fn list_lost_params(info: &ModelInfo, prompt: &Prompt) -> Vec<String> {
    let names = prompt.params.iter().map(|(name, _)| name);
    let lost = names.filter(|name| match *name {
        "reasoning_effort" | "think" => !info.can_think,
        OLLAMA_ONLY_PARAM | CACHE_KEY_PARAM | "max_tokens" | "max_completion_tokens" => false,
        "options" | "keep_alive" | "user" | "store" | "stream_options" => false,
        name => !SHARED_OPTIONS.contains(&name) && !LOCAL_OPTIONS.contains(&name),
    });
    lost.map(String::from).collect()
}

/// Converts `effort` to a `think` value. Early versions of Ollama take a level only for gpt-oss.
fn to_think_value(effort: Raw, info: &ModelInfo) -> Json<'static> {
    let takes_level = info.ollama_version >= [0, 24] || info.name.contains("gpt-oss");
    match &*effort.as_string_or_empty() {
        "minimal" | "low" if takes_level => Json::from_value("low"),
        "medium" if takes_level => Json::from_value("medium"),
        "high" | "xhigh" | "max" if takes_level => Json::from_value("high"),
        effort => Json::from_value(effort != "none"),
    }
}

fn write_message(writer: &mut ObjectWriter, message: &Message, latest_calls: &[ToolCall]) {
    writer.write_member("role", message.role.as_str());
    if has_other_parts(message) {
        // Rejecting an earlier message would fail every later turn of the conversation.
        let text = format!(
            "{}\n[a part that this model cannot read was left out]",
            message.get_text()
        );
        writer.write_member("content", text);
    } else {
        writer.write_member("content", message.content.join_text());
    }
    for (name, value) in message.extra.iter() {
        match name {
            "reasoning_content" | "reasoning" => writer.write_member("thinking", value),
            CACHE_CONTROL => {}
            "tool_call_id" => {
                writer.write_member(name, value);
                // Chat templates identify a result by tool name, not by call id.
                let call = latest_calls.iter().find(|call| value.equals_str(&call.id));
                writer.write_member("tool_name", call.map(|call| &call.name));
            }
            _ => writer.write_member(name, value),
        }
    }
    let images: Vec<_> = message
        .iter_data_urls()
        .map(ollama::strip_data_url_prefix)
        .collect();
    if !images.is_empty() {
        writer.write_member("images", images);
    }
    writer.write_member("tool_calls", ollama::encode_calls(&message.calls));
}

fn has_other_parts(message: &Message) -> bool {
    message
        .content
        .as_parts()
        .iter()
        .any(|part| matches!(part, Part::Other(_)))
}
