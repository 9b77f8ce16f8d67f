//! Reserves memory as input arrives, so that a declared length alone reserves nothing.
//!
//! If many large inputs each reserved part of the budget and waited for more, they would deadlock.
//! They therefore share a quota of one eighth of the budget, and one at a time has *priority* to
//! exceed it. A *medium* input of known size needs neither, since it reserves its total in one
//! step. While the input with priority waits for memory, a request that holds some may do the same,
//! so that it can finish and release it.

use super::budget::{SMALL_BYTES, try_add};
use super::reservation::Reservation;
use crate::util::cancel::Cancel;
use crate::util::error::{ErrorKind, Result};
use std::sync::atomic::Ordering::Relaxed;

/// The initial buffer capacity. The capacity grows by a factor of four.
const INITIAL_BUFFER_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct IncrementalReservation {
    reservation: Reservation,
    /// The bytes counted against the shared quota.
    quota_bytes: usize,
    has_priority: bool,
    /// If true, skips one attempt to acquire priority, so that earlier waiters acquire it first.
    yields_priority: bool,
    /// The expected final size, or 0 if unknown.
    expected_bytes: usize,
    is_new_request: bool,
}

impl IncrementalReservation {
    /// Creates a reservation for a request body. In-flight requests take precedence, since they may
    /// need more memory to finish.
    pub fn for_new_request(expected_bytes: usize) -> IncrementalReservation {
        let mut reservation = IncrementalReservation::default();
        reservation.expected_bytes = expected_bytes;
        reservation.is_new_request = true;
        reservation
    }

    /// Like `ensure_reserved`, but `bytes` is the total for a step, not the amount received so far.
    pub fn ensure_total_reserved(&mut self, bytes: usize, cancel: &Cancel) -> Result<()> {
        self.expected_bytes = bytes;
        self.ensure_reserved(bytes, cancel)
    }

    /// Ensures that at least `bytes` are reserved.
    pub fn ensure_reserved(&mut self, bytes: usize, cancel: &Cancel) -> Result<()> {
        if bytes <= self.reservation.bytes() {
            return Ok(());
        }
        let budget = self.reservation.budget;
        // Otherwise a request with many images would repeatedly reacquire priority.
        self.yields_priority = budget.has_waiters();
        let result = budget.wait_for_memory(bytes, cancel, || self.try_reserve(bytes));
        // Inputs that were waiting for priority have also timed out and released their memory.
        if self.has_priority
            && result
                .as_ref()
                .is_err_and(|error| error.kind == ErrorKind::Overloaded)
        {
            return budget.wait_for_memory(bytes, cancel, || self.try_reserve(bytes));
        }
        result
    }

    /// Reads an input of up to `max_bytes`. `read` appends at most the given number of bytes, and
    /// fewer only at the end of the input.
    pub fn read_to_end(
        &mut self,
        max_bytes: usize,
        cancel: &Cancel,
        mut read: impl FnMut(&mut Vec<u8>, usize) -> Result<usize>,
    ) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() < max_bytes {
            let capacity = (4 * bytes.len()).max(INITIAL_BUFFER_BYTES).min(max_bytes);
            let spare_capacity = capacity - bytes.len();
            // During reallocation, the old and the new buffer both exist.
            self.ensure_reserved(capacity + bytes.len(), cancel)?;
            bytes.reserve_exact(spare_capacity);
            if read(&mut bytes, spare_capacity)? < spare_capacity {
                bytes.shrink_to_fit();
                break;
            }
        }
        Ok(bytes)
    }

    /// Returns the reservation and resets `self` for the next input.
    pub fn finish(&mut self) -> Reservation {
        let budget = self.reservation.budget;
        self.release_quota();
        self.expected_bytes = 0;
        if std::mem::take(&mut self.has_priority) {
            budget.is_priority_blocked.store(false, Relaxed);
            budget.is_priority_taken.store(false, Relaxed);
        }
        self.reservation.take()
    }

    fn try_reserve(&mut self, bytes: usize) -> bool {
        let reserved_bytes = self.reservation.bytes();
        if bytes <= SMALL_BYTES || self.has_priority {
            let fits = self.reservation.try_grow(bytes - reserved_bytes);
            if self.has_priority {
                self.reservation
                    .budget
                    .is_priority_blocked
                    .store(!fits, Relaxed);
            }
            return fits;
        }
        if (bytes..=self.reservation.budget.get_max_medium_bytes()).contains(&self.expected_bytes) {
            return self
                .reservation
                .try_grow(self.expected_bytes - reserved_bytes);
        }
        if self.is_admitted(bytes) && (self.try_acquire_quota(bytes) || self.try_acquire_priority())
        {
            return self.reservation.try_grow(bytes - reserved_bytes);
        }
        let holds_memory = !self.is_new_request || reserved_bytes > SMALL_BYTES;
        holds_memory
            && self.expected_bytes >= bytes
            && self.reservation.budget.is_priority_blocked.load(Relaxed)
            && self
                .reservation
                .try_grow(self.expected_bytes - reserved_bytes)
    }

    /// Limits new requests to half of the budget, unless other reservations use at most a quarter.
    fn is_admitted(&self, bytes: usize) -> bool {
        let budget = self.reservation.budget;
        let other_bytes = budget.used().saturating_sub(self.reservation.bytes());
        let ceiling = if other_bytes <= budget.get_capacity() / 4 {
            budget.get_large_ceiling()
        } else {
            budget.get_capacity() / 2
        };
        !self.is_new_request || other_bytes + bytes.max(self.expected_bytes) <= ceiling
    }

    fn try_acquire_quota(&mut self, bytes: usize) -> bool {
        let budget = self.reservation.budget;
        let quota = budget.get_capacity() / 8;
        let additional_bytes = bytes.saturating_sub(self.quota_bytes);
        // An input that cannot finish within the quota would only block other inputs.
        let fits = self.expected_bytes <= quota
            && try_add(&budget.incremental_bytes, additional_bytes, quota);
        if fits {
            self.quota_bytes += additional_bytes;
        }
        fits
    }

    fn try_acquire_priority(&mut self) -> bool {
        if std::mem::take(&mut self.yields_priority) {
            return false;
        }
        self.has_priority = !self
            .reservation
            .budget
            .is_priority_taken
            .swap(true, Relaxed);
        if self.has_priority {
            self.release_quota();
        }
        self.has_priority
    }

    fn release_quota(&mut self) {
        if self.quota_bytes > 0 {
            let bytes = std::mem::take(&mut self.quota_bytes);
            self.reservation
                .budget
                .incremental_bytes
                .fetch_sub(bytes, Relaxed);
        }
    }
}

