//! The injected clock of the process under test. See `src/util/clock.rs`.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{TestEnv, poll_until};

/// A value for timeout settings. It is long enough not to expire in real time, and half of it is
/// below the bridge's 10 s timeout for an HTTP response head.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(16);

/// How long a test observes that an event does not occur. It exceeds the bridge's poll interval.
const OBSERVATION_TIME: Duration = Duration::from_millis(300);

/// How long the bridge gets to react to an expired timeout before the clock advances again.
const REACTION_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_ADVANCE_COUNT: usize = 10;

/// The offset file that `FLYBRIDGE_TEST_CLOCK` names. Clones share the file.
#[derive(Clone)]
pub struct Clock {
    file: Arc<File>,
    created: Instant,
}

impl Clock {
    pub fn new(path: &str) -> Self {
        let file = File::create_new(path).unwrap();
        file.write_all_at(&[0; 8], 0).unwrap();
        Self {
            file: Arc::new(file),
            created: Instant::now(),
        }
    }

    /// Returns the real time since `new` plus the offset.
    pub fn elapsed(&self) -> Duration {
        self.created.elapsed() + self.read_offset()
    }

    fn read_offset(&self) -> Duration {
        let mut bytes = [0; 8];
        self.file.read_exact_at(&mut bytes, 0).unwrap();
        Duration::from_millis(u64::from_le_bytes(bytes))
    }
}

impl TestEnv {
    /// Adds `duration` to the offset. It writes in place, because the bridge keeps the file open.
    pub fn advance_clock(&self, duration: Duration) {
        let milliseconds = (self.clock.read_offset() + duration).as_millis() as u64;
        self.clock
            .file
            .write_all_at(&milliseconds.to_le_bytes(), 0)
            .unwrap();
    }

    /// Advances the clock until `has_expired` is true, and asserts that half of `timeout` is not
    /// enough. It advances repeatedly, because the bridge may not have started its timer yet.
    #[track_caller]
    pub fn expire_timeout(&self, timeout: Duration, mut has_expired: impl FnMut() -> bool) {
        self.advance_clock(timeout / 2);
        if poll_until(OBSERVATION_TIME, &mut has_expired) {
            // On a loaded machine, the other half may have passed in real time.
            let elapsed = self.clock.elapsed();
            assert!(
                elapsed >= timeout,
                "the {timeout:?} timeout expired after {elapsed:?}"
            );
            return;
        }
        for _ in 0..MAX_ADVANCE_COUNT {
            self.advance_clock(timeout);
            if poll_until(REACTION_TIMEOUT, &mut has_expired) {
                return;
            }
        }
        panic!("the {timeout:?} timeout did not expire");
    }
}

/// Asserts that `condition` stays false for [`OBSERVATION_TIME`]. Load cannot cause a failure.
#[track_caller]
pub fn assert_stays_false(description: &str, condition: impl FnMut() -> bool) {
    assert!(
        !poll_until(OBSERVATION_TIME, condition),
        "unexpected {description}"
    );
}
