//! Parses calls in the markup of any model family, or as bare JSON that is the entire response.

use super::families::{FAMILIES, Syntax, get_opening_tags, get_surrounding_tags};
use super::literal::parse_arguments;
use super::no_match::NoMatch;
use crate::codec::json::{Json, Object, Raw};
use crate::tool::ExposedTool;
use crate::tool_parser::quoting::ParsedCall;
use crate::types::{MAX_CALLS, ToolCall};
use std::rc::Rc;

const MAX_PARAMETERS: usize = 256;

/// The keys that are allowed in a JSON call.
const CALL_KEYS: [&str; 8] = [
    "name",
    "tool",
    "arguments",
    "parameters",
    "params",
    "function",
    "type",
    "id",
];

/// Parses `text`, which must consist only of calls to `tools` and their tags.
pub fn parse_calls(text: &str, tools: &[ExposedTool]) -> Result<Vec<ParsedCall>, NoMatch> {
    let mut parser = Parser {
        rest: text,
        tools,
        is_tagged: get_opening_tags().any(|tag| text.starts_with(tag)),
    };
    let mut parsed = Vec::new();
    loop {
        parser.skip_tags();
        if parser.rest.is_empty() && !parsed.is_empty() {
            return Ok(parsed);
        }
        let start = parser.rest;
        let calls = parser.parse_next_calls()?;
        let is_exposed = |call: &ToolCall| tools.iter().any(|tool| tool.get_name() == call.name);
        if calls.is_empty() || !calls.iter().all(is_exposed) {
            return Err(NoMatch::Invalid);
        }
        let source = Rc::<str>::from(&start[..start.len() - parser.rest.len()]);
        // `MAX_CALLS + 1` calls are sufficient for the response to be rejected.
        let calls = calls
            .into_iter()
            .take((MAX_CALLS + 1).saturating_sub(parsed.len()));
        parsed.extend(calls.map(|call| ParsedCall {
            call,
            source: source.clone(),
        }));
    }
}

#[derive(Clone)]
struct Parser<'a> {
    rest: &'a str,
    tools: &'a [ExposedTool<'a>],
    /// True if the text starts with an opening tag, which shows that the model intended a call.
    is_tagged: bool,
}

impl<'a> Parser<'a> {
    /// Skips tags in any order, because models omit closing tags and repeat opening tags.
    fn skip_tags(&mut self) {
        loop {
            self.rest = self.rest.trim_start();
            match get_surrounding_tags().find(|tag| self.rest.starts_with(tag)) {
                Some(tag) => self.rest = &self.rest[tag.len()..],
                None => return,
            }
        }
    }

    /// Parses one call, or one array of calls, using the first syntax that matches.
    fn parse_next_calls(&mut self) -> Result<Vec<ToolCall>, NoMatch> {
        let mut is_incomplete = get_surrounding_tags().any(|tag| tag.starts_with(self.rest));
        for family in FAMILIES {
            let mut attempt = self.clone();
            match attempt.parse_syntax(&family.syntax) {
                Ok(calls) => {
                    *self = attempt;
                    return Ok(calls);
                }
                Err(error) => is_incomplete |= error == NoMatch::Incomplete,
            }
        }
        Err(if is_incomplete {
            NoMatch::Incomplete
        } else {
            NoMatch::Invalid
        })
    }

    fn parse_syntax(&mut self, syntax: &Syntax) -> Result<Vec<ToolCall>, NoMatch> {
        let call = match syntax {
            Syntax::Json if self.rest.starts_with(['{', '[']) => return self.parse_json_calls(),
            Syntax::Python => return self.parse_python_calls(),
            _ if !self.is_tagged => Err(NoMatch::Invalid),
            Syntax::Json => Err(NoMatch::Invalid),
            Syntax::NameAndObject { prefix, separators } => {
                self.parse_name_and_object(prefix, separators)
            }
            Syntax::Elements { call, parameter } => self.parse_element_call(*call, *parameter),
            Syntax::KeysAndValues => self.parse_key_value_call(),
        };
        Ok(vec![call?])
    }

    /// Consumes `expected` and any preceding whitespace.
    fn consume_literal(&mut self, expected: &str) -> Result<(), NoMatch> {
        let rest = self.rest.trim_start();
        match rest.strip_prefix(expected) {
            Some(after) => self.rest = after,
            None if expected.starts_with(rest) => return Err(NoMatch::Incomplete),
            None => return Err(NoMatch::Invalid),
        }
        Ok(())
    }

    /// Consumes `expected` if it is present. Returns true if it was consumed.
    fn consume_optional(&mut self, expected: &str) -> Result<bool, NoMatch> {
        match self.consume_literal(expected) {
            Err(NoMatch::Invalid) => Ok(false),
            taken => taken.map(|()| true),
        }
    }

