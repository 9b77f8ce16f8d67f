//! Reservations from the memory budget, released on drop.

use super::budget::{Budget, SMALL_BYTES, try_add};
use super::quota::KeyQuota;
use crate::util::cancel::Cancel;
use crate::util::error::Result;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Reserved bytes. The default value is empty and uses the global budget.
pub struct Reservation {
    pub(super) budget: &'static Budget,
    quota: Option<KeyQuota>,
    bytes: AtomicUsize,
}

impl Default for Reservation {
    fn default() -> Reservation {
        let mut reservation = Reservation::empty(Budget::get_global());
        reservation.quota = KeyQuota::get_current();
        reservation
    }
}

impl Reservation {
    /// Reserves `bytes`. Waits briefly if the budget is exhausted.
    pub fn new(bytes: usize, cancel: &Cancel) -> Result<Reservation> {
        let reservation = Reservation::default();
        reservation.grow(bytes, cancel)?;
        Ok(reservation)
    }

    /// Reserves the memory for one thread. Never blocks.
    pub fn for_thread() -> Result<Reservation> {
        let budget = Budget::get_global();
        let reservation = Reservation::empty(budget);
        if !reservation.try_grow_below(budget.get_thread_bytes(), budget.get_capacity()) {
            return Err(budget.build_exhausted_error());
        }
        Ok(reservation)
    }

    pub(super) fn empty(budget: &'static Budget) -> Reservation {
        Reservation {
            budget,
            quota: None,
            bytes: AtomicUsize::new(0),
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// Reserves an additional `bytes`. Waits briefly if the budget is exhausted.
    pub fn grow(&self, bytes: usize, cancel: &Cancel) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let total = self.bytes().saturating_add(bytes);
        self.budget
            .wait_for_memory(total, cancel, || self.try_grow(bytes))
    }

    /// Grows or shrinks the reservation to `bytes`.
    pub fn resize(&self, bytes: usize, cancel: &Cancel) -> Result<()> {
        self.shrink_to(bytes);
        self.grow(bytes.saturating_sub(self.bytes()), cancel)
    }

    /// Reserves an additional `bytes` without blocking and without using the headroom for small
    /// requests.
    pub fn grow_nonblocking(&self, bytes: usize) -> Result<()> {
        if !self.try_grow_below(bytes, self.budget.get_large_ceiling()) {
            return Err(self.budget.build_exhausted_error());
        }
        Ok(())
    }

    pub fn shrink_to(&self, bytes: usize) {
        let before = self.bytes.fetch_min(bytes, Relaxed);
        let freed = before.saturating_sub(bytes);
        self.budget.release_bytes(freed);
        if let Some(quota) = &self.quota {
            quota.release_bytes(freed);
        }
    }

    /// Moves all reserved bytes into a new reservation, leaving `self` empty.
    pub fn take(&self) -> Reservation {
        Reservation {
            budget: self.budget,
            quota: self.quota.clone(),
            bytes: self.bytes.swap(0, Relaxed).into(),
        }
    }

    /// Moves the bytes reserved by `other` into `self`.
    pub fn merge_from(&self, other: Reservation) {
        let bytes = other.bytes.swap(0, Relaxed);
        if let Some(quota) = &other.quota {
            quota.release_bytes(bytes);
        }
        if let Some(quota) = &self.quota {
            quota.force_acquire(bytes);
        }
        self.bytes.fetch_add(bytes, Relaxed);
    }

    pub(super) fn try_grow(&self, bytes: usize) -> bool {
        self.try_grow_below(
            bytes,
            self.budget.get_ceiling(self.bytes().saturating_add(bytes)),
        )
    }

    fn try_grow_below(&self, bytes: usize, ceiling: usize) -> bool {
        let max_quota_bytes = self.budget.get_capacity() / 4 * 3;
        if self
            .quota
            .as_ref()
            .is_some_and(|quota| !quota.try_acquire(bytes, max_quota_bytes))
        {
            return false;
        }
        let fits = self.budget.try_acquire(bytes, ceiling);
        if fits {
            self.bytes.fetch_add(bytes, Relaxed);
        } else if let Some(quota) = &self.quota {
            quota.release_bytes(bytes);
        }
        fits
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

/// A reservation for dispensable data, such as a cache entry. Together these use at most a third of
/// the budget, so they never block required work.
pub struct CacheReservation(Reservation);

impl CacheReservation {
    /// Returns `None` if `bytes` are not available. Never blocks.
    pub fn try_reserve(bytes: usize) -> Option<CacheReservation> {
        CacheReservation::try_reserve_from(Budget::get_global(), bytes)
    }

    fn try_reserve_from(budget: &'static Budget, bytes: usize) -> Option<CacheReservation> {
        let reservation = Reservation::empty(budget);
        // These reservations may be long-lived, so under load only small ones are granted.
        let ceiling = if bytes <= SMALL_BYTES {
            budget.get_large_ceiling()
        } else {
            budget.get_capacity() / 2
        };
        let fits = reservation.try_grow_below(bytes, ceiling)
            && try_add(&budget.cache_bytes, bytes, budget.get_capacity() / 3);
        fits.then(|| CacheReservation(reservation))
    }
}

impl Drop for CacheReservation {
    fn drop(&mut self) {
        self.0.budget.cache_bytes.fetch_sub(self.0.bytes(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::error::ErrorKind;

    const MB: usize = 1 << 20;

    #[test]
    fn large_reservation_leaves_headroom_for_small_reservations() {
        let budget = Budget::with_capacity(80 * MB);
        let [large, medium, small] = [(); 3].map(|()| Reservation::empty(budget));
        assert!(large.try_grow(70 * MB));
        assert!(!medium.try_grow(MB));
        assert!(small.try_grow(100 << 10));
        drop(large);
        assert!(medium.try_grow(MB));
        assert_eq!(budget.used(), MB + (100 << 10));
    }

    #[test]
    fn reservation_exceeding_capacity_fails_immediately() {
        let reservation = Reservation::empty(Budget::with_capacity(80 * MB));
        reservation.grow(60 * MB, &Cancel::default()).unwrap();
        let error = reservation.grow(11 * MB, &Cancel::default()).unwrap_err();
        assert_eq!(error.kind, ErrorKind::ExceedsMemory);
    }

    #[test]
    fn blocked_reservation_succeeds_after_release() {
        let budget = Budget::with_capacity(80 * MB);
        let first = Reservation::empty(budget);
        assert!(first.try_grow(60 * MB));
        let waiter =
            std::thread::spawn(|| Reservation::empty(budget).grow(60 * MB, &Cancel::default()));
        while !budget.has_waiters() {
            std::thread::yield_now();
        }
        drop(first);
        assert_eq!(waiter.join().unwrap(), Ok(()));
    }

    #[test]
    fn cache_reservations_are_limited_to_their_quota() {
        let budget = Budget::with_capacity(90 * MB);
        let first = CacheReservation::try_reserve_from(budget, 30 * MB);
        assert!(first.is_some() && CacheReservation::try_reserve_from(budget, 1).is_none());
        assert_eq!(budget.used(), 30 * MB);
        drop(first);
        assert!(CacheReservation::try_reserve_from(budget, 30 * MB).is_some());
    }
}
