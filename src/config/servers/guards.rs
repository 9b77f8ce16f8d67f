//! Guards: the config keys with which MCP hosts disable servers and tools.
//!
//! Invariant: a guard is either enforced or an error. Other unknown keys are ignored as settings of
//! other hosts, but ignoring a guard would expose tools that the user has denied.

use super::approval::{APPROVAL_KEYS, ApprovalRules};
use super::filter;
use super::filter::{ALLOW_KEYS, DENY_KEYS, SharedRules};
use super::glob;
use super::section::Section;
use crate::config::spelling::{compute_edit_distance, normalize_key};
use crate::util::error::{Error, Result};

use crate::codec::json::Raw;

pub const ENABLE_KEYS: &[&str] = &["isActive", "active", "enabled", "enable", "isEnabled"];
pub const DISABLE_KEYS: &[&str] = &["disabled", "disable", "isDisabled"];

/// Top-level server lists of Claude Code and of older Gemini CLI versions.
const ALLOWED_SERVER_KEYS: &[&str] = &["allowedMcpServers", "allowMcpServers"];
const DENIED_SERVER_KEYS: &[&str] = &[
    "disabledMcpServers",
    "disabledMcpjsonServers",
    "deniedMcpServers",
    "excludeMcpServers",
];

/// Ignoring a misspelling of these keys would grant more access than intended.
const RESTRICTIVE_KEYS: &[&str] = &[
    "askFirst",
    "readOnly",
    "perUser",
    "pinTools",
    "sandbox",
    "sandboxEnabled",
];

const DENY_KEYWORDS: [&str; 10] = [
    "deny",
    "denied",
    "disallow",
    "block",
    "exclude",
    "disable",
    "forbid",
    "blacklist",
    "hidden",
    "hide",
];

/// These keywords indicate a guard only if the value is an array or object, which excludes
/// `toolTimeout` and `includeStderr`.
const LIST_KEYWORDS: [&str; 6] = [
    "tool",
    "allow",
    "whitelist",
    "include",
    "filter",
    "permission",
];

/// The top-level rules that apply to all servers.
#[derive(Default)]
pub struct FileGuards {
    /// A server must match every list.
    allowed_servers: Vec<Vec<String>>,
    denied_servers: Vec<String>,
    pub rules: SharedRules,
    pub approval_rules: ApprovalRules,
}

impl FileGuards {
    pub fn from_sections(root: &Section, project: &Section) -> Result<FileGuards> {
        if root.has_key(&["allowTools"]) {
            return Err(Error::invalid(
                "`allowTools` is only valid in a server or model entry",
            ));
        }
        for (key, _) in root.object.iter_members() {
            let guards = [DENY_KEYS, DENIED_SERVER_KEYS, RESTRICTIVE_KEYS].concat();
            if !is_known_key(&key, &guards)
                && is_misspelling(&key, &guards)
                && !is_known_key(&key, ALLOW_KEYS)
            {
                return Err(build_unknown_guard_error(&key));
            }
        }
        let mut guards = FileGuards {
            approval_rules: ApprovalRules::from_section(root)?,
            ..FileGuards::default()
        };
        for scope in [root, project] {
            guards
                .allowed_servers
                .extend(parse_server_lists(scope, ALLOWED_SERVER_KEYS)?);
            guards
                .denied_servers
                .extend(parse_server_lists(scope, DENIED_SERVER_KEYS)?.concat());
            guards
                .rules
                .deny
                .extend(filter::parse_pattern_lists(scope, DENY_KEYS)?.concat());
        }
        // Gemini CLI's format.
        let mcp = root.get_subsection(&["mcp"])?;
        guards
            .allowed_servers
            .extend(mcp.get_all_lists(&["allowed"])?);
        guards
            .denied_servers
            .extend(mcp.get_all_lists(&["excluded"])?.concat());
        guards
            .rules
            .deny
            .extend(iter_strings(root.get(&["tools"]).get("exclude")));
        guards.apply_claude_code_permissions(root.get(&["permissions"]));
        guards.apply_opencode_toggles(root);
        Ok(guards)
    }

    pub fn allows_server(&self, key: &str) -> bool {
        let is_listed = |list: &Vec<String>| list.iter().any(|pattern| glob::matches(pattern, key));
        self.allowed_servers.iter().all(is_listed)
            && !self
                .denied_servers
                .iter()
                .any(|pattern| glob::matches_loosely(pattern, key))
    }

