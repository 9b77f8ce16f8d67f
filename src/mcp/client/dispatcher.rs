//! Dispatches incoming messages from one MCP server: responses to their pending requests, and
//! server events to the supervisor.

use super::questions::UnassignedQuestions;
use super::salvage::recover_message;
use super::slot::Slot;
use crate::codec::json;
use crate::codec::json::{Json, Raw};
use crate::codec::jsonrpc;
use crate::codec::jsonrpc::{METHOD_NOT_FOUND, RpcError, RpcMessage, RpcResult};
use crate::log;
use crate::mcp::message_reader::find_id;
use crate::memory::Reservation;
use crate::tool::elicitation::Action;
use crate::util::cancel::Cancel;
use crate::util::error::{Error, ErrorKind, Result};
use crate::util::ids::Digest;
use crate::util::redaction;
use crate::util::sync::{Monitor, lock};
use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

/// Progress notifications larger than this are dropped.
const MAX_PROGRESS_BYTES: usize = 4 << 10;

#[derive(Default)]
pub struct Dispatcher {
    /// The pending requests, keyed by id.
    slots: Mutex<BTreeMap<u64, Arc<Slot>>>,
    questions: UnassignedQuestions,
    pub events: Monitor<ServerEvents>,
    /// Cancelled when the connection closes. The connection's threads stop on this token.
    pub cancel: Cancel,
    received_count: AtomicU64,
}

#[derive(Default)]
pub struct ServerEvents {
    /// The error that closed the connection, or `None` while it is open.
    pub close_reason: Option<Error>,
    pub tools_changed: bool,
    /// True if a call has timed out or could not connect, so the server may be down.
    pub needs_health_check: bool,
    /// True after the first attempt to open the event stream of a legacy HTTP server.
    pub has_tried_listening: bool,
}

/// A handle to a request's slot. After it is dropped, a late response is discarded.
pub struct PendingRequest {
    dispatcher: Arc<Dispatcher>,
    pub id: u64,
    pub slot: Arc<Slot>,
}

impl Dispatcher {
    /// Registers request `id`. Call this before sending, since the response may arrive immediately.
    /// Only a request with a `user` receives questions.
    pub fn register_request(
        self: &Arc<Dispatcher>,
        id: u64,
        user: Option<Digest>,
    ) -> Result<PendingRequest> {
        let slot = Arc::new(Slot {
            user,
            ..Slot::default()
        });
        lock(&self.slots).insert(id, slot.clone());
        let pending = PendingRequest {
            dispatcher: self.clone(),
            id,
            slot,
        };
        // Checked after insertion, so that a concurrent `close` is observed here or finds the slot.
        match self.get_close_reason() {
            Some(reason) => Err(reason.with_kind(ErrorKind::Unreachable)),
            None => Ok(pending),
        }
    }

    /// Returns true if request `id` is still registered and has not received a response.
    pub fn is_pending(&self, id: u64) -> bool {
        self.get_slot(id)
            .is_some_and(|slot| !matches!(slot.state.lock().response, Some(Ok(_))))
    }

