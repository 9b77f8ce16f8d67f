//! Installs a server's `dependencies` under `DATA_DIR`, and configures the server to use them.
//!
//! Nothing is installed system-wide. After installation, starting the server requires no network.

mod commands;
mod directory;

use super::child::ChildContext;
use super::state::{ManagedServer, RunMode};
use crate::config::servers::{Program, SandboxRules};
use crate::log;
use crate::memory::threads;
use crate::os::process::Process;
use crate::sandbox::{self, Purpose};
use crate::util::cancel::Cancel;
use crate::util::error::{Error, Result};
use commands::Language;
use directory::PackageDirectory;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

const INSTALL_TIMEOUT: Duration = Duration::from_secs(900);
const PROGRESS_LOG_INTERVAL: Duration = Duration::from_secs(10);
const REFRESH_INTERVAL: Duration = Duration::from_secs(24 * 3600);

/// A directory of packages, locked so that other processes do not remove it.
pub struct Installation {
    pub path: PathBuf,
    _lock: Option<File>,
}

/// Returns `program` modified to use its installation, if it has one. Installs what is missing.
pub fn prepare_program(
    server: &ManagedServer,
    context: &ChildContext,
    program: &Program,
) -> Result<(Program, Option<Installation>)> {
    let path = if program.dependencies.is_empty() {
        find_launcher_installation(server, context, program)?
    } else {
        Some(install_dependencies(server, context, program)?)
    };
    let Some(path) = path else {
        return Ok((program.clone(), None));
    };
    let lock = File::open(&path)
        .ok()
        .filter(|directory| directory.lock_shared().is_ok());
    let program = commands::apply_installation(program, Language::from_program(program)?, &path);
    Ok((program, Some(Installation { path, _lock: lock })))
}

/// A confined launcher such as `npx` has a private cache, and may have no network to fill it.
/// Returns the installation to use in its place, or `None` if the launcher can run.
fn find_launcher_installation(
    server: &ManagedServer,
    context: &ChildContext,
    program: &Program,
) -> Result<Option<PathBuf>> {
    let dependencies = commands::list_launched_packages(program);
    let Some(package) = dependencies.first() else {
        return Ok(None);
    };
    let is_confined = sandbox::find_exemption(&program.command, &program.sandbox)?.is_none();
    context.directories.remove_interrupted_npx_installations();
    let mut imported = None;
    if let Some(cache) = commands::find_npx_cache(program).filter(|_| is_confined) {
        let result = context
            .directories
            .import_npx_installation(commands::split_version(package).0, &cache);
        imported = result.map_err(|error| {
            Error::peer(format!(
                "cannot copy {package} from {} into DATA_DIR: {error}",
                cache.display()
            ))
        })?;
    }
    let program = Program {
        dependencies,
        ..program.clone()
    };
    let restricts_network = program
        .sandbox
        .get_rules()
        .is_some_and(SandboxRules::restricts_network);
    let is_isolated = is_confined && (restricts_network || context.settings.offline);
    // An installation stays in use once it exists, since the server may have stored data in it.
    let installer = Installer::new(server, context, &commands::add_launcher_packages(&program));
    if installer.is_ok_and(|installer| installer.directory.find_newest_installation().is_some())
        || (is_isolated && restricts_network && imported.is_none())
    {
        return install_dependencies(server, context, &program).map(Some);
    }
    Ok(imported.filter(|_| is_isolated))
}

fn install_dependencies(
    server: &ManagedServer,
    context: &ChildContext,
    program: &Program,
) -> Result<PathBuf> {
    let installer = Installer::new(server, context, &commands::add_launcher_packages(program))?;
    let installation = match installer.directory.find_newest_installation() {
        Some(installation) => installation,
        None => installer.install_missing_packages().or_else(|error| {
            // Version 0.1.0 hashed only `dependencies`. An offline host may have only that
            // directory.
            let directory =
                get_package_directory(server, installer.language, &program.dependencies.join(" "))?;
            let fallback = directory.find_newest_installation().ok_or(error.clone())?;
            log!(
                Warn,
                "server {:?} falls back to an older installation: {error}",
                installer.server_name
            );
            Ok::<_, Error>(fallback)
        })?,
    };
    if installer.is_refresh_due() {
        threads::spawn("refresh", move || installer.refresh_packages())?;
    }
    Ok(installation)
}

