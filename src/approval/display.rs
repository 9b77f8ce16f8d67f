//! Shows untrusted text and JSON to the user, so that nothing in it is hidden or interpreted.
//!
//! Invariant: no value can start a line, or close the code fence around it.

use crate::codec::json::{Json, Raw};
use crate::util::redaction;
use crate::util::text::truncate;
use std::fmt::Write;

/// A deeper value is shown as JSON on one line.
const MAX_INDENT: usize = 12;

/// A list or an object up to this length is shown as JSON on one line.
const MAX_INLINE_BYTES: usize = 60;

/// Prefixes of the tag names that chat UIs interpret even inside a code fence.
const ACTIVE_TAGS: [&str; 7] = [
    "think",
    "thought",
    "reason",
    "details",
    "code_interpreter",
    "|",
    "system-reminder",
];

/// Returns `body` in a fence that is longer than any run of backticks in it or in `sent_text`.
pub fn wrap_in_fence(body: &str, sent_text: &str) -> String {
    let runs = [sent_text, body]
        .into_iter()
        .flat_map(|text| text.split(|c| c != '`'));
    let fence = "`".repeat(runs.map(|run| run.len() + 1).max().unwrap_or(0).max(3));
    format!("{fence}text\n{body}\n{fence}")
}

/// Appends one line for each line of `text`, each after `indent` spaces and a bar.
pub fn write_lines(output: &mut String, text: &str, indent: usize) {
    for line in text.split('\n') {
        let line = Vec::from_iter(line.split('\t').map(escape_for_display)).join("\t");
        let _ = write!(output, "\n{:indent$}| {line}", "");
    }
}

/// Appends one line for each member or item of `value`, after `indent` spaces.
pub fn write_children(output: &mut String, value: Raw, indent: usize) {
    for (name, member) in value.iter_members() {
        let _ = write!(
            output,
            "\n{:indent$}{}:",
            "",
            format_json(Json::from_value(&*name).as_raw())
        );
        write_value(output, member, indent + 2);
    }
    for item in value.iter_items() {
        let _ = write!(output, "\n{:indent$}-", "");
        write_value(output, item, indent + 2);
    }
}

fn write_value(output: &mut String, value: Raw, indent: usize) {
    match value.as_string() {
        Some(text) if text.contains('\n') => {
            write_lines(output, &redaction::redact_secrets(&text), indent);
        }
        None if (value.is_object() || value.is_array())
            && value.as_text().len() > MAX_INLINE_BYTES
            && indent <= MAX_INDENT =>
        {
            write_children(output, value, indent);
        }
        _ => *output += &format!(" {}", format_json(value)),
    }
}

pub fn format_json(value: Raw) -> String {
    escape_for_display(value.map_strings(redaction::redact_secrets).as_text())
}

/// JSON-escapes invisible characters, bidirectional controls and tags that chat UIs interpret.
pub fn escape_for_display(text: &str) -> String {
    let mut escaped = String::new();
    for (index, c) in text.char_indices() {
        let begins_active_tag = c == '<' && {
            let rest = truncate(text[index + 1..].trim_start_matches('/'), 20).to_lowercase();
            ACTIVE_TAGS.iter().any(|tag| rest.starts_with(tag))
        };
        if begins_active_tag || is_invisible(c) {
            for unit in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(escaped, "\\u{unit:04x}");
            }
        } else {
            escaped.push(c);
        }
    }
    escaped
}

fn is_invisible(c: char) -> bool {
    c.is_control()
        || (c.is_whitespace() && c != ' ')
        || matches!(
            c,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{180e}' | '\u{3164}' | '\u{feff}' | '◁'
        )
        || matches!(c, '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}')
        || matches!(c, '\u{fe00}'..='\u{fe0e}' | '\u{e0000}'..='\u{e01ef}')
}
