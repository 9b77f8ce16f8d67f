//! Wire formats: JSON, lines, server-sent events, JSON-RPC and URLs.
//!
//! Invariant: this module uses no sockets, clocks or threads. Parsers accept arbitrarily chunked
//! bytes, so any stream can be replayed in a test.

pub mod form;
pub mod json;
pub mod jsonrpc;
pub mod lines;
pub mod multipart;
pub mod sse;
pub mod url;
