//! Decodes a fixed-length or chunked request body.
//!
//! Invariant: performs no I/O, and the result does not depend on how the input is split.

use super::head::{BodyLength, MAX_BODY_BYTES, build_body_size_error};
use crate::util::error::{Error, Result};
use httparse::Status;

/// Maximum length of a chunk-size line, including extensions, or of a trailer line.
const MAX_LINE_BYTES: usize = 4 << 10;

pub struct BodyDecoder {
    /// Unread data bytes in the fixed-length body or the current chunk.
    remaining: usize,
    after_data: ExpectedToken,
    /// Total size of the chunks and trailers decoded so far.
    total_bytes: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum ExpectedToken {
    ChunkSize,
    /// The line break after a chunk's data.
    ChunkEnd,
    /// A trailer, or the blank line after the last one.
    Trailer,
    Nothing,
}

impl BodyDecoder {
    pub fn new(length: BodyLength) -> BodyDecoder {
        let (remaining, after_data) = match length {
            BodyLength::Fixed(bytes) => (bytes, ExpectedToken::Nothing),
            BodyLength::Chunked => (0, ExpectedToken::ChunkSize),
        };
        BodyDecoder {
            remaining,
            after_data,
            total_bytes: 0,
        }
    }

    pub fn is_complete(&self) -> bool {
        self.remaining == 0 && self.after_data == ExpectedToken::Nothing
    }

    /// Returns the number of upcoming input bytes that are body data rather than framing.
    pub fn get_remaining_bytes(&self) -> usize {
        self.remaining
    }

    /// Advances past `bytes` data bytes that the caller has read without `feed`.
    pub fn skip_data(&mut self, bytes: usize) {
        self.remaining -= bytes;
    }

    /// Decodes `input` into `content` until `content` has `max_length` bytes. Returns the number of
    /// input bytes consumed.
    pub fn feed(
        &mut self,
        input: &[u8],
        content: &mut Vec<u8>,
        max_length: usize,
    ) -> Result<usize> {
        let mut consumed_bytes = 0;
        while consumed_bytes < input.len() && content.len() < max_length && !self.is_complete() {
            let rest = &input[consumed_bytes..];
            if self.remaining > 0 {
                let length = self
                    .remaining
                    .min(rest.len())
                    .min(max_length - content.len());
                content.extend_from_slice(&rest[..length]);
                self.skip_data(length);
                consumed_bytes += length;
            } else if let Some(line) = find_first_line(rest)? {
                self.parse_line(line)?;
                consumed_bytes += line.len();
            } else {
                break;
            }
        }
        Ok(consumed_bytes)
    }

    fn parse_line(&mut self, line: &[u8]) -> Result<()> {
        let is_blank = line == b"\r\n";
        match self.after_data {
            ExpectedToken::ChunkSize => {
                self.remaining = parse_chunk_size(line)?;
                self.after_data = match self.remaining {
                    0 => ExpectedToken::Trailer,
                    _ => ExpectedToken::ChunkEnd,
                };
                self.add_to_total(self.remaining)
            }
            ExpectedToken::ChunkEnd if is_blank => {
                self.after_data = ExpectedToken::ChunkSize;
                Ok(())
            }
            ExpectedToken::Trailer if is_blank => {
                self.after_data = ExpectedToken::Nothing;
                Ok(())
            }
            ExpectedToken::Trailer => self.add_to_total(line.len()),
            ExpectedToken::ChunkEnd | ExpectedToken::Nothing => Err(build_chunk_error()),
        }
    }

    fn add_to_total(&mut self, bytes: usize) -> Result<()> {
        self.total_bytes = self.total_bytes.saturating_add(bytes);
        if self.total_bytes > MAX_BODY_BYTES {
            return Err(build_body_size_error());
        }
        Ok(())
    }
}

/// Returns the first line of `input`, including its line break, or `None` if it is incomplete.
fn find_first_line(input: &[u8]) -> Result<Option<&[u8]>> {
    match memchr::memchr(b'\n', &input[..input.len().min(MAX_LINE_BYTES)]) {
        Some(end) => Ok(Some(&input[..=end])),
        None if input.len() < MAX_LINE_BYTES => Ok(None),
        None => Err(build_chunk_error()),
    }
}

fn parse_chunk_size(line: &[u8]) -> Result<usize> {
    match httparse::parse_chunk_size(line) {
        // httparse parses an empty line as size 0.
        Ok(Status::Complete((_, size))) if line[0] != b'\r' => {
            Ok(usize::try_from(size).unwrap_or(usize::MAX))
        }
        _ => Err(build_chunk_error()),
    }
}

fn build_chunk_error() -> Error {
    Error::invalid("the request body has invalid chunked encoding")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::seeded::check_property;

    #[test]
    fn feed_decodes_chunked_body_for_any_input_split() {
        check_property(|random| {
            let mut encoded = String::new();
            let mut data_bytes = 0;
            for _ in 0..random.generate_below(4) {
                let data = "x".repeat(1 + random.generate_below(20));
                let extension = random.choose_item(&["", ";a=b"]);
                encoded += &format!("{:X}{extension}\r\n{data}\r\n", data.len());
                data_bytes += data.len();
            }
            encoded += &format!(
                "0\r\n{}\r\nNEXT",
                random.choose_item(&["", "Trailer: 1\r\n"])
            );

            let mut body = BodyDecoder::new(BodyLength::Chunked);
            let mut unconsumed = Vec::new();
            let mut output = Vec::new();
            for fragment in random.split_bytes(encoded.as_bytes()) {
                unconsumed.extend_from_slice(fragment);
                let consumed_bytes = body.feed(&unconsumed, &mut output, usize::MAX).unwrap();
                unconsumed.drain(..consumed_bytes);
            }
            assert!(body.is_complete());
            assert_eq!(unconsumed, b"NEXT");
            assert_eq!(output, b"x".repeat(data_bytes));
        });
    }
}
