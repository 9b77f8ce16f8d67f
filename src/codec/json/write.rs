//! JSON serialization. Values parsed from a peer are copied verbatim.

use super::raw::Raw;
use serde_json::Value;
use std::borrow::Cow;
use std::fmt::Write;

/// Serializes an object to a [`Json`], with a syntax similar to `serde_json::json!`.
///
/// A member whose value is `None` or a [`Raw`] `null` is omitted, because strict peers reject
/// `null` for an optional field. Pass `Value::Null` where a protocol requires `null`.
///
/// `..other`, at the start or the end, adds the members of another object.
#[macro_export]
macro_rules! object {
    ($(..$before:expr,)* $($name:literal : $value:expr),* $(, ..$after:expr)* $(,)?) => {{
        #[allow(unused_mut)]
        let mut writer = $crate::codec::json::ObjectWriter::default();
        $(writer.extend_members(&$before);)*
        $(writer.write_member($name, &$value);)*
        $(writer.extend_members(&$after);)*
        writer.finish()
    }};
}

/// The text of one valid JSON value, either borrowed from a peer's input or owned.
#[derive(Debug, Clone, PartialEq)]
pub struct Json<'a>(pub(super) Cow<'a, str>);

impl Json<'_> {
    /// Serializes `value`. For a [`Raw`], this makes an owned copy.
    pub fn from_value(value: impl ToJson) -> Json<'static> {
        let mut text = String::new();
        value.write_json(&mut text);
        Json(text.into())
    }

    /// Joins `strings` with newlines into one JSON string, without decoding them.
    pub fn join_strings<'a>(strings: impl IntoIterator<Item = Raw<'a>>) -> Json<'static> {
        Json::join_with_separator(r"\n", strings)
    }

    /// Concatenates `strings` into one JSON string, without a separator.
    pub fn concat_strings<'a>(strings: impl IntoIterator<Item = Raw<'a>>) -> Json<'static> {
        Json::join_with_separator("", strings)
    }

    /// Joins `strings` with `separator`, which must already be escaped. Allocates the exact size
    /// once.
    pub fn join_with_separator<'a>(
        separator: &str,
        strings: impl IntoIterator<Item = Raw<'a>>,
    ) -> Json<'static> {
        let mut fragments = vec!["\""];
        for (index, string) in strings.into_iter().enumerate() {
            fragments.extend([
                if index == 0 { "" } else { separator },
                string.as_escaped_str(),
            ]);
        }
        fragments.push("\"");
        Json(fragments.concat().into())
    }

    /// Serializes `items` as an array without collecting them first.
    pub fn from_items(items: impl IntoIterator<Item = impl ToJson>) -> Json<'static> {
        let mut text = String::new();
        write_items(items, &mut text);
        Json(text.into())
    }

    pub fn as_raw(&self) -> Raw<'_> {
        Raw(&self.0)
    }

    pub fn as_text(&self) -> &str {
        &self.0
    }

    pub fn into_text(self) -> String {
        self.0.into_owned()
    }

    pub fn into_owned(self) -> Json<'static> {
        Json(self.into_text().into())
    }

    /// Returns the text without line breaks, for line-delimited protocols. An unescaped line break
    /// in JSON can only be insignificant whitespace.
    pub fn to_single_line(&self) -> Cow<'_, str> {
        match memchr::memchr2(b'\n', b'\r', self.0.as_bytes()) {
            Some(_) => self.0.replace(['\n', '\r'], " ").into(),
            None => self.as_text().into(),
        }
    }
}

impl<'a> From<Raw<'a>> for Json<'a> {
    fn from(raw: Raw<'a>) -> Json<'a> {
        Json(raw.0.into())
    }
}

/// Serializes an object incrementally.
pub struct ObjectWriter {
    /// The output buffer, without the closing brace.
    text: String,
}

impl Default for ObjectWriter {
    fn default() -> ObjectWriter {
        // Enough for most messages and events, so that they take one allocation.
        ObjectWriter::with_capacity(256)
    }
}

impl ObjectWriter {
    pub fn with_capacity(bytes: usize) -> ObjectWriter {
        let mut text = String::with_capacity(bytes);
        text.push('{');
        ObjectWriter { text }
    }

    /// Writes the member `name`, unless `value` [is absent](ToJson::is_absent).
    pub fn write_member(&mut self, name: &str, value: impl ToJson) {
        if !value.is_absent() {
            self.write_nullable_member(name, value);
        }
    }

    pub fn write_nullable_member(&mut self, name: &str, value: impl ToJson) {
        self.begin_member(name);
        value.write_json(&mut self.text);
    }

    /// Writes all members of `other`.
    pub fn extend_members(&mut self, other: &impl Members) {
        other.write_members(self);
    }

