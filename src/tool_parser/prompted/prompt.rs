//! Rewrites a conversation for prompt-based tool calling.

use crate::codec::json::Json;
use crate::object;
use crate::protocol::chat_completions::build_schema_format;
use crate::tool::ExposedTool;
use crate::types::{Message, Role, ToolCall, ToolChoice};
use memchr::memmem;
use std::sync::LazyLock;

const RULES: &str = r#"Reply with one JSON object.
To use a tool: {"say": "a few words", "use": {"tool": "its name", "params": {its parameters}}}
To answer: {"say": "your answer", "use": null}
Use a tool whenever one can do or find out what is asked. Never make up its result."#;

/// Small models follow examples only if they are separate turns, not text in the system prompt.
const EXAMPLES: [Example; 2] = [
    Example {
        user_message: "How tall is the Oak Tower?",
        preamble: "I will look it up.",
        tool: "example_lookup",
        params: r#"{"topic": "Oak Tower"}"#,
        result: "height 71 m",
        final_response: "The Oak Tower is 71 m tall.",
    },
    Example {
        user_message: "Start a timer for 5 minutes.",
        preamble: "One moment.",
        tool: "example_timer",
        params: r#"{"minutes": 5}"#,
        result: "started, id T8",
        final_response: "The timer T8 has started.",
    },
];

/// After a longer tool result, a small model copies text from the examples, unless it is reminded
/// of the user's message.
const MAX_RESULT_BYTES_WITHOUT_REMINDER: usize = 500;

const MAX_REMINDER_CHARS: usize = 300;

struct Example {
    user_message: &'static str,
    preamble: &'static str,
    tool: &'static str,
    params: &'static str,
    result: &'static str,
    final_response: &'static str,
}

/// Returns `messages` with the protocol rules, `tools` and the examples added, and with every
/// assistant message rewritten in the protocol.
pub fn build_prompted_messages<'a>(
    messages: &'a [Message<'a>],
    tools: &[ExposedTool],
) -> Vec<Message<'a>> {
    let (mut system_prompt, messages) = match messages.split_first() {
        Some((first, rest)) if first.role == Role::System => {
            (format!("{}\n\n", first.get_text()), rest)
        }
        _ => (String::new(), messages),
    };
    system_prompt.extend([RULES, "\n"]);
    system_prompt += if tools.is_empty() {
        "No tools are left, so answer now."
    } else {
        "The tools:"
    };
    for tool in tools {
        system_prompt.extend(["\n", tool.get_definition().get("function").as_text()]);
    }

    static EXAMPLE_TURNS: LazyLock<Vec<Message>> =
        LazyLock::new(|| EXAMPLES.iter().flat_map(Example::to_messages).collect());
    let mut prompted = vec![Message::from_text(Role::System, &system_prompt)];
    prompted.extend(EXAMPLE_TURNS.iter().map(Message::as_borrowed));
    prompted.extend(rewrite_messages(messages, |_| true));
    prompted
}

/// Rewrites past tool calls as text, for a model that rejects calls in its history and has no tools
/// in this request.
pub fn write_calls_as_text<'a>(messages: &'a [Message<'a>]) -> Vec<Message<'a>> {
    rewrite_messages(messages, |message| !message.calls.is_empty())
}

/// Converts tool results to user messages, and rewrites in the protocol each assistant message for
/// which `should_rewrite` returns true.
fn rewrite_messages<'a>(
    messages: &'a [Message<'a>],
    should_rewrite: fn(&Message) -> bool,
) -> Vec<Message<'a>> {
    let mut rewritten = Vec::new();
    let mut latest_calls: &[ToolCall] = &[];
    let mut user_message: Option<&Message> = None;
    // Some templates require alternating roles, so one round's results are merged into one message.
    for group in messages.chunk_by(|a, b| a.role == Role::Tool && b.role == Role::Tool) {
        let original = &group[0];
        if original.role == Role::Tool {
            let mut lines: Vec<_> = group
                .iter()
                .map(|result| format_result_message(result, latest_calls))
                .collect();
            if let Some(user_message) = user_message
                && lines.iter().map(String::len).sum::<usize>() > MAX_RESULT_BYTES_WITHOUT_REMINDER
            {
                let request = user_message.get_text_prefix(MAX_REMINDER_CHARS);
                lines.push(format!("\nUse that result for my request: {request}"));
            }
            rewritten.push(Message::from_text(Role::User, &lines.join("\n")));
            continue;
        }
        if original.role == Role::User {
            user_message = Some(original);
        }
        let mut message = original.as_borrowed();
        if original.role == Role::Assistant && should_rewrite(original) {
            latest_calls = &original.calls;
            message.calls.clear();
            message.set_text(&format_response(
                &encode_message_text(original),
                latest_calls,
            ));
        }
        rewritten.push(message);
    }
    rewritten
}

