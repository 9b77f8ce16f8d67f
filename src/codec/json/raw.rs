//! Reads JSON without building a tree.
//!
//! Invariant: the text was validated by serde_json or serialized by this crate. The scanner
//! therefore only has to find the end of each value.

use super::limits::JsonComplexity;
use super::repair::replace_lone_surrogates;
use super::scan::get_value_length;
use super::unescape::Unescaper;
use crate::util::text;
use serde::de::IgnoredAny;
use serde_json::Value;
use std::borrow::Cow;
use std::str::FromStr;

/// The text of one valid JSON value.
///
/// Accessors are lenient, because peers deviate from their schemas: a missing member, or a lookup
/// on a value of the wrong type, yields `null`. `response.get("choices").first().get("delta")`
/// never fails. Each lookup scans the text, so use [`Raw::get_fields`] for several members of a
/// large object.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Raw<'a>(pub(super) &'a str);

impl<'a> Raw<'a> {
    pub const NULL: Raw<'static> = Raw("null");
    pub const EMPTY_OBJECT: Raw<'static> = Raw("{}");
    pub const EMPTY_ARRAY: Raw<'static> = Raw("[]");

    pub fn parse(text: &'a str) -> serde_json::Result<Raw<'a>> {
        // serde_json's `RawValue` would validate the text twice.
        serde_json::from_str::<IgnoredAny>(text)?;
        Ok(Raw(text.trim_ascii()))
    }

    /// Parses the first value in `text`, and returns it with the remaining text. Returns `None` if
    /// `text` is blank.
    pub fn parse_prefix(text: &'a str) -> Option<serde_json::Result<(Raw<'a>, &'a str)>> {
        let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
        Some(values.next()?.map(|_| {
            let (value, rest) = text.split_at(values.byte_offset());
            (Raw(value.trim_ascii()), rest)
        }))
    }

    /// Parses `text` as a JSON object. The error describes the syntax error or the type mismatch.
    pub fn parse_object(text: &'a str) -> Result<Raw<'a>, String> {
        match Raw::parse(text) {
            Ok(raw) if raw.is_object() => Ok(raw),
            Ok(raw) => Err(format!(
                "expected a JSON object, found {}",
                raw.get_type_name()
            )),
            Err(error) => Err(error.to_string()),
        }
    }

    fn get_type_name(self) -> &'static str {
        match self.0.as_bytes().first() {
            Some(b'{') => "an object",
            Some(b'[') => "an array",
            Some(b'"') => "a string",
            Some(b't' | b'f') => "a boolean",
            Some(b'n') => "null",
            _ => "a number",
        }
    }

    /// Returns the JSON text, including the quotes and escapes of a string.
    pub fn as_text(self) -> &'a str {
        self.0
    }

    pub fn is_null(self) -> bool {
        self.0 == "null"
    }

    pub fn is_true(self) -> bool {
        self.0 == "true"
    }

    pub fn is_false(self) -> bool {
        self.0 == "false"
    }

    pub fn is_string(self) -> bool {
        self.0.starts_with('"')
    }

    pub fn is_object(self) -> bool {
        self.0.starts_with('{')
    }

    pub fn is_array(self) -> bool {
        self.0.starts_with('[')
    }

    /// Returns true if the value is the string `expected`.
    pub fn equals_str(self, expected: &str) -> bool {
        self.as_string().is_some_and(|string| string == expected)
    }

