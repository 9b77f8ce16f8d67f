//! Interprets a complete JSON object in a prompt-protocol response. Models deviate from the
//! protocol in many ways, and every unambiguous deviation is accepted.

use crate::codec::json::Raw;
use crate::tool_parser::quoting::ParsedCall;
use crate::types::{MAX_CALLS, ToolCall};

/// An object's keys and raw values. A value may be invalid JSON.
#[derive(Default)]
pub struct Members(Vec<(String, String)>);

impl Members {
    /// Adds a member. Only the first few unrecognized keys are retained.
    pub fn add_member(&mut self, key: String, value: &str) {
        let is_known = matches!(key.as_str(), "say" | "use" | "params" | "arguments");
        if (is_known || self.0.len() < 4) && self.get(&key).is_none() {
            self.0.push((key, value.into()));
        }
    }
    /// Returns true if `use` is present and matches the protocol, rather than being unrelated data.
    pub fn has_protocol_use(&self) -> bool {
        match self.get("use") {
            Some(uses) => self.has_say() || uses == "null" || uses.contains("\"tool\""),
            None => false,
        }
    }

    pub fn has_say(&self) -> bool {
        self.get("say").is_some()
    }

    pub fn parse_calls(&self) -> Vec<ParsedCall> {
        let Some(raw_value) = self.get("use") else {
            return Vec::new();
        };
        let Ok(uses) = Raw::parse(raw_value) else {
            // The model intended a call. An empty tool name causes an error result for the model.
            let malformed = ParsedCall {
                call: ToolCall::new("", Raw::EMPTY_OBJECT),
                source: raw_value.into(),
            };
            return if raw_value.contains('"') {
                vec![malformed]
            } else {
                Vec::new()
            };
        };
        let sibling_arguments = self.get("params").or(self.get("arguments"));
        let sibling_arguments = sibling_arguments.and_then(|raw_value| Raw::parse(raw_value).ok());
        if !uses.is_array() {
            return Vec::from_iter(parse_call(uses, sibling_arguments.unwrap_or(Raw::NULL)));
        }
        // Sibling arguments are unambiguous only for a single-element array.
        let sibling_arguments = sibling_arguments
            .filter(|_| uses.iter_items().nth(1).is_none())
            .unwrap_or(Raw::NULL);
        uses.iter_items()
            .filter_map(|call_json| parse_call(call_json, sibling_arguments))
            .take(MAX_CALLS + 1)
            .collect()
    }

    /// Returns the response text if `say` is not a string: it is a number or an array, or the model
    /// used a different key.
    pub fn get_fallback_text(&self) -> String {
        let mut raw_value = self.get("say");
        if raw_value.is_none() && self.parse_calls().is_empty() {
            raw_value = self
                .0
                .iter()
                .find(|(key, _)| key != "use")
                .map(|(_, value)| &**value);
        }
        let Some(raw_value) = raw_value else {
            return String::new();
        };
        let text = Raw::parse(raw_value).map_or(raw_value.into(), Raw::as_string_or_json);
        if text == "null" {
            String::new()
        } else {
            text.into()
        }
    }

    fn get(&self, name: &str) -> Option<&str> {
        let (_, value) = self.0.iter().find(|(key, _)| key == name)?;
        Some(value)
    }
}

/// Parses `call_json`, which is `{"tool", "params"}`, `{"name", "arguments"}`, or a tool name whose
/// arguments are `sibling_arguments`.
fn parse_call(call_json: Raw, sibling_arguments: Raw) -> Option<ParsedCall> {
    let [tool, name, params, arguments] =
        call_json.get_fields(["tool", "name", "params", "arguments"]);
    let name = tool.or(name).or(call_json).as_string()?;
    if matches!(&*name, "" | "null" | "none") {
        return None;
    }
    Some(ParsedCall {
        call: ToolCall::new(&name, params.or(arguments).or(sibling_arguments)),
        source: call_json.as_text().into(),
    })
}
