//! The Streamable HTTP transport: one POST per message, with a JSON or event stream response. The
//! calling thread reads the response.
//!
//! MCP 2025-11-25, Transports, "Streamable HTTP". In 2026-07-28 it has no sessions, no GET stream
//! and no resumption.

use super::endpoint::{Endpoint, RESPONSE_TIMEOUT, build_status_error};
use super::{OutgoingMessage, Transport};
use crate::memory::Reservation;
use crate::util::cancel::Cancel;
use crate::util::error::{Error, ErrorKind, Result};

use crate::codec::json::{Json, Raw};
use crate::codec::jsonrpc::{INTERNAL_ERROR, RpcError};
use crate::codec::lines::MAX_MESSAGE_BYTES;
use crate::codec::sse;
use crate::codec::sse::EventReader;
use crate::mcp::client::dispatcher::Dispatcher;
use crate::mcp::headers::{Headers, SESSION_HEADER, VERSION_HEADER};
use crate::mcp::message_reader::MessageReservation;
use crate::mcp::version::Version;
use crate::net::HttpResponse;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use ureq::http::{Method, StatusCode};

/// The delay before reopening a stream, unless the server's `retry` field overrides it.
const LISTEN_RECONNECT_DELAY: Duration = Duration::from_secs(1);
const MIN_RECONNECT_DELAY: Duration = Duration::from_millis(250);

const END_SESSION_TIMEOUT: Duration = Duration::from_secs(1);

/// An unknown session should return 404, but some servers return 400 with one of these phrases.
const SESSION_PHRASES: [&str; 5] = [
    "session id",
    "session-id",
    "session not found",
    "invalid session",
    "session expired",
];

struct StreamableHttp {
    endpoint: Endpoint,
    dispatcher: Arc<Dispatcher>,
    session_id: OnceLock<String>,
}

/// The state of one event stream, preserved across reconnections.
struct Stream<'a> {
    events: EventReader,
    version: Option<Version>,
    cancel: &'a Cancel,
    /// The request whose response ends the stream. `None` for the stream of server-initiated
    /// messages.
    request_id: Option<u64>,
    on_event: &'a dyn Fn(),
}

pub fn open_transport(endpoint: Endpoint, dispatcher: &Arc<Dispatcher>) -> Box<dyn Transport> {
    Box::new(StreamableHttp {
        endpoint,
        dispatcher: dispatcher.clone(),
        session_id: OnceLock::new(),
    })
}

impl Transport for StreamableHttp {
    fn send(&self, message: OutgoingMessage, cancel: &Cancel) -> Result<()> {
        self.send_and_read(message, cancel, &|| {})
    }

    /// Implements "Sending Messages to the Server".
    fn send_and_read(
        &self,
        message: OutgoingMessage,
        cancel: &Cancel,
        on_event: &dyn Fn(),
    ) -> Result<()> {
        let OutgoingMessage {
            json,
            request_id,
            version,
            headers,
            memory: _memory,
        } = message;
        let mut response =
            self.send_request(&Method::POST, version, headers, Some(&json), cancel)?;
        if !response.status.is_success() {
            return self.handle_error_status(response, request_id);
        }
        // Only the `initialize` response starts a session. Some servers send an id on others too.
        if version.is_none()
            && let Some(session_id) = response.get_header(SESSION_HEADER)
        {
            self.session_id.get_or_init(|| session_id.into());
        }
        let Some(id) = request_id else {
            response.drain();
            return Ok(());
        };
        if response.has_content_type(sse::MIME) {
            return self.read_until_response(response, id, version, cancel, on_event);
        }
        let mut reservation = MessageReservation::default();
        let body = response.read_all(MAX_MESSAGE_BYTES, &mut reservation.0)?;
        self.dispatch_message(
            &body,
            &reservation.reserve_complete(&body, cancel)?,
            request_id,
            version,
            cancel,
        );
        // After a 202, a legacy server may respond on the stream that `listen` reads.
        let is_response_deferred =
            response.status == StatusCode::ACCEPTED && self.session_id.get().is_some();
        if self.dispatcher.is_pending(id) && !is_response_deferred {
            let message = "the server's answer is not an MCP reply; check its `url`";
            return Err(Error::new(ErrorKind::TransportMismatch, message));
        }
        Ok(())
    }

    fn is_streamable_http(&self) -> bool {
        true
    }

    /// Implements "Listening for Messages from the Server".
    fn read_notifications(&self, version: Version) {
        let mut stream = Stream {
            events: EventReader::default(),
            version: Some(version),
            cancel: &self.dispatcher.cancel,
            request_id: None,
            on_event: &|| {},
        };
        let mut has_been_open = false;
        loop {
            let opened = self.open_stream(&mut stream);
            self.dispatcher
                .events
                .update(|events| events.has_tried_listening = true);
            match opened {
                Ok(mut response) => {
                    // A change notification may have been missed while the stream was disconnected.
                    if has_been_open {
                        self.dispatcher.mark_tools_changed();
                    }
                    has_been_open = true;
                    let _ = self.read_events(&mut response, &mut stream);
                }
                // The stream is optional.
                Err(_) if !has_been_open => return,
                Err(error) if error.is_unsent() => return self.dispatcher.close(error),
                Err(_) => {}
            }
            let delay = stream.events.retry.unwrap_or(LISTEN_RECONNECT_DELAY);
            if stream.cancel.sleep(delay.max(MIN_RECONNECT_DELAY)).is_err() {
                return;
            }
        }
    }

    /// Terminates the session ("Session Management").
    fn close(&self) {
        if self.session_id.get().is_some() {
            let timeout = Cancel::from_timeout(END_SESSION_TIMEOUT);
            let _ = self.send_request(&Method::DELETE, None, Headers::new(), None, &timeout);
        }
    }
}

