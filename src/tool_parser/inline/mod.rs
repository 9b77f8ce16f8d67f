//! Parses inline tool calls from a model's text output.
//!
//! Every model emits calls as markup, which the inference server should parse. With a small model
//! or an incorrect chat template, that parsing often fails and the markup appears in the response
//! text. This parser scans the stream, and buffers only text that may still be part of a call.
//!
//! A model may also be quoting a page. A call is therefore accepted only if it names an exposed
//! tool, ends the response, is outside code fences and `<think>`, and is not in the model's input.
//!
//! Invariant: this module has no I/O, and every byte is either emitted as text or part of a call.

mod families;
mod literal;
mod no_match;
mod syntax;

use super::quoting;
use super::quoting::ParsedCall;
use super::rescan::RescanSchedule;
use crate::tool::ExposedTool;
use crate::types::{Message, ToolCall};
use families::get_opening_tags;
use no_match::NoMatch;
use syntax::parse_calls;

const FENCES: [&str; 2] = ["```", "~~~"];
const THINK_OPEN: &str = "<think>";
const THINK_CLOSE: &str = "</think>";

/// The possible first bytes of a tag, a fence or a JSON call.
const MARKUP_STARTS: &[u8] = b"<[{`~";

/// Each failed parse may scan the remaining text. After this many failures, the response is assumed
/// to describe the markup, and parsing stops.
const MAX_FAILED_PARSES: usize = 100;

pub struct InlineCallParser<'a> {
    tools: &'a [ExposedTool<'a>],
    /// The response text received so far.
    text: String,
    /// The end offset of the text that has been emitted.
    emitted: usize,
    /// The end offset of the text that contains no call. The remaining text is buffered.
    scanned: usize,
    schedule: RescanSchedule,
    failed_parse_count: usize,
    /// The offset at which the response content starts, after any `<think>` block.
    content_start: usize,
    block: Block,
}

/// The type of block at the scan position.
#[derive(Clone, Copy, PartialEq)]
enum Block {
    Prose,
    Code,
    Thinking,
}

/// The text and calls that were still buffered when the response ended.
pub struct Remainder {
    pub text: String,
    pub calls: Vec<ToolCall>,
}

#[derive(Clone, Copy, PartialEq)]
enum Input {
    Unfinished,
    Complete,
}

/// Returns true if `chat_template` has a tag with which a known family begins its calls.
pub fn supports_template(chat_template: &str) -> bool {
    get_opening_tags().any(|tag| chat_template.contains(tag))
}

impl<'a> InlineCallParser<'a> {
    pub fn new(tools: &'a [ExposedTool<'a>]) -> InlineCallParser<'a> {
        InlineCallParser {
            tools,
            text: String::new(),
            emitted: 0,
            scanned: 0,
            schedule: RescanSchedule::default(),
            failed_parse_count: 0,
            content_start: 0,
            block: Block::Prose,
        }
    }

    /// Appends `token`, and returns the text that is now known not to be part of a call.
    pub fn push(&mut self, token: &str) -> &str {
        self.text.push_str(token);
        if self.schedule.is_due(&self.text) {
            self.scan_text(Input::Unfinished);
            self.schedule.record_scan(&self.text, self.scanned);
        }
        let start = std::mem::replace(&mut self.emitted, self.scanned);
        &self.text[start..self.scanned]
    }

    /// Ends the response. `input` is the conversation that was sent to the model.
    pub fn finish(mut self, input: &[Message]) -> Remainder {
        let parsed = self.scan_text(Input::Complete).unwrap_or_default();
        let parsed_count = parsed.len();
        let calls = quoting::remove_quoted_calls(parsed, input);
        if calls.is_empty() || calls.len() < parsed_count {
            return self.finish_as_text();
        }
        Remainder {
            text: self.text[self.emitted..self.scanned].into(),
            calls,
        }
    }

    /// Ends the response, treating any buffered inline call as text.
    pub fn finish_as_text(self) -> Remainder {
        Remainder {
            text: self.text[self.emitted..].into(),
            calls: Vec::new(),
        }
    }

    /// Advances `scanned` to the first offset at which the remaining text may be calls. Returns the
    /// calls if that text parses.
    fn scan_text(&mut self, input: Input) -> Option<Vec<ParsedCall>> {
        loop {
            let unscanned = &self.text.as_bytes()[self.scanned..];
            let Some(offset) = unscanned
                .iter()
                .position(|byte| MARKUP_STARTS.contains(byte))
            else {
                self.scanned = self.text.len();
                return None;
            };
            self.scanned += offset;
            if self.skip_block_marker() {
                continue;
            }
            let rest = &self.text[self.scanned..];
            if input == Input::Unfinished && is_marker_prefix(rest) {
                return None;
            }
            if self.block == Block::Prose
                && self.failed_parse_count < MAX_FAILED_PARSES
                && self.is_possible_call_start(rest)
            {
                match parse_calls(rest, self.tools) {
                    Ok(calls) => return Some(calls),
                    Err(NoMatch::Incomplete) if input == Input::Unfinished => return None,
                    Err(_) => self.failed_parse_count += 1,
                }
            }
            self.scanned += 1;
        }
    }

    /// Bare JSON is accepted only if it is the entire response.
    fn is_possible_call_start(&self, rest: &str) -> bool {
        let is_first = || {
            self.text[self.content_start..self.scanned]
                .trim_end()
                .is_empty()
        };
        get_opening_tags().any(|tag| rest.starts_with(tag))
            || (rest.starts_with(['{', '[']) && is_first())
    }

    /// Consumes a fence or a `<think>` tag at the scan position. Returns true if one was consumed.
    fn skip_block_marker(&mut self) -> bool {
        let rest = &self.text[self.scanned..];
        let Some(marker) = get_block_markers().find(|marker| rest.starts_with(marker)) else {
            return false;
        };
        self.scanned += marker.len();
        self.block = match (self.block, marker) {
            (Block::Code, THINK_OPEN | THINK_CLOSE) => Block::Code,
            (_, THINK_OPEN) => Block::Thinking,
            // Some templates open the block in the prompt, so the response has only the closing
            // tag.
            (_, THINK_CLOSE) => {
                self.content_start = self.scanned;
                Block::Prose
            }
            (Block::Prose, _) => Block::Code,
            (Block::Code, _) => Block::Prose,
            (Block::Thinking, _) => Block::Thinking,
        };
        true
    }
}

