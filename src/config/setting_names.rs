//! The table of settings: names, defaults and `--help` text.

pub(super) const DEFAULT_CONFIG_FILE: &str = "servers_config.json";

pub struct Setting {
    pub name: &'static str,
    /// Empty if the setting has no default.
    pub default: &'static str,
    /// The description in `--help`.
    pub help: &'static str,
}

const fn define_setting(name: &'static str, default: &'static str, help: &'static str) -> Setting {
    Setting {
        name,
        default,
        help,
    }
}

/// Each setting is also a flag: `API_PORT` is `--api-port`.
#[rustfmt::skip]
pub const SETTINGS: &[Setting] = &[
    define_setting("API_HOST", "127.0.0.1", "the address to listen on"),
    define_setting("API_PORT", "55545", "the port to listen on; 0 selects a free port"),
    define_setting("API_KEY", "", "the API key for clients, or none; generated if unset"),
    define_setting("TLS_CERT_FILE", "", "a PEM certificate chain, to serve HTTPS"),
    define_setting("TLS_KEY_FILE", "", "the PEM private key of TLS_CERT_FILE"),
    define_setting("REQUEST_MODEL_ID", "Seraphina", "the model name exposed to clients"),
    define_setting("MODEL_API_BASE", "http://127.0.0.1:11434", "the model server's URL"),
    define_setting("MODEL_API_KEY", "", "the model server's API key"),
    define_setting("MODEL", "", "the model to use; by default, the first with tool support"),
    define_setting("MODEL_CONTEXT", "", "the context length in tokens"),
    define_setting("MODEL_VISION", "", "whether the model supports image input: yes or no"),
    define_setting("MODEL_TIMEOUT", "600", "the idle timeout of a model response, in seconds"),
    define_setting("EMBEDDING_MODEL", "", "the tool search model, or none; default: from Ollama"),
    define_setting("HEARTBEAT", "10", "the keep-alive interval of a stream, in seconds"),
    define_setting("MAX_CHATS", "1024", "the maximum number of concurrent chat requests"),
    define_setting("MEMORY_LIMIT", "", "the limit in megabytes; by default, the system limit"),
    define_setting("CONFIG_FILE", DEFAULT_CONFIG_FILE, "the file of MCP servers and named models"),
    define_setting("TOOL_MODE", "auto", "the tool calling mode: native, prompt or auto"),
    define_setting("TOOL_TOKENS", "auto", "the maximum prompt tokens of tool definitions"),
    define_setting("TOOL_APPROVAL", "auto", "the tool approval mode: auto, strict or off"),
    define_setting("MAX_TOOL_ROUNDS", "16", "the maximum number of tool call rounds per request"),
    define_setting("TOOL_TIMEOUT", "120", "the timeout of an MCP tool call, in seconds"),
    define_setting("TOOL_TRACE", "on", "show each tool call in a stream's reasoning"),
    define_setting("TOOL_PICTURES", "on", "include the latest tool result images in the response"),
    define_setting("TOOL_MEMORY", "on", "restore tool calls and results in later turns"),
    define_setting("VISION_API_BASE_URL", "", "the vision server's URL"),
    define_setting("VISION_API_KEY", "", "the vision server's API key"),
    define_setting("VISION_API_MODEL", "", "by default gpt-4.1-mini, or on Ollama a vision model"),
    define_setting("VISION_API_MAX_TOKENS", "1024", "the maximum output tokens of the see tool"),
    define_setting("VISION_ALLOW_PATHS", "", "directories (a:b) that see may read for clients"),
    define_setting("VISION_ALLOW_HOSTS", "", "hosts (a,b) that see may fetch from for clients"),
    define_setting("DATA_DIR", "", "the directory for the generated key, dependencies and state"),
    define_setting("STATE_URL", "", "where conversations are stored: memory, a file or redis://"),
    define_setting("STATE_RETENTION_DAYS", "30", "how long a record is stored after its last use"),
    define_setting("STATE_LIMIT", "512", "the size limit of the stored state, in megabytes"),
    define_setting("ACTIVITY_FILE", "", "a file to which the activity record is appended"),
    define_setting("SANDBOX", "auto", "the confinement of servers: auto, required or off"),
    define_setting("OFFLINE", "off", "install nothing, and connect only to configured hosts"),
    define_setting("LOG_LEVEL", "info", "error, warn, info or debug"),
    define_setting("SSL_CERT_FILE", "", "a PEM file with extra root certificates"),
    define_setting("HTTP_PROXY", "", "the proxy for http URLs"),
    define_setting("HTTPS_PROXY", "", "the proxy for https URLs"),
    define_setting("ALL_PROXY", "", "the proxy for http and https URLs"),
    define_setting("NO_PROXY", "", "hosts, domains and networks (a,b) that bypass the proxy"),
];

/// The settings that a reload does not apply.
#[rustfmt::skip]
pub const RESTART_REQUIRED_SETTINGS: [&str; 18] = [
    "API_HOST", "API_PORT", "HEARTBEAT", "MAX_CHATS", "MEMORY_LIMIT", "CONFIG_FILE", "DATA_DIR",
    "ACTIVITY_FILE", "SSL_CERT_FILE", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY",
    "STATE_URL", "STATE_RETENTION_DAYS", "STATE_LIMIT", "TLS_CERT_FILE", "TLS_KEY_FILE",
];

#[test]
fn docs_match_setting_names_and_defaults() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/configuration.md");
    let manual = std::fs::read_to_string(path).unwrap();
    let section = manual
        .split("\n## ")
        .find(|section| section.starts_with("Reference"))
        .unwrap();
    let mut documented = Vec::new();
    for row in section.lines().filter(|line| line.starts_with("| `")) {
        let mut cells = row
            .split('|')
            .skip(1)
            .map(|cell| cell.trim().trim_matches('`'));
        documented.push((cells.next().unwrap(), cells.next().unwrap()));
    }
    let actual: Vec<_> = SETTINGS
        .iter()
        .map(|setting| (setting.name, setting.default))
        .collect();
    assert_eq!(documented, actual);
}
