//! Builds the command of a server, or of its installer, together with its sandbox.

use super::arguments::PathResolver;
use super::browser_profiles::explain_unused_profiles;
use super::directories::{self, ServerDirectories, TemporaryDirectory, build_write_error};
use super::environment::{self, Environment};
use super::file_system::{FileKind, FileSystem, RealFileSystem};
use super::host::{Host, get_host};
use super::kernel::{Kernel, Network};
use super::policy::{PolicyInput, build_rules};
use super::proxy::Proxy;
use super::report::Report;
use super::rules::Access;
use crate::config::servers::{Program, SandboxConfig, SandboxRules};
use crate::config::settings::SandboxMode;
use crate::net::HttpClient;
use crate::os::confinement::Confinement;
use crate::os::files;
use crate::os::process::ChildCommand;
use crate::util::error::{Error, Result};
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

/// A container engine starts processes outside any sandbox of its client.
const CONTAINER_COMMANDS: [&str; 3] = ["docker", "podman", "nerdctl"];

/// Launchers start these, from `PATH`.
const RUNTIME_COMMANDS: [&str; 5] = ["node", "npm", "python3", "uv", "git"];

const TEMPORARY_HOME_WARNING: &str = "DATA_DIR is not writable, so what the server stores in its \
    home directory is deleted when the bridge stops";

pub struct Launch<'a> {
    pub program: &'a Program,
    /// The variables that the child inherits. The entry's `env` overrides them.
    pub inherited_environment: Environment,
    pub directories: &'a ServerDirectories,
    /// The directory of the server's `dependencies`.
    pub installation: Option<&'a Path>,
    pub purpose: Purpose,
    pub http: &'a Arc<HttpClient>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Server,
    /// A package manager gets the network, and none of the server's data.
    Installer,
}

/// Keep it for as long as its process runs: it owns the temporary directory and the proxy.
pub struct Sandbox {
    pub report: Arc<Report>,
    program: Program,
    environment: Environment,
    confinement: Option<Arc<Confinement>>,
    _temporary_directory: Option<TemporaryDirectory>,
    _proxy: Option<Proxy>,
}

/// Returns the reason why a program with this config runs unconfined, or `None` if it is confined.
pub fn find_exemption(command: &str, config: &SandboxConfig) -> Result<Option<String>> {
    let (mode, kernel) = (get_host().mode, Kernel::detect());
    if mode == SandboxMode::Off {
        return Ok(Some("SANDBOX is off".into()));
    }
    if *config == SandboxConfig::Disabled {
        return Ok(Some("its entry has \"sandbox\": false".into()));
    }
    let support = match CONTAINER_COMMANDS
        .iter()
        .find(|name| Path::new(command).ends_with(name))
    {
        Some(name) => Err(Error::invalid(format!(
            "{name} starts containers outside the sandbox"
        ))),
        None => kernel.check_support(),
    };
    let check_rules = |rules: &SandboxRules| {
        if [&rules.allow_read, &rules.deny_read, &rules.deny_write]
            .iter()
            .any(|paths| !paths.is_empty())
        {
            kernel.check_read_only_support()?;
        }
        if rules.needs_proxy() {
            kernel.check_host_list_support()?;
        }
        Ok(None)
    };
    match (support, config.get_rules()) {
        (Err(error), None) if mode == SandboxMode::Auto => Ok(Some(error.message)),
        (support, rules) => support
            .and_then(|()| rules.map_or(Ok(None), check_rules))
            .map_err(|error| {
                error.with_hint("to run this server unconfined, set \"sandbox\": false")
            }),
    }
}

