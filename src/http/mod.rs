//! The HTTP interface.
//!
//! [`server`] owns the listening socket and passes each request to `service`, which looks up the
//! route in `router`, authenticates the request and calls a function in `handlers`. Chat handlers
//! use an adapter in [`api`] to translate the client's API format.
//!
//! Invariant: no other module uses tiny_http, and no handler reads a body before the request is
//! authenticated.

pub mod api;
pub mod auth;
mod cors;
pub mod errors;
mod handler_context;
mod handlers;
mod key_file;
mod listen;
mod responder;
mod response_bytes;
mod revocation;
mod router;
pub mod server;
mod service;
pub mod ui;

pub use listen::bind_listener;
pub use service::Server;
