//! The HTTP server and its API formats.

mod applications;
mod formats;
mod http_server;
mod mcp_content;
pub mod mcp_endpoint;
mod responses;
mod status;
mod streaming;
mod timeouts;