impl Launch<'_> {
    pub fn prepare(self) -> Result<Sandbox> {
        let exemption = find_exemption(&self.program.command, &self.program.sandbox)?;
        let host = get_host();
        let base_directory = match &self.program.cwd {
            Some(directory) => path::absolute(directory).unwrap_or_default(),
            None => host.working_directory.clone(),
        };
        let is_config_directory = [&host.config_directory, &host.working_directory]
            .iter()
            .any(|directory| {
                RealFileSystem.resolve_path(directory)
                    == RealFileSystem.resolve_path(&base_directory)
            });
        let (private_home, private_working_directory) = match self.purpose {
            Purpose::Server => (
                self.directories.get_home(),
                self.directories.get_working_directory(),
            ),
            Purpose::Installer => (
                self.directories.get_installer_home(),
                self.directories.get_installer_home(),
            ),
        };
        let resolver = PathResolver {
            file_system: &RealFileSystem,
            base_directory: &base_directory,
            private_working_directory: (is_config_directory || self.purpose == Purpose::Installer)
                .then_some(&private_working_directory),
            home: host.home.as_deref(),
            private_home: &private_home,
            is_confined: exemption.is_none(),
        };
        let is_new = !private_working_directory.exists();
        for directory in [&private_home, &private_working_directory] {
            files::create_private_directory(directory)
                .map_err(|error| build_write_error(directory, &error))?;
        }

        let program = rewrite_program(self.program, &resolver);
        let mut linked_entries = Vec::new();
        if is_config_directory && self.purpose == Purpose::Server {
            linked_entries.extend(
                list_values(&program).filter_map(|value| resolver.find_linked_entry(value)),
            );
        }
        let sandbox = match exemption {
            Some(reason) => self.prepare_unconfined(program, &reason),
            None => self.prepare_confined(program, &linked_entries, &resolver, &host)?,
        };
        if let Some(home) = host.home.as_ref().filter(|_| resolver.is_confined) {
            let is_protected = |entry: &Path| host.protected_paths.iter().any(|path| path == entry);
            directories::mirror_home(home, &private_home, &is_protected);
        }
        if is_config_directory && self.purpose == Purpose::Server {
            if is_new {
                linked_entries = RealFileSystem.list_directory(&base_directory);
            }
            let protected_paths = Vec::from_iter(
                host.protected_paths
                    .iter()
                    .flat_map(|path| RealFileSystem.trace_path(path)),
            );
            linked_entries.retain(|entry| {
                let target = RealFileSystem.resolve_path(entry);
                !protected_paths.iter().any(|path| path.starts_with(&target))
            });
            directories::remove_dangling_links(&private_working_directory, &base_directory);
            directories::link_entries(&linked_entries, &private_working_directory, &|entry| {
                sandbox.report.can_read(entry)
            });
        }
        Ok(sandbox)
    }

    fn get_explicit_rules(&self) -> Option<SandboxRules> {
        let rules = self.program.sandbox.get_rules().cloned();
        if self.purpose == Purpose::Server {
            return rules;
        }
        Some(SandboxRules {
            allow_write: Vec::new(),
            allowed_domains: None,
            denied_domains: Vec::new(),
            ..rules.unwrap_or_default()
        })
    }

    fn prepare_unconfined(&self, program: Program, reason: &str) -> Sandbox {
        let mut environment = self.inherited_environment.clone();
        // A server that has run confined keeps the data that it stored in npx's cache.
        let npm_cache = self.directories.get_home().join(".npm");
        if npm_cache.join("_npx").is_dir() {
            environment.retain(|name, _| !name.eq_ignore_ascii_case("npm_config_cache"));
            environment.insert(
                "npm_config_cache".into(),
                npm_cache.to_string_lossy().into(),
            );
        }
        if self.purpose == Purpose::Installer {
            environment::set_variables(&mut environment, environment::NO_SCRIPTS_VARIABLES);
        }
        environment.extend(program.env.iter().cloned());
        Sandbox {
            report: Arc::new(Report::for_unconfined(reason)),
            program,
            environment,
            confinement: None,
            _temporary_directory: None,
            _proxy: None,
        }
    }

    fn prepare_confined(
        &self,
        program: Program,
        linked_entries: &[PathBuf],
        resolver: &PathResolver,
        host: &Host,
    ) -> Result<Sandbox> {
        let temporary_directory = self.directories.create_temporary_directory()?;
        let explicit_rules = self.get_explicit_rules();
        let explicit_rules = explicit_rules.as_ref();
        let proxy = explicit_rules
            .filter(|rules| rules.needs_proxy())
            .map(|rules| Proxy::start(rules, self.http))
            .transpose()?;
        let network = match &proxy {
            Some(proxy) => Network::Proxy(proxy.port),
            None if explicit_rules.is_some_and(SandboxRules::restricts_network) => Network::None,
            None => Network::Open,
        };
        let mut environment = self.inherited_environment.clone();
        environment::use_private_directories(
            &mut environment,
            resolver.home,
            resolver.private_home,
            &temporary_directory.path,
        );
        environment.extend(program.env.iter().cloned());
        environment::configure_network(&mut environment, network);

        let mut warnings = Vec::new();
        let mut input = self.build_policy_input(&program, &environment, resolver);
        input.named_paths.extend_from_slice(linked_entries);
        input
            .private_paths
            .push((temporary_directory.path.clone(), Access::Write));
        self.remove_redirected_paths(&mut input, &mut warnings);
        let rules = build_rules(&input, host, &RealFileSystem);

        let kernel = Kernel::detect();
        let confinement = kernel.build_confinement(&rules.list_grants(&RealFileSystem), network)?;
        if self.directories.is_temporary() {
            warnings.push(TEMPORARY_HOME_WARNING.into());
        }
        if let Some(home) = resolver.home.filter(|_| self.purpose == Purpose::Server) {
            warnings.extend(explain_unused_profiles(&program, home, &RealFileSystem));
        }
        let mut report = Report::for_confined(&input, rules, host, resolver.private_home);
        report.warnings.extend(warnings);
        report.proxy_denial = proxy.as_ref().map(|proxy| proxy.last_denial.clone());
        report.gaps = kernel.list_gaps();
        Ok(Sandbox {
            report: Arc::new(report),
            program,
            environment,
            confinement: Some(Arc::new(confinement)),
            _temporary_directory: Some(temporary_directory),
            _proxy: proxy,
        })
    }

    fn build_policy_input(
        &self,
        program: &Program,
        environment: &Environment,
        resolver: &PathResolver,
    ) -> PolicyInput {
        let mut named_paths: Vec<_> = list_values(program)
            .flat_map(|value| resolver.find_absolute_paths(value))
            .collect();
        if self.program.cwd.is_some() && self.purpose == Purpose::Server {
            named_paths.push(resolver.base_directory.into());
        }
        let commands = RUNTIME_COMMANDS.into_iter().chain([&*program.command]);
        let executables =
            commands.filter_map(|command| environment::find_executable(command, environment));
        let mut private_paths = vec![(self.directories.get_installer_home(), Access::Read)];
        let own_paths = [
            Some(resolver.private_home),
            resolver.private_working_directory,
            self.installation,
        ];
        private_paths.extend(
            own_paths
                .into_iter()
                .flatten()
                .map(|path| (path.into(), Access::Write)),
        );
        let mut input = PolicyInput {
            explicit_rules: self.get_explicit_rules(),
            named_paths,
            executables: executables
                .map(|path| resolver.base_directory.join(path))
                .collect(),
            readable_paths: environment::list_readable_paths(environment),
            sockets: Vec::new(),
            private_paths,
        };
        if input.explicit_rules.is_none() {
            input.sockets = environment::list_display_sockets(environment);
        }
        // The server controls these paths, so they must not lead to further grants.
        let is_outside =
            |path: &PathBuf| !own_paths.iter().flatten().any(|own| path.starts_with(own));
        input.named_paths.retain(is_outside);
        input.readable_paths.retain(is_outside);
        if self.purpose == Purpose::Installer {
            grant_named_files_alone(&mut input);
        }
        input
    }

    fn remove_redirected_paths(&self, input: &mut PolicyInput, warnings: &mut Vec<String>) {
        let mut is_unchanged = |path: &PathBuf| {
            let target = RealFileSystem.resolve_path(path);
            let is_pinned = self.directories.has_pinned_target(path, &target);
            if !is_pinned {
                warnings.push(format!(
                    "{} is not granted, since it has become a symlink to {}; \
                     if you intend that, name the target in the entry",
                    path.display(),
                    target.display()
                ));
            }
            is_pinned
        };
        input.named_paths.retain(&mut is_unchanged);
        input.readable_paths.retain(&mut is_unchanged);
        if let Some(rules) = &mut input.explicit_rules {
            rules.allow_read.retain(&mut is_unchanged);
            rules.allow_write.retain(&mut is_unchanged);
        }
    }
}

