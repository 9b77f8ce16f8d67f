//! An immutable view of the models and tools that are available to one API key.

use super::routing::ModelRouter;
use super::servers::ActiveServer;
use crate::config::servers::NamedKey;
use crate::config::settings::Settings;
use crate::util::cancel::Cancel;

use crate::provider::Model;
use crate::tool::Catalog;
use crate::vision::VisionTool;
use std::sync::Arc;

pub struct Snapshot {
    pub settings: Arc<Settings>,
    pub default_model: Arc<Model>,
    pub see: Arc<VisionTool>,
    pub exposes_see: bool,
    pub models: ModelRouter,
    /// Every tool that the key may use.
    pub catalog: Arc<Catalog>,
    /// All API keys except the owner key.
    pub keys: Arc<[Arc<NamedKey>]>,
    pub servers: Vec<ActiveServer>,
    /// Set while the config file is invalid and the last valid config is in effect.
    pub config_error: Option<String>,
    /// One message for each misspelled setting or config key.
    pub config_warnings: Arc<[String]>,
    /// Whether any server was still starting when this snapshot was built.
    pub(super) had_starting_servers: bool,
}

impl Snapshot {
    pub fn is_starting(&self) -> bool {
        self.servers
            .iter()
            .any(|server| server.handle.is_starting())
    }

    /// Starts a health check for each configured model with a stale result, and waits until
    /// `cancel` ends. The result of a slower check is used by the next call.
    pub fn check_models(&self, cancel: &Cancel) {
        let models = || self.models.configured().flat_map(|route| &route.model);
        models().for_each(Model::start_health_check);
        for model in models() {
            model.health.wait_for_check(cancel);
        }
    }
}
