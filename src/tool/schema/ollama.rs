//! Ollama parses a schema into a struct, and silently drops keywords that have no matching field.

use super::notes::{Schema, append_to_description};
use serde_json::Value;

/// Retains the keywords of a portable `schema` that Ollama supports, and moves the others into the
/// description.
pub fn to_ollama(schema: Value) -> Value {
    let Value::Object(schema) = schema else {
        return schema;
    };
    let mut retained = Schema::new();
    let mut dropped = Vec::new();
    for (keyword, value) in schema {
        let value = match (keyword.as_str(), value) {
            ("properties", Value::Object(properties)) => properties
                .into_iter()
                .map(|(name, schema)| (name, to_ollama(schema)))
                .collect(),
            ("anyOf", Value::Array(branches)) => branches.into_iter().map(to_ollama).collect(),
            ("type" | "description" | "enum" | "required" | "items", value) => value,
            // These keywords cost tokens and give the model no useful information.
            ("title", _) | ("additionalProperties", Value::Bool(_)) | (_, Value::Null) => continue,
            (_, value) => {
                dropped.push((keyword, value));
                continue;
            }
        };
        retained.insert(keyword, value);
    }
    for (keyword, value) in &dropped {
        append_to_description(&mut retained, keyword, value);
    }
    retained.into()
}

#[test]
fn unsupported_keywords_move_to_description() {
    use serde_json::json;
    let count = json!({"type": "integer", "minimum": 1, "title": "N", "description": "Count"});
    assert_eq!(
        to_ollama(json!({"properties": {"n": count}})),
        json!({"properties": {"n": {"type": "integer", "description": "Count (minimum: 1)"}}})
    );
}
