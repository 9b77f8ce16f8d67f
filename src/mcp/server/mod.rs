//! The MCP server. `vision-mcp` serves it over [`stdio`], and the bridge over HTTP as `/mcp`.

pub mod compat;
mod content;
mod dispatch;
pub mod elicitation;
pub mod stdio;

pub use dispatch::{
    McpServer, Notifier, Peer, build_invalid_request_error, build_parse_error, is_long_running,
};
