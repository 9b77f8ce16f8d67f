//! A server's private directories. This is a stored format, version 1:
//!
//! ```text
//! DATA_DIR/servers/v1/NAME-HASH/   the hash is of the server's key and, with `perUser`, the user
//!     home/                        `HOME`
//!     work/                        the default working directory
//!     installer/                   `HOME` while its dependencies are installed
//!     targets/HASH                 what a named path resolved to when it was first granted
//! ```
//!
//! `home` and `work` contain symlinks to the entries of the directories that they replace. So a
//! server that has stored data in one of those finds it, or gets `EACCES`; it does not start empty.
//!
//! A server can write `home` and `work`, so nothing here follows a symlink inside them.

use super::file_system::{FileKind, FileSystem, RealFileSystem};
use super::policy::SHARED_HOME_DIRECTORIES;
use crate::codec::json::Raw;
use crate::os::files;
use crate::util::error::{Error, Result};
use crate::util::{ids, text};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

/// Besides `SHARED_HOME_DIRECTORIES`, these are private directories whose entries are linked.
const MIRRORED_DIRECTORIES: [&str; 2] = [".config/git", ".cache/ms-playwright"];

/// These belong to tools that fail on `EACCES`, and contain no server's data.
#[rustfmt::skip]
const UNLINKED_ENTRIES: [&str; 34] = [
    ".env", ".netrc", ".npm", ".node_modules", ".yarn", ".yarnrc", ".yarnrc.yml", ".bun", ".deno",
    ".bashrc", ".bash_profile", ".bash_history", ".profile", ".zshrc", ".zshenv", ".zprofile",
    ".pki", ".mozilla", ".config/chromium", ".config/google-chrome", ".config/dconf",
    ".config/pulse", ".config/mimeapps.list", ".config/git/credentials",
    ".local/pipx", ".local/share/pipx", ".local/share/pnpm", ".local/share/uv", ".local/share/pki",
    ".local/share/applications", ".local/share/mime", ".local/state/pipx", ".local/state/pnpm",
    ".local/state/mise",
];

/// Launchers read these in the working directory, and fail on `EACCES`.
#[rustfmt::skip]
const PROJECT_FILES: [&str; 10] = [
    "package.json", "node_modules", ".npmrc", "pyproject.toml", "uv.toml", "uv.lock", ".venv",
    ".python-version", ".git", ".config",
];

/// Chromium aborts if the path of its socket, in `TMPDIR`, is too long.
const MAX_TEMPORARY_PARENT_BYTES: usize = 40;

/// npm updates the modification time of its lock every second while it installs.
const NPM_LOCK_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct ServerDirectories {
    root: PathBuf,
    /// Contains `root` if the data directory is not writable.
    temporary_parent: Option<Arc<TemporaryDirectory>>,
}

impl ServerDirectories {
    pub fn create(
        data_directory: Option<&Path>,
        server_key: &str,
        user: Option<&str>,
    ) -> Result<ServerDirectories> {
        let identity = format!("{server_key}\0{}", user.unwrap_or_default());
        let name =
            text::truncate(server_key, 32).replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let name = format!(
            "{name}-{}",
            ids::compute_short_hash(identity.as_bytes(), 12)
        );
        let root = data_directory.map(|directory| directory.join("servers/v1").join(&name));
        if let Some(root) = root.filter(|root| files::create_private_directory(root).is_ok()) {
            return Ok(ServerDirectories {
                root,
                temporary_parent: None,
            });
        }
        let parent = TemporaryDirectory::create(data_directory.unwrap_or(Path::new("/tmp")))?;
        Ok(ServerDirectories {
            root: parent.path.join(name),
            temporary_parent: Some(parent.into()),
        })
    }

    pub(super) fn is_temporary(&self) -> bool {
        self.temporary_parent.is_some()
    }

    pub(super) fn create_temporary_directory(&self) -> Result<TemporaryDirectory> {
        TemporaryDirectory::create(&self.root)
    }

    pub fn get_home(&self) -> PathBuf {
        self.root.join("home")
    }

    pub(super) fn get_working_directory(&self) -> PathBuf {
        self.root.join("work")
    }

    pub(super) fn get_installer_home(&self) -> PathBuf {
        self.root.join("installer")
    }

    /// Deletes the package managers' caches, which are not needed after an installation.
    pub fn clear_installer_caches(&self) {
        for name in [".npm", ".cache"] {
            let _ = fs::remove_dir_all(self.get_installer_home().join(name));
        }
    }

