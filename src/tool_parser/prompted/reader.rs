//! Incrementally parses a streamed prompt-protocol response.
//!
//! A standard JSON parser is unsuitable for two reasons. The `say` string must stream to the client
//! before the object is complete. Also, if the server cannot enforce the format, small models wrap
//! the object in a code fence, prefix it with text, leave quotes unescaped, truncate it, or ignore
//! the protocol. This parser is therefore a state machine:
//!
//! - In **prose**, text is emitted immediately until a possible object start. Whitespace and a
//!   fence are buffered until it is known whether they belong to an object.
//! - A leading `<think>` block is emitted as **reasoning**.
//! - In an **object**, strings and brackets are tracked only to find the member boundaries.
//! - In the **`say`** string, text is unescaped and streamed. After prose it is buffered instead,
//!   since the object may be JSON data that the response discusses.
//!
//! When the object ends, its [`Members`] determine whether it is a protocol object. Any other
//! object is emitted verbatim as text.
//!
//! Invariant: this module has no I/O, and protocol JSON never reaches the sink, even if malformed.

use super::object::Members;
use crate::codec::json::Unescaper;
use crate::codec::json::scan::is_escaped;
use crate::tool_parser::quoting;
use crate::tool_parser::quoting::ParsedCall;
use crate::tool_parser::rescan::RescanSchedule;
use crate::types::{Event, MAX_CALLS, Message, Sink, ToolCall};

const FENCE: &str = "```";
const THINK_OPEN: &str = "<think>";
const THINK_CLOSE: &str = "</think>";

#[derive(Default)]
pub struct PromptedCallParser {
    /// The response text received so far.
    text: String,
    /// The offset in `text` up to which parsing has advanced.
    position: usize,
    schedule: RescanSchedule,
    /// True once the input has ended, so no text may remain buffered.
    is_complete: bool,
    state: PromptedParserState,
    previous: PreviousElement,
    /// True if the response has text outside any object.
    has_prose: bool,
    calls: Vec<ParsedCall>,
}

#[derive(Default)]
enum PromptedParserState {
    #[default]
    Prose,
    Reasoning,
    Object(PartialObject),
    Say(PartialObject, Unescaper),
}

/// The last element parsed. It determines how whitespace, a fence or `<think>` is interpreted.
#[derive(Clone, Copy, Default, PartialEq)]
enum PreviousElement {
    #[default]
    Nothing,
    Text,
    /// Subsequent whitespace and a closing fence belong to the object.
    ProtocolObject,
}

/// An unterminated object. Offsets refer to the response text.
#[derive(Default)]
struct PartialObject {
    /// The start offset, including any preceding fence.
    start: usize,
    /// The bracket nesting depth inside the object.
    depth: usize,
    /// The start offset of the contents of the unterminated string.
    string_start: Option<usize>,
    key: String,
    /// The start offset of the value of `key`, set once the colon is parsed.
    value_start: Option<usize>,
    members: Members,
    /// Present if `say` is a string. Contains the text that has not been emitted.
    buffered_say: Option<String>,
}

impl PromptedCallParser {
    pub fn push(&mut self, token: &str, sink: &mut dyn Sink) {
        self.text.push_str(token);
        if self.schedule.is_due(&self.text) {
            self.parse_buffered(sink);
            self.schedule.record_scan(&self.text, self.position);
        }
    }

    /// Ends the response and returns its calls. `input` is the conversation sent to the model.
    pub fn finish(mut self, input: &[Message], sink: &mut dyn Sink) -> Vec<ToolCall> {
        self.is_complete = true;
        self.parse_buffered(sink);
        if let PromptedParserState::Object(mut object) | PromptedParserState::Say(mut object, _) =
            std::mem::take(&mut self.state)
        {
            object.end_member(&self.text, self.text.len());
            self.end_object(&object, sink);
        }
        // In a response with prose, a `use` that also occurs in `input` is a quotation.
        if self.has_prose {
            return quoting::remove_quoted_calls(self.calls, input);
        }
        self.calls.into_iter().map(|written| written.call).collect()
    }

