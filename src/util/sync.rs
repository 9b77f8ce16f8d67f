//! Synchronization primitives that ignore mutex poisoning.

use super::cancel::{Cancel, POLL_INTERVAL};
use super::clock::{self, Instant};
use super::error::Result;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// Locks `mutex` and ignores poisoning, so that a panic in one request does not fail later ones.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A mutex with a condition variable that is notified on updates.
#[derive(Default)]
pub struct Monitor<T> {
    value: Mutex<T>,
    changed: Condvar,
}

impl<T> Monitor<T> {
    pub const fn new(value: T) -> Monitor<T> {
        Monitor {
            value: Mutex::new(value),
            changed: Condvar::new(),
        }
    }

    /// Locks the value without notifying waiters. Use `update` for changes that waiters depend on.
    pub fn lock(&self) -> MutexGuard<'_, T> {
        lock(&self.value)
    }

    /// Applies `change` to the value and notifies all waiting threads.
    pub fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = change(&mut self.lock());
        self.changed.notify_all();
        result
    }

    /// Waits until `poll` returns `Some`, or until `cancel` is cancelled.
    pub fn wait_for<R>(
        &self,
        cancel: &Cancel,
        mut poll: impl FnMut(&mut T) -> Option<R>,
    ) -> Result<R> {
        let mut value = self.lock();
        loop {
            if let Some(result) = poll(&mut value) {
                return Ok(result);
            }
            cancel.check()?;
            let wait_result = self.changed.wait_timeout(value, POLL_INTERVAL);
            value = wait_result.unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    /// Like `block_until`, but returns `None` after `timeout`.
    pub fn block_with_timeout(
        &self,
        timeout: Duration,
        mut condition: impl FnMut(&T) -> bool,
    ) -> Option<MutexGuard<'_, T>> {
        let started = Instant::now();
        let mut value = self.lock();
        while !condition(&value) {
            let remaining = timeout.checked_sub(started.elapsed())?;
            let wait_result = self
                .changed
                .wait_timeout(value, clock::limit_wait(remaining));
            value = wait_result.unwrap_or_else(PoisonError::into_inner).0;
        }
        Some(value)
    }

    /// Waits until `condition` returns true, and returns the lock guard.
    pub fn wait_until(
        &self,
        cancel: &Cancel,
        mut condition: impl FnMut(&T) -> bool,
    ) -> Result<MutexGuard<'_, T>> {
        let mut value = self.lock();
        while !condition(&value) {
            cancel.check()?;
            let wait_result = self.changed.wait_timeout(value, POLL_INTERVAL);
            value = wait_result.unwrap_or_else(PoisonError::into_inner).0;
        }
        Ok(value)
    }

    /// Waits until `condition` returns true. Does not poll, so an idle thread uses no CPU and the
    /// wait cannot be cancelled.
    pub fn block_until(&self, mut condition: impl FnMut(&T) -> bool) -> MutexGuard<'_, T> {
        self.changed
            .wait_while(self.lock(), |value| !condition(value))
            .unwrap_or_else(PoisonError::into_inner)
    }
}

/// A one-shot event that threads can wait for.
#[derive(Default)]
pub struct Latch(Monitor<bool>);

impl Latch {
    pub fn set(&self) {
        self.0.update(|is_set| *is_set = true);
    }

    pub fn is_set(&self) -> bool {
        *self.0.lock()
    }

    /// Waits until the latch is set or `cancel` is cancelled. Returns true if the latch is set.
    pub fn wait(&self, cancel: &Cancel) -> bool {
        self.0.wait_until(cancel, |&is_set| is_set).is_ok()
    }
}