    pub fn as_non_null(self) -> Option<Raw<'a>> {
        if self.is_null() { None } else { Some(self) }
    }

    /// Returns `self`, or `fallback` if `self` is `null`.
    pub fn or(self, fallback: Raw<'a>) -> Raw<'a> {
        self.as_non_null().unwrap_or(fallback)
    }

    pub fn as_bool(self) -> Option<bool> {
        self.0.parse().ok()
    }

    /// Returns `None` unless the value is a number that is representable as `T`.
    pub fn as_number<T: FromStr>(self) -> Option<T> {
        self.0.parse().ok()
    }

    /// Returns the decoded string, which is borrowed unless it contains escapes.
    pub fn as_string(self) -> Option<Cow<'a, str>> {
        if !self.is_string() {
            return None;
        }
        let contents = self.as_escaped_str();
        // Most strings are short keys, for which a fold is faster than a search.
        if !contents
            .bytes()
            .fold(false, |found, byte| found | (byte == b'\\'))
        {
            return Some(contents.into());
        }
        let repaired = replace_lone_surrogates(self.0.into());
        serde_json::from_str(&repaired).ok().map(Cow::Owned)
    }

    pub fn as_string_or_empty(self) -> Cow<'a, str> {
        self.as_string().unwrap_or_default()
    }

    /// Returns the decoded string, or the JSON text of a value of any other type.
    pub fn as_string_or_json(self) -> Cow<'a, str> {
        self.as_string().unwrap_or(self.0.into())
    }

    /// Decodes only the first `count` characters of a string.
    pub fn decode_prefix(self, count: usize) -> String {
        // A surrogate pair, written as two escapes.
        const MAX_BYTES_PER_CHAR: usize = 12;
        let prefix = text::truncate(self.as_escaped_str(), MAX_BYTES_PER_CHAR * count);
        let mut unescaper = Unescaper::default();
        let text = unescaper.push(prefix);
        let end = text
            .char_indices()
            .nth(count)
            .map_or(text.len(), |(index, _)| index);
        text[..end].into()
    }

    /// Returns the escaped text between a string's quotes, or `""` for any other type.
    pub fn as_escaped_str(self) -> &'a str {
        let contents = self.0.strip_prefix('"');
        contents
            .and_then(|rest| rest.strip_suffix('"'))
            .unwrap_or("")
    }

    /// Returns `None` if the value exceeds the depth or count limit, or has an out-of-range number.
    pub fn to_tree(self) -> Option<Value> {
        if !JsonComplexity::from_bytes(self.0.as_bytes()).fits_in_tree() {
            return None;
        }
        serde_json::from_str(self.0).ok()
    }

    /// Iterates over the items of an array.
    pub fn iter_items(self) -> impl Iterator<Item = Raw<'a>> {
        ContainerIter::new(self, '[')
    }

    /// Returns the first item of an array, or `null`.
    pub fn first(self) -> Raw<'a> {
        self.iter_items().next().unwrap_or(Raw::NULL)
    }

    /// Returns the items of an array, no items for `null`, or any other value as a single item.
    pub fn to_item_list(self) -> Vec<Raw<'a>> {
        if self.is_array() {
            self.iter_items().collect()
        } else {
            self.as_non_null().into_iter().collect()
        }
    }

    /// Iterates over an object's names and values in order, including duplicates.
    pub fn iter_members(self) -> impl Iterator<Item = (Cow<'a, str>, Raw<'a>)> {
        let mut contents = ContainerIter::new(self, '{');
        std::iter::from_fn(move || Some((contents.next()?.as_string_or_empty(), contents.next()?)))
    }

    /// Returns the member `name`. For duplicate names the last value is used, as in most parsers.
    pub fn get(self, name: &str) -> Raw<'a> {
        self.get_fields([name])[0]
    }

    /// Returns the members with the given `names`, in one pass.
    pub fn get_fields<const N: usize>(self, names: [&str; N]) -> [Raw<'a>; N] {
        let mut found = [Raw::NULL; N];
        for (name, value) in self.iter_members() {
            if let Some(index) = names.iter().position(|candidate| *candidate == name) {
                found[index] = value;
            }
        }
        found
    }
}

/// An iterator over an array's items, or over an object's alternating names and values.
struct ContainerIter<'a> {
    rest: &'a str,
}

impl<'a> ContainerIter<'a> {
    /// Returns an empty iterator unless `container` starts with `bracket`.
    fn new(container: Raw<'a>, bracket: char) -> ContainerIter<'a> {
        ContainerIter {
            rest: container.0.strip_prefix(bracket).unwrap_or(""),
        }
    }
}

impl<'a> Iterator for ContainerIter<'a> {
    type Item = Raw<'a>;

    fn next(&mut self) -> Option<Raw<'a>> {
        let is_separator = |byte| matches!(byte, b',' | b':' | ..=b' ');
        let start = self.rest.bytes().position(|byte| !is_separator(byte))?;
        let rest = &self.rest[start..];
        let (value, rest) = rest.split_at(get_value_length(rest.as_bytes()));
        self.rest = rest;
        if value.is_empty() {
            None
        } else {
            Some(Raw(value))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::json::{check_limits, repair_unicode};
    use crate::util::seeded::check_property;

    fn rebuild_value(raw: Raw) -> Value {
        match raw.as_string() {
            Some(text) => text.into(),
            None if raw.is_object() => raw
                .iter_members()
                .map(|(name, value)| (name, rebuild_value(value)))
                .collect(),
            None if raw.is_array() => raw.iter_items().map(rebuild_value).collect(),
            None => raw.to_tree().unwrap(),
        }
    }

    #[test]
    fn raw_accessors_match_serde_json_value() {
        check_property(|random| {
            let long_text = random.generate_text().repeat(random.generate_below(9));
            let value = serde_json::json!([random.generate_json(3), {&long_text: long_text}]);
            let text = if random.generate_bool() {
                format!("{value:#}")
            } else {
                value.to_string()
            };
            assert_eq!(repair_unicode(text.as_bytes()), text);
            assert!(check_limits(&text).is_ok());
            let raw = Raw::parse(&text).unwrap();
            assert_eq!(rebuild_value(raw), value);
            assert_eq!(raw.first().to_tree().unwrap(), value[0]);
        });
    }
}
