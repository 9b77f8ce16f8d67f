//! Cancellation tokens with optional timeouts.
//!
//! Threads cannot be interrupted, so cancellation uses polling. Polling adds some latency, but
//! needs no registry of blocked threads.
//!
//! Invariant: every blocking operation checks its token at least once per [`POLL_INTERVAL`]. Each
//! exception has a separate timeout or limit: DNS lookup, TCP connect, image decoding, and I/O on
//! the request's client socket.

use super::clock::Instant;
use super::error::{Error, ErrorKind, Result};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// A cancellation token. Clones share state. The default token has no timeout and no parent.
#[derive(Clone, Default)]
pub struct Cancel(Arc<Token>);

#[derive(Default)]
struct Token {
    /// The cancellation reason, set on the first cancellation.
    reason: OnceLock<Error>,
    parent: Option<Cancel>,
    timeout: Option<Timeout>,
}

struct Timeout {
    started: Instant,
    /// Milliseconds from `started` to the last timeout reset.
    reset_millis: AtomicU64,
    duration: Duration,
}

impl Cancel {
    /// Returns a token that expires after `timeout`.
    pub fn from_timeout(timeout: Duration) -> Cancel {
        Cancel::default().with_timeout(timeout)
    }

    /// Returns a child token, which is cancelled with `self` and can also be cancelled separately.
    pub fn create_child(&self) -> Cancel {
        Cancel(Arc::new(Token {
            parent: Some(self.clone()),
            ..Token::default()
        }))
    }

    /// Returns a child token that also expires after `timeout`.
    pub fn with_timeout(&self, timeout: Duration) -> Cancel {
        Cancel(Arc::new(Token {
            reason: OnceLock::new(),
            parent: Some(self.clone()),
            timeout: Some(Timeout {
                started: Instant::now(),
                reset_millis: AtomicU64::new(0),
                duration: timeout,
            }),
        }))
    }

    /// Restarts this token's timeout. Parent timeouts are unaffected.
    pub fn reset_timeout(&self) {
        if let Some(timeout) = &self.0.timeout {
            timeout
                .reset_millis
                .store(timeout.started.elapsed().as_millis() as u64, Relaxed);
        }
    }

    pub fn cancel(&self) {
        self.cancel_with(Error::new(ErrorKind::Cancelled, "cancelled"));
    }

    pub fn cancel_with(&self, reason: Error) {
        self.0.reason.get_or_init(|| reason);
    }

    /// Returns the reason as an error if this token or an ancestor is cancelled or has expired.
    pub fn check(&self) -> Result<()> {
        if let Some(reason) = self.0.reason.get() {
            return Err(reason.clone());
        }
        if let Some(Timeout {
            started,
            reset_millis: renewed_millis,
            duration: length,
        }) = &self.0.timeout
            && started
                .elapsed()
                .saturating_sub(Duration::from_millis(renewed_millis.load(Relaxed)))
                >= *length
        {
            return Err(Error::timed_out(format!("timed out after {length:?}")));
        }
        match &self.0.parent {
            Some(parent) => parent.check(),
            None => Ok(()),
        }
    }

    pub fn is_cancelled(&self) -> bool {
        self.check().is_err()
    }

    /// Sleeps for `duration`. Returns an error early if the token is cancelled.
    pub fn sleep(&self, duration: Duration) -> Result<()> {
        let started = Instant::now();
        while let Some(remaining) = duration.checked_sub(started.elapsed()) {
            self.check()?;
            std::thread::sleep(remaining.min(POLL_INTERVAL));
        }
        self.check()
    }
}
