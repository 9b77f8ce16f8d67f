//! Per-key usage: request rate, daily tokens, in-flight requests and memory. A reload does not
//! reset it.

use crate::config::servers::{NamedKey, format_key_id};
use crate::memory::KeyQuota;
use crate::store::{self, Namespace, Partition, State};
use crate::util::clock::{self, Instant};
use crate::util::error::{Error, ErrorKind, Result};
use crate::util::ids::Digest;
use crate::util::semaphore::{Permit, Semaphore};
use crate::util::sync::lock;
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

const MINUTE: Duration = Duration::from_secs(60);

/// A stored format, version 1: the number of requests in each Unix second.
const RATE_COUNTERS: Namespace = Namespace("rates.1");

pub struct Quotas {
    max_concurrent_requests: usize,
    by_key: Mutex<HashMap<String, Arc<Quota>>>,
    /// By a key's name and digest.
    labels: Mutex<HashMap<(String, Digest), String>>,
}

pub struct Quota {
    pub memory: KeyQuota,
    in_flight_requests: Semaphore,
    /// The timestamps of the requests in the last minute.
    request_times: Mutex<VecDeque<Instant>>,
}

impl Quotas {
    pub fn new(max_chats: usize) -> Quotas {
        Quotas {
            max_concurrent_requests: max_chats,
            by_key: Mutex::default(),
            labels: Mutex::default(),
        }
    }

    /// Returns the label of `key`. While the store fails, that is one without earlier records.
    pub fn get_label(&self, key: &NamedKey, state: &Arc<State>) -> String {
        let Ok(digest) = key.digest else {
            return key.name.clone();
        };
        let cache_key = (key.name.clone(), digest);
        if let Some(label) = lock(&self.labels).get(&cache_key) {
            return label.clone();
        }
        let id = format_key_id(&digest);
        match store::resolve_key_label(state, &key.name, &id) {
            Ok(label) => lock(&self.labels).entry(cache_key).or_insert(label).clone(),
            Err(_) => store::format_later_label(&key.name, &id),
        }
    }

    /// `key` is a key's label.
    pub fn get_quota(&self, key: &str) -> Arc<Quota> {
        let new_quota = || Quota {
            memory: KeyQuota::default(),
            in_flight_requests: Semaphore::new((self.max_concurrent_requests * 3 / 4).max(1)),
            request_times: Mutex::default(),
        };
        lock(&self.by_key)
            .entry(key.into())
            .or_insert_with(|| new_quota().into())
            .clone()
    }
}

impl Quota {
    /// Records a request, or rejects it if it exceeds `per_minute`. Rejected requests are not
    /// counted. While a shared `store` fails, each bridge counts by itself.
    pub fn record_request(&self, per_minute: usize, store: &Partition) -> Result<()> {
        match store
            .is_remote()
            .then(|| record_shared_request(per_minute, store))
        {
            Some(Ok(None)) => Ok(()),
            Some(Ok(Some(seconds))) => Err(build_rate_error(per_minute, seconds)),
            Some(Err(_)) | None => self.record_local_request(per_minute, Instant::now()),
        }
    }

    fn record_local_request(&self, per_minute: usize, now: Instant) -> Result<()> {
        let mut recent = lock(&self.request_times);
        while recent
            .pop_front_if(|time| now.duration_since(*time) >= MINUTE)
            .is_some()
        {}
        let Some(&oldest) = recent.iter().rev().nth(per_minute - 1) else {
            recent.push_back(now);
            return Ok(());
        };
        let seconds = MINUTE
            .saturating_sub(now.duration_since(oldest))
            .as_secs_f64()
            .ceil() as u64;
        Err(build_rate_error(per_minute, seconds))
    }

    pub fn acquire_request_permit(&self) -> Result<Permit> {
        self.in_flight_requests.try_acquire().ok_or_else(|| {
            let cause = format!(
                "this key is at its limit of {} concurrent requests",
                self.in_flight_requests.limit()
            );
            Error::new(ErrorKind::ConcurrencyLimitReached, cause)
                .with_hint("try again, or raise MAX_CHATS")
        })
    }
}

/// Fails if the key of `store` has used `per_day` tokens today, or if that cannot be determined.
pub fn check_token_budget(per_day: usize, store: &Partition) -> Result<()> {
    let used_tokens: u64 = store::load_daily_tokens(store, 1)?.iter().sum();
    if used_tokens < per_day as u64 {
        return Ok(());
    }
    let seconds = clock::SECONDS_PER_DAY - clock::get_unix_time() % clock::SECONDS_PER_DAY;
    let cause = format!("this key has used its {per_day} tokens for today");
    Err(
        Error::new(ErrorKind::BudgetExhausted(seconds), cause).with_hint(format!(
            "try again in {} h, after midnight UTC, or raise its `tokensPerDay`",
            seconds.div_ceil(3600)
        )),
    )
}

/// Returns the seconds until a request is allowed, or `None` if this one is. It counts the request
/// before it reads the counters, so concurrent bridges cannot exceed `per_minute`.
fn record_shared_request(per_minute: usize, store: &Partition) -> Result<Option<u64>> {
    let store = store.clone().with_ttl(2 * MINUTE);
    let now = clock::get_unix_time();
    let seconds = (now + 1 - MINUTE.as_secs()).to_string().."~".into();
    // Fails at once while the store is down.
    store.list(RATE_COUNTERS, &seconds, 0)?;
    store.increment(RATE_COUNTERS, &now.to_string(), 1);
    store.flush()?;
    let mut total = 0;
    for counter in store.list(RATE_COUNTERS, &seconds, usize::MAX)? {
        total += counter.value.parse().unwrap_or(0);
        if total > per_minute {
            store.increment(RATE_COUNTERS, &now.to_string(), -1);
            let expires_at = counter.path.parse().unwrap_or(now) + MINUTE.as_secs();
            return store.flush().map(|()| Some(expires_at - now));
        }
    }
    Ok(None)
}

fn build_rate_error(per_minute: usize, seconds: u64) -> Error {
    let cause = format!("this key is limited to {per_minute} requests per minute");
    Error::new(ErrorKind::RateLimited(seconds), cause).with_hint(format!(
        "try again in {seconds} s, or raise its `requestsPerMinute`"
    ))
}

#[test]
fn rate_limit_uses_sliding_window() {
    let quota = Quotas::new(1).get_quota("kid");
    let start = Instant::now();
    let request_at = |second| quota.record_local_request(2, start + Duration::from_secs(second));
    assert!(request_at(0).is_ok() && request_at(30).is_ok());
    assert_eq!(request_at(50).unwrap_err().kind, ErrorKind::RateLimited(10));
    assert!(request_at(60).is_ok() && request_at(61).is_err() && request_at(90).is_ok());
}