/// Returns the text of `message` as a JSON string without `\u` escapes. Python clients escape all
/// non-ASCII characters, but models do not.
fn encode_message_text<'a>(message: &'a Message) -> Json<'a> {
    let original = message.content.join_text();
    if memmem::find(original.as_text().as_bytes(), br"\u").is_some() {
        Json::from_value(message.get_text())
    } else {
        original
    }
}

fn format_result_message(result: &Message, calls: &[ToolCall]) -> String {
    let call = calls.iter().find(|call| call.id == result.get_call_id());
    format_result(
        call.map_or("the tool", |call| &call.name),
        &result.get_text(),
    )
}

fn format_result(tool: &str, result: &str) -> String {
    format!("Result of {tool}: {result}")
}

/// Formats a response with the same spacing as `RULES`, which is also how models format JSON.
fn format_response(say: &Json, calls: &[ToolCall]) -> String {
    let format_call = |call: &ToolCall| {
        let tool = Json::from_value(&call.name);
        format!(
            r#"{{"tool": {}, "params": {}}}"#,
            tool.as_text(),
            call.parse_arguments().as_text()
        )
    };
    let uses = match calls {
        [] => "null".into(),
        [call] => format_call(call),
        _ => format!(
            "[{}]",
            calls.iter().map(format_call).collect::<Vec<_>>().join(", ")
        ),
    };
    format!(r#"{{"say": {}, "use": {uses}}}"#, say.as_text())
}

impl Example {
    fn to_messages<'a>(&self) -> [Message<'a>; 4] {
        let call = ToolCall {
            name: self.tool.into(),
            arguments: self.params.into(),
            ..ToolCall::default()
        };
        [
            Message::from_text(Role::User, self.user_message),
            Message::from_text(
                Role::Assistant,
                &format_response(&Json::from_value(self.preamble), &[call]),
            ),
            Message::from_text(Role::User, &format_result(self.tool, self.result)),
            Message::from_text(
                Role::Assistant,
                &format_response(&Json::from_value(self.final_response), &[]),
            ),
        ]
    }
}

/// Builds a `response_format` that enforces the protocol, and a call if `tool_choice` forces one.
pub fn build_response_format(tools: &[ExposedTool], tool_choice: &ToolChoice) -> Json<'static> {
    let mut uses = Vec::new();
    for tool in tools {
        let properties =
            object! {"tool": object! {"enum": [tool.get_name()]}, "params": tool.get_schema()};
        uses.push(build_closed_object_schema(&properties, ["tool", "params"]));
    }
    if !tool_choice.is_forced() {
        uses.push(object! {"type": "null"});
    }
    let properties = object! {"say": object! {"type": "string"}, "use": object! {"anyOf": uses}};
    build_schema_format(
        Some("reply"),
        build_closed_object_schema(&properties, ["say", "use"]).as_raw(),
        None,
    )
}

fn build_closed_object_schema(properties: &Json, required: [&str; 2]) -> Json<'static> {
    object! {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": false,
    }
}
