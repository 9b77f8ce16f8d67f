//! Reads request heads and bodies from a client socket, and enforces read timeouts.

use super::body::BodyDecoder;
use super::exchange::is_retryable;
use super::head::RequestHead;
use super::socket::Socket;
use crate::memory::Reservation;
use crate::util::clock::Instant;
use crate::util::error::{Error, ErrorKind, Result};
use std::sync::Arc;
use std::time::Duration;

/// Maximum idle time between two requests on a connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// Timeout for a complete request head, and for each gap between reads of a body.
const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// After this period, a body must sustain `MIN_BODY_BYTES_PER_SECOND`. This mitigates Slowloris.
const BODY_GRACE_PERIOD: Duration = Duration::from_secs(20);
const MIN_BODY_BYTES_PER_SECOND: usize = 16 << 10;

/// How long to discard input after an early response. Closing immediately would reset the
/// connection before the client has read the response.
const LINGER_TIMEOUT: Duration = Duration::from_secs(3);

const SMALL_READ_BYTES: usize = 2 << 10;
const CHUNKED_READ_BYTES: usize = 16 << 10;

pub struct Input {
    socket: Arc<Socket>,
    /// Bytes that have been read from `socket` but not yet consumed.
    buffer: Vec<u8>,
    is_eof: bool,
}

/// Tracks the transfer rate of a request body. Counts only time spent in socket reads, and excludes
/// time that the handler spends waiting for memory.
#[derive(Default)]
pub struct BodyRateMonitor {
    total_read_time: Duration,
    idle_time: Duration,
    bytes: usize,
}

impl Input {
    pub fn new(socket: Arc<Socket>) -> Input {
        Input {
            socket,
            buffer: Vec::new(),
            is_eof: false,
        }
    }

    /// Reads the next request head. Returns `None` on disconnect or after `IDLE_TIMEOUT`.
    pub fn read_head(&mut self, memory: &Reservation) -> Result<Option<RequestHead>> {
        let idle_since = Instant::now();
        let mut first_byte_time = None;
        loop {
            // Some clients send a line break after a body (RFC 9112, section 2.2).
            if matches!(&self.buffer[..], b"\r\n" | b"\n") {
                self.buffer.clear();
            }
            if self.buffer.is_empty() {
                // A handshake has the same time as a head.
                let timeout = if self.socket.is_handshaking() {
                    READ_TIMEOUT
                } else {
                    IDLE_TIMEOUT
                };
                if idle_since.elapsed() > timeout {
                    return Ok(None);
                }
            } else if let Some((head, length)) = RequestHead::parse(&self.buffer)? {
                self.buffer.drain(..length);
                self.buffer.shrink_to(SMALL_READ_BYTES);
                return Ok(Some(head));
            } else if first_byte_time.get_or_insert_with(Instant::now).elapsed() > READ_TIMEOUT {
                let message = format!("timed out reading the request head after {READ_TIMEOUT:?}");
                return Err(Error::new(ErrorKind::ClientTimedOut, message));
            }
            if self.is_eof {
                return Ok(None);
            }
            // Double the buffer, so that a long head is not reparsed many times. The client is not
            // authenticated yet, so it may reserve only spare memory.
            let size = (self.buffer.len() + 1)
                .next_power_of_two()
                .max(SMALL_READ_BYTES);
            if size > SMALL_READ_BYTES {
                memory.grow_nonblocking(size.saturating_sub(memory.bytes()))?;
            }
            self.fill_buffer(size - self.buffer.len());
        }
    }

    /// Reads until `content` has `length` bytes or `body` is complete.
    pub fn read_body(
        &mut self,
        body: &mut BodyDecoder,
        rate_monitor: &mut BodyRateMonitor,
        content: &mut Vec<u8>,
        length: usize,
    ) -> Result<()> {
        loop {
            let consumed_bytes = body.feed(&self.buffer, content, length)?;
            self.buffer.drain(..consumed_bytes);
            if body.is_complete() || content.len() == length {
                self.buffer.shrink_to(SMALL_READ_BYTES);
                return Ok(());
            }
            if self.is_eof {
                return Err(Error::invalid(
                    "the connection closed before the end of the request body",
                ));
            }
            let started = Instant::now();
            let byte_count = if body.get_remaining_bytes() >= SMALL_READ_BYTES {
                // Read directly into `content`, which avoids one copy of a large body.
                let max_bytes = body.get_remaining_bytes().min(length - content.len());
                let byte_count = receive_bytes(&self.socket, content, max_bytes);
                self.is_eof = byte_count.is_none();
                body.skip_data(byte_count.unwrap_or(0));
                byte_count.unwrap_or(0)
            } else {
                self.fill_buffer(CHUNKED_READ_BYTES)
            };
            rate_monitor.check_rate(byte_count, started.elapsed())?;
        }
    }

    /// Discards incoming bytes until EOF or `LINGER_TIMEOUT`.
    pub fn discard_remaining_input(&mut self) {
        self.buffer = Vec::new();
        let started = Instant::now();
        while !self.is_eof && started.elapsed() < LINGER_TIMEOUT {
            self.buffer.clear();
            self.fill_buffer(4 * SMALL_READ_BYTES);
        }
    }

    fn fill_buffer(&mut self, max_bytes: usize) -> usize {
        let byte_count = receive_bytes(&self.socket, &mut self.buffer, max_bytes);
        self.is_eof = byte_count.is_none();
        byte_count.unwrap_or(0)
    }
}

/// Appends up to `max_bytes` to `buffer`, blocking for at most the socket timeout. Returns the byte
/// count, or `None` if the client has disconnected.
fn receive_bytes(socket: &Socket, buffer: &mut Vec<u8>, max_bytes: usize) -> Option<usize> {
    match socket.read_into_buffer(buffer, max_bytes) {
        Ok(0) => None,
        Ok(byte_count) => Some(byte_count),
        Err(error) => is_retryable(&error).then_some(0),
    }
}

impl BodyRateMonitor {
    fn check_rate(&mut self, bytes: usize, read_time: Duration) -> Result<()> {
        self.bytes += bytes;
        self.total_read_time += read_time;
        self.idle_time = if bytes == 0 {
            self.idle_time + read_time
        } else {
            Duration::ZERO
        };
        let extra_time = Duration::from_secs((self.bytes / MIN_BODY_BYTES_PER_SECOND) as u64);
        if self.idle_time > READ_TIMEOUT || self.total_read_time > BODY_GRACE_PERIOD + extra_time {
            return Err(Error::new(
                ErrorKind::ClientTimedOut,
                "timed out reading the request body",
            ));
        }
        Ok(())
    }
}