    /// Removes what `npx` leaves when it is killed while it installs: a directory without a
    /// `package.json`, on which every later start would fail. No server has run from it.
    pub fn remove_interrupted_npx_installations(&self) {
        let is_directory = |path: &Path| RealFileSystem.get_kind(path) == Some(FileKind::Directory);
        let npx_directory = self.get_home().join(".npm/_npx");
        if !npx_directory.ancestors().take(2).all(is_directory) {
            return;
        }
        let mut installations = RealFileSystem.list_directory(&npx_directory);
        let is_incomplete = |directory: &PathBuf| {
            let name = directory.file_name().unwrap_or_default().as_encoded_bytes();
            name.len() == 16
                && name.iter().all(u8::is_ascii_hexdigit)
                && !directory.join("package.json").exists()
        };
        let is_locked = |directory: &PathBuf| {
            fs::symlink_metadata(directory.join("concurrency.lock"))
                .and_then(|metadata| metadata.modified())
                .is_ok_and(|time| time.elapsed().unwrap_or_default() < NPM_LOCK_TIMEOUT)
        };
        installations.retain(is_incomplete);
        // Another process may be installing. If it is not, the lock expires.
        if installations.iter().any(is_locked) {
            std::thread::sleep(NPM_LOCK_TIMEOUT);
        }
        for directory in installations {
            if is_incomplete(&directory) && !is_locked(&directory) {
                let _ = fs::remove_dir_all(directory);
            }
        }
    }

    /// Returns the directory in which `npx` has installed `package` for this server. If there is
    /// none, the one in `shared_cache` is copied first, since servers store data beside their code.
    pub fn import_npx_installation(
        &self,
        package: &str,
        shared_cache: &Path,
    ) -> io::Result<Option<PathBuf>> {
        let (home, draft) = (self.get_home(), self.root.join(ids::generate_id("draft-")));
        let npx_directory = home.join(".npm/_npx");
        if let Some(existing) = list_npx_installations(&npx_directory, package).pop() {
            return Ok(Some(existing));
        }
        let mut imported = None;
        for source in list_npx_installations(&shared_cache.join("_npx"), package) {
            let target = npx_directory.join(source.file_name().unwrap_or_default());
            files::create_private_directory(&home)?;
            if create_real_directory(&home.join(".npm")) && create_real_directory(&npx_directory) {
                let result = copy_tree(&source, &draft).and_then(|()| fs::rename(&draft, &target));
                let _ = fs::remove_dir_all(&draft);
                // Another process may have imported it first.
                result.or_else(|error| if target.exists() { Ok(()) } else { Err(error) })?;
                imported = Some(target);
            }
        }
        Ok(imported)
    }

    /// Returns true if `path` resolves to the same `target` as at its first use. A server that may
    /// write the parent of `path` could otherwise replace it with a symlink, and be granted that.
    pub(super) fn has_pinned_target(&self, path: &Path, target: &Path) -> bool {
        let [path, target] = [path, target].map(|path| path.as_os_str().as_encoded_bytes());
        let record = self
            .root
            .join("targets")
            .join(ids::compute_short_hash(path, 16));
        match fs::read(&record) {
            Ok(pinned) if pinned == target => true,
            Ok(_) if path != target => false,
            _ => {
                let _ = files::create_private_directory(&self.root.join("targets"))
                    .and_then(|()| fs::write(record, target));
                true
            }
        }
    }
}

/// Returns the directories in `npx_directory` that contain `package`, the most recently used last.
fn list_npx_installations(npx_directory: &Path, package: &str) -> Vec<PathBuf> {
    let mut installations = RealFileSystem.list_directory(npx_directory);
    installations.retain(|directory| {
        let manifest = directory.join("package.json");
        let is_regular_file =
            fs::symlink_metadata(&manifest).is_ok_and(|metadata| metadata.is_file());
        let text = is_regular_file
            .then(|| fs::read_to_string(manifest).ok())
            .flatten()
            .unwrap_or_default();
        Raw::parse(&text)
            .is_ok_and(|manifest| manifest.get("dependencies").get(package).is_string())
    });
    installations.sort_by_cached_key(|path| {
        fs::metadata(path)
            .and_then(|metadata| metadata.modified())
            .ok()
    });
    installations
}

