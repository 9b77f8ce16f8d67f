//! The HTTP server: owns the listening socket, and proxies request heads to tiny_http.
//!
//! tiny_http limits neither head size nor idle time, stops accepting when file descriptors are
//! exhausted, and does not expose the socket. Therefore each `connection` has a thread that reads a
//! head within the limits, parses it with tiny_http (`parser`), and calls the handler. The handler
//! reads the body from the client socket and writes the response to it directly.
//!
//! One shared thread (`watcher`) sends keep-alive pings and detects client disconnects.
//!
//! Invariant: this module does not depend on API keys or routes.

mod acceptor;
pub mod body;
mod certificate;
pub mod chunks;
mod connection;
mod exchange;
pub mod head;
mod idle;
mod incoming;
mod input;
mod parser;
mod socket;
mod watcher;

pub use acceptor::HttpServer;
pub use certificate::load_tls_config;
pub use exchange::Exchange;
pub use incoming::Incoming;
