//! A temporary directory that is removed on drop.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::atomic::{AtomicUsize, Ordering};

pub struct TempDirectory(PathBuf);

impl TempDirectory {
    pub fn new() -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let count = COUNT.fetch_add(1, Ordering::Relaxed);
        let path = std::env::temp_dir().join(format!("flybridge-it-{}-{count}", process::id()));
        fs::create_dir_all(&path).unwrap();
        Self(path.canonicalize().unwrap())
    }

    pub fn get_path(&self, name: &str) -> String {
        self.0.join(name).to_str().unwrap().into()
    }

    /// Replaces the file `name` atomically, as editors do, and returns its path.
    pub fn write_file(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let (path, temporary_path) = (self.get_path(name), self.get_path("draft"));
        fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        fs::write(&temporary_path, content).unwrap();
        fs::rename(temporary_path, &path).unwrap();
        path
    }

    /// Returns the content of the file `name`, or an empty string if it does not exist.
    pub fn read_file(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.get_path(name)).unwrap_or_default()).into()
    }

    /// Creates a named pipe and returns its path.
    pub fn create_pipe(&self, name: &str) -> String {
        let path = self.get_path(name);
        assert!(
            Command::new("mkfifo")
                .arg(&path)
                .status()
                .unwrap()
                .success()
        );
        path
    }
}

impl Drop for TempDirectory {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.0).ok();
    }
}
