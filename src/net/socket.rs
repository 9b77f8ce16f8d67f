//! The TCP transport for ureq. Unlike the default transport, it supports per-request cancellation,
//! and checks each IP address with the SSRF guard immediately before connecting.
//!
//! ureq cannot pass per-request state to its transport, but runs the entire request on the calling
//! thread. So that state, a [`SocketControl`], is stored in a thread-local.

use super::buffers::ElasticBuffers;
use super::request::{AddressGuard, HttpRequest};
use crate::codec::url::Url;
use crate::util::cancel::{Cancel, POLL_INTERVAL};
use crate::util::clock::Instant;
use crate::util::error::{Error, ErrorKind};
use crate::util::io::write_all_vectored;
use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;
use ureq::http::Uri;
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, Either, NextTimeout, Transport,
};

/// A request head below this size is buffered, so that it is sent in one packet with the body.
const MAX_BUFFERED_HEAD_BYTES: usize = 1024;

/// A connection used within this interval is assumed to be open without a check.
const LIVENESS_CHECK_INTERVAL: Duration = Duration::from_millis(800);

thread_local! {
    static CURRENT: RefCell<Option<SocketControl>> = const { RefCell::new(None) };
}

/// The per-request state that the socket reads and updates.
#[derive(Clone)]
pub struct SocketControl {
    pub cancel: Cancel,
    read_timeout: Duration,
    connect_timeout: Duration,
    guard: Option<AddressGuard>,
    idempotent: bool,
    /// True if the request opened a new connection instead of reusing a pooled connection.
    pub has_connected: bool,
    pub bypasses_pool: bool,
}

impl SocketControl {
    pub fn from_request(request: &HttpRequest) -> SocketControl {
        SocketControl {
            cancel: request.cancel.clone(),
            read_timeout: request.read_timeout,
            connect_timeout: request.connect_timeout,
            guard: request.guard,
            idempotent: request.idempotent,
            has_connected: false,
            bypasses_pool: false,
        }
    }

    /// Runs `call`, a ureq operation, with `self` installed as the thread's current control.
    pub fn run_scoped<T>(&mut self, call: impl FnOnce() -> T) -> T {
        CURRENT.set(Some(self.clone()));
        let result = call();
        if let Some(updated) = CURRENT.take() {
            *self = updated;
        }
        result
    }

    /// Converts a ureq `error` from a request to `url` into an [`Error`].
    pub fn convert_error(&self, error: ureq::Error, url: &Url) -> Error {
        if let Err(cancelled) = self.cancel.check() {
            return cancelled;
        }
        let origin = url.get_origin();
        match error {
            ureq::Error::Other(cause) if cause.is::<RejectedAddress>() => {
                Error::new(ErrorKind::AddressBlocked, cause.to_string())
            }
            ureq::Error::Other(cause) => Error::new(
                ErrorKind::Unreachable,
                format!("cannot reach {origin}: {cause}"),
            ),
            ureq::Error::Timeout(_) => Error::timed_out(format!(
                "read from {origin} timed out after {:?}",
                self.read_timeout
            )),
            error if error.to_string().contains("certificate") => Error::new(
                ErrorKind::Unreachable,
                format!("cannot verify the TLS certificate of {origin} ({error})"),
            )
            .with_hint("for a private CA, set SSL_CERT_FILE"),
            error => Error::peer(format!(
                "the connection to {origin} was interrupted ({error})"
            )),
        }
    }
}

/// Calls `action` with the current thread's `SocketControl`. Fails if none is installed.
fn with_control<T>(
    action: impl FnOnce(&mut SocketControl) -> Result<T, ureq::Error>,
) -> Result<T, ureq::Error> {
    CURRENT.with_borrow_mut(|control| match control {
        Some(control) => action(control),
        None => Err(ureq::Error::ConnectionFailed),
    })
}

/// Retries `operation`, a read or write that times out every [`POLL_INTERVAL`], until it succeeds,
/// the request is cancelled, or `read_timeout` elapses.
fn retry_until_ready<T>(mut operation: impl FnMut() -> io::Result<T>) -> Result<T, ureq::Error> {
    use io::ErrorKind::{Interrupted, TimedOut, WouldBlock};
    let started = Instant::now();
    loop {
        let read_timeout = with_control(|control| match control.cancel.check() {
            Ok(()) => Ok(control.read_timeout),
            Err(_) => Err(ureq::Error::ConnectionFailed),
        })?;
        match operation() {
            Ok(result) => return Ok(result),
            Err(error) if matches!(error.kind(), WouldBlock | TimedOut | Interrupted) => {}
            Err(error) => return Err(error.into()),
        }
        if started.elapsed() >= read_timeout {
            return Err(ureq::Error::Timeout(ureq::Timeout::RecvBody));
        }
    }
}

/// A no-op resolver. ureq would resolve the host per request; [`TcpConnector`] resolves it per
/// connection.
#[derive(Debug)]
pub struct NoopResolver;