fn get_package_directory(
    server: &ManagedServer,
    language: Language,
    packages: &str,
) -> Result<PackageDirectory> {
    let data_dir = server.settings.data_dir()?;
    Ok(PackageDirectory::new(
        &data_dir,
        language.as_str(),
        &server.config.key,
        packages,
    ))
}

/// Owns its data, because a refresh runs on a separate thread.
struct Installer {
    server_name: String,
    program: Program,
    /// The dependencies, joined into one string for messages.
    packages: String,
    language: Language,
    directory: PackageDirectory,
    context: ChildContext,
    run_mode: RunMode,
    stop: Cancel,
}

impl Installer {
    fn new(server: &ManagedServer, context: &ChildContext, program: &Program) -> Result<Installer> {
        for name in &program.dependencies {
            // The package manager would parse the name as an option.
            if name.is_empty() || name.trim_start().starts_with('-') {
                let message = format!("{name:?} in `dependencies` is not a valid package name");
                return Err(Error::invalid(message));
            }
        }
        let mut packages = program.dependencies.join(" ");
        packages.extend(
            commands::get_requested_python(program).map(|python| format!(" for Python {python}")),
        );
        let language = Language::from_program(program)?;
        Ok(Installer {
            server_name: server.config.display_name.clone(),
            program: program.clone(),
            directory: get_package_directory(server, language, &packages)?,
            packages,
            language,
            context: context.clone(),
            run_mode: server.environment.run_mode,
            stop: server.stop.clone(),
        })
    }

    fn install_missing_packages(&self) -> Result<PathBuf> {
        let packages = &self.packages;
        if self.context.settings.offline {
            let cause = format!("its dependencies are missing ({packages}), and OFFLINE is set");
            return Err(Error::invalid(cause)
                .with_hint("install them on a machine with a network, and copy DATA_DIR here"));
        }
        let installed = self.directory.lock(&self.stop).and_then(|directory| {
            // Another process may have installed the packages while this one waited for the lock.
            match self.directory.find_newest_installation() {
                Some(installation) => Ok(installation),
                None => directory.add_installation(|target| self.run_package_manager(target)),
            }
        });
        installed.map_err(|error| error.with_context(format!("cannot install {packages}")))
    }

    fn is_refresh_due(&self) -> bool {
        self.packages.contains("@latest")
            && self.run_mode == RunMode::Service
            && !self.context.settings.offline
            && self
                .directory
                .get_time_since_last_attempt()
                .is_none_or(|time| time >= REFRESH_INTERVAL)
    }

    /// Installs the latest packages. A running server uses the new installation after it restarts.
    fn refresh_packages(&self) {
        let installed = self.directory.lock(&self.stop).and_then(|directory| {
            directory.add_installation(|target| self.run_package_manager(target))
        });
        if let Err(error) = installed {
            log!(
                Warn,
                "cannot refresh {}: {}",
                self.packages,
                error.format_for_operator()
            );
        }
    }

    fn run_package_manager(&self, target: &Path) -> Result<()> {
        let Installer {
            server_name,
            packages,
            ..
        } = self;
        let installer = commands::build_install_command(&self.program, self.language, target);
        log!(
            Info,
            "server {server_name:?}: installing {packages} with {}",
            installer.command
        );
        let sandbox = self
            .context
            .prepare_sandbox(&installer, Some(target), Purpose::Installer)?;
        let mut child_command = sandbox.build_command();
        child_command
            .command
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        let process = Process::spawn(child_command, |_| {})?;

        let deadline = self.stop.with_timeout(INSTALL_TIMEOUT);
        let status = loop {
            if let Ok(status) = process.wait(&deadline.with_timeout(PROGRESS_LOG_INTERVAL)) {
                break status;
            }
            deadline.check()?;
            log!(Info, "server {server_name:?}: still installing {packages}");
        };
        if !status.success() {
            let message = format!("{} failed ({status})", installer.command);
            let error = process.attach_stderr(Error::peer(message));
            return Err(
                match sandbox.report.explain_denial(&process.get_stderr_tail()) {
                    Some(hint) => error.with_hint(hint),
                    None => error,
                },
            );
        }
        self.context.directories.clear_installer_caches();
        log!(Info, "server {server_name:?}: installed {packages}");
        Ok(())
    }
}
