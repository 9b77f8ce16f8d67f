//! Runs a background request without displacing the conversation in a local model's prompt cache.
//!
//! A server with one slot keeps only what a new prompt shares with the previous one. So a request
//! for a title is appended to the conversation that it is about, with calls forbidden.
//!
//! Invariant: a request is appended only to a conversation that it names by id, or quotes.

use super::fallback::Models;
use super::turn::run_turn;
use crate::clients;
use crate::context::route::Route;
use crate::context::token_estimate::estimate_tokens;
use crate::context::tool_history::ToolHistory;
use crate::provider::{CachedConversation, ModelSession};
use crate::types::context::RequestContext;
use crate::types::{ChatRequest, CompletionMetadata, Message, Purpose, Role, Sink, ToolChoice};
use crate::util::error::Result;

/// Without a conversation id, a request must quote this many of the latest messages.
const QUOTED_MESSAGE_COUNT: usize = 4;

/// Shorter messages could also occur in another conversation.
const MIN_QUOTED_BYTES: usize = 160;

/// Context tokens that must remain for the response.
const RESPONSE_TOKENS: usize = 1024;

pub fn run_background_turn(
    route: &Route,
    models: Models,
    request: &ChatRequest,
    context: &RequestContext,
    sink: &mut dyn Sink,
) -> Result<CompletionMetadata> {
    let cached_turn = models.current.find_cached_turn(&route.name, context);
    let conversation = cached_turn
        .as_ref()
        .and_then(|turn| turn.conversation.as_ref());
    let prefix_length = conversation
        .filter(|_| !request.tool_choice.is_forced())
        .and_then(|conversation| {
            choose_prefix(route, &models.current, conversation, request, context)
        });
    let Some((conversation, prefix_length)) = conversation.zip(prefix_length) else {
        return run_turn(&route.without_tools(), models, request, context, sink);
    };
    let messages = conversation.messages[..prefix_length]
        .iter()
        .chain(&request.messages);
    let extended = ChatRequest {
        model: request.model.clone(),
        messages: messages.map(Message::as_borrowed).collect(),
        tools: conversation.client_tools.clone(),
        ignored_tools: request.ignored_tools.clone(),
        tool_choice: ToolChoice::None,
        response_format: request
            .response_format
            .as_ref()
            .map(|format| format.as_raw().into()),
        purpose: Purpose {
            is_background: true,
            ..Purpose::default()
        },
        params: request.params.as_borrowed(),
        stream: request.stream,
        has_client_params: request.has_client_params,
        forbids_storage: request.forbids_storage,
        ..ChatRequest::default()
    };
    run_turn(route, models, &extended, context, sink)
}

/// Returns how many messages of `conversation` are to precede those of `request`, or `None` if the
/// two prompts can share nothing.
fn choose_prefix(
    route: &Route,
    model: &ModelSession,
    conversation: &CachedConversation,
    request: &ChatRequest,
    context: &RequestContext,
) -> Option<usize> {
    let messages = &conversation.messages;
    let is_same_caller = conversation.caller_digest == context.caller.compute_digest();
    let [
        task @ Message {
            role: Role::User, ..
        },
    ] = &request.messages[..]
    else {
        // A compaction request repeats the conversation by itself. Any other request with a system
        // prompt may be a safety check, which must not read the conversation's tool results.
        return (is_same_caller && request.messages.first() == messages.first()).then_some(0);
    };
    if !request.tools.is_empty() {
        return None;
    }
    let tokens =
        conversation.token_count + estimate_tokens(&request.messages, &[]) + RESPONSE_TOKENS;
    let is_about_conversation = || {
        context.caller.conversation.is_some()
            || (is_quoted_in(messages, &task.get_text())
                && !ToolHistory::new(route, messages, context)
                    .is_response_ambiguous(messages.len() - 1))
    };
    if is_same_caller
        && model
            .get_context_length(&context.cancel)
            .is_none_or(|length| tokens <= length)
        && is_about_conversation()
    {
        return Some(messages.len());
    }
    // The tool list alone stays cached if no system prompt of the client precedes it.
    (messages[0].role != Role::System).then_some(0)
}

/// Returns true if `task` quotes enough of `messages` to tell them from another conversation.
fn is_quoted_in(messages: &[Message], task: &str) -> bool {
    let normalize = |text: &str| String::from_iter(text.split_whitespace()).to_lowercase();
    let mut texts = messages
        .iter()
        .rev()
        .filter_map(|message| match message.role {
            Role::User => Some(("user:", normalize(&clients::extract_user_input(message)))),
            Role::Assistant => Some(("assistant:", normalize(&message.get_text()))),
            _ => None,
        });
    let latest = Vec::from_iter(texts.by_ref().take(QUOTED_MESSAGE_COUNT));
    let task = normalize(task);
    if latest.iter().map(|(_, text)| text.len()).sum::<usize>() >= MIN_QUOTED_BYTES {
        return latest.iter().all(|(_, text)| task.contains(text));
    }
    // A short conversation must be quoted exactly, in Open WebUI's format. What an attachment shows
    // is not in the quotation.
    let history = String::from_iter(latest.iter().rev().flat_map(|(label, text)| [*label, text]));
    texts.next().is_none()
        && !messages
            .iter()
            .any(|message| message.content.has_attachment())
        && ["</chat_history>", "user:"]
            .iter()
            .any(|end| task.contains(&format!("<chat_history>{history}{end}")))
}
