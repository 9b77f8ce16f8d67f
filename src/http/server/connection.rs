//! The per-connection thread: reads each request, parses it, and calls the handler.

use super::exchange::Exchange;
use super::head::RequestHead;
use super::idle::Client;
use super::incoming::Incoming;
use super::input::Input;
use super::parser::{ParsedRequest, Parser};
use super::watcher::Watcher;
use crate::http::{errors, response_bytes};
use crate::log;
use crate::memory::{Budget, Reservation};
use crate::os::allocator::ThreadCache;
use crate::telemetry::metrics;
use crate::util::cancel::Cancel;
use crate::util::error::{Error, Result};
use crate::util::ids;
use crate::util::semaphore::Permit;
use crate::util::sync::Latch;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

/// Maximum time that one read or write blocks, so that longer timeouts can be checked.
const SOCKET_TIMEOUT: Duration = Duration::from_secs(1);

/// Base memory reservation per request, excluding its thread and the handler's reservations.
const REQUEST_BYTES: usize = 64 << 10;

/// Counts a connection, and reserves its TLS buffers.
pub type ConnectionPermit = (Permit, Reservation);

pub type RequestHandler = Box<dyn Fn(Incoming) + Send + Sync>;

/// State shared by all connections.
pub struct SharedState {
    pub closing: Latch,
    /// The parent of every request's cancellation token.
    pub stop: Cancel,
    pub handler: RequestHandler,
    pub parser: Parser<(Connection, Exchange)>,
    pub watcher: Arc<Watcher>,
}

pub struct Connection {
    client: Arc<Client>,
    input: Input,
    /// Memory reserved for the current request.
    memory: Reservation,
    _permit: ConnectionPermit,
}

/// Serves requests until a connection closes. `Parser::parse_head` may swap connections between
/// threads, so the closed connection is not necessarily `client`.
pub fn serve_connection(shared: &SharedState, client: Arc<Client>, permit: ConnectionPermit) {
    // These calls fail only if the client has disconnected, which the first read detects.
    let _ = client.socket.tcp.set_nodelay(true);
    let _ = client.socket.tcp.set_read_timeout(Some(SOCKET_TIMEOUT));
    let _ = client.socket.tcp.set_write_timeout(Some(SOCKET_TIMEOUT));
    let mut connection = Connection {
        input: Input::new(client.socket.clone()),
        client,
        memory: Reservation::default(),
        _permit: permit,
    };
    let mut cache = None;
    let rejection = loop {
        let head = match connection.read_next_head(shared) {
            Ok(Some(head)) => head,
            result => break result.err(),
        };
        let exchange = Exchange::new(&connection.client, &head, shared.stop.create_child());
        let ((next_connection, exchange), parsed) =
            shared.parser.parse_head(head, (connection, exchange));
        connection = next_connection;
        let exchange = Arc::new(exchange);
        match parsed {
            Ok(parsed) => connection.handle_request(shared, parsed, &exchange),
            Err(error) => break Some(error),
        }
        if exchange.closes_connection() {
            break None;
        }
        // Create the thread cache after the first request: a single-use connection gains nothing.
        cache = cache.or_else(ThreadCache::enable_for_current_thread);
        connection.memory.shrink_to(0);
        connection.client.mark_idle();
    };
    if let Some(error) = rejection {
        connection.send_rejection(&error);
    }
    connection.close();
}

impl Connection {
    /// Reads the next request head. The caller must send a returned error to the client.
    fn read_next_head(&mut self, shared: &SharedState) -> Result<Option<RequestHead>> {
        let head = self.input.read_head(&self.memory);
        if !self.client.try_mark_busy() {
            return Err(Budget::get_global().build_exhausted_error());
        }
        let Some(mut head) = head? else {
            return Ok(None);
        };
        self.client.mark_head_received();
        // The head is copied when it is rewritten, inside tiny_http, and for the handler.
        self.memory
            .resize(REQUEST_BYTES + 6 * head.get_byte_count(), &shared.stop)?;
        head.closes_connection |= shared.closing.is_set();
        Ok(Some(head))
    }

    fn handle_request(
        &mut self,
        shared: &SharedState,
        parsed: ParsedRequest,
        exchange: &Arc<Exchange>,
    ) {
        let _watch_guard = shared.watcher.watch_exchange(exchange);
        let request = Incoming::new(parsed, exchange.clone(), &mut self.input);
        // A panic fails only this request. Dropping `Incoming` sends the error response.
        let _ = catch_unwind(AssertUnwindSafe(|| (shared.handler)(request)));
    }

    fn send_rejection(&self, error: &Error) {
        let status = errors::get_status(error);
        log!(
            Info,
            "[{}] rejected {} with status {status}: {error}",
            ids::generate_request_id(),
            self.client.peer
        );
        metrics::record_request("other", status, None);
        self.client
            .socket
            .send_nonblocking(&response_bytes::encode_rejection(error));
    }

    fn close(mut self) {
        self.client.socket.shut_down_writing();
        self.memory.shrink_to(0);
        self.client.mark_idle();
        self.input.discard_remaining_input();
    }
}
