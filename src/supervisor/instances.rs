//! The processes or connections of a `perUser` server: one per API key and user.
//!
//! An instance starts on its user's first call, and stops when it is idle or disconnected.

use super::spawn;
use super::state::{ManagedServer, UsageGuard};
use crate::config::servers::{PerUser, ServerConfig};
use crate::types::context::Caller;
use crate::util::error::{Error, Result};
use crate::util::sync::lock;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

/// The instances, keyed by the caller's sanitized name.
#[derive(Default)]
pub struct Instances(Mutex<HashMap<String, Instance>>);

struct Instance {
    key: String,
    server: Arc<ManagedServer>,
}

impl Instances {
    /// Returns a usage guard for the instance of `caller`, starting it if necessary. `configured`
    /// is the server defined in the config, which only supplies the tool list.
    pub fn acquire_instance(
        &self,
        caller: &Caller,
        configured: &ManagedServer,
        per_user: &PerUser,
    ) -> Result<UsageGuard> {
        let name = caller.get_safe_name();
        let mut instances = lock(&self.0);
        if let Some(guard) = instances
            .get(&name)
            .and_then(|instance| instance.server.acquire_usage_guard())
        {
            return Ok(guard);
        }
        instances.retain(|_, instance| !instance.server.stop.is_cancelled());
        if instances.len() >= per_user.max_users && !evict_instance(&instances, &caller.key_label) {
            let (server, count) = (&configured.config.display_name, instances.len());
            let cause = format!("the server {server:?} is busy for {count} other users");
            return Err(Error::overloaded(cause).with_hint("try again, or raise its `maxUsers`"));
        }

        let config = ServerConfig {
            transport: per_user.build_transport_config(&name),
            per_user: None,
            ..configured.config.clone()
        };
        let environment = configured.environment.clone();
        let server = Arc::new(ManagedServer::new(
            config,
            Some(name.clone()),
            &configured.settings,
            environment,
        ));
        let guard = server.acquire_usage_guard();
        spawn::spawn_supervisor_thread(&server);
        instances.insert(
            name,
            Instance {
                key: caller.key_label.clone(),
                server,
            },
        );
        guard.ok_or_else(|| Error::peer("the server was stopped"))
    }

    pub fn count_running(&self) -> usize {
        lock(&self.0)
            .values()
            .filter(|instance| !instance.server.stop.is_cancelled())
            .count()
    }
}

/// Stops an instance to make room for one of `own_key`. That is an idle one of its own, or one that
/// exceeds another key's equal share. Returns false if there is none.
fn evict_instance(instances: &HashMap<String, Instance>, own_key: &str) -> bool {
    let count_instances = |key: &str| instances.values().filter(|other| other.key == key).count();
    let own_count = count_instances(own_key);
    let is_evictable = |instance: &&Instance| {
        instance.key == own_key || count_instances(&instance.key) > own_count + 1
    };
    let mut candidates = Vec::from_iter(instances.values().filter(is_evictable));
    candidates.sort_by_cached_key(|instance| {
        (
            count_instances(&instance.key),
            instance.server.get_idle_time(),
        )
    });
    if candidates
        .iter()
        .rev()
        .any(|instance| instance.server.stop_if_unused())
    {
        return true;
    }
    // Otherwise one key could lock the others out with calls that do not end.
    let busy_instance = candidates.last().filter(|_| own_count == 0);
    busy_instance
        .inspect(|instance| instance.server.request_stop())
        .is_some()
}

impl Drop for Instances {
    fn drop(&mut self) {
        for instance in lock(&self.0).values() {
            instance.server.request_stop();
        }
    }
}