impl StreamableHttp {
    fn send_request(
        &self,
        method: &Method,
        version: Option<Version>,
        mut headers: Headers,
        body: Option<&Json>,
        cancel: &Cancel,
    ) -> Result<HttpResponse> {
        if let Some(version) = version {
            headers.push((VERSION_HEADER.into(), version.as_str().into()));
        }
        if let Some(session_id) = self.session_id.get() {
            headers.push((SESSION_HEADER.into(), session_id.clone()));
        }
        self.endpoint
            .send_request(method, &self.endpoint.remote.url, headers, body, cancel)
    }

    /// A modern server sends JSON-RPC errors in the body of a 4xx response, sometimes without the
    /// request id. Delivers such errors to `request_id`, and returns any other as a transport
    /// error.
    fn handle_error_status(
        &self,
        mut response: HttpResponse,
        request_id: Option<u64>,
    ) -> Result<()> {
        let status = response.status;
        response.with_error_body(|body| self.handle_error_body(status, body, request_id))
    }

    fn handle_error_body(
        &self,
        status: StatusCode,
        body: &str,
        request_id: Option<u64>,
    ) -> Result<()> {
        let rpc_error = Raw::parse(body).map_or(Raw::NULL, |body| body.get("error"));
        let code = rpc_error.get("code").as_number::<i64>();

        // `SessionExpired` causes a retry, so a tool failure must never be classified as an expired
        // session.
        let is_session_error = match status {
            StatusCode::NOT_FOUND => true,
            StatusCode::BAD_REQUEST => {
                let text = body.to_lowercase();
                SESSION_PHRASES.iter().any(|phrase| text.contains(phrase))
            }
            _ => false,
        };
        if is_session_error && self.session_id.get().is_some() && code != Some(INTERNAL_ERROR) {
            return Err(Error::new(
                ErrorKind::SessionExpired,
                "the server has ended our session",
            ));
        }

        let error = build_status_error(status, body);
        match request_id {
            Some(id) if code.is_some() && error.kind != ErrorKind::McpKeyRejected => {
                self.dispatcher
                    .deliver_response(id, Err(RpcError::from_raw(rpc_error)));
                Ok(())
            }
            _ => Err(error),
        }
    }

    /// Reads events until request `id` has a response. Resumes the stream if a legacy server closes
    /// it early ("Resumability and Redelivery").
    fn read_until_response(
        &self,
        mut response: HttpResponse,
        id: u64,
        version: Option<Version>,
        cancel: &Cancel,
        on_event: &dyn Fn(),
    ) -> Result<()> {
        let mut stream = Stream {
            events: EventReader::default(),
            version,
            cancel,
            request_id: Some(id),
            on_event,
        };
        loop {
            let read_result = self.read_events(&mut response, &mut stream);
            if !self.dispatcher.is_pending(id) {
                response.drain();
                return Ok(());
            }
            // Resuming would redeliver a message that exceeded the size limit or memory budget.
            let is_too_large = |error: &Error| {
                error.is_resource_exhaustion() || error.kind == ErrorKind::MessageTooLong
            };
            if stream.events.last_id.is_none()
                || version.is_some_and(Version::is_modern)
                || read_result.as_ref().is_err_and(is_too_large)
            {
                read_result?;
                return Err(Error::peer(
                    "the server closed the connection before it replied",
                ));
            }
            cancel.sleep(stream.events.retry.unwrap_or(MIN_RECONNECT_DELAY))?;
            response = self.open_stream(&mut stream).map_err(Error::mark_as_sent)?;
        }
    }

    /// Opens `stream` with a GET request, resuming after its last event id if it has one.
    fn open_stream(&self, stream: &mut Stream) -> Result<HttpResponse> {
        stream.events.discard_partial_event();
        let mut headers = Headers::new();
        if let Some(last_id) = &stream.events.last_id {
            headers.push(("last-event-id".into(), last_id.clone()));
        }
        let response =
            self.send_request(&Method::GET, stream.version, headers, None, stream.cancel)?;
        if response.status.is_success() && response.has_content_type(sse::MIME) {
            return Ok(response);
        }
        self.handle_error_status(response, None)?;
        Err(Error::peer("the server offers no stream"))
    }

    /// Reads events until the connection closes or the stream's request has a response.
    fn read_events(&self, response: &mut HttpResponse, stream: &mut Stream) -> Result<()> {
        let mut reservation = MessageReservation::default();
        while stream
            .request_id
            .is_none_or(|id| self.dispatcher.is_pending(id))
        {
            let bytes = response.read_chunk()?;
            if bytes.is_empty() {
                break;
            }
            stream.events.push_bytes(bytes, |name, data| {
                if name == "endpoint" {
                    return Err(Error::new(
                        ErrorKind::TransportMismatch,
                        "the server speaks HTTP+SSE",
                    ));
                }
                let memory = reservation.reserve_complete(data, stream.cancel)?;
                self.dispatch_message(
                    data,
                    &memory,
                    stream.request_id,
                    stream.version,
                    stream.cancel,
                );
                (stream.on_event)();
                Ok(())
            })?;
            reservation.reserve_partial(stream.events.count_buffered_bytes(), stream.cancel)?;
        }
        Ok(())
    }

    fn dispatch_message(
        &self,
        message: &[u8],
        memory: &Reservation,
        stream_id: Option<u64>,
        version: Option<Version>,
        cancel: &Cancel,
    ) {
        for response in self.dispatcher.dispatch_bytes(message, memory, stream_id) {
            let timeout = cancel.with_timeout(RESPONSE_TIMEOUT);
            let _ = self.send(OutgoingMessage::new(response, version), &timeout);
        }
    }
}
