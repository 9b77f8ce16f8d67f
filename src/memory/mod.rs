//! The process-wide memory budget, `MEMORY_LIMIT`.
//!
//! Rust aborts when an allocation fails, and the kernel kills a process that exceeds its cgroup
//! limit. Code that may allocate a large amount therefore first acquires a [`Reservation`] for its
//! estimated peak usage. Three rules prevent one request from starving the others:
//!
//! - The last eighth of the budget is limited to small reservations, so small requests always run.
//! - Dispensable data, such as cache entries, uses a [`CacheReservation`]. These share one quota.
//! - Input of unknown length uses an [`IncrementalReservation`], which grows as the input arrives.
//!   These share another quota.
//!
//! A reservation that does not fit waits while other threads release memory, and is then rejected.

mod budget;
mod incremental;
mod quota;
mod reservation;
pub mod threads;

pub use budget::{Budget, Limit};
pub use incremental::IncrementalReservation;
pub use quota::{KeyQuota, QuotaScope};
pub use reservation::{CacheReservation, Reservation};
