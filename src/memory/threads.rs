//! Starts threads whose stacks are reserved from the memory budget.

use super::quota::KeyQuota;
use super::reservation::Reservation;
use crate::util::error::{Error, Result};
use std::thread::{self, JoinHandle, Scope, ScopedJoinHandle};

/// The stack size of each thread. An rlimit counts the full stack, resident or not, so Rust's
/// default of 2 MB would allow only a few dozen concurrent requests. Recursion is bounded by the
/// JSON depth limit and fits in this size. Unoptimized builds need far more.
pub const STACK_BYTES: usize = if cfg!(debug_assertions) {
    2 << 20
} else {
    384 << 10
};

/// Spawns a named thread. Unlike `thread::spawn`, returns an error if thread creation fails.
pub fn spawn(name: &str, task: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let builder = thread::Builder::new().name(name.into());
    builder
        .spawn(attach_reservation(task)?)
        .map_err(build_spawn_error)
}

/// The thread works for the current request, and inherits its key's quota.
pub fn spawn_scoped<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    task: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>> {
    let quota = KeyQuota::get_current();
    let task = move || {
        let _scope = quota.as_ref().map(KeyQuota::enter_scope);
        task()
    };
    thread::Builder::new()
        .spawn_scoped(scope, attach_reservation(task)?)
        .map_err(build_spawn_error)
}

/// Runs `task` on a thread with an enlarged stack and returns its result. Intended for third-party
/// code with unknown stack usage.
pub fn run_with_large_stack<T: Send>(task: impl FnOnce() -> T + Send) -> Result<T> {
    const STACK_MULTIPLIER: usize = 8;
    let _memory: Vec<_> = (0..STACK_MULTIPLIER)
        .map(|_| Reservation::for_thread())
        .collect::<Result<_>>()?;
    thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(STACK_MULTIPLIER * STACK_BYTES);
        Ok(join(
            builder
                .spawn_scoped(scope, task)
                .map_err(build_spawn_error)?,
        ))
    })
}

/// Joins `thread` and returns its result. Propagates a panic to the current thread.
pub fn join<T>(thread: ScopedJoinHandle<T>) -> T {
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Wraps `task` in a closure that owns one thread's memory reservation until it returns.
fn attach_reservation<T>(task: impl FnOnce() -> T) -> Result<impl FnOnce() -> T> {
    let memory = Reservation::for_thread()?;
    Ok(move || {
        let _memory = memory;
        task()
    })
}

fn build_spawn_error(error: std::io::Error) -> Error {
    Error::overloaded(format!("cannot start a thread: {error}"))
}
