//! Images and documents.

mod attachments;
mod documents;
mod images;
mod mcp_server;
pub mod sources;
