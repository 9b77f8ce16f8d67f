//! The current settings and config, with their running servers and models.

use super::catalogs::{Scopes, ToolNames, ToolPool};
use super::local_models::LocalModels;
use super::pins::Pins;
use super::routing::ModelRouter;
use super::servers::ServerList;
use super::snapshot::Snapshot;
use super::snapshot_cache::SnapshotCache;
use crate::config::servers::{Config, NamedKey, NamedModel, OWNER_KEY_NAME, Scope};
use crate::config::settings::{ModelSettings, Settings};
use crate::context::embedding::Embedder;
use crate::context::route::Route;
use crate::log;
use crate::net::HttpClient;
use crate::provider::{Model, Purpose};
use crate::sandbox;
use crate::supervisor::Supervisor;
use crate::tool::{Catalog, CatalogEntry};
use crate::util::error::{Error, Result};
use crate::vision;
use crate::vision::VisionTool;
use std::sync::Arc;

pub struct ActiveConfig {
    http: Arc<HttpClient>,
    settings: Arc<Settings>,
    default_model: Arc<Model>,
    named_models: Vec<(NamedModel, Result<Arc<Model>>)>,
    local_models: Arc<LocalModels>,
    servers: ServerList,
    /// The top-level rules of the config, which apply to all tools.
    file_scope: Scope,
    see: Arc<VisionTool>,
    /// Set once `see` is exposed.
    see_entry: Option<Arc<CatalogEntry>>,
    embedder: Option<Arc<Embedder>>,
    tool_names: ToolNames,
    pub pins: Pins,
    config_error: Option<String>,
    config_warnings: Arc<[String]>,
    keys: Arc<[Arc<NamedKey>]>,
    cached: Option<SnapshotCache>,
}

impl ActiveConfig {
    /// Creates an instance without servers. `apply_config` starts them.
    pub fn new(settings: &Arc<Settings>, http: &Arc<HttpClient>, pins: Pins) -> ActiveConfig {
        let default_model = Arc::new(Model::new(http, settings.model.clone(), Purpose::Chat));
        ActiveConfig {
            http: http.clone(),
            settings: settings.clone(),
            see: Arc::new(VisionTool::new(
                http,
                &settings.vision,
                Some(&default_model),
            )),
            local_models: Arc::new(LocalModels::new(default_model.clone())),
            default_model,
            named_models: Vec::new(),
            servers: ServerList::default(),
            file_scope: Scope::default(),
            see_entry: None,
            embedder: None,
            tool_names: ToolNames::default(),
            pins,
            config_error: None,
            config_warnings: Arc::default(),
            keys: Arc::default(),
            cached: None,
        }
    }

    /// Applies `settings` and `config`, reusing each server and model whose settings are unchanged.
    pub fn apply_config(
        &mut self,
        settings: Arc<Settings>,
        config: Config,
        supervisor: &Supervisor,
    ) {
        sandbox::configure(settings.sandbox, Some(&settings));
        self.servers
            .apply_entries(config.servers, &settings, supervisor);
        self.file_scope.approval_rules = config.approval_rules;
        for warning in &config.warnings {
            log!(Warn, "{warning}");
        }
        self.config_warnings = config.warnings.into();
        for error in config
            .keys
            .iter()
            .filter_map(|key| key.digest.as_ref().err())
        {
            log!(Warn, "{error}");
        }
        self.keys = config.keys.into_iter().map(Arc::new).collect();
        self.default_model = self.get_or_create_model(settings.model.clone());
        if settings.vision != self.settings.vision || settings.model != self.settings.model {
            self.see = Arc::new(VisionTool::new(
                &self.http,
                &settings.vision,
                Some(&self.default_model),
            ));
            self.see_entry = None;
            self.embedder = None;
        }
        self.see.clear_caches();
        if settings.vision.base_url.is_some() {
            self.expose_see_tool();
        }
        self.settings = settings;

        let mut named_models = Vec::new();
        for named in config.models {
            let model = named
                .settings
                .clone()
                .map(|settings| self.get_or_create_model(settings));
            if let Err(error) = &model {
                log!(Warn, "{error}");
            }
            named_models.push((named, model));
        }
        self.named_models = named_models;
        self.reset_local_models();
        self.select_embedder();
        self.tool_names = ToolNames::default();
        self.config_error = None;
        self.cached = None;
    }

    /// Selects `EMBEDDING_MODEL` or, if it is unset, an embedding model of the local server.
    pub fn select_embedder(&mut self) -> Option<Arc<Embedder>> {
        let name = self
            .settings
            .embedding_model
            .clone()
            .or_else(|| self.local_models.find_small_embedding_model());
        let name = name.filter(|name| !name.eq_ignore_ascii_case("none"));
        if name.as_ref() != self.embedder.as_ref().map(|embedder| &embedder.name) {
            self.embedder = name.map(|name| Embedder::new(self.default_model.clone(), &name));
            self.cached = None;
        }
        self.embedder.clone()
    }

