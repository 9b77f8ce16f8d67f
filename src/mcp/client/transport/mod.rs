//! MCP client transports. Each sends messages, and passes incoming messages to the connection's
//! [`Dispatcher`](super::dispatcher::Dispatcher).

mod endpoint;
pub mod http_sse;
pub mod stdio;
pub mod streamable_http;

pub use endpoint::Endpoint;

use crate::codec::json::Json;
use crate::mcp::headers::Headers;
use crate::mcp::version::Version;
use crate::memory::Reservation;
use crate::util::cancel::Cancel;
use crate::util::error::{Error, Result};

pub trait Transport: Send + Sync {
    /// Sends `message`. May return before or after the response reaches the dispatcher.
    fn send(&self, message: OutgoingMessage, cancel: &Cancel) -> Result<()>;

    /// Like `send`. A transport that reads the response on this thread calls `on_event` per event.
    fn send_and_read(
        &self,
        message: OutgoingMessage,
        cancel: &Cancel,
        _on_event: &dyn Fn(),
    ) -> Result<()> {
        self.send(message, cancel)
    }

    fn is_streamable_http(&self) -> bool {
        false
    }

    /// Reads the GET stream of server notifications until the connection closes. Only legacy
    /// Streamable HTTP implements this.
    fn read_notifications(&self, _version: Version) {}

    /// Appends the tail of the server's stderr to `error`, if the server is a child process.
    fn with_stderr(&self, error: Error) -> Error {
        error
    }

    fn close(&self) {}
}

pub struct OutgoingMessage {
    pub json: Json<'static>,
    /// `None` for a notification or a response.
    pub request_id: Option<u64>,
    /// `None` for `initialize`.
    pub version: Option<Version>,
    pub headers: Headers,
    pub memory: Reservation,
}

impl OutgoingMessage {
    /// Creates a notification or a response.
    pub fn new(json: Json<'static>, version: Option<Version>) -> OutgoingMessage {
        OutgoingMessage {
            json,
            request_id: None,
            version,
            headers: Headers::new(),
            memory: Reservation::default(),
        }
    }
}
