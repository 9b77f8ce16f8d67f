//! The memory quota of each API key, which prevents one key from reserving the entire budget.
//!
//! Many call sites reserve memory without access to the request's caller. One thread does nearly
//! all the work of a request, so the current quota is thread-local.

use super::budget::try_add;
use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

thread_local! {
    static CURRENT: RefCell<Option<KeyQuota>> = const { RefCell::new(None) };
}

/// The bytes reserved by one API key. Clones share one counter.
#[derive(Clone, Default)]
pub struct KeyQuota(Arc<AtomicUsize>);

/// A guard. Until it is dropped, the current thread's new reservations count against a quota.
pub struct QuotaScope(());

impl KeyQuota {
    pub fn enter_scope(&self) -> QuotaScope {
        CURRENT.set(Some(self.clone()));
        QuotaScope(())
    }

    /// Identifies the key whose request the current thread serves. It is 0 without a quota.
    pub fn get_current_id() -> usize {
        CURRENT.with_borrow(|quota| {
            quota
                .as_ref()
                .map_or(0, |quota| Arc::as_ptr(&quota.0).addr())
        })
    }

    pub(super) fn get_current() -> Option<KeyQuota> {
        CURRENT.with_borrow(Clone::clone)
    }

    pub(super) fn try_acquire(&self, bytes: usize, max: usize) -> bool {
        try_add(&self.0, bytes, max)
    }

    pub(super) fn force_acquire(&self, bytes: usize) {
        self.0.fetch_add(bytes, Relaxed);
    }

    pub(super) fn release_bytes(&self, bytes: usize) {
        self.0.fetch_sub(bytes, Relaxed);
    }
}

impl Drop for QuotaScope {
    fn drop(&mut self) {
        CURRENT.set(None);
    }
}
