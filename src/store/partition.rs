//! One API key's records.

use super::backend::{Operation, Record, Write, build_exact_range};
use super::buffered::BufferedStore;
use super::state::{SYSTEM_OWNER, State, build_lease_path};
use crate::codec::json::{Json, Raw};
use crate::util::clock::get_unix_milliseconds;
use crate::util::error::{Error, ErrorKind, Result};
use crate::util::sync::lock;
use crate::util::{ids, redaction};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

/// A read extends a record's lifetime at most this often.
const TOUCH_INTERVAL_MILLISECONDS: u64 = 60_000;

/// The first component of a path. The number in its name is the version of its records' format.
#[derive(Clone, Copy)]
pub struct Namespace(pub &'static str);

#[derive(Clone)]
pub struct Partition {
    state: Arc<State>,
    store: Arc<BufferedStore>,
    owner: Arc<str>,
    ttl: Duration,
    /// True if `put_content` must not write to disk.
    pub is_content_volatile: bool,
}

/// Shows other threads and processes that some work is still running, until it is dropped.
pub struct Lease {
    pub id: String,
    state: Arc<State>,
}

/// Parses the JSON `text` of a record.
pub fn parse_record(text: &str) -> Result<Raw<'_>> {
    Raw::parse(text).map_err(|error| {
        Error::new(
            ErrorKind::StoreUnavailable,
            format!("a stored record is not valid JSON: {error}"),
        )
    })
}

impl Namespace {
    fn build_path(self, id: &str) -> String {
        [self.0, "/", id].concat()
    }

    /// Returns the range of all ids that begin with `prefix`.
    pub fn build_prefix_range(prefix: &str) -> Range<String> {
        prefix.into()..format!("{prefix}\x7f")
    }
}

impl Partition {
    pub fn new(state: &Arc<State>, owner: &str) -> Partition {
        Partition {
            state: state.clone(),
            store: state.primary.clone(),
            owner: owner.into(),
            ttl: state.retention,
            is_content_volatile: false,
        }
    }

    /// Returns the partition of the records that belong to no API key. They do not expire.
    pub fn for_system(state: &Arc<State>) -> Partition {
        Partition::new(state, SYSTEM_OWNER).with_ttl(Duration::from_hours(100 * 365 * 24))
    }

    /// Returns the partitions, in memory and in the primary store, of `owner` or of every owner.
    pub fn list_all(state: &Arc<State>, owner: Option<&str>) -> Vec<Partition> {
        let mut stores = vec![&state.volatile, &state.primary];
        stores.dedup_by(|a, b| Arc::ptr_eq(a, b));
        let mut partitions = Vec::new();
        for store in stores {
            let mut owners = store.list_owners();
            owners.retain(|name| name != SYSTEM_OWNER && owner.is_none_or(|owner| owner == name));
            let to_partition = |name: &String| Partition {
                store: store.clone(),
                ..Partition::new(state, name)
            };
            partitions.extend(owners.iter().map(to_partition));
        }
        partitions
    }

    /// Returns the same owner's partition in memory.
    pub fn to_volatile(&self) -> Partition {
        Partition {
            store: self.state.volatile.clone(),
            ..self.clone()
        }
    }

    /// Returns a partition whose records expire after `ttl`, instead of `STATE_RETENTION_DAYS`.
    pub fn with_ttl(self, ttl: Duration) -> Partition {
        Partition { ttl, ..self }
    }

    /// Returns a partition whose records are evicted after all others of the following day.
    pub fn with_late_eviction(self) -> Partition {
        let ttl = self.ttl + Duration::from_hours(48);
        self.with_ttl(ttl)
    }

    pub fn get_owner(&self) -> &str {
        &self.owner
    }

    /// Returns true if bridges on other machines share it.
    pub fn is_remote(&self) -> bool {
        self.store.is_remote()
    }

    pub(super) fn is_volatile(&self) -> bool {
        Arc::ptr_eq(&self.store, &self.state.volatile)
    }

    /// Returns true if version 0.2.0 has recorded a response with the tag from `compute_tag`.
    pub fn has_legacy_tag(&self, compute_tag: impl FnOnce() -> u64) -> bool {
        self.state
            .legacy_tags
            .as_ref()
            .is_some_and(|tags| tags.contains(compute_tag()))
    }

    fn get_expiry(&self) -> u64 {
        get_unix_milliseconds().saturating_add(self.ttl.as_millis() as u64)
    }

    /// Returns the value of a record, and counts that as a use.
    pub fn get(&self, namespace: Namespace, id: &str) -> Result<Option<String>> {
        let record = self.list(namespace, &build_exact_range(id), 1)?.pop();
        Ok(record
            .inspect(|record| self.touch(namespace, record))
            .map(|record| record.value))
    }

    /// Returns at most `limit` records with an id in `ids`, the highest first. Their `path` is the
    /// id.
    pub fn list(
        &self,
        namespace: Namespace,
        ids: &Range<String>,
        limit: usize,
    ) -> Result<Vec<Record>> {
        let paths = namespace.build_path(&ids.start)..namespace.build_path(&ids.end);
        let mut records = self.store.list(&self.owner, &paths, limit)?;
        for record in &mut records {
            record.path.drain(..=namespace.0.len());
        }
        Ok(records)
    }

