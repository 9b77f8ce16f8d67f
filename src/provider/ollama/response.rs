//! Decodes a response from `/api/chat`. A non-streaming response is a stream of one line.

use crate::codec::json::Raw;
use crate::codec::lines::LineSplitter;
use crate::protocol::ollama::parse_completion_metadata;
use crate::provider::adapter::{ResponseDecoder, ResponseSize};
use crate::provider::call_assembler::CallAssembler;
use crate::provider::errors;
use crate::types::{CompletionMetadata, Event, Sink};
use crate::util::error::Result;
use crate::util::text;

#[derive(Default)]
pub struct OllamaDecoder {
    lines: LineSplitter,
    response: PartialResponse,
}

#[derive(Default)]
struct PartialResponse {
    calls: CallAssembler,
    metadata: Option<CompletionMetadata>,
    size: ResponseSize,
    raw_text: String,
}

impl ResponseDecoder for OllamaDecoder {
    fn feed(&mut self, bytes: &[u8], sink: &mut dyn Sink) -> Result<()> {
        self.lines
            .push_bytes(bytes, |line| match line?.trim_ascii() {
                b"" => Ok(()),
                line => self.response.add_line(&text::decode_utf8_lossy(line), sink),
            })
    }

    fn is_done(&self) -> bool {
        self.response.metadata.is_some()
    }

    fn count_retained_bytes(&self) -> usize {
        self.lines.get_partial_line().len()
            + self.response.size.retained_bytes
            + self.response.calls.count_retained_bytes()
    }

    fn decode_body(&mut self, body: &str, sink: &mut dyn Sink) -> Result<()> {
        self.response.add_line(body, sink)
    }

    fn take_metadata(&mut self) -> Option<CompletionMetadata> {
        let mut metadata = self.response.metadata.take()?;
        metadata.calls = self.response.calls.take_calls();
        metadata.raw_text = std::mem::take(&mut self.response.raw_text);
        Some(metadata)
    }
}

impl PartialResponse {
    fn add_line(&mut self, text: &str, sink: &mut dyn Sink) -> Result<()> {
        let line = Raw::parse_object(text).map_err(|_| errors::from_success_body(text))?;
        let [message, error, done, logprobs] =
            line.get_fields(["message", "error", "done", "logprobs"]);
        if !error.is_null() {
            return Err(errors::from_success_body(text));
        }
        self.size.add_chunk(message)?;
        for token in logprobs.iter_items().map(|entry| entry.get("token")) {
            self.size.add_chunk(token)?;
            self.size.retained_bytes += token.as_text().len();
            self.raw_text += &token.as_string_or_empty();
        }

        let [content, thinking, calls] = message.get_fields(["content", "thinking", "tool_calls"]);
        self.size
            .emit_event(Event::Reasoning(&thinking.as_string_or_empty()), sink);
        self.size
            .emit_event(Event::Text(&content.as_string_or_empty()), sink);
        for call in calls.iter_items() {
            self.calls.add_complete_call(call)?;
        }
        if done.is_true() {
            self.metadata = Some(parse_completion_metadata(line));
        }
        Ok(())
    }
}

#[test]
fn decoding_is_independent_of_chunk_boundaries() {
    use crate::object;
    crate::util::seeded::check_property(|random| {
        let text = random.generate_text();
        let mut stream = String::new();
        for chunk in random.split_text(&text) {
            let line = object! {"message": object! {"content": chunk}, "done": false};
            stream.extend([line.as_text(), "\n"]);
        }
        stream += "{\"done\":true,\"eval_count\":3}\n";

        let mut decoder = OllamaDecoder::default();
        let mut actual = crate::types::CollectedResponse::default();
        for chunk in random.split_bytes(stream.as_bytes()) {
            assert!(!decoder.is_done());
            decoder.feed(chunk, &mut actual).unwrap();
        }
        assert!(decoder.is_done());
        let usage = decoder.take_metadata().unwrap().get_usage_or_zero();
        assert_eq!(
            (actual.text, usage.prompt_tokens, usage.completion_tokens),
            (text, 0, 3)
        );
    });
}
