//! A JSON object that is forwarded with a few members modified.

use super::raw::Raw;
use super::write::{Json, Members, ObjectWriter, ToJson};
use std::borrow::Cow;

/// An object's members, in order, with their values as JSON text. A `null` member counts as absent.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Object<'a>(Vec<(Cow<'a, str>, Json<'a>)>);

impl<'a> Object<'a> {
    pub fn from_raw(raw: Raw<'a>) -> Object<'a> {
        let ([], all) = Object::partition_members(raw, []);
        all
    }

    /// Partitions the members of `raw` in one pass: the values for the `known` names, and the rest.
    pub fn partition_members<const N: usize>(
        raw: Raw<'a>,
        known: [&str; N],
    ) -> ([Raw<'a>; N], Object<'a>) {
        let mut found = [Raw::NULL; N];
        let mut others = Vec::new();
        for (name, value) in raw.iter_members() {
            match known.iter().position(|known_name| *known_name == name) {
                Some(index) => found[index] = value,
                None if value.is_null() => {}
                None => others.push((name, value.into())),
            }
        }
        (found, Object(others))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Raw<'_>)> {
        self.0.iter().map(|(name, value)| (&**name, value.as_raw()))
    }

    pub fn get(&self, name: &str) -> Raw<'_> {
        let member = self.0.iter().rfind(|(key, _)| key == name);
        member.map_or(Raw::NULL, |(_, value)| value.as_raw())
    }

    pub fn contains_key(&self, name: &str) -> bool {
        !self.get(name).is_null()
    }

    /// Removes the member `name` and returns its value, or `null` if it is missing.
    pub fn take(&mut self, name: &str) -> Json<'a> {
        let removed = self.0.extract_if(.., |(key, _)| key == name).last();
        removed.map_or(Raw::NULL.into(), |(_, value)| value)
    }

    /// Replaces the member `name`, or removes it if `value` is absent.
    pub fn set(&mut self, name: impl Into<Cow<'a, str>>, value: impl ToJson) {
        let name = name.into();
        self.take(&name);
        if !value.is_absent() {
            self.0.push((name, Json::from_value(value)));
        }
    }

    /// Returns a copy that borrows this object's text.
    pub fn as_borrowed(&self) -> Object<'_> {
        Object(
            self.iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        )
    }

    pub fn into_owned(self) -> Object<'static> {
        let members = self.0.into_iter();
        Object(
            members
                .map(|(name, value)| (name.into_owned().into(), value.into_owned()))
                .collect(),
        )
    }
}

impl Members for Object<'_> {
    fn write_members(&self, writer: &mut ObjectWriter) {
        for (name, value) in self.iter() {
            writer.write_member(name, value);
        }
    }
}

impl ToJson for Object<'_> {
    fn write_json(&self, out: &mut String) {
        let mut writer = ObjectWriter::default();
        writer.extend_members(self);
        writer.finish().write_json(out);
    }
}

#[test]
fn split_extracts_known_members_and_drops_nulls() {
    let raw = Raw::parse(r#"{"a": 1, "b": [2], "omitted": null, "a": 3, "c": 4}"#).unwrap();
    let ([a, missing], mut others) = Object::partition_members(raw, ["a", "missing"]);
    assert_eq!((a.as_text(), missing), ("3", Raw::NULL));
    others.set("c", None::<bool>);
    others.set("d", "five");
    assert_eq!(
        Json::from_value(others).as_text(),
        r#"{"b":[2],"d":"five"}"#
    );
}
