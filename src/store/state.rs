//! Opens the stores of a process, and does their background work.

use super::backend::{Operation, StateStore, Write};
use super::buffered::BufferedStore;
use super::legacy::LegacyTags;
use super::memory::MemoryStore;
use super::sqlite::SqliteStore;
use crate::config::state::{StateLocation, StateSettings};
use crate::log;
use crate::memory::{Budget, Reservation, threads};
use crate::util::clock::{Instant, get_unix_milliseconds};
use crate::util::error::{Error, ErrorKind, Result};
use crate::util::ids;
use crate::util::sync::lock;
use std::collections::HashSet;
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex, Weak};
use std::time::Duration;

/// Owns the records that belong to no API key.
pub const SYSTEM_OWNER: &str = "";

const FLUSH_INTERVAL: Duration = Duration::from_millis(100);
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(600);

/// How long a lease outlasts its process.
const LEASE_TTL_MILLISECONDS: u64 = 3000;

/// Up to this rate, a response waits until its records are written. Above it they are batched.
const MAX_INLINE_FLUSHES_PER_SECOND: u32 = 40;

const MAX_MEMORY_STORE_BYTES: usize = 64 << 20;

pub struct State {
    /// The store that `STATE_URL` names.
    pub(super) primary: Arc<BufferedStore>,
    /// In memory, for what must not be written to disk. It may be the same as `primary`.
    pub(super) volatile: Arc<BufferedStore>,
    pub(super) retention: Duration,
    /// Distinguishes this process from others that share the store.
    pub(super) instance_id: String,
    pub(super) active_leases: Mutex<HashSet<String>>,
    turn_rate: Mutex<TurnRate>,
    pub(super) legacy_tags: Option<LegacyTags>,
    /// The location of `primary`, without credentials.
    pub description: String,
}

/// The number of turns that have ended in `second`, and in the second before it.
#[derive(Default)]
struct TurnRate {
    second: u64,
    count: u32,
    previous_count: u32,
}

impl State {
    /// Fails only if the settings are invalid or the store has a newer format. Any other failure is
    /// reported by `get_error`, and retried.
    pub fn open(settings: &StateSettings, data_directory: Option<&Path>) -> Result<State> {
        let mut state = State::new_in_memory(settings.max_bytes, settings.retention);
        state.legacy_tags = data_directory.and_then(LegacyTags::open);
        if let Some((backend, description)) = open_backend(&settings.location)? {
            state.primary = BufferedStore::new(backend, settings.max_bytes).into();
            state.description = description;
        }
        match state.primary.list_usage() {
            Err(error) if error.kind != ErrorKind::StoreUnavailable => Err(error),
            _ => Ok(state),
        }
    }

    /// Returns the state of a command whose conversation ends with the process.
    pub fn get_transient() -> &'static Arc<State> {
        static STATE: LazyLock<Arc<State>> =
            LazyLock::new(|| State::new_in_memory(usize::MAX, Duration::from_hours(24)).into());
        &STATE
    }

    fn new_in_memory(max_bytes: usize, retention: Duration) -> State {
        let max_bytes = max_bytes
            .min(Budget::get_global().get_capacity() / 8)
            .min(MAX_MEMORY_STORE_BYTES);
        let volatile = Arc::new(BufferedStore::new(
            Box::new(MemoryStore::default()),
            max_bytes,
        ));
        State {
            primary: volatile.clone(),
            volatile,
            retention,
            instance_id: ids::generate_id(""),
            active_leases: Mutex::default(),
            turn_rate: Mutex::default(),
            legacy_tags: None,
            description: "memory".into(),
        }
    }

    /// Starts the thread that flushes, renews leases, retries after a failure and deletes expired
    /// records.
    pub fn start_maintenance(self: &Arc<State>) -> Result<()> {
        let state = Arc::downgrade(self);
        threads::spawn("store", move || run_maintenance(&state)).map(drop)
    }

    /// Returns the latest failure of the primary store, until it recovers.
    pub fn get_error(&self) -> Option<Error> {
        self.primary.get_error()
    }

    /// Returns the bytes that each API key's records use.
    pub fn list_usage(&self) -> Result<Vec<(String, usize)>> {
        let mut usage = self.primary.list_usage()?;
        usage.retain(|(owner, _)| owner != SYSTEM_OWNER);
        Ok(usage)
    }

    /// Deletes every record of the API keys `owners`.
    pub fn purge(&self, owners: &[String]) -> Result<()> {
        self.primary.purge(owners)
    }

    pub fn flush(&self) -> Result<()> {
        self.volatile.flush().and(self.primary.flush())
    }

    pub(super) fn acquire_inline_flush(&self) -> bool {
        let second = get_unix_milliseconds() / 1000;
        let mut rate = lock(&self.turn_rate);
        if rate.second != second {
            let previous_count = if rate.second + 1 == second {
                rate.count
            } else {
                0
            };
            *rate = TurnRate {
                second,
                count: 0,
                previous_count,
            };
        }
        rate.count += 1;
        rate.count.max(rate.previous_count) <= MAX_INLINE_FLUSHES_PER_SECOND
    }

    /// Extends the lease `id`, or ends it if it is no longer active.
    pub(super) fn write_lease(&self, id: &str) {
        // The lock orders a renewal before the end of the same lease.
        let active_leases = lock(&self.active_leases);
        let write = Write {
            operation: Operation::Put(String::new()),
            expires_at: if active_leases.contains(id) {
                get_unix_milliseconds() + LEASE_TTL_MILLISECONDS
            } else {
                0
            },
        };
        let _ = self
            .primary
            .enqueue((SYSTEM_OWNER.into(), build_lease_path(id)), write);
    }
}

