//! Resizable connection buffers, which stay small while the connection waits for tokens.
//!
//! ureq's default buffers have a fixed size, which is either too small to send a long history in a
//! few writes, or dominates the memory usage of an open stream.

use std::ops::Range;
use ureq::unversioned::transport::Buffers;

/// The large size applies only after a request fills the small buffer, because zeroing it would
/// slow down short requests.
const SMALL_OUTPUT_BYTES: usize = 16 << 10;
const LARGE_OUTPUT_BYTES: usize = 112 << 10;
const MIN_INPUT_BYTES: usize = 2 << 10;
const MAX_INPUT_BYTES: usize = 64 << 10;

/// Grows `buffer` if the last read, which ended at offset `filled`, filled it completely.
pub fn grow_if_full(buffer: &mut Vec<u8>, filled: usize) {
    if filled == buffer.len() {
        buffer.resize((4 * filled).clamp(MIN_INPUT_BYTES, MAX_INPUT_BYTES), 0);
    }
}

#[derive(Debug, Default)]
pub struct ElasticBuffers {
    input: Vec<u8>,
    unread: Range<usize>,
    /// True if ureq's last parse consumed input, so the next parse may succeed without a read.
    made_progress: bool,
    output: Vec<u8>,
}

impl ElasticBuffers {
    /// Grows the output buffer if the last write, of `amount` bytes, filled it.
    pub fn grow_output_if_full(&mut self, amount: usize) {
        if amount == SMALL_OUTPUT_BYTES {
            self.output.resize(LARGE_OUTPUT_BYTES, 0);
        }
    }

    /// The output buffer is needed only while a request is sent.
    pub fn free_output(&mut self) {
        self.output = Vec::new();
    }
}

impl Buffers for ElasticBuffers {
    fn output(&mut self) -> &mut [u8] {
        if self.output.is_empty() {
            self.output = vec![0; SMALL_OUTPUT_BYTES];
        }
        &mut self.output
    }

    /// Returns an empty temporary buffer: only chunked request bodies need one, and none is sent.
    fn tmp_and_output(&mut self) -> (&mut [u8], &mut [u8]) {
        (&mut [], self.output())
    }

    fn input(&self) -> &[u8] {
        &self.input[self.unread.clone()]
    }

    fn input_append_buf(&mut self) -> &mut [u8] {
        grow_if_full(&mut self.input, self.unread.end);
        self.input.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        &mut self.input[self.unread.end..]
    }

    fn input_appended(&mut self, amount: usize) {
        self.unread.end += amount;
    }

    fn input_consume(&mut self, amount: usize) {
        self.unread.start += amount;
        self.made_progress = amount > 0;
    }

    fn can_use_input(&self) -> bool {
        !self.unread.is_empty() && self.made_progress
    }
}
