//! Socket operations that the standard library does not provide.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::net::{SocketAddr, UnixListener};

pub use std::os::unix::net::UnixStream as PrivateStream;

/// The standard library listens with a backlog of 128, which drops bursts of connections.
pub fn raise_backlog(listener: &TcpListener) {
    // SAFETY: the descriptor is open, and no memory is passed.
    unsafe { libc::listen(listener.as_raw_fd(), 4096) };
}

/// Shuts down `listener`, which unblocks the thread in `accept`.
pub fn stop_listening(listener: &impl AsRawFd) {
    #[cfg(target_os = "linux")]
    // SAFETY: the descriptor is open, and no memory is passed.
    unsafe {
        libc::shutdown(listener.as_raw_fd(), libc::SHUT_RDWR);
    }
    // macOS rejects `shutdown` on a listening socket, so the socket is closed by replacing it.
    #[cfg(not(target_os = "linux"))]
    if let Ok(null) = std::fs::File::open("/dev/null") {
        // SAFETY: both descriptors are open, and the listener's stays open.
        unsafe { libc::dup2(null.as_raw_fd(), listener.as_raw_fd()) };
    }
}

/// Returns true if the peer has closed its side of `socket`, even if unread bytes remain.
pub fn is_peer_closed(socket: &TcpStream) -> bool {
    #[cfg(target_os = "linux")]
    let events = libc::POLLRDHUP;
    #[cfg(not(target_os = "linux"))]
    let events = libc::POLLHUP;
    let mut poll_fd = libc::pollfd {
        fd: socket.as_raw_fd(),
        events,
        revents: 0,
    };
    // SAFETY: the pointer refers to one valid `pollfd`, and the count is 1.
    unsafe { libc::poll(&mut poll_fd, 1, 0) > 0 }
}

/// Appends up to `max_bytes` to `buffer` with one read, without zero-initializing it first.
pub fn read_into_buffer(
    socket: &TcpStream,
    buffer: &mut Vec<u8>,
    max_bytes: usize,
) -> io::Result<usize> {
    buffer.reserve_exact(max_bytes);
    let spare_capacity = buffer.spare_capacity_mut().as_mut_ptr();
    // SAFETY: the spare capacity is at least `max_bytes`, and the length grows only by `count`.
    unsafe {
        let count = libc::recv(socket.as_raw_fd(), spare_capacity.cast(), max_bytes, 0);
        let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
        buffer.set_len(buffer.len() + count);
        Ok(count)
    }
}

/// Sends as much of `bytes` as possible without blocking, and returns the number of bytes sent.
pub fn send_nonblocking(socket: &TcpStream, bytes: &[u8]) -> usize {
    // SAFETY: the pointer and the length come from a valid slice.
    let count = unsafe {
        libc::send(
            socket.as_raw_fd(),
            bytes.as_ptr().cast(),
            bytes.len(),
            libc::MSG_DONTWAIT,
        )
    };
    usize::try_from(count).unwrap_or(0)
}

/// Returns a Unix listener with one pending connection, and that connection's client stream. On
/// Linux the address is abstract, so it works on a read-only root. No other client can connect.
pub fn create_private_connection(name: &str) -> io::Result<(UnixListener, PrivateStream)> {
    #[cfg(target_os = "linux")]
    let address = {
        use std::os::linux::net::SocketAddrExt;
        SocketAddr::from_abstract_name(name)?
    };
    #[cfg(not(target_os = "linux"))]
    let address = SocketAddr::from_pathname(std::env::temp_dir().join(name))?;
    let listener = UnixListener::bind_addr(&address)?;
    let stream = PrivateStream::connect_addr(&address)?;
    match address.as_pathname() {
        Some(path) => std::fs::remove_file(path)?,
        None => stop_listening(&listener),
    }
    Ok((listener, stream))
}
