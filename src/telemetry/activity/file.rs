//! Writes `ACTIVITY_FILE`. This is a stored format, version 1: one JSON record per line, each with
//! the member `"version": 1`.
//!
//! A background thread writes the file, so a slow or full disk blocks no request.

use crate::codec::json::Json;
use crate::memory::threads;
use crate::os::files;
use crate::util::cancel::Cancel;
use crate::util::error::{Error, Result};
use crate::util::sync::Monitor;
use crate::{log, object};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

const VERSION: u64 = 1;

/// A larger file is rotated: it is renamed with the suffix `.1`, replacing the previous rotation.
const MAX_FILE_BYTES: u64 = 10 << 20;

const MAX_QUEUED_BYTES: usize = 2 << 20;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

pub struct ActivityFile(Arc<Monitor<Queue>>);

#[derive(Default)]
struct Queue {
    lines: String,
    is_writing: bool,
    dropped_records: usize,
}

impl ActivityFile {
    pub fn start_writer(path: &Path) -> Result<ActivityFile> {
        let queue = Arc::<Monitor<Queue>>::default();
        let (shared, path) = (queue.clone(), path.to_path_buf());
        threads::spawn("activity", move || write_queue(&shared, &path))?;
        Ok(ActivityFile(queue))
    }

    pub fn append(&self, record: &Json) {
        let line = object! {"version": VERSION, ..record};
        self.0.update(|queue| {
            if queue.lines.len() < MAX_QUEUED_BYTES {
                queue.lines.extend([line.as_text(), "\n"]);
            } else {
                queue.dropped_records += 1;
            }
        });
    }

    pub fn flush(&self) {
        let is_empty = |queue: &Queue| queue.lines.is_empty() && !queue.is_writing;
        drop(
            self.0
                .wait_until(&Cancel::from_timeout(FLUSH_TIMEOUT), is_empty),
        );
    }
}

pub fn open_activity_file(path: &Path) -> Result<File> {
    files::open_private_log(path).map_err(|error| build_write_error(path, &error))
}

fn build_write_error(path: &Path, error: &io::Error) -> Error {
    Error::invalid(format!("cannot write to {}: {error}", path.display()))
        .with_hint("set ACTIVITY_FILE to a file that the bridge can write")
}

fn write_queue(queue: &Monitor<Queue>, path: &Path) {
    let mut last_error = None;
    let mut lines = String::new();
    loop {
        // The first iteration writes no lines, and reports an invalid `path` at startup.
        let error = write_lines(path, &lines).err();
        if let Some(error) = error.as_ref().filter(|_| error != last_error) {
            log!(Warn, "{error}");
        }
        last_error = error;

        queue.update(|queue| queue.is_writing = false);
        let mut queue = queue.block_until(|queue| !queue.lines.is_empty());
        lines = std::mem::take(&mut queue.lines);
        queue.is_writing = true;
        if let dropped_count @ 1.. = std::mem::take(&mut queue.dropped_records) {
            log!(
                Warn,
                "dropped {dropped_count} records because writes to ACTIVITY_FILE are too slow"
            );
        }
    }
}

/// Appends `lines` to `path`. Reopens the file on each call, so other processes may rotate or share
/// it.
fn write_lines(path: &Path, lines: &str) -> Result<()> {
    let mut file = open_activity_file(path)?;
    let mut write = || {
        file.write_all(lines.as_bytes())?;
        if file.metadata()?.len() > MAX_FILE_BYTES {
            fs::rename(path, path.with_added_extension("1"))?;
            files::open_private_log(path)?;
        }
        Ok(())
    };
    write().map_err(|error| build_write_error(path, &error))
}
