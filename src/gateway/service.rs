//! The `Bridge` interface for the HTTP server and the commands.

use super::config_file::ConfigFile;
use super::pins::Pins;
use super::quotas::Quotas;
use super::servers::ActiveServer;
use super::setup::ActiveConfig;
use super::snapshot::Snapshot;
use crate::agent;
use crate::config::servers::{Config, OWNER_KEY_NAME};
use crate::config::setting_names::RESTART_REQUIRED_SETTINGS;
use crate::config::settings;
use crate::config::settings::Settings;
use crate::config::vars::Vars;
use crate::log;
use crate::net::HttpClient;
use crate::os::allocator;
use crate::store::{State, UsageCounters};
use crate::telemetry::log;
use crate::types::context::RequestContext;
use crate::types::{ChatRequest, CompletionMetadata, Sink};
use crate::util::cancel::Cancel;
use crate::util::error::{Error, ErrorKind, Result};
use crate::util::semaphore::Semaphore;
use crate::util::sync::lock;

use crate::supervisor::{Phase, READY_TIMEOUT, RunMode, Supervisor};

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// The timeout for endpoints that clients expect to be fast, such as the model list.
const QUICK_DETECTION_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Bridge {
    /// The settings at startup. A snapshot has the current settings.
    pub initial_settings: Arc<Settings>,
    pub in_flight_requests: Semaphore,
    pub quotas: Quotas,
    pub state: Arc<State>,
    pub usage_counters: UsageCounters,
    http: Arc<HttpClient>,
    supervisor: Supervisor,
    config_file: ConfigFile,
    setup: Mutex<ActiveConfig>,
    /// The variables from the last valid `.env`. The lock also serializes reloads.
    latest_vars: Mutex<Vars>,
    reload_count: AtomicU64,
}

impl Bridge {
    /// Reads the config and starts its servers, without waiting for them.
    pub fn start(settings: Settings, run_mode: RunMode) -> Result<Bridge> {
        let config_file = ConfigFile::new(&settings);
        let config = config_file.load_config(&settings)?;
        Bridge::start_with_config(settings, (config_file, config), run_mode)
    }

    /// Like `start`, but uses `config` instead of the contents of `config_file`.
    pub fn start_with_config(
        settings: Settings,
        (config_file, config): (ConfigFile, Config),
        run_mode: RunMode,
    ) -> Result<Bridge> {
        let settings = Arc::new(settings);
        let state = match run_mode {
            RunMode::OneShot => State::get_transient().clone(),
            RunMode::Service => {
                let state = Arc::new(State::open(
                    &settings.state,
                    settings.data_dir().ok().as_deref(),
                )?);
                state.start_maintenance()?;
                state
            }
        };
        let http = Arc::new(HttpClient::new(&settings.vars)?);
        let supervisor = Supervisor::new(&http, run_mode);
        let pin_state = match run_mode {
            RunMode::OneShot if settings.state.location.exists() => {
                Arc::new(State::open(&settings.state, None)?)
            }
            _ => state.clone(),
        };
        let mut setup = ActiveConfig::new(&settings, &http, Pins::new(&pin_state));
        setup.apply_config(settings.clone(), config, &supervisor);

        Ok(Bridge {
            in_flight_requests: Semaphore::new(settings.max_concurrent_requests),
            quotas: Quotas::new(settings.max_concurrent_requests),
            state,
            usage_counters: UsageCounters::default(),
            setup: Mutex::new(setup),
            latest_vars: Mutex::new(settings.vars.clone()),
            reload_count: AtomicU64::new(0),
            initial_settings: settings,
            http,
            supervisor,
            config_file,
        })
    }

