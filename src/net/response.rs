//! An HTTP response with a parsed head, and a body that can be buffered or streamed.

use super::buffers::grow_if_full;
use super::socket::SocketControl;
use crate::codec::json;
use crate::codec::url::Url;
use crate::memory::IncrementalReservation;
use crate::util::cancel::POLL_INTERVAL;
use crate::util::error::{Error, Result};
use std::io::{self, Read};
use std::time::Duration;
use ureq::BodyReader;
use ureq::http::{self, HeaderMap, StatusCode};

/// The size limit for an error response body. Some servers echo the entire request in it.
const MAX_ERROR_BODY_BYTES: usize = 1 << 20;

/// The time and size limits for draining a body in order to reuse the connection.
const DRAIN_TIMEOUT: Duration = POLL_INTERVAL;
const MAX_DRAIN_BYTES: u64 = 16 << 10;

pub struct HttpResponse {
    pub status: StatusCode,
    headers: HeaderMap,
    body: BodyReader<'static>,
    url: Url,
    control: SocketControl,
    /// The buffer of `read_chunk`. `filled` is the byte count of the last read.
    buffer: Vec<u8>,
    filled: usize,
}

impl HttpResponse {
    pub(super) fn new(
        response: http::Response<ureq::Body>,
        url: &Url,
        control: SocketControl,
    ) -> HttpResponse {
        let (head, body) = response.into_parts();
        HttpResponse {
            status: head.status,
            headers: head.headers,
            body: body.into_reader(),
            url: url.clone(),
            control,
            buffer: Vec::new(),
            filled: 0,
        }
    }

    pub fn get_header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn has_content_type(&self, mime: &str) -> bool {
        let content_type = self.get_header("content-type").unwrap_or("");
        content_type
            .get(..mime.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(mime))
    }

    /// Blocks until the next body chunk arrives. Returns an empty slice at EOF.
    pub fn read_chunk(&mut self) -> Result<&[u8]> {
        grow_if_full(&mut self.buffer, self.filled);
        match self.control.run_scoped(|| self.body.read(&mut self.buffer)) {
            Ok(count) => self.filled = count,
            Err(error) => return Err(self.control.convert_error(error.into(), &self.url)),
        }
        Ok(&self.buffer[..self.filled])
    }

    /// Reads the entire body, charging its memory to `reservation`. Fails if it exceeds
    /// `max_bytes`.
    pub fn read_all(
        &mut self,
        max_bytes: usize,
        reservation: &mut IncrementalReservation,
    ) -> Result<Vec<u8>> {
        let content_length = self
            .get_header("content-length")
            .and_then(|length| length.parse().ok());
        if content_length.is_some_and(|length| length > max_bytes) {
            return Err(Error::message_too_long(max_bytes));
        }
        let cancel = self.control.cancel.clone();
        // Reading one extra byte detects an oversized body, and otherwise lets ureq reach EOF.
        let bytes = reservation.read_to_end(
            content_length.unwrap_or(max_bytes) + 1,
            &cancel,
            |bytes, capacity| {
                let mut limited = (&mut self.body).take(capacity as u64);
                let read = self.control.run_scoped(|| limited.read_to_end(bytes));
                read.map_err(|error| self.control.convert_error(error.into(), &self.url))
            },
        )?;
        if bytes.len() > max_bytes {
            return Err(Error::message_too_long(max_bytes));
        }
        Ok(bytes)
    }

    /// Calls `read` with the error response body. Passes an empty string if the body cannot be
    /// read, since the status code is sufficient.
    pub fn with_error_body<T>(&mut self, read: impl FnOnce(&str) -> T) -> T {
        let mut reservation = IncrementalReservation::default();
        let body = self
            .read_all(MAX_ERROR_BODY_BYTES, &mut reservation)
            .unwrap_or_default();
        match reservation.ensure_reserved(
            4 * json::get_max_repaired_length(&body),
            &self.control.cancel,
        ) {
            Ok(()) => read(&json::repair_unicode(&body)),
            Err(_) => read(""),
        }
    }

    /// Reads and discards the remaining body. ureq reuses a connection only if its body was read to
    /// EOF.
    pub fn drain(mut self) {
        self.control.cancel = self.control.cancel.with_timeout(DRAIN_TIMEOUT);
        let mut rest = self.body.take(MAX_DRAIN_BYTES);
        let _ = self
            .control
            .run_scoped(|| io::copy(&mut rest, &mut io::sink()));
    }
}
