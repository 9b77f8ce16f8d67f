//! The process-wide secret registry, and redaction of its secrets from text.
//!
//! Configuration loaders register secrets with the functions in `detection`. Logs, error messages
//! and tool results then pass through [`redact_secrets`], so individual call sites need no
//! redaction logic.

mod detection;
mod heuristics;
mod registry;

pub use detection::{
    register_embedded_secrets, register_header, register_named_value, register_url_path,
};
pub use registry::{
    MAX_SECRET_BYTES, PLACEHOLDER, may_contain_secret, redact_and_truncate, redact_secrets,
    register_secret, unregister_secret,
};
