//! A raw HTTP client.

use std::fmt::Display;
use std::io::{BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use super::http_server::is_disconnected;
use super::{HttpMessage, WAIT_TIMEOUT, wait_until};

/// A debug build on a loaded machine needs tens of seconds for the largest test requests.
const READ_TIMEOUT: Duration = Duration::from_secs(180);

/// The bridge's default API key.
pub const KEY: &str = "bridge-key-0123456789";

pub fn build_get(path: &str) -> HttpMessage {
    HttpMessage::new_request("GET", path)
}

pub fn build_post(path: &str, body: impl Display) -> HttpMessage {
    HttpMessage::new_request("POST", path).with_json_body(body)
}

impl HttpMessage {
    /// Creates a request with valid `Host` and `Authorization` headers.
    pub fn new_request(method: &str, path: &str) -> Self {
        Self::new(format!("{method} {path} HTTP/1.1"))
            .with_header("Host", "localhost")
            .with_header("Authorization", format!("Bearer {KEY}"))
    }
}

pub struct Connection(BufReader<TcpStream>);

impl Connection {
    pub fn open(port: u16) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", port)).expect("an open port");
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(READ_TIMEOUT)).unwrap();
        socket.set_write_timeout(Some(WAIT_TIMEOUT)).unwrap();
        Self(BufReader::new(socket))
    }

    /// Returns false if the write fails: the bridge may reject a request before it is complete.
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) -> bool {
        self.0.get_mut().write_all(bytes.as_ref()).is_ok()
    }

    pub fn is_closed(&self) -> bool {
        is_disconnected(self.0.get_ref())
    }

    pub fn finish_writing(&self) {
        self.0.get_ref().shutdown(Shutdown::Write).unwrap();
    }

    #[track_caller]
    pub fn read_response(&mut self) -> HttpMessage {
        HttpMessage::read(&mut self.0).expect("a complete response")
    }

    #[track_caller]
    pub fn read_response_head(&mut self) -> HttpMessage {
        HttpMessage::read_head(&mut self.0).expect("a response")
    }

    /// Returns the bytes received so far without consuming them.
    pub fn peek_received(&self) -> String {
        let (socket, mut buffer) = (self.0.get_ref(), vec![0; 1 << 16]);
        socket.set_nonblocking(true).unwrap();
        let length = socket.peek(&mut buffer).unwrap_or(0);
        socket.set_nonblocking(false).unwrap();
        String::from_utf8_lossy(&buffer[..length]).into()
    }

    #[track_caller]
    pub fn wait_for_text(&self, text: &str) {
        wait_until(&format!("{text:?} to arrive"), || {
            self.peek_received().contains(text)
        });
    }

    /// Reads until the bridge closes the connection, and returns the remaining bytes.
    #[track_caller]
    pub fn read_until_closed(&mut self) -> String {
        let mut rest = Vec::new();

        if let Err(error) = self.0.read_to_end(&mut rest) {
            assert_eq!(
                error.kind(),
                ErrorKind::ConnectionReset,
                "the connection is still open"
            );
        }
        String::from_utf8_lossy(&rest).into()
    }
}
