//! Decodes a streaming or non-streaming chat completion.

use super::streamed_fields::StreamedFields;
use crate::codec::json::{Raw, Unescaper};
use crate::codec::sse::EventReader;
use crate::protocol::chat_completions::{DONE, parse_finish_reason, parse_usage};
use crate::provider::adapter::check_field_count;
use crate::provider::adapter::{ResponseDecoder, ResponseSize};
use crate::provider::call_assembler::CallAssembler;
use crate::provider::compatibility::{CompatibilityFlag, CompatibilityFlags};
use crate::provider::errors;
use crate::types::{CompletionMetadata, Event, FinishReason, PromptProgress, Sink};
use crate::util::error::Result;
use crate::util::text;
use std::time::Duration;

const MIN_PROGRESS_DELAY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct ChatCompletionDecoder {
    events: EventReader,
    has_seen_done: bool,
    response: PartialResponse,
}

#[derive(Default)]
struct PartialResponse {
    metadata: CompletionMetadata,
    has_finished: bool,
    has_deltas: bool,
    calls: CallAssembler,
    /// A token may end between the halves of a surrogate pair.
    text: Unescaper,
    reasoning: Unescaper,
    choice_extra: StreamedFields,
    message_extra: StreamedFields,
    flags: CompatibilityFlags,
    size: ResponseSize,
}

impl ResponseDecoder for ChatCompletionDecoder {
    fn feed(&mut self, bytes: &[u8], sink: &mut dyn Sink) -> Result<()> {
        self.events.push_bytes(bytes, |name, data| {
            let data = text::decode_utf8_lossy(data.trim_ascii());
            match name {
                _ if data == DONE => self.has_seen_done = true,
                "error" => return Err(errors::from_success_body(&data)),
                "ping" => {}
                _ => self.response.add_chunk(&data, sink)?,
            }
            Ok(())
        })
    }

    fn is_done(&self) -> bool {
        self.has_seen_done
    }

    fn count_retained_bytes(&self) -> usize {
        self.events.count_buffered_bytes()
            + self.response.size.retained_bytes
            + self.response.calls.count_retained_bytes()
    }

    fn decode_body(&mut self, body: &str, sink: &mut dyn Sink) -> Result<()> {
        self.response.add_chunk(body, sink)?;
        if !self.response.has_finished {
            return Err(errors::from_unexpected_success_body(body));
        }
        Ok(())
    }

    fn take_metadata(&mut self) -> Option<CompletionMetadata> {
        let response = &mut self.response;
        // Some servers end a complete stream with `[DONE]` and no finish reason.
        if !(response.has_finished || (self.has_seen_done && response.has_deltas)) {
            return None;
        }
        apply_llama_timings(&mut response.metadata);
        Some(CompletionMetadata {
            calls: response.calls.take_calls(),
            choice_extra: response.choice_extra.take(),
            message_extra: response.message_extra.take(),
            ..std::mem::take(&mut response.metadata)
        })
    }

    fn get_observed_flags(&self) -> CompatibilityFlags {
        self.response.flags
    }
}

/// Reads the cache hits and the prefill time from llama-server's `timings`.
fn apply_llama_timings(metadata: &mut CompletionMetadata) {
    let timings = metadata.top_level_extra.get("timings");
    metadata.prefill_duration = parse_milliseconds(timings.get("prompt_ms"));
    metadata.generation_duration = parse_milliseconds(timings.get("predicted_ms"));
    if let Some(usage) = &mut metadata.usage {
        usage.set_default_cached_tokens(timings.get("cache_n").as_number());
    }
}

/// Parses llama-server's `prompt_progress`, which it sends once for each batch. Returns `None` if
/// the prompt is finished or has not yet taken `MIN_PROGRESS_DELAY`.
fn parse_prompt_progress(progress: Raw) -> Option<PromptProgress> {
    let [processed, total, time] = progress.get_fields(["processed", "total", "time_ms"]);
    Some(PromptProgress {
        processed_tokens: processed.as_number()?,
        total_tokens: total.as_number()?,
        elapsed: parse_milliseconds(time).filter(|elapsed| *elapsed >= MIN_PROGRESS_DELAY)?,
    })
    .filter(|progress| progress.processed_tokens < progress.total_tokens)
}

fn parse_milliseconds(value: Raw) -> Option<Duration> {
    Duration::try_from_secs_f64(value.as_number::<f64>()? / 1000.0).ok()
}

