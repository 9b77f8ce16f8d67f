//! Spawns a server's supervisor thread.

use super::lifecycle;
use super::state::{ManagedServer, Phase};
use crate::memory::threads;
use crate::util::sync::lock;
use std::sync::Arc;

pub fn spawn_supervisor_thread(server: &Arc<ManagedServer>) {
    let mut threads = lock(&server.environment.threads);
    threads.retain(|(_, thread)| !thread.is_finished());
    let supervised = server.clone();
    let spawned = threads::spawn("mcp-supervise", move || {
        lifecycle::supervise_server(&supervised);
        supervised.request_stop();
    });
    match spawned {
        Ok(thread) => threads.push((server.clone(), thread)),
        Err(error) => {
            server.report_failure(Phase::Failed, &error);
            server.request_stop();
        }
    }
}
