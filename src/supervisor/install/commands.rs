//! Builds the Node and Python commands that install packages and run installed executables.

use crate::codec::json::Raw;
use crate::config::dotenv;
use crate::config::servers::Program;
use crate::os::subprocess::find_in_path;
use crate::util::error::{Error, Result};
use std::fs;
use std::path::{Path, PathBuf};

/// Programs that download a package and run it.
const LAUNCHERS: [&str; 9] = [
    "npx", "npm", "pnpm", "pnpx", "yarn", "bunx", "uvx", "uv", "pipx",
];
const LAUNCHER_SUBCOMMANDS: [&str; 4] = ["exec", "dlx", "tool", "run"];
const LAUNCHER_OPTIONS_WITH_VALUE: [&str; 6] =
    ["-p", "--package", "--from", "--with", "--python", "--spec"];

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    Node,
    Python,
}

impl Language {
    /// Detects the language from the command name, or else from the arguments and dependencies.
    pub fn from_program(program: &Program) -> Result<Language> {
        let any_argument = |predicate: fn(&str) -> bool| {
            let mut arguments = program.args.iter().chain(&program.dependencies);
            predicate(&program.command) || arguments.any(|argument| predicate(argument))
        };
        match get_command_basename(program) {
            "npx" | "npm" | "node" | "pnpm" | "pnpx" | "yarn" | "bun" | "bunx" | "tsx" => {
                Ok(Language::Node)
            }
            "uv" | "uvx" | "pipx" => Ok(Language::Python),
            name if name.starts_with("python") => Ok(Language::Python),
            _ if any_argument(|argument| argument.starts_with('@') || argument.ends_with("js")) => {
                Ok(Language::Node)
            }
            _ if any_argument(|argument| argument.contains("==") || argument.ends_with(".py")) => {
                Ok(Language::Python)
            }
            name => Err(Error::invalid(format!(
                "cannot determine whether the `dependencies` of {name:?} are for Node or Python"
            ))
            .with_hint("set `command` to npx or uvx")),
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Language::Node => "node",
            Language::Python => "python",
        }
    }
}

/// Builds the command that installs the dependencies of `program` into `target`. The command uses
/// the environment of `program`.
pub fn build_install_command(program: &Program, language: Language, target: &Path) -> Program {
    // Compiled packages must match the Python version that runs them.
    let requested = get_requested_python(program).map(|python| {
        let is_version = python.starts_with(|c: char| c.is_ascii_digit());
        if is_version && !has_uv(program) {
            format!("python{python}")
        } else {
            python.into()
        }
    });
    let python = get_command_basename(program)
        .starts_with("python")
        .then_some(program.command.as_str())
        .or(requested.as_deref());
    let (command, options) = match (language, python) {
        (Language::Node, _) => (
            "npm",
            vec![
                "install",
                "--no-audit",
                "--no-fund",
                "--no-update-notifier",
                "--prefix",
            ],
        ),
        (Language::Python, Some(python)) if has_uv(program) => {
            ("uv", vec!["pip", "install", "--python", python, "--target"])
        }
        (Language::Python, None) if has_uv(program) => ("uv", vec!["pip", "install", "--target"]),
        (Language::Python, _) => (
            python.unwrap_or("python3"),
            // After `-m pip` as two arguments, pyenv rewrites its shims, which the sandbox denies.
            vec![
                "-mpip",
                "install",
                "--disable-pip-version-check",
                "--target",
            ],
        ),
    };
    let mut args: Vec<_> = options.into_iter().map(String::from).collect();
    args.extend([target.display().to_string(), "--".into()]);
    for package in &program.dependencies {
        args.push(match language {
            Language::Node => package.clone(),
            Language::Python => to_pip_requirement(package),
        });
    }
    Program {
        command: command.into(),
        args,
        ..program.clone()
    }
}

/// Adds the packages and versions in the launcher's arguments to `dependencies`, because the
/// launcher itself is bypassed.
pub fn add_launcher_packages(program: &Program) -> Program {
    let mut updated = program.clone();
    let get_package_name = |package: &str| {
        split_version(package)
            .0
            .split(['=', '[', '<', '>', '~'])
            .next()
            .unwrap_or("")
            .to_string()
    };
    let launched = find_package_index(program).map(|index| program.args[index].as_str());
    for pinned in get_launcher_option_values(program, &["--from", "--spec", "--package"])
        .into_iter()
        .chain(launched)
    {
        let unpinned = updated
            .dependencies
            .iter_mut()
            .find(|package| **package == get_package_name(pinned));
        if let Some(unpinned) = unpinned.filter(|_| !pinned.ends_with("@latest")) {
            *unpinned = pinned.into();
        }
    }
    for extra in get_launcher_option_values(program, &["--with"]) {
        if !updated
            .dependencies
            .iter()
            .any(|package| get_package_name(package) == get_package_name(extra))
        {
            updated.dependencies.push(extra.into());
        }
    }
    updated
}

/// Returns the packages that `npx` or `uvx` downloads for `program`.
pub fn list_launched_packages(program: &Program) -> Vec<String> {
    let options: &[&str] = match get_command_basename(program) {
        "npx" => &["--package", "-p"],
        "uvx" => &["--from"],
        _ => return Vec::new(),
    };
    let mut packages = get_launcher_option_values(program, options);
    if packages.is_empty() {
        packages.extend(find_package_index(program).map(|index| program.args[index].as_str()));
    }
    packages.into_iter().map(String::from).collect()
}