    /// Writes an array with one object per item, whose members are written by `write`. The objects
    /// are serialized in place, so a long history is copied only once.
    pub fn write_object_array<T>(
        &mut self,
        name: &str,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut ObjectWriter, T),
    ) {
        self.begin_member(name);
        self.text.push('[');
        for item in items {
            self.write_separator();
            self.text.push('{');
            write(self, item);
            self.text.push('}');
        }
        self.text.push(']');
    }

    pub fn finish(mut self) -> Json<'static> {
        // After a long last member, `push` alone would double the buffer.
        self.text.reserve_exact(1);
        self.text.push('}');
        Json(self.text.into())
    }

    fn begin_member(&mut self, name: &str) {
        self.write_separator();
        name.write_json(&mut self.text);
        self.text.push(':');
    }

    fn write_separator(&mut self) {
        if !matches!(self.text.as_bytes().last(), Some(b'{' | b'[')) {
            self.text.push(',');
        }
    }
}

/// An object whose members can be added to another.
pub trait Members {
    fn write_members(&self, writer: &mut ObjectWriter);
}

impl Members for Raw<'_> {
    fn write_members(&self, writer: &mut ObjectWriter) {
        let Some(contents) = self
            .0
            .strip_prefix('{')
            .and_then(|rest| rest.strip_suffix('}'))
        else {
            return;
        };
        if !contents.trim_start().is_empty() {
            writer.write_separator();
            writer.text.push_str(contents);
        }
    }
}

impl Members for Json<'_> {
    fn write_members(&self, writer: &mut ObjectWriter) {
        self.as_raw().write_members(writer);
    }
}

impl<T: Members> Members for &T {
    fn write_members(&self, writer: &mut ObjectWriter) {
        T::write_members(self, writer);
    }
}

/// A value that can be written as JSON.
pub trait ToJson {
    fn write_json(&self, out: &mut String);

    /// Returns true if a member with this value should be omitted.
    fn is_absent(&self) -> bool {
        false
    }
}

impl ToJson for str {
    fn write_json(&self, out: &mut String) {
        // Most names and tokens need no escapes, which avoids serde_json's temporary buffer.
        let needs_escapes = self.bytes().fold(false, |found, byte| {
            found | matches!(byte, ..b' ' | b'"' | b'\\')
        });
        if needs_escapes {
            out.push_str(&serde_json::to_string(self).unwrap_or_default());
        } else {
            out.reserve(self.len() + 2);
            out.push('"');
            out.push_str(self);
            out.push('"');
        }
    }
}

impl ToJson for Raw<'_> {
    fn write_json(&self, out: &mut String) {
        out.push_str(self.0);
    }

    fn is_absent(&self) -> bool {
        self.is_null()
    }
}

impl ToJson for Json<'_> {
    fn write_json(&self, out: &mut String) {
        self.as_raw().write_json(out);
    }

    fn is_absent(&self) -> bool {
        self.as_raw().is_null()
    }
}

impl<T: ToJson> ToJson for [T] {
    fn write_json(&self, out: &mut String) {
        write_items(self, out);
    }
}

fn write_items(items: impl IntoIterator<Item = impl ToJson>, out: &mut String) {
    out.push('[');
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        item.write_json(out);
    }
    out.push(']');
}

impl<T: ToJson> ToJson for Option<T> {
    fn write_json(&self, out: &mut String) {
        match self {
            Some(value) => value.write_json(out),
            None => out.push_str("null"),
        }
    }

    fn is_absent(&self) -> bool {
        self.as_ref().is_none_or(T::is_absent)
    }
}

impl<T: ToJson + ?Sized> ToJson for &T {
    fn write_json(&self, out: &mut String) {
        T::write_json(self, out);
    }

    fn is_absent(&self) -> bool {
        T::is_absent(self)
    }
}

impl<T: ToJson> ToJson for Vec<T> {
    fn write_json(&self, out: &mut String) {
        self.as_slice().write_json(out);
    }
}

impl<T: ToJson, const N: usize> ToJson for [T; N] {
    fn write_json(&self, out: &mut String) {
        self.as_slice().write_json(out);
    }
}

impl ToJson for String {
    fn write_json(&self, out: &mut String) {
        self.as_str().write_json(out);
    }
}

impl ToJson for Cow<'_, str> {
    fn write_json(&self, out: &mut String) {
        self.as_ref().write_json(out);
    }
}

/// Implements `ToJson` for types whose `Display` output is valid JSON.
macro_rules! to_json_by_display {
    ($($type:ty),*) => {$(
        impl ToJson for $type {
            fn write_json(&self, out: &mut String) {
                let _ = write!(out, "{self}");
            }
        }
    )*};
}
to_json_by_display!(bool, i32, i64, u64, usize, Value);

#[test]
fn serialized_object_round_trips() {
    use serde_json::json;
    crate::util::seeded::check_property(|random| {
        let text = random.generate_text();
        let value = random.generate_json(3);
        let other = format!("{:#}", json!({"nested": [value]}));
        let serialized = object! {
            ..Raw::parse("{ }").unwrap(),
            "text": text,
            "absent": None::<bool>,
            "omitted": Raw::NULL,
            "null": Value::Null,
            ..Raw::parse(&other).unwrap()
        };
        let parsed: Value = serde_json::from_str(&serialized.to_single_line()).unwrap();
        assert_eq!(
            parsed,
            json!({"text": text, "null": null, "nested": [value]})
        );
        assert!(!serialized.to_single_line().contains('\n'));
    });
}
