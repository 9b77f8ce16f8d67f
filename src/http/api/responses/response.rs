//! Encodes a Responses API response, which is a list of output items. A stream has an `added` event
//! for each item and part, text deltas, a `done` event with the full text, and a final event with
//! the full response.

use super::stored;
use super::stored::History;
use super::tools::{ClientCall, ClientTools, ToolKind};
use crate::codec::json::{Json, Raw};
use crate::http::api::{
    Ping, ResponseEncoder, build_extension_fields, build_total_usage_field, write_typed_event,
};
use crate::http::errors;
use crate::object;
use crate::types::{CollectedResponse, CompletionMetadata, FinishReason, Usage};
use crate::util::clock;
use crate::util::error::Error;
use serde_json::Value;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub struct ResponsesEncoder<'a> {
    pub id: String,
    tools: ClientTools,
    /// `None` if the request sets `store: false`.
    saver: Option<ResponseSaver<'a>>,
    /// The response members that are constant across events.
    envelope: Json<'static>,
    finished_items: Vec<Json<'static>>,
    open_item: Option<TextItem>,
    /// The next event sequence number, shared with the ping callback.
    sequence_number: Arc<AtomicU64>,
}

/// The state that is required to store the response.
pub struct ResponseSaver<'a> {
    pub history: &'a History,
    pub input: Vec<Raw<'a>>,
}

/// An output item with a single text part.
struct TextItem {
    kind: TextKind,
    id: String,
    text: String,
}

#[derive(Clone, Copy, PartialEq)]
enum TextKind {
    Message,
    Reasoning,
}

impl<'a> ResponsesEncoder<'a> {
    /// `request_fields` contains the request parameters that the response echoes.
    pub fn new(
        request_fields: &Json,
        tools: ClientTools,
        saver: Option<ResponseSaver<'a>>,
    ) -> ResponsesEncoder<'a> {
        let id = stored::generate_response_id();
        ResponsesEncoder {
            envelope: object! {
                "id": id,
                "object": "response",
                "created_at": clock::get_unix_time(),
                ..request_fields
            },
            id,
            tools,
            saver,
            finished_items: Vec::new(),
            open_item: None,
            sequence_number: Arc::default(),
        }
    }

    fn write_event(&self, out: &mut String, name: &str, members: &Json) {
        write_numbered_event(out, name, &self.sequence_number, members);
    }

    fn get_next_item_id(&self, prefix: &str) -> String {
        stored::format_item_id(prefix, &self.id, self.finished_items.len())
    }

    fn create_text_item(&self, kind: TextKind, text: &str) -> TextItem {
        let prefix = match kind {
            TextKind::Message => "msg",
            TextKind::Reasoning => "rs",
        };
        TextItem {
            kind,
            id: self.get_next_item_id(prefix),
            text: text.into(),
        }
    }

    /// Writes an event with the `output_index` of the current item.
    fn write_item_event(&self, out: &mut String, name: &str, members: &Json) {
        self.write_event(
            out,
            name,
            &object! {"output_index": self.finished_items.len(), ..members},
        );
    }

    fn add_text(&mut self, out: &mut String, kind: TextKind, text: &str) {
        if self
            .open_item
            .as_ref()
            .is_some_and(|item| item.kind != kind)
        {
            self.close_item(out);
        }
        let mut item = self
            .open_item
            .take()
            .unwrap_or_else(|| self.start_item(out, kind));
        item.text += text;
        let members =
            object! {..item.build_location_fields(), "delta": text, "logprobs": Raw::EMPTY_ARRAY};
        self.write_item_event(
            out,
            &format!("{}.delta", kind.get_text_event_prefix()),
            &members,
        );
        self.open_item = Some(item);
    }

    fn start_item(&self, out: &mut String, kind: TextKind) -> TextItem {
        let item = self.create_text_item(kind, "");
        self.write_item_event(
            out,
            "response.output_item.added",
            &object! {"item": item.to_started_json()},
        );
        let members = object! {..item.build_location_fields(), "part": item.build_part()};
        self.write_item_event(
            out,
            &format!("{}.added", kind.get_part_event_prefix()),
            &members,
        );
        item
    }

    fn close_item(&mut self, out: &mut String) {
        let Some(item) = self.open_item.take() else {
            return;
        };
        let members = object! {
            ..item.build_location_fields(),
            "text": item.text,
            "logprobs": Raw::EMPTY_ARRAY
        };
        self.write_item_event(
            out,
            &format!("{}.done", item.kind.get_text_event_prefix()),
            &members,
        );
        let members = object! {..item.build_location_fields(), "part": item.build_part()};
        self.write_item_event(
            out,
            &format!("{}.done", item.kind.get_part_event_prefix()),
            &members,
        );
        self.finish_item(out, item.to_completed_json());
    }

    /// Writes the events for `call`, except `response.output_item.done`. Returns the completed
    /// item.
    fn write_call(&self, out: &mut String, call: &ClientCall) -> Json<'static> {
        let id = self.get_next_item_id("fc");
        let started_item = build_call_item(call, &id, "in_progress", "");
        self.write_item_event(
            out,
            "response.output_item.added",
            &object! {"item": started_item},
        );
        let stream = match call.kind {
            ToolKind::Function => Some((
                "function_call_arguments",
                object! {"name": call.name, "arguments": call.input},
            )),
            ToolKind::Custom => Some(("custom_tool_call_input", object! {"input": call.input})),
            ToolKind::Search => None,
        };
        if let Some((event, done_fields)) = stream {
            let delta = object! {"item_id": id, "delta": call.input};
            self.write_item_event(out, &format!("response.{event}.delta"), &delta);
            self.write_item_event(
                out,
                &format!("response.{event}.done"),
                &object! {"item_id": id, ..done_fields},
            );
        }
        build_call_item(call, &id, "completed", &call.input)
    }

    fn finish_item(&mut self, out: &mut String, item: Json<'static>) {
        self.write_item_event(out, "response.output_item.done", &object! {"item": item});
        self.finished_items.push(item);
    }

    fn build_response(&self, status: &str, members: &Json) -> Json<'static> {
        object! {..self.envelope, "status": status, "output": self.finished_items, ..members}
    }

    /// Builds the final response. Stores it first, because the client may reference it immediately.
    fn finalize_response(&self, metadata: &CompletionMetadata) -> Json<'static> {
        if let Some(saver) = &self.saver {
            saver
                .history
                .store_response(&self.id, &saver.input, &self.finished_items);
        }
        let incomplete_details = match metadata.finish_reason {
            FinishReason::Stop => Value::Null,
            FinishReason::Length => serde_json::json!({"reason": "max_output_tokens"}),
            FinishReason::ContentFilter => serde_json::json!({"reason": "content_filter"}),
        };
        let usage = metadata.usage.as_ref();
        let members = object! {
            "error": Value::Null,
            "incomplete_details": incomplete_details,
            "usage": usage.map(|usage| encode_usage(usage, &metadata.last_round_usage)),
            ..build_total_usage_field(metadata),
            ..build_extension_fields(metadata)
        };
        self.build_response(get_final_status(metadata), &members)
    }
}