    /// Parses until `text` is exhausted or the remainder requires more input.
    fn parse_buffered(&mut self, sink: &mut dyn Sink) {
        while self.position < self.text.len() {
            let before = self.position;
            self.state = match std::mem::take(&mut self.state) {
                PromptedParserState::Prose => self.parse_prose(sink),
                PromptedParserState::Reasoning => self.parse_reasoning(sink),
                PromptedParserState::Object(object) => self.parse_object(object, sink),
                PromptedParserState::Say(object, unescaper) => {
                    self.parse_say_value(object, unescaper, sink)
                }
            };
            if self.position == before {
                return;
            }
        }
    }

    fn parse_prose(&mut self, sink: &mut dyn Sink) -> PromptedParserState {
        let rest = &self.text[self.position..];
        let trimmed = rest.trim_start();
        let whitespace_length = rest.len() - trimmed.len();

        if self.previous != PreviousElement::Text {
            if self.is_possible_delimiter(trimmed) {
                return PromptedParserState::Prose;
            }
            if trimmed.starts_with(THINK_OPEN) {
                self.position += whitespace_length + THINK_OPEN.len();
                return PromptedParserState::Reasoning;
            }
        }

        match detect_object_start(trimmed) {
            ObjectStart::Found { length } => {
                // Whitespace between prose and the object is emitted as part of the prose.
                let emitted_whitespace = if self.previous == PreviousElement::Text {
                    whitespace_length
                } else {
                    0
                };
                sink.send_event(Event::Text(&rest[..emitted_whitespace]));
                let object = PartialObject {
                    start: self.position + emitted_whitespace,
                    ..PartialObject::default()
                };
                self.position += whitespace_length + length;
                PromptedParserState::Object(object)
            }
            ObjectStart::Undecided if !self.is_complete => PromptedParserState::Prose,
            ObjectStart::Undecided | ObjectStart::None => {
                // This character starts no object, so emit text up to the next possible start.
                let search_start =
                    whitespace_length + trimmed.chars().next().map_or(0, char::len_utf8);
                let next_start = rest[search_start..].find(['{', '`']);
                let length = next_start.map_or(rest.len(), |offset| search_start + offset);
                sink.send_event(Event::Text(&rest[..length]));
                self.position += length;
                self.previous = PreviousElement::Text;
                self.has_prose = true;
                PromptedParserState::Prose
            }
        }
    }

    /// Returns true if `rest` is, or may become, only whitespace, a fence or an opening `<think>`.
    fn is_possible_delimiter(&self, rest: &str) -> bool {
        let is_closing_fence =
            self.previous == PreviousElement::ProtocolObject && rest.trim_end() == FENCE;
        let is_unfinished_marker = FENCE.starts_with(rest) || THINK_OPEN.starts_with(rest);
        rest.is_empty() || is_closing_fence || (is_unfinished_marker && !self.is_complete)
    }

    fn parse_reasoning(&mut self, sink: &mut dyn Sink) -> PromptedParserState {
        let rest = &self.text[self.position..];
        if let Some(length) = rest.find(THINK_CLOSE) {
            sink.send_event(Event::Reasoning(&rest[..length]));
            self.position += length + THINK_CLOSE.len();
            return PromptedParserState::Prose;
        }
        let length = match rest.rfind('<') {
            Some(index) if !self.is_complete && THINK_CLOSE.starts_with(&rest[index..]) => index,
            _ => rest.len(),
        };
        sink.send_event(Event::Reasoning(&rest[..length]));
        self.position += length;
        PromptedParserState::Reasoning
    }

    fn parse_object(
        &mut self,
        mut object: PartialObject,
        sink: &mut dyn Sink,
    ) -> PromptedParserState {
        while let Some(&byte) = self.text.as_bytes().get(self.position) {
            let index = self.position;
            self.position += 1;

            if let Some(start) = object.string_start {
                if byte == b'"' && !is_escaped(self.text.as_bytes(), index) {
                    object.string_start = None;
                    if object.value_start.is_none() {
                        object.key = self.text[start..index].into();
                    }
                }
                continue;
            }
            let is_top_level = object.depth == 0;
            match byte {
                b'"' if is_top_level && object.key == "say" && object.value_start.is_some() => {
                    if self.previous == PreviousElement::ProtocolObject {
                        sink.send_event(Event::Text("\n"));
                    }
                    object.buffered_say.get_or_insert_default();
                    return PromptedParserState::Say(object, Unescaper::default());
                }
                b'"' => object.string_start = Some(self.position),
                b':' if is_top_level => object.value_start = Some(self.position),
                b',' if is_top_level => object.end_member(&self.text, index),
                b'}' if is_top_level => {
                    object.end_member(&self.text, index);
                    self.end_object(&object, sink);
                    return PromptedParserState::Prose;
                }
                b'{' | b'[' => object.depth += 1,
                b'}' | b']' if !is_top_level => object.depth -= 1,
                _ => {}
            }
        }
        PromptedParserState::Object(object)
    }

