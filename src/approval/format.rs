//! Renders an approval request, and parses it, or a server's question, when the client sends it
//! back in the history.

use super::display::{escape_for_display, wrap_in_fence, write_children};
use super::markup;
use super::pending::PendingCall;
use crate::codec::json::{ObjectWriter, Raw};
use crate::tool::ApprovalReason;
use crate::types::{Message, PendingToolCall, Role};
use crate::util::ids;
use crate::util::text::truncate;

const HEADING: &str = "flybridge asks for your approval";
pub(super) const QUESTION_HEADING: &str = "flybridge asks for your input";

/// The common start of both headings.
const HEADING_PREFIX: &str = "flybridge asks for ";

pub(super) const ID_LABEL: &str = "(question ";
const ID_DIGITS: usize = 12;

/// Phrases that are reserved for the bridge, each with its replacement in model output.
pub const RESERVED_PHRASES: [(&str, &str); 4] = [
    (HEADING, "the model, not flybridge, asks"),
    (QUESTION_HEADING, "the model, not flybridge, asks"),
    (
        "Reply yes to run this, always to allow",
        "The model, not flybridge, would allow",
    ),
    (
        "Reply yes to run these, always to allow",
        "The model, not flybridge, would allow",
    ),
];

const SUBAGENT_INSTRUCTIONS: &str = "Another model has written this chat's request, so no \
    reply here can approve this: ask for it in your own words in a new chat, or list the tool in \
    autoApprove.";

/// The recipient of an approval request.
#[derive(Clone, Copy, PartialEq)]
pub enum Recipient<'a> {
    /// The holder of the key with this name, on the page.
    Approver(&'a str),
    User,
    /// A user at a terminal, who has no page on which to read a large call.
    LocalUser,
    ParentModel,
}

/// Larger calls are abbreviated in a chat.
const MAX_CALLS_BYTES: usize = 32 << 10;

/// The limits of an abbreviated call. Each argument is shortened separately, so that a long value
/// cannot displace another argument.
const MAX_ABBREVIATED_ARGUMENT_BYTES: usize = 1000;
const MAX_ABBREVIATED_ARGUMENTS: usize = 20;

pub fn generate_id() -> String {
    ids::generate_id("")[..ID_DIGITS].into()
}

/// Returns the separator between `sent_text` and the approval request, which closes open markup.
pub fn build_separator(sent_text: &str) -> String {
    if sent_text.is_empty() {
        return String::new();
    }
    markup::build_closing_markup(sent_text) + "\n\n"
}

/// Renders the approval request for `calls`. `sent_text` is the preceding model output.
pub fn render_request(
    id: &str,
    calls: &[PendingCall],
    sent_text: &str,
    recipient: Recipient,
) -> String {
    let mut reasons = Vec::new();
    for reason in calls.iter().map(|pending| pending.reason.get_explanation()) {
        if !reasons.contains(&reason) {
            reasons.push(reason);
        }
    }
    let get_size = |pending: &PendingCall| pending.call.arguments.as_text().len();
    let is_oversized = calls.iter().map(get_size).sum::<usize>() > MAX_CALLS_BYTES
        && recipient != Recipient::LocalUser;
    let format_pending = |pending: &PendingCall| {
        let text = if is_oversized && get_size(pending) > MAX_CALLS_BYTES / calls.len() {
            format_abbreviated_call(&pending.call)
        } else {
            format_call(&pending.call)
        };
        text + &format_files(pending)
    };
    let body = Vec::from_iter(calls.iter().map(format_pending)).join("\n\n");
    let notice = if is_oversized {
        "This is too large to show here. Before you reply, read all of it on flybridge's page, \
         under Approvals.\n\n"
    } else {
        ""
    };
    let instructions = match recipient {
        Recipient::ParentModel => SUBAGENT_INSTRUCTIONS.into(),
        Recipient::Approver(name) => format!(
            "This waits for a decision by the key \"{}\", on flybridge's page. Once it is made, \
             reply yes to go on. Any other reply withdraws the request.",
            escape_for_display(name)
        ),
        Recipient::User | Recipient::LocalUser => format_instructions(calls),
    };
    format!(
        "**{HEADING}** {ID_LABEL}{id}). {}\n\n{}\n\n{notice}{instructions}",
        reasons.join(" "),
        wrap_in_fence(&body, sent_text)
    )
}

/// Lists the replies, and what each would allow.
fn format_instructions(calls: &[PendingCall]) -> String {
    let granted = Vec::from_iter(
        calls
            .iter()
            .filter(|pending| pending.reason != ApprovalReason::AfterPendingCall),
    );
    let has_one_tool = granted
        .iter()
        .all(|pending| pending.call.name == granted[0].call.name);
    let has_one_server = granted
        .iter()
        .all(|pending| pending.call.server == granted[0].call.server);
    let pronoun = if calls.len() == 1 { "this" } else { "these" };
    let tools = if has_one_tool {
        "this tool"
    } else {
        "these tools"
    };
    let scope = if granted.iter().any(|pending| pending.runs_code) {
        "any command"
    } else {
        "any arguments"
    };
    let servers = if has_one_server {
        "its server"
    } else {
        "their servers"
    };
    format!(
        "Reply yes to run {pronoun}, always to allow {tools} with {scope} for the rest of this \
         chat, all to allow every tool of {servers} for as long, or no."
    )
}

/// Returns a line for each attachment that the call passes to its tool.
pub(super) fn format_files(pending: &PendingCall) -> String {
    let lines = pending.files.iter().map(|(handle, name)| {
        let name = name
            .as_deref()
            .map_or("an image".into(), escape_for_display);
        format!("\n  ({handle} is an attachment, which is sent whole: {name})")
    });
    lines.collect()
}