impl ResponseEncoder for ResponsesEncoder<'_> {
    fn encode_response(
        &mut self,
        response: &CollectedResponse,
        metadata: &CompletionMetadata,
    ) -> Json<'static> {
        for (kind, text) in [
            (TextKind::Reasoning, &response.reasoning),
            (TextKind::Message, &response.text),
        ] {
            if !text.is_empty() {
                self.finished_items
                    .push(self.create_text_item(kind, text).to_completed_json());
            }
        }
        for call in &metadata.calls {
            let call = self.tools.to_client_call(call);
            let item = build_call_item(
                &call,
                &self.get_next_item_id("fc"),
                "completed",
                &call.input,
            );
            self.finished_items.push(item);
        }
        self.finalize_response(metadata)
    }

    fn write_start(&mut self, out: &mut String) {
        let members = object! {"response": self.build_response("in_progress", &object! {})};
        self.write_event(out, "response.created", &members);
        self.write_event(out, "response.in_progress", &members);
    }

    fn write_text(&mut self, text: &str, out: &mut String) {
        self.add_text(out, TextKind::Message, text);
    }

    fn write_reasoning(&mut self, text: &str, out: &mut String) {
        self.add_text(out, TextKind::Reasoning, text);
    }

    fn write_end(&mut self, metadata: &CompletionMetadata, out: &mut String) {
        self.close_item(out);
        for call in &metadata.calls {
            let item = self.write_call(out, &self.tools.to_client_call(call));
            self.finish_item(out, item);
        }
        let members = object! {"response": self.finalize_response(metadata)};
        self.write_event(
            out,
            &format!("response.{}", get_final_status(metadata)),
            &members,
        );
    }

    /// Writes both `error` and `response.failed`, because some clients handle only one of them.
    fn write_error(&mut self, error: &Error, out: &mut String) {
        let code = errors::get_responses_code(error).unwrap_or("server_error");
        let message = error.to_string();
        let members =
            object! {"code": code, "message": message, ..errors::build_responses_body(error)};
        self.write_event(out, "error", &members);
        let failure = object! {"error": object! {"code": code, "message": message}};
        self.write_event(
            out,
            "response.failed",
            &object! {"response": self.build_response("failed", &failure)},
        );
    }

    /// Uses OpenAI's `keepalive` event, because an SSE comment does not reset Codex's idle timeout.
    fn create_ping(&self) -> Ping {
        let sequence_number = self.sequence_number.clone();
        Box::new(move || {
            let mut event = String::new();
            write_numbered_event(&mut event, "keepalive", &sequence_number, &object! {});
            event
        })
    }
}

