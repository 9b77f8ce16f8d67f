//! Parses and validates the settings.

use super::setting_names::{DEFAULT_CONFIG_FILE, SETTINGS};
use super::state::{StateLocation, StateSettings};
use super::values;
use super::vars::Vars;
use crate::codec::url::Url;
use crate::telemetry::log::Level;
use crate::util::error::{Error, Result};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Set in the environment of every child process, so that a `vision-mcp` child enforces the
/// bridge's file and host restrictions.
pub const CHILD_MARKER: &str = "FLYBRIDGE_CHILD";

/// A lower limit is too small for an image or a long conversation.
const MIN_MEMORY_LIMIT_BYTES: usize = 32 << 20;

const MIN_STATE_LIMIT_BYTES: usize = 1 << 20;

/// A longer retention would overflow an expiry time.
const MAX_RETENTION_DAYS: usize = 36_500;

/// The bridge's settings, documented in `docs/configuration.md`.
pub struct Settings {
    pub host: String,
    pub port: u16,
    pub api_key: Option<String>,
    pub tls: Option<TlsFiles>,
    /// The name of the default model that is exposed to clients.
    pub public_model_name: String,
    pub model: ModelSettings,
    pub embedding_model: Option<String>,
    pub heartbeat: Duration,
    pub max_concurrent_requests: usize,
    pub config_file: PathBuf,
    pub activity_file: Option<PathBuf>,
    pub offline: bool,
    pub sandbox: SandboxMode,
    pub state: StateSettings,
    pub tools: ToolSettings,
    pub vision: VisionSettings,
    data_dir: Option<PathBuf>,
    /// The source variables, used for `${VAR}` in the config file and for child processes.
    pub vars: Vars,
}

#[derive(Clone)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, PartialEq)]
pub struct ModelSettings {
    pub base_url: Url,
    pub api_key: Option<String>,
    /// `name`, `context_length` and `has_vision` are discovered from the server if unset.
    pub name: Option<String>,
    pub context_length: Option<usize>,
    pub has_vision: Option<bool>,
    /// The idle timeout for a response.
    pub timeout: Duration,
    /// `OFFLINE`: reject models that the server relays to a remote host.
    pub offline: bool,
}

