//! The activity record: the tool calls, decisions and outcome of a request.
//!
//! Each request updates its [`Record`] while it runs. `store::ActivityLog` then stores it for
//! `/activity`, and appends it to `ACTIVITY_FILE`.
//!
//! Invariant: a record has a bounded size, and contains no registered secret.

mod file;
mod record;

pub use file::{ActivityFile, open_activity_file};
pub use record::{Detail, ExcludedTools, MAX_TEXT_BYTES, Record};
