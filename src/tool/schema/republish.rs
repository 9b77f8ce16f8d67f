//! Rewrites an upstream server's schema for the bridge's MCP server.

use super::portable::{MAX_INLINED_BYTES, to_portable};
use serde_json::Value;

/// Removes header annotations from `schema`, and converts it to an object schema if necessary, as
/// MCP requires.
pub fn to_republished(mut schema: Value) -> Value {
    remove_header_annotations(&mut schema);
    if schema["type"] == "object" {
        schema
    } else {
        to_portable(&schema, MAX_INLINED_BYTES)
    }
}

/// A server that publishes `x-mcp-header` must validate those headers on each call (MCP 2026-07-28,
/// Streamable HTTP). They apply only between the bridge and the upstream server.
fn remove_header_annotations(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else {
        return;
    };
    schema.shift_remove("x-mcp-header");
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        for property in properties.values_mut() {
            remove_header_annotations(property);
        }
    }
}
