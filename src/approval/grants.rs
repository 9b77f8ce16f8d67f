//! What the user's replies to earlier approval requests mean for later calls.

use crate::codec::json::{Json, Raw};
use crate::object;
use crate::tool::{Agreement, CatalogEntry};

/// Stands for every tool of a server. No tool has this name in a catalog.
const ANY_TOOL: &str = "*";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ToolKey {
    /// The name in the catalog.
    pub name: String,
    pub server: Option<String>,
    /// Of the definition for which the user was asked.
    pub digest: Option<String>,
}

#[derive(Default)]
pub struct Grants {
    pub(super) granted: Vec<ToolKey>,
    pub(super) declined: Vec<ToolKey>,
}

impl ToolKey {
    pub fn refers_to(&self, entry: &CatalogEntry) -> bool {
        self.name == entry.name && self.server == entry.server
    }

    pub fn serialize_list(tools: &[ToolKey]) -> Json<'static> {
        Json::from_items(
            tools.iter().map(
                |tool| object! {"name": tool.name, "server": tool.server, "digest": tool.digest},
            ),
        )
    }

    pub fn parse_list(json: Raw) -> Vec<ToolKey> {
        let parse_tool = |tool: Raw| {
            let [name, server, digest] = tool
                .get_fields(["name", "server", "digest"])
                .map(|value| value.as_string().map(String::from));
            ToolKey {
                name: name.unwrap_or_default(),
                server,
                digest,
            }
        };
        json.iter_items().map(parse_tool).collect()
    }
}

/// Returns what `agreement` allows for the rest of the conversation, in a request for `tools`.
pub fn list_granted_tools(tools: &[ToolKey], agreement: Agreement) -> Vec<ToolKey> {
    let to_wildcard = |tool: &ToolKey| {
        Some(ToolKey {
            name: ANY_TOOL.into(),
            server: Some(tool.server.clone()?),
            digest: None,
        })
    };
    match agreement {
        Agreement::Once => Vec::new(),
        Agreement::Always => tools.to_vec(),
        Agreement::All => tools
            .iter()
            .filter_map(to_wildcard)
            .chain(tools.iter().cloned())
            .collect(),
    }
}

impl Grants {
    /// A grant ends when the tool's definition changes. `all` does not override `askFirst`.
    pub fn is_granted(&self, entry: &CatalogEntry) -> bool {
        self.granted.iter().any(|tool| match &tool.digest {
            Some(digest) => tool.refers_to(entry) && digest == entry.spec.get_digest(),
            None if entry.policy.has_changed => false,
            None if tool.name == ANY_TOOL => {
                tool.server == entry.server && !entry.policy.is_ask_first()
            }
            None => tool.refers_to(entry),
        })
    }

    /// Returns true if the latest request that listed the tool was not approved. A read was listed
    /// only for its arguments or its position.
    pub fn is_declined(&self, entry: &CatalogEntry) -> bool {
        !entry.policy.is_read_only() && self.declined.iter().any(|tool| tool.refers_to(entry))
    }

    pub(super) fn record_decision(&mut self, listed: &[ToolKey], decision: Option<Agreement>) {
        self.declined
            .retain(|tool| !listed.iter().any(|other| other.name == tool.name));
        if decision.is_none() {
            self.declined.extend_from_slice(listed);
        }
    }
}
