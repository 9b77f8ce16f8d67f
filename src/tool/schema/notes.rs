//! Moves keywords into a schema's description.

use crate::util::text::truncate;
use serde_json::{Map, Value};

pub type Schema = Map<String, Value>;

/// A nested annotation is escaped again, so without a limit its size would double at each level.
const MAX_ANNOTATION_BYTES: usize = 500;

/// Appends `(label: value)` to the description.
pub fn append_to_description(schema: &mut Schema, label: &str, value: &Value) {
    let value = value
        .as_str()
        .map_or_else(|| value.to_string(), String::from);
    let description = schema
        .get("description")
        .and_then(Value::as_str)
        .unwrap_or("");
    let description = format!(
        "{description} ({label}: {})",
        truncate(&value, MAX_ANNOTATION_BYTES)
    );
    schema.insert("description".into(), description.trim_start().into());
}

pub fn move_to_description(schema: &mut Schema, keyword: &str) {
    if let Some(value) = schema.shift_remove(keyword) {
        append_to_description(schema, keyword, &value);
    }
}
