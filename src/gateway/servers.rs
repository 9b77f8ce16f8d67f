//! The configured servers, and their replacement when an entry changes.

use super::pins::ToolChanges;
use crate::config::servers::{ApprovalRules, ServerEntry, ToolFilter, ToolRef};
use crate::config::settings::Settings;
use crate::supervisor::{Phase, ServerHandle, ServerStatus, Supervisor};
use crate::tool::{Policy, ToolSpec};
use std::sync::Arc;

/// A server and its rules, as stored in a snapshot.
#[derive(Clone)]
pub struct ActiveServer {
    pub handle: Arc<ServerHandle>,
    pub filter: ToolFilter,
    pub approval_rules: ApprovalRules,
    /// True if a changed or new tool is excluded until the owner trusts it.
    pub pins_tools: bool,
    pub changes: Arc<ToolChanges>,
}

impl ActiveServer {
    pub fn get_tool_ref<'a>(&'a self, name: &'a str) -> ToolRef<'a> {
        let config = self.handle.get_config();
        ToolRef {
            servers: [&config.key, &config.display_name],
            name,
        }
    }

    pub fn get_policy(&self, spec: &ToolSpec) -> Policy {
        let change = self.changes.get(&spec.name);
        let pinned = change.and_then(|change| change.pinned_annotations);
        let mut policy = Policy::new(
            spec.annotations
                .to_stricter(pinned.unwrap_or(spec.annotations)),
        );
        policy.has_changed = change.is_some();
        policy.with_rules(&self.approval_rules, self.get_tool_ref(&spec.name))
    }

    /// Returns true if the server's entry allows the tool `spec`.
    pub fn allows_tool(&self, spec: &ToolSpec) -> bool {
        self.filter.allows_tool(self.get_tool_ref(&spec.name))
            && self.get_policy(spec).is_permitted()
            && !(self.pins_tools && self.changes.contains_key(&spec.name))
    }

    pub fn list_allowed_tools<'a>(&self, status: &'a ServerStatus) -> Vec<&'a Arc<ToolSpec>> {
        status
            .tools
            .iter()
            .filter(|spec| self.allows_tool(spec))
            .collect()
    }
}

#[derive(Default)]
pub struct ServerList(Vec<Slot>);

struct Slot {
    server: ActiveServer,
    /// The previous instance, which serves requests under the new filter while `server` starts.
    predecessor: Option<Arc<ServerHandle>>,
}

impl ServerList {
    /// Applies `entries`, restarting only the servers whose config changed. A filter change needs
    /// no restart.
    pub fn apply_entries(
        &mut self,
        entries: Vec<ServerEntry>,
        settings: &Arc<Settings>,
        supervisor: &Supervisor,
    ) {
        let mut slots = Vec::new();
        for ServerEntry {
            config,
            filter,
            approval_rules,
            pins_tools,
        } in entries
        {
            let old = self
                .0
                .iter()
                .find(|slot| slot.server.handle.get_config().key == config.key);
            let old: Vec<_> = old.into_iter().flat_map(Slot::iter_handles).collect();
            let handle = match old
                .iter()
                .find(|handle| handle.matches_config(&config, settings))
            {
                Some(&unchanged) => unchanged.clone(),
                None => supervisor.start_server(config, settings),
            };
            let can_keep_serving = |old: &&Arc<ServerHandle>| {
                old.get_phase().is_healthy() && handle.get_config().transport.is_ok()
            };
            slots.push(Slot {
                predecessor: old.into_iter().find(can_keep_serving).cloned(),
                server: ActiveServer {
                    handle,
                    filter,
                    approval_rules,
                    pins_tools,
                    changes: Arc::default(),
                },
            });
        }
        self.0 = slots;
    }

    /// Returns the servers that currently handle requests. Drops a predecessor once its successor
    /// is ready or has failed, because the change may have revoked access.
    pub fn get_active_servers(&mut self) -> Vec<ActiveServer> {
        let mut servers = Vec::new();
        for slot in &mut self.0 {
            let mut server = slot.server.clone();
            slot.predecessor
                .take_if(|_| server.handle.get_phase() != Phase::Starting);
            if let Some(predecessor) = &slot.predecessor {
                server.handle = predecessor.clone();
            }
            servers.push(server);
        }
        servers
    }
}

impl Slot {
    fn iter_handles(&self) -> impl Iterator<Item = &Arc<ServerHandle>> {
        [&self.server.handle].into_iter().chain(&self.predecessor)
    }
}
