//! Adds write-behind, the size limit and health tracking to a back end.
//!
//! Reads see buffered writes. While the back end fails, writes stay in the buffer as far as they
//! fit.

use super::backend::{
    Batch, EVICTION_BATCH_SIZE, Key, Operation, RECORD_OVERHEAD_BYTES, Record, StateStore, Write,
    add_to_counter,
};
use crate::log;
use crate::memory::{Budget, Reservation};
use crate::util::clock::get_unix_milliseconds;
use crate::util::error::{Error, ErrorKind, Result};
use crate::util::sync::lock;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt::Write as _;
use std::ops::Range;
use std::sync::{Arc, Mutex};

/// The buffer may also take at most 1/32 of the memory budget.
const MAX_BUFFER_BYTES: usize = 4 << 20;

/// The largest value. It may also take at most 1/4 of the size limit.
const MAX_VALUE_BYTES: usize = 72 << 20;

/// The approximate size of a record of `append_line`.
const SEGMENT_BYTES: usize = 16 << 10;

const MAX_EMPTY_RANGES: usize = 256;

pub struct BufferedStore {
    backend: Box<dyn StateStore>,
    max_bytes: usize,
    buffer: Mutex<Buffer>,
    /// Serializes flushes, so that batches reach the back end in order.
    flush_lock: Mutex<()>,
    failure: Mutex<Option<Failure>>,
}

#[derive(Default)]
struct Buffer {
    pending: Batch,
    pending_bytes: usize,
    /// The batch that is being written, or whose write has failed.
    in_flight: Arc<Batch>,
    /// Increases whenever `pending` is taken, or a record of `append_line` is full.
    segment_number: u64,
    /// The owner and path range of each lookup that found nothing in a local back end. It is
    /// cleared by each flush, so another process's write is seen as late as a buffered one.
    empty_ranges: HashSet<(String, Range<String>)>,
    /// Increases whenever `empty_ranges` is cleared.
    generation: u64,
}

impl Buffer {
    fn finish_flush(&mut self) {
        self.in_flight = Arc::default();
        self.invalidate_lookups();
    }

    fn invalidate_lookups(&mut self) {
        self.empty_ranges.clear();
        self.generation += 1;
    }
}

struct Failure {
    error: Error,
    /// Reads then fail at once, and do not wait for a timeout each.
    affects_reads: bool,
}

impl BufferedStore {
    pub fn new(backend: Box<dyn StateStore>, max_bytes: usize) -> BufferedStore {
        BufferedStore {
            backend,
            max_bytes,
            buffer: Mutex::default(),
            flush_lock: Mutex::default(),
            failure: Mutex::default(),
        }
    }

    pub fn is_remote(&self) -> bool {
        self.backend.is_remote()
    }

    /// Returns the latest failure, until a write succeeds.
    pub fn get_error(&self) -> Option<Error> {
        lock(&self.failure)
            .as_ref()
            .map(|failure| failure.error.clone())
    }

    pub fn get_max_value_bytes(&self) -> usize {
        MAX_VALUE_BYTES.min(self.max_bytes / 4)
    }

    /// Like `StateStore::list`, including buffered writes.
    pub fn list(&self, owner: &str, paths: &Range<String>, limit: usize) -> Result<Vec<Record>> {
        let now = get_unix_milliseconds();
        // The buffer is read first, so that a concurrent flush hides nothing.
        let keys = (owner.to_string(), paths.start.clone())..(owner.to_string(), paths.end.clone());
        let lookup = (owner.to_string(), paths.clone());
        let buffer = lock(&self.buffer);
        let (is_known_empty, generation) =
            (buffer.empty_ranges.contains(&lookup), buffer.generation);
        let buffered: Vec<_> = {
            let writes = [&*buffer.in_flight, &buffer.pending]
                .map(|batch| batch.range::<Key, _>(&keys.start..&keys.end));
            let puts = writes
                .into_iter()
                .flatten()
                .filter_map(|((_, path), write)| match &write.operation {
                    Operation::Put(value) => Some((path.clone(), value.clone(), write.expires_at)),
                    Operation::Increment(_) | Operation::Touch => None,
                });
            puts.map(|(path, value, expires_at)| Record {
                path,
                value,
                expires_at,
            })
            .collect()
        };
        drop(buffer);
        let mut stored = Vec::new();
        if !is_known_empty {
            stored = self.read_backend(|backend| backend.list(owner, paths, limit, now))?;
            let mut buffer = lock(&self.buffer);
            let is_current = buffer.generation == generation && !self.is_remote();
            if stored.is_empty()
                && limit > 0
                && is_current
                && buffer.empty_ranges.len() < MAX_EMPTY_RANGES
            {
                buffer.empty_ranges.insert(lookup);
            }
        }
        if buffered.is_empty() {
            return Ok(stored);
        }
        let by_path: BTreeMap<_, _> = stored
            .into_iter()
            .chain(buffered)
            .map(|record| (record.path.clone(), record))
            .collect();
        Ok(by_path
            .into_values()
            .rev()
            .filter(|record| record.expires_at > now)
            .take(limit)
            .collect())
    }

