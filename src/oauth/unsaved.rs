//! Logins that could not be written to disk.
//!
//! An issuer that rotates refresh tokens has already invalidated the stored token when the write
//! fails. So the new tokens stay in memory, and a thread retries the write. The file lock is
//! retained until the write succeeds, so that no other process sends the invalidated token.

use crate::log;
use crate::memory::threads;
use crate::os::files;
use crate::util::sync::lock;
use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

const RETRY_INTERVAL: Duration = Duration::from_millis(200);

static UNSAVED: Mutex<BTreeMap<PathBuf, UnsavedLogin>> = Mutex::new(BTreeMap::new());

struct UnsavedLogin {
    text: String,
    /// The strong count is 1 while no thread of this process is using the lock.
    lock_file: Arc<File>,
}

pub fn get_text(path: &Path) -> Option<String> {
    lock(&UNSAVED).get(path).map(|login| login.text.clone())
}

/// Returns the retained lock of `path`, unless another thread is using it.
pub fn borrow_lock(path: &Path) -> Option<Arc<File>> {
    let unsaved = lock(&UNSAVED);
    let lock_file = &unsaved.get(path)?.lock_file;
    (Arc::strong_count(lock_file) == 1).then(|| lock_file.clone())
}

/// Writes `text` to `path`. On failure it is buffered and the write is retried in the background.
pub fn write_or_buffer(path: &Path, text: String, lock_file: &Arc<File>) {
    let login = UnsavedLogin {
        text,
        lock_file: lock_file.clone(),
    };
    let is_retrying = lock(&UNSAVED).insert(path.into(), login).is_some();
    if let Err(error) = flush_login(path)
        && !is_retrying
    {
        log!(
            Error,
            "cannot write {}: {error}; the login stays in memory until it can be written",
            path.display()
        );
        let path = path.to_path_buf();
        // Without the thread, the next refresh and the shutdown retry the write.
        let _ = threads::spawn("oauth-save", move || {
            while flush_login(&path).is_err() {
                std::thread::sleep(RETRY_INTERVAL);
            }
        });
    }
}

/// Retries the write of every buffered login once.
pub fn flush_all() {
    let paths: Vec<_> = lock(&UNSAVED).keys().cloned().collect();
    for path in paths {
        if let Err(error) = flush_login(&path) {
            log!(
                Error,
                "cannot write {}: {error}; run `flybridge login` again",
                path.display()
            );
        }
    }
}

fn flush_login(path: &Path) -> std::io::Result<()> {
    let mut unsaved = lock(&UNSAVED);
    if let Some(login) = unsaved.get(path) {
        files::write_private_file(path, login.text.as_bytes())?;
        unsaved.remove(path);
    }
    Ok(())
}