impl Resolver for NoopResolver {
    fn resolve(
        &self,
        _: &Uri,
        _: &ureq::config::Config,
        _: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        Ok(self.empty())
    }
}

#[derive(Debug)]
pub struct TcpConnector;

impl<Tunnel: Transport> Connector<Tunnel> for TcpConnector {
    type Out = Either<Tunnel, Socket>;

    fn connect(
        &self,
        details: &ConnectionDetails,
        proxy_tunnel: Option<Tunnel>,
    ) -> Result<Option<Self::Out>, ureq::Error> {
        if let Some(tunnel) = proxy_tunnel {
            return Ok(Some(Either::A(tunnel)));
        }
        let stream = with_control(|control| {
            control.has_connected = true;
            open_stream(details, control).map_err(ureq::Error::Other)
        })?;
        Ok(Some(Either::B(Socket {
            stream,
            buffers: ElasticBuffers::default(),
            buffered_head: Vec::new(),
            last_read: Instant::now(),
        })))
    }
}

fn open_stream(
    details: &ConnectionDetails,
    control: &SocketControl,
) -> Result<TcpStream, Box<dyn std::error::Error + Send + Sync>> {
    let host = details.uri.host().unwrap_or("").trim_matches(['[', ']']);
    let default_port = if details.needs_tls() { 443 } else { 80 };
    let port = details.uri.port_u16().unwrap_or(default_port);
    let addresses = match (host, port).to_socket_addrs() {
        // A `FROM scratch` container image has no hosts file.
        Err(_) if host == "localhost" => ("127.0.0.1", port).to_socket_addrs()?,
        addresses => addresses?,
    };
    let mut attempt = Err(io::Error::other(format!(
        "DNS lookup for {host} returned no addresses"
    )));
    for address in addresses {
        if control.guard.is_some_and(|allows| !allows(address.ip())) {
            return Err(RejectedAddress(address.ip()).into());
        }
        attempt = TcpStream::connect_timeout(&address, control.connect_timeout);
        if attempt.is_ok() || control.cancel.is_cancelled() {
            break;
        }
    }
    let stream = attempt?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(POLL_INTERVAL))?;
    stream.set_write_timeout(Some(POLL_INTERVAL))?;
    Ok(stream)
}

/// Propagates an address guard rejection through ureq.
#[derive(Debug)]
struct RejectedAddress(IpAddr);

impl std::fmt::Display for RejectedAddress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the host resolves to {}", self.0)
    }
}

impl std::error::Error for RejectedAddress {}

#[derive(Debug)]
pub struct Socket {
    stream: TcpStream,
    buffers: ElasticBuffers,
    buffered_head: Vec<u8>,
    last_read: Instant,
}

impl Socket {
    /// Sends the buffered request head, then `amount` bytes of the output buffer.
    fn send_output(&mut self, amount: usize) -> Result<(), ureq::Error> {
        let output = if amount == 0 {
            &[]
        } else {
            &self.buffers.output()[..amount]
        };
        write_all_vectored([&self.buffered_head, output], |slices| {
            retry_until_ready(|| self.stream.write_vectored(slices))
        })?;
        self.buffered_head.clear();
        self.buffers.grow_output_if_full(amount);
        Ok(())
    }
}

impl Transport for Socket {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, _: NextTimeout) -> Result<(), ureq::Error> {
        if self.buffered_head.is_empty() && amount < MAX_BUFFERED_HEAD_BYTES {
            self.buffered_head
                .extend_from_slice(&self.buffers.output()[..amount]);
            return Ok(());
        }
        self.send_output(amount)
    }

    fn await_input(&mut self, _: NextTimeout) -> Result<bool, ureq::Error> {
        self.send_output(0)?;
        self.buffers.free_output();
        let count = retry_until_ready(|| self.stream.read(self.buffers.input_append_buf()))?;
        self.buffers.input_appended(count);
        self.last_read = Instant::now();
        Ok(count > 0)
    }

    fn is_open(&mut self) -> bool {
        if with_control(|control| Ok(control.bypasses_pool && !control.has_connected))
            .unwrap_or(false)
        {
            return false;
        }
        // The check takes three system calls, and an idempotent request is retried anyway.
        let is_idempotent = with_control(|control| Ok(control.idempotent)).unwrap_or(false);
        let is_recent = self.last_read.elapsed() < LIVENESS_CHECK_INTERVAL;
        if is_idempotent && is_recent {
            return true;
        }
        // The server may close an idle connection during the send, and a non-idempotent request
        // cannot be retried.
        if !is_recent && with_control(|control| Ok(!control.idempotent)).unwrap_or(false) {
            return false;
        }
        if self.stream.set_nonblocking(true).is_err() {
            return false;
        }
        // An idle connection that is readable is closed or desynchronized.
        let peeked = self.stream.peek(&mut [0]);
        let is_idle = peeked.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        is_idle && self.stream.set_nonblocking(false).is_ok()
    }
}
