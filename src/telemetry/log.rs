//! Logs one line per event to stderr, with secrets redacted and control characters escaped.
//!
//! A write to stderr blocks if the pipe is not drained. The server therefore passes lines to a
//! writer thread through a bounded queue, and drops and counts lines on overflow.

use crate::memory::threads;
use crate::util::cancel::Cancel;
use crate::util::error::Result;
use crate::util::sync::Monitor;
use crate::util::{clock, redaction, text};
use std::fmt;
use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::time::Duration;

const MAX_LINE_BYTES: usize = 4 << 10;
const MAX_DEBUG_LINE_BYTES: usize = 64 << 10;
const MAX_QUEUED_BYTES: usize = 1 << 20;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Level {
    Error,
    Warn,
    Info,
    /// The only level at which prompts and results are logged.
    Debug,
}

static LEVEL: AtomicU8 = AtomicU8::new(Level::Info as u8);
static HAS_WRITER: AtomicBool = AtomicBool::new(false);
static QUEUE: Monitor<Queue> = Monitor::new(Queue {
    text: String::new(),
    is_writing: false,
    dropped_lines: 0,
});

struct Queue {
    text: String,
    is_writing: bool,
    dropped_lines: u64,
}

/// Logs a message, as in `log!(Info, "…")`. The `format!` arguments are evaluated only if the level
/// is enabled.
#[macro_export]
macro_rules! log {
    ($level:ident, $($format:tt)*) => {
        if $crate::telemetry::log::is_enabled($crate::telemetry::log::Level::$level) {
            $crate::telemetry::log::write_line(
                $crate::telemetry::log::Level::$level,
                format_args!($($format)*),
            );
        }
    };
}

pub fn set_level(level: Level) {
    LEVEL.store(level as u8, Relaxed);
}

pub fn is_enabled(level: Level) -> bool {
    level as u8 <= LEVEL.load(Relaxed)
}

pub fn write_line(level: Level, message: fmt::Arguments) {
    write_unformatted(&format_line(level, message));
}

/// Writes trusted `text` to stderr without formatting, in order with the log lines.
pub fn write_unformatted(text: &str) {
    if !HAS_WRITER.load(Relaxed) {
        return write_to_stderr(text);
    }
    QUEUE.update(|queue| {
        if queue.text.len() + text.len() <= MAX_QUEUED_BYTES {
            queue.text += text;
        } else {
            queue.dropped_lines += 1;
        }
    });
}

/// Starts the writer thread. Afterwards neither logging nor a panic message can block.
pub fn start_writer() -> Result<()> {
    threads::spawn("log", write_queue)?;
    HAS_WRITER.store(true, Relaxed);
    std::panic::set_hook(Box::new(|panic| {
        write_line(Level::Error, format_args!("{panic}"));
    }));
    Ok(())
}

/// Waits briefly until all queued lines are written. Call before the process exits.
pub fn flush() {
    let is_empty = |queue: &Queue| queue.text.is_empty() && !queue.is_writing;
    drop(QUEUE.wait_until(&Cancel::from_timeout(FLUSH_TIMEOUT), is_empty));
}

pub fn count_dropped_lines() -> u64 {
    QUEUE.lock().dropped_lines
}

fn write_queue() {
    let mut reported_drop_count = 0;
    loop {
        let mut queue = QUEUE.block_until(|queue| !queue.text.is_empty());
        let mut text = std::mem::take(&mut queue.text);
        let drop_count = queue.dropped_lines - reported_drop_count;
        queue.is_writing = true;
        drop(queue);

        if drop_count > 0 {
            reported_drop_count += drop_count;
            let message =
                format_args!("dropped {drop_count} log lines because stderr was not read");
            text += &format_line(Level::Warn, message);
        }
        write_to_stderr(&text);
        QUEUE.update(|queue| queue.is_writing = false);
    }
}

fn write_to_stderr(text: &str) {
    // If stderr is closed, the error cannot be reported.
    let _ = std::io::stderr().write_all(text.as_bytes());
}

fn format_line(level: Level, message: fmt::Arguments) -> String {
    let (name, max_bytes) = match level {
        Level::Error => ("error", MAX_LINE_BYTES),
        Level::Warn => ("warn ", MAX_LINE_BYTES),
        Level::Info => ("info ", MAX_LINE_BYTES),
        Level::Debug => ("debug", MAX_DEBUG_LINE_BYTES),
    };
    let message = text::format_truncated(message, max_bytes + redaction::MAX_SECRET_BYTES);
    let message = text::escape_controls(&redaction::redact_and_truncate(&message, max_bytes), &[]);
    format!(
        "{} {name} {message}\n",
        clock::format_rfc3339(clock::get_unix_time())
    )
}
