//! The state of one request and its response, shared by the handler and watcher threads.

use super::head::{BodyLength, RequestHead};
use super::idle::Client;
use super::socket::Socket;
use crate::http::response_bytes;
use crate::os::sockets;
use crate::util::cancel::{Cancel, POLL_INTERVAL};
use crate::util::clock::Instant;
use crate::util::error::{Error, ErrorKind};
use crate::util::io::write_all_vectored;
use crate::util::sync::lock;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Maximum time that a write may make no progress.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Exchange {
    pub peer: SocketAddr,
    pub is_http_1_0: bool,
    /// Cancelled when the client disconnects.
    pub cancel: Cancel,
    pub(super) body_length: BodyLength,
    socket: Arc<Socket>,
    started: Instant,
    expects_continue: bool,
    has_unread_body: AtomicBool,
    must_close: AtomicBool,
    /// Locked during each write.
    output: Mutex<Output>,
}

/// Builds the keep-alive bytes that an idle stream sends.
pub type Ping = Box<dyn Fn() -> Vec<u8> + Send>;

struct Output {
    progress: Progress,
    /// The response head and initial events, buffered until the first write or ping. After that,
    /// the unsent remainder of a ping.
    preface: Vec<u8>,
    /// `None` for a non-streaming response.
    ping: Option<Ping>,
    last_write: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    NothingSent,
    PartlySent,
    /// The last byte has been written, or a write has failed.
    Finished,
}

impl Exchange {
    pub(super) fn new(client: &Client, head: &RequestHead, cancel: Cancel) -> Exchange {
        Exchange {
            peer: client.peer,
            is_http_1_0: head.is_http_1_0,
            cancel,
            body_length: head.body_length,
            socket: client.socket.clone(),
            started: Instant::now(),
            expects_continue: head.expects_continue,
            has_unread_body: (head.body_length != BodyLength::Fixed(0)).into(),
            must_close: head.closes_connection.into(),
            output: Mutex::new(Output {
                progress: Progress::NothingSent,
                preface: Vec::new(),
                ping: None,
                last_write: Instant::now(),
            }),
        }
    }

    /// Returns true if the connection closes after this response. An unread body forces a close,
    /// because its remainder would be parsed as the next request.
    pub fn closes_connection(&self) -> bool {
        self.must_close.load(Relaxed) || self.has_unread_body.load(Relaxed)
    }

    /// Prepares a streaming response. `preface` is sent with the first write or ping, and `ping` is
    /// called after each idle heartbeat interval.
    pub fn prepare_stream(&self, preface: Vec<u8>, ping: Ping) {
        let mut output = lock(&self.output);
        output.preface = preface;
        output.ping = Some(ping);
    }

    /// Reverts `prepare_stream`. Returns true if no bytes have been sent to the client.
    pub fn discard_stream(&self) -> bool {
        let mut output = lock(&self.output);
        output.ping = None;
        let is_unsent = output.progress == Progress::NothingSent;
        if is_unsent {
            output.preface.clear();
        }
        is_unsent
    }

    pub(super) fn is_tls(&self) -> bool {
        self.socket.is_tls()
    }

    pub fn write(&self, bytes: &[u8]) {
        self.send_bytes(&mut lock(&self.output), bytes);
    }

    pub fn write_final_bytes(&self, bytes: &[u8]) {
        let mut output = lock(&self.output);
        self.send_bytes(&mut output, bytes);
        output.progress = Progress::Finished;
    }

    /// Cancels the request if the client has disconnected. Skips the check for the first
    /// `POLL_INTERVAL`, because a script may half-close its socket and then read a fast response.
    pub(super) fn cancel_if_disconnected(&self) {
        if self.started.elapsed() > POLL_INTERVAL && sockets::is_peer_closed(&self.socket.tcp) {
            let cause = "cancelled, as the client has closed its side of the connection";
            self.cancel
                .cancel_with(Error::new(ErrorKind::Cancelled, cause));
        }
    }

    /// Sends a ping if the stream has been idle for `heartbeat`. Never blocks, because one watcher
    /// thread serves all streams.
    pub(super) fn send_ping_if_due(&self, heartbeat: Duration) {
        // If the lock is taken, the handler is writing, and no ping is needed.
        let Ok(mut output) = self.output.try_lock() else {
            return;
        };
        // Send slightly early, because the watcher calls this only once per poll interval.
        let is_due = output.last_write.elapsed() >= heartbeat * 7 / 8
            && output.progress != Progress::Finished;
        let Some(make_ping) = output.ping.as_ref().filter(|_| is_due) else {
            return;
        };
        if output.progress == Progress::NothingSent || output.preface.is_empty() {
            let ping = make_ping();
            output.preface.extend(ping);
        }
        output.progress = Progress::PartlySent;
        output.last_write = Instant::now();
        let sent_bytes = self.socket.send_nonblocking(&output.preface);
        output.preface.drain(..sent_bytes);
    }

    /// Sends `100 Continue` if the client expects it (RFC 9110, section 10.1.1).
    pub(super) fn send_continue(&self) {
        if self.expects_continue {
            self.socket
                .send_nonblocking(b"HTTP/1.1 100 Continue\r\n\r\n");
        }
    }

    pub(super) fn mark_body_read(&self) {
        self.has_unread_body.store(false, Relaxed);
    }

    pub(super) fn is_response_complete(&self) -> bool {
        lock(&self.output).progress == Progress::Finished
    }

    /// Ends the response and marks the connection for closing. Sends `error` if no bytes have been
    /// sent yet.
    pub(super) fn abort_response(&self, error: &Error) {
        if self.discard_stream() {
            self.write_final_bytes(&response_bytes::encode_rejection(error));
        }
        lock(&self.output).progress = Progress::Finished;
        self.must_close.store(true, Relaxed);
    }

    fn send_bytes(&self, output: &mut Output, bytes: &[u8]) {
        if output.progress == Progress::Finished {
            return;
        }
        output.progress = Progress::PartlySent;
        output.last_write = Instant::now();
        let preface = std::mem::take(&mut output.preface);
        let written = write_all_vectored([&preface, bytes], |slices| {
            match self.socket.write_vectored(slices) {
                Ok(byte_count) => {
                    output.last_write = Instant::now();
                    Ok(byte_count)
                }
                Err(error)
                    if is_retryable(&error) && output.last_write.elapsed() <= WRITE_TIMEOUT =>
                {
                    Ok(0)
                }
                Err(error) => Err(error),
            }
        });
        let flush = || loop {
            match self.socket.flush() {
                Err(error)
                    if is_retryable(&error) && output.last_write.elapsed() <= WRITE_TIMEOUT => {}
                result => return result,
            }
        };
        if written.and_then(|()| flush()).is_err() {
            output.progress = Progress::Finished;
            self.cancel.cancel();
            self.must_close.store(true, Relaxed);
        }
    }
}

/// Returns true if `error` is caused by the short socket timeout or by a signal.
pub(super) fn is_retryable(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
    )
}
