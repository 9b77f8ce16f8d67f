//! The deprecated HTTP+SSE transport. The client sends messages by POST, and receives all server
//! messages on one event stream. The session ends when that stream closes.
//!
//! MCP 2024-11-05, Transports, "HTTP with SSE".

use super::endpoint::{Endpoint, RESPONSE_TIMEOUT, build_status_error};
use super::{OutgoingMessage, Transport};
use crate::memory::Reservation;
use crate::memory::threads;
use crate::util::cancel::Cancel;
use crate::util::error::{Error, ErrorKind, Result};
use crate::util::sync::Monitor;
use crate::util::text;

use crate::mcp::client::dispatcher::Dispatcher;
use crate::mcp::headers::Headers;
use crate::mcp::message_reader::MessageReservation;

use crate::codec::json::Json;
use crate::codec::sse;
use crate::codec::sse::EventReader;
use crate::codec::url::Url;
use std::convert::Infallible;
use std::sync::Arc;
use ureq::http::{Method, StatusCode};

struct SseTransport {
    endpoint: Endpoint,
    dispatcher: Arc<Dispatcher>,
    /// The POST URL from the stream's first event, or the error that closed the stream before it.
    post_url: Monitor<Option<Result<Url>>>,
}

pub fn open_transport(
    endpoint: Endpoint,
    dispatcher: &Arc<Dispatcher>,
) -> Result<Box<dyn Transport>> {
    let transport = Arc::new(SseTransport {
        endpoint,
        dispatcher: dispatcher.clone(),
        post_url: Monitor::default(),
    });
    let reader = transport.clone();
    threads::spawn("mcp-sse", move || {
        let Err(error) = reader.read_stream();
        reader.dispatcher.close(error.clone());
        reader.post_url.update(|url| {
            url.get_or_insert(Err(error));
        });
    })?;
    Ok(Box::new(transport))
}

impl Transport for Arc<SseTransport> {
    fn send(&self, message: OutgoingMessage, cancel: &Cancel) -> Result<()> {
        self.post_message(&message.json, cancel)
    }
}

impl SseTransport {
    /// Reads events until the stream ends, and returns the cause as an error.
    fn read_stream(&self) -> Result<Infallible> {
        let url = &self.endpoint.remote.url;
        let cancel = &self.dispatcher.cancel;
        let mut response =
            self.endpoint
                .send_request(&Method::GET, url, Headers::new(), None, cancel)?;
        if !response.status.is_success() || !response.has_content_type(sse::MIME) {
            let status = response.status;
            return Err(response.with_error_body(|body| build_status_error(status, body)));
        }
        let mut events = EventReader::default();
        let mut reservation = MessageReservation::default();
        loop {
            let bytes = response.read_chunk()?;
            if bytes.is_empty() {
                return Err(Error::peer("the server closed its event stream"));
            }
            events.push_bytes(bytes, |name, data| {
                self.handle_event(name, data, &reservation.reserve_complete(data, cancel)?)
            })?;
            reservation.reserve_partial(events.count_buffered_bytes(), cancel)?;
        }
    }

    fn handle_event(&self, name: &str, data: &[u8], memory: &Reservation) -> Result<()> {
        if name == "endpoint" {
            let base = &self.endpoint.remote.url;
            let url = self
                .endpoint
                .resolve_same_origin_url(base, &text::decode_utf8_lossy(data))?;
            self.post_url.update(|post_url| *post_url = Some(Ok(url)));
            return Ok(());
        }
        for response in self.dispatcher.dispatch_bytes(data, memory, None) {
            self.post_message(
                &response,
                &self.dispatcher.cancel.with_timeout(RESPONSE_TIMEOUT),
            )?;
        }
        Ok(())
    }

    fn post_message(&self, message: &Json, cancel: &Cancel) -> Result<()> {
        let url = self.post_url.wait_for(cancel, |url| url.clone())??;
        let mut response = self.endpoint.send_request(
            &Method::POST,
            &url,
            Headers::new(),
            Some(message),
            cancel,
        )?;
        let status = response.status;
        if status.is_success() {
            response.drain();
            return Ok(());
        }
        let error = response.with_error_body(|body| build_status_error(status, body));
        Err(if status == StatusCode::NOT_FOUND {
            error.with_kind(ErrorKind::SessionExpired)
        } else {
            error
        })
    }
}
