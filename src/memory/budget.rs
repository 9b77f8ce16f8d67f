//! The atomic counters that track all reservations.

use crate::util::cancel::Cancel;
use crate::util::clock::Instant;
use crate::util::error::{Error, ErrorKind, Result};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

/// A reservation up to this size may use the entire budget.
pub(super) const SMALL_BYTES: usize = 256 << 10;

/// Memory outside all reservations: the executable's pages, tool lists and allocator overhead.
const OVERHEAD_BYTES: usize = 16 << 20;

/// A wait times out after this long without a large release, and at the latest after `MAX_WAIT`.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_WAIT: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

static GLOBAL_BUDGET: Budget = Budget::new();

#[derive(Clone, Copy)]
pub struct Limit {
    pub bytes: usize,
    /// The bytes charged for each thread.
    pub thread_bytes: usize,
    /// Makes the allocator return its free pages to the OS.
    pub purge: fn(),
}

pub struct Budget {
    /// While unset, every reservation succeeds.
    limit: OnceLock<Limit>,
    used: AtomicUsize,
    /// The parts of `used` that count against the cache quota and the incremental quota.
    pub(super) cache_bytes: AtomicUsize,
    pub(super) incremental_bytes: AtomicUsize,
    /// True while an `IncrementalReservation` has priority, which lets it exceed the quota.
    pub(super) is_priority_taken: AtomicBool,
    /// True while that reservation waits for memory.
    pub(super) is_priority_blocked: AtomicBool,
    waiters: AtomicUsize,
    large_releases: AtomicUsize,
}

impl Budget {
    const fn new() -> Budget {
        Budget {
            limit: OnceLock::new(),
            used: AtomicUsize::new(0),
            cache_bytes: AtomicUsize::new(0),
            incremental_bytes: AtomicUsize::new(0),
            is_priority_taken: AtomicBool::new(false),
            is_priority_blocked: AtomicBool::new(false),
            waiters: AtomicUsize::new(0),
            large_releases: AtomicUsize::new(0),
        }
    }

    pub fn get_global() -> &'static Budget {
        &GLOBAL_BUDGET
    }

    /// Creates a separate budget for a test, with a capacity of `bytes`.
    #[cfg(test)]
    pub(super) fn with_capacity(bytes: usize) -> &'static Budget {
        let budget = Box::leak(Box::new(Budget::new()));
        budget.set_limit(Limit {
            bytes: bytes + OVERHEAD_BYTES,
            thread_bytes: 0,
            purge: || {},
        });
        budget
    }

    /// Sets the limit. Later calls have no effect.
    pub fn set_limit(&self, limit: Limit) {
        self.limit.get_or_init(|| limit);
    }

    pub fn get_limit_bytes(&self) -> usize {
        self.limit.get().map_or(usize::MAX, |limit| limit.bytes)
    }

    pub fn get_thread_bytes(&self) -> usize {
        self.limit.get().map_or(0, |limit| limit.thread_bytes)
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Returns the total number of bytes that can be reserved.
    pub fn get_capacity(&self) -> usize {
        self.get_limit_bytes().saturating_sub(OVERHEAD_BYTES)
    }

    /// Returns true if even small reservations may soon fail.
    pub fn is_nearly_full(&self) -> bool {
        self.used() > self.get_capacity() / 16 * 15
    }

    /// Returns true if a thread is waiting for memory, in which case caches should evict entries.
    pub fn has_waiters(&self) -> bool {
        self.waiters.load(Relaxed) > 0
    }

    /// Returns the maximum total usage at which a reservation of `bytes` is granted.
    pub(super) fn get_ceiling(&self, bytes: usize) -> usize {
        if bytes <= SMALL_BYTES {
            self.get_capacity()
        } else {
            self.get_large_ceiling()
        }
    }

    pub(super) fn get_large_ceiling(&self) -> usize {
        self.get_capacity() / 8 * 7
    }

    /// Returns the maximum size of a medium reservation, many of which fit concurrently.
    pub(super) fn get_max_medium_bytes(&self) -> usize {
        self.get_capacity() / 32
    }

    pub(super) fn try_acquire(&self, bytes: usize, ceiling: usize) -> bool {
        let fits = try_add(&self.used, bytes, ceiling);
        // Recently freed pages belong to no reservation, but the kernel still counts them.
        if fits
            && bytes > 16 * SMALL_BYTES
            && self.used() > self.get_capacity() / 2
            && let Some(limit) = self.limit.get()
        {
            (limit.purge)();
        }
        fits
    }

    pub(super) fn release_bytes(&self, bytes: usize) {
        if bytes > 0 {
            self.used.fetch_sub(bytes, Relaxed);
        }
        if bytes > self.get_max_medium_bytes() / 2 {
            self.large_releases.fetch_add(1, Relaxed);
        }
    }

    /// Returns an error if `bytes` would not fit even in an empty budget.
    pub fn check_capacity(&self, bytes: usize) -> Result<()> {
        if bytes <= self.get_ceiling(bytes) {
            return Ok(());
        }
        let cause = format!(
            "this needs about {} MB of memory, which is more than MEMORY_LIMIT ({} MB) allows",
            bytes.div_ceil(1 << 20),
            self.get_limit_bytes() >> 20
        );
        Err(Error::new(ErrorKind::ExceedsMemory, cause)
            .with_hint("make it smaller, or raise the limit"))
    }

    /// Retries `attempt` until it returns true. `total_bytes` is the reservation's size on success.
    pub(super) fn wait_for_memory(
        &self,
        total_bytes: usize,
        cancel: &Cancel,
        mut attempt: impl FnMut() -> bool,
    ) -> Result<()> {
        self.check_capacity(total_bytes)?;
        if attempt() {
            return Ok(());
        }
        self.waiters.fetch_add(1, Relaxed);
        let result = self.retry_until_stalled(&cancel.with_timeout(MAX_WAIT), attempt);
        self.waiters.fetch_sub(1, Relaxed);
        cancel.check()?;
        result.ok_or_else(|| self.build_exhausted_error())
    }

    fn retry_until_stalled(
        &self,
        cancel: &Cancel,
        mut attempt: impl FnMut() -> bool,
    ) -> Option<()> {
        let mut seen_releases = self.large_releases.load(Relaxed);
        let mut last_progress = Instant::now();
        while last_progress.elapsed() < STALL_TIMEOUT {
            cancel.sleep(RETRY_INTERVAL).ok()?;
            if attempt() {
                return Some(());
            }
            let releases = self.large_releases.load(Relaxed);
            if releases != seen_releases {
                seen_releases = releases;
                last_progress = Instant::now();
            }
        }
        None
    }

    pub fn build_exhausted_error(&self) -> Error {
        let megabytes = self.get_limit_bytes() >> 20;
        Error::overloaded(format!(
            "other work holds the memory that MEMORY_LIMIT ({megabytes} MB) allows"
        ))
        .with_hint("try again, or raise the limit")
    }
}

/// Adds `amount` to `counter` unless the sum would exceed `max`. Returns true on success.
pub(super) fn try_add(counter: &AtomicUsize, amount: usize, max: usize) -> bool {
    let add = |count: usize| count.checked_add(amount).filter(|&sum| sum <= max);
    counter.try_update(Relaxed, Relaxed, add).is_ok()
}
