//! The trait that each back end implements.

use crate::util::error::{Error, ErrorKind, Result};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;

/// The version of the stored format. A back end rejects data with a higher one.
pub const FORMAT_VERSION: i64 = 1;

/// What a record costs beyond its path and value, for the size limit.
pub const RECORD_OVERHEAD_BYTES: usize = 160;

/// The most records that one `evict` call deletes.
pub const EVICTION_BATCH_SIZE: usize = 256;

/// An owner is an API key's name, and a path is `NAMESPACE/ID`.
pub type Key = (String, String);

pub type Batch = BTreeMap<Key, Write>;

/// Times are Unix milliseconds.
#[derive(Debug, Clone, PartialEq)]
pub struct Record {
    pub path: String,
    pub value: String,
    pub expires_at: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Write {
    pub operation: Operation,
    pub expires_at: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Operation {
    Put(String),
    /// Adds to a decimal integer. A missing or expired record counts as 0.
    Increment(i64),
    /// Sets only `expires_at`, if the record exists.
    Touch,
}

/// A record whose `expires_at` is not after `now` does not exist.
pub trait StateStore: Send + Sync {
    /// Returns at most `limit` records of `owner` with a path in `paths`, the highest path first.
    fn list(
        &self,
        owner: &str,
        paths: &Range<String>,
        limit: usize,
        now: u64,
    ) -> Result<Vec<Record>>;

    /// Applies all of `batch` atomically.
    fn write(&self, batch: &Batch, now: u64) -> Result<()>;

    /// Durably stores `record` if its current value is `expected`. Returns whether it did.
    fn compare_and_swap(
        &self,
        owner: &str,
        expected: Option<&str>,
        record: &Record,
        now: u64,
    ) -> Result<bool>;

    /// Returns the bytes that each owner uses, in the order of their names.
    fn list_usage(&self) -> Result<Vec<(String, usize)>>;

    /// Deletes records of `owner`, the earliest `expires_at` first: all that have expired, and more
    /// until `min_bytes` are freed. Returns the count, which is at most `EVICTION_BATCH_SIZE`.
    fn evict(&self, owner: &str, min_bytes: usize, now: u64) -> Result<usize>;

    /// Removes any remains of deleted records from the disk.
    fn compact(&self) -> Result<()> {
        Ok(())
    }

    /// Returns true if bridges on other machines may read a record right after a response.
    fn is_remote(&self) -> bool {
        false
    }
}

/// Paths contain only printable ASCII, so no other path sorts between `path` and `path` + space.
pub fn build_exact_range(path: &str) -> Range<String> {
    path.into()..format!("{path} ")
}

pub fn add_to_counter(value: Option<&str>, amount: i64) -> String {
    let count = value
        .and_then(|value| value.parse::<i64>().ok())
        .unwrap_or(0);
    count.saturating_add(amount).to_string()
}

pub fn build_store_error(location: impl Display, cause: impl Display) -> Error {
    Error::new(
        ErrorKind::StoreUnavailable,
        format!("the state store {location} failed: {cause}"),
    )
}

pub fn check_format_version(location: impl Display, version: i64) -> Result<()> {
    if version <= FORMAT_VERSION {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the state store {location} has format version {version}, \
         and this flybridge reads up to version {FORMAT_VERSION}"
    ))
    .with_hint("upgrade flybridge, or set STATE_URL to another store"))
}
