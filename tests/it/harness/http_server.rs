//! The HTTP server that all mock servers are built on.

use std::io::{self, BufReader, ErrorKind, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread;

use super::{HttpMessage, Shared};

type Log = Shared<Vec<HttpMessage>>;

pub struct MockHttpServer {
    pub port: u16,
    log: Arc<Log>,
}

impl MockHttpServer {
    /// Serves each connection on a new thread. An error from `handler` closes the connection.
    pub fn start(
        handler: impl Fn(&HttpMessage, &mut TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let (listener, port) = bind_listener();
        let log = Arc::<Log>::default();
        let (handler, weak) = (Arc::new(handler), Arc::downgrade(&log));
        thread::spawn(move || {
            for socket in listener
                .incoming()
                .flatten()
                .take_while(|_| weak.strong_count() > 0)
            {
                let (handler, log) = (handler.clone(), weak.clone());
                thread::spawn(move || serve_connection(socket, &log, &*handler));
            }
        });
        Self { port, log }
    }

    /// Starts a server that sends the response of `handler` for each request.
    pub fn from_handler(
        handler: impl Fn(&HttpMessage) -> HttpMessage + Send + Sync + 'static,
    ) -> Self {
        Self::start(move |request, socket| socket.write_all(&handler(request).to_bytes()))
    }

    pub fn get_url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    pub fn get_requests(&self) -> Vec<HttpMessage> {
        self.log.with_lock(|log| log.clone())
    }
}

impl Drop for MockHttpServer {
    /// Unblocks the accept loop, which exits because `log` has been dropped.
    fn drop(&mut self) {
        self.log = Arc::default();
        TcpStream::connect(("127.0.0.1", self.port)).ok();
    }
}

fn bind_listener() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

fn serve_connection(
    socket: TcpStream,
    log: &Weak<Log>,
    handler: &impl Fn(&HttpMessage, &mut TcpStream) -> io::Result<()>,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut input = BufReader::new(socket);
    loop {
        let request = HttpMessage::read(&mut input)?;
        log.upgrade()
            .ok_or_else(build_disconnect_error)?
            .with_lock(|log| log.push(request.clone()));
        handler(&request, input.get_mut())?;
    }
}

/// Returns the error that makes a mock server close the connection.
pub fn build_disconnect_error() -> io::Error {
    ErrorKind::ConnectionAborted.into()
}

pub fn is_disconnected(socket: &TcpStream) -> bool {
    let peeked = socket
        .set_nonblocking(true)
        .and_then(|()| socket.peek(&mut [0]));
    socket.set_nonblocking(false).ok();
    peeked.map_or_else(
        |error| error.kind() != ErrorKind::WouldBlock,
        |length| length == 0,
    )
}

/// A reserved port that refuses connections: the local port of an open client socket.
pub struct ClosedPort(
    TcpStream,
    #[expect(dead_code, reason = "keeps the connection open")] TcpListener,
);

impl ClosedPort {
    pub fn new() -> Self {
        let (listener, port) = bind_listener();
        Self(TcpStream::connect(("127.0.0.1", port)).unwrap(), listener)
    }

    pub fn get_url(&self) -> String {
        format!("http://{}", self.0.local_addr().unwrap())
    }
}
