//! `flybridge state show` and `flybridge state purge`.

use super::invocation::{Invocation, Outcome, OutputFormat};
use super::terminal;
use crate::codec::json::Json;
use crate::config::state::StateLocation;
use crate::object;
use crate::store::{State, get_key_name};
use crate::telemetry::log::Level;
use crate::util::error::{Error, Result};

pub fn run_state_command(invocation: &Invocation) -> Result<Outcome> {
    let is_purge = match invocation.arguments[0].as_str() {
        "show" => false,
        "purge" => true,
        other => {
            return Err(Error::invalid(format!("unknown action {other:?}"))
                .with_hint("use `show` or `purge`"));
        }
    };
    let mut settings = invocation.load_settings(Level::Warn)?;
    match &mut settings.state.location {
        StateLocation::Memory => {
            return Err(Error::invalid(
                "STATE_URL is `memory`, so nothing is stored outside a running bridge",
            )
            .with_hint("restart the bridge to delete its state"));
        }
        StateLocation::File { path, .. } if matches!(path.try_exists(), Ok(false)) => {
            return Err(Error::invalid(format!("{} does not exist", path.display()))
                .with_hint("run this with the bridge's DATA_DIR and STATE_URL"));
        }
        location => location.disable_fallback(),
    }
    let state = State::open(&settings.state, None)?;
    let mut usage = state.list_usage()?;
    if let Some(key) = &invocation.key {
        usage.retain(|(owner, _)| get_key_name(owner) == key);
        if usage.is_empty() {
            return Err(
                Error::invalid(format!("nothing is stored for the key {key:?}"))
                    .with_hint("`flybridge state show` lists the keys"),
            );
        }
    }
    if is_purge {
        state.purge(&Vec::from_iter(
            usage.iter().map(|(owner, _)| owner.clone()),
        ))?;
    }
    if invocation.format == OutputFormat::Json {
        let keys = usage
            .iter()
            .map(|(name, bytes)| object! {"name": name, "bytes": *bytes});
        let keys = Json::from_items(keys);
        terminal::print_json(
            &object! {"location": state.description, "purged": is_purge, "keys": keys},
        );
        return Ok(Outcome::Success);
    }
    let verb = if is_purge {
        "Deleted from"
    } else {
        "Stored in"
    };
    let suffix = if usage.is_empty() { " nothing" } else { "" };
    terminal::print(&format!("{verb} {}:{suffix}\n", state.description));
    for (name, bytes) in usage {
        terminal::print(&format!("{:>10} KB  key {name}\n", bytes.div_ceil(1024)));
    }
    Ok(Outcome::Success)
}
