//! Logs in to remote MCP servers (MCP 2026-07-28, Authorization).
//!
//! An [`Authorizer`] provides the token for each request, and renews the token when the server
//! rejects it. A [`Login`] is the only interactive step. Both use `discovery` to find the issuer,
//! `tokens` to call its token endpoint, and `store` to share tokens between processes.
//!
//! Invariant: a token is sent only to the server for which it was issued.

mod account;
mod authorizer;
mod challenge;
mod discovery;
mod login;
mod logout;
mod pending;
mod refresh;
mod store;
mod tokens;
mod unsaved;

pub use account::Account;
pub use authorizer::{Authorizer, WriteFailure};
pub use login::Login;
pub use logout::{Logout, log_out};
pub use pending::{
    CALLBACK_PATH, LoginSubject, add_pending_login, find_pending_login, finish_pending_login,
};
pub use refresh::finish_refreshes;
