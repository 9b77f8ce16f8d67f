//! Composes the configured servers and models, the `see` tool and the agent loop.
//!
//! Servers can start or stop, and the config can be reloaded, at any time. Each request uses one
//! [`Snapshot`] for its entire turn, which isolates it from those changes.

mod catalogs;
mod config_file;
mod housekeeping;
mod local_models;
mod pins;
mod quotas;
mod routing;
mod servers;
mod service;
mod setup;
mod snapshot;
mod snapshot_cache;

pub use config_file::{ConfigFile, FileWatcher};
pub use housekeeping::start_housekeeping;
pub use quotas::check_token_budget;
pub use routing::ListedModel;
pub use servers::ActiveServer;
pub use service::Bridge;
pub use snapshot::Snapshot;
