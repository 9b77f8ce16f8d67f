//! Supervises MCP servers.
//!
//! Each server has a thread, implemented in `lifecycle`, that starts the server, tracks its tool
//! list, and restarts it after a disconnection. Other modules use a [`ServerHandle`] to read the
//! server's status and call its tools.

mod child;
mod child_env;
mod handle;
mod health;
mod held_calls;
mod install;
mod instances;
mod launch;
mod lifecycle;
pub mod resources;
mod spawn;
mod state;
mod threads;
mod user_login;

pub use handle::ServerHandle;
pub use state::{Phase, READY_TIMEOUT, RunMode, ServerStatus};
pub use threads::Supervisor;
pub use user_login::begin_login;
