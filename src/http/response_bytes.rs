//! Serializes HTTP responses.

use super::errors;
use crate::util::error::Error;
use std::fmt::Write;
use std::time::SystemTime;
use tiny_http::StatusCode;

pub const JSON: &str = "application/json";

const NO_CONTENT: u16 = 204;

pub struct ResponseHead {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub closes_connection: bool,
}

pub enum Body<'a> {
    Full(&'a [u8]),
    /// For a `HEAD` request: `Content-Length` is sent, but the body is not.
    Omitted(&'a [u8]),
    /// The body is streamed with chunked transfer encoding.
    Chunked,
    /// The body is streamed unframed until the connection closes. HTTP/1.0 has no chunked encoding.
    UntilClose,
}

impl ResponseHead {
    pub fn to_bytes(&self, body: &Body) -> Vec<u8> {
        let content = if let Body::Full(content) = *body {
            content
        } else {
            &[]
        };
        let mut head = String::with_capacity(content.len() + 320);
        let reason = StatusCode(self.status).default_reason_phrase();
        let date = httpdate::HttpDate::from(SystemTime::now());
        // Writing to a `String` cannot fail.
        let _ = write!(
            head,
            "HTTP/1.1 {} {reason}\r\nDate: {date}\r\n",
            self.status
        );
        // A header value may come from a peer, so drop any value that could inject a header line.
        let is_printable = |value: &str| value.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        for (name, value) in self.headers.iter().filter(|(_, value)| is_printable(value)) {
            head.extend([name, ": ", value, "\r\n"]);
        }
        if self.closes_connection {
            head += "Connection: close\r\n";
        }
        match body {
            Body::Full(content) | Body::Omitted(content) if self.status != NO_CONTENT => {
                let _ = write!(head, "Content-Length: {}\r\n", content.len());
            }
            Body::Chunked => head += "Transfer-Encoding: chunked\r\n",
            _ => {}
        }
        head += "\r\n";
        let mut bytes = head.into_bytes();
        bytes.extend_from_slice(content);
        bytes
    }
}

/// Serializes the error response for a request that is rejected before it reaches a handler.
pub fn encode_rejection(error: &Error) -> Vec<u8> {
    let mut head = ResponseHead {
        status: errors::get_status(error),
        headers: errors::get_retry_headers(error),
        closes_connection: true,
    };
    head.headers.push(("Content-Type", JSON.into()));
    head.to_bytes(&Body::Full(
        errors::build_openai_body(error).as_text().as_bytes(),
    ))
}