    pub fn revoke_keys(&mut self, names: &[String]) {
        let revoke = |key: &Arc<NamedKey>| {
            if !names.contains(&key.name) {
                return key.clone();
            }
            log!(Warn, "key {:?} is revoked", key.name);
            NamedKey::new_revoked(&key.name).into()
        };
        self.keys = self.keys.iter().map(revoke).collect();
        self.cached = None;
    }

    pub fn set_config_error(&mut self, error: &Error) {
        self.config_error = Some(error.to_string());
        self.cached = None;
    }

    /// Applies the pins that `flybridge trust` has written.
    pub fn refresh_pins(&mut self) {
        if self.pins.has_changed_records() {
            self.cached = None;
        }
    }

    pub fn expose_see_tool(&mut self) {
        self.see_entry = Some(vision::build_catalog_entry(self.see.clone()));
        self.cached = None;
    }

    /// Returns a snapshot for `key_name` that is at least as new as the supervisor's `generation`.
    pub fn get_snapshot(&mut self, generation: u64, key_name: &str) -> Arc<Snapshot> {
        let cached = self
            .cached
            .take()
            .filter(|cached| cached.generation >= generation);
        let mut cached = cached.unwrap_or_else(|| {
            let servers = self.servers.get_active_servers();
            SnapshotCache::new(
                generation,
                ToolPool::new(
                    &servers,
                    self.see_entry.as_ref(),
                    &mut self.tool_names,
                    &mut self.pins,
                ),
            )
        });
        let snapshot = cached.by_key.get(key_name).cloned().unwrap_or_else(|| {
            let snapshot = Arc::new(self.build_snapshot(&mut cached, key_name));
            cached.by_key.insert(key_name.into(), snapshot.clone());
            snapshot
        });
        self.cached = Some(cached);
        snapshot
    }

    /// Returns the key `name`, or a revoked key if it is undefined. Returns `None` only for the
    /// owner.
    fn find_key(&self, name: &str) -> Option<Arc<NamedKey>> {
        let found = self
            .keys
            .iter()
            .find(|key| key.name == name && key.digest.is_ok())
            .cloned();
        (name != OWNER_KEY_NAME)
            .then(|| found.unwrap_or_else(|| NamedKey::new_revoked(name).into()))
    }

    fn build_snapshot(&self, cache: &mut SnapshotCache, key_name: &str) -> Snapshot {
        let key = self.find_key(key_name);
        let scopes = Scopes {
            file: &self.file_scope,
            key: key.as_ref().map(|key| &key.scope),
            model: None,
        };
        let model_scopes = Vec::from_iter(self.named_models.iter().map(|(named, _)| &named.scope));
        let mut model_catalogs = cache.get_catalogs(key_name, scopes, &model_scopes);
        let (catalog, pool) = (model_catalogs.remove(0), &cache.pool);
        let servers = pool.servers(scopes.key);
        let default_model = Ok(self.default_model.clone());
        let default = self.build_route(
            &self.settings.public_model_name,
            default_model,
            catalog.clone(),
        );
        let mut named_routes = Vec::new();
        for ((named, model), catalog) in self.named_models.iter().zip(model_catalogs) {
            named_routes.push(Route {
                has_explicit_model: named.has_explicit_model,
                system_prompt: named.system_prompt.clone(),
                fallback: named.fallback.clone(),
                ..self.build_route(&named.name, model.clone(), catalog)
            });
        }
        Snapshot {
            settings: self.settings.clone(),
            default_model: self.default_model.clone(),
            see: self.see.clone(),
            exposes_see: self.see_entry.is_some(),
            models: ModelRouter::new(default, named_routes, self.local_models.clone(), key),
            catalog,
            keys: self.keys.clone(),
            config_error: self.config_error.clone(),
            config_warnings: self.config_warnings.clone(),
            had_starting_servers: pool.has_starting_servers(),
            servers,
        }
    }

    fn build_route(&self, name: &str, model: Result<Arc<Model>>, catalog: Arc<Catalog>) -> Route {
        Route {
            name: name.into(),
            model,
            has_explicit_model: self.settings.model.name.is_some(),
            system_prompt: String::new(),
            configured_catalog: catalog.clone(),
            catalog,
            fallback: Vec::new(),
            embedder: self.embedder.clone(),
            tool_settings: self.settings.tools,
            vision_tool: self.see.clone(),
        }
    }

    fn reset_local_models(&mut self) {
        if !self.local_models.has_default_model(&self.default_model) {
            self.local_models = Arc::new(LocalModels::new(self.default_model.clone()));
        }
        for local in self.local_models.get_cached_models().iter() {
            local.model.clear_flags();
        }
    }

    /// Returns the model for `settings`. Names with equal settings share one model and its
    /// discovered metadata. A reload resets its learned compatibility flags.
    fn get_or_create_model(&self, settings: ModelSettings) -> Arc<Model> {
        let named = self
            .named_models
            .iter()
            .filter_map(|(_, model)| model.as_ref().ok());
        match [&self.default_model]
            .into_iter()
            .chain(named)
            .find(|model| *model.get_settings() == settings)
        {
            Some(existing) => {
                existing.clear_flags();
                existing.clone()
            }
            None => Arc::new(Model::new(&self.http, settings, Purpose::Chat)),
        }
    }
}
