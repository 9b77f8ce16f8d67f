//! Schedules token refreshes, so that a slow issuer does not delay calls with a valid token.

use super::unsaved;
use crate::log;
use crate::memory::threads;
use crate::util::clock::Instant;
use crate::util::error::Result;
use crate::util::sync::Monitor;
use std::sync::Arc;
use std::time::Duration;

/// How long callers wait, from the start of a refresh, before they use the old token.
const MAX_WAIT: Duration = Duration::from_millis(500);

const MIN_BACKOFF: Duration = Duration::from_secs(2);
const MAX_BACKOFF: Duration = Duration::from_secs(60);

/// Exceeds the timeout of one request to an issuer.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(25);

static IN_FLIGHT_COUNT: Monitor<usize> = Monitor::new(0);

/// Refreshes a token that is about to expire: in the background, one attempt at a time, with
/// exponential backoff.
#[derive(Default)]
pub struct EarlyRefresh(Arc<Monitor<RefreshState>>);

#[derive(Default)]
struct RefreshState {
    running_since: Option<Instant>,
    retry_at: Option<Instant>,
    backoff: Duration,
}

impl EarlyRefresh {
    /// Starts `refresh`, unless one is running or the backoff has not elapsed, and waits briefly.
    pub fn run_refresh(&self, refresh: impl FnOnce() -> Result<()> + Send + 'static) {
        let mut state = self.0.lock();
        let now = Instant::now();
        if state.running_since.is_none() && state.retry_at.is_none_or(|time| time <= now) {
            let shared_state = self.0.clone();
            let thread = threads::spawn("oauth-refresh", move || {
                let result = refresh();
                shared_state.update(|state| state.record_result(&result));
            });
            state.running_since = thread.is_ok().then_some(now);
        }
        let Some(started) = state.running_since else {
            return;
        };
        drop(state);
        let timeout = MAX_WAIT.saturating_sub(started.elapsed());
        drop(
            self.0
                .block_with_timeout(timeout, |state| state.running_since.is_none()),
        );
    }
}

impl RefreshState {
    fn record_result(&mut self, result: &Result<()>) {
        let Err(error) = result else {
            *self = RefreshState::default();
            return;
        };
        self.running_since = None;
        self.backoff = (2 * self.backoff).clamp(MIN_BACKOFF, MAX_BACKOFF);
        self.retry_at = Some(Instant::now() + self.backoff);
        log!(Warn, "the token refresh failed: {error}");
    }
}

/// Marks a token request whose response has not been stored yet.
pub struct InFlight(());

impl InFlight {
    pub fn begin() -> InFlight {
        IN_FLIGHT_COUNT.update(|count| *count += 1);
        InFlight(())
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        IN_FLIGHT_COUNT.update(|count| *count -= 1);
    }
}

/// Waits for running token requests and stores their results. Call it before the process exits.
pub fn finish_refreshes() {
    drop(IN_FLIGHT_COUNT.block_with_timeout(SHUTDOWN_TIMEOUT, |count| *count == 0));
    unsaved::flush_all();
}

#[test]
fn failed_refresh_is_not_retried_during_the_backoff() {
    let early_refresh = EarlyRefresh::default();
    let failure = Err(crate::util::error::Error::peer("HTTP 504"));
    for expected_seconds in [2, 4, 8, 16, 32, 60, 60] {
        early_refresh.0.lock().record_result(&failure);
        assert_eq!(early_refresh.0.lock().backoff.as_secs(), expected_seconds);
    }
    early_refresh.run_refresh(|| Ok(()));
    let state = early_refresh.0.lock();
    assert!(state.running_since.is_none() && state.backoff == MAX_BACKOFF);
}
