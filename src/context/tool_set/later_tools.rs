//! How a model learns of a tool that is not in its list, and how it calls one.
//!
//! docs/eval.md has the measurements behind both routes.

use crate::codec::json::{Json, Object, Raw};
use crate::object;
use crate::provider::ModelInfo;
use crate::tool::names::CALL_TOOL;
use crate::tool::{CallContext, CatalogEntry, Tool, ToolSpec};
use crate::types::ToolCall;
use crate::util::error::{Error, Result};
use serde_json::json;
use std::sync::{Arc, LazyLock};

#[derive(Clone, Copy, PartialEq)]
pub enum CallRoute {
    /// The model calls the tool by its name. Small models manage only this. Ollama and llama-server
    /// accept only listed names, so the bridge parses the call from the model's raw text.
    Direct,
    /// The model calls `bridge_call_tool`, because a hosted provider's parser cannot be bypassed.
    /// The history, approvals and the trace have the call that it describes.
    Invoker,
}

impl CallRoute {
    pub fn for_model(info: &ModelInfo) -> CallRoute {
        if info.server_kind.is_local() {
            CallRoute::Direct
        } else {
            CallRoute::Invoker
        }
    }

    /// Formats the text that defines `entries` as later tools.
    pub fn format_definitions(self, entries: &[Arc<CatalogEntry>]) -> String {
        let mut text = match self {
            CallRoute::Direct => "You also have these tools:".into(),
            CallRoute::Invoker => format!("You also have these tools, through {CALL_TOOL}:"),
        };
        text += "\n<tools>";
        for entry in entries {
            text.extend(["\n", entry.get_compact_definition().as_text()]);
        }
        text + "\n</tools>"
    }
}

/// Receives only the calls that `unwrap_call` could not interpret.
struct Invoker;

impl Tool for Invoker {
    fn call(&self, _: Raw, _: &CallContext) -> Result<Json<'static>> {
        Err(Error::invalid("`name` must be the name of another tool"))
    }
}

pub fn build_invoker() -> Arc<CatalogEntry> {
    static ENTRY: LazyLock<Arc<CatalogEntry>> = LazyLock::new(|| {
        let schema = json!({
            "properties": {
                "name": {"type": "string"},
                "arguments": {"type": "object", "additionalProperties": true},
            },
            "required": ["name", "arguments"],
        });
        let spec = ToolSpec::new(
            CALL_TOOL,
            "Call a tool that a message has defined.",
            &schema,
        );
        CatalogEntry::new_internal_helper(spec, Arc::new(Invoker))
    });
    ENTRY.clone()
}

pub fn unwrap_call(call: &mut ToolCall) {
    let ([name, arguments], others) =
        Object::partition_members(call.parse_arguments(), ["name", "arguments"]);
    let Some(name) = name
        .as_string()
        .filter(|name| call.name == CALL_TOOL && !name.is_empty())
    else {
        return;
    };
    // Small models also put the arguments beside the name.
    let arguments = match arguments.as_non_null() {
        Some(arguments) => arguments.as_string_or_json().into_owned(),
        None => Json::from_value(others).into_text(),
    };
    (call.name, call.arguments) = (name.into_owned(), arguments);
}

pub fn wrap_call(call: &mut ToolCall) {
    call.arguments = object! {"name": call.name, "arguments": call.parse_arguments()}.into_text();
    call.name = CALL_TOOL.into();
}

#[test]
fn unwrap_call_accepts_nested_encoded_and_flat_arguments() {
    for arguments in [
        r#"{"name":"f","arguments":{"n":1}}"#,
        r#"{"name":"f","arguments":"{\"n\":1}"}"#,
        r#"{"name":"f","n":1}"#,
    ] {
        let mut call = ToolCall::new(CALL_TOOL, Raw::parse(arguments).unwrap());
        unwrap_call(&mut call);
        assert_eq!((&*call.name, &*call.arguments), ("f", r#"{"n":1}"#));
        wrap_call(&mut call);
        assert_eq!(call.arguments, r#"{"name":"f","arguments":{"n":1}}"#);
    }
}
