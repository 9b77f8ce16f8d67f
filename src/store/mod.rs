//! The state that outlasts a request: tool history, approvals, the call journal, stored responses,
//! image descriptions, activity records and counters.
//!
//! A back end implements [`StateStore`]. `buffered` adds write-behind, the size limit and health
//! tracking. A request sees only its own key's records, through a [`Partition`].
//!
//! Invariant: only `compare_and_swap` waits for the disk, and no known secret reaches a back end.

mod activity;
mod backend;
mod buffered;
#[cfg(test)]
mod conformance;
mod key_labels;
mod legacy;
mod memory;
mod partition;
mod sqlite;
mod state;
mod usage;
#[cfg(feature = "valkey")]
mod valkey;

pub use activity::{ActivityLog, ActivityQuery};
pub use backend::StateStore;
pub use buffered::reserve_write_memory;
pub use key_labels::{format_later_label, get_key_name, resolve_key_label};
pub use partition::{Lease, Namespace, Partition, parse_record};
pub use state::State;
pub use usage::{USAGE_COUNTERS, UsageCounters, load_daily_tokens};
