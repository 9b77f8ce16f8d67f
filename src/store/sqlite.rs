//! The default back end: one SQLite file, which several processes can share.
//!
//! This is a stored format, version 1: `SCHEMA`, with the version in `PRAGMA user_version`.

use super::backend::{
    Batch, EVICTION_BATCH_SIZE, FORMAT_VERSION, Operation, RECORD_OVERHEAD_BYTES, Record,
    StateStore, add_to_counter, build_store_error, check_format_version,
};
use crate::log;
use crate::os::{allocator, files};
use crate::util::clock;
use crate::util::error::Result;
use crate::util::sync::lock;
use rusqlite::{
    Connection, ErrorCode, OptionalExtension, Transaction, TransactionBehavior, params,
};
use std::fs::{self, OpenOptions};
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

const SCHEMA: &str = "
    CREATE TABLE records (
        owner TEXT NOT NULL, path TEXT NOT NULL, expires_at INTEGER NOT NULL,
        bytes INTEGER NOT NULL, value TEXT NOT NULL, UNIQUE (owner, path));
    CREATE INDEX records_by_expiry ON records (owner, expires_at);
    CREATE TABLE usage (owner TEXT PRIMARY KEY, bytes INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TRIGGER add_usage AFTER INSERT ON records BEGIN
        INSERT INTO usage VALUES (new.owner, new.bytes)
            ON CONFLICT DO UPDATE SET bytes = bytes + new.bytes;
    END;
    CREATE TRIGGER change_usage AFTER UPDATE OF bytes ON records WHEN new.bytes != old.bytes BEGIN
        UPDATE usage SET bytes = bytes + new.bytes - old.bytes WHERE owner = new.owner;
    END;
    CREATE TRIGGER remove_usage AFTER DELETE ON records BEGIN
        UPDATE usage SET bytes = bytes - old.bytes WHERE owner = old.owner;
    END;";

/// `cache_size` is in KiB for each connection. `secure_delete` overwrites deleted conversations.
const CONNECTION_PRAGMAS: &str = "
    PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -512;
    PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY; PRAGMA journal_size_limit = 8388608;";

/// How long a write waits for another process.
const BUSY_TIMEOUT: Duration = Duration::from_secs(3);

pub struct SqliteStore {
    path: PathBuf,
    /// Separate connections, so that a read never waits for a write. Each is opened on demand.
    reader: Mutex<Option<OpenDatabase>>,
    writer: Mutex<Option<OpenDatabase>>,
}

struct OpenDatabase {
    connection: Connection,
    inode: Option<u64>,
}

impl SqliteStore {
    pub fn new(path: &Path) -> SqliteStore {
        allocator::configure_sqlite_allocator();
        SqliteStore {
            path: path.into(),
            reader: Mutex::default(),
            writer: Mutex::default(),
        }
    }

    /// Creates an empty file with mode 0600, which SQLite also gives to its `-wal` and `-shm`
    /// files.
    fn create_file(&self) -> std::io::Result<()> {
        // Closing a descriptor of an existing file would release this process's locks on it.
        if fs::symlink_metadata(&self.path).is_err() {
            let _lock = files::lock_parent_directory(&self.path)?;
            if !self.path.exists() {
                OpenOptions::new()
                    .write(true)
                    .create_new(true)
                    .mode(0o600)
                    .open(&self.path)?;
            }
        }
        Ok(())
    }

    /// Creates the file if necessary. A full disk is no error here, since it is temporary.
    pub fn check_writable(&self) -> std::io::Result<()> {
        let directory = self.path.parent().unwrap_or(&self.path);
        match self.create_file().and_then(|()| {
            [directory, &self.path]
                .into_iter()
                .try_for_each(files::check_write_access)
        }) {
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::StorageFull | ErrorKind::QuotaExceeded
                ) =>
            {
                Ok(())
            }
            result => result,
        }
    }

    fn get_inode(&self) -> Option<u64> {
        fs::metadata(&self.path).ok().map(|metadata| metadata.ino())
    }

    /// Runs `operation`. If the file is corrupt, it is set aside and `operation` runs on a new one.
    fn with_connection<T>(
        &self,
        slot: &Mutex<Option<OpenDatabase>>,
        operation: impl Fn(&mut Connection) -> rusqlite::Result<T>,
    ) -> Result<T> {
        let mut slot = lock(slot);
        let mut may_retry = true;
        loop {
            // Another process may have set the file aside, or the user may have deleted it.
            let mut inode = self.get_inode();
            let result = match slot.take().filter(|database| database.inode == inode) {
                Some(database) => Ok(database.connection),
                None => {
                    self.create_file()
                        .map_err(|error| build_store_error(self.path.display(), error))?;
                    inode = self.get_inode();
                    let opened = open_connection(&self.path);
                    if let Ok((_, version)) = &opened {
                        check_format_version(self.path.display(), *version)?;
                    }
                    opened.map(|(connection, _)| connection)
                }
            };
            let error = match result.and_then(|connection| {
                operation(&mut slot.insert(OpenDatabase { connection, inode }).connection)
            }) {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            let is_corrupt = matches!(
                error.sqlite_error_code(),
                Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
            );
            if !is_corrupt || !std::mem::take(&mut may_retry) {
                return Err(build_store_error(self.path.display(), error));
            }
            self.set_aside(inode, &error)
                .map_err(|error| build_store_error(self.path.display(), error))?;
        }
    }

    /// Renames the corrupt file, unless another thread or process has done so.
    fn set_aside(&self, inode: Option<u64>, cause: &rusqlite::Error) -> std::io::Result<()> {
        let _lock = files::lock_parent_directory(&self.path)?;
        if self.get_inode() != inode {
            return Ok(());
        }
        let target = self
            .path
            .with_added_extension(format!("corrupt-{}", clock::get_unix_milliseconds()));
        let add_suffix = |path: &Path, suffix: &str| format!("{}{suffix}", path.display());
        for suffix in ["-wal", "-shm"] {
            let _ = fs::rename(add_suffix(&self.path, suffix), add_suffix(&target, suffix));
        }
        fs::rename(&self.path, &target)?;
        log!(
            Error,
            "the state store is corrupt ({cause}); it was moved to {}, and a new one is in use",
            target.display()
        );
        Ok(())
    }

    fn with_transaction<T>(
        &self,
        synchronous: &str,
        operation: impl Fn(&Transaction) -> rusqlite::Result<T>,
    ) -> Result<T> {
        self.with_connection(&self.writer, |connection| {
            connection.pragma_update(None, "synchronous", synchronous)?;
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let value = operation(&transaction)?;
            transaction.commit()?;
            Ok(value)
        })
    }
}

/// Returns the connection and the file's format version. A file of a newer version is not modified.
fn open_connection(path: &Path) -> rusqlite::Result<(Connection, i64)> {
    let mut connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    let read_version = |connection: &Connection| {
        connection.pragma_query_value(None, "user_version", |row| row.get::<_, i64>(0))
    };
    let version = read_version(&connection)?;
    if version <= FORMAT_VERSION {
        // Switching to WAL fails without waiting if another process is doing the same.
        let _lock = (version == 0).then(|| files::lock_parent_directory(path));
        connection.execute_batch(CONNECTION_PRAGMAS)?;
        if read_version(&connection)? == 0 {
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            transaction.execute_batch(SCHEMA)?;
            transaction.pragma_update(None, "user_version", FORMAT_VERSION)?;
            transaction.commit()?;
        }
    }
    Ok((connection, version))
}

fn select_value(
    connection: &Connection,
    owner: &str,
    path: &str,
    now: u64,
) -> rusqlite::Result<Option<String>> {
    connection
        .prepare_cached(
            "SELECT value FROM records WHERE owner = ? AND path = ? AND expires_at > ?",
        )?
        .query_row(params![owner, path, now as i64], |row| row.get(0))
        .optional()
}

fn upsert_record(
    connection: &Connection,
    owner: &str,
    path: &str,
    value: &str,
    expires_at: u64,
) -> rusqlite::Result<()> {
    let bytes = RECORD_OVERHEAD_BYTES + path.len() + value.len();
    let sql = "INSERT INTO records VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
        expires_at = excluded.expires_at, bytes = excluded.bytes, value = excluded.value";
    let values = params![owner, path, expires_at as i64, bytes as i64, value];
    connection.prepare_cached(sql)?.execute(values).map(drop)
}

impl StateStore for SqliteStore {
    fn list(
        &self,
        owner: &str,
        paths: &Range<String>,
        limit: usize,
        now: u64,
    ) -> Result<Vec<Record>> {
        // The unary plus keeps the query planner on the index of paths.
        let sql = "SELECT path, value, expires_at FROM records
            WHERE owner = ? AND path >= ? AND path < ? AND +expires_at > ? ORDER BY path DESC";
        self.with_connection(&self.reader, |connection| {
            let mut statement = connection.prepare_cached(sql)?;
            let rows =
                statement.query_map(params![owner, paths.start, paths.end, now as i64], |row| {
                    Ok(Record {
                        path: row.get(0)?,
                        value: row.get(1)?,
                        expires_at: row.get::<_, i64>(2)? as u64,
                    })
                })?;
            rows.take(limit).collect()
        })
    }

    fn write(&self, batch: &Batch, now: u64) -> Result<()> {
        self.with_transaction("NORMAL", |transaction| {
            for ((owner, path), write) in batch {
                match &write.operation {
                    Operation::Put(value) => {
                        upsert_record(transaction, owner, path, value, write.expires_at)?;
                    }
                    Operation::Increment(amount) => {
                        let value = add_to_counter(
                            select_value(transaction, owner, path, now)?.as_deref(),
                            *amount,
                        );
                        upsert_record(transaction, owner, path, &value, write.expires_at)?;
                    }
                    Operation::Touch => {
                        let sql = "UPDATE records SET expires_at = ? WHERE owner = ? AND path = ?";
                        transaction.prepare_cached(sql)?.execute(params![
                            write.expires_at as i64,
                            owner,
                            path
                        ])?;
                    }
                }
            }
            Ok(())
        })
    }

    fn compare_and_swap(
        &self,
        owner: &str,
        expected: Option<&str>,
        record: &Record,
        now: u64,
    ) -> Result<bool> {
        self.with_transaction("FULL", |transaction| {
            let is_match =
                select_value(transaction, owner, &record.path, now)?.as_deref() == expected;
            if is_match {
                upsert_record(
                    transaction,
                    owner,
                    &record.path,
                    &record.value,
                    record.expires_at,
                )?;
            }
            Ok(is_match)
        })
    }

    fn list_usage(&self) -> Result<Vec<(String, usize)>> {
        self.with_connection(&self.reader, |connection| {
            let mut statement = connection
                .prepare_cached("SELECT owner, bytes FROM usage WHERE bytes > 0 ORDER BY owner")?;
            statement
                .query_map([], |row| Ok((row.get(0)?, row.get::<_, i64>(1)? as usize)))?
                .collect()
        })
    }

    fn evict(&self, owner: &str, min_bytes: usize, now: u64) -> Result<usize> {
        self.with_transaction("NORMAL", |transaction| {
            let sql = "SELECT rowid, expires_at, bytes FROM records
                WHERE owner = ? ORDER BY expires_at LIMIT 1";
            let (mut count, mut freed_bytes) = (0, 0);
            while count < EVICTION_BATCH_SIZE
                && let Some((row_id, expires_at, bytes)) = transaction
                    .prepare_cached(sql)?
                    .query_row([owner], |row| <(i64, i64, i64)>::try_from(row))
                    .optional()?
                && (expires_at as u64 <= now || freed_bytes < min_bytes)
            {
                let sql = "DELETE FROM records WHERE rowid = ?";
                transaction.prepare_cached(sql)?.execute([row_id])?;
                (count, freed_bytes) = (count + 1, freed_bytes + bytes as usize);
            }
            Ok(count)
        })
    }

    fn compact(&self) -> Result<()> {
        let sql = "PRAGMA temp_store = FILE; VACUUM; PRAGMA wal_checkpoint(TRUNCATE);";
        self.with_connection(&self.writer, |connection| connection.execute_batch(sql))
    }
}
