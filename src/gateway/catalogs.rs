//! Builds tool catalogs from the current status of the servers.

use super::pins::NewTools;
use super::pins::Pins;
use super::servers::ActiveServer;
use crate::config::servers::{Scope, ToolRef};
use crate::supervisor::{Phase, ServerStatus, resources};
use crate::telemetry::activity::ExcludedTools;
use crate::tool::names;
use crate::tool::names::{READ_RESOURCE, ToolId};
use crate::tool::{Catalog, CatalogEntry};
use std::collections::HashSet;
use std::sync::Arc;

/// Assigns catalog names to tools, and records the names that have collided between servers.
///
/// Those names keep their prefixes while one of the servers is down. Otherwise the unprefixed name
/// would resolve to the other server, and calls would be misrouted.
#[derive(Default)]
pub struct ToolNames {
    collided_names: HashSet<String>,
}

impl ToolNames {
    fn assign_names(&mut self, tools: &[ToolId], built_in: Option<&str>) -> Vec<String> {
        let reserved: Vec<_> = self
            .collided_names
            .iter()
            .map(String::as_str)
            .chain(built_in)
            .collect();
        let assigned = names::assign_names(tools, &reserved);
        self.collided_names
            .extend(names::find_collisions(tools).into_iter().map(String::from));
        assigned
    }
}

/// All tools, each with a name that is the same in every catalog.
pub struct ToolPool {
    servers: Vec<(ActiveServer, ServerStatus)>,
    entries: Vec<Arc<CatalogEntry>>,
}

impl ToolPool {
    pub fn new(
        servers: &[ActiveServer],
        see: Option<&Arc<CatalogEntry>>,
        names: &mut ToolNames,
        pins: &mut Pins,
    ) -> ToolPool {
        pins.retain_servers(&Vec::from_iter(
            servers
                .iter()
                .map(|server| &*server.handle.get_config().key),
        ));
        let servers: Vec<_> = servers
            .iter()
            .map(|server| {
                let status = server.handle.get_status();
                let new_tools = if server.pins_tools {
                    NewTools::Exclude
                } else {
                    NewTools::Pin
                };
                let changes =
                    pins.find_changes(&server.handle.get_config().key, &status.tools, new_tools);
                (
                    ActiveServer {
                        changes,
                        ..server.clone()
                    },
                    status,
                )
            })
            .collect();
        let mut tools = Vec::new();
        let mut ids = Vec::new();
        for (server, status) in &servers {
            for spec in server.list_allowed_tools(status) {
                tools.push((server, spec));
                ids.push(ToolId {
                    server: &server.handle.get_config().key,
                    name: &spec.name,
                });
            }
        }
        let names = names.assign_names(&ids, see.map(|entry| entry.name.as_str()));

        let mut entries = Vec::new();
        for ((server, spec), name) in tools.into_iter().zip(names) {
            let key = &server.handle.get_config().key;
            let entry = CatalogEntry::new(
                name,
                Some(key),
                spec.clone(),
                server.handle.create_tool(spec),
            );
            entries.push(entry.with_policy(server.get_policy(spec)));
        }
        entries.extend(see.cloned());
        ToolPool { servers, entries }
    }

    /// Returns the servers that are visible to the scope `key`.
    pub fn servers(&self, key: Option<&Scope>) -> Vec<ActiveServer> {
        let servers = self.servers.iter().map(|(server, _)| server.clone());
        servers
            .filter(|server| key.is_none_or(|key| key.has_server(&server.handle.get_config().key)))
            .collect()
    }

    pub fn has_starting_servers(&self) -> bool {
        self.servers
            .iter()
            .any(|(_, status)| status.phase == Phase::Starting)
    }

