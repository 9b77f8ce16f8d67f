//! The directory of one server's packages. This is a stored format, version 1:
//!
//! ```text
//! DATA_DIR/dependencies/LANGUAGE-HASH/   HASH covers the server key and the package list
//!     lock                               locked during installation; modified on each attempt
//!     unfinished/                        the installation in progress
//!     UNIX_TIME/                         a complete, immutable installation; locked while in use
//! ```
//!
//! An installation is renamed atomically once complete, so a crash leaves no partial installation.

use crate::os::files;
use crate::util::cancel::Cancel;
use crate::util::error::{Error, Result};
use crate::util::{clock, ids};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub struct PackageDirectory(PathBuf);

/// An exclusive cross-process lock on a [`PackageDirectory`], required for installing.
pub struct LockedDirectory<'a> {
    directory: &'a PackageDirectory,
    _lock: File,
}

impl PackageDirectory {
    pub fn new(
        data_dir: &Path,
        language: &str,
        server_key: &str,
        packages: &str,
    ) -> PackageDirectory {
        let hash = ids::compute_short_hash(format!("{server_key}\0{packages}").as_bytes(), 12);
        PackageDirectory(
            data_dir
                .join("dependencies")
                .join(format!("{language}-{hash}")),
        )
    }

    pub fn find_newest_installation(&self) -> Option<PathBuf> {
        self.list_installations().pop()
    }

    pub fn get_time_since_last_attempt(&self) -> Option<Duration> {
        let modified = fs::metadata(self.0.join("lock")).ok()?.modified().ok()?;
        Some(modified.elapsed().unwrap_or_default())
    }

    pub fn lock(&self, cancel: &Cancel) -> Result<LockedDirectory<'_>> {
        fs::create_dir_all(&self.0).map_err(|error| self.build_write_error(&error))?;
        let lock =
            File::create(self.0.join("lock")).map_err(|error| self.build_write_error(&error))?;
        files::lock_exclusively(&lock, cancel)?;
        Ok(LockedDirectory {
            directory: self,
            _lock: lock,
        })
    }

    /// Lists the complete installations, oldest first.
    fn list_installations(&self) -> Vec<PathBuf> {
        let mut timestamps = Vec::new();
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            timestamps.extend(entry.file_name().to_string_lossy().parse::<u64>());
        }
        timestamps.sort_unstable();
        timestamps
            .iter()
            .map(|time| self.0.join(time.to_string()))
            .collect()
    }

    fn build_write_error(&self, error: &io::Error) -> Error {
        Error::invalid(format!("cannot write to {}: {error}", self.0.display()))
            .with_hint("set DATA_DIR to a writable directory")
    }
}

impl LockedDirectory<'_> {
    /// Runs `install` in a new directory, and returns its final path. Removes older installations,
    /// except the newest and any that a running server has locked.
    pub fn add_installation(&self, install: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let directory = self.directory;
        let unfinished = directory.0.join("unfinished");
        let finished = directory.0.join(clock::get_unix_time().to_string());
        let mut obsolete = directory.list_installations();
        obsolete.pop();
        obsolete.retain(|path| {
            File::open(path).is_ok_and(|installation| installation.try_lock().is_ok())
        });
        for path in obsolete.iter().chain([&unfinished]) {
            let _ = fs::remove_dir_all(path);
        }
        fs::create_dir(&unfinished).map_err(|error| directory.build_write_error(&error))?;
        install(&unfinished)?;
        fs::rename(&unfinished, &finished).map_err(|error| directory.build_write_error(&error))?;
        Ok(finished)
    }
}
