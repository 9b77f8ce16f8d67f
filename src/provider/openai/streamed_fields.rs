//! Accumulates unknown fields, such as `logprobs` or `reasoning_details`, across a stream.
//!
//! Chunks are stored as text and merged at the end, which preserves numbers and builds no tree.

use crate::codec::json::{Json, Object, ObjectWriter, Raw};
use crate::provider::adapter::check_field_count;
use crate::util::error::Result;
use std::borrow::Cow;

/// Beyond this depth, the last chunk replaces the earlier chunks.
const MAX_MERGED_DEPTH: usize = 4;

/// The members that every chunk of an array item repeats.
const LABELS: [&str; 3] = ["type", "format", "id"];

#[derive(Default)]
pub struct StreamedFields(Vec<(String, Vec<Json<'static>>)>);

impl StreamedFields {
    /// Appends `chunk` to the field `name`. Returns the number of bytes retained.
    pub fn add_chunk(&mut self, name: &str, chunk: Raw) -> Result<usize> {
        if chunk.is_null() {
            return Ok(0);
        }
        let index = self
            .0
            .iter()
            .position(|(known, _)| known == name)
            .unwrap_or(self.0.len());
        if index == self.0.len() {
            check_field_count(index + 1)?;
            self.0.push((name.into(), Vec::new()));
        }
        let chunks = &mut self.0[index].1;
        // Except for `refusal`, a string field is a label that each chunk repeats.
        let is_label = chunk.is_string() && name != "refusal";
        if is_label && chunks.last().is_some_and(|last| last.as_raw() == chunk) {
            return Ok(0);
        }
        if is_label {
            chunks.clear();
        }
        chunks.push(Json::from_value(chunk));
        Ok(chunk.as_text().len() + size_of::<Json>())
    }

    pub fn take(&mut self) -> Object<'static> {
        let mut fields = Object::default();
        for (name, chunks) in self.0.drain(..) {
            let chunks: Vec<_> = chunks.iter().map(Json::as_raw).collect();
            fields.set(name, merge_chunks(&chunks, 0));
        }
        fields
    }
}

/// Concatenates strings and arrays, and merges objects. For other types, returns the last chunk.
fn merge_chunks<'a>(chunks: &[Raw<'a>], depth: usize) -> Json<'a> {
    let last = chunks.last().copied().unwrap_or(Raw::NULL);
    let are_all = |test: fn(Raw<'a>) -> bool| chunks.iter().all(|chunk| test(*chunk));
    if chunks.len() < 2 || depth > MAX_MERGED_DEPTH {
        last.into()
    } else if are_all(Raw::is_string) {
        Json::concat_strings(chunks.iter().copied())
    } else if are_all(Raw::is_array) {
        let items: Vec<_> = chunks.iter().flat_map(|chunk| chunk.iter_items()).collect();
        Json::from_items(
            items
                .chunk_by(is_same_item)
                .map(|item| merge_chunks(item, depth + 1)),
        )
    } else if are_all(Raw::is_object) {
        merge_objects(chunks, depth).unwrap_or(last.into())
    } else {
        last.into()
    }
}

/// Merges `objects` by member name. Returns `None` if the member count exceeds the limit.
fn merge_objects(objects: &[Raw], depth: usize) -> Option<Json<'static>> {
    let mut members = Vec::<(Cow<str>, Vec<Raw>)>::new();
    for (name, chunk) in objects.iter().flat_map(|object| object.iter_members()) {
        let index = members
            .iter()
            .position(|(known, _)| *known == name)
            .unwrap_or(members.len());
        if index == members.len() {
            check_field_count(index + 1).ok()?;
            members.push((name.clone(), Vec::new()));
        }
        let chunks = &mut members[index].1;
        if !chunk.is_null() && (chunks.is_empty() || !LABELS.contains(&&*name)) {
            chunks.push(chunk);
        }
    }
    let mut writer = ObjectWriter::default();
    for (name, chunks) in members {
        writer.write_nullable_member(&name, merge_chunks(&chunks, depth + 1));
    }
    Some(writer.finish())
}

fn is_same_item(a: &Raw, b: &Raw) -> bool {
    let [a, b] = [a, b].map(|item| item.get_fields(["index", "type"]));
    !b[0].is_null() && a == b
}

#[test]
fn merge_concatenates_chunks_and_preserves_numbers() {
    let mut fields = StreamedFields::default();
    for chunk in [
        r#"{"items": [{"index": 0, "type": "t", "text": "a\ud83d"}], "none": null}"#,
        r#"{"items": [{"index": 0, "type": "t", "text": "\ude00"}, 1e999]}"#,
    ] {
        fields
            .add_chunk("details", Raw::parse(chunk).unwrap())
            .unwrap();
    }
    assert_eq!(
        fields.take().get("details").as_text(),
        r#"{"items":[{"index":0,"type":"t","text":"a\ud83d\ude00"},1e999],"none":null}"#
    );
}