/// Returns the cache that `program` uses without a sandbox, if its command is `npx`.
pub fn find_npx_cache(program: &Program) -> Option<PathBuf> {
    let configured = ["npm_config_cache", "NPM_CONFIG_CACHE"]
        .into_iter()
        .find_map(std::env::var_os);
    let cache = configured
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".npm")));
    cache.filter(|_| get_command_basename(program) == "npx")
}

/// Returns the launcher's `--python` value. `-p` is an alias only for uv; for npx it is a package.
pub fn get_requested_python(program: &Program) -> Option<&str> {
    let is_uv = get_command_basename(program).starts_with("uv");
    get_launcher_option_values(
        program,
        if is_uv {
            &["--python", "-p"]
        } else {
            &["--python"]
        },
    )
    .pop()
}

/// Returns the values of `options` among the launcher arguments that precede the package name.
fn get_launcher_option_values<'a>(program: &'a Program, options: &[&str]) -> Vec<&'a str> {
    let launcher_args = &program.args[..find_package_index(program).unwrap_or(0)];
    let separate_pairs = launcher_args
        .windows(2)
        .map(|pair| (pair[0].as_str(), pair[1].as_str()));
    let pairs = separate_pairs.chain(launcher_args.iter().filter_map(|arg| arg.split_once('=')));
    pairs
        .filter(|(option, _)| options.contains(option))
        .map(|(_, value)| value)
        .collect()
}

fn has_uv(program: &Program) -> bool {
    find_in_path("uv", get_search_path(program, "PATH")).is_some()
}

/// Converts npm-style `pkg@1.2`, which uvx accepts, to a pip requirement. URLs are unchanged.
fn to_pip_requirement(package: &str) -> String {
    match split_version(package) {
        (name, Some("latest")) => name.into(),
        (name, Some(version))
            if version.starts_with(|c: char| c.is_ascii_digit()) && !name.contains(':') =>
        {
            format!("{name}=={version}")
        }
        _ => package.into(),
    }
}

/// Returns `program` with the packages of `installation` added to its search paths.
pub fn apply_installation(program: &Program, language: Language, installation: &Path) -> Program {
    let (modules_variable, modules, executables) = match language {
        Language::Node => {
            let modules = installation.join("node_modules");
            ("NODE_PATH", modules.clone(), modules.join(".bin"))
        }
        Language::Python => ("PYTHONPATH", installation.into(), installation.join("bin")),
    };
    let mut updated = program.clone();
    for (variable, directory) in [("PATH", &executables), (modules_variable, &modules)] {
        let value = format!(
            "{}:{}",
            directory.display(),
            get_search_path(program, variable)
        );
        updated
            .env
            .push((variable.into(), value.trim_end_matches(':').into()));
    }
    // A launcher such as npx would query the registry on every start, so it is bypassed.
    if let Some(index) = find_package_index(program)
        && let Some(executable) = find_executable(&program.args[index], &modules, &executables)
    {
        updated.command = executable.display().to_string();
        updated.args.drain(..=index);
    }
    updated
}

/// Returns the index of the argument that names the package to run, if `program` is a launcher.
fn find_package_index(program: &Program) -> Option<usize> {
    if !LAUNCHERS.contains(&get_command_basename(program)) {
        return None;
    }
    let mut previous = "";
    for (index, arg) in program.args.iter().enumerate() {
        let is_option = arg.starts_with('-') || LAUNCHER_OPTIONS_WITH_VALUE.contains(&previous);
        if !is_option && !LAUNCHER_SUBCOMMANDS.contains(&arg.as_str()) {
            return Some(index);
        }
        previous = arg;
    }
    None
}

/// Finds an executable named after `package`, or else one listed in its `package.json`.
fn find_executable(package: &str, modules: &Path, executables: &Path) -> Option<PathBuf> {
    let (package, _) = split_version(package);
    let package = package.split(['=', '[']).next().unwrap_or("");
    let mut names = vec![package.rsplit('/').next().unwrap_or("").into()];
    let manifest =
        fs::read_to_string(modules.join(package).join("package.json")).unwrap_or_default();
    if let Ok(manifest) = Raw::parse(&manifest) {
        names.extend(manifest.get("bin").iter_members().map(|(name, _)| name));
    }
    names
        .iter()
        .map(|name| executables.join(&**name))
        .find(|path| path.is_file())
}

/// Splits `package` at `@` into name and version. A leading `@` is an npm scope.
pub fn split_version(package: &str) -> (&str, Option<&str>) {
    match package.rsplit_once('@') {
        Some((name, version)) if !name.is_empty() => (name, Some(version)),
        _ => (package, None),
    }
}

fn get_command_basename(program: &Program) -> &str {
    program.command.rsplit('/').next().unwrap_or("")
}

/// Returns the value of `variable` in the program's environment. Only `PATH` is inherited.
fn get_search_path(program: &Program, variable: &str) -> String {
    match dotenv::find_last_value(&program.env, variable) {
        Some(value) => value,
        None if variable == "PATH" => std::env::var(variable).unwrap_or_default(),
        None => String::new(),
    }
}
