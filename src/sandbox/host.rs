//! The facts about this process and machine that every sandbox depends on.

use crate::config::file::list_secret_files;
use crate::config::settings::{SandboxMode, Settings};
use crate::config::state::StateLocation;
use crate::config::vars::ENV_FILE;
use crate::os;
use crate::util::sync::lock;
use std::path::{self, Path, PathBuf};
use std::sync::{Arc, Mutex};

/// The entries of `DATA_DIR` that belong to the bridge.
#[rustfmt::skip]
const DATA_DIR_ENTRIES: [&str; 8] = [
    "api-key", "answers", "dependencies", "oauth", "servers", "state.db", "state.db-wal",
    "state.db-shm",
];

/// Only root can read these, and denying them splits `/etc`.
const ROOT_SECRETS: [&str; 9] = [
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/ssl/private",
    "/etc/ssh/ssh_host_rsa_key",
    "/etc/ssh/ssh_host_dsa_key",
    "/etc/ssh/ssh_host_ecdsa_key",
    "/etc/ssh/ssh_host_ed25519_key",
];

static CURRENT_HOST: Mutex<Option<Arc<Host>>> = Mutex::new(None);

/// All paths are absolute.
#[derive(Default, PartialEq)]
pub struct Host {
    pub mode: SandboxMode,
    pub is_root: bool,
    pub home: Option<PathBuf>,
    pub working_directory: PathBuf,
    pub config_directory: PathBuf,
    pub data_directory: Option<PathBuf>,
    pub executable: Option<PathBuf>,
    /// The directories in the bridge's `PATH`.
    pub search_path: Vec<PathBuf>,
    /// No child may read, write, create or replace these.
    pub protected_paths: Vec<PathBuf>,
}

impl Host {
    fn detect(mode: SandboxMode) -> Host {
        let working_directory = std::env::current_dir().unwrap_or("/".into());
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        let is_root = os::is_root();
        let mut protected_paths = vec![working_directory.join(ENV_FILE)];
        if is_root {
            protected_paths.extend(ROOT_SECRETS.map(PathBuf::from));
        }
        Host {
            mode,
            is_root,
            // A container without a home directory sets `HOME=/`.
            home: std::env::home_dir().filter(|home| home.is_absolute() && home.parent().is_some()),
            config_directory: working_directory.clone(),
            working_directory,
            data_directory: None,
            executable: std::env::current_exe().ok(),
            search_path: std::env::split_paths(&search_path)
                .filter(|path| path.is_absolute())
                .collect(),
            protected_paths,
        }
    }
}

/// Sets the host for children that start from now on. `settings` is `None` in `vision-mcp`. Call it
/// after the config has been parsed, so that the files that it references are protected.
pub fn configure(mode: SandboxMode, settings: Option<&Settings>) {
    let mut host = Host::detect(mode);
    if let Some(settings) = settings {
        let to_absolute = |path: &Path| path::absolute(path).unwrap_or_default();
        let config_file = to_absolute(&settings.config_file);
        host.config_directory = config_file.parent().map_or_default(PathBuf::from);
        host.data_directory = settings.data_dir().ok();
        let paths = &mut host.protected_paths;
        paths.push(config_file);
        paths.extend(settings.activity_file.as_deref().map(to_absolute));
        paths.extend(settings.tls.iter().map(|files| to_absolute(&files.key)));
        paths.extend(list_secret_files().iter().map(|path| to_absolute(path)));
        if let StateLocation::File { path, .. } = &settings.state.location {
            let add_suffix = |suffix| PathBuf::from(format!("{}{suffix}", path.display()));
            paths.extend(["", "-wal", "-shm"].map(add_suffix));
        }
        if let Some(directory) = &host.data_directory {
            paths.extend(DATA_DIR_ENTRIES.map(|name| directory.join(name)));
        }
    }
    *lock(&CURRENT_HOST) = Some(host.into());
}

pub fn get_host() -> Arc<Host> {
    let detect = || Host::detect(SandboxMode::Auto).into();
    lock(&CURRENT_HOST).get_or_insert_with(detect).clone()
}
