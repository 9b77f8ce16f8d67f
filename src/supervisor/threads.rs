//! Spawns the supervisor threads, and joins them at shutdown.

use super::handle::ServerHandle;
use super::spawn;
use super::state::{Environment, ManagedServer, RunMode};
use crate::config::servers::ServerConfig;
use crate::config::settings::Settings;
use crate::net::HttpClient;
use crate::util::sync::{Monitor, lock};
use std::sync::{Arc, Mutex};

pub struct Supervisor {
    environment: Arc<Environment>,
}

impl Supervisor {
    pub fn new(http: &Arc<HttpClient>, run_mode: RunMode) -> Supervisor {
        let environment = Environment {
            http: http.clone(),
            run_mode,
            generation: Monitor::default(),
            threads: Mutex::default(),
        };
        Supervisor {
            environment: Arc::new(environment),
        }
    }

    /// Starts a server in the background.
    pub fn start_server(
        &self,
        config: ServerConfig,
        settings: &Arc<Settings>,
    ) -> Arc<ServerHandle> {
        let server = Arc::new(ManagedServer::new(
            config,
            None,
            settings,
            self.environment.clone(),
        ));
        spawn::spawn_supervisor_thread(&server);
        Arc::new(ServerHandle::new(server))
    }

    /// Returns a counter that is incremented whenever any server's status changes.
    pub fn get_generation(&self) -> &Monitor<u64> {
        &self.environment.generation
    }

    /// Stops every server, including those that requests still reference, and joins their threads.
    pub fn stop_all_servers(&self) {
        let threads = std::mem::take(&mut *lock(&self.environment.threads));
        for (server, _) in &threads {
            server.request_stop();
        }
        for (_, thread) in threads {
            let _ = thread.join();
        }
        crate::oauth::finish_refreshes();
    }
}
