//! Detects whether a client agent is in a read-only mode or is a subagent.

use super::headers::{Headers, parse_codex_metadata};
use crate::types::{Message, Role};
use memchr::memmem::Finder;
use std::sync::LazyLock;

/// Mode markers in Claude Code, opencode and Codex prompts, each with true if the mode is
/// read-only.
const MODE_MARKERS: [(&str, bool); 7] = [
    ("Plan mode is active", true),
    ("Plan mode still active", true),
    ("Plan mode ACTIVE", true),
    ("<collaboration_mode># Plan Mode", true),
    ("## Exited Plan Mode", false),
    ("mode has changed from plan to build", false),
    ("<collaboration_mode># Collaboration Mode: Default", false),
];

/// Prefilter: every mode marker contains one of these substrings, so most messages need no
/// decoding.
static MODE_PREFILTERS: LazyLock<[Finder; 3]> =
    LazyLock::new(|| ["Plan mode", " Mode", "al mode"].map(Finder::new));

const SUBAGENT_HEADERS: [&str; 3] = [
    "x-claude-code-agent-id",
    "x-openai-subagent",
    "x-parent-session-id",
];

pub fn is_read_only(messages: &[Message], headers: Headers) -> bool {
    parse_codex_metadata(headers)
        .get("sandbox_mode")
        .equals_str("read-only")
        || messages.iter().rev().find_map(find_last_mode_marker) == Some(true)
}

pub fn is_subagent(headers: Headers) -> bool {
    SUBAGENT_HEADERS.iter().any(|name| headers(name).is_some())
}

/// Returns whether the last mode marker in `message` is read-only, or `None` if there is none.
/// Ignores tool results and assistant messages, because the client does not author them.
fn find_last_mode_marker(message: &Message) -> Option<bool> {
    if !matches!(message.role, Role::System | Role::User) {
        return None;
    }
    let matches_prefilter = |json: &str| {
        MODE_PREFILTERS
            .iter()
            .any(|finder| finder.find(json.as_bytes()).is_some())
    };
    if !message
        .content
        .iter_texts()
        .any(|text| matches_prefilter(text.as_text()))
    {
        return None;
    }
    let text = message.get_text();
    if message.role == Role::User && !text.contains("<system-reminder>") {
        return None;
    }
    // A file that the client has inlined may enable read-only mode, but must not disable it.
    let may_disable = !super::wrappers::has_retrieved_text(message);
    let matches = MODE_MARKERS
        .iter()
        .filter(|(_, is_read_only)| *is_read_only || may_disable)
        .filter_map(|(marker, is_read_only)| Some((text.rfind(marker)?, *is_read_only)));
    matches.max().map(|(_, is_read_only)| is_read_only)
}
