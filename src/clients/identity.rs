//! Extracts the user id and the conversation id from client-specific headers and fields.

use super::headers::Headers;
use crate::codec::json::Raw;
use crate::types::UserClaims;
use crate::types::context::Caller;
use percent_encoding::percent_decode_str;

/// Headers that Open WebUI sends if `ENABLE_FORWARD_USER_INFO_HEADERS` is set.
const USER_HEADERS: [&str; 2] = ["x-openwebui-user-id", "x-openwebui-user-email"];

/// Headers that contain a conversation id, in order of precedence.
const CONVERSATION_HEADERS: [&str; 6] = [
    "x-openwebui-chat-id",
    "x-claude-code-session-id",
    // Codex.
    "thread-id",
    "session-id",
    "session_id",
    // opencode.
    "x-session-id",
];

/// The ids that Open WebUI sends for an unsaved conversation.
const NO_CONVERSATION: [&str; 2] = ["", "local"];

/// Sets the identity fields of `caller` from `headers` and `user`, the claims in the request body.
pub fn identify_caller(caller: &mut Caller, headers: Headers, user: &UserClaims) {
    let claims = USER_HEADERS.map(|name| headers(name).unwrap_or(""));
    caller.claims = format!("{}\n{}", claims.join("\n"), user.combined);
    let header_id = claims
        .into_iter()
        .find(|id| !id.is_empty())
        .map(String::from);
    let mut ids: Vec<_> = header_id
        .into_iter()
        .chain(user.ids.iter().map(|id| extract_stable_id(id)))
        .collect();
    ids.dedup();
    caller.user = ids.join("\n");
    let mut ids = CONVERSATION_HEADERS.iter().filter_map(|name| headers(name));
    caller.conversation = ids
        .find(|id| !NO_CONVERSATION.contains(id))
        .map(String::from);
    // The OpenAI and Anthropic SDKs send their retry count in this header.
    caller.is_retrying = headers("x-stainless-retry-count").is_some_and(|count| count != "0");
}

/// Returns the user's name for display, which Open WebUI sends percent-encoded.
pub fn get_user_name(headers: Headers) -> Option<String> {
    Some(
        percent_decode_str(headers("x-openwebui-user-name")?)
            .decode_utf8_lossy()
            .into(),
    )
}

/// Returns a user id that is stable across sessions. Claude Code's `id` is a JSON object that
/// includes the session id, so only its `device_id` is used.
fn extract_stable_id(id: &str) -> String {
    let device_id = Raw::parse_object(id)
        .ok()
        .and_then(|json| json.get("device_id").as_string());
    device_id.as_deref().unwrap_or(id).into()
}
