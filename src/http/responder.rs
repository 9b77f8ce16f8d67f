//! Sends a handler's response, streaming or non-streaming.

use super::errors;
use super::response_bytes::{Body, JSON, ResponseHead};
use super::server::chunks::{LAST_CHUNK, write_chunk};
use super::server::{Exchange, Incoming};
use crate::codec::json::Json;
use crate::util::error::Error;
use std::sync::Arc;
use tiny_http::Method;

pub struct Responder {
    exchange: Arc<Exchange>,
    headers: Vec<(&'static str, String)>,
    is_head_request: bool,
    status: u16,
    /// The error that was sent as the body or as the final stream event, retained for logging.
    pub error: Option<Error>,
}

impl Responder {
    pub fn new(request: &Incoming, request_id: &str) -> Responder {
        Responder {
            exchange: request.exchange.clone(),
            headers: vec![
                ("Server", "flybridge".into()),
                ("X-Request-Id", request_id.into()),
            ],
            is_head_request: request.method == Method::Head,
            status: 200,
            error: None,
        }
    }

    pub fn add_header(&mut self, name: &'static str, value: &str) {
        self.headers.push((name, value.into()));
    }

    pub fn send_response(&mut self, status: u16, mime: &str, body: &[u8]) {
        self.add_header("Content-Type", mime);
        self.send_body(status, body);
    }

    pub fn send_empty(&mut self, status: u16) {
        self.send_body(status, &[]);
    }

    pub fn send_json(&mut self, body: &Json) {
        self.send_response(200, JSON, body.as_text().as_bytes());
    }

    pub fn send_error(&mut self, status: u16, body: &Json, error: Error) {
        self.headers.extend(errors::get_retry_headers(&error));
        self.send_response(status, JSON, body.as_text().as_bytes());
        self.error = Some(error);
    }

    /// Prepares a stream without sending anything. Until the first write or ping, the stream can be
    /// replaced by an error response with its own HTTP status.
    ///
    /// `initial_events` is sent first, and `ping` is called after each idle heartbeat interval.
    pub fn prepare_stream(
        &self,
        mime: &str,
        initial_events: &str,
        ping: impl Fn() -> String + Send + 'static,
    ) -> ResponseStream {
        let mut headers = self.headers.clone();
        headers.push(("Content-Type", mime.into()));
        headers.push(("Cache-Control", "no-cache".into()));
        // Disables nginx's response buffering, which would delay events.
        headers.push(("X-Accel-Buffering", "no".into()));
        let head = ResponseHead {
            status: 200,
            headers,
            closes_connection: self.exchange.closes_connection(),
        };
        let body = if self.exchange.is_http_1_0 {
            Body::UntilClose
        } else {
            Body::Chunked
        };

        let stream = ResponseStream(self.exchange.clone());
        let mut preface = head.to_bytes(&body);
        let encode_frame = stream.get_frame_encoder();
        preface.extend(encode_frame(initial_events));
        self.exchange
            .prepare_stream(preface, Box::new(move || encode_frame(&ping())));
        stream
    }

    /// Returns the HTTP status for the log and the metrics. For a stream that ended in an error,
    /// returns the status of that error.
    pub fn get_final_status(&self) -> u16 {
        match &self.error {
            Some(error) if self.status == 200 => errors::get_status(error),
            _ => self.status,
        }
    }

    fn send_body(&mut self, status: u16, body: &[u8]) {
        self.status = status;
        let head = ResponseHead {
            status,
            headers: std::mem::take(&mut self.headers),
            closes_connection: self.exchange.closes_connection(),
        };
        let body = if self.is_head_request {
            Body::Omitted(body)
        } else {
            Body::Full(body)
        };
        self.exchange.write_final_bytes(&head.to_bytes(&body));
    }
}

/// A streaming response body. Writes block, so a slow client applies backpressure to the upstream
/// stream and buffers do not grow.
#[derive(Clone)]
pub struct ResponseStream(Arc<Exchange>);

impl ResponseStream {
    pub fn write(&self, text: &str) {
        self.0.write(&self.get_frame_encoder()(text));
    }

    pub fn finish(&self, text: &str) {
        let mut bytes = self.get_frame_encoder()(text);
        if !self.0.is_http_1_0 {
            bytes.extend_from_slice(LAST_CHUNK);
        }
        self.0.write_final_bytes(&bytes);
    }

    /// Discards the stream if no bytes have been sent. Returns true if it was discarded.
    pub fn try_discard(&self) -> bool {
        self.0.discard_stream()
    }

    fn get_frame_encoder(&self) -> fn(&str) -> Vec<u8> {
        if self.0.is_http_1_0 {
            |text| text.into()
        } else {
            encode_chunk
        }
    }
}

/// Encodes `text` as one chunk. Returns no bytes for empty `text`, because an empty chunk would
/// terminate the body.
fn encode_chunk(text: &str) -> Vec<u8> {
    let mut chunk = Vec::new();
    if !text.is_empty() {
        write_chunk(&mut chunk, text.as_bytes());
    }
    chunk
}
