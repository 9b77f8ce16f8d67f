//! A non-blocking semaphore for concurrency limits, such as `MAX_CHATS`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Counts acquired permits, up to `limit`. Clones share one counter.
#[derive(Clone)]
pub struct Semaphore {
    used: Arc<AtomicUsize>,
    limit: usize,
}

/// A permit of a [`Semaphore`], released on drop.
pub struct Permit(Arc<AtomicUsize>);

impl Semaphore {
    pub fn new(limit: usize) -> Semaphore {
        Semaphore {
            used: Arc::default(),
            limit,
        }
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Returns `None` if no permit is available.
    pub fn try_acquire(&self) -> Option<Permit> {
        let increment = |used: usize| (used < self.limit).then_some(used + 1);
        self.used.try_update(Relaxed, Relaxed, increment).ok()?;
        Some(Permit(self.used.clone()))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
