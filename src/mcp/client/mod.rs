//! The MCP client. Its layers, from highest to lowest:
//!
//! - [`McpClient`] lists and calls a server's tools. [`handshake`] creates the client.
//! - `input_round` and `open_call` suspend a call whose server asks the user, in each era.
//! - `connection` sends concurrent requests and waits for their responses.
//! - A [`transport`] sends messages, and passes incoming messages to the [`dispatcher`].

mod connection;
pub mod dispatcher;
pub mod handshake;
mod input_round;
mod open_call;
mod questions;
mod salvage;
mod session;
pub mod slot;
pub mod transport;

pub use open_call::OpenCall;
pub use session::{ClientStep, McpClient};
