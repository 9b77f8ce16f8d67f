//! Decides what a server may read and write.
//!
//! Invariant: this is a pure function of its input and a `FileSystem`.

use super::file_system::{CachedFileSystem, FileKind, FileSystem};
use super::host::Host;
use super::rules::{Access, Effect, Rules};
use super::runtimes::{self, LIBRARY_DIRECTORIES, READABLE_HOME_ENTRIES};
use crate::config::servers::SandboxRules;
use std::path::{Path, PathBuf};

/// Writable unless the entry has a `sandbox` key, like the home directory's non-hidden entries.
pub const DATA_DIRECTORIES: [&str; 3] = ["/srv", "/mnt", "/media"];

/// Read-only even when `args` or `env` names a path in them.
const SYSTEM_DIRECTORIES: [&str; 3] = ["/etc", "/proc", "/sys"];

/// Read-only unless the entry names a path in them. `/etc/resolv.conf` links into `/run`.
#[rustfmt::skip]
const READABLE_DIRECTORIES: [&str; 7] = [
    "/opt", "/var/cache/fontconfig", "/run/systemd/resolve", "/run/resolvconf",
    "/run/NetworkManager", "/mnt/wsl", "/var/lib/ca-certificates",
];

#[rustfmt::skip]
const DEVICES: [&str; 8] = [
    "/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom",
    "/dev/shm", "/dev/ptmx", "/dev/pts",
];

/// Hidden directories of the home that many programs share. A file in one is granted alone.
pub const SHARED_HOME_DIRECTORIES: [&str; 5] = [
    ".cache",
    ".config",
    ".local",
    ".local/share",
    ".local/state",
];

/// All paths are absolute.
#[derive(Default)]
pub struct PolicyInput {
    /// The entry's `sandbox` key.
    pub explicit_rules: Option<SandboxRules>,
    /// The paths in the entry's `args`, `env` and `cwd`.
    pub named_paths: Vec<PathBuf>,
    pub executables: Vec<PathBuf>,
    /// From inherited variables, such as `SSL_CERT_FILE`.
    pub readable_paths: Vec<PathBuf>,
    /// Unix sockets that it may connect to.
    pub sockets: Vec<PathBuf>,
    /// Granted even inside `DATA_DIR`. The bridge creates these, and no server can replace them.
    pub private_paths: Vec<(PathBuf, Access)>,
}

/// Breaks a tie between rules for the same path. The later variant wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    Default,
    Named,
    Reserved,
    Explicit,
}

struct Builder<'a> {
    host: &'a Host,
    home: Option<PathBuf>,
    file_system: &'a dyn FileSystem,
    /// Among these, the rule for the deepest path wins.
    nested_rules: Vec<(PathBuf, Priority, Access)>,
}

pub fn build_rules(input: &PolicyInput, host: &Host, file_system: &dyn FileSystem) -> Rules {
    let file_system = &CachedFileSystem::new(file_system);
    let mut builder = Builder {
        host,
        home: host
            .home
            .as_ref()
            .map(|home| file_system.resolve_path(home)),
        file_system,
        nested_rules: Vec::new(),
    };
    let mut rules = Rules::default();
    if input.explicit_rules.is_none() {
        let visible_entries = builder
            .list_home_entries()
            .filter(|entry| !is_hidden(entry));
        for path in
            builder.resolve_existing(visible_entries.chain(DATA_DIRECTORIES.map(PathBuf::from)))
        {
            rules.push(path, Effect::Set(Access::Write));
        }
    }
    let explicit = input.explicit_rules.clone().unwrap_or_default();
    let resolve_all =
        |paths: &[PathBuf]| Vec::from_iter(paths.iter().map(|path| file_system.resolve_path(path)));
    let system_paths = builder.add_default_rules();
    let read_only_paths = [system_paths, resolve_all(&explicit.allow_read)].concat();
    for path in &input.named_paths {
        builder.add_named_path(path, &read_only_paths);
    }
    for (paths, access) in [
        (&explicit.allow_read, Access::Read),
        (&explicit.allow_write, Access::Write),
    ] {
        builder.add_nested_rules(resolve_all(paths), Priority::Explicit, access);
    }
    builder.add_nested_rules(
        resolve_all(&input.sockets),
        Priority::Default,
        Access::Write,
    );
    builder.nested_rules.sort();
    for (path, _, access) in std::mem::take(&mut builder.nested_rules) {
        rules.push(path, Effect::Set(access));
    }

    for path in builder.list_readable_paths(input) {
        rules.push(path, Effect::AtLeast(Access::Read));
    }
    for path in resolve_all(&explicit.deny_write) {
        rules.push(path, Effect::AtMost(Access::Read));
    }
    deny_paths(&mut rules, &explicit.deny_read, file_system);
    deny_paths(&mut rules, &host.protected_paths, file_system);
    for (path, access) in &input.private_paths {
        rules.push(file_system.resolve_path(path), Effect::Set(*access));
    }
    rules
}

