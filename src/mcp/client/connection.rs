//! Multiplexes concurrent requests and responses over any transport.

use super::dispatcher::{Dispatcher, PendingRequest};
use super::slot::SlotEvent;
use super::transport::{OutgoingMessage, Transport};
use crate::codec::json::{Json, Object, Raw, ToJson};
use crate::codec::jsonrpc;
use crate::codec::jsonrpc::RpcResult;
use crate::mcp::headers;
use crate::mcp::headers::Headers;
use crate::mcp::version;
use crate::mcp::version::{CAPABILITIES_KEY, CLIENT_INFO_KEY, VERSION_KEY, Version};
use crate::memory::Reservation;
use crate::object;
use crate::tool::ProgressCallback;
use crate::tool::elicitation::ElicitationModes;
use crate::util::cancel::Cancel;
use crate::util::error::{Error, Result};
use crate::util::ids::Digest;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const NOTIFICATION_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Connection {
    pub transport: Box<dyn Transport>,
    pub dispatcher: Arc<Dispatcher>,
    /// `None` while `initialize` is in progress.
    pub version: Option<Version>,
    next_id: AtomicU64,
}

/// A request to a server. It has no id, so it can be resent with different `params`.
pub struct McpRequest<'a> {
    pub method: &'a str,
    pub params: Object<'a>,
    pub headers: Headers,
    pub on_progress: Option<ProgressCallback<'a>>,
    /// What a modern request declares.
    pub elicitation_modes: ElicitationModes,
    /// The accumulated memory reservation for the request's responses.
    pub memory: Reservation,
}

impl<'a> McpRequest<'a> {
    pub fn new(method: &'a str, params: Raw<'a>) -> McpRequest<'a> {
        McpRequest {
            method,
            params: Object::from_raw(params),
            headers: Headers::new(),
            on_progress: None,
            elicitation_modes: ElicitationModes::ALL,
            memory: Reservation::default(),
        }
    }
}

impl Connection {
    pub fn new(transport: Box<dyn Transport>, dispatcher: Arc<Dispatcher>) -> Connection {
        Connection {
            transport,
            dispatcher,
            version: None,
            next_id: AtomicU64::new(1),
        }
    }

    pub fn is_modern(&self) -> bool {
        self.version.is_some_and(Version::is_modern)
    }

    pub fn is_modern_http(&self) -> bool {
        self.is_modern() && self.transport.is_streamable_http()
    }

    /// Sends `request` once and waits for its response. The outer error is a transport error.
    pub fn send_request(&self, request: &McpRequest, cancel: &Cancel) -> Result<RpcResult> {
        let (message, pending) = self.prepare_request(request, None, cancel)?;
        let event = self
            .transport
            .send_and_read(message, cancel, &|| {
                pending.slot.forward_progress(request.on_progress);
            })
            .and_then(|()| {
                pending
                    .slot
                    .wait_for_event(cancel, &request.memory, request.on_progress)
            });
        match event
            .inspect_err(|error| self.handle_failure(pending.id, request.method, error, cancel))?
        {
            SlotEvent::Response(response) => Ok(response),
            SlotEvent::Question(_) | SlotEvent::Idle => {
                unreachable!("a request without a user receives no questions")
            }
        }
    }

    /// Encodes `request`, and registers it with the dispatcher.
    pub fn prepare_request(
        &self,
        request: &McpRequest,
        user: Option<Digest>,
        cancel: &Cancel,
    ) -> Result<(OutgoingMessage, PendingRequest)> {
        let id = self.next_id.fetch_add(1, Relaxed);
        let params = object! {"_meta": self.build_meta(id, request), ..request.params};
        let mut headers = request.headers.clone();
        if self.is_modern_http() {
            headers.extend(headers::build_standard_headers(
                request.method,
                params.as_raw(),
            ));
        }
        let message = OutgoingMessage {
            // A message may remain in the write queue after its request has ended.
            memory: Reservation::new(2 * params.as_text().len(), cancel)?,
            json: jsonrpc::build_request(id, request.method, params),
            request_id: Some(id),
            version: self.version,
            headers,
        };
        Ok((message, self.dispatcher.register_request(id, user)?))
    }

    /// Cleans up after the request `id` has ended with the transport `error`.
    pub fn handle_failure(&self, id: u64, method: &str, error: &Error, cancel: &Cancel) {
        if cancel.is_cancelled() && self.requires_cancel_notification(method) {
            self.send_cancellation(id, &error.message);
        } else if error.is_unsent() {
            // The server is unreachable or the session has expired. The supervisor reconnects.
            self.dispatcher.close(error.clone());
        }
    }

    pub fn send_cancellation(&self, id: u64, reason: &str) {
        let _ = self.send_notification(
            "notifications/cancelled",
            object! {"requestId": id, "reason": reason},
        );
    }

    pub fn send_notification(&self, method: &str, params: impl ToJson) -> Result<()> {
        let message =
            OutgoingMessage::new(jsonrpc::build_notification(method, params), self.version);
        self.transport.send(
            message,
            &self.dispatcher.cancel.with_timeout(NOTIFICATION_TIMEOUT),
        )
    }

    /// Closes the connection, and stops the server if it is a child process.
    pub fn close(&self) {
        self.dispatcher.close(Error::peer("the server was stopped"));
        self.transport.close();
    }

    fn build_meta(&self, id: u64, request: &McpRequest) -> Option<Json<'static>> {
        let mut meta = Object::default();
        if request.on_progress.is_some() {
            meta.set("progressToken", id);
        }
        if self.is_modern() {
            meta.set(VERSION_KEY, self.version);
            meta.set(
                CAPABILITIES_KEY,
                request.elicitation_modes.to_capabilities(),
            );
            meta.set(
                CLIENT_INFO_KEY,
                version::build_implementation_info("flybridge"),
            );
        }
        if meta.is_empty() {
            None
        } else {
            Some(Json::from_value(meta))
        }
    }

    /// A handshake request is never cancelled (MCP 2025-11-25, Cancellation). Over modern HTTP,
    /// closing the response stream signals cancellation (MCP 2026-07-28, Streamable HTTP,
    /// "Cancellation").
    fn requires_cancel_notification(&self, method: &str) -> bool {
        !matches!(method, "initialize" | "server/discover" | "ping") && !self.is_modern_http()
    }
}