#[derive(Clone, Copy)]
pub struct ToolSettings {
    pub mode: ToolMode,
    /// `None` derives the limit from the model's speed and context length.
    pub max_definition_tokens: Option<usize>,
    pub approval: ApprovalMode,
    pub max_rounds: usize,
    pub timeout: Duration,
    pub trace: bool,
    pub includes_images: bool,
    pub stores_history: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ToolMode {
    Auto,
    /// Native tool calling.
    Native,
    /// Prompt-based tool calling.
    Prompt,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ApprovalMode {
    Auto,
    /// Also requires approval for a write call in an untainted conversation.
    Strict,
    Off,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum SandboxMode {
    /// Confines child processes where the kernel supports it.
    #[default]
    Auto,
    /// A server that cannot be confined fails, unless its entry opts out.
    Required,
    Off,
}

/// The settings of `vision-mcp`, excluding network and log settings.
#[derive(Clone, PartialEq)]
pub struct VisionSettings {
    pub base_url: Option<Url>,
    pub api_key: Option<String>,
    pub model: Option<String>,
    pub max_tokens: usize,
    pub timeout: Duration,
    pub allowed_directories: Vec<PathBuf>,
    pub allowed_hosts: Vec<String>,
    pub offline: bool,
}

impl Settings {
    pub fn from_vars(vars: Vars) -> Result<Settings> {
        let data_dir = vars
            .parse("DATA_DIR", values::parse_path)?
            .or_else(|| get_default_data_dir(&vars));
        Ok(Settings {
            host: parse_or_default(&vars, "API_HOST", values::parse_text)?,
            port: parse_or_default(&vars, "API_PORT", values::parse_port)?,
            api_key: vars.parse("API_KEY", values::parse_secret)?,
            tls: TlsFiles::from_vars(&vars)?,
            public_model_name: parse_or_default(&vars, "REQUEST_MODEL_ID", values::parse_text)?,
            model: ModelSettings::from_vars(&vars)?,
            embedding_model: vars.parse("EMBEDDING_MODEL", values::parse_text)?,
            heartbeat: parse_or_default(&vars, "HEARTBEAT", values::parse_seconds)?,
            max_concurrent_requests: parse_or_default(&vars, "MAX_CHATS", values::parse_count)?,
            config_file: parse_or_default(&vars, "CONFIG_FILE", values::parse_path)?,
            activity_file: vars.parse("ACTIVITY_FILE", values::parse_path)?,
            offline: parse_or_default(&vars, "OFFLINE", values::parse_bool)?,
            sandbox: parse_sandbox_mode(&vars)?,
            tools: ToolSettings::from_vars(&vars)?,
            vision: VisionSettings::from_vars(&vars)?,
            state: parse_state_settings(&vars, data_dir.as_deref())?,
            data_dir,
            vars,
        })
    }

    /// Returns true if `config_file` is not the default path. Only the default file is optional.
    pub fn requires_config_file(&self) -> bool {
        self.config_file.as_os_str() != DEFAULT_CONFIG_FILE
    }

    /// Returns the absolute data directory, because child processes may have a different working
    /// directory.
    pub fn data_dir(&self) -> Result<PathBuf> {
        self.data_dir
            .as_ref()
            .and_then(|directory| std::path::absolute(directory).ok())
            .ok_or_else(|| Error::invalid("cannot determine the home directory; set DATA_DIR"))
    }
}

impl TlsFiles {
    fn from_vars(vars: &Vars) -> Result<Option<TlsFiles>> {
        match (
            vars.parse("TLS_CERT_FILE", values::parse_path)?,
            vars.parse("TLS_KEY_FILE", values::parse_path)?,
        ) {
            (Some(certificate), Some(key)) => Ok(Some(TlsFiles { certificate, key })),
            (None, None) => Ok(None),
            _ => Err(
                Error::invalid("only one of TLS_CERT_FILE and TLS_KEY_FILE is set")
                    .with_hint("set both; they may name the same file"),
            ),
        }
    }
}

impl ModelSettings {
    fn from_vars(vars: &Vars) -> Result<ModelSettings> {
        Ok(ModelSettings {
            base_url: parse_or_default(vars, "MODEL_API_BASE", values::parse_url)?,
            api_key: vars.parse("MODEL_API_KEY", values::parse_secret)?,
            name: vars.parse("MODEL", values::parse_text)?,
            context_length: vars.parse("MODEL_CONTEXT", values::parse_count)?,
            has_vision: vars.parse("MODEL_VISION", values::parse_bool)?,
            offline: parse_or_default(vars, "OFFLINE", values::parse_bool)?,
            timeout: parse_or_default(vars, "MODEL_TIMEOUT", values::parse_seconds)?,
        })
    }
}

/// Returns the path prefix of the OpenAI API. `base_url` may be the full chat completions URL.
pub fn get_api_path(base_url: &Url) -> &str {
    base_url
        .get_path()
        .trim_end_matches('/')
        .trim_end_matches("/chat/completions")
}

/// Returns the root path of the model server, without any `/v1` suffix of `base_url`.
pub fn get_root_path(base_url: &Url) -> &str {
    get_api_path(base_url).trim_end_matches("/v1")
}

impl ToolSettings {
    fn from_vars(vars: &Vars) -> Result<ToolSettings> {
        let modes = [
            ("auto", ToolMode::Auto),
            ("native", ToolMode::Native),
            ("prompt", ToolMode::Prompt),
        ];
        let approvals = [
            ("auto", ApprovalMode::Auto),
            ("strict", ApprovalMode::Strict),
            ("off", ApprovalMode::Off),
        ];
        Ok(ToolSettings {
            approval: parse_or_default(vars, "TOOL_APPROVAL", |value| {
                values::parse_choice(value, &approvals)
            })?,
            mode: parse_or_default(vars, "TOOL_MODE", |value| {
                values::parse_choice(value, &modes)
            })?,
            max_definition_tokens: parse_or_default(vars, "TOOL_TOKENS", |value| {
                let count =
                    (!value.eq_ignore_ascii_case("auto")).then(|| values::parse_count(value));
                count
                    .transpose()
                    .map_err(|error| error.with_hint("or set it to auto"))
            })?,
            max_rounds: parse_or_default(vars, "MAX_TOOL_ROUNDS", values::parse_count)?,
            timeout: parse_or_default(vars, "TOOL_TIMEOUT", values::parse_seconds)?,
            trace: parse_or_default(vars, "TOOL_TRACE", values::parse_bool)?,
            includes_images: parse_or_default(vars, "TOOL_PICTURES", values::parse_bool)?,
            stores_history: parse_or_default(vars, "TOOL_MEMORY", values::parse_bool)?,
        })
    }
}

impl VisionSettings {
    pub fn from_vars(vars: &Vars) -> Result<VisionSettings> {
        let hosts = vars.get_host_list("VISION_ALLOW_HOSTS");
        Ok(VisionSettings {
            base_url: vars.parse("VISION_API_BASE_URL", values::parse_url)?,
            api_key: vars.parse("VISION_API_KEY", values::parse_secret)?,
            model: vars.parse("VISION_API_MODEL", values::parse_text)?,
            max_tokens: parse_or_default(vars, "VISION_API_MAX_TOKENS", values::parse_count)?,
            timeout: parse_or_default(vars, "MODEL_TIMEOUT", values::parse_seconds)?,
            allowed_directories: vars
                .parse("VISION_ALLOW_PATHS", values::parse_directories)?
                .unwrap_or_default(),
            allowed_hosts: hosts.iter().map(|rule| extract_host(rule).into()).collect(),
            offline: parse_or_default(vars, "OFFLINE", values::parse_bool)?,
        })
    }
}

/// Returns `MEMORY_LIMIT` in bytes, or `None` if it is unset.
pub fn parse_memory_limit(vars: &Vars) -> Result<Option<usize>> {
    vars.parse("MEMORY_LIMIT", |value| {
        match values::parse_megabytes(value)? {
            bytes @ MIN_MEMORY_LIMIT_BYTES.. => Ok(bytes),
            _ => Err(Error::invalid(format!(
                "must be at least {} megabytes",
                MIN_MEMORY_LIMIT_BYTES >> 20
            ))),
        }
    })
}

fn parse_state_settings(vars: &Vars, data_directory: Option<&Path>) -> Result<StateSettings> {
    let days = parse_or_default(vars, "STATE_RETENTION_DAYS", values::parse_count)?;
    let location = vars.parse("STATE_URL", StateLocation::parse)?;
    Ok(StateSettings {
        location: location.unwrap_or_else(|| StateLocation::from_data_directory(data_directory)),
        retention: Duration::from_hours(24 * days.min(MAX_RETENTION_DAYS) as u64),
        max_bytes: parse_or_default(vars, "STATE_LIMIT", |value| match values::parse_megabytes(
            value,
        )? {
            bytes @ MIN_STATE_LIMIT_BYTES.. => Ok(bytes),
            _ => Err(Error::invalid("must be at least 1 megabyte")),
        })?,
    })
}

pub fn parse_sandbox_mode(vars: &Vars) -> Result<SandboxMode> {
    let modes = [
        ("auto", SandboxMode::Auto),
        ("required", SandboxMode::Required),
        ("off", SandboxMode::Off),
    ];
    parse_or_default(vars, "SANDBOX", |value| values::parse_choice(value, &modes))
}

pub fn parse_log_level(vars: &Vars) -> Result<Level> {
    let levels = [
        ("error", Level::Error),
        ("warn", Level::Warn),
        ("warning", Level::Warn),
        ("info", Level::Info),
        ("debug", Level::Debug),
    ];
    parse_or_default(vars, "LOG_LEVEL", |value| {
        values::parse_choice(value, &levels)
    })
}

/// Parses the setting `name`, falling back to its default in [`SETTINGS`].
fn parse_or_default<T>(vars: &Vars, name: &str, parse: impl Fn(&str) -> Result<T>) -> Result<T> {
    if let Some(value) = vars.parse(name, &parse)? {
        return Ok(value);
    }
    let setting = SETTINGS.iter().find(|setting| setting.name == name);
    parse(setting.map_or("", |setting| setting.default))
}

fn get_default_data_dir(vars: &Vars) -> Option<PathBuf> {
    let user_data = match vars.get("XDG_DATA_HOME") {
        Some(directory) => PathBuf::from(directory),
        None => std::env::home_dir()?.join(".local/share"),
    };
    Some(user_data.join("flybridge"))
}

/// Returns the host of `rule`, which may be a host or a full URL.
fn extract_host(rule: &str) -> &str {
    match rule.split_once("://") {
        Some((_, rest)) => rest.split('/').next().unwrap_or(rest),
        None => rule,
    }
}