fn write_numbered_event(out: &mut String, name: &str, counter: &AtomicU64, members: &Json) {
    let number = counter.fetch_add(1, Relaxed);
    write_typed_event(out, name, &object! {"sequence_number": number, ..members});
}

impl TextKind {
    /// Returns the name prefix of the events for an item's part.
    fn get_part_event_prefix(self) -> &'static str {
        match self {
            TextKind::Message => "response.content_part",
            TextKind::Reasoning => "response.reasoning_summary_part",
        }
    }

    /// Returns the name prefix of the events for a part's text.
    fn get_text_event_prefix(self) -> &'static str {
        match self {
            TextKind::Message => "response.output_text",
            TextKind::Reasoning => "response.reasoning_summary_text",
        }
    }
}

impl TextItem {
    /// Builds the members that identify the item's part in an event.
    fn build_location_fields(&self) -> Json<'static> {
        match self.kind {
            TextKind::Message => object! {"item_id": self.id, "content_index": 0},
            TextKind::Reasoning => object! {"item_id": self.id, "summary_index": 0},
        }
    }

    fn build_part(&self) -> Json<'static> {
        match self.kind {
            TextKind::Message => object! {
                "type": "output_text",
                "text": self.text,
                "annotations": Raw::EMPTY_ARRAY,
                "logprobs": Raw::EMPTY_ARRAY,
            },
            TextKind::Reasoning => object! {"type": "summary_text", "text": self.text},
        }
    }

    fn to_started_json(&self) -> Json<'static> {
        self.to_json("in_progress", &[])
    }

    fn to_completed_json(&self) -> Json<'static> {
        self.to_json("completed", &[self.build_part()])
    }

    fn to_json(&self, status: &str, parts: &[Json]) -> Json<'static> {
        match self.kind {
            TextKind::Message => object! {
                "type": "message",
                "id": self.id,
                "role": "assistant",
                "status": status,
                "content": parts,
            },
            TextKind::Reasoning => object! {"type": "reasoning", "id": self.id, "summary": parts},
        }
    }
}

fn build_call_item(call: &ClientCall, id: &str, status: &str, input: &str) -> Json<'static> {
    let name = object! {"namespace": call.namespace, "name": call.name};
    let members = match call.kind {
        ToolKind::Function => object! {"type": "function_call", "arguments": input, ..name},
        ToolKind::Custom => object! {"type": "custom_tool_call", "input": input, ..name},
        ToolKind::Search => object! {
            "type": "tool_search_call",
            "execution": "client",
            "arguments": Raw::parse(input).unwrap_or(Raw::EMPTY_OBJECT),
        },
    };
    object! {..members, "id": id, "status": status, "call_id": call.id}
}

fn get_final_status(metadata: &CompletionMetadata) -> &'static str {
    if metadata.finish_reason == FinishReason::Stop {
        "completed"
    } else {
        "incomplete"
    }
}

fn encode_usage(usage: &Usage, last_round: &Usage) -> Json<'static> {
    let input_tokens = last_round.prompt_tokens;
    let cached_tokens = last_round.get_cached_tokens().unwrap_or(0);
    let details = usage.details.get("completion_tokens_details");
    let reasoning_tokens: u64 = details.get("reasoning_tokens").as_number().unwrap_or(0);
    object! {
        "input_tokens": input_tokens,
        "input_tokens_details": object! {"cached_tokens": cached_tokens},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": object! {"reasoning_tokens": reasoning_tokens},
        "total_tokens": input_tokens.saturating_add(usage.completion_tokens),
    }
}