impl PartialResponse {
    /// Decodes one stream event, or a non-streaming response body.
    fn add_chunk(&mut self, text: &str, sink: &mut dyn Sink) -> Result<()> {
        let chunk = Raw::parse_object(text).map_err(|_| errors::from_success_body(text))?;
        let [choices, usage, error, kind, progress] =
            chunk.get_fields(["choices", "usage", "error", "object", "prompt_progress"]);
        if !error.is_null() || kind.equals_str("error") {
            return Err(errors::from_success_body(text));
        }
        self.size.add_chunk(choices)?;
        if let Some(progress) = progress.as_non_null().and_then(parse_prompt_progress) {
            sink.send_event(Event::PromptProgress(progress));
        }

        let [mut delta, mut message, mut finish_reason] = [Raw::NULL; 3];
        for (name, value) in choices.first().iter_members() {
            match &*name {
                "delta" => delta = value,
                "message" => message = value,
                "finish_reason" => finish_reason = value,
                "index" => {}
                _ => self.size.retained_bytes += self.choice_extra.add_chunk(&name, value)?,
            }
        }

        // Some streams repeat the full message at the end, and some non-streaming responses have an
        // empty delta.
        let is_full_message = message.is_object()
            && !self.has_deltas
            && (delta.is_null() || !finish_reason.is_null());
        if is_full_message {
            for call in self.add_delta(message, sink)?.iter_items() {
                self.calls.add_complete_call(call)?;
            }
        } else {
            for fragment in self.add_delta(delta, sink)?.iter_items() {
                self.calls.add_fragment(fragment)?;
            }
        }
        self.has_deltas |= is_full_message || delta.is_object();

        let finish_reason = finish_reason.as_string_or_empty();
        let is_last = is_full_message || !finish_reason.is_empty();
        self.has_finished |= is_last;
        // The usage may come in one more chunk, after the finish reason.
        if is_last || usage.is_object() {
            self.add_closing_fields(chunk, &finish_reason)?;
        }
        Ok(())
    }

    /// Emits the text and reasoning of `delta`, which may be a full message. Returns its
    /// `tool_calls`.
    fn add_delta<'a>(&mut self, delta: Raw<'a>, sink: &mut dyn Sink) -> Result<Raw<'a>> {
        let [mut content, mut reasoning, mut short_reasoning, mut calls] = [Raw::NULL; 4];
        for (name, value) in delta.iter_members() {
            match &*name {
                "content" => content = value,
                "reasoning_content" => reasoning = value,
                "reasoning" => short_reasoning = value,
                "tool_calls" => calls = value,
                // Groq sets `channel` in each delta, but rejects the field in a request.
                "role" | "channel" => {}
                _ => self.size.retained_bytes += self.message_extra.add_chunk(&name, value)?,
            }
        }
        if reasoning.is_null() && short_reasoning.is_string() {
            self.flags.insert(CompatibilityFlag::ShortReasoningName);
        }
        let reasoning = reasoning.or(short_reasoning);
        let thinking = self.reasoning.push(reasoning.as_escaped_str());
        self.size.emit_event(Event::Reasoning(&thinking), sink);
        let text = self.text.push(content.as_escaped_str());
        self.size.emit_event(Event::Text(&text), sink);

        // Mistral's reasoning models return `content` as an array of parts.
        for part in content.iter_items() {
            for thinking in part.get("thinking").iter_items() {
                self.size.emit_event(
                    Event::Reasoning(&thinking.get("text").as_string_or_empty()),
                    sink,
                );
            }
            self.size
                .emit_event(Event::Text(&part.get("text").as_string_or_empty()), sink);
        }
        Ok(calls)
    }

    fn add_closing_fields(&mut self, chunk: Raw, finish_reason: &str) -> Result<()> {
        let finish_reason = parse_finish_reason(finish_reason)?;
        if finish_reason != FinishReason::Stop {
            self.metadata.finish_reason = finish_reason;
        }
        for (name, value) in chunk.iter_members() {
            match &*name {
                // The bridge generates these fields. An upstream `tool_used` is from a chained
                // bridge.
                "id" | "object" | "created" | "choices" | "tool_used" | "approval" => {}
                "model" => self.metadata.model = value.as_string_or_empty().into(),
                "usage" if value.is_object() => {
                    check_field_count(value.iter_members().count())?;
                    self.metadata.usage = parse_usage(value);
                }
                _ if self.metadata.top_level_extra.get(&name) == value => {}
                _ => {
                    self.size.retained_bytes += name.len() + value.as_text().len();
                    self.metadata.top_level_extra.set(name.into_owned(), value);
                    check_field_count(self.metadata.top_level_extra.len())?;
                }
            }
        }
        Ok(())
    }
}

#[test]
fn decoding_is_independent_of_chunk_boundaries() {
    use crate::object;
    crate::util::seeded::check_property(|random| {
        let text = random.generate_text();
        let thinking = random.generate_text();
        let mut stream = String::new();
        let mut send = |delta: crate::codec::json::Json, finish_reason: Option<&str>| {
            let choice = object! {"delta": delta, "finish_reason": finish_reason};
            crate::codec::sse::write_event(&mut stream, None, &object! {"choices": [choice]});
        };
        for chunk in random.split_text(&thinking) {
            let detail = object! {"type": "t", "index": 0, "text": chunk};
            send(object! {"reasoning": chunk, "details": [detail]}, None);
        }
        for chunk in random.split_text(&text) {
            send(object! {"content": chunk}, None);
        }
        send(object! {}, Some("length"));

        let mut decoder = ChatCompletionDecoder::default();
        let mut actual = crate::types::CollectedResponse::default();
        for chunk in random.split_bytes(stream.as_bytes()) {
            decoder.feed(chunk, &mut actual).unwrap();
            assert!(!decoder.is_done());
        }
        let metadata = decoder.take_metadata().unwrap();
        let detail = metadata.message_extra.get("details").first();
        assert_eq!(detail.get("text").as_string_or_empty(), thinking);
        assert_eq!((actual.text, actual.reasoning), (text, thinking));
        assert_eq!(metadata.finish_reason, FinishReason::Length);
    });
}
