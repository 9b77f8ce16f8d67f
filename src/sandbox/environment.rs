//! The environment variables of a confined process.

use super::file_system::{FileSystem, RealFileSystem};
use super::kernel::Network;
use crate::os::subprocess::find_in_path;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub type Environment = BTreeMap<String, String>;

/// Without these, the directories default to the private `HOME`.
#[rustfmt::skip]
const SHARED_DIRECTORY_VARIABLES: [&str; 10] = [
    "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "NPM_CONFIG_CACHE",
    "PIP_CACHE_DIR", "PIPX_HOME", "UV_CACHE_DIR", "UV_TOOL_DIR", "UV_PYTHON_INSTALL_DIR",
];

/// The paths in these are readable, and never writable.
#[rustfmt::skip]
const READABLE_PATH_VARIABLES: [&str; 20] = [
    "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE",
    "PIP_CERT", "PIP_CONFIG_FILE", "PIP_FIND_LINKS", "UV_CONFIG_FILE", "NPM_CONFIG_USERCONFIG",
    "JAVA_HOME", "VIRTUAL_ENV", "VOLTA_HOME", "NVM_DIR", "PYENV_ROOT", "XAUTHORITY",
    "NODE_PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "VISION_ALLOW_PATHS",
];

/// These keep npx, uvx and pip from waiting for a network that is not there.
pub const OFFLINE_VARIABLES: [(&str, &str); 3] = [
    ("npm_config_offline", "true"),
    ("UV_OFFLINE", "1"),
    ("PIP_NO_INDEX", "1"),
];

/// These keep npm, uv and pip from running a package's code while they install it.
pub const NO_SCRIPTS_VARIABLES: [(&str, &str); 3] = [
    ("npm_config_ignore_scripts", "true"),
    ("UV_NO_BUILD", "1"),
    ("PIP_ONLY_BINARY", ":all:"),
];

pub fn set_variables<'a>(
    environment: &mut Environment,
    variables: impl IntoIterator<Item = (&'a str, &'a str)>,
) {
    environment.extend(
        variables
            .into_iter()
            .map(|(name, value)| (name.into(), value.into())),
    );
}

pub fn is_read_only_variable(name: &str) -> bool {
    name == "PATH" || READABLE_PATH_VARIABLES.contains(&&*name.to_uppercase())
}

/// Points `environment` at the private directories. uv's Pythons, in the real home, join `PATH`.
pub fn use_private_directories(
    environment: &mut Environment,
    home: Option<&Path>,
    private_home: &Path,
    temporary_directory: &Path,
) {
    let python_directory = environment.get("UV_PYTHON_INSTALL_DIR").map(PathBuf::from);
    let python_directory =
        python_directory.or(home.map(|home| home.join(".local/share/uv/python")));
    let mut pythons =
        python_directory.map_or_default(|directory| RealFileSystem.list_directory(&directory));
    pythons.sort();
    for bin_directory in pythons
        .iter()
        .rev()
        .map(|python| python.join("bin"))
        .filter(|path| path.is_dir())
    {
        environment
            .entry("PATH".into())
            .and_modify(|path| *path += &format!(":{}", bin_directory.display()));
    }
    environment.retain(|name, _| !SHARED_DIRECTORY_VARIABLES.contains(&&*name.to_uppercase()));
    let [private_home, temporary_directory] =
        [private_home, temporary_directory].map(Path::to_string_lossy);
    set_variables(environment, [("HOME", &*private_home)]);
    set_variables(
        environment,
        ["TMPDIR", "TEMP", "TMP"].map(|name| (name, &*temporary_directory)),
    );
}

pub fn configure_network(environment: &mut Environment, network: Network) {
    match network {
        Network::Open => {}
        Network::None => set_variables(environment, OFFLINE_VARIABLES),
        Network::Proxy(port) => {
            let url = format!("http://127.0.0.1:{port}");
            environment.retain(|name, _| !name.to_uppercase().ends_with("_PROXY"));
            let names = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];
            set_variables(environment, names.map(|name| (name, &*url)));
            set_variables(environment, [("NODE_USE_ENV_PROXY", "1")]);
        }
    }
}

pub fn list_readable_paths(environment: &Environment) -> Vec<PathBuf> {
    let lists = environment
        .iter()
        .filter(|(name, _)| *name != "PATH" && is_read_only_variable(name));
    let paths = lists.flat_map(|(_, list)| std::env::split_paths(list));
    paths.filter(|path| path.is_absolute()).collect()
}

/// Returns the sockets of the X11 or Wayland display, which a visible browser needs.
pub fn list_display_sockets(environment: &Environment) -> Vec<PathBuf> {
    let x11 = environment
        .get("DISPLAY")
        .map(|_| PathBuf::from("/tmp/.X11-unix"));
    let wayland = environment
        .get("XDG_RUNTIME_DIR")
        .zip(environment.get("WAYLAND_DISPLAY"));
    x11.into_iter()
        .chain(wayland.map(|(directory, name)| Path::new(directory).join(name)))
        .collect()
}

/// Returns the file that `exec` finds for `command`.
pub fn find_executable(command: &str, environment: &Environment) -> Option<PathBuf> {
    if command.contains('/') {
        return Some(command.into());
    }
    find_in_path(command, environment.get("PATH")?)
}
