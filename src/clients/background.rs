//! Detects background requests, which an application sends to generate a title, tags or a summary.
//!
//! These requests quote the user's message, so a model with tools would execute it again.

use super::headers::{Headers, parse_codex_metadata};
use crate::types::{ChatRequest, Message, Role};

/// Number of leading characters of a message that are compared.
const PREFIX_CHARS: usize = 120;

/// Prefixes of the last user message or the system prompt that identify a background request.
const BACKGROUND_PREFIXES: [(Role, &str); 10] = [
    // Open WebUI: compaction, emoji generation, response merging and tool selection.
    (Role::User, "### Task:\nSummarize the conversation history"),
    (Role::User, "Your task is to reflect the speaker's"),
    (Role::User, "You have been provided with a set of responses"),
    (Role::System, "Available Tools: ["),
    (Role::System, "You are Open WebUI's private memory reviewer"),
    // LibreChat's three title prompts.
    (Role::User, "Provide a concise, 5-word-or-less title for"),
    (
        Role::User,
        "Analyze this conversation and provide:\n1. The detected language",
    ),
    (
        Role::User,
        "Please generate a concise title (max 40 characters)",
    ),
    // opencode.
    (Role::System, "You are a title generator"),
    (Role::System, "You are a context summarization agent"),
];

/// Claude Code appends this text to the last user message in a compaction request.
const CLAUDE_CODE_COMPACTION: &str = "CRITICAL: Respond with TEXT ONLY";

pub fn is_background(request: &ChatRequest, headers: Headers) -> bool {
    if let Some(kind) = parse_codex_metadata(headers)
        .get("request_kind")
        .as_string()
    {
        return kind != "turn";
    }
    let system = request
        .messages
        .first()
        .filter(|first| first.role == Role::System);
    let last_user_message = request
        .messages
        .iter()
        .rfind(|message| message.role == Role::User);
    if headers("user-agent").is_some_and(|name| name.starts_with("claude-cli/")) {
        // Claude Code sends client tools with every interactive turn.
        return request.tools.is_empty()
            || last_user_message
                .is_some_and(|message| message.get_text().contains(CLAUDE_CODE_COMPACTION));
    }
    system
        .into_iter()
        .chain(last_user_message)
        .any(has_background_prefix)
        || (!request.stream && last_user_message.is_some_and(is_open_webui_task))
}

fn has_background_prefix(message: &Message) -> bool {
    let message_start = message.get_text_prefix(PREFIX_CHARS);
    BACKGROUND_PREFIXES.iter().any(|(role, prefix)| {
        *role == message.role && message_start.trim_start().starts_with(prefix)
    })
}

/// Returns true if `message` is an Open WebUI prompt for a title, tags, follow-ups or search
/// queries. Its RAG prompt has the same prefix, but is an interactive request.
fn is_open_webui_task(message: &Message) -> bool {
    if !message
        .get_text_prefix(PREFIX_CHARS)
        .trim_start()
        .starts_with("### Task:")
    {
        return false;
    }
    let text = message.get_text();
    let before_documents = text.split("<context>").next().unwrap_or("");
    before_documents.contains("<chat_history>")
}
