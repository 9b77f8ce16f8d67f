//! Splits bytes into lines, which may end in LF, CRLF or CR.

use crate::util::error::{Error, Result};

/// The maximum size of a message from a model or an MCP peer. It fits a 50 MB image in base64.
pub const MAX_MESSAGE_BYTES: usize = 72 << 20;

pub struct LineSplitter {
    max_line_bytes: usize,
    /// The buffered prefix of an unterminated line.
    partial: Vec<u8>,
    /// True if the last line ended in CR, so a following LF is part of that terminator.
    after_cr: bool,
    /// True if the current line exceeded `max_line_bytes`, so its remainder is discarded.
    skipping: bool,
}

impl Default for LineSplitter {
    fn default() -> LineSplitter {
        LineSplitter::new(MAX_MESSAGE_BYTES)
    }
}

impl LineSplitter {
    pub fn new(max_line_bytes: usize) -> LineSplitter {
        LineSplitter {
            max_line_bytes,
            partial: Vec::new(),
            after_cr: false,
            skipping: false,
        }
    }

    /// Calls `on_line` with each line that `bytes` completes, or with one error for a line that
    /// exceeds `max_line_bytes`. Stops if `on_line` returns an error.
    pub fn push_bytes(
        &mut self,
        mut bytes: &[u8],
        mut on_line: impl FnMut(Result<&[u8]>) -> Result<()>,
    ) -> Result<()> {
        while !bytes.is_empty() {
            if std::mem::take(&mut self.after_cr) && bytes[0] == b'\n' {
                bytes = &bytes[1..];
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', bytes);
            let chunk = &bytes[..end.unwrap_or(bytes.len())];
            if !self.skipping && self.partial.len() + chunk.len() > self.max_line_bytes {
                self.skip_rest_of_line();
                on_line(Err(Error::message_too_long(self.max_line_bytes)))?;
            }
            let Some(end) = end else {
                if !self.skipping {
                    self.partial.extend_from_slice(chunk);
                }
                break;
            };
            if self.skipping {
                self.skipping = false;
            } else if self.partial.is_empty() {
                on_line(Ok(chunk))?;
            } else {
                self.partial.extend_from_slice(chunk);
                on_line(Ok(&std::mem::take(&mut self.partial)))?;
            }
            self.after_cr = bytes[end] == b'\r';
            bytes = &bytes[end + 1..];
        }
        Ok(())
    }

    /// Returns the buffered prefix of the unterminated line.
    pub fn get_partial_line(&self) -> &[u8] {
        &self.partial
    }

    pub fn skip_rest_of_line(&mut self) {
        self.skipping = true;
        self.partial = Vec::new();
    }
}

#[test]
fn lines_are_independent_of_chunk_boundaries() {
    const LIMIT: usize = 10;
    crate::util::seeded::check_property(|random| {
        let mut text = String::new();
        let mut expected = Vec::new();
        for _ in 0..random.generate_below(6) {
            let line = format!("x{}", random.join_fragments(&["a", "天"], 6));
            text += &line;
            text += random.choose_item(&["\n", "\r\n", "\r"]);
            expected.push((line.len() <= LIMIT).then(|| line.into_bytes()));
        }
        let mut lines = LineSplitter::new(LIMIT);
        let mut actual = Vec::new();
        for chunk in random.split_bytes(text.as_bytes()) {
            let collect_line = |line: Result<&[u8]>| {
                actual.push(line.ok().map(<[u8]>::to_vec));
                Ok(())
            };
            lines.push_bytes(chunk, collect_line).unwrap();
        }
        assert_eq!(actual, expected);
    });
}
