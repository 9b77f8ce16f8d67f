//! Schedules rescans so that parsing a stream takes linear time.
//!
//! A parser that cannot classify its buffered text rescans all of it on the next token. For a long
//! buffer that takes quadratic time, so the rescan is deferred until the buffer grows by one
//! eighth.

const MAX_BYTES_PARSED_EVERY_TOKEN: usize = 512;

#[derive(Default)]
pub struct RescanSchedule {
    next_scan_length: usize,
}

impl RescanSchedule {
    pub fn is_due(&self, text: &str) -> bool {
        text.len() >= self.next_scan_length
    }

    /// Records a scan that consumed `text` up to `position`.
    pub fn record_scan(&mut self, text: &str, position: usize) {
        let buffered_bytes = text.len() - position;
        if buffered_bytes > MAX_BYTES_PARSED_EVERY_TOKEN {
            self.next_scan_length = text.len() + buffered_bytes / 8;
        }
    }
}