    /// Handles one chat request, and streams the model output to `sink`.
    pub fn complete_chat(
        &self,
        request: &ChatRequest,
        context: &RequestContext,
        sink: &mut dyn Sink,
    ) -> Result<CompletionMetadata> {
        let Some(_permit) = self.in_flight_requests.try_acquire() else {
            let message = format!(
                "the limit of {} concurrent requests is reached",
                self.in_flight_requests.limit()
            );
            return Err(Error::new(ErrorKind::ConcurrencyLimitReached, message)
                .with_hint("try again, or raise MAX_CHATS"));
        };
        // Reports an unknown or unavailable model without waiting for any MCP server.
        let key = &context.caller.key_name;
        let initial_snapshot = self.get_snapshot(key);
        let is_shared = !initial_snapshot.keys.is_empty();
        let _key_permit = is_shared
            .then(|| {
                self.quotas
                    .get_quota(&context.caller.key_label)
                    .acquire_request_permit()
            })
            .transpose()?;
        let route = initial_snapshot
            .models
            .resolve_route(&request.model, &context.cancel)?;
        let candidates = initial_snapshot
            .models
            .list_candidate_models(&route, &context.cancel);
        let models = agent::Models::select_first_available(&candidates, context)?;
        if request.purpose.is_background {
            return agent::run_background_turn(&route, models, request, context, sink);
        }

        let snapshot = self.wait_for_snapshot(key, &context.cancel);
        let mut route = snapshot
            .models
            .resolve_route(&request.model, &context.cancel)?;
        if request.purpose.is_read_only {
            log!(
                Info,
                "[{}] the client is read-only, so only read-only tools are exposed",
                context.id
            );
            route.to_mut().catalog = route.catalog.to_read_only().into();
        }
        agent::run_turn(&route, models, request, context, sink)
    }

    /// Returns the current snapshot for the owner key.
    pub fn get_owner_snapshot(&self) -> Arc<Snapshot> {
        self.get_snapshot(OWNER_KEY_NAME)
    }

    pub fn get_snapshot(&self, key: &str) -> Arc<Snapshot> {
        let generation = *self.supervisor.get_generation().lock();
        lock(&self.setup).get_snapshot(generation, key)
    }

    /// Returns the snapshot for `key` after a brief wait for servers that are still starting.
    pub fn wait_for_snapshot(&self, key: &str, cancel: &Cancel) -> Arc<Snapshot> {
        self.detect_vision(cancel);
        let snapshot = self.get_snapshot(key);
        if !snapshot.had_starting_servers {
            return snapshot;
        }
        let timeout = cancel.with_timeout(READY_TIMEOUT);
        drop(
            self.supervisor
                .get_generation()
                .wait_until(&timeout, |_| !snapshot.is_starting()),
        );
        self.get_snapshot(key)
    }

    /// Waits without a timeout until each server is ready or has failed.
    pub fn wait_until_started(&self) {
        self.detect_vision(&Cancel::default());
        let snapshot = self.get_owner_snapshot();
        let have_started = || {
            snapshot
                .servers
                .iter()
                .all(|server| server.handle.get_phase() != Phase::Starting)
        };
        drop(
            self.supervisor
                .get_generation()
                .block_until(|_| have_started()),
        );
    }

    /// Exposes `see` if the chat model's server has a vision model. The tool then stays exposed, so
    /// that a brief upstream outage does not change the tool list.
    pub fn detect_vision(&self, cancel: &Cancel) {
        let snapshot = self.get_owner_snapshot();
        let is_upstream_down = || matches!(snapshot.default_model.get_cached_info(), Some(Err(_)));
        if !snapshot.exposes_see
            && !is_upstream_down()
            && snapshot.see.vision_model.is_available(cancel)
        {
            lock(&self.setup).expose_see_tool();
        }
    }

    /// Returns a snapshot for the model list, refreshed for at most `QUICK_DETECTION_TIMEOUT`.
    pub fn get_listing_snapshot(&self, key: &str) -> Arc<Snapshot> {
        let cancel = Cancel::from_timeout(QUICK_DETECTION_TIMEOUT);
        self.detect_vision(&cancel);
        let snapshot = self.get_snapshot(key);
        snapshot.models.refresh_local_models(&cancel);
        snapshot
    }

