//! Serves MCP on this process's stdin and stdout (MCP 2025-11-25, Transports, "stdio").
//!
//! One thread reads stdin and handles short requests inline. Each tool call runs on a separate
//! thread, so that the reader can still receive a cancellation.
//!
//! Invariant: only protocol messages are written to stdout.

use super::compat;
use super::dispatch;
use super::dispatch::{McpServer, Peer};
use crate::codec::json;
use crate::codec::json::{Json, Raw};
use crate::codec::jsonrpc;
use crate::codec::jsonrpc::{INTERNAL_ERROR, RpcError, RpcMessage, RpcRequest, RpcResult};
use crate::mcp::message_reader::{Line, read_lines};
use crate::mcp::version::Version;
use crate::memory::Reservation;
use crate::memory::threads;
use crate::tool::elicitation::ElicitationModes;
use crate::types::context::{Access, RequestContext};
use crate::util::cancel::Cancel;
use crate::util::sync::Monitor;

use std::collections::HashMap;
use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, Scope};
use std::time::Duration;

const MAX_RUNNING_REQUESTS: usize = 256;

/// The grace period for in-flight calls after stdin reaches EOF.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

/// The in-flight long-running requests, keyed by the JSON text of the request id.
type RunningRequests = Monitor<HashMap<String, Cancel>>;

/// Serves requests until stdin reaches EOF.
pub fn serve_stdio(server: &McpServer, access: Access) {
    let running = RunningRequests::default();
    thread::scope(|scope| {
        let mut session = Session {
            server,
            access,
            legacy_version: Version::NEWEST_LEGACY,
            running: &running,
        };
        let _ = read_lines(io::stdin().lock(), &Cancel::default(), |line| {
            match line {
                Line::Message(line, memory) => {
                    session.handle_line(&json::repair_unicode(line), memory, scope);
                }
                Line::Dropped {
                    id: Some(id),
                    error,
                } => {
                    let error = RpcError::new(INTERNAL_ERROR, error.to_string());
                    send_message(jsonrpc::build_error_response(
                        Json::from_value(id).as_raw(),
                        &error,
                    ));
                }
                Line::Dropped { id: None, error } => {
                    send_message(dispatch::build_parse_error(error));
                }
            }
            Ok(())
        });
        drop(running.wait_until(&Cancel::from_timeout(SHUTDOWN_TIMEOUT), HashMap::is_empty));
        for cancel in running.lock().values() {
            cancel.cancel();
        }
    });
}

#[derive(Clone, Copy)]
struct Session<'a> {
    server: &'a McpServer<'a>,
    access: Access,
    /// The revision negotiated by `initialize`.
    legacy_version: Version,
    running: &'a RunningRequests,
}

impl<'a> Session<'a> {
    fn handle_line(&mut self, line: &str, memory: Reservation, scope: &'a Scope<'a, '_>) {
        if line.trim().is_empty() {
            return;
        }
        let input = match Raw::parse(line) {
            Ok(input) => input,
            Err(error) => return send_message(dispatch::build_parse_error(error)),
        };
        let mut long_running_ids = Vec::new();
        for message in jsonrpc::parse_messages(input) {
            match message {
                RpcMessage::Request(request) if request.method == "initialize" => {
                    self.legacy_version = compat::negotiate_version(request.params);
                }
                RpcMessage::Request(request) if dispatch::is_long_running(&request) => {
                    long_running_ids.push(Json::from_value(request.id));
                }
                RpcMessage::Notification { method, params }
                    if method == "notifications/cancelled" =>
                {
                    if let Some(cancel) = self.running.lock().get(params.get("requestId").as_text())
                    {
                        cancel.cancel();
                    }
                }
                _ => {}
            }
        }
        if long_running_ids.is_empty() {
            self.handle_messages(input, &Cancel::default());
        } else {
            // After the line buffer is freed, only the message and its decoded arguments remain.
            memory.shrink_to(3 * line.len());
            self.spawn_handler_thread(Json::from_value(input), memory, &long_running_ids, scope);
        }
    }

    fn spawn_handler_thread(
        self,
        input: Json<'static>,
        memory: Reservation,
        ids: &[Json<'static>],
        scope: &'a Scope<'a, '_>,
    ) {
        let cancel = Cancel::default();
        let running_count = self.running.update(|running| {
            running.extend(ids.iter().map(|id| (id.as_text().into(), cancel.clone())));
            running.len()
        });
        let owned_ids = ids.to_vec();
        let task = move || {
            self.handle_messages(input.as_raw(), &cancel);
            self.unregister_requests(&owned_ids);
            drop(memory);
        };
        let has_started =
            running_count <= MAX_RUNNING_REQUESTS && threads::spawn_scoped(scope, task).is_ok();
        if !has_started {
            let error = RpcError::new(INTERNAL_ERROR, "too many concurrent tool calls");
            for id in ids {
                send_message(jsonrpc::build_error_response(id.as_raw(), &error));
            }
            self.unregister_requests(ids);
        }
    }

    fn unregister_requests(self, ids: &[Json]) {
        self.running.update(|running| {
            for id in ids {
                running.remove(id.as_text());
            }
        });
    }

    /// Handles one message or a batch, and sends the responses.
    fn handle_messages(self, input: Raw, cancel: &Cancel) {
        let mut responses = Vec::new();
        for message in jsonrpc::parse_messages(input) {
            match message {
                RpcMessage::Request(request) => {
                    let result = self.handle_request(&request, cancel);
                    // A cancelled request gets no response (MCP 2025-11-25, Cancellation).
                    if !cancel.is_cancelled() {
                        responses.push(jsonrpc::build_response(request.id, &result));
                    }
                }
                RpcMessage::Invalid { id } => {
                    responses.push(dispatch::build_invalid_request_error(id));
                }
                RpcMessage::Notification { .. } | RpcMessage::Response { .. } => {}
            }
        }
        if let Some(response) = jsonrpc::join_responses(input, responses) {
            send_message(response);
        }
    }

    fn handle_request(self, request: &RpcRequest, cancel: &Cancel) -> RpcResult {
        let peer = Peer {
            version: compat::detect_stdio_version(request, self.legacy_version)?,
            context: &RequestContext::new(request.id.as_text(), self.access, cancel.clone()),
            notify: Arc::new(send_message),
            legacy_modes: ElicitationModes::default(),
        };
        // A panic fails only this request, not the connection to the host.
        catch_unwind(AssertUnwindSafe(|| {
            self.server.handle_request(request, &peer)
        }))
        .unwrap_or_else(|_| Err(RpcError::new(INTERNAL_ERROR, "internal error; see the log")))
    }
}

fn send_message(message: Json) {
    let line = message.to_single_line() + "\n";
    // The error is ignored: a disconnected host has also closed stdin, which stops the server.
    let _ = io::stdout().lock().write_all(line.as_bytes());
}