impl Sandbox {
    pub fn build_command(&self) -> ChildCommand {
        let mut command = Command::new(&self.program.command);
        command
            .args(&self.program.args)
            .env_clear()
            .envs(&self.environment);
        if let Some(directory) = &self.program.cwd {
            command.current_dir(directory);
        }
        ChildCommand {
            command,
            confinement: self.confinement.clone(),
        }
    }
}

/// An installer only reads a named archive, or runs a named interpreter. So unlike a server, it
/// does not get the directory of either.
fn grant_named_files_alone(input: &mut PolicyInput) {
    for path in std::mem::take(&mut input.named_paths) {
        match RealFileSystem.get_target_kind(&path) {
            Some(FileKind::Executable) => input.executables.push(path),
            Some(FileKind::Other) => input.readable_paths.push(path),
            _ => input.named_paths.push(path),
        }
    }
}

fn rewrite_program(program: &Program, resolver: &PathResolver) -> Program {
    let mut rewritten = program.clone();
    if program.command.contains('/') {
        rewritten.command = resolver
            .base_directory
            .join(&program.command)
            .components()
            .collect::<PathBuf>()
            .to_string_lossy()
            .into();
    }
    let env_values = rewritten.env.iter_mut().map(|(_, value)| value);
    for value in rewritten.args.iter_mut().chain(env_values) {
        *value = resolver.rewrite_value(value);
    }
    rewritten.cwd = Some(
        resolver
            .private_working_directory
            .unwrap_or(resolver.base_directory)
            .into(),
    );
    rewritten
}

/// Returns the arguments and variables that may name the server's data.
fn list_values(program: &Program) -> impl Iterator<Item = &str> {
    let variables = program
        .env
        .iter()
        .filter(|(name, _)| !environment::is_read_only_variable(name));
    program
        .args
        .iter()
        .chain(variables.map(|(_, value)| value))
        .map(String::as_str)
}
