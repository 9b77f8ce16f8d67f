//! `flybridge trust`.

use super::invocation::{Invocation, Outcome};
use super::one_shot::start_bridge_with_config;
use super::terminal;
use crate::gateway::{Bridge, ConfigFile};
use crate::telemetry::log::Level;
use crate::util::error::{Error, Result};

pub fn run_trust_command(invocation: &Invocation) -> Result<Outcome> {
    let name = &invocation.arguments[0];
    let mut settings = invocation.load_settings(Level::Error)?;
    settings.state.location.disable_fallback();
    if !settings.state.location.exists() {
        return Err(
            Error::invalid("no tool definitions are stored outside a running bridge").with_hint(
                "run this with the bridge's DATA_DIR and STATE_URL; if that is `memory`, \
             restart the bridge instead",
            ),
        );
    }
    let mut config = ConfigFile::new(&settings).load_config(&settings)?;
    config
        .servers
        .retain(|entry| [&entry.config.key, &entry.config.display_name].contains(&name));
    let bridge = start_bridge_with_config(settings, config)?;
    let result = accept_changes(&bridge, name);
    bridge.stop();
    result.map(|()| Outcome::Success)
}

fn accept_changes(bridge: &Bridge, name: &str) -> Result<()> {
    let snapshot = bridge.get_owner_snapshot();
    let Some(server) = snapshot.servers.first() else {
        return Err(
            Error::invalid(format!("there is no active server named {name:?}"))
                .with_hint("`flybridge check` lists the servers"),
        );
    };
    let status = server.handle.get_status();
    if !status.phase.is_healthy() {
        let cause = status
            .last_error
            .as_ref()
            .map_or_default(Error::format_for_operator);
        return Err(Error::peer(format!(
            "the server {name:?} did not start: {cause}"
        )));
    }
    for (tool_name, change) in server.changes.iter() {
        terminal::print(&format!("{tool_name:?}\n"));
        for difference in &change.differences {
            terminal::print(&format!("  {difference}\n"));
        }
    }
    bridge.trust_server(server)?;
    terminal::print(&match server.changes.len() {
        0 => format!("No tool of {name:?} has changed.\n"),
        _ => format!("The present tools of {name:?} are now trusted.\n"),
    });
    Ok(())
}
