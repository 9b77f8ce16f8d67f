//! Records a turn of a local model for the next request, which may extend its prompt.

use crate::context::route::Route;
use crate::context::tool_set::ToolSet;
use crate::memory::CacheReservation;
use crate::provider::{CachedConversation, CachedTurn};
use crate::types::context::RequestContext;
use crate::types::{ChatRequest, CompletionMetadata, Message, Role};

/// `response` is the text that the client received and its metadata, or `None` if the turn failed.
pub fn build_cached_turn(
    route: &Route,
    request: &ChatRequest,
    context: &RequestContext,
    tool_set: &ToolSet,
    response: Option<(&str, &CompletionMetadata)>,
) -> CachedTurn {
    // Nothing can follow calls of client tools but their results.
    let response = response.filter(|(_, metadata)| metadata.calls.is_empty());
    let conversation = response.and_then(|(text, metadata)| {
        let tool_bytes = request
            .tools
            .iter()
            .map(|tool| tool.definition.as_text().len());
        let images = request.messages.iter().flat_map(Message::iter_images);
        let bytes = request
            .messages
            .iter()
            .map(Message::estimate_json_bytes)
            .chain(tool_bytes);
        let bytes = bytes
            .chain(images.map(|image| image.url.len()))
            .sum::<usize>()
            + text.len();
        let memory = CacheReservation::try_reserve(bytes)?;
        let response = Message {
            response_id: request.response_id.clone(),
            ..Message::from_text(Role::Assistant, text)
        };
        Some(CachedConversation {
            caller_digest: context.caller.compute_digest(),
            messages: request
                .messages
                .iter()
                .map(Message::to_stored)
                .chain([response])
                .collect(),
            client_tools: request.tools.clone(),
            token_count: metadata.get_usage_or_zero().total_tokens() as usize,
            memory,
        })
    });
    CachedTurn {
        route_name: route.name.clone(),
        user_digest: context.caller.compute_user_digest(),
        tool_names: tool_set.list_bridge_tool_names(),
        conversation,
    }
}
