//! The sandbox of a document converter: its input, libraries and fonts, and no network.

use super::file_system::{FileSystem, RealFileSystem};
use super::host::get_host;
use super::kernel::{Kernel, Network};
use super::policy::deny_paths;
use super::rules::{Access, Effect, Rules};
use super::runtimes::{LIBRARY_DIRECTORIES, list_executable_paths};
use crate::config::settings::SandboxMode;
use crate::os::confinement::Confinement;
use crate::util::error::Result;
use std::path::{Path, PathBuf};

const READABLE_PATHS: [&str; 4] = [
    "/etc/ld.so.cache",
    "/etc/fonts",
    "/var/cache/fontconfig",
    "/dev/urandom",
];

/// Returns the confinement for `executable`, which may write only in `workspace`. `None` if the
/// sandbox is off, or unavailable and not required.
pub fn confine_converter(executable: &Path, workspace: &Path) -> Result<Option<Confinement>> {
    let (host, kernel, file_system) = (get_host(), Kernel::detect(), &RealFileSystem);
    match host.mode {
        SandboxMode::Off => return Ok(None),
        // A converter renames no files, so ABI 1 is enough.
        _ if kernel.abi > 0 => {}
        SandboxMode::Auto => return Ok(None),
        SandboxMode::Required => kernel.check_support()?,
    }
    let mut rules = Rules::default();
    let system_paths = LIBRARY_DIRECTORIES
        .iter()
        .chain(&READABLE_PATHS)
        .map(PathBuf::from);
    for path in system_paths.chain(list_executable_paths(
        executable,
        host.home.as_deref(),
        file_system,
    )) {
        rules.push(file_system.resolve_path(&path), Effect::Set(Access::Read));
    }
    deny_paths(&mut rules, &host.protected_paths, file_system);
    for path in [workspace, Path::new("/dev/null")] {
        rules.push(file_system.resolve_path(path), Effect::Set(Access::Write));
    }
    kernel
        .build_confinement(&rules.list_grants(file_system), Network::None)
        .map(Some)
}
