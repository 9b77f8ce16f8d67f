//! Reads MCP messages from a pipe, and reserves memory for each message incrementally.

use crate::codec::json;
use crate::codec::lines::{LineSplitter, MAX_MESSAGE_BYTES};
use crate::memory::{IncrementalReservation, Reservation};
use crate::util::cancel::Cancel;
use crate::util::error::{Error, Result};
use std::io::{ErrorKind, Read};

/// The maximum number of simultaneous copies of a message: the received bytes, the result, its
/// text, and derived data.
const MAX_MESSAGE_COPIES: usize = 6;

/// Shorter messages are covered by each request's base reservation.
const MIN_RESERVED_BYTES: usize = 4 << 10;

const READ_BUFFER_BYTES: usize = 16 << 10;

/// The number of bytes at each end of a dropped message that are searched for its id.
const ID_SEARCH_BYTES: usize = 200;

#[derive(Default)]
pub struct MessageReservation(pub IncrementalReservation);

impl MessageReservation {
    /// Reserves memory for a partial message, of which `bytes` bytes have been received.
    pub fn reserve_partial(&mut self, bytes: usize, cancel: &Cancel) -> Result<()> {
        if bytes < MIN_RESERVED_BYTES {
            drop(self.0.finish());
            return Ok(());
        }
        self.0.ensure_reserved(MAX_MESSAGE_COPIES * bytes, cancel)
    }

    /// Returns the reservation for a complete `message`. Retain it until processing ends.
    pub fn reserve_complete(&mut self, message: &[u8], cancel: &Cancel) -> Result<Reservation> {
        let result = self.reserve_partial(json::get_max_repaired_length(message), cancel);
        let memory = self.0.finish();
        result.map(|()| memory)
    }
}

pub enum Line<'a> {
    Message(&'a [u8], Reservation),
    /// A line that exceeded the size limit or the memory budget.
    Dropped {
        id: Option<u64>,
        error: Error,
    },
}

/// Calls `on_line` for each line until `input` ends or `on_line` returns an error.
pub fn read_lines(
    mut input: impl Read,
    cancel: &Cancel,
    mut on_line: impl FnMut(Line) -> Result<()>,
) -> Result<()> {
    let mut reader = LineReader::default();
    let mut buffer = vec![0; READ_BUFFER_BYTES];
    loop {
        match input.read(&mut buffer) {
            Ok(count @ 1..) => reader.feed_bytes(&buffer[..count], cancel, &mut on_line)?,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            // The last line may have no trailing newline.
            _ => return reader.feed_bytes(b"\n", cancel, &mut on_line),
        }
    }
}

#[derive(Default)]
struct LineReader {
    lines: LineSplitter,
    reservation: MessageReservation,
    skipped_line: Option<SkippedLine>,
}

/// A dropped line, of which only the prefix and suffix are retained. If either contains the request
/// id, only that request fails.
struct SkippedLine {
    start: Vec<u8>,
    end: Vec<u8>,
    length: usize,
    error: Error,
}

impl LineReader {
    fn feed_bytes(
        &mut self,
        mut bytes: &[u8],
        cancel: &Cancel,
        on_line: &mut impl FnMut(Line) -> Result<()>,
    ) -> Result<()> {
        if let Some(mut skipped) = self.skipped_line.take() {
            let length = memchr::memchr(b'\n', bytes);
            skipped.extend(&bytes[..length.unwrap_or(bytes.len())]);
            let Some(length) = length else {
                return self.continue_skipping(skipped, on_line);
            };
            on_line(skipped.into_line())?;
            bytes = &bytes[length..];
        }
        self.lines.push_bytes(bytes, |line| match line {
            Ok([]) => Ok(()),
            Ok(line) => match self.reservation.reserve_complete(line, cancel) {
                Ok(memory) => on_line(Line::Message(line, memory)),
                Err(error) => on_line(SkippedLine::new(line, error).into_line()),
            },
            Err(error) => on_line(Line::Dropped { id: None, error }),
        })?;
        if let Err(error) = self
            .reservation
            .reserve_partial(self.lines.get_partial_line().len(), cancel)
        {
            self.skipped_line = Some(SkippedLine::new(self.lines.get_partial_line(), error));
            self.lines.skip_rest_of_line();
            self.reservation = MessageReservation::default();
        }
        Ok(())
    }

    fn continue_skipping(
        &mut self,
        skipped: SkippedLine,
        on_line: &mut impl FnMut(Line) -> Result<()>,
    ) -> Result<()> {
        // The line may be unbounded.
        if skipped.length > MAX_MESSAGE_BYTES {
            let error = Error::message_too_long(MAX_MESSAGE_BYTES);
            return on_line(Line::Dropped { id: None, error });
        }
        self.skipped_line = Some(skipped);
        Ok(())
    }
}

impl SkippedLine {
    fn new(bytes: &[u8], error: Error) -> SkippedLine {
        let mut line = SkippedLine {
            start: bytes[..bytes.len().min(ID_SEARCH_BYTES)].into(),
            end: Vec::new(),
            length: 0,
            error,
        };
        line.extend(bytes);
        line
    }

    fn extend(&mut self, bytes: &[u8]) {
        self.length += bytes.len();
        self.end
            .extend(&bytes[bytes.len().saturating_sub(ID_SEARCH_BYTES)..]);
        self.end
            .drain(..self.end.len().saturating_sub(ID_SEARCH_BYTES));
    }

    fn into_line<'a>(self) -> Line<'a> {
        Line::Dropped {
            id: find_id(
                &String::from_utf8_lossy(&self.start),
                &String::from_utf8_lossy(&self.end),
            ),
            error: self.error,
        }
    }
}

/// Finds the `id` in a message's prefix `start` or suffix `end`. The only large member of a message
/// is an object, so `id` occurs before its opening brace or after its closing brace.
pub(super) fn find_id(start: &str, end: &str) -> Option<u64> {
    let before = start.split('{').nth(1)?;
    let after = end.rsplit('}').nth(1)?;
    let (_, value) = before.split_once("\"id\"").or(after.split_once("\"id\""))?;
    let digits = value
        .trim_start_matches([':', ' ', '"'])
        .split([',', ' ', '"'])
        .next()?;
    digits.parse().ok()
}

#[test]
fn find_id_searches_prefix_and_suffix() {
    assert_eq!(
        find_id(r#"{"jsonrpc":"2.0","id":7,"result":{"id":1"#, r#""id":2}}"#),
        Some(7)
    );
    assert_eq!(
        find_id(
            r#"{"result":{"id":1,"#,
            r#""id":2}, "jsonrpc": "2.0", "id": "7"}"#
        ),
        Some(7)
    );
    assert_eq!(
        find_id(r#"{"method":"x","params":{"id":1,"#, r#""id":2}}"#),
        None
    );
}