    /// Extends the lifetime of `record`, from `list`.
    pub fn touch(&self, namespace: Namespace, record: &Record) {
        if self.get_expiry().abs_diff(record.expires_at) > TOUCH_INTERVAL_MILLISECONDS {
            let _ = self.enqueue(namespace, &record.path, Operation::Touch);
        }
    }

    /// Stores `value`, which must have no content of a conversation.
    pub fn put(&self, namespace: Namespace, id: &str, value: String) -> Result<()> {
        self.enqueue(namespace, id, Operation::Put(value))
    }

    pub fn delete(&self, namespace: Namespace, id: &str) {
        let write = Write {
            operation: Operation::Put(String::new()),
            expires_at: 0,
        };
        let _ = self
            .store
            .enqueue((self.owner.to_string(), namespace.build_path(id)), write);
    }

    /// Stores `json` with known secrets redacted. If it had any, the original stays in memory.
    pub fn put_content(&self, namespace: Namespace, id: &str, json: Json) -> Result<()> {
        if self.is_content_volatile || self.is_volatile() {
            return self.to_volatile().put(namespace, id, json.into_text());
        }
        if redaction::may_contain_secret(json.as_text()) {
            let redacted = json
                .as_raw()
                .map_strings(redaction::redact_secrets)
                .into_text();
            if redacted != json.as_text() {
                let original = Json::from_value(
                    [
                        Json::from_value(ids::compute_short_hash(redacted.as_bytes(), 32)),
                        json,
                    ]
                    .as_slice(),
                );
                let _ = self.to_volatile().put(
                    namespace,
                    &format!("{id}+original"),
                    original.into_text(),
                );
                return self.put(namespace, id, redacted);
            }
        }
        self.put(namespace, id, json.into_text())
    }

    /// Returns the JSON text that `put_content` stored: the original, if this process still has it.
    pub fn get_content(&self, namespace: Namespace, id: &str) -> Result<Option<String>> {
        let Some(stored) = self.get(namespace, id)? else {
            return self.to_volatile().get(namespace, id);
        };
        if stored.contains(redaction::PLACEHOLDER)
            && let Some(original) = self
                .to_volatile()
                .get(namespace, &format!("{id}+original"))?
            && let [hash, json] =
                Vec::from_iter(Raw::parse(&original).unwrap_or(Raw::NULL).iter_items())[..]
            && hash.equals_str(&ids::compute_short_hash(stored.as_bytes(), 32))
        {
            return Ok(Some(json.as_text().into()));
        }
        Ok(Some(stored))
    }

    /// Reads see the new count after the next flush.
    pub fn increment(&self, namespace: Namespace, id: &str, amount: i64) {
        let _ = self.enqueue(namespace, id, Operation::Increment(amount));
    }

    /// Appends the concatenation of `line` to a record whose id begins with `id_prefix`.
    pub fn append_line(&self, namespace: Namespace, id_prefix: &str, line: &[&str]) -> Result<()> {
        let path = [namespace.0, "/", id_prefix, "-", &self.state.instance_id].concat();
        self.store
            .append_line(&self.owner, path, line, self.get_expiry())
    }

    fn enqueue(&self, namespace: Namespace, id: &str, operation: Operation) -> Result<()> {
        let write = Write {
            operation,
            expires_at: self.get_expiry(),
        };
        self.store
            .enqueue((self.owner.to_string(), namespace.build_path(id)), write)
    }

    /// Durably stores `value` if the record's value is `expected`, together with all earlier
    /// writes.
    pub fn compare_and_swap(
        &self,
        namespace: Namespace,
        id: &str,
        expected: Option<&str>,
        value: String,
    ) -> Result<bool> {
        let record = Record {
            path: namespace.build_path(id),
            value,
            expires_at: self.get_expiry(),
        };
        self.store.compare_and_swap(&self.owner, expected, &record)
    }

    pub fn flush(&self) -> Result<()> {
        self.store.flush()
    }

    /// Makes earlier writes visible to other processes before the client's next request. Under
    /// load, a local store leaves that to the next batch.
    pub fn publish(&self) {
        if self.store.get_error().is_none()
            && (self.is_remote() || self.state.acquire_inline_flush())
        {
            let _ = self.flush();
        }
    }

    pub fn acquire_lease(&self) -> Lease {
        let id = ids::generate_id("");
        lock(&self.state.active_leases).insert(id.clone());
        self.state.write_lease(&id);
        Lease {
            id,
            state: self.state.clone(),
        }
    }

    /// Returns false once the lease `id` has been dropped, or shortly after its process has died.
    pub fn is_lease_active(&self, id: &str) -> Result<bool> {
        let paths = build_exact_range(&build_lease_path(id));
        let is_own = lock(&self.state.active_leases).contains(id);
        Ok(is_own || !self.state.primary.list(SYSTEM_OWNER, &paths, 1)?.is_empty())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&self.state.active_leases).remove(&self.id);
        self.state.write_lease(&self.id);
    }
}