    pub fn build_catalog(&self, scopes: Scopes) -> Arc<Catalog> {
        let mut entries = Vec::new();
        let mut key_excluded_count = 0;
        let mut model_excluded = Vec::new();
        let mut read_only_excluded = Vec::new();
        for pooled in &self.entries {
            let tool = self.get_tool_ref(pooled);
            let entry = scopes.apply_approval_rules(pooled, tool);
            let is_in_scope =
                |scope: &Scope| scope.has_tool(tool) && !scope.filter.denies_name(&entry.name);
            if !scopes.key.is_none_or(is_in_scope) {
                key_excluded_count += 1;
            } else if !scopes.model.is_none_or(is_in_scope) {
                model_excluded.push(pooled.name.as_str());
            } else if !entry.policy.is_permitted() {
                read_only_excluded.push(pooled.name.as_str());
            } else {
                entries.push(entry);
            }
        }
        let reasons = [
            (
                "the model's `servers`, `allowTools` or `denyTools`",
                model_excluded,
            ),
            (
                "`readOnly`, and the tools are not declared read-only",
                read_only_excluded,
            ),
            (
                "the server's config entry",
                self.list_filtered_tools(scopes.key),
            ),
        ];
        let reasons = reasons.iter().filter(|(_, names)| !names.is_empty());
        let mut excluded: Vec<_> = reasons
            .map(|(reason, names)| ExcludedTools::new(reason, names))
            .collect();
        if key_excluded_count > 0 {
            excluded.push(ExcludedTools::from_count(
                "the key's `servers`, `allowTools` or `denyTools`",
                key_excluded_count,
            ));
        }
        let (helpers, instructions) = self.build_helpers_and_instructions(&entries, scopes);
        let mut catalog = Catalog::new(entries, helpers, instructions, excluded);
        for (server, status) in &self.servers {
            if may_read_content(server, scopes) {
                catalog
                    .content_sources
                    .push(resources::build_content_source(&server.handle, status));
            }
            let key = &server.handle.get_config().key;
            if status.tools.is_empty()
                && !status.phase.is_healthy()
                && scopes.iter().all(|scope| scope.has_server(key))
            {
                catalog.unavailable_servers.push(key.clone());
            }
        }
        catalog.into()
    }

    /// Returns the tools that their server entry excludes from the pool and that are visible to
    /// `key`.
    fn list_filtered_tools(&self, key: Option<&Scope>) -> Vec<&str> {
        let mut names = Vec::new();
        for (server, status) in &self.servers {
            let tools = status.tools.iter().filter(|spec| !server.allows_tool(spec));
            let visible = tools
                .filter(|spec| key.is_none_or(|key| key.has_tool(server.get_tool_ref(&spec.name))));
            names.extend(visible.map(|spec| spec.name.as_str()));
        }
        names
    }

    fn build_helpers_and_instructions(
        &self,
        entries: &[Arc<CatalogEntry>],
        scopes: Scopes,
    ) -> (Vec<Arc<CatalogEntry>>, String) {
        let mut with_resources = Vec::new();
        let mut instructions = Vec::new();
        for (server, status) in &self.servers {
            let config = server.handle.get_config();
            let exposes_resources = status.has_resources && may_read_content(server, scopes);
            if exposes_resources {
                with_resources.push(server.handle.clone());
            }
            // Omits the instructions of servers without exposed tools, which would mislead the
            // model.
            let is_used =
                exposes_resources || entries.iter().any(|entry| entry.is_from(&config.key));
            if is_used && !status.instructions.is_empty() {
                let name = &config.display_name;
                instructions.push(format!(
                    "About the tools of {name}:\n{}",
                    status.instructions
                ));
            }
        }
        let mut helpers = resources::build_resource_tools(with_resources);
        for helper in &mut helpers {
            *helper = scopes.apply_approval_rules(helper, self.get_tool_ref(helper));
        }
        (helpers, instructions.join("\n\n"))
    }

    fn get_tool_ref<'a>(&'a self, entry: &'a CatalogEntry) -> ToolRef<'a> {
        let name = &entry.spec.name;
        match self
            .servers
            .iter()
            .find(|(server, _)| entry.is_from(&server.handle.get_config().key))
        {
            Some((server, _)) => server.get_tool_ref(name),
            // `see` or a helper tool.
            None => ToolRef {
                servers: [entry.server.as_deref().unwrap_or(""); 2],
                name,
            },
        }
    }
}

/// The config scopes that apply to one catalog.
#[derive(Clone, Copy)]
pub struct Scopes<'a> {
    pub file: &'a Scope,
    pub key: Option<&'a Scope>,
    pub model: Option<&'a Scope>,
}

impl<'a> Scopes<'a> {
    fn iter(self) -> impl Iterator<Item = &'a Scope> {
        [Some(self.file), self.key, self.model]
            .into_iter()
            .flatten()
    }

    fn apply_approval_rules(self, entry: &Arc<CatalogEntry>, tool: ToolRef) -> Arc<CatalogEntry> {
        let mut policy = entry.policy;
        for scope in self.iter() {
            policy = policy.with_rules(&scope.approval_rules, tool);
        }
        entry.with_policy(policy)
    }
}

/// Returns true if the rules allow the tool that reads resources, which also stands for prompts.
fn may_read_content(server: &ActiveServer, scopes: Scopes) -> bool {
    let tool = server.get_tool_ref(READ_RESOURCE);
    scopes.iter().all(|scope| scope.has_tool(tool)) && server.filter.allows_tool(tool)
}
