//! Rewrites tools' JSON Schemas so that providers accept them, preserving their semantics.
//!
//! MCP allows all of JSON Schema 2020-12, but each provider supports only a subset, and rejects the
//! entire request if one tool is invalid. Unsupported keywords are moved into the description,
//! where the model can still read them.

mod notes;
mod ollama;
mod portable;
mod republish;

use crate::codec::json::{Json, Raw};
use serde_json::Value;

pub use portable::MAX_INLINED_BYTES;

/// Rewrites `schema` into the subset that every provider accepts.
pub fn to_portable(schema: Raw, max_inlined_bytes: usize) -> Json<'static> {
    rewrite_schema(schema, |tree| {
        portable::to_portable(&tree, max_inlined_bytes)
    })
}

/// Like `to_portable`, but retains only the keywords that Ollama forwards to the model.
pub fn to_ollama(schema: Raw, max_inlined_bytes: usize) -> Json<'static> {
    rewrite_schema(schema, |tree| {
        ollama::to_ollama(portable::to_portable(&tree, max_inlined_bytes))
    })
}

/// Rewrites `schema` for the `tools/list` result of the bridge's MCP server.
pub fn to_republished(schema: Raw) -> Json<'static> {
    rewrite_schema(schema, republish::to_republished)
}

/// Applies `transform`. A schema that is too large for a tree, or contains an out-of-range number,
/// is returned unchanged.
fn rewrite_schema(schema: Raw, transform: impl FnOnce(Value) -> Value) -> Json<'static> {
    match schema.to_tree() {
        Some(tree) => Json::from_value(transform(tree)),
        None if schema.is_object() => Json::from_value(schema),
        None => Json::from_value(transform(Value::Null)),
    }
}
