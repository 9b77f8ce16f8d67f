//! String utilities.

use std::borrow::Cow;
use std::fmt;

/// Returns the longest prefix of `text` within `max_bytes` that ends at a character boundary.
pub fn truncate(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}

/// Returns the longest suffix of `text` within `max_bytes` that starts at a character boundary.
pub fn get_suffix(text: &str, max_bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(max_bytes))..]
}

/// Like `format!`, but stops formatting after `max_bytes` of output.
pub fn format_truncated(arguments: fmt::Arguments, max_bytes: usize) -> String {
    struct BoundedWriter {
        text: String,
        remaining_bytes: usize,
    }
    impl fmt::Write for BoundedWriter {
        fn write_str(&mut self, chunk: &str) -> fmt::Result {
            let prefix = truncate(chunk, self.remaining_bytes);
            self.text += prefix;
            self.remaining_bytes -= prefix.len();
            if prefix.len() == chunk.len() {
                Ok(())
            } else {
                Err(fmt::Error)
            }
        }
    }
    let mut output = BoundedWriter {
        text: String::new(),
        remaining_bytes: max_bytes,
    };
    let _ = fmt::write(&mut output, arguments);
    output.text
}

/// Returns `None` if `text` is empty. Protocols usually require an empty field to be omitted.
pub fn filter_non_empty(text: &str) -> Option<&str> {
    if text.is_empty() { None } else { Some(text) }
}

/// Decodes `bytes` as UTF-8, replacing invalid sequences with U+FFFD.
pub fn decode_utf8_lossy(bytes: &[u8]) -> Cow<'_, str> {
    // Most input is valid, and strict validation is several times faster than lossy decoding.
    match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => String::from_utf8_lossy(bytes),
    }
}

/// Splits a `name` such as `API_KEY`, `--api-key` or `apiKey` into lowercase words.
pub fn split_words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut previous = ' ';
    for c in name.chars() {
        if previous.is_ascii_lowercase() && c.is_ascii_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if c.is_ascii_alphabetic() {
            c.to_ascii_lowercase()
        } else {
            ' '
        });
        previous = c;
    }
    spaced.split_whitespace().map(String::from).collect()
}

/// Escapes control characters, except those in `allowed`, so that a peer's text cannot forge a log
/// line or send commands to a terminal.
pub fn escape_controls(text: &str, allowed: &[char]) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && !allowed.contains(&c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Removes terminal escape sequences, such as color codes, from `text` (ECMA-48, section 5.4).
pub fn strip_ansi_escapes(text: &str) -> String {
    let mut segments = text.split("\x1b[");
    let mut stripped = segments.next().unwrap_or("").to_string();
    for segment in segments {
        stripped += segment
            .split_once(|c| matches!(c, '@'..='~'))
            .map_or("", |(_, rest)| rest);
    }
    stripped
}