    fn consume_until(&mut self, end: &str) -> Result<&'a str, NoMatch> {
        let taken;
        (taken, self.rest) = self.rest.split_once(end).ok_or(NoMatch::Incomplete)?;
        Ok(taken)
    }

    fn parse_tool_name(&mut self) -> Result<&'a str, NoMatch> {
        let rest = self.rest.trim_start();
        let length = rest.find(|c: char| !c.is_alphanumeric() && !"_-.".contains(c));
        let name;
        (name, self.rest) = rest.split_at(length.unwrap_or(rest.len()));
        let mut names = self.tools.iter().map(ExposedTool::get_name);
        match length {
            Some(_) if names.any(|tool_name| tool_name == name) => Ok(name),
            None if names.any(|tool_name| tool_name.starts_with(name)) => Err(NoMatch::Incomplete),
            _ => Err(NoMatch::Invalid),
        }
    }

    fn parse_name_and_object(
        &mut self,
        prefix: &str,
        separators: &[&str],
    ) -> Result<ToolCall, NoMatch> {
        self.consume_literal(prefix)?;
        let name = self.parse_tool_name()?;
        // Kimi numbers its calls.
        if self.consume_optional(":")? {
            self.rest = self.rest.trim_start_matches(|c: char| c.is_ascii_digit());
        }
        for separator in separators {
            self.consume_optional(separator)?;
        }
        self.parse_literal_call(name, "{")
    }

    fn parse_literal_call(&mut self, name: &str, bracket: &str) -> Result<ToolCall, NoMatch> {
        self.clone().consume_literal(bracket)?;
        let arguments;
        (arguments, self.rest) = parse_arguments(self.rest)?;
        Ok(ToolCall::new(name, arguments.as_raw()))
    }

    fn parse_python_calls(&mut self) -> Result<Vec<ToolCall>, NoMatch> {
        self.consume_literal("[")?;
        let mut calls = Vec::new();
        loop {
            let name = self.parse_tool_name()?;
            calls.push(self.parse_literal_call(name, "(")?);
            if calls.len() > MAX_CALLS || !self.consume_optional(",")? {
                return self.consume_literal("]").map(|()| calls);
            }
        }
    }

    /// Values are parsed as strings, as in `parse_key_value_call`. They are coerced to the tool's
    /// schema later.
    fn parse_element_call(
        &mut self,
        call: [&str; 2],
        parameter: [&str; 2],
    ) -> Result<ToolCall, NoMatch> {
        let extract_name = |text: &'a str| {
            text.trim()
                .trim_start_matches('"')
                .split('"')
                .next()
                .unwrap_or("")
        };
        self.consume_literal(call[0])?;
        let name = extract_name(self.consume_until(">")?);
        let mut arguments = Object::default();
        for element in self.consume_until(call[1])?.split(parameter[0]).skip(1) {
            let (tag, value) = element.split_once('>').ok_or(NoMatch::Invalid)?;
            let value = value
                .rsplit_once(parameter[1])
                .map_or(value, |(value, _)| value);
            // Some templates put each value on a line of its own.
            let value = value.strip_prefix('\n').unwrap_or(value);
            let value = value.strip_suffix('\n').unwrap_or(value);
            match Raw::parse(value) {
                Ok(json) if tag.ends_with(r#"string="false""#) => {
                    arguments.set(extract_name(tag), json);
                }
                _ => arguments.set(extract_name(tag), value),
            }
            if arguments.len() > MAX_PARAMETERS {
                return Err(NoMatch::Invalid);
            }
        }
        Ok(ToolCall::new(name, Json::from_value(arguments).as_raw()))
    }

    fn parse_key_value_call(&mut self) -> Result<ToolCall, NoMatch> {
        let name = self.parse_tool_name()?;
        let mut arguments = Object::default();
        while arguments.len() <= MAX_PARAMETERS && self.consume_optional("<arg_key>")? {
            let key = self.consume_until("</arg_key>")?;
            self.consume_literal("<arg_value>")?;
            arguments.set(key.trim(), self.consume_until("</arg_value>")?);
        }
        self.consume_literal("</tool_call>")?;
        Ok(ToolCall::new(name, Json::from_value(arguments).as_raw()))
    }

    fn parse_json_calls(&mut self) -> Result<Vec<ToolCall>, NoMatch> {
        // Check the first key early, so that other JSON responses stream without buffering.
        let key_start = self
            .rest
            .trim_start_matches(|c: char| c.is_whitespace() || "[{\"".contains(c));
        let may_be_key = |key: &&str| match key_start.strip_prefix(key) {
            Some(after) => after.is_empty() || after.starts_with('"'),
            None => key.starts_with(key_start),
        };
        if !CALL_KEYS.iter().any(may_be_key) {
            return Err(NoMatch::Invalid);
        }
        let value = self.parse_json_value()?;
        if !value.is_array() {
            return Ok(vec![self.parse_json_call(value)?]);
        }
        value
            .iter_items()
            .take(MAX_CALLS + 1)
            .map(|item| self.parse_json_call(item))
            .collect()
    }

    fn parse_json_call(&self, item: Raw) -> Result<ToolCall, NoMatch> {
        let function = item.get("function");
        let call = if function.is_object() { function } else { item };
        let [name, tool, arguments, parameters, params] =
            call.get_fields(["name", "tool", "arguments", "parameters", "params"]);
        let arguments = arguments.or(parameters).or(params);

        // Without a tag, an arbitrary object with a `name` must not be parsed as a call.
        let has_only_call_keys = !arguments.is_null()
            && call
                .iter_members()
                .all(|(key, value)| value.is_null() || CALL_KEYS.contains(&&*key));
        match name.or(tool).as_string() {
            Some(name) if self.is_tagged || has_only_call_keys => {
                Ok(ToolCall::new(&name, arguments))
            }
            _ => Err(NoMatch::Invalid),
        }
    }

    fn parse_json_value(&mut self) -> Result<Raw<'a>, NoMatch> {
        match Raw::parse_prefix(self.rest) {
            Some(Ok((value, rest))) => {
                self.rest = rest;
                Ok(value)
            }
            // serde_json reports a truncated number as invalid, not as EOF.
            Some(Err(_)) if self.rest.ends_with(['-', '+', '.', 'e', 'E']) => {
                Err(NoMatch::Incomplete)
            }
            Some(Err(error)) if !error.is_eof() => Err(NoMatch::Invalid),
            _ => Err(NoMatch::Incomplete),
        }
    }
}
