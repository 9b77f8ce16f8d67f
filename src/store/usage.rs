//! Each API key's request, call and token counts, summed over restarts and bridges.
//!
//! This is a stored format, version 1: one counter for each of `USAGE_COUNTERS`, in `usage.1`,
//! and one for the tokens of each UTC date, in `daily_tokens.1`.

use super::partition::{Namespace, Partition};
use super::state::State;
use crate::telemetry::metrics;
use crate::util::clock;
use crate::util::error::Result;
use crate::util::sync::lock;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

const NAMESPACE: Namespace = Namespace("usage.1");

const DAILY_TOKENS: Namespace = Namespace("daily_tokens.1");

pub const USAGE_COUNTERS: [&str; 4] = [
    "requests",
    "tool_calls",
    "prompt_tokens",
    "completion_tokens",
];

/// One count for each of `USAGE_COUNTERS`.
type Counts = [u64; 4];

/// Copies the increments of the process's metrics to the store, off the request path.
#[derive(Default)]
pub struct UsageCounters {
    saved_counts: Mutex<BTreeMap<String, Counts>>,
}

impl UsageCounters {
    /// Saves the increments of `only_key`, or of every key.
    pub fn save_increments(&self, state: &Arc<State>, only_key: Option<&str>) {
        let mut saved_counts = lock(&self.saved_counts);
        for (key, usage) in metrics::get_key_usage(only_key) {
            let counts = [
                usage.requests.values().sum(),
                usage.tool_calls,
                usage.tokens.prompt,
                usage.tokens.completion,
            ];
            let previous = saved_counts.insert(key.clone(), counts).unwrap_or_default();
            let [tokens, previous_tokens] = [counts, previous]
                .map(|[_, _, prompt, completion]| prompt.saturating_add(completion));
            if tokens > previous_tokens {
                let date = clock::format_date(clock::get_unix_time());
                // Otherwise a key could reset its budget by filling the store.
                Partition::new(state, &key).with_late_eviction().increment(
                    DAILY_TOKENS,
                    &date,
                    i64::try_from(tokens - previous_tokens).unwrap_or(i64::MAX),
                );
            }
            for ((name, count), previous) in USAGE_COUNTERS.iter().zip(counts).zip(previous) {
                if count > previous {
                    Partition::new(state, &key).increment(
                        NAMESPACE,
                        name,
                        i64::try_from(count - previous).unwrap_or(i64::MAX),
                    );
                }
            }
        }
    }

    /// Like `save_increments`, and makes them visible to reads.
    pub fn flush_increments(&self, state: &Arc<State>, only_key: Option<&str>) {
        self.save_increments(state, only_key);
        if state.get_error().is_none() {
            let _ = state.flush();
        }
    }

    /// Returns the counts of `only_key`, or of every key.
    pub fn load_totals(
        &self,
        state: &Arc<State>,
        only_key: Option<&str>,
    ) -> BTreeMap<String, Counts> {
        self.flush_increments(state, only_key);
        let mut totals = BTreeMap::new();
        for partition in Partition::list_all(state, only_key) {
            let read_count = |name| partition.get(NAMESPACE, name).ok()??.parse().ok();
            let counts = USAGE_COUNTERS.map(|name| read_count(name).unwrap_or(0));
            if counts != Counts::default() {
                totals.insert(partition.get_owner().into(), counts);
            }
        }
        totals
    }
}

/// Returns the tokens of the key of `store` on each of the last `day_count` UTC days, the oldest
/// first.
pub fn load_daily_tokens(store: &Partition, day_count: u64) -> Result<Vec<u64>> {
    let today = clock::get_unix_time();
    let dates = Vec::from_iter(
        (0..day_count)
            .rev()
            .map(|age| clock::format_date(today - age * clock::SECONDS_PER_DAY)),
    );
    let records = store.list(
        DAILY_TOKENS,
        &(dates.first().cloned().unwrap_or_default().."~".into()),
        usize::MAX,
    )?;
    let get_count = |date: &String| {
        records
            .iter()
            .find(|record| record.path == *date)?
            .value
            .parse()
            .ok()
    };
    Ok(dates
        .iter()
        .map(|date| get_count(date).unwrap_or(0))
        .collect())
}