/// Also denies each symlink on the way to `paths`, so that it cannot be replaced.
pub fn deny_paths(rules: &mut Rules, paths: &[PathBuf], file_system: &dyn FileSystem) {
    for location in paths.iter().flat_map(|path| file_system.trace_path(path)) {
        rules.push(location, Effect::Set(Access::None));
    }
}

fn is_hidden(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

impl Builder<'_> {
    /// Returns the system paths, which naming does not make writable.
    fn add_default_rules(&mut self) -> Vec<PathBuf> {
        let home = self.home.clone();
        // The placeholder splits the home directory, so that no hidden entry can be created.
        let hidden_entries = self.list_home_entries().filter(|entry| is_hidden(entry));
        let hidden_entries = hidden_entries.chain(home.iter().map(|home| home.join(".ssh")));
        let hidden_locations = hidden_entries
            .flat_map(|entry| self.file_system.trace_path(&entry))
            .collect();
        self.add_nested_rules(hidden_locations, Priority::Default, Access::None);
        let data_directory = self.resolve_existing(self.host.data_directory.clone());
        self.add_nested_rules(data_directory, Priority::Reserved, Access::None);

        let search_path = self.host.search_path.iter();
        let installed = search_path
            .flat_map(|directory| runtimes::list_prefix_paths(directory, home.as_deref()));
        let system_directories = LIBRARY_DIRECTORIES
            .iter()
            .chain(&SYSTEM_DIRECTORIES)
            .map(PathBuf::from);
        let system_paths = self.resolve_existing(
            system_directories
                .chain(installed)
                .chain(self.host.executable.clone()),
        );
        let home_entries = home
            .iter()
            .flat_map(|home| READABLE_HOME_ENTRIES.map(|name| home.join(name)));
        let readable =
            self.resolve_existing(home_entries.chain(READABLE_DIRECTORIES.map(PathBuf::from)));
        self.add_nested_rules(
            [&system_paths[..], &readable].concat(),
            Priority::Default,
            Access::Read,
        );

        // Chromium's own sandbox writes `/proc/self/uid_map`. Root could write kernel settings.
        let writable = DEVICES
            .into_iter()
            .chain((!self.host.is_root).then_some("/proc"));
        self.add_nested_rules(
            self.resolve_existing(writable.map(PathBuf::from)),
            Priority::Default,
            Access::Write,
        );
        system_paths
    }

    /// Grants a directory, or the directory of a file, since programs write journals and temporary
    /// files beside their data.
    fn add_named_path(&mut self, path: &Path, read_only_paths: &[PathBuf]) {
        let path = self.file_system.resolve_path(path);
        if read_only_paths
            .iter()
            .any(|read_only| path.starts_with(read_only))
        {
            return;
        }
        let is_file = self.file_system.get_kind(&path) != Some(FileKind::Directory);
        let directory = path
            .parent()
            .filter(|parent| is_file && !self.is_shared_directory(parent));
        let paths = directory
            .map(PathBuf::from)
            .into_iter()
            .chain([path.clone()]);
        self.add_nested_rules(self.resolve_existing(paths), Priority::Named, Access::Write);
    }

    fn is_shared_directory(&self, directory: &Path) -> bool {
        let in_home = self
            .home
            .as_ref()
            .and_then(|home| directory.strip_prefix(home).ok());
        let is_listed = |relative: &Path| {
            SHARED_HOME_DIRECTORIES
                .iter()
                .chain(&["", ".ssh"])
                .any(|name| relative == Path::new(name))
        };
        let is_system = ["/", "/dev", "/home", "/run", "/var", "/var/lib"]
            .iter()
            .any(|path| directory == Path::new(path));
        is_system || in_home.is_some_and(is_listed)
    }

    fn list_readable_paths(&self, input: &PolicyInput) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for executable in &input.executables {
            paths.extend(runtimes::list_executable_paths(
                executable,
                self.home.as_deref(),
                self.file_system,
            ));
        }
        paths.extend(
            input
                .named_paths
                .iter()
                .flat_map(|path| runtimes::list_module_paths(&self.file_system.resolve_path(path))),
        );
        // Most runtimes share a prefix.
        paths.sort_unstable_by(|left, right| left.as_os_str().cmp(right.as_os_str()));
        paths.dedup();
        // A server can put a symlink in a directory that it may write. So a derived path follows
        // one only to an executable, or within that directory.
        paths.retain(|path| {
            let resolved = self.file_system.resolve_path(path);
            let directory = self.file_system.resolve_path(path.parent().unwrap_or(path));
            self.file_system.get_kind(&resolved) == Some(FileKind::Executable)
                || resolved.starts_with(directory)
        });
        paths.extend_from_slice(&input.readable_paths);
        paths.retain(|path| {
            !self.is_in_hidden_entry(&self.file_system.resolve_path(path))
                || self.is_in_hidden_entry(path)
                || input.executables.contains(path)
        });
        self.resolve_existing(paths)
    }

    fn is_in_hidden_entry(&self, path: &Path) -> bool {
        let mut homes = self.home.iter().chain(&self.host.home);
        homes.any(|home| {
            path.strip_prefix(home)
                .is_ok_and(|rest| rest.as_os_str().as_encoded_bytes().starts_with(b"."))
        })
    }

    fn add_nested_rules(&mut self, paths: Vec<PathBuf>, priority: Priority, access: Access) {
        self.nested_rules
            .extend(paths.into_iter().map(|path| (path, priority, access)));
    }

    fn list_home_entries(&self) -> std::vec::IntoIter<PathBuf> {
        self.home
            .as_ref()
            .map_or_default(|home| self.file_system.list_directory(home))
            .into_iter()
    }

    fn resolve_existing(&self, paths: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
        let resolved = paths
            .into_iter()
            .map(|path| self.file_system.resolve_path(&path));
        resolved
            .filter(|path| self.file_system.get_kind(path).is_some())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::file_system::FakeFileSystem;
    use crate::sandbox::rules::get_granted_access;

    #[rustfmt::skip]
    const FILES: &[&str] = &[
        "/usr/bin/sh*", "/etc/hosts", "/etc/shadow", "/proc/self/", "/dev/null", "/dev/sda",
        "/opt/app/data/", "/srv/notes/a.md", "/srv/notes/private/", "/var/data/db", "/data/docs/",
        "/app/build/index.js", "/app/node_modules -> /h/.ssh", "/app/build/node_modules -> /",
        "/h/.ssh/id", "/h/.bashrc -> dotfiles/bashrc", "/h/dotfiles/bashrc", "/h/.gitconfig",
        "/h/.config/token.json", "/h/.config/app/state.json", "/h/.cargo/credentials.toml",
        "/h/.cargo/bin/tool*", "/h/.tools/venv/bin/server*", "/h/.tools/venv/lib/",
        "/h/bin/tool*", "/h/test.db", "/h/docs -> /data/docs", "/h/bridge/servers_config.json",
        "/h/bridge/notes/", "/h/.data/api-key", "/h/.data/servers/own/",
    ];

    fn to_paths(paths: &[&str]) -> Vec<PathBuf> {
        paths.iter().map(PathBuf::from).collect()
    }

    /// `expected` has one `ACCESS PATH` pair for each path: `-` for none, `r` or `w`.
    #[track_caller]
    fn assert_access(named_paths: &[&str], explicit_rules: Option<SandboxRules>, expected: &str) {
        let host = Host {
            is_root: true,
            home: Some("/h".into()),
            data_directory: Some("/h/.data".into()),
            search_path: to_paths(&["/h/bin", "/h/.cargo/bin", "/usr/bin"]),
            protected_paths: to_paths(&[
                "/h/bridge/.env",
                "/h/bridge/servers_config.json",
                "/h/.data/api-key",
                "/h/.data/servers",
                "/etc/shadow",
            ]),
            ..Host::default()
        };
        let input = PolicyInput {
            explicit_rules,
            named_paths: to_paths(named_paths),
            executables: to_paths(&["/h/.tools/venv/bin/server"]),
            private_paths: vec![("/h/.data/servers/own".into(), Access::Write)],
            ..PolicyInput::default()
        };
        let file_system = FakeFileSystem::new(FILES);
        let grants = build_rules(&input, &host, &file_system).list_grants(&file_system);
        let always = "- /h/bridge/.env - /h/bridge/servers_config.json - /h/.data/api-key \
                      - /h/.data/servers/other - /etc/shadow w /h/.data/servers/own/new";
        let words: Vec<_> = expected
            .split_whitespace()
            .chain(always.split_whitespace())
            .collect();
        for [expected_access, path] in words.as_chunks().0 {
            let access =
                match get_granted_access(&grants, &file_system.resolve_path(Path::new(path))) {
                    Access::None | Access::List => "-",
                    Access::Read => "r",
                    Access::Write => "w",
                };
            assert_eq!(access, *expected_access, "{path} with {named_paths:?}");
        }
    }

    #[test]
    fn default_policy_matches_table() {
        for (named_path, expected) in [
            (
                "/missing",
                "r /usr/bin/sh r /etc/hosts r /proc/self w /dev/null - /dev/sda - /var/data/db",
            ),
            (
                "/missing",
                "w /srv/notes/new w /h/test.db w /h/docs/new w /h/bridge/notes/new - /h/new",
            ),
            (
                "/missing",
                "- /h/.ssh/id - /h/.bashrc - /h/.config/token.json r /h/.gitconfig",
            ),
            (
                "/missing",
                "r /h/bin/tool r /h/.cargo/bin/tool - /h/.cargo/credentials.toml",
            ),
            ("/missing", "r /h/.tools/venv/lib/module r /opt/app/data"),
            ("/var/data/db", "w /var/data/db-journal"),
            ("/var/data/new.json", "w /var/data/new.json"),
            ("/opt/app/data", "w /opt/app/data/new"),
            ("/usr/bin/sh", "r /usr/bin/sh"),
            (
                "/h/.config/app/state.json",
                "w /h/.config/app/new - /h/.config/token.json",
            ),
            (
                "/h/.config/token.json",
                "w /h/.config/token.json - /h/.config/app/state.json",
            ),
            ("/h/.ssh/id", "w /h/.ssh/id - /h/.ssh/authorized_keys"),
            ("/h", "- /h/.ssh/id - /h/.bashrc - /h/.new w /h/test.db"),
            (
                "/",
                "- /h/.ssh/id r /usr/bin/sh r /etc/hosts w /var/data/db",
            ),
            ("/h/bridge", "w /h/bridge/notes/new - /h/bridge/new"),
            ("/h/bridge/.env", "- /h/bridge/new"),
            ("/h/.data", "- /h/.data/new"),
            (
                "/app/build/index.js",
                "w /app/build/new - /h/.ssh/id - /var/data/db",
            ),
        ] {
            assert_access(&[named_path], None, expected);
        }
    }

    #[test]
    fn explicit_rules_narrow_the_policy() {
        let build = |allow_read, allow_write, deny_read, deny_write| {
            Some(SandboxRules {
                allow_read: to_paths(allow_read),
                allow_write: to_paths(allow_write),
                deny_read: to_paths(deny_read),
                deny_write: to_paths(deny_write),
                ..SandboxRules::default()
            })
        };
        let (notes, private): (&[&str], &[&str]) = (&["/srv/notes"], &["/srv/notes/private"]);
        assert_access(
            &[],
            build(&[], &[], &[], &[]),
            "- /srv/notes/a.md - /h/test.db r /usr/bin/sh",
        );
        assert_access(notes, build(&[], &[], &[], &[]), "w /srv/notes/new");
        assert_access(
            private,
            build(notes, &[], &[], &[]),
            "r /srv/notes/private/new",
        );
        assert_access(
            &[],
            build(notes, private, &[], &[]),
            "r /srv/notes/a.md w /srv/notes/private/new",
        );
        assert_access(
            &[],
            build(&[], notes, private, &[]),
            "w /srv/notes/a.md - /srv/notes/private/new",
        );
        assert_access(
            private,
            build(&[], &[], &[], notes),
            "r /srv/notes/private/new",
        );
        assert_access(
            &[],
            build(&[], &["/h/bridge", "/h/.config/app"], &[], &[]),
            "w /h/.config/app/new",
        );
    }
}
