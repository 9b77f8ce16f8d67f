//! Client tools in the Responses API. Models support only function tools, so each tool is converted
//! to a function, and its calls are converted back.

use crate::codec::json::{Json, Raw};
use crate::object;
use crate::protocol::chat_completions::build_tool_definition;
use crate::tool::names;
use crate::types::ToolCall;
use std::collections::HashMap;

/// The name and type of the client tool that searches for additional client tools.
pub const TOOL_SEARCH: &str = "tool_search";

const EMPTY_SCHEMA: &str = r#"{"type":"object","properties":{}}"#;
const CUSTOM_SCHEMA: &str =
    r#"{"type":"object","properties":{"input":{"type":"string"}},"required":["input"]}"#;

#[derive(Default)]
pub struct ClientTools {
    /// The function definitions that are sent to the model.
    pub definitions: Vec<Json<'static>>,
    /// The types of the ignored tools, which are hosted by OpenAI.
    pub ignored: Vec<String>,
    /// The original identity of each tool, keyed by its flattened name.
    origins: HashMap<String, Origin>,
}

struct Origin {
    kind: ToolKind,
    namespace: Option<String>,
    name: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ToolKind {
    Function,
    /// A tool whose input is free-form text.
    Custom,
    Search,
}

/// A tool call in the client's format.
pub struct ClientCall<'a> {
    pub kind: ToolKind,
    pub id: &'a str,
    pub namespace: Option<&'a str>,
    pub name: &'a str,
    /// The JSON arguments, or the text input of a custom tool.
    pub input: String,
}

impl ClientTools {
    /// Registers `tools`, and returns their flattened names.
    pub fn add_tools(&mut self, tools: Raw) -> Vec<String> {
        let mut added_names = Vec::new();
        for tool in tools.iter_items() {
            let [kind, name, description, members] =
                tool.get_fields(["type", "name", "description", "tools"]);
            if !kind.equals_str("namespace") {
                added_names.extend(self.add_tool(tool, Raw::NULL, ""));
                continue;
            }
            // Only the first tool gets the namespace description, because the tools are adjacent.
            let mut namespace_description = description.as_string_or_empty();
            for member in members.iter_items() {
                added_names.extend(self.add_tool(
                    member,
                    name,
                    &std::mem::take(&mut namespace_description),
                ));
            }
        }
        added_names
    }

    fn add_tool(
        &mut self,
        tool: Raw,
        namespace: Raw,
        namespace_description: &str,
    ) -> Option<String> {
        let [kind, name, description, schema, format, execution] = tool.get_fields([
            "type",
            "name",
            "description",
            "parameters",
            "format",
            "execution",
        ]);
        let (kind, name, schema) = match &*kind.as_string_or_empty() {
            "function" => (
                ToolKind::Function,
                name.as_string_or_empty(),
                schema.or(Raw::parse(EMPTY_SCHEMA).ok()?),
            ),
            "custom" => (
                ToolKind::Custom,
                name.as_string_or_empty(),
                Raw::parse(CUSTOM_SCHEMA).ok()?,
            ),
            TOOL_SEARCH if execution.equals_str("client") => {
                (ToolKind::Search, TOOL_SEARCH.into(), schema)
            }
            other => {
                self.ignored.push(other.into());
                return None;
            }
        };
        let mut paragraphs = vec![
            namespace_description.to_string(),
            description.as_string_or_empty().into(),
        ];
        if kind == ToolKind::Custom {
            paragraphs.push("Give its whole input as the string `input`.".into());
        }
        if let Some(grammar) = format.get("definition").as_string() {
            paragraphs.push(format!("That must follow this grammar:\n{grammar}"));
        }
        paragraphs.retain(|paragraph| !paragraph.is_empty());
        let description = (!paragraphs.is_empty()).then(|| paragraphs.join("\n\n"));

        let exposed_name = flatten_name(namespace, &name);
        let origin = Origin {
            kind,
            namespace: namespace.as_string().map(String::from),
            name: name.into(),
        };
        if self.origins.insert(exposed_name.clone(), origin).is_none() {
            self.definitions
                .push(build_tool_definition(&exposed_name, description, schema));
        }
        Some(exposed_name)
    }

    pub fn to_client_call<'a>(&'a self, call: &'a ToolCall) -> ClientCall<'a> {
        let origin = self.origins.get(&call.name);
        let kind = origin.map_or(ToolKind::Function, |origin| origin.kind);
        ClientCall {
            kind,
            id: &call.id,
            namespace: origin.and_then(|origin| origin.namespace.as_deref()),
            name: origin.map_or(&call.name, |origin| &origin.name),
            input: match kind {
                ToolKind::Function => call.arguments.clone(),
                ToolKind::Search => call.parse_arguments().as_text().into(),
                ToolKind::Custom => extract_custom_input(call),
            },
        }
    }
}

/// Combines `namespace` and `name` into the tool name that is exposed to the model.
pub fn flatten_name(namespace: Raw, name: &str) -> String {
    match namespace.as_string() {
        Some(namespace) if !namespace.is_empty() => names::qualify_name(&namespace, name),
        _ => name.into(),
    }
}

/// Wraps the `input` of a custom tool call as function arguments.
pub fn wrap_custom_input(input: Raw) -> Json<'static> {
    object! {"input": input}
}

/// Extracts the text input from a custom tool `call`. Accepts any argument name or raw text,
/// because models do not always use `input`.
fn extract_custom_input(call: &ToolCall) -> String {
    let arguments = call.parse_arguments();
    let first_string = || {
        arguments
            .iter_members()
            .find_map(|(_, value)| value.as_string())
    };
    let input = arguments.get("input").as_string().or_else(first_string);
    input.map_or_else(|| call.arguments.clone(), String::from)
}