    /// Like `get_listing_snapshot`, but also checks the health of the models.
    pub fn get_health_checked_snapshot(&self, key: &str) -> Arc<Snapshot> {
        self.get_snapshot(key)
            .check_models(&Cancel::from_timeout(QUICK_DETECTION_TIMEOUT));
        if self
            .get_owner_snapshot()
            .models
            .get_default_route()
            .get_error()
            .is_some()
        {
            return self.get_snapshot(key);
        }
        self.get_listing_snapshot(key)
    }

    /// Reads `.env` and the config again, and passes the new variables to `on_vars`. If either file
    /// is invalid, its last valid contents stay in effect, except for keys that were removed.
    pub fn reload_config(&self, on_vars: impl FnOnce(&Vars)) {
        let mut vars = lock(&self.latest_vars);
        let result = vars.with_env_file().and_then(|reloaded| {
            *vars = reloaded;
            vars.register_secrets();
            on_vars(&vars);
            self.try_reload(vars.clone())
        });
        if let Err(error) = result {
            log!(Error, "{error}; the last valid config remains in effect");
            let revoked = self
                .config_file
                .find_revoked_keys(&self.get_owner_snapshot().keys, &vars);
            let mut setup = lock(&self.setup);
            setup.revoke_keys(&revoked);
            setup.set_config_error(&error);
        }
        self.reload_count.fetch_add(1, SeqCst);
    }

    /// Returns the number of completed reloads, including failed ones.
    pub fn get_reload_count(&self) -> u64 {
        self.reload_count.load(SeqCst)
    }

    fn try_reload(&self, vars: Vars) -> Result<()> {
        let initial = &self.initial_settings;
        let log_level = settings::parse_log_level(&vars)?;
        let settings = Settings::from_vars(vars)?;
        let config = self.config_file.load_config(&settings)?;

        let has_changed = |name: &&str| settings.vars.get(name) != initial.vars.get(name);
        let stale: Vec<_> = RESTART_REQUIRED_SETTINGS
            .into_iter()
            .filter(has_changed)
            .collect();
        let mut setup = lock(&self.setup);
        setup.apply_config(Arc::new(settings), config, &self.supervisor);
        log::set_level(log_level);
        log!(Info, "reloaded {}", initial.config_file.display());
        if !stale.is_empty() {
            let error = Error::invalid(format!("changing {} requires a restart", stale.join(", ")));
            log!(Warn, "{error}");
            setup.set_config_error(&error);
        }
        Ok(())
    }

    /// Computes the tool embeddings. Below `MIN_TOOLS`, all tools are exposed and none is ranked.
    pub fn prepare_embeddings(&self) {
        const MIN_TOOLS: usize = 10;
        let embedder = lock(&self.setup).select_embedder();
        let catalog = &self.get_owner_snapshot().catalog;
        if let Some(embedder) = embedder.filter(|_| catalog.entries.len() >= MIN_TOOLS) {
            embedder.start_indexing(catalog);
        }
    }

    /// Frees expired and idle resources.
    pub fn free_idle_resources(&self) {
        lock(&self.setup).refresh_pins();
        // Building a snapshot drops the servers that have been replaced.
        self.get_owner_snapshot();
        self.http.close_idle_connections();
        allocator::release_idle_memory();
    }

    /// Accepts the present tools of `server`.
    pub fn trust_server(&self, server: &ActiveServer) -> Result<()> {
        let tools = server.handle.get_status().tools;
        lock(&self.setup)
            .pins
            .replace_pins(&server.handle.get_config().key, &tools)
    }

    pub fn stop(&self) {
        self.usage_counters.save_increments(&self.state, None);
        let _ = self.state.flush();
        self.supervisor.stop_all_servers();
    }
}
