//! `allowTools` and `denyTools`: which tools a server or a named model exposes.
//!
//! A tool's catalog name changes when another server defines the same name. A rule therefore
//! matches every possible name of a tool, whether or not there is currently a collision.

use super::glob;
use super::section::Section;
use crate::util::error::Result;

pub const ALLOW_KEYS: &[&str] = &[
    "allowTools",
    "allowTool",
    "allow",
    "allowedTools",
    "includeTools",
    "enabledTools",
    "tools",
];
pub const DENY_KEYS: &[&str] = &[
    "denyTools",
    "denyTool",
    "deny",
    "deniedTools",
    "disallowedTools",
    "excludeTools",
    "excludedTools",
    "disabledTools",
    "blockedTools",
];

/// The names by which a rule can reference a tool.
#[derive(Clone, Copy)]
pub struct ToolRef<'a> {
    /// The server's key and display name.
    pub servers: [&'a str; 2],
    /// The tool name as the server declares it.
    pub name: &'a str,
}

/// Lists of glob patterns. `deny` takes precedence over `allow`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ToolFilter {
    /// A tool must match every list.
    allow: Vec<Vec<String>>,
    deny: Vec<String>,
    /// File-level rules in other MCP hosts' formats. They apply to every server, so an unmatched
    /// pattern is not reported.
    pub(super) shared: SharedRules,
    /// True if the filter covers several servers, in which case `prod*` can match a server name.
    pub(super) spans_servers: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct SharedRules {
    pub deny: Vec<String>,
    /// opencode's boolean rules for `server_tool` names. The last match takes precedence.
    pub toggles: Vec<(String, bool)>,
}

impl ToolFilter {
    /// Applies every alias and every duplicate key, because ignoring one would expose more tools
    /// than intended.
    pub(super) fn from_section(section: &Section) -> Result<ToolFilter> {
        Ok(ToolFilter {
            allow: parse_pattern_lists(section, ALLOW_KEYS)?,
            deny: parse_pattern_lists(section, DENY_KEYS)?.concat(),
            ..ToolFilter::default()
        })
    }

    pub fn allows_tool(&self, tool: ToolRef) -> bool {
        let is_listed = |list: &Vec<String>| {
            list.iter()
                .any(|pattern| matches_tool(pattern, tool, glob::matches))
        };
        self.allow.iter().all(is_listed) && !self.denies_tool(tool)
    }

    /// Returns true if a deny pattern matches the catalog name `name`, which may be truncated.
    pub fn denies_name(&self, name: &str) -> bool {
        self.deny
            .iter()
            .any(|pattern| glob::matches_loosely(pattern, name))
    }

    /// Returns the patterns that match none of `tools`, which usually indicates a typo.
    pub fn find_unmatched_patterns(&self, tools: &[ToolRef]) -> Vec<String> {
        let patterns = self.allow.iter().flatten().chain(&self.deny);
        let is_used = |pattern: &String| tools.iter().any(|tool| self.is_denied_by(pattern, *tool));
        patterns
            .filter(|pattern| !is_used(pattern))
            .cloned()
            .collect()
    }

    fn denies_tool(&self, tool: ToolRef) -> bool {
        let qualified_name = format!("{}_{}", tool.servers[0], tool.name);
        let mut switches = self.shared.toggles.iter();
        let switch = switches.rfind(|(pattern, _)| glob::matches_loosely(pattern, &qualified_name));
        let mut patterns = self.deny.iter().chain(&self.shared.deny);
        switch.is_some_and(|(_, is_enabled)| !is_enabled)
            || patterns.any(|pattern| self.is_denied_by(pattern, tool))
    }

    fn is_denied_by(&self, pattern: &str, tool: ToolRef) -> bool {
        matches_tool_loosely(pattern, tool)
            || (self.spans_servers && matches_server_prefix(pattern, tool))
    }
}

/// Matches `pattern` ignoring case and punctuation, so that a typo does not expose a tool.
pub fn matches_tool_loosely(pattern: &str, tool: ToolRef) -> bool {
    let matches_server = |server: &&str| glob::equals_loosely(pattern, &format!("mcp__{server}"));
    matches_tool(pattern, tool, glob::matches_loosely) || tool.servers.iter().any(matches_server)
}

/// Matches `server__tool` and Claude Code's `mcp__server__tool` only if `pattern` contains `__`.
/// Otherwise `*file*` would match every tool of a server named `filesystem`.
fn matches_tool(pattern: &str, tool: ToolRef, matches: fn(&str, &str) -> bool) -> bool {
    let qualified_pattern = pattern.strip_prefix("mcp__").unwrap_or(pattern);
    let matches_qualified_name = |server: &&str| {
        let name = format!("{server}__{}", tool.name);
        matches(qualified_pattern, &name) || matches(pattern, &name)
    };
    matches(pattern, tool.name)
        || (pattern.contains("__") && tool.servers.iter().any(matches_qualified_name))
}

/// Returns true if `pattern` is the server name of `tool` followed by `*`, such as `prod*`.
pub fn matches_server_prefix(pattern: &str, tool: ToolRef) -> bool {
    let Some(prefix) = pattern.strip_suffix('*') else {
        return false;
    };
    let prefix = prefix.trim_end_matches('_');
    tool.servers
        .iter()
        .any(|server| glob::equals_loosely(prefix, server))
}

/// Returns one pattern list per occurrence of `keys`. A string may contain comma-separated
/// patterns.
pub fn parse_pattern_lists(section: &Section, keys: &[&str]) -> Result<Vec<Vec<String>>> {
    let mut lists = Vec::new();
    for strings in section.get_all_lists(keys)? {
        let patterns = strings.iter().flat_map(|string| string.split(','));
        lists.push(patterns.map(|pattern| pattern.trim().into()).collect());
    }
    Ok(lists)
}

#[test]
fn deny_pattern_matches_every_tool_alias() {
    let tool = ToolRef {
        servers: ["prod.db", "Production"],
        name: "drop_table",
    };
    let is_denied = |pattern: &str| {
        let filter = ToolFilter {
            deny: vec![pattern.into()],
            spans_servers: true,
            ..ToolFilter::default()
        };
        !filter.allows_tool(tool)
    };
    for pattern in [
        "DROP_*",
        "prod_db__*",
        "production__drop_table",
        "mcp__prod.db",
        "mcp__*",
        "*__drop*",
        "prod_db*",
    ] {
        assert!(is_denied(pattern), "{pattern}");
    }
    for pattern in ["*prod*", "prod*", "test__*", "mcp__prod", "drop"] {
        assert!(!is_denied(pattern), "{pattern}");
    }
}
