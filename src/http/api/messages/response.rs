//! Encodes an Anthropic Messages response. A message consists of content blocks, and a stream has
//! start and stop events for each block.

use crate::codec::json::{Json, Raw};
use crate::codec::sse;
use crate::http::api::{
    Ping, ResponseEncoder, build_extension_fields, build_total_usage_field, write_typed_event,
};
use crate::http::errors;
use crate::object;
use crate::types::{
    CollectedResponse, CompletionMetadata, FinishReason, ToolCall, Usage, build_text_block,
};
use crate::util::error::{Error, ErrorKind};
use crate::util::ids;
use serde_json::Value;

pub fn build_error_body(error: &Error) -> Json<'static> {
    // Claude Code matches this prefix to trigger conversation compaction.
    let prefix = if error.kind == ErrorKind::ContextOverflow {
        "prompt is too long: "
    } else {
        ""
    };
    let kind = errors::get_error_type(errors::get_agent_status(error));
    let error = object! {"type": kind, "message": format!("{prefix}{error}")};
    object! {"type": "error", "error": error}
}

pub struct MessageEncoder {
    /// The members that identify the message.
    envelope: Json<'static>,
    /// The index of the open block, or of the next one.
    index: usize,
    open_block: Option<BlockKind>,
}

#[derive(Clone, Copy, PartialEq)]
enum BlockKind {
    Thinking,
    Text,
    ToolUse,
}

impl MessageEncoder {
    pub fn new(model: &str) -> MessageEncoder {
        MessageEncoder {
            envelope: object! {
                "id": ids::generate_id("msg_"),
                "type": "message",
                "role": "assistant",
                "model": model,
            },
            index: 0,
            open_block: None,
        }
    }

    fn start_block(&mut self, out: &mut String, kind: BlockKind, empty_block: &Json) {
        self.stop_block(out);
        let members = object! {"index": self.index, "content_block": empty_block};
        write_typed_event(out, "content_block_start", &members);
        self.open_block = Some(kind);
    }

    fn write_delta(&self, out: &mut String, delta: &Json) {
        write_typed_event(
            out,
            "content_block_delta",
            &object! {"index": self.index, "delta": delta},
        );
    }

    fn stop_block(&mut self, out: &mut String) {
        if self.open_block.take().is_some() {
            write_typed_event(out, "content_block_stop", &object! {"index": self.index});
            self.index += 1;
        }
    }
}

impl ResponseEncoder for MessageEncoder {
    fn encode_response(
        &mut self,
        response: &CollectedResponse,
        metadata: &CompletionMetadata,
    ) -> Json<'static> {
        let mut blocks = Vec::new();
        if !response.reasoning.is_empty() {
            blocks.push(build_thinking_block(&response.reasoning));
        }
        // Clients index `content[0]`, so an empty response still has one block.
        if !response.text.is_empty() || metadata.calls.is_empty() {
            blocks.push(build_text_block(&response.text));
        }
        for call in &metadata.calls {
            blocks.push(build_tool_use_block(call, call.parse_arguments()));
        }
        object! {
            ..self.envelope,
            "content": blocks,
            "stop_reason": get_stop_reason(metadata),
            "stop_sequence": Value::Null,
            ..build_metadata_fields(metadata)
        }
    }

    fn write_start(&mut self, out: &mut String) {
        let message = object! {
            ..self.envelope,
            "content": Raw::EMPTY_ARRAY,
            "stop_reason": Value::Null,
            "stop_sequence": Value::Null,
            "usage": encode_usage(&Usage::default(), 0),
        };
        write_typed_event(out, "message_start", &object! {"message": message});
    }

    fn write_text(&mut self, text: &str, out: &mut String) {
        if self.open_block != Some(BlockKind::Text) {
            self.start_block(out, BlockKind::Text, &build_text_block(""));
        }
        self.write_delta(out, &object! {"type": "text_delta", "text": text});
    }

    fn write_reasoning(&mut self, text: &str, out: &mut String) {
        if self.open_block != Some(BlockKind::Thinking) {
            self.start_block(out, BlockKind::Thinking, &build_thinking_block(""));
        }
        self.write_delta(out, &object! {"type": "thinking_delta", "thinking": text});
    }

    fn write_end(&mut self, metadata: &CompletionMetadata, out: &mut String) {
        for call in &metadata.calls {
            self.start_block(
                out,
                BlockKind::ToolUse,
                &build_tool_use_block(call, Raw::EMPTY_OBJECT),
            );
            let arguments = call.parse_arguments().as_text();
            self.write_delta(
                out,
                &object! {"type": "input_json_delta", "partial_json": arguments},
            );
        }
        self.stop_block(out);
        let members = object! {
            "delta": object! {
                "stop_reason": get_stop_reason(metadata),
                "stop_sequence": Value::Null
            },
            ..build_metadata_fields(metadata)
        };
        write_typed_event(out, "message_delta", &members);
        write_typed_event(out, "message_stop", &object! {});
    }

    fn write_error(&mut self, error: &Error, out: &mut String) {
        sse::write_event(out, Some("error"), &build_error_body(error));
    }

    fn create_ping(&self) -> Ping {
        Box::new(|| {
            let mut event = String::new();
            write_typed_event(&mut event, "ping", &object! {});
            event
        })
    }
}

/// Builds a `thinking` block. The SDKs require `signature`, which is empty because only Anthropic
/// can create or verify one.
fn build_thinking_block(text: &str) -> Json<'static> {
    object! {"type": "thinking", "thinking": text, "signature": ""}
}

fn build_tool_use_block(call: &ToolCall, input: Raw) -> Json<'static> {
    object! {"type": "tool_use", "id": call.id, "name": call.name, "input": input}
}

fn get_stop_reason(metadata: &CompletionMetadata) -> &'static str {
    match metadata.finish_reason {
        FinishReason::Stop if metadata.calls.is_empty() => "end_turn",
        FinishReason::Stop => "tool_use",
        FinishReason::Length => "max_tokens",
        FinishReason::ContentFilter => "refusal",
    }
}

fn build_metadata_fields(metadata: &CompletionMetadata) -> Json<'static> {
    let usage = encode_usage(
        &metadata.last_round_usage,
        metadata.get_usage_or_zero().completion_tokens,
    );
    object! {
        "usage": usage,
        ..build_total_usage_field(metadata),
        ..build_extension_fields(metadata)
    }
}

/// In this API, `input_tokens` excludes the tokens that were read from the cache.
fn encode_usage(last_round: &Usage, output_tokens: u64) -> Json<'static> {
    let cached_tokens = last_round.get_cached_tokens();
    object! {
        "input_tokens": last_round.prompt_tokens - cached_tokens.unwrap_or(0),
        "cache_read_input_tokens": cached_tokens,
        "output_tokens": output_tokens,
    }
}
