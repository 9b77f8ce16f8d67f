//! Runs a bridge for the duration of one command.

use super::invocation::Invocation;
use super::spinner::run_with_progress;
use crate::config::servers::Config;
use crate::config::settings::Settings;
use crate::gateway::{Bridge, ConfigFile};
use crate::supervisor::RunMode;
use crate::telemetry::log::Level;
use crate::util::error::Result;

/// Runs `task` after each server has started or failed, and then stops the servers.
pub fn run_with_bridge<T>(
    invocation: &Invocation,
    task: impl FnOnce(&Bridge) -> Result<T>,
) -> Result<T> {
    let bridge = start_bridge(invocation.load_settings(Level::Warn)?)?;
    let result = task(&bridge);
    bridge.stop();
    result
}

pub fn start_bridge(settings: Settings) -> Result<Bridge> {
    let config = ConfigFile::new(&settings).load_config(&settings)?;
    start_bridge_with_config(settings, config)
}

pub fn start_bridge_with_config(settings: Settings, config: Config) -> Result<Bridge> {
    let file = ConfigFile::new(&settings);
    let bridge = Bridge::start_with_config(settings, (file, config), RunMode::OneShot)?;
    run_with_progress("starting the servers", || bridge.wait_until_started());
    Ok(bridge)
}
