//! The background tasks of `flybridge serve`.

use super::config_file::FileWatcher;
use super::service::Bridge;
use crate::log;
use crate::memory::threads;
use crate::util::cancel::Cancel;
use crate::util::error::Result;
use std::sync::Arc;
use std::time::Duration;

const INTERVAL: Duration = Duration::from_millis(700);

/// Starts the background threads. Calls `reload` when the watched files change.
pub fn start_housekeeping(
    bridge: &Arc<Bridge>,
    mut watcher: FileWatcher,
    reload: impl Fn() + Send + 'static,
) -> Result<()> {
    let discovery_bridge = bridge.clone();
    threads::spawn("discover", move || discover_models(&discovery_bridge))?;

    let bridge = bridge.clone();
    threads::spawn("housekeeping", move || {
        loop {
            std::thread::sleep(INTERVAL);
            if watcher.poll_changes() {
                reload();
            }
            bridge.usage_counters.save_increments(&bridge.state, None);
            bridge.prepare_embeddings();
            bridge.free_idle_resources();
        }
    })?;
    Ok(())
}

/// Probes the models at startup, to reduce first-request latency and to log an unreachable model
/// early.
fn discover_models(bridge: &Bridge) {
    let model = &bridge.get_owner_snapshot().default_model.clone();
    match model.get_info(&Cancel::default()) {
        Ok(info) => log!(Info, "the model is {}", model.format_summary(&info)),
        Err(error) => log!(Warn, "{error}"),
    }
    bridge.detect_vision(&Cancel::default());
    if model.get_cached_info().is_some_and(|info| info.is_ok()) {
        bridge
            .get_owner_snapshot()
            .models
            .refresh_local_models(&Cancel::default());
        bridge.prepare_embeddings();
    }
}