    fn parse_say_value(
        &mut self,
        mut object: PartialObject,
        mut unescaper: Unescaper,
        sink: &mut dyn Sink,
    ) -> PromptedParserState {
        let rest = &self.text[self.position..];
        let mut length = 0;
        let mut is_closed = false;
        while let Some(&byte) = rest.as_bytes().get(length) {
            match byte {
                b'\\' if length + 1 == rest.len() && !self.is_complete => break,
                b'\\' => length = rest.len().min(length + 2),
                b'"' => match is_closing_quote(&rest[length + 1..]) {
                    Some(false) => length += 1,
                    None if !self.is_complete => break,
                    Some(true) | None => {
                        is_closed = true;
                        break;
                    }
                },
                _ => length += 1,
            }
        }

        let content = unescaper.push(&rest[..length]);
        if self.has_prose {
            object
                .buffered_say
                .get_or_insert_default()
                .push_str(&content);
        } else {
            sink.send_event(Event::Text(&content));
        }
        self.position += length;
        if is_closed {
            self.position += 1;
            PromptedParserState::Object(object)
        } else {
            PromptedParserState::Say(object, unescaper)
        }
    }

    fn end_object(&mut self, object: &PartialObject, sink: &mut dyn Sink) {
        let members = &object.members;
        // After prose, an object with only `say` is more likely to be data.
        if !members.has_protocol_use() && (!members.has_say() || self.has_prose) {
            sink.send_event(Event::Text(&self.text[object.start..self.position]));
            self.previous = PreviousElement::Text;
            return;
        }
        match &object.buffered_say {
            Some(content) => sink.send_event(Event::Text(content)),
            None => sink.send_event(Event::Text(&members.get_fallback_text())),
        }
        // `MAX_CALLS + 1` calls are sufficient for the response to be rejected.
        if self.calls.len() <= MAX_CALLS {
            self.calls.extend(members.parse_calls());
        }
        self.previous = PreviousElement::ProtocolObject;
    }
}

impl PartialObject {
    fn end_member(&mut self, text: &str, end: usize) {
        if let Some(start) = self.value_start.take() {
            self.members
                .add_member(std::mem::take(&mut self.key), text[start..end].trim());
        }
    }
}

enum ObjectStart {
    /// `length` is the offset just after the opening brace.
    Found {
        length: usize,
    },
    Undecided,
    None,
}

/// Detects whether `text` starts with `{"`, optionally after a fence such as ` ```json `.
fn detect_object_start(text: &str) -> ObjectStart {
    let unfenced = match text.strip_prefix(FENCE) {
        Some(inside) => inside.trim_start_matches(char::is_alphabetic).trim_start(),
        None if FENCE.starts_with(text) => return ObjectStart::Undecided,
        None => text,
    };
    let Some(inside) = unfenced.strip_prefix('{') else {
        return if unfenced.is_empty() {
            ObjectStart::Undecided
        } else {
            ObjectStart::None
        };
    };
    match inside.trim_start().chars().next() {
        Some('"') => ObjectStart::Found {
            length: text.len() - inside.len(),
        },
        Some(_) => ObjectStart::None,
        None => ObjectStart::Undecided,
    }
}

