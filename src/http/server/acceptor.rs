//! Accepts TCP connections, and enforces the connection limit.

use super::connection;
use super::connection::SharedState;
use super::idle::{Client, Clients};
use super::incoming::Incoming;
use super::parser::Parser;
use super::watcher::Watcher;
use crate::memory::{Reservation, threads};
use crate::util::cancel::Cancel;
use crate::util::error::{Error, ErrorKind, Result};
use crate::util::semaphore::Semaphore;

use super::socket::{Socket, TLS_BUFFER_BYTES};
use crate::http::response_bytes;
use crate::log;
use crate::os::{files, sockets};
use crate::util::sync::Latch;
use rustls::ServerConfig;
use std::collections::VecDeque;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

const MAX_CONNECTIONS: usize = 4096;

/// File descriptors reserved for child processes and files.
const RESERVED_DESCRIPTORS: usize = 256;

/// How many rejected connections are kept open, so that their clients can read the rejection.
const MAX_LINGERING_REJECTIONS: usize = 8;

const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct HttpServer {
    listener: Arc<TcpListener>,
    tls: Option<Arc<ServerConfig>>,
    shared: Arc<SharedState>,
}

impl HttpServer {
    /// Serves `listener` in the background. Calls `handler` for each request, on a thread that is
    /// dedicated to the request until `handler` returns.
    pub fn start(
        listener: TcpListener,
        tls: Option<Arc<ServerConfig>>,
        heartbeat: Duration,
        handler: impl Fn(Incoming) + Send + Sync + 'static,
    ) -> Result<HttpServer> {
        sockets::raise_backlog(&listener);
        let parser = Parser::start()
            .map_err(|error| Error::overloaded(format!("cannot start tiny_http: {error}")))?;
        let shared = SharedState {
            closing: Latch::default(),
            stop: Cancel::default(),
            handler: Box::new(handler),
            parser,
            watcher: Watcher::start(heartbeat)?,
        };
        let server = HttpServer {
            listener: Arc::new(listener),
            tls,
            shared: Arc::new(shared),
        };
        let connections = Semaphore::new(compute_connection_limit());
        let acceptor = server.clone();
        threads::spawn("accept", move || acceptor.accept_connections(&connections))?;
        Ok(server)
    }

    /// Stops accepting connections, and closes each open connection after its next response.
    pub fn stop_accepting(&self) {
        self.shared.closing.set();
        sockets::stop_listening(&*self.listener);
    }

    /// Cancels every in-flight request, so that its handler can still send an error response.
    pub fn cancel_requests(&self) {
        self.shared.stop.cancel_with(Error::new(
            ErrorKind::ShuttingDown,
            "the bridge is shutting down",
        ));
    }

    fn accept_connections(&self, connections: &Semaphore) {
        let mut clients = Clients::default();
        // Closing a socket with unread input resets the connection, which discards the response.
        let mut rejected = VecDeque::new();
        while !self.shared.closing.is_set() {
            let Ok((socket, peer)) = self.listener.accept() else {
                // The likely cause is file descriptor exhaustion, so close the rejected sockets.
                rejected.clear();
                std::thread::sleep(ACCEPT_RETRY_DELAY);
                continue;
            };
            clients.ensure_capacity();
            let Ok(socket) = Socket::new(socket, self.tls.as_ref()) else {
                continue;
            };
            let client = Client::new(socket, peer);
            match self.start_connection(client.clone(), connections) {
                Ok(()) => {
                    clients.add_client(&client);
                    rejected.clear();
                }
                Err(error) => {
                    log!(Warn, "rejected {peer}: {error}");
                    client
                        .socket
                        .send_nonblocking(&response_bytes::encode_rejection(&error));
                    client.socket.shut_down_writing();
                    rejected.push_front(client);
                    rejected.truncate(MAX_LINGERING_REJECTIONS);
                }
            }
        }
    }

    fn start_connection(&self, client: Arc<Client>, connections: &Semaphore) -> Result<()> {
        let Some(permit) = connections.try_acquire() else {
            let limit = connections.limit();
            let message = format!("the limit of {limit} open connections has been reached");
            return Err(Error::overloaded(message));
        };
        let memory = Reservation::default();
        if client.socket.is_tls() {
            memory.grow_nonblocking(TLS_BUFFER_BYTES)?;
        }
        let shared = self.shared.clone();
        threads::spawn("http", move || {
            connection::serve_connection(&shared, client, (permit, memory));
        })?;
        Ok(())
    }
}

/// Returns the maximum connection count. A chat request uses two file descriptors: one for the
/// client and one for the upstream.
fn compute_connection_limit() -> usize {
    let descriptors = files::raise_open_file_limit();
    let reserved = RESERVED_DESCRIPTORS.min(descriptors / 2);
    MAX_CONNECTIONS.min((descriptors - reserved) / 2)
}