pub(super) fn build_lease_path(id: &str) -> String {
    format!("leases.1/{id}")
}

/// Returns the back end and its description, or `None` for memory.
fn open_backend(location: &StateLocation) -> Result<Option<(Box<dyn StateStore>, String)>> {
    match location {
        StateLocation::Memory => Ok(None),
        StateLocation::File { path, is_default } => {
            let store = SqliteStore::new(path);
            match store.check_writable() {
                Err(error) if *is_default => {
                    log!(
                        Warn,
                        "cannot write {}: {error}; \
                         conversations are stored in memory, and end with this process",
                        path.display()
                    );
                    Ok(None)
                }
                _ => Ok(Some((Box::new(store), path.display().to_string()))),
            }
        }
        #[cfg(feature = "valkey")]
        StateLocation::Valkey(url) => {
            let store = super::valkey::ValkeyStore::new(url)?;
            let description = store.get_address();
            Ok(Some((Box::new(store), description)))
        }
        #[cfg(not(feature = "valkey"))]
        StateLocation::Valkey(_) => Err(Error::invalid(
            "STATE_URL names a Valkey or Redis server, but this build has no `valkey` feature",
        )
        .with_hint(
            "use flybridge-valkey from the release archive, or build with `--features valkey`",
        )),
    }
}

fn run_maintenance(state: &Weak<State>) {
    let memory = Reservation::default();
    let mut last_heartbeat = Instant::now();
    let mut last_expiry = None::<Instant>;
    while let Some(state) = state.upgrade() {
        let is_heartbeat_due = last_heartbeat.elapsed() >= HEARTBEAT_INTERVAL;
        let has_failed = state.primary.get_error().is_some();
        if is_heartbeat_due {
            last_heartbeat = Instant::now();
            let lease_ids = lock(&state.active_leases).clone();
            for id in lease_ids {
                state.write_lease(&id);
            }
            // Only a successful write clears the failure.
            if has_failed && !state.primary.has_buffered_writes() {
                state.write_lease("probe");
            }
            let usage = state.volatile.list_usage().unwrap_or_default();
            let bytes = usage.iter().map(|(_, bytes)| bytes).sum();
            memory.shrink_to(bytes);
            let _ = memory.grow_nonblocking(bytes.saturating_sub(memory.bytes()));
        }
        if is_heartbeat_due || !has_failed {
            let _ = state.flush();
        }
        if !has_failed && last_expiry.is_none_or(|time| time.elapsed() >= EXPIRY_INTERVAL) {
            last_expiry = Some(Instant::now());
            let _ = state
                .volatile
                .delete_expired()
                .and(state.primary.delete_expired());
        }
        drop(state);
        std::thread::sleep(FLUSH_INTERVAL);
    }
}
