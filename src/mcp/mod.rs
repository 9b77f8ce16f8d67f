//! The Model Context Protocol, as a client and as a server, in all five revisions.
//!
//! The specification defines two groups. The four *legacy* revisions open a session with
//! `initialize`. The *modern* revision, 2026-07-28, is stateless: each request declares its
//! revision in `_meta`. Comments cite the specification by revision, page and section.

pub mod client;
pub mod headers;
mod message_reader;
pub mod server;
pub mod version;
