//! Parses the config file: finds the server entries in each MCP host's format, and selects the
//! active ones.

use super::approval::ApprovalRules;
use super::filter::ToolFilter;
use super::guards::{FileGuards, check_for_unknown_guards, is_active};
use super::keys::{NamedKey, OWNER_KEY_NAME, parse_keys};
use super::models::NamedModel;
use super::near_misses;
use super::per_user::PerUser;
use super::sandbox::SandboxConfig;
use super::scope::ServerNames;
use super::section::Section;
use super::transport::{TransportConfig, parse_timeout};
use crate::codec::json::Raw;
use crate::config::jsonc;
use crate::config::settings::ModelSettings;
use crate::config::spelling::normalize_key;
use crate::config::values;
use crate::config::vars::Vars;
use crate::util::error::{Error, Result};
use std::borrow::Cow;
use std::time::Duration;

const PER_USER_IDLE_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Config {
    /// The active servers.
    pub servers: Vec<ServerEntry>,
    pub models: Vec<NamedModel>,
    pub keys: Vec<NamedKey>,
    /// The top-level approval rules, which apply to all tools.
    pub approval_rules: ApprovalRules,
    /// One message for each misspelled setting or key.
    pub warnings: Vec<String>,
}

pub struct ServerEntry {
    pub config: ServerConfig,
    pub filter: ToolFilter,
    pub approval_rules: ApprovalRules,
    pub pins_tools: bool,
}

#[derive(Clone, PartialEq)]
pub struct ServerConfig {
    /// The entry's key in the file. It identifies the server, and prefixes colliding tool names.
    pub key: String,
    /// The name shown in `/status` and the log.
    pub display_name: String,
    /// An error in an entry fails only that server.
    pub transport: Result<TransportConfig>,
    /// If set, `transport` is the config for the owner key.
    pub per_user: Option<PerUser>,
    /// The entry's `timeout`, which can extend `TOOL_TIMEOUT`.
    pub timeout: Option<Duration>,
    /// The server is stopped after being idle for this duration.
    pub idle_timeout: Option<Duration>,
}

/// A server's key and its unparsed JSON object.
type RawEntry<'a> = (Cow<'a, str>, Raw<'a>);

impl Config {
    pub fn parse(text: &str, vars: &Vars, default_model: &ModelSettings) -> Result<Config> {
        let json = jsonc::parse(text)?;
        let root = Section::new(json.as_raw(), vars)?;
        let guards = FileGuards::from_sections(&root, &get_project_section(&root))?;

        let mut config = Config {
            approval_rules: guards.approval_rules.clone(),
            warnings: [
                vars.find_near_misses(text),
                near_misses::check_top_level(root.object),
            ]
            .concat(),
            ..Config::default()
        };
        let mut all_names = Vec::<ServerNames>::new();
        let mut entries = find_server_entries(&root)?;
        // Project-level servers override top-level servers with the same key.
        let project = get_project_section(&root).object.get("mcpServers");
        entries.retain(|(key, _)| project.get(key).is_null());
        entries.extend(project.iter_members());
        for (key, object) in entries {
            if is_comment(&key, object) {
                continue;
            }
            let entry = Section::new(object, vars)
                .map_err(|error| error.with_context(format!("server {key:?}")))?;
            if all_names.iter().any(|other| other.key == key) {
                return Err(Error::invalid(format!("duplicate server name {key:?}"))
                    .with_hint("rename one entry"));
            }
            let display_name = entry.get_string(&["name"]).ok().flatten();
            let names = ServerNames {
                display_name: display_name.unwrap_or_else(|| key.to_string()),
                key: key.into(),
            };
            // An invalid boolean is treated as active, so that its error is reported.
            if is_active(&entry) != Ok(false) && guards.allows_server(&names.key) {
                config
                    .warnings
                    .extend(near_misses::check_server(&names.key, object));
                config
                    .servers
                    .push(ServerEntry::from_section(&names, &entry, &root, &guards));
            }
            all_names.push(names);
        }

        // Other MCP hosts use `models` for an array, which has no members and is ignored.
        for (name, object) in root.get(&["models"]).iter_members() {
            let model = Section::new(object, vars)
                .and_then(|entry| {
                    NamedModel::from_section(&name, &entry, &all_names, default_model)
                })
                .map_err(|error| error.with_context(format!("model {name:?}")))?;
            config.models.push(model);
        }
        config.keys = parse_keys(&root.get_subsection(&["keys"])?, &all_names, &config.models)?;
        Ok(config)
    }
}

impl ServerEntry {
    fn from_section(
        names: &ServerNames,
        entry: &Section,
        root: &Section,
        guards: &FileGuards,
    ) -> ServerEntry {
        let mut server = ServerEntry {
            config: ServerConfig {
                key: names.key.clone(),
                display_name: names.display_name.clone(),
                transport: Err(Error::invalid("the entry has not been parsed")),
                per_user: None,
                timeout: None,
                idle_timeout: None,
            },
            filter: ToolFilter::default(),
            approval_rules: ApprovalRules::default(),
            pins_tools: false,
        };
        server.config.transport = server.parse_rules_and_transport(entry, root);
        server.filter.shared = guards.rules.clone();
        server
    }

