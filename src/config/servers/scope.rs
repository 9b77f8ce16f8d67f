//! The tools and approval rules of a named model or an API key.

use super::approval::{APPROVAL_KEYS, ApprovalRules};
use super::filter::{ToolFilter, ToolRef};
use super::section::Section;
use crate::config::spelling::normalize_key;
use crate::util::error::{Error, Result};

/// The name under which `servers` lists the built-in vision tool.
pub const VISION_SERVER: &str = "see";

const SCOPE_KEYS: [&str; 3] = ["servers", "allowTools", "denyTools"];

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Scope {
    /// The keys of the accessible servers. `None` means all servers.
    pub servers: Option<Vec<String>>,
    pub filter: ToolFilter,
    pub approval_rules: ApprovalRules,
}

/// The two names by which `servers` can reference an active or inactive server.
pub struct ServerNames {
    pub key: String,
    pub display_name: String,
}

impl Scope {
    /// Parses the scope in `entry`. `extra_keys` lists the other keys that `entry` may contain.
    pub(super) fn from_section(
        entry: &Section,
        extra_keys: &[&str],
        servers: &[ServerNames],
    ) -> Result<Scope> {
        check_keys(entry, &[extra_keys, &SCOPE_KEYS, APPROVAL_KEYS].concat())?;
        let mut scope = Scope {
            servers: None,
            filter: ToolFilter::from_section(entry)?,
            approval_rules: ApprovalRules::from_section(entry)?,
        };
        scope.filter.spans_servers = true;
        if let Some(names) = entry.get_strings(&["servers"])? {
            let keys = names.iter().map(|name| resolve_server_key(name, servers));
            scope.servers = Some(keys.collect::<Result<_>>()?);
        }
        Ok(scope)
    }

    pub fn has_tool(&self, tool: ToolRef) -> bool {
        self.has_server(tool.servers[0]) && self.filter.allows_tool(tool)
    }

    pub fn has_server(&self, key: &str) -> bool {
        let mut lists = self.servers.iter();
        lists.all(|keys| keys.iter().any(|listed| listed == key))
    }
}

/// Rejects keys outside `known_keys`, because ignoring a misspelled filter would expose more tools
/// than intended.
pub(super) fn check_keys(entry: &Section, known_keys: &[&str]) -> Result<()> {
    for (key, _) in entry.object.iter_members() {
        if !known_keys
            .iter()
            .any(|known| normalize_key(known) == normalize_key(&key))
        {
            return Err(Error::invalid(format!("{key:?} is not a known key"))
                .with_hint(format!("valid keys are {}", known_keys.join(", "))));
        }
    }
    Ok(())
}

fn resolve_server_key(name: &str, servers: &[ServerNames]) -> Result<String> {
    let by_key = servers.iter().find(|server| server.key == name);
    match by_key.or_else(|| servers.iter().find(|server| server.display_name == name)) {
        Some(server) => Ok(server.key.clone()),
        None if name == VISION_SERVER => Ok(name.into()),
        None => Err(Error::invalid(format!(
            "`servers` references the undefined server {name:?}"
        ))),
    }
}
