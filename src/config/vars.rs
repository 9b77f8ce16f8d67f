//! Resolves variables from flags, the environment and `.env`.

use super::dotenv;
use super::dotenv::Assignments;
use super::expand;
use super::expand::BareNames;
use super::file::{check_encoding, expand_home, read_required_file, read_text};
use super::setting_names::SETTINGS;
use super::spelling::{find_near_miss, format_warning};
use crate::util::error::{Error, Result};
use crate::util::redaction;
use std::path::{Path, PathBuf};

pub const ENV_FILE: &str = ".env";

/// The variable that contains the bridge's API key.
const API_KEY_VARIABLE: &str = "API_KEY";

/// Precedence is flags, then the environment, then `.env`. An empty value is treated as unset.
#[derive(Clone, Default)]
pub struct Vars {
    flags: Assignments,
    env_file: Assignments,
    /// The `env` of the server entry being parsed.
    server_env: Assignments,
    /// The value of `${user}` in an entry with `perUser`.
    user: Option<String>,
}

impl Vars {
    pub fn from_flags(flags: Assignments) -> Vars {
        Vars {
            flags,
            ..Vars::default()
        }
    }

    /// Returns a copy with the current contents of `.env`. The file is optional, but if it
    /// previously had assignments, a missing or empty file indicates an interrupted write and is an
    /// error.
    pub fn with_env_file(&self) -> Result<Vars> {
        let text = read_text(Path::new(ENV_FILE))?.unwrap_or_default();
        if text.trim().is_empty() && !self.env_file.is_empty() {
            return Err(Error::invalid(format!("{ENV_FILE} is empty or missing"))
                .with_hint("restore it; to unset every variable, leave a comment in it"));
        }
        let env_file = dotenv::parse(&text, get_environment_variable);
        Ok(Vars {
            env_file: env_file.map_err(|error| error.with_context(ENV_FILE))?,
            ..self.clone()
        })
    }

    pub(super) fn with_user(&self, user: &str) -> Vars {
        Vars {
            user: Some(user.into()),
            ..self.clone()
        }
    }

    pub(super) fn with_server_env(&self, env: &Assignments) -> Vars {
        Vars {
            server_env: env.clone(),
            ..self.clone()
        }
    }

    /// Registers all secret variables for redaction, including unused ones, because a child process
    /// may inherit them or a tool may read `.env`.
    pub fn register_secrets(&self) {
        for (name, value) in std::env::vars_os() {
            let name = name.to_string_lossy();
            // `PWD` is the working directory, not a password.
            if name != "PWD" {
                redaction::register_named_value(&name, &value.to_string_lossy());
            }
        }
        for (name, value) in self.env_file.iter().chain(&self.flags) {
            redaction::register_named_value(name, value);
        }
    }

    /// Returns a warning for each variable whose name is a near miss of a setting name. Skips the
    /// variables that `config_text` references.
    pub(super) fn find_near_misses(&self, config_text: &str) -> Vec<String> {
        let known_names: Vec<_> = SETTINGS.iter().map(|setting| setting.name).collect();
        let in_file = self
            .env_file
            .iter()
            .map(|(name, _)| (ENV_FILE, name.to_uppercase()));
        // The environment is shared with other programs, whose short names resemble setting names.
        let in_environment = std::env::vars_os()
            .filter_map(|(name, _)| Some(("the environment", name.into_string().ok()?)))
            .filter(|(_, name)| name.len() >= 10 && !name.to_uppercase().ends_with("_PROXY"));
        let config_text = config_text.to_uppercase();
        in_file
            .chain(in_environment)
            .filter(|(_, name)| !known_names.contains(&&**name) && !config_text.contains(name))
            .filter_map(|(location, name)| {
                Some(format_warning(
                    location,
                    &name,
                    find_near_miss(&name, &known_names)?,
                ))
            })
            .collect()
    }

    pub fn get(&self, name: &str) -> Option<String> {
        find_ignoring_case(&self.flags, name)
            .or_else(|| get_environment_variable(name))
            .or_else(|| find_ignoring_case(&self.env_file, name))
    }

    /// Parses the variable `name` if it is set. Errors are prefixed with `name`.
    pub fn parse<T>(&self, name: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
        match self.get_setting(name) {
            Some(value) => parse(&value)
                .map(Some)
                .map_err(|error| error.with_context(name)),
            None => Ok(None),
        }
    }

    /// Returns the lowercase hosts or networks in the comma- or space-separated variable `name`.
    pub fn get_host_list(&self, name: &str) -> Vec<String> {
        let list = self.get_setting(name).unwrap_or_default().to_lowercase();
        let items = list.split([',', ' ']).filter(|item| !item.is_empty());
        items.map(String::from).collect()
    }

    fn get_setting(&self, name: &str) -> Option<String> {
        let mut value = self.get(name);
        // By convention, the proxy variables are also written in lower case.
        if value.is_none() && name.ends_with("_PROXY") {
            value = self.get(&name.to_lowercase());
        }
        Some(value?.trim().to_string()).filter(|value| !value.is_empty())
    }

    /// Returns the value of `name` for use in the config file. Omits the bridge's `API_KEY`,
    /// because pasted entries often use that name for a third-party key.
    pub(super) fn get_for_config(&self, name: &str) -> Option<String> {
        let value = if name.eq_ignore_ascii_case(API_KEY_VARIABLE) {
            None
        } else {
            self.get(name)
        };
        value.or_else(|| dotenv::find_last_value(&self.server_env, name))
    }

