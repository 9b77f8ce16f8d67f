//! Detects whether a result's text duplicates its `structuredContent`.
//!
//! A server should duplicate it (MCP 2025-11-25, Tools, "Structured Content"), and a model should
//! receive only one copy. However, some servers put only a summary in the text. The copies may
//! differ in whitespace, escapes and member order, so the comparison uses a sum of the hashes of
//! each (key, value) pair.

use crate::codec::json::{Raw, Token};
use std::hash::{DefaultHasher, Hash, Hasher};

/// SDKs wrap a non-object value in an object with one of these keys, which carry no information.
const WRAPPER_KEYS: [&str; 2] = ["result", "content"];

/// A longer string explains itself without its key.
const MAX_LABELLED_SCALAR_BYTES: usize = 64;

/// Accumulates checksums of the text blocks.
#[derive(Default)]
pub struct DuplicateDetector {
    /// The checksum with each valid JSON block parsed as JSON.
    as_json: Checksum,
    /// The checksum with each block treated as one string.
    as_strings: Checksum,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Checksum {
    hashes: u64,
    count: usize,
}

impl DuplicateDetector {
    pub fn add_text(&mut self, text: &str) {
        self.as_strings.add_pair("", text);
        match Raw::parse(text) {
            Ok(json) => self.as_json.add_values(json),
            Err(_) => self.as_json.add_pair("", text),
        }
    }

    pub fn is_duplicate_of(&self, structured: Raw) -> bool {
        let is_duplicate = |value: Raw| {
            let mut sum = Checksum::default();
            sum.add_values(value);
            sum.count > 0 && (sum == self.as_json || sum == self.as_strings)
        };
        unwrap_value(structured).is_some_and(is_duplicate) || is_duplicate(structured)
    }
}

/// Returns the only member of `structured`, unless its key is what gives a scalar its meaning.
fn unwrap_value(structured: Raw<'_>) -> Option<Raw<'_>> {
    let mut members = structured.iter_members();
    let (name, value) = members.next()?;
    let is_wrapper = WRAPPER_KEYS.contains(&&*name)
        || value.is_array()
        || value.is_object()
        || value.as_text().len() > MAX_LABELLED_SCALAR_BYTES;
    (is_wrapper && members.next().is_none()).then_some(value)
}

impl Checksum {
    fn add_values(&mut self, json: Raw) {
        let mut name = None;
        for token in json.iter_tokens() {
            match token {
                Token::Name(key) => name = key.as_string(),
                Token::Scalar(value) => {
                    self.add_pair(&name.take().unwrap_or_default(), &value.as_string_or_json());
                }
                Token::Punctuation('[' | '{') => {
                    if let Some(name) = name.take() {
                        self.add_pair(&name, "");
                    }
                }
                Token::Punctuation(_) => {}
            }
        }
    }

    fn add_pair(&mut self, name: &str, value: &str) {
        let mut hasher = DefaultHasher::new();
        (name, value).hash(&mut hasher);
        self.hashes = self.hashes.wrapping_add(hasher.finish());
        self.count += 1;
    }
}
