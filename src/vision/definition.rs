//! Defines the schema of the `see` tool. Except for `sources` and `page`, the arguments and the
//! result match the Go `vision-mcp`, for compatibility with existing hosts.

use crate::codec::json::Json;
use crate::config::servers::VISION_SERVER;
use crate::tool::{CatalogEntry, Tool, ToolSpec};
use serde_json::json;
use std::sync::{Arc, LazyLock};

pub const NAME: &str = "see";
pub const ARGUMENT_NAMES: [&str; 7] = [
    "source",
    "question",
    "detail",
    "max_tokens",
    "crop",
    "sources",
    "page",
];
pub const MAX_SOURCES: usize = 8;

pub static SPEC: LazyLock<Arc<ToolSpec>> = LazyLock::new(|| {
    let number = json!({"type": "number"});
    let integer = json!({"type": "integer"});
    let string = json!({"type": "string"});
    let crop = json!({
        "type": "object",
        "description": "The part to look at, in fractions (0 to 1) of the image, from its top left",
        "properties": {"x": number, "y": number, "width": number, "height": number},
        "required": ["x", "y", "width", "height"],
    });
    let source =
        "The image or PDF: a file path, an http(s) URL, a data URL, or its handle in the chat";
    let sources = format!("In place of source: up to {MAX_SOURCES} images to compare");
    let question = "What to find out; by default, a description";
    let input_schema = json!({
        "type": "object",
        "properties": {
            "source": {"type": "string", "description": source},
            "question": {"type": "string", "description": question},
            "detail": {"type": "string", "enum": ["low", "high", "auto"]},
            "max_tokens": integer,
            "crop": crop,
            "sources": {"type": "array", "items": string, "description": sources},
            "page": {"type": "integer", "description": "Of a PDF, from 1"},
        },
    });
    let output_schema = json!({
        "type": "object",
        "properties": {
            "text": string,
            "model": string,
            "prompt_tokens": integer,
            "completion_tokens": integer,
        },
        "required": ["text", "model", "prompt_tokens", "completion_tokens"],
    });
    let definition = json!({
        "name": NAME,
        "description": "Look at an image and answer a question about it. \
                        Crop to zoom in on small details.",
        "inputSchema": input_schema,
        "outputSchema": output_schema,
        // `openWorldHint` is set because the tool downloads images.
        "annotations": {"readOnlyHint": true, "openWorldHint": true},
    });
    ToolSpec::from_definition(Json::from_value(definition).as_raw())
});

/// Builds the catalog entry for `see`, implemented by `tool`.
pub fn build_catalog_entry(tool: Arc<dyn Tool>) -> Arc<CatalogEntry> {
    CatalogEntry::new(NAME.into(), Some(VISION_SERVER), SPEC.clone(), tool)
}

pub fn is_vision_tool(entry: &CatalogEntry) -> bool {
    entry.is_from(VISION_SERVER)
}
