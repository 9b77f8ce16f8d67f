//! Loads the config file, and detects changes to it.

use crate::config::file::read_text;
use crate::config::servers::{Config, NamedKey, find_revoked_keys};
use crate::config::settings::Settings;
use crate::config::vars::{ENV_FILE, Vars};
use crate::util::error::{Error, Result};
use crate::util::sync::lock;
use std::path::PathBuf;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

pub struct ConfigFile {
    path: PathBuf,
    /// The file is optional until it has existed once. Some editors delete it briefly while saving,
    /// which must not remove all tools.
    must_exist: AtomicBool,
    /// The text of the last successful `load_config`.
    last_valid_text: Mutex<String>,
}

impl ConfigFile {
    pub fn new(settings: &Settings) -> ConfigFile {
        ConfigFile {
            path: settings.config_file.clone(),
            must_exist: settings.requires_config_file().into(),
            last_valid_text: Mutex::default(),
        }
    }

    pub fn load_config(&self, settings: &Settings) -> Result<Config> {
        let text = self.read_text()?;
        let config = Config::parse(&text, &settings.vars, &settings.model)
            .map_err(|error| error.with_context(self.path.display()))?;
        *lock(&self.last_valid_text) = text;
        Ok(config)
    }

    /// Returns the names of `keys` that the file no longer defines. While the file is not valid
    /// JSON, its last valid text is evaluated with `vars`.
    pub fn find_revoked_keys(&self, keys: &[Arc<NamedKey>], vars: &Vars) -> Vec<String> {
        let texts = [
            self.read_text().ok(),
            Some(lock(&self.last_valid_text).clone()),
        ];
        texts
            .iter()
            .flatten()
            .find_map(|text| find_revoked_keys(keys, text, vars))
            .unwrap_or_default()
    }

    fn read_text(&self) -> Result<String> {
        let path = &self.path;
        let text = read_text(path)?;
        if text.is_some() {
            self.must_exist.store(true, Relaxed);
        } else if self.must_exist.load(Relaxed) {
            return Err(
                Error::invalid(format!("file {} does not exist", path.display()))
                    .with_hint("create it, or correct CONFIG_FILE"),
            );
        }
        let text = text.unwrap_or_default();
        // A write to a full disk leaves an empty file.
        if text.trim().is_empty() && !lock(&self.last_valid_text).trim().is_empty() {
            return Err(Error::invalid(format!("{} is empty", path.display()))
                .with_hint("to remove every server, write {}"));
        }
        Ok(text)
    }
}

/// Watches the config and `.env` by polling their contents. Polling works on every file system,
/// including container bind mounts, which drop change events.
pub struct FileWatcher {
    paths: [PathBuf; 2],
    loaded: Contents,
    last_seen: Contents,
}

type Contents = [Option<Vec<u8>>; 2];

impl FileWatcher {
    /// Must be called before the config is first loaded, so that no change is missed.
    pub fn new(settings: &Settings) -> FileWatcher {
        let paths = [settings.config_file.clone(), ENV_FILE.into()];
        let contents = read_files(&paths);
        FileWatcher {
            paths,
            loaded: contents.clone(),
            last_seen: contents,
        }
    }

    /// Returns true if the files have changed and are identical to the previous poll, so that a
    /// partial write is not loaded.
    pub(super) fn poll_changes(&mut self) -> bool {
        let contents = read_files(&self.paths);
        let has_changed = contents == self.last_seen && contents != self.loaded;
        if has_changed {
            self.loaded.clone_from(&contents);
        }
        self.last_seen = contents;
        has_changed
    }
}

fn read_files(paths: &[PathBuf; 2]) -> Contents {
    paths.each_ref().map(|path| std::fs::read(path).ok())
}