    pub fn list_usage(&self) -> Result<Vec<(String, usize)>> {
        self.read_backend(|backend| backend.list_usage())
    }

    /// Returns the owners of stored and buffered records.
    pub fn list_owners(&self) -> BTreeSet<String> {
        // The buffer is read first, so that a concurrent flush hides nothing.
        let mut owners: BTreeSet<_> = {
            let buffer = lock(&self.buffer);
            buffer
                .in_flight
                .keys()
                .chain(buffer.pending.keys())
                .map(|(owner, _)| owner.clone())
                .collect()
        };
        owners.extend(
            self.list_usage()
                .into_iter()
                .flatten()
                .map(|(owner, _)| owner),
        );
        owners
    }

    fn read_backend<T>(&self, read: impl FnOnce(&dyn StateStore) -> Result<T>) -> Result<T> {
        if let Some(failure) = lock(&self.failure)
            .as_ref()
            .filter(|failure| failure.affects_reads)
        {
            return Err(failure.error.clone());
        }
        read(&*self.backend).inspect_err(|error| {
            self.set_failure(Failure {
                error: error.clone(),
                affects_reads: true,
            });
        })
    }

    /// Buffers `write`. It is dropped if it is too large, or if the buffer is full and cannot be
    /// flushed.
    pub fn enqueue(&self, key: Key, write: Write) -> Result<()> {
        let value_bytes = match &write.operation {
            Operation::Put(value) => value.len(),
            Operation::Increment(_) | Operation::Touch => 0,
        };
        if value_bytes > self.get_max_value_bytes() {
            let cause = format!(
                "a record of {value_bytes} bytes exceeds the state store's limit of {}",
                self.get_max_value_bytes()
            );
            return Err(Error::new(ErrorKind::ExceedsMemory, cause)
                .with_hint("raise STATE_LIMIT, or MEMORY_LIMIT for a store in memory"));
        }
        self.update_buffer(RECORD_OVERHEAD_BYTES + value_bytes, |buffer| {
            let previous = buffer
                .pending
                .remove(&key)
                .map(|previous| previous.operation);
            let operation = match (previous, write.operation) {
                (Some(Operation::Increment(a)), Operation::Increment(b)) => {
                    Operation::Increment(a.saturating_add(b))
                }
                (Some(Operation::Put(value)), Operation::Increment(amount)) => {
                    Operation::Put(add_to_counter(Some(&value), amount))
                }
                (Some(previous), Operation::Touch) => previous,
                (_, operation) => operation,
            };
            buffer.pending.insert(key, Write { operation, ..write });
        })
    }

    /// Appends `line` to a record `PATH_PREFIX-NUMBER`, which it shares with other recent lines.
    pub fn append_line(
        &self,
        owner: &str,
        path_prefix: String,
        line: &[&str],
        expires_at: u64,
    ) -> Result<()> {
        let bytes = line.iter().map(|part| part.len()).sum();
        self.update_buffer(bytes, |buffer| {
            let mut path = path_prefix;
            let _ = write!(path, "-{:x}", buffer.segment_number);
            let build_segment = || Write {
                operation: Operation::Put(String::new()),
                expires_at,
            };
            let segment = buffer
                .pending
                .entry((owner.into(), path))
                .or_insert_with(build_segment);
            if let Operation::Put(lines) = &mut segment.operation {
                lines.extend(line.iter().copied().chain(["\n"]));
                buffer.segment_number += u64::from(lines.len() + bytes >= SEGMENT_BYTES);
            }
        })
    }

