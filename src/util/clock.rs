//! The monotonic clock and the wall clock. Every timeout and TTL reads the time here.
//!
//! Tests inject an offset: in a debug build, `FLYBRIDGE_TEST_CLOCK` names a file whose first eight
//! bytes are the milliseconds (little-endian) to add to both clocks. A release build ignores it.

use std::fs::File;
use std::ops::{Add, Range};
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub const SECONDS_PER_DAY: u64 = 86_400;

/// The interval at which a blocked thread polls an injected clock.
const TEST_CLOCK_POLL_INTERVAL: Duration = Duration::from_millis(20);

static OFFSET_FILE: LazyLock<Option<File>> =
    LazyLock::new(|| File::open(std::env::var_os("FLYBRIDGE_TEST_CLOCK")?).ok());

/// A `std::time::Instant` that includes the injected offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(std::time::Instant);

impl Instant {
    pub fn now() -> Instant {
        Instant(std::time::Instant::now() + read_test_offset().unwrap_or_default())
    }

    pub fn elapsed(self) -> Duration {
        Instant::now().duration_since(self)
    }

    /// Returns zero if `earlier` is later than `self`.
    pub fn duration_since(self, earlier: Instant) -> Duration {
        self.0.duration_since(earlier.0)
    }
}

impl Add<Duration> for Instant {
    type Output = Instant;

    fn add(self, duration: Duration) -> Instant {
        Instant(self.0 + duration)
    }
}

fn read_test_offset() -> Option<Duration> {
    if !cfg!(debug_assertions) {
        return None;
    }
    let mut bytes = [0; 8];
    OFFSET_FILE.as_ref()?.read_exact_at(&mut bytes, 0).ok()?;
    Some(Duration::from_millis(u64::from_le_bytes(bytes)))
}

/// Returns how long a thread may block before it reads the clock again, given `remaining` time.
pub fn limit_wait(remaining: Duration) -> Duration {
    match read_test_offset() {
        Some(_) => remaining.min(TEST_CLOCK_POLL_INTERVAL),
        None => remaining,
    }
}

pub fn get_time_since_epoch() -> Duration {
    let now = SystemTime::now() + read_test_offset().unwrap_or_default();
    now.duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// Returns the seconds since the Unix epoch.
pub fn get_unix_time() -> u64 {
    get_time_since_epoch().as_secs()
}

pub fn get_unix_milliseconds() -> u64 {
    get_time_since_epoch().as_millis() as u64
}

/// Returns the UTC date of `unix_time`, such as `2027-01-31`.
pub fn format_date(unix_time: u64) -> String {
    format_rfc3339(unix_time)[.."2027-01-31".len()].into()
}

pub fn format_rfc3339(unix_time: u64) -> String {
    let mut days = unix_time / SECONDS_PER_DAY;
    let mut year = 1970;
    while days >= 365 + count_leap_days(year) {
        days -= 365 + count_leap_days(year);
        year += 1;
    }
    let mut month = 1;
    for month_length in [
        31,
        28 + count_leap_days(year),
        31,
        30,
        31,
        30,
        31,
        31,
        30,
        31,
        30,
    ] {
        if days < month_length {
            break;
        }
        days -= month_length;
        month += 1;
    }
    let day = days + 1;
    let hour = unix_time / 3600 % 24;
    let minute = unix_time / 60 % 60;
    let second = unix_time % 60;
    format!("{year}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}Z")
}

/// Returns the Unix times of the UTC day, minute or second that `text`, a prefix of a time in the
/// format of `format_rfc3339`, denotes.
pub fn parse_utc_period(text: &str) -> Option<Range<u64>> {
    const END_OF_YEAR_9999: u64 = 253_402_300_800;
    let prefix = text.trim_end_matches('Z').replace(' ', "T");
    let seconds = match prefix.len() {
        10 => SECONDS_PER_DAY,
        16 => 60,
        19 => 1,
        _ => return None,
    };
    // The format sorts like the time, so a binary search inverts it.
    let (mut start, mut end) = (0, END_OF_YEAR_9999);
    while start < end {
        let middle = start.midpoint(end);
        if format_rfc3339(middle) < prefix {
            start = middle + 1;
        } else {
            end = middle;
        }
    }
    format_rfc3339(start)
        .starts_with(&prefix)
        .then_some(start..start + seconds)
}

fn count_leap_days(year: u64) -> u64 {
    let is_leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
    u64::from(is_leap)
}

#[test]
fn format_rfc3339_handles_leap_years() {
    assert_eq!(format_rfc3339(0), "1970-01-01T00:00:00Z");
    assert_eq!(format_rfc3339(1_709_251_199), "2024-02-29T23:59:59Z");
    assert_eq!(format_rfc3339(1_735_689_599), "2024-12-31T23:59:59Z");
    assert_eq!(format_rfc3339(4_107_542_400), "2100-03-01T00:00:00Z");
}

#[test]
fn parse_utc_period_accepts_only_valid_dates_and_times() {
    assert_eq!(parse_utc_period("1970-01-02"), Some(86_400..172_800));
    assert_eq!(
        parse_utc_period("2024-02-29T12:00:01Z"),
        Some(1_709_208_001..1_709_208_002)
    );
    assert_eq!(
        parse_utc_period("2024-02-29 12:00"),
        Some(1_709_208_000..1_709_208_060)
    );
    for invalid in [
        "2027-02-29",
        "08.01.2027",
        "2027-01-08T24:00",
        "yesterday",
        "",
    ] {
        assert_eq!(parse_utc_period(invalid), None, "{invalid}");
    }
}
