//! `flybridge key add`, `key list` and `key remove`.

use super::config_file::{parse_config, read_config, update_config};
use super::invocation::{Invocation, Outcome, OutputFormat};
use super::terminal;
use crate::codec::json::Json;
use crate::config::servers::{NamedKey, edit, format_key_hash, format_key_id};
use crate::config::settings::Settings;
use crate::object;
use crate::store::{self, Partition, State};
use crate::telemetry::log::Level;
use crate::util::error::{Error, Result};
use crate::util::ids;
use std::sync::Arc;

pub fn run_key_command(invocation: &Invocation) -> Result<Outcome> {
    let settings = invocation.load_settings(Level::Error)?;
    match Vec::from_iter(invocation.arguments.iter().map(String::as_str))[..] {
        ["add", name] => add_key(name, invocation, &settings),
        ["remove", name] => remove_key(name, &settings),
        ["list"] => list_keys(invocation.format, &settings),
        _ => Err(Error::invalid(
            "expected `key add NAME`, `key list` or `key remove NAME`",
        )),
    }
    .map(|()| Outcome::Success)
}

fn add_key(name: &str, invocation: &Invocation, settings: &Settings) -> Result<()> {
    let secret = ids::generate_secret()?;
    let mut members = vec![format!("\"keyHash\": \"{}\"", format_key_hash(&secret))];
    for (field, values) in &invocation.key_fields {
        let last_value = values.last().map_or("", String::as_str);
        let json = match *field {
            "servers" | "models" => Json::from_value(values).into_text(),
            "readOnly" => last_value.into(),
            "tokensPerDay" | "requestsPerMinute" if let Ok(count) = last_value.parse::<u64>() => {
                count.to_string()
            }
            _ => Json::from_value(last_value).into_text(),
        };
        members.push(format!("\"{field}\": {json}"));
    }
    update_config(settings, |text| {
        if edit::remove_key(text, name)?.is_some() {
            return Err(
                Error::invalid(format!("key {name:?} already exists")).with_hint("remove it first")
            );
        }
        let text = edit::add_key(text, name, &format!("{{ {} }}", members.join(", ")))?;
        let keys = parse_config(&text, settings)?.keys;
        if keys.iter().any(|key| key.name == name && key.has_expired()) {
            return Err(Error::invalid("--expires is in the past").with_hint("give a later date"));
        }
        Ok(text)
    })?;
    let has_servers = invocation
        .key_fields
        .iter()
        .any(|(field, _)| *field == "servers");
    terminal::eprint(&format!(
        "Added the key {name:?} to {}{}. Its secret is shown only now:\n",
        settings.config_file.display(),
        if has_servers { "" } else { ", without tools" }
    ));
    terminal::print(&format!("{secret}\n"));
    Ok(())
}

fn remove_key(name: &str, settings: &Settings) -> Result<()> {
    let file = settings.config_file.display();
    update_config(settings, |text| {
        let edited = edit::remove_key(text, name)?
            .ok_or_else(|| Error::invalid(format!("{file} has no key {name:?}")))?;
        match parse_config(&edited, settings) {
            Err(error) if parse_config(text, settings).is_ok() => {
                Err(error.with_context("removing the key would invalidate the config"))
            }
            _ => Ok(edited),
        }
    })?;
    terminal::print(&format!("Removed the key {name:?} from {file}.\n"));
    Ok(())
}

fn list_keys(format: OutputFormat, settings: &Settings) -> Result<()> {
    let keys = parse_config(&read_config(settings)?, settings)?.keys;
    let state = settings
        .state
        .location
        .exists()
        .then(|| State::open(&settings.state, None).map(Arc::new))
        .transpose()?;
    let mut descriptions = Vec::new();
    for key in &keys {
        let tokens = state
            .as_ref()
            .map_or(Ok(0), |state| load_todays_tokens(key, state))?;
        descriptions.push(object! {"tokens_today": tokens, ..key.to_json()});
        if format == OutputFormat::Text {
            terminal::print(&format_key(key, tokens));
        }
    }
    if format == OutputFormat::Json {
        terminal::print_json(&Json::from_value(descriptions));
    } else if keys.is_empty() {
        terminal::eprint(
            "There is only the owner's key. To add one, run `flybridge key add NAME`.\n",
        );
    }
    Ok(())
}

fn load_todays_tokens(key: &NamedKey, state: &Arc<State>) -> Result<u64> {
    let label = match &key.digest {
        Ok(digest) => store::resolve_key_label(state, &key.name, &format_key_id(digest))?,
        Err(_) => key.name.clone(),
    };
    Ok(store::load_daily_tokens(&Partition::new(state, &label), 1)?
        .iter()
        .sum())
}

fn format_key(key: &NamedKey, tokens: u64) -> String {
    let budget = key
        .tokens_per_day
        .map_or_default(|count| format!(" of {count}"));
    let servers = key.scope.servers.as_deref().unwrap_or_default();
    let details = [
        Some(format!("{tokens}{budget} tokens today")),
        Some(if servers.is_empty() {
            "no tools".into()
        } else {
            format!("servers {}", servers.join(", "))
        }),
        key.scope
            .approval_rules
            .is_read_only
            .then(|| "read-only".into()),
        key.requests_per_minute
            .map(|count| format!("{count} requests a minute")),
        key.default_model
            .as_ref()
            .map(|name| format!("model {name}")),
        key.approver.as_ref().map(|name| format!("approver {name}")),
        key.format_expiry()
            .map(|date| format!("valid through {date}")),
        key.digest.as_ref().err().map(ToString::to_string),
    ];
    format!(
        "{:<12} {:<8} {}\n",
        key.name,
        key.get_state(),
        Vec::from_iter(details.into_iter().flatten()).join("; ")
    )
}
