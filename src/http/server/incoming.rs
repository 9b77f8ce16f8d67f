//! The incoming request that is passed to a handler.

use super::body::BodyDecoder;
use super::exchange::Exchange;
use super::head::{BodyLength, MAX_BODY_BYTES};
use super::input::{BodyRateMonitor, Input};
use super::parser::ParsedRequest;
use crate::memory::IncrementalReservation;
use crate::util::error::{Error, ErrorKind, Result};
use std::sync::Arc;
use tiny_http::{Header, Method};

/// An HTTP request with an unread body. Dropping it ends the exchange.
pub struct Incoming<'a> {
    pub method: Method,
    pub url: String,
    pub exchange: Arc<Exchange>,
    headers: Vec<Header>,
    input: &'a mut Input,
}

impl<'a> Incoming<'a> {
    pub(super) fn new(
        parsed: ParsedRequest,
        exchange: Arc<Exchange>,
        input: &'a mut Input,
    ) -> Incoming<'a> {
        let ParsedRequest {
            method,
            url,
            headers,
        } = parsed;
        Incoming {
            method,
            url,
            exchange,
            headers,
            input,
        }
    }

    pub fn get_header(&self, name: &str) -> Option<&str> {
        let is_named = |header: &&Header| header.field.as_str().as_str().eq_ignore_ascii_case(name);
        Some(self.headers.iter().find(is_named)?.value.as_str())
    }

    /// Returns the scheme that the client used, which a reverse proxy may report.
    pub fn get_scheme(&self) -> &'static str {
        if self.exchange.is_tls() || self.get_header("x-forwarded-proto") == Some("https") {
            "https"
        } else {
            "http"
        }
    }

    /// Returns the bridge's origin as the client names it, or an empty string without a `Host`.
    pub fn get_origin(&self) -> String {
        self.get_header("host")
            .map_or_default(|host| [self.get_scheme(), "://", host].concat())
    }

    pub fn get_content_length(&self) -> Option<usize> {
        match self.exchange.body_length {
            BodyLength::Fixed(length) => Some(length),
            BodyLength::Chunked => None,
        }
    }

    /// Reads the body, growing `reservation` as bytes arrive. Must be called at most once.
    pub fn read_body(&mut self, reservation: &mut IncrementalReservation) -> Result<Vec<u8>> {
        self.exchange.send_continue();
        // The decoder rejects a chunked body that exceeds `MAX_BODY_BYTES`.
        let max_bytes = self.get_content_length().unwrap_or(MAX_BODY_BYTES + 1);
        let mut body = BodyDecoder::new(self.exchange.body_length);
        let mut rate_monitor = BodyRateMonitor::default();
        let content =
            reservation.read_to_end(max_bytes, &self.exchange.cancel, |content, capacity| {
                let initial_length = content.len();
                self.input.read_body(
                    &mut body,
                    &mut rate_monitor,
                    content,
                    initial_length + capacity,
                )?;
                Ok(content.len() - initial_length)
            })?;
        self.exchange.mark_body_read();
        Ok(content)
    }
}

impl Drop for Incoming<'_> {
    fn drop(&mut self) {
        // An incomplete response means that the handler panicked.
        if !self.exchange.is_response_complete() {
            let error = Error::new(ErrorKind::Internal, "internal error; see the bridge's log");
            self.exchange.abort_response(&error);
        }
    }
}
