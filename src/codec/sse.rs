//! Parses and serializes server-sent events (WHATWG HTML, section 9.2).

use super::json::{BYTE_ORDER_MARK, Json};
use super::lines::{LineSplitter, MAX_MESSAGE_BYTES};
use crate::util::error::{Error, Result};
use crate::util::text;
use std::time::Duration;

pub const MIME: &str = "text/event-stream";

/// A keep-alive comment, which every client ignores.
pub const PING: &str = ": ping\n\n";

/// The data buffer shrinks to this after each event, so one large event does not stay in memory.
const IDLE_BUFFER_BYTES: usize = 4 << 10;

/// Writes an event with an optional name.
pub fn write_event(out: &mut String, name: Option<&str>, data: &Json) {
    if let Some(name) = name {
        out.extend(["event: ", name, "\n"]);
    }
    out.extend(["data: ", &data.to_single_line(), "\n\n"]);
}

#[derive(Default)]
pub struct EventReader {
    lines: LineSplitter,
    event: PartialEvent,
    /// The `Last-Event-ID` for resuming the stream after a disconnect.
    pub last_id: Option<String>,
    /// The reconnection delay that the server requested.
    pub retry: Option<Duration>,
}

#[derive(Default)]
struct PartialEvent {
    name: String,
    /// The `data` lines received so far, each followed by a newline.
    data: Vec<u8>,
}

impl EventReader {
    /// Calls `on_event` with the name and data of each event that `bytes` completes. Events without
    /// data are skipped: MCP servers send them only to set the id.
    pub fn push_bytes(
        &mut self,
        bytes: &[u8],
        mut on_event: impl FnMut(&str, &[u8]) -> Result<()>,
    ) -> Result<()> {
        self.lines.push_bytes(bytes, |line| {
            let line = line?;
            if line.is_empty() {
                return self.event.dispatch_event(&mut on_event);
            }
            let (field, value) = split_field(line);
            match field {
                b"data" => self.event.add_data(value)?,
                b"event" => self.event.name = text::decode_utf8_lossy(value).into(),
                b"id" => self.last_id = Some(text::decode_utf8_lossy(value).into()),
                b"retry" => {
                    let milliseconds = text::decode_utf8_lossy(value).parse().ok();
                    self.retry = milliseconds.map(Duration::from_millis);
                }
                _ => {}
            }
            Ok(())
        })
    }

    /// Returns the number of buffered bytes of the incomplete event.
    pub fn count_buffered_bytes(&self) -> usize {
        self.lines.get_partial_line().len() + self.event.data.len() + self.event.name.len()
    }

    /// Discards the incomplete event after a disconnect. Preserves `last_id` and `retry`.
    pub fn discard_partial_event(&mut self) {
        self.lines = LineSplitter::default();
        self.event = PartialEvent::default();
    }
}

impl PartialEvent {
    fn add_data(&mut self, line: &[u8]) -> Result<()> {
        if self.data.len() + line.len() > MAX_MESSAGE_BYTES {
            return Err(Error::message_too_long(MAX_MESSAGE_BYTES));
        }
        self.data.extend_from_slice(line);
        self.data.push(b'\n');
        Ok(())
    }

    fn dispatch_event(&mut self, on_event: impl FnOnce(&str, &[u8]) -> Result<()>) -> Result<()> {
        if !self.data.trim_ascii().is_empty() {
            let name = text::filter_non_empty(&self.name).unwrap_or("message");
            on_event(name, &self.data[..self.data.len() - 1])?;
        }
        self.name.clear();
        self.data.clear();
        self.data.shrink_to(IDLE_BUFFER_BYTES);
        Ok(())
    }
}

/// Splits `line` into field name and value, and strips one space after the colon.
fn split_field(line: &[u8]) -> (&[u8], &[u8]) {
    let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
    let Some(colon) = line.iter().position(|&byte| byte == b':') else {
        return (line, &[]);
    };
    let value = &line[colon + 1..];
    (&line[..colon], value.strip_prefix(b" ").unwrap_or(value))
}

#[test]
fn events_are_independent_of_line_endings_and_chunk_boundaries() {
    crate::util::seeded::check_property(|random| {
        let end = random.choose_item(&["\n", "\r\n", "\r"]);
        let colon = random.choose_item(&[":", ": "]);
        let mut text = format!("id{colon}7{end}retry{colon}50{end}data{colon}{end}{end}");
        let mut expected = Vec::new();
        for _ in 0..random.generate_below(5) {
            let name = random.choose_item(&["message", "endpoint"]);
            let first = format!("x{}", random.join_fragments(&["天", ":", " "], 4));
            if name != "message" {
                text += &format!("event{colon}{name}{end}");
            }
            text += &format!("data{colon}{first}{end}: comment{end}data{colon}second{end}{end}");
            expected.push((name.to_string(), format!("{first}\nsecond").into_bytes()));
        }
        let mut reader = EventReader::default();
        let mut actual = Vec::new();
        for chunk in random.split_bytes(text.as_bytes()) {
            let collect_event = |name: &str, data: &[u8]| {
                actual.push((name.to_string(), data.to_vec()));
                Ok(())
            };
            reader.push_bytes(chunk, collect_event).unwrap();
        }
        assert_eq!(actual, expected);
        assert_eq!(reader.last_id.as_deref(), Some("7"));
        assert_eq!(reader.retry, Some(Duration::from_millis(50)));
    });
}
