//! Parses request heads with tiny_http, over one private socket connection.
//!
//! All heads are written to that connection, and tiny_http returns the parsed requests in one
//! queue. The queue cannot route a request to the thread that submitted it, and forwarding it would
//! cost another wake-up. Therefore a thread submits its client with the head, and continues with
//! the client of the next parsed request. A correlation id in the head identifies that client.

use super::head::{CORRELATION_ID_HEADER, RequestHead};
use crate::os::sockets;
use crate::os::sockets::PrivateStream;
use crate::util::error::{Error, Result};
use crate::util::ids;
use crate::util::sync::lock;
use std::collections::HashMap;
use std::io::{self, Write};
use std::panic::catch_unwind;
use std::sync::Mutex;
use std::time::Duration;
use tiny_http::{Header, Method};

/// tiny_http never blocks on the caller, so this timeout expires only if its thread has exited.
const PARSE_TIMEOUT: Duration = Duration::from_secs(10);

/// `C` is the client state that is returned with each parsed request.
pub struct Parser<C> {
    /// Never dropped, because tiny_http's destructor panics on an unnamed socket.
    server: &'static tiny_http::Server,
    socket: Mutex<PrivateStream>,
    pending_clients: Mutex<HashMap<String, C>>,
}

pub struct ParsedRequest {
    pub method: Method,
    pub url: String,
    pub headers: Vec<Header>,
}

impl<C> Parser<C> {
    pub fn start() -> io::Result<Parser<C>> {
        let (listener, socket) =
            sockets::create_private_connection(&ids::generate_id("flybridge-"))?;
        // tiny_http panics if it cannot start its thread.
        let server = catch_unwind(|| tiny_http::Server::from_listener(listener, None))
            .map_err(|_| io::Error::other("cannot start a thread"))?
            .map_err(io::Error::other)?;
        socket.set_write_timeout(Some(PARSE_TIMEOUT))?;
        Ok(Parser {
            server: Box::leak(Box::new(server)),
            socket: Mutex::new(socket),
            pending_clients: Mutex::default(),
        })
    }

    /// Submits `head` and `client`. Returns the next parsed request and its client, which another
    /// thread may have submitted.
    pub fn parse_head(&self, head: RequestHead, client: C) -> (C, Result<ParsedRequest>) {
        let correlation_id = ids::generate_id("");
        let bytes = head.into_bytes(&correlation_id);
        lock(&self.pending_clients).insert(correlation_id, client);
        // A write failure is reported by the timeout below.
        let _ = lock(&self.socket).write_all(&bytes);
        drop(bytes);
        loop {
            match self.server.recv_timeout(PARSE_TIMEOUT) {
                Ok(Some(request)) => {
                    if let Some((client, parsed)) = self.take_pending_client(request) {
                        return (client, Ok(parsed));
                    }
                }
                // `pending_clients` has one entry for each blocked thread.
                Ok(None) => {
                    if let Some((_, client)) =
                        lock(&self.pending_clients).extract_if(|_, _| true).next()
                    {
                        return (
                            client,
                            Err(Error::overloaded("timed out parsing the request head")),
                        );
                    }
                }
                // tiny_http has stopped accepting connections, which is expected.
                Err(_) => {}
            }
        }
    }

    fn take_pending_client(&self, request: tiny_http::Request) -> Option<(C, ParsedRequest)> {
        let matched = request
            .headers()
            .split_last()
            .and_then(|(correlation_id, headers)| {
                let correlation_id = correlation_id
                    .field
                    .equiv(CORRELATION_ID_HEADER)
                    .then_some(correlation_id.value.as_str())?;
                let client = lock(&self.pending_clients).remove(correlation_id)?;
                let parsed = ParsedRequest {
                    method: request.method().clone(),
                    url: request.url().into(),
                    headers: headers.to_vec(),
                };
                Some((client, parsed))
            });
        // Dropping `request` directly would make tiny_http write a 500 response to `socket`.
        drop(request.into_writer());
        matched
    }
}