    /// Expands the variable references in the config string `text`, in any MCP host's syntax.
    pub(super) fn expand_variables(&self, text: &str, bare_names: BareNames) -> Result<String> {
        check_encoding(text)?;
        let text = expand::normalize_references(text, bare_names);
        expand::substitute_references(&text, |reference| self.resolve_reference(reference))
    }

    fn resolve_reference(&self, reference: &str) -> Result<Option<String>> {
        let as_text = |directory: PathBuf| directory.display().to_string();
        let value = match reference.split_once(':').unwrap_or(("", reference)) {
            ("", "workspaceFolder" | "workspaceRoot") => {
                return Ok(self.find_workspace_directory().map(as_text));
            }
            ("", "workspaceFolderBasename") => {
                return Ok(self
                    .find_workspace_directory()
                    .and_then(|directory| Some(as_text(directory.file_name()?.into()))));
            }
            ("", "cwd" | "CLAUDE_PROJECT_DIR") if self.get(reference).is_none() => {
                return Ok(self.find_workspace_directory().map(as_text));
            }
            ("", "userHome") => return Ok(std::env::home_dir().map(as_text)),
            ("", "user") if self.user.is_some() => return Ok(self.user.clone()),
            ("", "user") if self.get("user").is_none() => {
                return Err(
                    Error::invalid("${user} has no value").with_hint(r#"add "perUser": true"#)
                );
            }
            ("", "pathSeparator" | "/") => return Ok(Some("/".into())),
            ("file", path) => Some(
                read_required_file(&self.resolve_config_path(path))?
                    .trim()
                    .to_string(),
            ),
            ("input", id) => self.resolve_input(id)?,
            _ => self.resolve_variable(reference)?,
        };
        if let Some(value) = &value {
            match reference.split_once(':') {
                Some(("file", _)) => redaction::register_secret(value),
                Some(("env" | "input", name)) => redaction::register_named_value(name, value),
                // `NAME` or `NAME:-default`.
                _ => {
                    redaction::register_named_value(
                        reference.split(':').next().unwrap_or(reference),
                        value,
                    );
                }
            }
        }
        Ok(value)
    }

    /// Returns the project directory if the config is in `.vscode` or similar, else the working
    /// directory.
    fn find_workspace_directory(&self) -> Option<PathBuf> {
        let is_editor_directory = |directory: &PathBuf| {
            [".vscode", ".cursor", ".roo", ".gemini"]
                .iter()
                .any(|name| directory.ends_with(name))
        };
        let project = self
            .get_config_directory()
            .filter(is_editor_directory)
            .and_then(|directory| Some(directory.parent()?.into()));
        project.or_else(|| std::env::current_dir().ok())
    }

    /// Resolves `path` against the working directory and then, as other MCP hosts do, against the
    /// config directory.
    pub(super) fn resolve_config_path(&self, path: &str) -> String {
        let candidate = self
            .get_config_directory()
            .map(|directory| directory.join(path));
        match candidate.filter(|candidate| candidate.exists() && !expand_home(path).exists()) {
            Some(candidate) => candidate.display().to_string(),
            None => path.into(),
        }
    }

    fn get_config_directory(&self) -> Option<PathBuf> {
        Some(
            std::path::absolute(expand_home(&self.get_setting("CONFIG_FILE")?))
                .ok()?
                .parent()?
                .into(),
        )
    }

    /// Resolves VS Code's `${input:api-key}` from `INPUT_API_KEY`. Without the prefix, that common
    /// `id` would expose the bridge's API key to a server.
    fn resolve_input(&self, id: &str) -> Result<Option<String>> {
        let name = id
            .to_uppercase()
            .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        expand::resolve_variable(&format!("INPUT_{name}"), |name| self.get(name))
            .map_err(|error| error.with_context(format!("input {id:?}")))
    }

    fn resolve_variable(&self, reference: &str) -> Result<Option<String>> {
        let value = expand::resolve_variable(reference, |name| self.get_for_config(name));
        if value.is_err() && reference.trim_start_matches("env:") == API_KEY_VARIABLE {
            return Err(Error::invalid(
                "API_KEY is the bridge's own key and is not passed to servers",
            )
            .with_hint("rename the variable"));
        }
        value
    }
}

fn get_environment_variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn find_ignoring_case(assignments: &Assignments, name: &str) -> Option<String> {
    let (_, value) = assignments
        .iter()
        .rfind(|(key, _)| key.eq_ignore_ascii_case(name))?;
    Some(value.clone()).filter(|value| !value.is_empty())
}

#[test]
fn expand_supports_each_host_syntax() {
    use BareNames::{Expand, Literal};
    let flags = ["FLY_V", "INPUT_FLY_W"].map(|name| (name.into(), "${x}".into()));
    let vars = Vars::from_flags(flags.into());
    for reference in [
        "${FLY_V}",
        "${env:FLY_V}",
        "{env:FLY_V}",
        "$FLY_V",
        "${input:fly-w}",
        "${FLY_V:-no}",
    ] {
        assert_eq!(
            vars.expand_variables(&format!("a {reference}/b"), Expand)
                .unwrap(),
            "a ${x}/b"
        );
    }
    for literal in ["pa$FLY_V", "$2b$10$x", "${1} ${a%.*} ${", "$Secret"] {
        assert_eq!(vars.expand_variables(literal, Expand).unwrap(), literal);
    }
    assert_eq!(
        vars.expand_variables("$FLY_V ${FLY_NONE:-d}", Literal)
            .unwrap(),
        "$FLY_V d"
    );
    assert!(
        vars.expand_variables("${FLY_NONE}", Literal)
            .unwrap_err()
            .message
            .contains("FLY_NONE")
    );
}
