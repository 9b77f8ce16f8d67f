//! Builds MCP tool results (MCP 2025-11-25, Tools, "Tool Result"), and renders them as model input.
//!
//! Invariant: no part of a result is dropped, rounded or escaped before it reaches the model,
//! unless a placeholder indicates the change.

pub mod rendering;
mod structured;

pub use rendering::{JsonLayout, RenderedResult, render_result};

use crate::codec::json::{Json, Raw};
use crate::object;
use crate::types::build_text_block;
use crate::util::redaction;
use crate::util::text::truncate;

pub fn build_text_result(text: &str) -> Json<'static> {
    object! {"content": [build_text_block(text)]}
}

pub fn build_error_result(text: &str) -> Json<'static> {
    object! {"content": [build_text_block(text)], "isError": true}
}

/// Returns the first `max_chars` of the result's text, and its approximate total size in bytes.
pub fn get_text_prefix(result: Raw, max_chars: usize) -> (String, usize) {
    let [content, structured] = result.get_fields(["content", "structuredContent"]);
    let mut prefix = String::new();
    let mut total_bytes = 0;
    for block in content.iter_items() {
        let [kind, text] = block.get_fields(["type", "text"]);
        let chunk = if text.is_string() {
            text.decode_prefix(max_chars.saturating_sub(prefix.len()))
        } else {
            format!("[{}]", kind.decode_prefix(20))
        };
        total_bytes += text.as_escaped_str().len().max(chunk.len());
        if prefix.len() < max_chars {
            prefix.extend([if prefix.is_empty() { "" } else { "\n" }, &chunk]);
        }
    }
    if prefix.is_empty() && !structured.is_null() {
        return (
            truncate(structured.as_text(), max_chars).into(),
            structured.as_text().len(),
        );
    }
    (prefix, total_bytes)
}

/// Replaces each known secret in `json` with the redaction placeholder.
pub fn redact_secrets(json: Json<'static>) -> Json<'static> {
    if redaction::may_contain_secret(json.as_text()) {
        json.as_raw().map_strings(redaction::redact_secrets)
    } else {
        json
    }
}
