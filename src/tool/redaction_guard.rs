//! Prevents a tool call from overwriting a secret with the redaction placeholder.
//!
//! A model that has read a redacted `.env` file, and is asked to add a line, would otherwise save
//! the file with placeholders instead of the keys.

use super::interface::ArgumentSource;
use crate::types::{Message, Role};
use crate::util::error::{Error, Result};
use crate::util::redaction::PLACEHOLDER;

pub fn check_arguments(arguments: &str, chosen_by: ArgumentSource) -> Result<()> {
    if !arguments.contains(PLACEHOLDER) || is_placeholder_from_user(chosen_by) {
        return Ok(());
    }
    let cause = format!(
        "the call was not run: {PLACEHOLDER} in its arguments only stands in for a hidden secret"
    );
    Err(Error::invalid(cause).with_hint("leave the lines that have it as they are"))
}

/// Returns true if the placeholder occurs only in user messages, so it does not replace a secret.
fn is_placeholder_from_user(chosen_by: ArgumentSource) -> bool {
    let ArgumentSource::Model(messages) = chosen_by else {
        return false;
    };
    let has_placeholder = |message: &&Message| {
        message
            .content
            .iter_texts()
            .any(|text| text.as_text().contains(PLACEHOLDER))
    };
    let mut matching_messages = messages.iter().filter(has_placeholder).peekable();
    matching_messages.peek().is_some()
        && matching_messages.all(|message| message.role == Role::User)
}