    fn parse_rules_and_transport(
        &mut self,
        entry: &Section,
        root: &Section,
    ) -> Result<TransportConfig> {
        is_active(entry)?;
        check_for_unknown_guards(entry)?;
        self.filter = ToolFilter::from_section(entry)?;
        self.approval_rules = ApprovalRules::from_section(entry)?;
        self.pins_tools = entry.get_booleans("pinTools")?.contains(&true);
        let config = &mut self.config;
        config.idle_timeout = entry.parse(&["idleTimeout"], values::parse_seconds)?;
        config.timeout = parse_timeout(entry)?;
        config.per_user = PerUser::from_section(entry, root)?;
        let Some(per_user) = &config.per_user else {
            return TransportConfig::from_section(entry, SandboxConfig::parse(entry, root)?);
        };
        config.idle_timeout.get_or_insert(PER_USER_IDLE_TIMEOUT);
        per_user.build_transport_config(OWNER_KEY_NAME)
    }
}

/// Returns Claude Code's `projects` entry for the working directory, or an empty section.
fn get_project_section<'a>(root: &Section<'a>) -> Section<'a> {
    let directory = std::env::current_dir().unwrap_or_default();
    let project = root.get(&["projects"]).get(&directory.to_string_lossy());
    Section {
        object: if project.is_object() {
            project
        } else {
            Raw::EMPTY_OBJECT
        },
        vars: root.vars,
    }
}

/// Returns the server entries under any MCP host's top-level key. Without such a key, `root` itself
/// is the server map.
fn find_server_entries<'a>(root: &Section<'a>) -> Result<Vec<RawEntry<'a>>> {
    let mut has_servers_key = false;
    let mut entries = Vec::new();
    // If a top-level server key exists, a sibling object with `command` is an unrelated setting.
    let mut bare_entries = Vec::new();
    let mut misspelled_key = None;
    for (key, value) in root.object.iter_members() {
        let as_section = || {
            Section::new(value.or(Raw::EMPTY_OBJECT), root.vars)
                .map_err(|error| error.with_context(&key))
        };
        match normalize_key(&key).as_str() {
            "mcpservers" | "servers" | "contextservers" => {
                entries.extend(as_section()?.object.iter_members());
            }
            // Used by opencode, and by VS Code in `settings.json`.
            "mcp" => entries.extend(find_server_entries(&as_section()?)?),
            "projects" => {}
            _ => {
                check_for_misplaced_key(&key, value)?;
                if is_server_entry(value) {
                    bare_entries.push((key, value));
                } else if is_misspelled_servers_key(&key, value) {
                    misspelled_key = Some(key);
                }
                continue;
            }
        }
        has_servers_key = true;
    }
    if let Some(key) = misspelled_key.filter(|_| entries.is_empty()) {
        return Err(
            Error::invalid(format!("{key:?} contains servers, but is not a known key"))
                .with_hint("rename it to \"mcpServers\""),
        );
    }
    Ok(if has_servers_key {
        entries
    } else {
        bare_entries
    })
}

fn is_misspelled_servers_key(key: &str, value: Raw) -> bool {
    let is_similar = ["mcp", "mpc", "serv"]
        .iter()
        .any(|part| normalize_key(key).contains(part));
    is_similar
        && value
            .iter_members()
            .any(|(_, member)| is_server_entry(member))
}

/// Rejects keys that are clearly misplaced or misnamed. Other unknown keys are ignored as settings
/// of other MCP hosts.
fn check_for_misplaced_key(key: &str, value: Raw) -> Result<()> {
    let any_member = |test: fn(Raw) -> bool| value.iter_members().any(|(_, member)| test(member));
    match normalize_key(key).as_str() {
        "model" if any_member(|member| !member.get("servers").is_null()) => Err(Error::invalid(
            r#""model" is not a known key; rename it to "models""#,
        )),
        "key" | "apikeys" if any_member(|member| !member.get("key").is_null()) => {
            Err(Error::invalid(format!(
                r#"{key:?} is not a known key; rename it to "keys""#
            )))
        }
        "command" | "url" if value.is_string() => Err(Error::invalid(
            "the top-level object is an unnamed server entry",
        )
        .with_hint(r#"wrap it as {"mcpServers": {"name": …}}"#)),
        name if name.starts_with("mcp")
            && !is_server_entry(value)
            && any_member(is_server_entry) =>
        {
            Err(Error::invalid(format!(
                r#"{key:?} is not a known key; rename it to "mcpServers""#
            )))
        }
        _ => Ok(()),
    }
}

/// Returns true for a pseudo-comment such as `"_comment": "…"`.
fn is_comment(key: &str, value: Raw) -> bool {
    !value.is_object()
        && (key.starts_with(['_', '/', '#', '$']) || normalize_key(key).starts_with("comment"))
}

pub(super) fn is_server_entry(value: Raw) -> bool {
    let transport_fields = value.get_fields(["command", "url", "serverUrl", "httpUrl"]);
    transport_fields.iter().any(|field| !field.is_null())
}