    /// Applies only `mcp__` rules. Rules for Claude Code's built-in tools, such as `Read`, are
    /// ignored.
    fn apply_claude_code_permissions(&mut self, permissions: Raw) {
        let rules =
            |key| iter_strings(permissions.get(key)).filter(|rule| rule.starts_with("mcp__"));
        self.rules.deny.extend(rules("deny"));
        self.approval_rules.ask_first.0.extend(rules("ask"));
        self.approval_rules.auto_approve.0.extend(rules("allow"));
    }

    fn apply_opencode_toggles(&mut self, root: &Section) {
        for (pattern, value) in root.get(&["tools"]).iter_members() {
            if let Some(is_enabled) = value.as_bool() {
                self.rules.toggles.push((pattern.into(), is_enabled));
            }
        }
        for (pattern, value) in root.get(&["permission"]).iter_members() {
            if value.is_string() {
                self.rules
                    .toggles
                    .push((pattern.into(), !value.equals_str("deny")));
            }
        }
    }
}

pub fn is_active(entry: &Section) -> Result<bool> {
    // Zed lists extensions among its servers, as entries with only `settings`.
    let mut is_active = !entry.has_key(&["settings"]) || entry.has_key(&["command", "url"]);
    for (keys, active_value) in [(ENABLE_KEYS, true), (DISABLE_KEYS, false)] {
        for key in keys {
            is_active &= !entry.get_booleans(key)?.contains(&!active_value);
        }
    }
    Ok(is_active)
}

/// Returns an error if `entry` has an unknown key that resembles a guard.
pub fn check_for_unknown_guards(entry: &Section) -> Result<()> {
    let guards = [
        ALLOW_KEYS,
        DENY_KEYS,
        ENABLE_KEYS,
        DISABLE_KEYS,
        RESTRICTIVE_KEYS,
    ]
    .concat();
    for (key, value) in entry.object.iter_members() {
        if value.is_null()
            || is_known_key(&key, &guards)
            || is_known_key(&key, APPROVAL_KEYS)
            || key.starts_with(['_', '/'])
        {
            continue;
        }
        let name = normalize_key(&key);
        let has_any = |keywords: &[&str]| keywords.iter().any(|keyword| name.contains(keyword));
        let is_list = value.is_array() || value.is_object();
        let denies_nothing = value.is_false() || (is_list && value.iter_tokens().count() == 2);
        let resembles_guard = if has_any(&DENY_KEYWORDS) {
            !denies_nothing
        } else {
            has_any(&LIST_KEYWORDS) && is_list
        };
        if resembles_guard || is_misspelling(&key, &guards) {
            return Err(build_unknown_guard_error(&key));
        }
    }
    Ok(())
}

fn build_unknown_guard_error(key: &str) -> Error {
    Error::invalid(format!(
        "{key:?} is not a known key, and ignoring it might expose denied tools"
    ))
    .with_hint("use `allowTools`, `denyTools`, `askFirst`, `readOnly` or `disabled`, or remove it")
}

/// Parses the server lists under `keys`. An item may be `{"serverName": …}`, as in Claude Code.
fn parse_server_lists(scope: &Section, keys: &[&str]) -> Result<Vec<Vec<String>>> {
    let mut lists = Vec::new();
    for (key, list) in scope
        .object
        .iter_members()
        .filter(|(key, list)| is_known_key(key, keys) && !list.is_null())
    {
        let names = list.to_item_list().into_iter().map(|item| {
            item.get("serverName")
                .or(item)
                .as_string()
                .map(String::from)
        });
        let names: Option<_> = names.collect();
        lists.push(
            names.ok_or_else(|| {
                Error::invalid("expected a list of server names").with_context(key)
            })?,
        );
    }
    Ok(lists)
}

fn iter_strings(list: Raw<'_>) -> impl Iterator<Item = String> {
    list.iter_items()
        .filter_map(Raw::as_string)
        .map(String::from)
}

pub fn is_known_key(key: &str, known_keys: &[&str]) -> bool {
    known_keys
        .iter()
        .any(|known_key| normalize_key(known_key) == normalize_key(key))
}

/// Ignores known keys under 7 characters, which are too short to match by edit distance.
fn is_misspelling(key: &str, known_keys: &[&str]) -> bool {
    let key = normalize_key(key);
    let mut normalized = known_keys.iter().map(|known| normalize_key(known));
    normalized.any(|known| known.len() >= 7 && compute_edit_distance(&key, &known, 2).is_some())
}
