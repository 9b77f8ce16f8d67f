//! The settings of the state store.

use super::file::expand_home;
use crate::util::error::{Error, Result};
use crate::util::redaction;
use std::path::{self, Path, PathBuf};
use std::time::Duration;

const DEFAULT_FILE_NAME: &str = "state.db";

pub struct StateSettings {
    pub location: StateLocation,
    /// How long a record is retained after its last use.
    pub retention: Duration,
    pub max_bytes: usize,
}

#[derive(Debug, PartialEq)]
pub enum StateLocation {
    Memory,
    /// `path` is absolute. If the default file is not writable, the store is in memory.
    File {
        path: PathBuf,
        is_default: bool,
    },
    Valkey(String),
}

impl StateLocation {
    /// Returns true if a bridge may have stored something that another process can open.
    pub fn exists(&self) -> bool {
        match self {
            StateLocation::Memory => false,
            StateLocation::File { path, .. } => path.exists(),
            StateLocation::Valkey(_) => true,
        }
    }

    /// Makes an unwritable default file an error, and not a reason to use memory.
    pub fn disable_fallback(&mut self) {
        if let StateLocation::File { is_default, .. } = self {
            *is_default = false;
        }
    }
}

impl StateLocation {
    pub(super) fn from_data_directory(directory: Option<&Path>) -> StateLocation {
        match directory.map(|directory| path::absolute(directory.join(DEFAULT_FILE_NAME))) {
            Some(Ok(path)) => StateLocation::File {
                path,
                is_default: true,
            },
            _ => StateLocation::Memory,
        }
    }

    /// A bare word is an error, so that a misspelled `memory` does not become a file on disk.
    pub(super) fn parse(value: &str) -> Result<StateLocation> {
        redaction::register_embedded_secrets(value);
        let (scheme, rest) = value.split_once("://").unwrap_or(("", value));
        match (scheme.to_lowercase().as_str(), rest) {
            ("" | "sqlite", name) if name.trim_matches(':').eq_ignore_ascii_case("memory") => {
                Ok(StateLocation::Memory)
            }
            ("memory", "") => Ok(StateLocation::Memory),
            ("redis" | "valkey", _) => Ok(StateLocation::Valkey(format!("redis://{rest}"))),
            ("rediss" | "valkeys", _) => Ok(StateLocation::Valkey(format!("rediss://{rest}"))),
            ("" | "sqlite" | "file", name) if name.contains('/') || name.ends_with(".db") => {
                Ok(StateLocation::File {
                    path: path::absolute(expand_home(name)).unwrap_or_default(),
                    is_default: false,
                })
            }
            _ => Err(Error::invalid(
                "expected `memory`, the path of a file such as ./state.db, \
                 or a redis:// or rediss:// URL",
            )),
        }
    }
}

#[test]
fn parse_accepts_memory_paths_and_urls() {
    let file = |path: &str| StateLocation::File {
        path: path.into(),
        is_default: false,
    };
    for (value, expected) in [
        ("Memory", Some(StateLocation::Memory)),
        (":memory:", Some(StateLocation::Memory)),
        ("sqlite:///srv/a.db", Some(file("/srv/a.db"))),
        ("/srv/a", Some(file("/srv/a"))),
        (
            "valkey://host/1",
            Some(StateLocation::Valkey("redis://host/1".into())),
        ),
        ("memroy", None),
        ("host:6379", None),
        ("postgres://host/a", None),
    ] {
        assert_eq!(StateLocation::parse(value).ok(), expected, "{value}");
    }
}
