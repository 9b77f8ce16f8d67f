//! Parses `servers_config.json`, in flybridge's format and in those of other MCP hosts.
//!
//! The file is read as [`Raw`](crate::codec::json::Raw) text and not as a `Value`, which would
//! silently drop one of two servers with the same name, and turn the argument `1.10` into `1.1`.

mod approval;
mod config;
pub mod edit;
mod filter;
pub mod glob;
mod guards;
mod keys;
mod models;
mod near_misses;
mod oauth;
mod per_user;
mod sandbox;
mod scope;
mod section;
mod transport;

pub use approval::ApprovalRules;
pub use config::{Config, ServerConfig, ServerEntry};
pub use filter::{ToolFilter, ToolRef};
pub use keys::{
    NO_KEY, NamedKey, OWNER_KEY_NAME, find_revoked_keys, format_key_hash, format_key_id,
    is_secret_key,
};
pub use models::NamedModel;
pub use oauth::OAuthSettings;
pub use per_user::PerUser;
pub use sandbox::{SandboxConfig, SandboxRules};
pub use scope::{Scope, VISION_SERVER};
pub use transport::{Program, Remote, RemoteTransport, TransportConfig};
