//! Sends the text of all rounds of a turn to the client as one filtered response.

use super::executor::CallOutcome;
use crate::approval::{OutputFilter, UntrustedContext};
use crate::telemetry::metrics;
use crate::types::{Event, PromptProgress, Sink, ToolCall, ToolRun};
use crate::util::clock::Instant;

pub struct ResponseEmitter<'a> {
    tokens: TokenSender<'a>,
    text_filter: OutputFilter,
    reasoning_filter: OutputFilter,
    /// The byte offset at which the text after the last tool round starts.
    segment_start: usize,
    /// Whether tools have run since the last text, in which case the next text starts a new line.
    needs_line_break: bool,
}

struct TokenSender<'a> {
    sink: &'a mut dyn Sink,
    started_at: Instant,
    token_count: usize,
}

impl<'a> ResponseEmitter<'a> {
    pub fn new(sink: &'a mut dyn Sink) -> ResponseEmitter<'a> {
        ResponseEmitter {
            tokens: TokenSender {
                sink,
                started_at: Instant::now(),
                token_count: 0,
            },
            text_filter: OutputFilter::default(),
            reasoning_filter: OutputFilter::default(),
            segment_start: 0,
            needs_line_break: false,
        }
    }

    /// Returns all text sent to the client.
    pub fn get_sent_text(&self) -> &str {
        self.text_filter.sent()
    }

    /// Returns the text sent since the last tool round.
    pub fn get_last_segment(&self) -> &str {
        &self.get_sent_text()[self.segment_start..]
    }

    /// Returns the number of text and reasoning deltas sent to the client.
    pub fn get_sent_token_count(&self) -> usize {
        self.tokens.token_count
    }

    /// Filters and sends model-generated `text`.
    pub fn emit_text(&mut self, text: &str, untrusted_context: UntrustedContext) {
        if text.is_empty() {
            return;
        }
        if std::mem::take(&mut self.needs_line_break) {
            self.emit_text("\n", untrusted_context);
        }
        let text = self.text_filter.push(text, untrusted_context);
        self.tokens.send_event(Event::Text(text));
    }

    /// Sends bridge-generated `text`, or a response in the client's `response_format`, unfiltered.
    pub fn emit_unfiltered_text(&mut self, text: &str) {
        let text = self.text_filter.push_unfiltered(text);
        self.tokens.send_event(Event::Text(text));
    }

    pub fn emit_reasoning(&mut self, reasoning: &str, untrusted_context: UntrustedContext) {
        let reasoning = self.reasoning_filter.push(reasoning, untrusted_context);
        self.tokens.send_event(Event::Reasoning(reasoning));
    }

    /// Sends the text buffered in the filters. Returns true if the text filter made a replacement.
    pub fn finish_round(&mut self, untrusted_context: UntrustedContext) -> bool {
        self.tokens.send_event(Event::Reasoning(
            self.reasoning_filter.finish(untrusted_context),
        ));
        self.tokens
            .send_event(Event::Text(self.text_filter.finish(untrusted_context)));
        self.text_filter.has_replaced
    }

    /// Starts a new segment and flushes the sink, because the following tool calls may be slow.
    pub fn end_segment(&mut self) {
        self.needs_line_break = !self.get_sent_text().is_empty();
        self.segment_start = self.get_sent_text().len();
        self.flush();
    }

    /// Emits a `ToolRan` event for each executed call.
    pub fn report_calls(&mut self, calls: &[ToolCall], outcomes: &[CallOutcome]) {
        for (call, outcome) in calls.iter().zip(outcomes) {
            if let Some(duration) = outcome.duration {
                self.tokens.sink.send_event(Event::ToolRan(ToolRun {
                    call,
                    duration,
                    failed: outcome.failed,
                    progress: None,
                }));
            }
        }
        self.flush();
    }

    pub fn report_progress(&mut self, run: ToolRun) {
        self.tokens.sink.send_event(Event::ToolRan(run));
        self.flush();
    }

    pub fn report_prompt_progress(&mut self, progress: PromptProgress) {
        self.tokens.sink.send_event(Event::PromptProgress(progress));
        self.flush();
    }

    pub fn flush(&mut self) {
        self.tokens.sink.flush();
    }
}

impl TokenSender<'_> {
    fn send_event(&mut self, event: Event) {
        if matches!(event, Event::Text("") | Event::Reasoning("")) {
            return;
        }
        self.sink.send_event(event);
        self.token_count += 1;
        // Flush the first token immediately, to minimize the time to first token.
        if self.token_count == 1 {
            self.sink.flush();
            metrics::record_first_token(self.started_at.elapsed());
        }
    }
}