/// Returns whether a quote followed by `after` terminates the `say` string, or `None` if more input
/// is required.
///
/// Models leave quotes unescaped, so a quote terminates the string only if it is followed by the
/// closing brace, or by a comma and the next `"key":`.
fn is_closing_quote(after: &str) -> Option<bool> {
    let starts_with =
        |text: &str, expected| text.trim_start().chars().next().map(|c| c == expected);
    let Some(after_comma) = after.trim_start().strip_prefix(',') else {
        return starts_with(after, '}');
    };
    let Some(key_start) = after_comma.trim_start().strip_prefix('"') else {
        return starts_with(after_comma, '}');
    };
    let after_key = key_start.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
    match after_key.strip_prefix('"') {
        Some(rest) => starts_with(rest, ':'),
        None if after_key.is_empty() => None,
        None => Some(false),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::CollectedResponse;
    use crate::util::seeded::{SeededRng, check_property};
    use serde_json::json;

    fn parse_response(random: &mut SeededRng, response: &str) -> (String, Vec<String>) {
        let mut parser = PromptedCallParser::default();
        let mut collected = CollectedResponse::default();
        for token in random.split_text(response) {
            parser.push(token, &mut collected);
        }
        let calls = parser.finish(&[], &mut collected);
        (
            collected.text,
            calls
                .into_iter()
                .map(|call| call.name + &call.arguments)
                .collect(),
        )
    }

    #[test]
    fn parsing_is_independent_of_wrapping_and_token_boundaries() {
        check_property(|random| {
            let say = random.generate_text();
            let params = json!({"k": random.generate_json(2)});
            let call = json!({"tool": "f", "params": params});
            let objects = [
                json!({"say": say, "use": call}),
                json!({"use": [call], "say": say}),
                json!({"why": {"say": "x"}, "say": say, "use": call}),
            ];
            let (before, after) = random.choose_item(&[
                ("", ""),
                ("\n", "\n"),
                ("```json\n", "\n```"),
                ("<think>{\"say\": \"no\"}</think>\n", ""),
            ]);
            let response = format!("{before}{}{after}", objects[random.generate_below(3)]);
            assert_eq!(
                parse_response(random, &response),
                (say, vec![format!("f{params}")]),
                "{response}"
            );
        });
    }

    #[test]
    fn malformed_responses_do_not_emit_protocol_json() {
        let data = r#"Try {"say": "Hi", "voice": "a"} there."#;
        check_property(|random| {
            for (response, text, calls) in [
                (
                    "{\"say\": \"He said \"hi\", twice.\nBye\", \"use\": null}",
                    "He said \"hi\", twice.\nBye",
                    &[][..],
                ),
                (
                    r#"Sure. {"say": "Wait", "use": {"tool": "f", "params": {}}"#,
                    "Sure. Wait",
                    &["f{}"],
                ),
                (r#"{"say": "Cut o"#, "Cut o", &[]),
                (
                    r#"{"say": "Pick "red", "green" or "blue".", "use": null}"#,
                    r#"Pick "red", "green" or "blue"."#,
                    &[],
                ),
                (r#"{"say": 42, "use": null}"#, "42", &[]),
                (r#"{"answer": "Paris", "use": null}"#, "Paris", &[]),
                (
                    r#"{"say": "ok", "use": "f", "params": {"n":1}}"#,
                    "ok",
                    &[r#"f{"n":1}"#],
                ),
                (
                    r#"{"use": {"name": "f", "arguments": {}}, "say": "ok"}"#,
                    "ok",
                    &["f{}"],
                ),
                (data, data, &[]),
                (
                    r#"{"say": "", "use": {"tool": "f", "params": {x}}}"#,
                    "",
                    &["{}"],
                ),
            ] {
                let (actual_text, actual_calls) = parse_response(random, response);
                assert_eq!(actual_text, text);
                assert_eq!(actual_calls, calls);
            }
        });
    }

    #[test]
    fn non_protocol_text_is_emitted_unchanged() {
        let fragments = [
            "{",
            "}",
            "\"a\"",
            "\"use\": 1",
            ":",
            ",",
            "```",
            "`",
            "json",
            " ",
            "\n",
            "天",
            "\\",
        ];
        check_property(|random| {
            let response = format!("x{}", random.join_fragments(&fragments, 12));
            assert_eq!(parse_response(random, &response), (response, Vec::new()));
        });
    }

    #[test]
    fn say_value_streams_before_object_ends() {
        let mut collected = CollectedResponse::default();
        PromptedCallParser::default().push(r#"{"say": "One mom"#, &mut collected);
        assert_eq!(collected.text, "One mom");
    }
}
