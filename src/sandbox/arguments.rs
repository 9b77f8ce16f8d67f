//! Finds the paths in a server's `args` and `env`, and makes them valid in its working directory.

use super::file_system::{FileKind, FileSystem};
use std::path::{Path, PathBuf};

/// The directories that paths in an entry are relative to.
pub struct PathResolver<'a> {
    pub file_system: &'a dyn FileSystem,
    /// The entry's `cwd`, or the bridge's working directory.
    pub base_directory: &'a Path,
    /// The server's working directory, if it is not `base_directory`.
    pub private_working_directory: Option<&'a Path>,
    pub home: Option<&'a Path>,
    pub private_home: &'a Path,
    pub is_confined: bool,
}

impl PathResolver<'_> {
    /// Returns `value` with `~` expanded and a relative path made absolute, also after `--option=`.
    pub fn rewrite_value(&self, value: &str) -> String {
        let (option, path) = split_option(value);
        match self.resolve_relative_path(path) {
            Some(absolute) => format!("{option}{}", absolute.display()),
            None => value.into(),
        }
    }

    fn resolve_relative_path(&self, text: &str) -> Option<PathBuf> {
        let path = Path::new(text);
        let exists = |path: &Path| self.file_system.get_target_kind(path).is_some();
        if let Ok(rest) = path.strip_prefix("~") {
            // A confined server cannot create entries in the home directory, so new ones go into
            // its private home. They are still found there when the sandbox is turned off.
            let (home, top_entry) = (self.home?, rest.iter().next().unwrap_or_default());
            let is_private = !exists(&home.join(top_entry))
                && (self.is_confined || exists(&self.private_home.join(top_entry)));
            let directory = if is_private { self.private_home } else { home };
            return Some(directory.join(rest).components().collect());
        }
        let private_directory = self.private_working_directory?;
        let absolute: PathBuf = self.base_directory.join(path).components().collect();
        // A bare word may be a subcommand or a package. `find_linked_entry` handles it.
        let is_explicit = path.starts_with(".") || path.starts_with("..");
        let is_path = match self.file_system.get_target_kind(&absolute) {
            _ if path.is_absolute() || text.is_empty() => false,
            Some(FileKind::Directory) => is_explicit || text.contains('/'),
            Some(_) => text.contains(['.', '/']),
            // A new entry directly in the base directory is created in the private one instead.
            None => {
                let has_parent = absolute
                    .parent()
                    .is_some_and(|parent| parent != self.base_directory && exists(parent));
                is_explicit && has_parent && !exists(&private_directory.join(path))
            }
        };
        is_path.then_some(absolute)
    }

    /// Returns the entry of the base directory that `value` may start with: a directory, or a
    /// Python module. The server reaches it through a symlink in its working directory, so a value
    /// that only resembles a path, such as `owner/repository`, stays unchanged.
    pub fn find_linked_entry(&self, value: &str) -> Option<PathBuf> {
        let word = split_option(value).1;
        let separator = if word.contains('/') { '/' } else { '.' };
        let name = word
            .split(separator)
            .next()
            .filter(|name| !["", ".", ".."].contains(name))?;
        let candidates =
            [name.into(), format!("{name}.py")].map(|name| self.base_directory.join(name));
        candidates
            .into_iter()
            .find(|path| self.file_system.get_kind(path).is_some())
    }

    /// Returns the absolute paths in `value`: the value itself, or those in a list, a `file:` or
    /// `sqlite:` URL, or a shell command.
    pub fn find_absolute_paths(&self, value: &str) -> Vec<PathBuf> {
        let value = split_option(value).1;
        let has_parent = |path: &Path| {
            path.is_absolute()
                && path
                    .parent()
                    .is_none_or(|parent| self.file_system.get_target_kind(parent).is_some())
        };
        let is_list = value.contains(":/") || value.contains(",/") || value.contains(" /");
        if has_parent(Path::new(value)) && !is_list {
            return vec![value.into()];
        }
        let words = value.split([' ', '\n', '"', '\'', ',', ';', '=', '<', '>', '?']);
        let items = words.flat_map(|word| match word.split_once("://") {
            Some(("file" | "sqlite" | "duckdb" | "unix", path)) => vec![path],
            Some(_) => Vec::new(),
            None => word.split(':').collect(),
        });
        // In free text, a lone slash is not the root directory.
        let paths = items.map(|item| PathBuf::from_iter(Path::new(item).components()));
        paths
            .filter(|path| path.parent().is_some() && has_parent(path))
            .collect()
    }
}

/// Splits `--option=value` after the `=`. The first part is empty for any other argument.
fn split_option(argument: &str) -> (&str, &str) {
    let index = argument.find('=').filter(|_| argument.starts_with('-'));
    argument.split_at(index.map_or(0, |index| index + 1))
}

#[test]
fn paths_are_rewritten_and_found() {
    let file_system = super::file_system::FakeFileSystem::new(&[
        "/base/server.py",
        "/base/run/",
        "/base/data/",
        "/h/My Notes/",
        "/srv/",
    ]);
    let resolver = PathResolver {
        file_system: &file_system,
        base_directory: Path::new("/base"),
        private_working_directory: Some(Path::new("/p/work")),
        home: Some(Path::new("/h")),
        private_home: Path::new("/p/home"),
        is_confined: true,
    };
    for (value, expected_value, expected_paths) in [
        ("server.py", "/base/server.py", "/base/server.py"),
        (".", "/base", "/base"),
        (
            "--db=./data/new.db",
            "--db=/base/data/new.db",
            "/base/data/new.db",
        ),
        ("./new.db", "./new.db", ""),
        ("run", "run", ""),
        ("data/new.db", "data/new.db", ""),
        ("@scope/package", "@scope/package", ""),
        ("~/My Notes", "/h/My Notes", "/h/My Notes"),
        ("~/new.db", "/p/home/new.db", ""),
        ("sqlite:////srv/a.db", "sqlite:////srv/a.db", "/srv/a.db"),
        ("/srv:/base/data", "/srv:/base/data", "/srv|/base/data"),
        ("cd '/srv' && expr 4 / 2", "cd '/srv' && expr 4 / 2", "/srv"),
        ("https://example.com/srv", "https://example.com/srv", ""),
        ("/api/v1", "/api/v1", ""),
    ] {
        let rewritten = resolver.rewrite_value(value);
        let paths = resolver.find_absolute_paths(&rewritten);
        let paths = Vec::from_iter(paths.iter().map(|path| path.display().to_string())).join("|");
        assert_eq!((&*rewritten, &*paths), (expected_value, expected_paths));
    }
    assert_eq!(
        resolver.find_linked_entry("data/new.db"),
        Some("/base/data".into())
    );
    assert_eq!(
        resolver.find_linked_entry("run.main"),
        Some("/base/run".into())
    );
    assert_eq!(
        resolver.find_linked_entry("server"),
        Some("/base/server.py".into())
    );
}
