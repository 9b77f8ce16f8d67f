//! The back end that writes nothing to disk.

use super::backend::{
    Batch, EVICTION_BATCH_SIZE, Operation, RECORD_OVERHEAD_BYTES, Record, StateStore,
    add_to_counter,
};
use crate::util::error::Result;
use crate::util::sync::lock;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Mutex;

#[derive(Default)]
pub struct MemoryStore(Mutex<BTreeMap<String, OwnerRecords>>);

#[derive(Default)]
struct OwnerRecords {
    /// Each value with its expiry time.
    by_path: BTreeMap<String, (String, u64)>,
    by_expiry: BTreeSet<(u64, String)>,
    bytes: usize,
}

impl OwnerRecords {
    fn get_value(&self, path: &str, now: u64) -> Option<&str> {
        let (value, expires_at) = self.by_path.get(path)?;
        (*expires_at > now).then_some(value)
    }

    fn insert(&mut self, path: &str, value: String, expires_at: u64) {
        self.remove(path);
        self.bytes += RECORD_OVERHEAD_BYTES + path.len() + value.len();
        self.by_expiry.insert((expires_at, path.into()));
        self.by_path.insert(path.into(), (value, expires_at));
    }

    fn remove(&mut self, path: &str) -> Option<String> {
        let (path, (value, expires_at)) = self.by_path.remove_entry(path)?;
        self.bytes -= RECORD_OVERHEAD_BYTES + path.len() + value.len();
        self.by_expiry.remove(&(expires_at, path));
        Some(value)
    }
}

impl StateStore for MemoryStore {
    fn list(
        &self,
        owner: &str,
        paths: &Range<String>,
        limit: usize,
        now: u64,
    ) -> Result<Vec<Record>> {
        let owners = lock(&self.0);
        let entries = owners.get(owner).into_iter().flat_map(|records| {
            records
                .by_path
                .range::<String, _>(&paths.start..&paths.end)
                .rev()
        });
        let live_entries = entries
            .filter(|(_, (_, expires_at))| *expires_at > now)
            .take(limit);
        let records = live_entries.map(|(path, (value, expires_at))| Record {
            path: path.clone(),
            value: value.clone(),
            expires_at: *expires_at,
        });
        Ok(records.collect())
    }

    fn write(&self, batch: &Batch, now: u64) -> Result<()> {
        let mut owners = lock(&self.0);
        for ((owner, path), write) in batch {
            let records = owners.entry(owner.clone()).or_default();
            let value = match &write.operation {
                Operation::Put(value) => Some(value.clone()),
                Operation::Increment(amount) => {
                    Some(add_to_counter(records.get_value(path, now), *amount))
                }
                Operation::Touch => records.remove(path),
            };
            if let Some(value) = value {
                records.insert(path, value, write.expires_at);
            }
        }
        Ok(())
    }

    fn compare_and_swap(
        &self,
        owner: &str,
        expected: Option<&str>,
        record: &Record,
        now: u64,
    ) -> Result<bool> {
        let mut owners = lock(&self.0);
        let records = owners.entry(owner.into()).or_default();
        let is_match = records.get_value(&record.path, now) == expected;
        if is_match {
            records.insert(&record.path, record.value.clone(), record.expires_at);
        }
        Ok(is_match)
    }

    fn list_usage(&self) -> Result<Vec<(String, usize)>> {
        let mut owners = lock(&self.0);
        owners.retain(|_, records| records.bytes > 0);
        Ok(owners
            .iter()
            .map(|(owner, records)| (owner.clone(), records.bytes))
            .collect())
    }

    fn evict(&self, owner: &str, min_bytes: usize, now: u64) -> Result<usize> {
        let mut owners = lock(&self.0);
        let records = owners.entry(owner.into()).or_default();
        let target_bytes = records.bytes.saturating_sub(min_bytes);
        let mut count = 0;
        while count < EVICTION_BATCH_SIZE
            && let Some((expires_at, path)) = records.by_expiry.first().cloned()
            && (expires_at <= now || records.bytes > target_bytes)
        {
            records.remove(&path);
            count += 1;
        }
        Ok(count)
    }
}
