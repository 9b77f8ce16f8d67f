//! Prepares the sandboxes of one server's processes: the server itself, and its installer.

use super::child_env;
use super::state::ManagedServer;
use crate::config::servers::Program;
use crate::config::settings::Settings;
use crate::net::HttpClient;
use crate::sandbox::{Launch, Purpose, Sandbox, ServerDirectories};
use crate::util::error::Result;
use std::path::Path;
use std::sync::Arc;

#[derive(Clone)]
pub struct ChildContext {
    pub settings: Arc<Settings>,
    pub directories: ServerDirectories,
    http: Arc<HttpClient>,
}

impl ChildContext {
    pub fn new(server: &ManagedServer) -> Result<ChildContext> {
        let data_directory = server.settings.data_dir().ok();
        Ok(ChildContext {
            settings: server.settings.clone(),
            directories: ServerDirectories::create(
                data_directory.as_deref(),
                &server.config.key,
                server.user.as_deref(),
            )?,
            http: server.environment.http.clone(),
        })
    }

    pub fn prepare_sandbox(
        &self,
        program: &Program,
        installation: Option<&Path>,
        purpose: Purpose,
    ) -> Result<Sandbox> {
        let launch = Launch {
            program: &child_env::add_forced_variables(program, &self.settings),
            inherited_environment: child_env::build_inherited_environment(program, &self.settings),
            directories: &self.directories,
            installation,
            purpose,
            http: &self.http,
        };
        launch.prepare()
    }
}
