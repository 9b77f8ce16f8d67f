//! The MCP client and server supervision.

mod client;
mod dependencies;
mod health;
mod oauth;
mod sandbox;
mod supervision;
