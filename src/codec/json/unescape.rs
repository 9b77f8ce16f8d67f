//! Incrementally decodes a JSON string that arrives in chunks.
//!
//! A model's token can end inside an escape or inside a surrogate pair. An incomplete escape at the
//! end of a chunk is buffered until the next chunk completes it.

use super::scan::parse_unicode_escape;
use std::borrow::Cow;

#[derive(Default)]
pub struct Unescaper {
    /// The incomplete escape at the end of the previous chunk.
    pending_escape: String,
}

impl Unescaper {
    /// Consumes the next `chunk` of the text between the quotes, and returns the newly decoded
    /// text.
    pub fn push<'a>(&mut self, chunk: &'a str) -> Cow<'a, str> {
        if self.pending_escape.is_empty() && !chunk.contains('\\') {
            return chunk.into();
        }
        let input = std::mem::take(&mut self.pending_escape) + chunk;
        let mut decoded = String::with_capacity(input.len());
        let mut rest = input.as_str();
        while let Some(index) = rest.find('\\') {
            decoded.push_str(&rest[..index]);
            let Some((c, length)) = decode_escape(&rest[index..]) else {
                self.pending_escape = rest[index..].into();
                return decoded.into();
            };
            decoded.push(c);
            rest = &rest[index + length..];
        }
        decoded.push_str(rest);
        decoded.into()
    }
}

/// Decodes the escape at the start of `text`. Returns the character and the escape's length, or
/// `None` if more input is required.
fn decode_escape(text: &str) -> Option<(char, usize)> {
    let c = match text[1..].chars().next()? {
        c @ ('"' | '\\' | '/') => c,
        'b' => '\x08',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        _ => return decode_unicode_escape(text),
    };
    Some((c, 2))
}

fn decode_unicode_escape(text: &str) -> Option<(char, usize)> {
    match parse_unicode_escape(text, 0) {
        None if is_incomplete_escape(text) => None,
        // Models write `C:\Users` and `\(x\)` unescaped, so the backslash is preserved.
        None => Some(('\\', 1)),
        Some(0xd800..=0xdbff) if is_incomplete_escape(&text[6..]) => None,
        Some(unit) => {
            let units = [unit].into_iter().chain(parse_unicode_escape(text, 6));
            let c = char::decode_utf16(units).next()?;
            let c = c.unwrap_or(char::REPLACEMENT_CHARACTER);
            Some((c, 6 * c.len_utf16()))
        }
    }
}

/// Returns true if `text` is a proper prefix of a `\uXXXX` escape.
fn is_incomplete_escape(text: &str) -> bool {
    match text.strip_prefix(r"\u") {
        Some(digits) => digits.len() < 4 && digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => r"\u".starts_with(text),
    }
}

#[test]
fn decoding_is_independent_of_chunk_boundaries() {
    crate::util::seeded::check_property(|random| {
        let text = random.generate_text();
        let escaped: String = if random.generate_bool() {
            text.encode_utf16()
                .map(|unit| format!(r"\u{unit:04x}"))
                .collect()
        } else {
            let quoted = serde_json::to_string(&text).unwrap();
            quoted[1..quoted.len() - 1].into()
        };
        let mut unescaper = Unescaper::default();
        let chunks = random.split_text(&escaped).into_iter();
        assert_eq!(
            chunks
                .map(|chunk| unescaper.push(chunk))
                .collect::<String>(),
            text
        );
    });
    assert_eq!(
        Unescaper::default().push(r"C:\Users\ute \u+e00 \ud83d."),
        "C:\\Users\\ute \\u+e00 \u{fffd}."
    );
}
