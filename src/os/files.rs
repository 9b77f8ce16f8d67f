//! Owner-only files, file locks and the file descriptor limit.

use crate::util::cancel::Cancel;
use crate::util::ids;
use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Creates `directory` and any missing parents with mode 0700.
pub fn create_private_directory(directory: &Path) -> io::Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(directory)
}

/// Opens `path` for reading and writing. A new file gets mode 0600.
pub fn open_private_file(path: &Path) -> io::Result<File> {
    prepare_private_options(path)?.open(path)
}

/// Returns options for an owner-only file, and creates the parent directory of `path`.
fn prepare_private_options(path: &Path) -> io::Result<OpenOptions> {
    if let Some(directory) = path.parent() {
        create_private_directory(directory)?;
    }
    let mut options = OpenOptions::new();
    options
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o600);
    Ok(options)
}

/// Opens `path` for appending and sets mode 0600. Terminates a last line that a crash truncated.
pub fn open_private_log(path: &Path) -> io::Result<File> {
    let mut file = prepare_private_options(path)?.append(true).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Ok(file);
    }
    file.set_permissions(Permissions::from_mode(0o600))?;
    let mut last_byte = *b"\n";
    file.read_at(&mut last_byte, metadata.len().saturating_sub(1))?;
    if last_byte != *b"\n" {
        file.write_all(b"\n")?;
    }
    Ok(file)
}

/// Atomically replaces the contents of the owner-only file at `path`.
pub fn write_private_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    let temp_path = path.with_added_extension(ids::generate_id("draft-"));
    let write = || {
        let mut file = open_private_file(&temp_path)?;
        file.write_all(contents)?;
        file.sync_all()?;
        fs::rename(&temp_path, path)
    };
    let result = write();
    if result.is_err() {
        let _ = fs::remove_file(&temp_path);
    }
    result
}

/// Atomically replaces the contents of a user's file. Preserves its symlink, owner and mode.
pub fn replace_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    let path = resolve_path(path)?;
    let old_metadata = fs::metadata(&path);
    write_private_file(&path, contents)?;
    let Ok(old_metadata) = old_metadata else {
        return Ok(());
    };
    // Only root may change the owner, and the owner differs only if root made the edit.
    let _ = std::os::unix::fs::chown(&path, Some(old_metadata.uid()), Some(old_metadata.gid()));
    fs::set_permissions(&path, old_metadata.permissions())
}

/// Creates the directory that contains `path`, and locks it until the returned file is closed. A
/// lock on `path` itself would not survive its replacement.
pub fn lock_parent_directory(path: &Path) -> io::Result<File> {
    let path = resolve_path(path)?;
    let directory = path.parent().unwrap_or(&path);
    create_private_directory(directory)?;
    let directory = File::open(directory)?;
    // Some network file systems do not support locks, so the error is ignored.
    let _ = directory.lock();
    Ok(directory)
}

/// Returns an error if this process may not write `path`. Unlike opening and closing the file, this
/// does not release the process's locks on it.
pub fn check_write_access(path: &Path) -> io::Result<()> {
    let path = std::ffi::CString::new(path.as_os_str().as_encoded_bytes())?;
    // SAFETY: `path` is a live, NUL-terminated string.
    super::check_status(unsafe { libc::access(path.as_ptr(), libc::W_OK) }.into())
}

/// Returns the absolute path, with symlinks resolved if the file exists.
fn resolve_path(path: &Path) -> io::Result<PathBuf> {
    fs::canonicalize(path).or_else(|_| std::path::absolute(path))
}

/// Blocks until it acquires an exclusive lock on `file`. Closing `file` releases the lock.
pub fn lock_exclusively(file: &File, cancel: &Cancel) -> crate::util::error::Result<()> {
    while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
        cancel.sleep(Duration::from_millis(20))?;
    }
    Ok(())
}

/// Raises the soft `RLIMIT_NOFILE` to 16,384 or the hard limit, and returns the usable limit.
pub fn raise_open_file_limit() -> usize {
    const MAX_OPEN_FILES: libc::rlim_t = 16_384;
    let mut limit = libc::rlimit {
        rlim_cur: 1024,
        rlim_max: 1024,
    };
    // SAFETY: each call receives a valid `rlimit`.
    unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
        limit.rlim_cur = limit.rlim_cur.max(limit.rlim_max.min(MAX_OPEN_FILES));
        libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
    }
    limit.rlim_cur.min(MAX_OPEN_FILES) as usize
}
