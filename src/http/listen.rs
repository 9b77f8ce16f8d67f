//! Binds the listening socket.

use crate::config::settings::Settings;
use crate::util::error::{Error, ErrorKind, Result};
use std::io;
use std::net::{SocketAddr, TcpListener};

/// Binds `API_HOST:API_PORT`. Returns the listener and its local address, which has the assigned
/// port if `API_PORT` is 0.
pub fn bind_listener(settings: &Settings) -> Result<(TcpListener, SocketAddr)> {
    let host = settings.host.trim_matches(['[', ']']);
    let port = settings.port;
    // Clients are directed to 127.0.0.1, but `localhost` may resolve to ::1 first.
    let bind_host = if host == "localhost" {
        "127.0.0.1"
    } else {
        host
    };
    let bind = || -> io::Result<_> {
        let listener = TcpListener::bind((bind_host, port))?;
        let address = listener.local_addr()?;
        Ok((listener, address))
    };
    bind().map_err(|source| {
        let error = Error::invalid(format!("cannot listen on {host}:{port}: {source}"));
        match source.kind() {
            io::ErrorKind::AddrInUse => error
                .with_kind(ErrorKind::PortInUse)
                .with_hint("stop the process that is using the port, or set API_PORT"),
            io::ErrorKind::PermissionDenied => error.with_hint("set API_PORT to 1024 or above"),
            _ => error.with_hint(
                "set API_HOST to an address of this machine, such as 127.0.0.1 or 0.0.0.0",
            ),
        }
    })
}
