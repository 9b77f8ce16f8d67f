//! Renders a server's own question for the chat.

use super::display::{escape_for_display, format_json, wrap_in_fence, write_lines};
use super::format::{ID_LABEL, QUESTION_HEADING};
use crate::codec::json::Raw;
use crate::tool::elicitation::{Field, parse_fields, parse_url};
use crate::types::PendingToolCall;

/// Renders the question with `params`, which `call` has asked. `error` is the reason that the
/// previous reply did not fit.
pub fn render_question(
    id: &str,
    call: &PendingToolCall,
    params: Raw,
    error: Option<&str>,
    sent_text: &str,
) -> String {
    let (body, instructions) = describe_question(call, params, error);
    format!(
        "**{QUESTION_HEADING}** {ID_LABEL}{id}). This is from a tool server, which gets your \
         reply.\n\n{}\n\n{instructions}",
        wrap_in_fence(&body, sent_text)
    )
}

/// Returns the question as plain text, and the instructions for replying.
pub fn describe_question(
    call: &PendingToolCall,
    params: Raw,
    error: Option<&str>,
) -> (String, &'static str) {
    let server = escape_for_display(call.server.as_deref().unwrap_or("flybridge"));
    let mut body = error.map_or_default(|error| {
        format!("Your reply was not sent: {}\n\n", escape_for_display(error))
    });
    body += &format!("The server {server} asks, during {}:", call.name);
    write_lines(
        &mut body,
        params.get("message").as_string_or_empty().trim(),
        2,
    );
    let instructions = if let Some(url) = parse_url(params) {
        let [text, host] =
            [&params.get("url").as_string_or_empty(), url.get_host()].map(escape_for_display);
        body += &format!("\n\nA page on the host {host}:\n  {text}");
        "If you trust that host, open the page yourself, and then reply yes. Reply no to decline."
    } else {
        let fields = parse_fields(params);
        body.extend(fields.first().map(|_| "\n"));
        body.extend(fields.iter().map(format_field));
        match &fields[..] {
            [] => "Reply yes to accept, or no to decline.",
            [_] => "Reply with the value, or cancel. Never enter a password here.",
            _ => {
                "Reply with name: value for each field, separated by commas or lines, or cancel. \
                 Never enter a password here."
            }
        }
    };
    (body, instructions)
}

fn format_field(field: &Field) -> String {
    let condition = match field.get_default() {
        Some(default) => format!("default {}", format_json(default)),
        None if field.is_required => "required".into(),
        None => "optional".into(),
    };
    let line = escape_for_display(&format!("{}: {}", field.name, field.describe_values()));
    let mut text = format!("\n- {line} ({condition})");
    let title = Some(field.get_title()).filter(|title| !title.eq_ignore_ascii_case(&field.name));
    let labels = Vec::from_iter(
        title
            .into_iter()
            .chain([field.get_description()])
            .filter(|label| !label.is_empty()),
    );
    if !labels.is_empty() {
        write_lines(&mut text, &labels.join(": "), 2);
    }
    text
}
