//! Parses tool calls that a model writes as text: `inline` for a model family's own markup, and
//! `prompted` for the JSON protocol that the prompt defines.
//!
//! Invariant: this module uses no socket, clock or thread, so a test can replay any stream.

pub mod inline;
pub mod prompted;
mod quoting;
mod rescan;