    fn update_buffer(&self, bytes: usize, update: impl FnOnce(&mut Buffer)) -> Result<()> {
        let capacity = MAX_BUFFER_BYTES.min(Budget::get_global().get_capacity() / 32);
        let mut buffer = lock(&self.buffer);
        let is_full = buffer.pending_bytes + bytes > capacity;
        if is_full && let Some(error) = self.get_error() {
            return Err(error);
        }
        update(&mut buffer);
        buffer.pending_bytes += bytes;
        drop(buffer);
        if is_full { self.flush() } else { Ok(()) }
    }

    pub fn has_buffered_writes(&self) -> bool {
        let buffer = lock(&self.buffer);
        !buffer.pending.is_empty() || !buffer.in_flight.is_empty()
    }

    /// Writes the buffer to the back end, and evicts what exceeds the size limit.
    pub fn flush(&self) -> Result<()> {
        let _flush_lock = lock(&self.flush_lock);
        // The first pass retries a batch whose write has failed.
        let pass_count = 1 + usize::from(!lock(&self.buffer).in_flight.is_empty());
        for _ in 0..pass_count {
            let batch = {
                let mut buffer = lock(&self.buffer);
                if buffer.in_flight.is_empty() {
                    buffer.in_flight = Arc::new(std::mem::take(&mut buffer.pending));
                    (buffer.pending_bytes, buffer.segment_number) = (0, buffer.segment_number + 1);
                }
                buffer.in_flight.clone()
            };
            if !batch.is_empty() {
                self.track_write(self.backend.write(&batch, get_unix_milliseconds()))?;
            }
            lock(&self.buffer).finish_flush();
            if !batch.is_empty() {
                self.track_write(self.enforce_size_limit())?;
            }
        }
        Ok(())
    }

    /// Flushes first, so that the records that `record` refers to are durable with it.
    pub fn compare_and_swap(
        &self,
        owner: &str,
        expected: Option<&str>,
        record: &Record,
    ) -> Result<bool> {
        self.flush()?;
        let result = self.track_write(self.backend.compare_and_swap(
            owner,
            expected,
            record,
            get_unix_milliseconds(),
        ));
        lock(&self.buffer).invalidate_lookups();
        result
    }

    /// Only the owner that uses the most loses records, so no owner loses any within an equal
    /// share.
    fn enforce_size_limit(&self) -> Result<()> {
        loop {
            let mut usage = self.backend.list_usage()?;
            let excess_bytes = usage
                .iter()
                .map(|(_, bytes)| bytes)
                .sum::<usize>()
                .saturating_sub(self.max_bytes);
            usage.sort_by_key(|(_, bytes)| *bytes);
            let Some((owner, bytes)) = usage.pop().filter(|_| excess_bytes > 0) else {
                return Ok(());
            };
            let lead_bytes = bytes - usage.last().map_or(0, |(_, bytes)| *bytes);
            if self.backend.evict(
                &owner,
                excess_bytes.min(lead_bytes).max(1),
                get_unix_milliseconds(),
            )? == 0
            {
                return Ok(());
            }
        }
    }

    pub fn delete_expired(&self) -> Result<()> {
        self.list_usage()?
            .iter()
            .try_for_each(|(owner, _)| self.evict_all(owner, 0))
    }

    /// Deletes every record of `owners`.
    pub fn purge(&self, owners: &[String]) -> Result<()> {
        owners
            .iter()
            .try_for_each(|owner| self.evict_all(owner, usize::MAX))?;
        self.backend.compact()
    }

    fn evict_all(&self, owner: &str, min_bytes: usize) -> Result<()> {
        while self
            .backend
            .evict(owner, min_bytes, get_unix_milliseconds())?
            == EVICTION_BATCH_SIZE
        {}
        Ok(())
    }

    fn track_write<T>(&self, result: Result<T>) -> Result<T> {
        match &result {
            Err(error) => self.set_failure(Failure {
                error: error.clone(),
                affects_reads: self.is_remote(),
            }),
            Ok(_) if lock(&self.failure).take().is_some() => {
                log!(Info, "the state store has recovered");
            }
            Ok(_) => {}
        }
        result
    }

    fn set_failure(&self, failure: Failure) {
        let error = failure.error.clone();
        if lock(&self.failure).replace(failure).is_none() {
            log!(
                Error,
                "{error}; until it recovers, only tools that read can run"
            );
        }
    }
}

/// Reserves the memory for writing a value of `bytes`, which is copied into its JSON, the buffer
/// and the back end. `None` if that is not available now.
pub fn reserve_write_memory(bytes: usize) -> Option<Reservation> {
    let memory = Reservation::default();
    memory.grow_nonblocking(3 * bytes).is_ok().then_some(memory)
}
