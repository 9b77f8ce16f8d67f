//! The file system queries of the policy, behind a trait so that tests can supply a table.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

/// Linux's limit.
const MAX_SYMLINKS: usize = 40;

#[derive(Debug, Clone, PartialEq)]
pub enum FileKind {
    Directory,
    Executable,
    Symlink(PathBuf),
    Other,
}

pub trait FileSystem {
    /// Returns the kind of `path` without following a final symlink, or `None` if it is missing.
    fn get_kind(&self, path: &Path) -> Option<FileKind>;

    /// Returns the full paths of the entries of `directory`.
    fn list_directory(&self, directory: &Path) -> Vec<PathBuf>;

    /// Returns the program in the `#!` line of `script`.
    fn read_interpreter(&self, script: &Path) -> Option<PathBuf>;

    /// Returns the location of each symlink on the way to the absolute `path`, and then the
    /// resolved path. Components that do not exist are kept.
    fn trace_path(&self, path: &Path) -> Vec<PathBuf> {
        let mut trace = Vec::new();
        let mut resolved = PathBuf::new();
        let mut remaining = path.to_path_buf();
        while let Some(component) = remaining.components().next() {
            let mut rest: PathBuf = remaining.components().skip(1).collect();
            if component == Component::ParentDir {
                resolved.pop();
            } else if component != Component::CurDir {
                resolved.push(component);
                if let Some(FileKind::Symlink(target)) = self.get_kind(&resolved)
                    && trace.len() < MAX_SYMLINKS
                {
                    trace.push(resolved.clone());
                    resolved.pop();
                    rest = target.join(rest);
                }
            }
            remaining = rest;
        }
        trace.push(resolved);
        trace
    }

    fn resolve_path(&self, path: &Path) -> PathBuf {
        self.trace_path(path).pop().unwrap_or_default()
    }

    /// Like `get_kind`, but follows symlinks.
    fn get_target_kind(&self, path: &Path) -> Option<FileKind> {
        self.get_kind(&self.resolve_path(path))
    }
}

pub struct RealFileSystem;

impl FileSystem for RealFileSystem {
    fn get_kind(&self, path: &Path) -> Option<FileKind> {
        let metadata = fs::symlink_metadata(path).ok()?;
        Some(if metadata.is_symlink() {
            FileKind::Symlink(fs::read_link(path).ok()?)
        } else if metadata.is_dir() {
            FileKind::Directory
        } else if metadata.is_file() && metadata.permissions().mode() & 0o111 != 0 {
            FileKind::Executable
        } else {
            FileKind::Other
        })
    }

    fn list_directory(&self, directory: &Path) -> Vec<PathBuf> {
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        entries.map(|entry| entry.path()).collect()
    }

    fn read_interpreter(&self, script: &Path) -> Option<PathBuf> {
        let mut buffer = [0; 256];
        let length = File::open(script).ok()?.read(&mut buffer).ok()?;
        let text = String::from_utf8_lossy(buffer[..length].strip_prefix(b"#!")?);
        text.split_whitespace().next().map(PathBuf::from)
    }
}

/// Traces each path once. A policy has hundreds of paths, with few distinct parents.
pub struct CachedFileSystem<'a> {
    inner: &'a dyn FileSystem,
    traces_by_path: RefCell<HashMap<OsString, Vec<PathBuf>>>,
}

impl CachedFileSystem<'_> {
    pub fn new(inner: &dyn FileSystem) -> CachedFileSystem<'_> {
        CachedFileSystem {
            inner,
            traces_by_path: RefCell::default(),
        }
    }
}

impl FileSystem for CachedFileSystem<'_> {
    fn get_kind(&self, path: &Path) -> Option<FileKind> {
        self.inner.get_kind(path)
    }

    fn list_directory(&self, directory: &Path) -> Vec<PathBuf> {
        self.inner.list_directory(directory)
    }

    fn read_interpreter(&self, script: &Path) -> Option<PathBuf> {
        self.inner.read_interpreter(script)
    }

    fn trace_path(&self, path: &Path) -> Vec<PathBuf> {
        if let Some(trace) = self.traces_by_path.borrow().get(path.as_os_str()) {
            return trace.clone();
        }
        let Some((parent, name)) = path.parent().zip(path.file_name()) else {
            return self.inner.trace_path(path);
        };
        let mut trace = self.trace_path(parent);
        let location = trace.pop().unwrap_or_default().join(name);
        match self.get_kind(&location) {
            Some(FileKind::Symlink(_)) => trace.extend(self.inner.trace_path(&location)),
            _ => trace.push(location),
        }
        self.traces_by_path
            .borrow_mut()
            .insert(path.into(), trace.clone());
        trace
    }
}

/// Entries are `/directory/`, `/file`, `/executable*` and `/symlink -> target`. Parent directories
/// are implied.
#[cfg(test)]
pub struct FakeFileSystem(std::collections::BTreeMap<PathBuf, FileKind>);

#[cfg(test)]
impl FakeFileSystem {
    pub fn new(entries: &[&str]) -> FakeFileSystem {
        let mut kinds = std::collections::BTreeMap::new();
        for entry in entries {
            let (path, kind) = match entry.split_once(" -> ") {
                Some((path, target)) => (path, FileKind::Symlink(target.into())),
                None if entry.ends_with('/') => (*entry, FileKind::Directory),
                None if entry.ends_with('*') => (entry.trim_end_matches('*'), FileKind::Executable),
                None => (*entry, FileKind::Other),
            };
            let parents = Path::new(path).ancestors().skip(1);
            kinds.extend(parents.map(|parent| (parent.to_path_buf(), FileKind::Directory)));
            kinds.insert(path.into(), kind);
        }
        FakeFileSystem(kinds)
    }
}

#[cfg(test)]
impl FileSystem for FakeFileSystem {
    fn get_kind(&self, path: &Path) -> Option<FileKind> {
        self.0.get(path).cloned()
    }

    fn list_directory(&self, directory: &Path) -> Vec<PathBuf> {
        let children = self
            .0
            .keys()
            .filter(|path| path.parent() == Some(directory));
        children.cloned().collect()
    }

    fn read_interpreter(&self, _: &Path) -> Option<PathBuf> {
        None
    }
}

#[test]
fn trace_path_follows_symlinks_and_keeps_missing_components() {
    let file_system = FakeFileSystem::new(&["/a/b -> ../c", "/c -> /d", "/d/", "/loop -> loop"]);
    let trace = file_system.trace_path(Path::new("/a/./b/../d/missing"));
    assert_eq!(trace, ["/a/b", "/c", "/d/missing"].map(PathBuf::from));
    assert_eq!(
        file_system.resolve_path(Path::new("/loop")),
        Path::new("/loop")
    );
}

#[test]
fn cached_trace_equals_uncached_trace() {
    let file_system = FakeFileSystem::new(&["/a/b -> ../c", "/c -> /d", "/d/a -> /a", "/d/b"]);
    crate::util::seeded::check_property(|random| {
        let cached = CachedFileSystem::new(&file_system);
        let mut path = PathBuf::from("/");
        for _ in 0..random.generate_below(7) {
            path.push(random.choose_item(&["a", "b", "c", "d", ".", "..", ""]));
        }
        let expected = file_system.trace_path(&path);
        for attempt in ["miss", "hit"] {
            assert_eq!(cached.trace_path(&path), expected, "{attempt}: {path:?}");
        }
    });
}