fn format_call_heading(call: &PendingToolCall) -> String {
    let server = escape_for_display(call.server.as_deref().unwrap_or("flybridge"));
    format!("{}, on the server {server}", call.name)
}

pub fn format_call(call: &PendingToolCall) -> String {
    let mut text = format_call_heading(call);
    write_children(&mut text, call.arguments.as_raw(), 2);
    text
}

fn format_abbreviated_call(call: &PendingToolCall) -> String {
    let mut text = format_call_heading(call);
    let mut members = call.arguments.as_raw().iter_members();
    for (name, value) in members.by_ref().take(MAX_ABBREVIATED_ARGUMENTS) {
        let mut member = ObjectWriter::default();
        member.write_nullable_member(&name, value);
        let mut lines = String::new();
        write_children(&mut lines, member.finish().as_raw(), 2);
        text += truncate(&lines, MAX_ABBREVIATED_ARGUMENT_BYTES);
        if lines.len() > MAX_ABBREVIATED_ARGUMENT_BYTES {
            let bytes = value.as_string_or_json().len();
            text += &format!("\n  [shortened: {bytes} bytes in all]");
        }
    }
    if members.next().is_some() {
        text += "\n  [shortened: more arguments follow]";
    }
    text
}

/// Returns the ids of the approval requests and questions that `message` quotes.
pub fn find_request_ids(message: &Message) -> Vec<String> {
    if !has_heading(message) {
        return Vec::new();
    }
    let text = message.get_text();
    text.split(ID_LABEL)
        .skip(1)
        .filter_map(|rest| Some(rest.get(..ID_DIGITS)?.into()))
        .collect()
}

fn has_heading(message: &Message) -> bool {
    message
        .content
        .iter_texts()
        .any(|text: Raw| text.as_text().contains(HEADING_PREFIX))
}

/// An unverified approval request or question, parsed from an assistant message.
pub struct ParsedApprovalRequest {
    pub id: String,
    /// True for a server's question.
    pub is_question: bool,
    /// The model output before the heading.
    preceding_text: String,
    /// The text from the heading to the end of the message.
    text: String,
}

impl ParsedApprovalRequest {
    pub fn from_message(message: &Message) -> Option<ParsedApprovalRequest> {
        if message.role != Role::Assistant || !has_heading(message) {
            return None;
        }
        let message_text = message.get_text();
        // As in `output_filter`, the heading matches only at a word boundary.
        let mut starts = message_text
            .match_indices(HEADING_PREFIX)
            .map(|(start, _)| start)
            .filter(|start| {
                [HEADING, QUESTION_HEADING]
                    .iter()
                    .any(|heading| message_text[*start..].starts_with(heading))
            });
        let start =
            starts.find(|start| !message_text[..*start].ends_with(char::is_alphanumeric))?;
        let (before, text) = message_text.split_at(start);
        Some(ParsedApprovalRequest {
            id: text.split_once(ID_LABEL)?.1.get(..ID_DIGITS)?.into(),
            is_question: text.starts_with(QUESTION_HEADING),
            preceding_text: before.trim_end_matches('*').into(),
            text: text.into(),
        })
    }

    /// Returns true if the text starts with `original`, ignoring whitespace and markup, which
    /// clients may change.
    pub fn matches_text(&self, original: &str) -> bool {
        let normalize = |text: &str| {
            text.replace("```text", "")
                .replace(|c: char| !c.is_alphanumeric(), "")
        };
        normalize(&self.text).starts_with(&normalize(original))
    }

    /// Returns the text that replaces the message in the model's history if no rounds are stored.
    pub fn to_history_text(&self) -> String {
        if self.is_question {
            return format!(
                "{}A tool's server asked the user a question.\n",
                self.preceding_text
            );
        }
        let is_fence = |line: &&str| line.starts_with("```");
        let lines = self.text.lines().skip_while(|line| !is_fence(line)).skip(1);
        let calls: String = lines
            .take_while(|line| !is_fence(line))
            .flat_map(|line| [line, "\n"])
            .collect();
        format!("{}I was about to call this:\n{calls}", self.preceding_text)
    }
}

#[test]
fn arguments_stay_visible_inside_code_fence() {
    let fragments = [
        "```", "\n", "\r", "\u{2028}", "\u{202e}", "</think>", HEADING, "\"", "é", "\x1b",
    ];
    crate::util::seeded::check_property(|random| {
        let arguments = crate::object! {
            "a": random.join_fragments(&fragments, 9),
            "b": vec![random.join_fragments(&fragments, 9); random.generate_below(5)],
            "c": "last",
        };
        let call = PendingToolCall {
            name: "tool".into(),
            server: None,
            arguments,
        };
        let pending = PendingCall {
            files: Vec::new(),
            call,
            reason: ApprovalReason::Destructive,
            runs_code: false,
            digest: String::new(),
        };
        let id = generate_id();
        let text = render_request(&id, &[pending], "", Recipient::User);

        let lines: Vec<_> = text.split(['\n', '\r', '\u{2028}']).collect();
        let [_, _, _, _, arguments @ .., last, fence, _, _] = &lines[..] else {
            panic!("{text}")
        };
        assert_eq!(*last, r#"  "c": "last""#, "{text}");
        for line in arguments {
            assert!(
                line.starts_with("  ")
                    && !line.contains(fence)
                    && !line.contains(['<', '\u{202e}', '\x1b']),
                "{text}"
            );
        }

        let message = Message::from_text(Role::Assistant, &format!("Well.\n\n{text}\n"));
        let parsed = ParsedApprovalRequest::from_message(&message).unwrap();
        assert!(
            parsed.id == id
                && parsed.matches_text(&text)
                && !parsed.matches_text(&text.replace("last", "lost"))
        );
    });
}
