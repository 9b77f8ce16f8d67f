//! The latest turn that a local model has handled, whose prompt is presumably in its cache.

use crate::memory::CacheReservation;
use crate::types::{ClientTool, Message};
use crate::util::ids::Digest;

pub struct CachedTurn {
    /// The model's name in the bridge.
    pub route_name: String,
    /// `Caller::compute_user_digest`.
    pub user_digest: Digest,
    /// The bridge tools of the prompt, in order.
    pub tool_names: Vec<String>,
    /// `None` if the turn failed, or there is no memory for it.
    pub conversation: Option<CachedConversation>,
}

pub struct CachedConversation {
    /// `Caller::compute_digest`.
    pub caller_digest: Digest,
    /// The client's messages, followed by the response that it received.
    pub messages: Vec<Message<'static>>,
    pub client_tools: Vec<ClientTool>,
    /// The size of the last prompt and its response.
    pub token_count: usize,
    pub memory: CacheReservation,
}
