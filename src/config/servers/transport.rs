//! The transport config of a server: a command to spawn or a URL to connect to.

use super::oauth::OAuthSettings;
use super::sandbox::SandboxConfig;
use super::section::Section;
use crate::codec::url::Url;
use crate::config::dotenv;
use crate::config::dotenv::Assignments;
use crate::config::expand::BareNames;
use crate::config::file::{expand_home, read_required_file};
use crate::config::spelling::normalize_key;
use crate::config::values;
use crate::util::error::{Error, Result};
use crate::util::redaction;
use std::path::PathBuf;
use std::time::Duration;
use ureq::http::{HeaderName, HeaderValue};

const URL_KEYS: &[&str] = &["url", "serverUrl", "httpUrl", "baseUrl"];
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, PartialEq)]
#[expect(
    clippy::large_enum_variant,
    reason = "there is one value for each server"
)]
pub enum TransportConfig {
    Program(Program),
    Remote(Box<Remote>),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Program {
    pub command: String,
    pub args: Vec<String>,
    pub env: Assignments,
    pub cwd: Option<PathBuf>,
    /// Packages to install before the first start.
    pub dependencies: Vec<String>,
    pub sandbox: SandboxConfig,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Remote {
    pub url: Url,
    pub headers: Vec<(String, String)>,
    /// The transport to try first. MCP hosts differ on the default for a URL, so both are tried.
    pub first_transport: RemoteTransport,
    /// `None` if OAuth is disabled.
    pub oauth: Option<OAuthSettings>,
    pub connect_timeout: Duration,
    /// The idle timeout of an SSE stream.
    pub sse_read_timeout: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RemoteTransport {
    StreamableHttp,
    Sse,
}

impl TransportConfig {
    pub(super) fn from_section(entry: &Section, sandbox: SandboxConfig) -> Result<TransportConfig> {
        let kind = normalize_key(
            &entry
                .get(&["type", "transportType", "transport"])
                .as_string_or_empty(),
        );
        let command = entry.get(&["command"]);
        let has_command = !command.is_null() && !command.equals_str("");
        let first_transport = match kind.as_str() {
            "" | "stdio" | "local" if has_command => {
                let program = Program::from_section(entry)?;
                return Ok(TransportConfig::Program(Program { sandbox, ..program }));
            }
            "sse" => RemoteTransport::Sse,
            "" | "http" | "streamablehttp" | "remote" | "stdio" | "local" => {
                RemoteTransport::StreamableHttp
            }
            _ => {
                return Err(
                    Error::invalid(format!("the transport {kind:?} is not supported"))
                        .with_hint("use stdio, http or sse"),
                );
            }
        };
        if sandbox.get_rules().is_some() {
            return Err(Error::invalid(
                "a server with a `url` runs elsewhere, so its sandbox cannot be enforced",
            )
            .with_hint("remove `sandbox` and `sandboxEnabled` from the entry"));
        }
        Remote::from_section(entry, first_transport)
            .map(|remote| TransportConfig::Remote(remote.into()))
    }
}

impl Program {
    fn from_section(entry: &Section) -> Result<Program> {
        // Older versions of Zed have `"command": {"path", "args", "env"}`.
        if entry.get(&["command"]).is_object() {
            return Program::from_section(&entry.get_subsection(&["command"])?);
        }
        let env = parse_env(entry)?;
        let argv = parse_command_line(entry, &env)?;
        let Some((command, args)) = argv.split_first() else {
            return Err(Error::invalid("`command` is empty"));
        };
        register_secrets(args, &env);
        Ok(Program {
            command: expand_home(command).display().to_string(),
            args: args.into(),
            env,
            cwd: entry.parse(&["cwd"], values::parse_path)?,
            dependencies: entry.get_strings(&["dependencies"])?.unwrap_or_default(),
            sandbox: SandboxConfig::Default,
        })
    }
}

/// Merges `envFile` and `env`. `env` takes precedence.
fn parse_env(entry: &Section) -> Result<Assignments> {
    let read_file = |path: &str| {
        dotenv::parse(
            &read_required_file(&entry.vars.resolve_config_path(path))?,
            |name| entry.vars.get_for_config(name),
        )
    };
    let mut env = entry.parse(&["envFile"], read_file)?.unwrap_or_default();
    env.extend(entry.get_string_map(&["env", "environment"])?);
    Ok(env)
}

/// Returns the command and its arguments, which may reference variables in `env`.
fn parse_command_line(entry: &Section, env: &Assignments) -> Result<Vec<String>> {
    if entry.get(&["args"]).is_string() {
        return Err(Error::invalid(
            r#"args: expected a list, such as ["-y", "package"]"#,
        ));
    }
    let vars = entry.vars.with_server_env(env);
    let entry = Section::new(entry.object, &vars)?;
    let mut argv = entry.get_strings(&["command", "path"])?.unwrap_or_default();
    argv.extend(entry.get_strings(&["args"])?.unwrap_or_default());
    split_command(&mut argv);

    // Configs from Windows start npx through `cmd /c`.
    if let [shell, flag, _, ..] = argv.as_slice()
        && matches!(normalize_key(shell).as_str(), "cmd" | "cmdexe")
        && flag.eq_ignore_ascii_case("/c")
    {
        argv.drain(..2);
        split_command(&mut argv);
    }
    Ok(argv)
}

/// Splits `argv[0]` on whitespace if it is a full command line. Skips an existing path, and a line
/// with quotes, which would need a shell.
fn split_command(argv: &mut Vec<String>) {
    let Some(line) = argv.first().cloned() else {
        return;
    };
    if !expand_home(&line).exists() && !line.contains(['"', '\'']) {
        argv.splice(..1, line.split_whitespace().map(String::from));
    }
}

/// Registers the secrets in `NAME=value`, `--name value`, `--name=value` and URLs for redaction.
fn register_secrets(args: &[String], env: &Assignments) {
    for (name, value) in env {
        redaction::register_named_value(name, value);
    }
    for (index, arg) in args.iter().enumerate() {
        redaction::register_embedded_secrets(arg);
        // For example, `npx mcp-remote URL`.
        if arg.starts_with("http") {
            redaction::register_url_path(arg);
        }
        if arg.starts_with('-')
            && !arg.contains('=')
            && let Some(value) = args.get(index + 1).filter(|value| !value.starts_with("--"))
        {
            redaction::register_named_value(arg, value);
        }
    }
}

impl Remote {
    fn from_section(entry: &Section, first_transport: RemoteTransport) -> Result<Remote> {
        let Some(url) = entry.parse(URL_KEYS, values::parse_url)? else {
            return Err(Error::invalid("the entry requires a `command` or a `url`"));
        };
        Ok(Remote {
            url,
            headers: parse_headers(entry)?,
            first_transport,
            oauth: OAuthSettings::from_server_entry(entry)?,
            connect_timeout: parse_timeout(entry)?.unwrap_or(DEFAULT_CONNECT_TIMEOUT),
            sse_read_timeout: entry.parse(&["sse_read_timeout"], values::parse_seconds)?,
        })
    }
}

fn parse_headers(entry: &Section) -> Result<Vec<(String, String)>> {
    let mut headers = entry.get_string_map(&["headers"])?;
    // Codex's format.
    if let Some(name) = entry.get_string(&["bearer_token_env_var"])? {
        let token = entry
            .vars
            .expand_variables(&format!("${{{name}}}"), BareNames::Literal)?;
        headers.push(("Authorization".into(), format!("Bearer {token}")));
    }
    for (name, value) in &headers {
        if HeaderName::try_from(name).is_err() || HeaderValue::try_from(value).is_err() {
            return Err(Error::invalid(format!(
                "the header {name:?} contains a character that HTTP does not allow, \
                 such as a line break"
            )));
        }
        redaction::register_header(name, value);
    }
    Ok(headers)
}

/// Parses `timeout` as seconds up to 3,600 (Cline's maximum), and as milliseconds above that,
/// because MCP hosts use both units. Ignores opencode's object format.
pub(super) fn parse_timeout(entry: &Section) -> Result<Option<Duration>> {
    if entry.get(&["timeout"]).is_object() {
        return Ok(None);
    }
    match entry.parse(&["timeout"], values::parse_seconds)? {
        Some(timeout) if timeout.as_secs() > 3600 => Ok(Some(timeout / 1000)),
        timeout => Ok(timeout),
    }
}
