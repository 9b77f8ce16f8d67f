//! Adapts the roles of messages to the strictest chat templates.
//!
//! Qwen's templates reject a system message that is not first, and Mistral's reject a user message
//! directly after a tool result.
//!
//! Invariant: no message moves past a response, so the result for a longer conversation extends
//! that for a shorter.

use super::content::{Content, Part};
use super::message::{Message, Role};
use crate::codec::json::Json;

/// The assistant message that is inserted between a tool result and the next user message.
const ACKNOWLEDGEMENT: &str = "OK.";

/// Returns `messages` in roles that every template accepts, or `None` if they need no change. The
/// leading system messages become one. A later one joins the adjacent user message, or becomes one.
pub fn normalize_roles<'a>(messages: &'a [Message<'a>]) -> Option<Vec<Message<'a>>> {
    let is_rejected = |pair: &[Message]| {
        pair[1].role == Role::System || (pair[0].role == Role::Tool && pair[1].role == Role::User)
    };
    if !messages.windows(2).any(is_rejected) {
        return None;
    }
    let (system, others) = split_system_prompt(messages);
    let mut normalized = Vec::from_iter(merge_messages(&Vec::from_iter(system)));
    // Nothing may stand between a call and its results.
    let mut others = Vec::from_iter(others);
    let is_in_round = |message: &Message| matches!(message.role, Role::System | Role::Tool);
    for round in others.chunk_by_mut(|a, b| is_in_round(a) && is_in_round(b)) {
        round.sort_by_key(|message| message.role == Role::System);
    }
    let can_merge = |a: &&Message, b: &&Message| {
        matches!(
            (&a.role, &b.role),
            (Role::System, Role::System | Role::User) | (Role::User, Role::System)
        )
    };
    for run in others.chunk_by(can_merge) {
        let message = match run {
            [message] if message.role != Role::System => message.as_borrowed(),
            _ => Message {
                role: Role::User,
                ..merge_messages(run)?
            },
        };
        let is_after_result = normalized
            .last()
            .is_some_and(|last| last.role == Role::Tool);
        if message.role == Role::User && is_after_result {
            normalized.push(Message::from_text(Role::Assistant, ACKNOWLEDGEMENT));
        }
        normalized.push(message);
    }
    Some(normalized)
}

/// Splits `messages` into the leading system messages and the rest.
pub fn split_system_prompt<'m, 'a>(
    messages: &'m [Message<'a>],
) -> (&'m [Message<'a>], &'m [Message<'a>]) {
    let is_system = |message: &&Message| message.role == Role::System;
    messages.split_at(messages.iter().take_while(is_system).count())
}

/// Merges consecutive messages with the same role, for templates that require alternating roles.
pub fn merge_consecutive_roles<'a>(messages: &'a [Message<'a>]) -> Vec<Message<'a>> {
    let can_merge =
        |a: &Message, b: &Message| a.role == b.role && a.role != Role::Tool && a.calls.is_empty();
    messages
        .chunk_by(can_merge)
        .filter_map(|run| merge_messages(&Vec::from_iter(run)))
        .collect()
}

/// Merges the content of `messages` into one message, with the other fields of the last message.
pub fn merge_messages(messages: &[&Message]) -> Option<Message<'static>> {
    // A part with more members than `type` and `text` has metadata, such as `cache_control`.
    let is_text_only = |part: &Part| match part {
        Part::Text(block) => block.as_raw().iter_members().count() == 2,
        _ => false,
    };
    // A message may be most of the request, whose reservation covers only one additional copy.
    let content = if messages
        .iter()
        .flat_map(|message| message.content.as_parts())
        .all(is_text_only)
    {
        let texts = messages
            .iter()
            .flat_map(|message| message.content.iter_texts());
        Content::Text(Json::join_with_separator(r"\n\n", texts))
    } else {
        let mut parts = Vec::new();
        for message in messages {
            match &message.content {
                Content::Null => {}
                Content::Text(text) => parts.push(Part::from_text(text)),
                Content::Parts(source) => parts.extend(source.iter().map(Part::to_owned_part)),
            }
        }
        Content::Parts(parts)
    };
    let last_message = Message {
        content: Content::Null,
        ..messages.last()?.as_borrowed()
    };
    Some(Message {
        content,
        ..last_message.to_stored()
    })
}