fn copy_tree(source: &Path, target: &Path) -> io::Result<()> {
    let file_type = fs::symlink_metadata(source)?.file_type();
    if file_type.is_symlink() {
        symlink(fs::read_link(source)?, target)?;
    } else if file_type.is_file() {
        fs::copy(source, target)?;
    } else if file_type.is_dir() {
        fs::create_dir(target)?;
        for entry in fs::read_dir(source)? {
            let name = entry?.file_name();
            copy_tree(&source.join(&name), &target.join(name))?;
        }
    }
    Ok(())
}

/// Returns true if `path` is, or has been created as, a directory and not a symlink.
fn create_real_directory(path: &Path) -> bool {
    fs::create_dir(path).is_ok() || RealFileSystem.get_kind(path) == Some(FileKind::Directory)
}

/// Links the entries of `home` into `private_home`, except those for which `is_excluded` is true.
pub fn mirror_home(home: &Path, private_home: &Path, is_excluded: &dyn Fn(&Path) -> bool) {
    let mut pending = vec![PathBuf::new()];
    while let Some(directory) = pending.pop() {
        remove_dangling_links(&private_home.join(&directory), home);
        for entry in RealFileSystem.list_directory(&home.join(&directory)) {
            let name = entry.file_name().unwrap_or_default();
            let relative = directory.join(name);
            let is_among = |names: &[&str]| names.iter().any(|name| relative == Path::new(name));
            // Of the caches, only Playwright's browsers are shared, and not its profiles or locks.
            let is_private_cache = directory == Path::new(".cache")
                || (directory.starts_with(".cache")
                    && matches!(
                        name.as_encoded_bytes(),
                        [b'.' | b'_', ..] | [b'm', b'c', b'p', ..]
                    ));
            if is_among(&SHARED_HOME_DIRECTORIES) || is_among(&MIRRORED_DIRECTORIES) {
                if create_real_directory(&private_home.join(&relative)) {
                    pending.push(relative);
                }
            } else if !is_private_cache && !is_among(&UNLINKED_ENTRIES) && !is_excluded(&entry) {
                let _ = symlink(&entry, private_home.join(relative));
            }
        }
    }
}

/// Links `entries`, of the directory that `working_directory` replaces, into it.
pub fn link_entries(
    entries: &[PathBuf],
    working_directory: &Path,
    is_readable: &dyn Fn(&Path) -> bool,
) {
    for entry in entries {
        let name = entry.file_name().unwrap_or_default();
        let is_tool_file = PROJECT_FILES
            .iter()
            .chain(&UNLINKED_ENTRIES)
            .any(|known| name == *known);
        if !is_tool_file || is_readable(entry) {
            let _ = symlink(entry, working_directory.join(name));
        }
    }
}

/// Removes the symlinks in `directory` whose targets, in `source_directory`, no longer exist.
pub fn remove_dangling_links(directory: &Path, source_directory: &Path) {
    for entry in RealFileSystem.list_directory(directory) {
        let is_dangling = |target: PathBuf| {
            target.starts_with(source_directory) && matches!(target.try_exists(), Ok(false))
        };
        if fs::read_link(&entry).is_ok_and(is_dangling) {
            let _ = fs::remove_file(entry);
        }
    }
}

/// A private directory with a short path, which is deleted on drop.
pub struct TemporaryDirectory {
    pub path: PathBuf,
    /// `systemd-tmpfiles` does not clean a locked directory.
    _lock: File,
}

impl TemporaryDirectory {
    /// Creates it in the first usable one of `TMPDIR`, `/tmp` and `fallback_parent`.
    fn create(fallback_parent: &Path) -> Result<TemporaryDirectory> {
        let create_in = |parent: &Path| -> io::Result<_> {
            let path = fs::canonicalize(parent)?.join(&ids::generate_id("flybridge-")[..20]);
            files::create_private_directory(&path)?;
            let lock = File::open(&path)?;
            let _ = lock.try_lock_shared();
            Ok(TemporaryDirectory { path, _lock: lock })
        };
        let mut parents = [std::env::temp_dir(), "/tmp".into()].into_iter();
        let created = parents.find_map(|parent| {
            (parent.as_os_str().len() <= MAX_TEMPORARY_PARENT_BYTES)
                .then(|| create_in(&parent).ok())?
        });
        created
            .map_or_else(|| create_in(fallback_parent), Ok)
            .map_err(|error| build_write_error(fallback_parent, &error))
    }
}

impl Drop for TemporaryDirectory {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

pub fn build_write_error(directory: &Path, error: &io::Error) -> Error {
    Error::invalid(format!(
        "cannot create a private directory in {}: {error}",
        directory.display()
    ))
    .with_hint("set DATA_DIR to a writable directory")
}
