//! The request handlers. `router` maps paths to them.

pub mod activity;
pub mod approvals;
pub mod chat;
pub mod embeddings;
pub mod files;
pub mod login;
pub mod mcp;
pub mod models;
pub mod status;