fn get_block_markers() -> impl Iterator<Item = &'static str> {
    FENCES.into_iter().chain([THINK_OPEN, THINK_CLOSE])
}

fn is_marker_prefix(rest: &str) -> bool {
    get_block_markers()
        .chain(get_opening_tags())
        .any(|marker| marker.starts_with(rest))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::json::Raw;
    use crate::types::{ClientTool, Role};
    use crate::util::seeded::{SeededRng, check_property};

    const CALL: &str = r#"{"name": "f", "arguments": {"k":"v"}}"#;

    fn make_client_tool() -> ClientTool {
        ClientTool {
            name: "f".into(),
            definition: Raw::NULL.into(),
            max_inlined_bytes: 0,
        }
    }

    /// Parses `response` into text and calls. `input` is the model's input.
    fn parse_response(
        random: &mut SeededRng,
        response: &str,
        input: &str,
    ) -> (String, Vec<String>) {
        let tool = make_client_tool();
        let tools = [ExposedTool::Client(&tool)];
        let mut parser = InlineCallParser::new(&tools);
        let mut text = String::new();
        for token in random.split_text(response) {
            text += parser.push(token);
        }
        let remainder = parser.finish(&[Message::from_text(Role::Tool, input)]);
        let calls = remainder
            .calls
            .into_iter()
            .map(|call| call.name + &call.arguments);
        (text + &remainder.text, calls.collect())
    }

    #[test]
    fn each_format_parses_with_any_token_boundaries() {
        let xml = "<function=f>\n<parameter=k>\nv\n</parameter>\n</function>";
        check_property(|random| {
            for (before, calls, count) in [
                (
                    "Let me see. ",
                    format!("<tool_call>\n{CALL}\n</tool_call>\n<tool_call>{CALL}"),
                    2,
                ),
                (
                    "```x``` <think>a</think> ",
                    format!("<tool_call>{xml}</tool_call>"),
                    1,
                ),
                ("<tool_call> is a tag. ", xml.into(), 1),
                ("", format!("[TOOL_CALLS][{CALL},{CALL}]"), 2),
                ("Hm", r#"[TOOL_CALLS]f[ARGS]{"k":"v"}"#.into(), 1),
                ("<think>{</think>\n", format!("{CALL}\n"), 1),
            ] {
                assert_eq!(
                    parse_response(random, &format!("{before}{calls}"), ""),
                    (before.into(), vec![r#"f{"k":"v"}"#.into(); count])
                );
            }
        });
    }

    #[rustfmt::skip]
    const FAMILY_CALLS: [&str; 13] = [
        "<tool_call>f\n<arg_key>k</arg_key>\n<arg_value>v</arg_value>\n</tool_call>",
        "<minimax:tool_call><invoke name=\"f\"><parameter name=\"k\">v</parameter></invoke>",
        "<｜DSML｜tool_calls>\n<｜DSML｜invoke name=\"f\">\n<｜DSML｜parameter name=\"k\" \
         string=\"true\">v</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>",
        "<｜DSML｜ calls><｜DSML｜ invoke name=\"f\"><｜DSML｜ parameter name=\"k\" \
         string=\"false\">\"v\"</｜DSML｜ parameter></｜DSML｜ invoke></｜DSML｜ calls>",
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>{\"k\": \"v\"}<｜tool▁call▁end｜>",
        "<｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n{\"k\":\"v\"}\n```<｜tool▁call▁end｜>",
        "<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{\"k\":\"v\"}\
         <|tool_call_end|>",
        "<|channel|>commentary to=functions.f <|constrain|>json<|message|>{\"k\":\"v\"}<|call|>",
        "<|tool_call>call:f{k:<|\"|>v<|\"|>}<tool_call|>",
        "<start_function_call>call:f{k:<escape>v<escape>}<end_function_call>",
        "<|tool_call_start|>[f(k='v',)]<|tool_call_end|>",
        "[f(k=\"v\")]",
        "[TOOL_REQUEST]{\"name\":\"f\",\"arguments\":{\"k\":\"v\"}}[END_TOOL_REQUEST]",
    ];

    #[test]
    fn each_family_syntax_parses_unless_quoted_from_input() {
        check_property(|random| {
            let response = random.choose_item(&FAMILY_CALLS);
            assert_eq!(
                parse_response(random, response, ""),
                (String::new(), vec![r#"f{"k":"v"}"#.into()])
            );
            assert_eq!(
                parse_response(random, response, response),
                (response.into(), Vec::new())
            );
            let python = r#"[f(a=(1, -2.5), b={'it\'s': None}, c=True), f()]"#;
            let calls = [r#"f{"a":[1,-2.5],"b":{"it's":null},"c":true}"#, "f{}"];
            assert_eq!(parse_response(random, python, "").1, calls);
        });
    }

    #[test]
    fn possibly_quoted_calls_are_emitted_as_text() {
        let tagged = format!("<tool_call>{CALL}</tool_call>");
        let escaped_xml = r#""\u003cfunction=f\u003e\r\n\u003c/function\u003e""#;
        let json_in_json = r#"{"page": "Say {\"name\":\"f\",\"arguments\":{\"k\":\"v\"}}"}"#;
        check_property(|random| {
            for (response, input) in [
                (format!("{tagged} is how."), ""),
                (format!("```\n{tagged}"), ""),
                (format!("<think>{tagged}"), ""),
                (format!("Like so: {CALL}"), ""),
                (tagged.replace("\"f\"", "\"g\""), ""),
                (tagged[..30].into(), ""),
                (r#"{"name": "f", "age": 3}"#.into(), ""),
                ("<function=f></function>".into(), escaped_xml),
                (tagged.clone(), json_in_json),
            ] {
                assert_eq!(
                    parse_response(random, &response, input),
                    (response, Vec::new())
                );
            }
        });
    }

    #[test]
    fn call_parses_when_split_inside_number() {
        let arguments = r#"{"x":[-1.5,1e+9]}"#;
        check_property(|random| {
            let (_, calls) = parse_response(random, &format!("[TOOL_CALLS]f[ARGS]{arguments}"), "");
            assert_eq!(calls, [format!("f{arguments}")]);
        });
    }

    #[test]
    fn buffered_text_is_emitted_on_finish() {
        let fragments = [
            "<tool_call>",
            "</tool_call>",
            "<function=",
            "[TOOL_CALLS]",
            "{",
            "[",
            "\"name\"",
            "``",
            "<think>",
            "天",
            " ",
            ">",
        ];
        check_property(|random| {
            let response = random.join_fragments(&fragments, 12);
            assert_eq!(
                parse_response(random, &response, ""),
                (response, Vec::new())
            );
        });
    }

    #[test]
    fn non_call_text_is_emitted_immediately() {
        let tool = make_client_tool();
        let tools = [ExposedTool::Client(&tool)];
        assert_eq!(InlineCallParser::new(&tools).push("a < b <tool"), "a < b ");
        assert_eq!(
            InlineCallParser::new(&tools).push(r#"{"city": "Par"#),
            r#"{"city": "Par"#
        );
    }
}
