//! The adapter for all servers except Ollama: OpenAI chat completions, with compatibility flags.

mod cache_hints;
mod response;
mod streamed_fields;

pub use response::ChatCompletionDecoder;

use super::adapter::{ContextWindow, ProviderAdapter, ResponseDecoder, select_response_format};
use super::compatibility::{CompatibilityFlag, CompatibilityFlags};
use super::info::{ModelInfo, ServerKind};
use super::prompt::{Prompt, UnlistedCalls};
use crate::codec::json::{Json, ObjectWriter};
use crate::object;
use crate::protocol::chat_completions::{
    CACHE_CONTROL, CACHE_KEY_PARAM, build_named_tool_choice, encode_call, write_content,
};
use crate::protocol::ollama::OLLAMA_ONLY_PARAM;
use crate::protocol::ollama::SHARED_OPTIONS;
use crate::types::{Message, Role, ToolCall, ToolChoice};
use crate::util::error::Result;

/// Gemini's documented placeholder for a missing thought signature.
const PLACEHOLDER_SIGNATURE: &str = "skip_thought_signature_validator";

pub struct ChatCompletions;

impl ProviderAdapter for ChatCompletions {
    fn encode_request(
        &self,
        info: &ModelInfo,
        prompt: &Prompt,
        _: &ContextWindow,
        flags: CompatibilityFlags,
    ) -> Result<Json<'static>> {
        let mut body = ObjectWriter::with_capacity(prompt.estimate_json_bytes());
        body.write_member("model", &info.name);
        body.write_member("stream", prompt.stream);
        if prompt.stream && !flags.contains(CompatibilityFlag::NoStreamOptions) {
            body.write_member("stream_options", object! {"include_usage": true});
        }
        if prompt.stream && info.server_kind == ServerKind::LlamaCpp {
            body.write_member("return_progress", true);
        }
        write_params(&mut body, prompt, flags);
        let accepts_hints = !flags.contains(CompatibilityFlag::NoCacheHints);
        if accepts_hints
            && !prompt.params.contains_key(CACHE_KEY_PARAM)
            && cache_hints::supports_key(info)
        {
            body.write_member(CACHE_KEY_PARAM, prompt.cache_key);
        }
        body.write_member("response_format", select_response_format(prompt, flags));

        let mut instruction = None;
        if prompt.has_tools() {
            // Without a named `tool_choice`, only a shorter list can force the named tool.
            let supports_named_choice = !flags.contains(CompatibilityFlag::NoNamedToolChoice)
                && !flags.contains(CompatibilityFlag::NoToolChoice);
            let tools = prompt.tools.iter().filter(|tool| match prompt.tool_choice {
                ToolChoice::Named(name) => supports_named_choice || tool.get_name() == name,
                _ => true,
            });
            body.write_object_array("tools", tools, |writer, tool| {
                if info.server_kind == ServerKind::LlamaCpp {
                    writer.extend_members(&tool.get_portable_definition());
                } else {
                    writer.extend_members(&tool.get_definition());
                }
            });
            if prompt.unlisted_calls == UnlistedCalls::Expected
                && info.server_kind == ServerKind::LlamaCpp
            {
                body.write_member("tool_choice", "none");
            } else if !flags.contains(CompatibilityFlag::NoToolChoice) {
                body.write_member("tool_choice", encode_tool_choice(prompt.tool_choice, flags));
            } else if prompt.tool_choice.is_forced() {
                instruction = Some(Message::from_text(Role::User, "Answer by calling a tool."));
            }
        }
        let supports_markers = accepts_hints && cache_hints::supports_markers(info);
        let markers = if supports_markers && prompt.cache_key.is_some() {
            cache_hints::place_markers(prompt.messages)
        } else {
            Default::default()
        };
        let messages = prompt.messages.iter().chain(&instruction).enumerate();
        body.write_object_array("messages", messages, |writer, (index, message)| {
            writer.write_member("role", message.role.as_str());
            match markers
                .iter()
                .find(|(marked_index, _)| *marked_index == index)
            {
                Some((_, marker)) => {
                    cache_hints::write_marked_content(writer, &message.content, marker.as_raw());
                }
                None => write_content(writer, &message.content),
            }
            if prompt.has_client_params && !supports_markers {
                writer.write_member(
                    CACHE_CONTROL,
                    message.extra.get(CACHE_CONTROL).as_non_null(),
                );
            }
            write_other_members(writer, message, flags);
        });
        Ok(body.finish())
    }

    fn list_lost_params(&self, _: &ModelInfo, prompt: &Prompt) -> Vec<String> {
        let ollama_params = prompt.params.get(OLLAMA_ONLY_PARAM);
        let members = ollama_params
            .iter_members()
            .chain(ollama_params.get("options").iter_members());
        let is_forwarded = |name: &str| {
            ["options", "num_predict"].contains(&name) || SHARED_OPTIONS.contains(&name)
        };
        let lost = members.filter(|(name, value)| !value.is_null() && !is_forwarded(name));
        lost.map(|(name, _)| name.into()).collect()
    }

    fn create_decoder(&self) -> Box<dyn ResponseDecoder> {
        Box::<ChatCompletionDecoder>::default()
    }
}

