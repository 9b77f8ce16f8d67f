//! The paths that programs need to read in order to run: the system, and language runtimes.

use super::file_system::{FileKind, FileSystem};
use std::path::{Path, PathBuf};

pub const LIBRARY_DIRECTORIES: [&str; 8] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/snap",
];

/// The entries beside a `bin` directory that belong to its programs. The prefix itself is not
/// granted, since it may also contain credentials, as `~/.cargo` does.
const PREFIX_ENTRIES: [&str; 8] = [
    "lib",
    "lib64",
    "libexec",
    "share",
    "include",
    "etc",
    "ssl",
    "pyvenv.cfg",
];

/// Paths in the home directory that are readable: version managers, and the configuration of git
/// and of package managers.
#[rustfmt::skip]
pub const READABLE_HOME_ENTRIES: [&str; 27] = [
    ".gitconfig", ".gitconfig.local", ".gitignore", ".gitignore_global",
    ".config/git/config", ".config/git/ignore", ".config/git/attributes",
    ".npmrc", ".pip", ".config/pip", ".config/uv/uv.toml",
    ".local/bin", ".local/lib", ".local/share/uv/python",
    ".nvm", ".pyenv", ".volta", ".asdf", ".tool-versions", ".python-version",
    ".config/mise", ".local/share/mise", ".local/share/fnm",
    ".fonts", ".local/share/fonts", ".config/fontconfig", ".cache/ms-playwright",
];

/// Returns `bin_directory` and the installation around it.
pub fn list_prefix_paths(bin_directory: &Path, home: Option<&Path>) -> Vec<PathBuf> {
    let mut paths = vec![bin_directory.to_path_buf()];
    let is_shared = |prefix: &Path| {
        prefix.parent().is_none() || Some(prefix) == home || prefix.ends_with(".local")
    };
    if bin_directory.ends_with("bin")
        && let Some(prefix) = bin_directory.parent().filter(|prefix| !is_shared(prefix))
    {
        paths.extend(PREFIX_ENTRIES.map(|name| prefix.join(name)));
    }
    paths
}

/// Returns `executable`, its interpreter, and their installations, with symlinks followed.
pub fn list_executable_paths(
    executable: &Path,
    home: Option<&Path>,
    file_system: &dyn FileSystem,
) -> Vec<PathBuf> {
    let is_executable = |path: &PathBuf| {
        path.is_absolute() && file_system.get_target_kind(path) == Some(FileKind::Executable)
    };
    let program = Some(executable.to_path_buf()).filter(is_executable);
    let interpreter = program
        .as_ref()
        .and_then(|path| file_system.read_interpreter(path));
    let mut paths = Vec::new();
    for program in program.into_iter().chain(interpreter.filter(is_executable)) {
        // A virtual environment's `python` is a symlink, and needs the prefixes at both ends.
        for location in file_system.trace_path(&program) {
            if let Some(directory) = location.parent().filter(|parent| parent.ends_with("bin")) {
                paths.extend(list_prefix_paths(directory, home));
            }
            let modules = location
                .ancestors()
                .filter(|path| path.ends_with("node_modules"));
            paths.extend(modules.last().map(PathBuf::from));
        }
        paths.push(program);
    }
    paths
}

/// Returns the paths in which Node.js looks for the packages that `script` imports.
pub fn list_module_paths(script: &Path) -> Vec<PathBuf> {
    let is_javascript = script.extension().is_some_and(|extension| {
        ["js", "mjs", "cjs", "ts"]
            .iter()
            .any(|known| extension == *known)
    });
    let directories = script.ancestors().skip(1).filter(|_| is_javascript);
    directories
        .flat_map(|directory| ["node_modules", "package.json"].map(|name| directory.join(name)))
        .collect()
}
