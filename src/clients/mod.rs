//! Client-specific heuristics that detect the caller's identity and the purpose of a request.
//!
//! No protocol specifies this behavior. It was recorded from the real applications, and `make apps`
//! tests against them.

mod background;
mod headers;
mod identity;
mod modes;
mod wrappers;

pub use identity::{get_user_name, identify_caller};
pub use wrappers::{extract_user_input, has_retrieved_text};

use crate::types::{ChatRequest, Role};
use headers::{Headers, parse_codex_metadata};

/// Prefix of the first line of Claude Code's system prompt. The line differs per conversation, so
/// it would invalidate the prompt cache.
const BILLING_LINE: &str = "x-anthropic-billing-header:";

/// Sets `request.purpose` from `headers` and the messages, and strips the billing line.
pub fn classify_request(request: &mut ChatRequest, headers: Headers) {
    request.purpose.is_background = background::is_background(request, headers);
    request.purpose.is_read_only = modes::is_read_only(&request.messages, headers);
    request.purpose.is_from_subagent = modes::is_subagent(headers);

    let first = &mut request.messages[0];
    if first.role == Role::System && first.get_text_prefix(BILLING_LINE.len()) == BILLING_LINE {
        let text = first.get_text().into_owned();
        first.set_text(text.split_once('\n').map_or("", |(_, rest)| rest));
    }
}

/// Returns true for Codex, which compacts its context only if the overflow error is a stream event.
pub fn requires_overflow_event(headers: Headers) -> bool {
    !parse_codex_metadata(headers).is_null()
}
