//! A client's socket, with or without TLS. Each operation blocks for at most the socket's timeout,
//! so that its caller enforces the same limits on both.

use crate::http::response_bytes;
use crate::os::sockets;
use crate::util::error::Error;
use crate::util::sync::lock;
use rustls::{ServerConfig, ServerConnection};
use std::io::{self, IoSlice, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex};

/// The most that rustls buffers: one handshake message or record, and `MAX_UNSENT_BYTES`.
pub const TLS_BUFFER_BYTES: usize = 96 << 10;
const MAX_UNSENT_BYTES: usize = 32 << 10;

pub struct Socket {
    pub tcp: TcpStream,
    tls: Option<Box<Mutex<ServerConnection>>>,
}

struct NonblockingWriter<'a>(&'a TcpStream);

impl Socket {
    pub fn new(
        tcp: TcpStream,
        tls_config: Option<&Arc<ServerConfig>>,
    ) -> Result<Socket, rustls::Error> {
        let tls = tls_config
            .cloned()
            .map(ServerConnection::new)
            .transpose()?
            .map(|mut connection| {
                connection.set_buffer_limit(Some(MAX_UNSENT_BYTES));
                Box::new(Mutex::new(connection))
            });
        Ok(Socket { tcp, tls })
    }

    pub fn is_tls(&self) -> bool {
        self.tls.is_some()
    }

    pub fn is_handshaking(&self) -> bool {
        self.tls
            .as_ref()
            .is_some_and(|tls| lock(tls).is_handshaking())
    }

    /// Appends up to `max_bytes` to `buffer`. Returns 0 at the end of the stream.
    pub fn read_into_buffer(&self, buffer: &mut Vec<u8>, max_bytes: usize) -> io::Result<usize> {
        let Some(tls) = &self.tls else {
            return sockets::read_into_buffer(&self.tcp, buffer, max_bytes);
        };
        let mut tls = lock(tls);
        send_records(&mut tls, &self.tcp)?;
        if tls.wants_read() {
            tls.read_tls(&mut &self.tcp)?;
        }
        let state = tls
            .process_new_packets()
            .map_err(|error| self.reject_connection(&mut tls, error))?;
        send_records(&mut tls, &self.tcp)?;
        let start = buffer.len();
        buffer.resize(
            start + max_bytes.min(state.plaintext_bytes_to_read()).max(1),
            0,
        );
        let result = tls.reader().read(&mut buffer[start..]);
        buffer.truncate(start + result.as_ref().map_or(0, |count| *count));
        result
    }

    fn reject_connection(&self, tls: &mut ServerConnection, error: rustls::Error) -> io::Error {
        if tls.is_handshaking() && error == rustls::InvalidMessage::InvalidContentType.into() {
            let error =
                Error::invalid("this port serves HTTPS").with_hint("begin the URL with https://");
            sockets::send_nonblocking(&self.tcp, &response_bytes::encode_rejection(&error));
        } else {
            let _ = tls.write_tls(&mut NonblockingWriter(&self.tcp));
        }
        io::Error::other(error)
    }

    /// Like `Write::write_vectored`. With TLS, some of the bytes may stay buffered until `flush`.
    pub fn write_vectored(&self, slices: &[IoSlice]) -> io::Result<usize> {
        let Some(tls) = &self.tls else {
            return (&self.tcp).write_vectored(slices);
        };
        let mut tls = lock(tls);
        send_records(&mut tls, &self.tcp)?;
        tls.writer().write_vectored(slices)
    }

    pub fn flush(&self) -> io::Result<()> {
        self.tls
            .as_ref()
            .map_or(Ok(()), |tls| send_records(&mut lock(tls), &self.tcp))
    }

    /// Takes as much of `bytes` as possible without blocking, and returns that count.
    pub fn send_nonblocking(&self, bytes: &[u8]) -> usize {
        let Some(tls) = &self.tls else {
            return sockets::send_nonblocking(&self.tcp, bytes);
        };
        tls.try_lock().map_or(0, |mut tls| {
            let byte_count = tls.writer().write(bytes).unwrap_or(0);
            let _ = tls.write_tls(&mut NonblockingWriter(&self.tcp));
            byte_count
        })
    }

    pub fn shut_down_writing(&self) {
        if let Some(tls) = &self.tls {
            lock(tls).send_close_notify();
            self.send_nonblocking(&[]);
        }
        let _ = self.tcp.shutdown(Shutdown::Write);
    }
}

fn send_records(tls: &mut ServerConnection, mut tcp: &TcpStream) -> io::Result<()> {
    while tls.wants_write() {
        tls.write_tls(&mut tcp)?;
    }
    Ok(())
}

impl Write for NonblockingWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(sockets::send_nonblocking(self.0, bytes))
    }

    fn write_vectored(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        self.write(&Vec::from_iter(
            slices.iter().flat_map(|slice| slice.iter().copied()),
        ))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
