//! The streaming events and the final metadata of a completion.

use super::call::{PendingToolCall, ToolCall};
use super::usage::Usage;
use crate::codec::json::{Json, Object};
use crate::object;
use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Event<'a> {
    Text(&'a str),
    Reasoning(&'a str),
    ToolRan(ToolRun<'a>),
    PromptProgress(PromptProgress),
}

/// How much of a long prompt the model has processed, in tokens.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct PromptProgress {
    /// Includes the cached tokens.
    pub processed_tokens: u64,
    pub total_tokens: u64,
    pub elapsed: Duration,
}

/// A bridge tool call that has finished or has reported progress.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ToolRun<'a> {
    pub call: &'a ToolCall,
    pub duration: Duration,
    pub failed: bool,
    /// `Some` while the call is still running.
    pub progress: Option<&'a str>,
}

/// A consumer of streaming events. Sinks are chained: the upstream writes to a filter that extracts
/// tool calls, which writes to the client's sink.
pub trait Sink {
    fn send_event(&mut self, event: Event);

    /// Sends any buffered output. Called when no further event is immediately available.
    fn flush(&mut self) {}
}

/// A sink that buffers the complete response.
#[derive(Default)]
pub struct CollectedResponse {
    pub text: String,
    pub reasoning: String,
}

impl Sink for CollectedResponse {
    fn send_event(&mut self, event: Event) {
        match event {
            Event::Text(text) => self.text.push_str(text),
            Event::Reasoning(text) => self.reasoning.push_str(text),
            Event::ToolRan(_) | Event::PromptProgress(_) => {}
        }
    }
}

/// The data that is available only after a completion, or one of its rounds, has finished.
#[derive(Debug, Default)]
pub struct CompletionMetadata {
    pub finish_reason: FinishReason,
    pub calls: Vec<ToolCall>,
    /// The calls listed in the response's approval request.
    pub pending_calls: Vec<PendingToolCall>,
    /// The server's question with which the response ends, in machine-readable form.
    pub elicitation: Option<Json<'static>>,
    /// Data URLs of the most recent images that a tool returned, for display to the user.
    pub images: Vec<Arc<str>>,
    /// The token usage summed over all rounds.
    pub usage: Option<Usage>,
    /// The usage of the last round, whose prompt tokens equal the context window usage.
    pub last_round_usage: Usage,
    /// The time that a local server spent on the prompts, and on generating.
    pub prefill_duration: Option<Duration>,
    pub generation_duration: Option<Duration>,
    /// The text of one round before the server parsed it, if the server returns that.
    pub raw_text: String,
    /// Copied from `ChatRequest::ignored_tools`.
    pub ignored_tools: Vec<String>,
    /// True if any bridge tool ran.
    pub tool_used: bool,
    /// The model's name, as the upstream reports it.
    pub model: String,
    /// Unknown fields, grouped by their location in the chat completion.
    pub top_level_extra: Object<'static>,
    pub choice_extra: Object<'static>,
    pub message_extra: Object<'static>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum FinishReason {
    /// The model has finished, with or without calls.
    #[default]
    Stop,
    Length,
    ContentFilter,
}

impl CompletionMetadata {
    pub fn awaits_user(&self) -> bool {
        !self.pending_calls.is_empty() || self.elicitation.is_some()
    }

    /// Returns the machine-readable approval request, `{"calls": […]}`, if any calls are pending.
    pub fn build_approval_json(&self) -> Option<Json<'static>> {
        let calls = self.pending_calls.iter().map(|call| {
            object! {"name": call.name, "server": call.server, "arguments": call.arguments}
        });
        (!self.pending_calls.is_empty()).then(|| object! {"calls": Json::from_items(calls)})
    }

    /// Returns the `refusal` field, for providers that send it separately from the text.
    pub fn get_refusal_text(&self) -> Cow<'_, str> {
        self.message_extra.get("refusal").as_string_or_empty()
    }

    /// Returns the usage, or zero counts for protocols that cannot represent unknown usage.
    pub fn get_usage_or_zero(&self) -> Usage {
        self.usage.clone().unwrap_or_default()
    }
}