impl Drop for IncrementalReservation {
    fn drop(&mut self) {
        self.finish();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::Budget;

    const MB: usize = 1 << 20;

    fn attach_to_budget(
        budget: &'static Budget,
        mut incremental: IncrementalReservation,
    ) -> IncrementalReservation {
        incremental.reservation = Reservation::empty(budget);
        incremental
    }

    #[test]
    fn in_flight_request_takes_precedence_over_new_request() {
        let budget = Budget::with_capacity(160 * MB);
        let in_flight = Reservation::empty(budget);
        assert!(in_flight.try_grow(60 * MB));
        let mut new_request =
            attach_to_budget(budget, IncrementalReservation::for_new_request(60 * MB));
        assert!(!new_request.try_reserve(MB));
        assert!(attach_to_budget(budget, IncrementalReservation::default()).try_reserve(70 * MB));
        drop(in_flight);
        assert!(new_request.try_reserve(MB));
    }

    #[test]
    fn medium_input_does_not_wait_for_large_inputs() {
        let budget = Budget::with_capacity(160 * MB);
        let [mut first, mut second, mut medium] =
            [(); 3].map(|()| attach_to_budget(budget, IncrementalReservation::default()));
        assert!(first.try_reserve(20 * MB) && second.try_reserve(50 * MB));
        assert!(!medium.try_reserve(MB));
        assert_eq!(medium.ensure_total_reserved(MB, &Cancel::default()), Ok(()));
    }

    #[test]
    fn request_that_blocks_the_input_with_priority_can_finish() {
        let budget = Budget::with_capacity(80 * MB);
        let mut chat = attach_to_budget(budget, IncrementalReservation::for_new_request(15 * MB));
        assert!(chat.try_reserve(15 * MB));
        let body = chat.finish();
        let [mut photo, mut response] =
            [(); 2].map(|()| attach_to_budget(budget, IncrementalReservation::default()));
        assert!(!photo.try_reserve(60 * MB) && !photo.try_reserve(60 * MB));
        assert_eq!(
            response.ensure_total_reserved(20 * MB, &Cancel::default()),
            Ok(())
        );
        drop((body, response));
        assert!(photo.try_reserve(60 * MB));
    }

    #[test]
    fn concurrent_inputs_exceeding_budget_do_not_deadlock() {
        let budget = Budget::with_capacity(80 * MB);
        std::thread::scope(|scope| {
            for _ in 0..12 {
                scope.spawn(|| {
                    let mut incremental =
                        attach_to_budget(budget, IncrementalReservation::default());
                    for megabytes in 1..=45 {
                        incremental
                            .ensure_reserved(megabytes * MB, &Cancel::default())
                            .unwrap();
                        assert!(budget.used() <= 70 * MB);
                        std::thread::yield_now();
                    }
                });
            }
        });
        assert_eq!(
            (budget.used(), budget.incremental_bytes.load(Relaxed)),
            (0, 0)
        );
    }
}