fn write_params(body: &mut ObjectWriter, prompt: &Prompt, flags: CompatibilityFlags) {
    let forbids_reasoning =
        prompt.has_tools() && flags.contains(CompatibilityFlag::NoReasoningWithTools);
    for (name, value) in prompt.params.iter() {
        match name {
            OLLAMA_ONLY_PARAM => {}

            // OpenAI rejects this parameter in a request without tools.
            "parallel_tool_calls" if !prompt.has_tools() => {}
            "reasoning_effort" if forbids_reasoning => {}
            "max_tokens" if flags.contains(CompatibilityFlag::NeedsMaxCompletionTokens) => {
                body.write_member("max_completion_tokens", value);
            }
            _ => body.write_member(name, value),
        }
    }
    if forbids_reasoning {
        body.write_member("reasoning_effort", "none");
    }
}

fn encode_tool_choice(choice: &ToolChoice, flags: CompatibilityFlags) -> Option<Json<'static>> {
    match choice {
        // The default.
        ToolChoice::Auto => None,
        ToolChoice::None => Some(Json::from_value("none")),
        ToolChoice::Named(name) if !flags.contains(CompatibilityFlag::NoNamedToolChoice) => {
            Some(build_named_tool_choice(name))
        }
        ToolChoice::Named(_) | ToolChoice::Required => Some(Json::from_value("required")),
    }
}

fn write_other_members(writer: &mut ObjectWriter, message: &Message, flags: CompatibilityFlags) {
    for (name, value) in message.extra.iter() {
        match name {
            CACHE_CONTROL => {}
            "reasoning_content" | "reasoning"
                if flags.contains(CompatibilityFlag::NoReasoningContent) => {}
            "reasoning_content" if flags.contains(CompatibilityFlag::ShortReasoningName) => {
                writer.write_member("reasoning", value);
            }
            _ => writer.write_member(name, value),
        }
    }
    if flags.contains(CompatibilityFlag::NeedsReasoningContent)
        && message.role == Role::Assistant
        && !message.extra.contains_key("reasoning_content")
    {
        writer.write_member("reasoning_content", "");
    }
    if !message.calls.is_empty() {
        writer.write_object_array("tool_calls", &message.calls, |writer, call| {
            write_call(writer, call, flags);
        });
    }
}

fn write_call(writer: &mut ObjectWriter, call: &ToolCall, flags: CompatibilityFlags) {
    let mut call = call.clone();
    call.arguments = call.parse_arguments().as_text().into();
    if flags.contains(CompatibilityFlag::NeedsSignature)
        && !call.extra.contains_key("extra_content")
    {
        let signature = object! {"thought_signature": PLACEHOLDER_SIGNATURE};
        call.extra
            .set("extra_content", object! {"google": signature});
    }
    writer.extend_members(&encode_call(&call, None));
}
