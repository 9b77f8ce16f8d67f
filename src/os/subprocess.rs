//! Runs a system program on an untrusted file, with minimal privileges and resource limits.

use super::confinement::Confinement;
use super::files::create_private_directory;
use super::process::{ChildCommand, Process};
use crate::util::cancel::Cancel;
use crate::util::error::{Error, Result};
use crate::util::ids;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Seek};
use std::os::unix::fs::{FileExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;

pub struct Limits {
    pub timeout: Duration,
    pub memory_bytes: usize,
    /// The maximum size of each output file.
    pub output_bytes: usize,
}

/// A private temporary directory for one run, removed on drop. The input and the output have no
/// names, so that neither outlasts a killed process. The directory only has links to them.
pub struct Workspace {
    directory: PathBuf,
    input: File,
    output: File,
}

impl Workspace {
    /// The name by which the program can open its stdin.
    pub const INPUT: &str = "input";
    /// The name by which the program can open its stdout. Since that is in append mode, the
    /// program's messages follow the image, where a decoder ignores them.
    pub const PNG_OUTPUT: &str = "output.png";

    pub fn with_input(bytes: &[u8]) -> Result<Workspace> {
        let directory = std::env::temp_dir().join(ids::generate_id("flybridge-"));
        let create_unnamed = |name: &str, descriptor: &str| {
            let path = directory.join(name);
            let file = File::options()
                .read(true)
                .append(true)
                .create_new(true)
                .open(&path)?;
            fs::remove_file(&path)?;
            symlink(Path::new("/dev/fd").join(descriptor), path).map(|()| file)
        };
        let create = || {
            create_private_directory(&directory)?;
            let workspace = Workspace {
                input: create_unnamed(Self::INPUT, "0")?,
                output: create_unnamed(Self::PNG_OUTPUT, "1")?,
                directory: directory.clone(),
            };
            workspace.input.write_all_at(bytes, 0).map(|()| workspace)
        };
        create().map_err(build_workspace_error)
    }

    pub fn get_directory(&self) -> &Path {
        &self.directory
    }

    /// Returns the program's output, positioned at its start.
    pub fn rewind_output(&self) -> Result<File> {
        let output = (&self.output)
            .rewind()
            .and_then(|()| self.output.try_clone());
        output.map_err(build_workspace_error)
    }

    /// Runs `program` without a shell or environment. Returns its exit status and stderr tail.
    pub fn run_program(
        &self,
        program: &Path,
        args: &[&str],
        limits: &Limits,
        confinement: Option<Confinement>,
        cancel: &Cancel,
    ) -> Result<(ExitStatus, String)> {
        let mut command = Command::new(program);
        command.args(args).env_clear().current_dir(&self.directory);
        // Without `HOME`, pandoc reads the user database, which the sandbox denies.
        command.env("HOME", ".");
        command.stdin(self.input.try_clone().map_err(build_workspace_error)?);
        command.stdout(self.output.try_clone().map_err(build_workspace_error)?);
        let limits_by_resource = [
            (libc::RLIMIT_DATA, limits.memory_bytes),
            (libc::RLIMIT_FSIZE, limits.output_bytes),
            (libc::RLIMIT_CORE, 0),
        ];
        // SAFETY: between fork and exec, the closure only calls `setrlimit` with a valid `rlimit`.
        unsafe {
            command.pre_exec(move || {
                for (resource, bytes) in limits_by_resource {
                    let limit = libc::rlimit {
                        rlim_cur: bytes as _,
                        rlim_max: bytes as _,
                    };
                    // Fails only if the hard limit is already lower.
                    libc::setrlimit(resource, &limit);
                }
                Ok(())
            });
        }
        let confinement = confinement.map(Into::into);
        let process = Process::spawn(
            ChildCommand {
                command,
                confinement,
            },
            drop,
        )?;
        let status = process.wait(&cancel.with_timeout(limits.timeout))?;
        Ok((status, process.get_stderr_tail()))
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.directory);
    }
}

/// Searches `PATH` for the program `name`. Uses a default search path if `PATH` is unset. On macOS,
/// also searches Homebrew's directories, which are not in the `PATH` of a desktop application.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or("/usr/local/bin:/usr/bin".into());
    find_in_path(name, &path).or_else(|| {
        cfg!(target_os = "macos").then(|| find_in_path(name, "/opt/homebrew/bin:/usr/local/bin"))?
    })
}

/// Searches the absolute directories of `search_path` for the file `name`.
pub fn find_in_path(name: &str, search_path: impl AsRef<OsStr>) -> Option<PathBuf> {
    let directories =
        std::env::split_paths(&search_path).filter(|directory| directory.is_absolute());
    directories
        .map(|directory| directory.join(name))
        .find(|file| file.is_file())
}

fn build_workspace_error(error: io::Error) -> Error {
    let directory = std::env::temp_dir();
    Error::peer(format!("cannot write in {}: {error}", directory.display()))
        .with_hint("set TMPDIR to a writable directory")
}
