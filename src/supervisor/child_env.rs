//! Builds the environment of a server's child process: the configured `env`, plus an allowlist of
//! inherited variables. The child therefore inherits none of the bridge's API keys.

use crate::config::servers::Program;
use crate::config::settings::{CHILD_MARKER, Settings};
use crate::sandbox::{Environment, OFFLINE_VARIABLES, set_variables};
use crate::util::clock;

/// The variables that a child process inherits. Matching is case-insensitive.
#[rustfmt::skip]
const INHERITED_VARIABLES: &[&str] = &[
    "PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "LANG", "LANGUAGE", "TZ",
    "TMPDIR", "TEMP", "TMP",
    "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "DBUS_SESSION_BUS_ADDRESS",
    "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY",
    "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE",
    "VOLTA_HOME", "VIRTUAL_ENV", "JAVA_HOME", "DOCKER_HOST",
];

const INHERITED_PREFIXES: &[&str] = &[
    "LC_",
    "XDG_",
    "SSL_CERT_",
    "NPM_CONFIG_",
    "COREPACK_",
    "NVM_",
    "PIP_",
    "PIPX_",
    "UV_",
    "PYENV_",
];

/// Settings that are forwarded to a child process even when set by a flag or in `.env`.
const FORWARDED_SETTINGS: &[&str] = &[
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "SSL_CERT_FILE",
    "OFFLINE",
    "SANDBOX",
    "VISION_ALLOW_PATHS",
    "VISION_ALLOW_HOSTS",
];

/// `@latest` skips newer releases, since most malicious ones are withdrawn within that time.
const MIN_RELEASE_AGE_DAYS: u64 = 3;

/// Returns the variables that a child inherits.
pub fn build_inherited_environment(program: &Program, settings: &Settings) -> Environment {
    let mut environment = Environment::new();
    let mut packages = program.args.iter().chain(&program.dependencies);
    if !settings.offline && packages.any(|package| package.ends_with("@latest")) {
        // A whole day, so that a package manager's cache stays valid between starts.
        let cutoff = clock::format_rfc3339(
            (clock::get_unix_time() / 86_400 - MIN_RELEASE_AGE_DAYS) * 86_400,
        );
        let days = MIN_RELEASE_AGE_DAYS.to_string();
        set_variables(
            &mut environment,
            [
                ("npm_config_min_release_age", &*days),
                ("UV_EXCLUDE_NEWER", &cutoff),
                ("PIP_UPLOADED_PRIOR_TO", &cutoff),
            ],
        );
    }
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    environment.extend(variables.filter(|(name, _)| is_inherited(name)));
    environment.extend(
        get_forwarded_settings(settings)
            .into_iter()
            .map(|(name, value)| (name.into(), value)),
    );
    environment
}

/// Returns `program` with the variables that its `env` cannot override.
pub fn add_forced_variables(program: &Program, settings: &Settings) -> Program {
    let offline = OFFLINE_VARIABLES.into_iter().filter(|_| settings.offline);
    let mut program = program.clone();
    program.env.extend(
        offline
            .chain([(CHILD_MARKER, "1")])
            .map(|(name, value)| (name.into(), value.into())),
    );
    program
}

pub fn get_forwarded_settings(settings: &Settings) -> Vec<(&'static str, String)> {
    let with_value = |name: &&'static str| Some((*name, settings.vars.get(name)?));
    FORWARDED_SETTINGS.iter().filter_map(with_value).collect()
}

fn is_inherited(name: &str) -> bool {
    let name = name.to_uppercase();
    // Variables such as `UV_PUBLISH_TOKEN` are not required to install or run packages.
    let has_prefix = INHERITED_PREFIXES
        .iter()
        .any(|prefix| name.starts_with(prefix));
    INHERITED_VARIABLES.contains(&name.as_str()) || (has_prefix && !name.contains("PUBLISH"))
}
