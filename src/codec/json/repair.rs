//! Converts a peer's bytes into JSON text with valid Unicode.
//!
//! JavaScript clients truncate strings inside a surrogate pair and send the lone surrogate as an
//! escape. The JSON grammar allows this, but most providers reject the request. Lone surrogates and
//! invalid UTF-8 are therefore replaced with U+FFFD, and a byte-order mark is removed.

use super::scan::{is_escaped, parse_unicode_escape};
use crate::util::text;
use std::borrow::Cow;

pub const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub fn repair_unicode(bytes: &[u8]) -> Cow<'_, str> {
    let bytes = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
    replace_lone_surrogates(text::decode_utf8_lossy(bytes))
}

/// Like [`repair_unicode`], but reuses the allocation of `bytes`.
pub fn repair_unicode_owned(mut bytes: Vec<u8>) -> String {
    if bytes.starts_with(BYTE_ORDER_MARK) {
        bytes.drain(..BYTE_ORDER_MARK.len());
    }
    let text = match String::from_utf8(bytes) {
        Ok(text) => text,
        Err(error) => String::from_utf8_lossy(error.as_bytes()).into_owned(),
    };
    replace_lone_surrogates(text.into()).into_owned()
}

/// Returns an upper bound on the repaired length. A three-byte U+FFFD may replace a single byte.
pub fn get_max_repaired_length(bytes: &[u8]) -> usize {
    match str::from_utf8(bytes) {
        Ok(text) => text.len(),
        Err(_) => 3 * bytes.len(),
    }
}

pub(super) fn replace_lone_surrogates(mut text: Cow<'_, str>) -> Cow<'_, str> {
    let mut search_start = 0;
    while let Some(offset) = memchr::memmem::find(&text.as_bytes()[search_start..], br"\u") {
        let index = search_start + offset;
        search_start = index + 2;
        if is_escaped(text.as_bytes(), index) {
            continue;
        }
        match (
            parse_unicode_escape(&text, index),
            parse_unicode_escape(&text, index + 6),
        ) {
            // A complete surrogate pair.
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => search_start = index + 12,
            (Some(0xd800..=0xdfff), _) => text.to_mut().replace_range(index + 2..index + 6, "fffd"),
            _ => {}
        }
    }
    text
}

#[test]
fn repair_replaces_lone_surrogates_and_preserves_pairs() {
    let text = repair_unicode(b"\xef\xbb\xbf\"\\ud83d \\uD83D\\uDE00 \\ude00 \\\\ud83d \xf0\x9f\"");
    let decoded: String = serde_json::from_str(&text).unwrap();
    assert_eq!(decoded, "\u{fffd} 😀 \u{fffd} \\ud83d \u{fffd}");
}