    /// Dispatches a message or a batch from the server. Returns the responses to any requests in
    /// it. `stream_id` is the id of the request whose HTTP response contained `bytes`.
    pub fn dispatch_bytes(
        &self,
        bytes: &[u8],
        memory: &Reservation,
        stream_id: Option<u64>,
    ) -> Vec<Json<'static>> {
        let text = json::repair_unicode(bytes);
        if let Ok(input) = Raw::parse(&text) {
            return self.dispatch_json(input, memory, stream_id);
        }
        if let Some(recovered) = recover_message(&text) {
            return self.dispatch_json(recovered.as_raw(), memory, stream_id);
        }
        // Many servers print banners and logs to stdout.
        let start = redaction::redact_and_truncate(&text, 200);
        log!(
            Debug,
            "an MCP server sent a message that is not valid JSON: {start}"
        );
        let is_response =
            text.starts_with('{') && text.contains("\"jsonrpc\"") && !text.contains("\"method\"");
        if let Some(id) = find_id(&text, &text).filter(|_| is_response) {
            self.fail_request(
                id,
                Error::peer("the server's reply is not valid JSON")
                    .with_hint("see it with LOG_LEVEL=debug"),
            );
        }
        Vec::new()
    }

    /// Returns the number of messages received.
    pub fn received_count(&self) -> u64 {
        self.received_count.load(Relaxed)
    }

    fn dispatch_json(
        &self,
        input: Raw,
        memory: &Reservation,
        stream_id: Option<u64>,
    ) -> Vec<Json<'static>> {
        self.received_count.fetch_add(1, Relaxed);
        let mut responses = Vec::new();
        for message in jsonrpc::parse_messages(input) {
            match message {
                RpcMessage::Response { id, result } => {
                    if let Some(slot) = parse_id(id).and_then(|id| self.get_slot(id)) {
                        slot.state.lock().memory.merge_from(memory.take());
                    }
                    self.deliver_by_raw_id(id, result.map(Json::from_value));
                }
                RpcMessage::Invalid { id } => {
                    let error = RpcError::new(0, "the reply has neither a result nor an error");
                    self.deliver_by_raw_id(id, Err(error));
                }
                RpcMessage::Notification { method, params } => {
                    self.handle_notification(&method, params);
                }
                RpcMessage::Request(request) if request.method == "elicitation/create" => {
                    if !self
                        .questions
                        .add_question(&request, stream_id, &self.slots)
                    {
                        responses.push(jsonrpc::build_response(
                            request.id,
                            &Ok(Action::Cancel.to_result()),
                        ));
                    }
                }
                RpcMessage::Request(request) => {
                    responses.push(jsonrpc::build_response(
                        request.id,
                        &handle_server_request(&request.method),
                    ));
                }
            }
        }
        responses
    }

    pub fn deliver_response(&self, id: u64, result: RpcResult) {
        if let Some(slot) = self.get_slot(id) {
            slot.state
                .update(|pending| pending.response = Some(Ok(result)));
        }
    }

    /// Fails request `id` with `error`, for a response that could not be read or parsed.
    pub fn fail_request(&self, id: u64, error: Error) {
        if let Some(slot) = self.get_slot(id) {
            slot.state
                .update(|pending| pending.response = Some(Err(error)));
        }
    }

    pub fn assign_questions(&self) {
        self.questions.assign_to_calls(&self.slots);
    }

    pub fn mark_tools_changed(&self) {
        self.events.update(|events| events.tools_changed = true);
    }

    pub fn get_close_reason(&self) -> Option<Error> {
        self.events.lock().close_reason.clone()
    }

    pub fn is_closed(&self) -> bool {
        self.events.lock().close_reason.is_some()
    }

    /// Fails every pending request with `reason`. A request that is reading its own HTTP response
    /// continues, since its result may still arrive. Repeated calls retain the first `reason`.
    pub fn close(&self, reason: Error) {
        // Pending requests were already sent, so the error kind must not classify them as unsent.
        let reason = reason.with_kind(ErrorKind::PeerFailed);
        let reason = self
            .events
            .update(|events| events.close_reason.get_or_insert(reason).clone());
        self.cancel.cancel();
        for slot in lock(&self.slots).values() {
            slot.state.update(|pending| {
                pending.response.get_or_insert(Err(reason.clone()));
            });
        }
    }

    fn deliver_by_raw_id(&self, id: Raw, result: RpcResult) {
        if let Some(id) = parse_id(id) {
            self.deliver_response(id, result);
        }
    }

    fn handle_notification(&self, method: &str, params: Raw) {
        match method {
            // The resource tools are exposed only if the server has resources.
            "notifications/tools/list_changed" | "notifications/resources/list_changed" => {
                self.mark_tools_changed();
            }
            "notifications/progress" if params.as_text().len() <= MAX_PROGRESS_BYTES => {
                // The progress token is the request id.
                if let Some(slot) =
                    parse_id(params.get("progressToken")).and_then(|id| self.get_slot(id))
                {
                    slot.enqueue_progress(params);
                }
            }
            _ => log!(Debug, "an MCP server sent {method}: {}", params.as_text()),
        }
    }

    fn get_slot(&self, id: u64) -> Option<Arc<Slot>> {
        lock(&self.slots).get(&id).cloned()
    }
}

/// Parses a request id. The client sends numbers, but some servers echo them as strings.
fn parse_id(id: Raw) -> Option<u64> {
    id.as_text().trim_matches('"').parse().ok()
}

/// Handles a request from the server that needs no user.
fn handle_server_request(method: &str) -> RpcResult {
    match method {
        "ping" => Ok(Raw::EMPTY_OBJECT.into()),
        _ => Err(RpcError::new(
            METHOD_NOT_FOUND,
            format!("flybridge does not support the method {method}"),
        )),
    }
}

impl Drop for PendingRequest {
    fn drop(&mut self) {
        self.dispatcher.questions.record_end(&self.slot);
        lock(&self.dispatcher.slots).remove(&self.id);
        self.dispatcher.assign_questions();
    }
}
