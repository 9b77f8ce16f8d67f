//! `flybridge add` and `flybridge remove`.

use super::config_file::{parse_config, read_config, update_config};
use super::invocation::{Invocation, Outcome};
use super::one_shot::start_bridge_with_config;
use super::{login, terminal, tools};
use crate::codec::json::Json;
use crate::config::servers::edit;
use crate::supervisor::Phase;
use crate::telemetry::log::Level;
use crate::util::error::{Error, Result};

/// Adds a server. The config file is written only after the server has started successfully.
pub fn run_add_command(invocation: &Invocation) -> Result<Outcome> {
    let settings = invocation.load_settings(Level::Error)?;
    let name = &invocation.arguments[0];
    let entry = format_server_entry(invocation)?;
    let add_entry = |text: &str| {
        if edit::remove_server(text, name)?.is_some() {
            return Err(Error::invalid(format!("server {name:?} already exists"))
                .with_hint("remove it first"));
        }
        edit::add_server(text, name, &entry)
    };
    let text = add_entry(&read_config(&settings)?)?;
    let mut config = parse_config(&text, &settings)?;
    config.servers.retain(|entry| entry.config.key == *name);

    let bridge = start_bridge_with_config(settings, config)?;
    let snapshot = bridge.get_owner_snapshot();
    let status = snapshot
        .servers
        .first()
        .map_or_default(|server| server.handle.get_status());
    bridge.stop();
    let error_message = status.last_error.as_ref().map(Error::format_for_operator);
    if !status.phase.is_healthy() && status.phase != Phase::NeedsLogin {
        let error_message = error_message.unwrap_or("a rule in the config disables it".into());
        return Err(Error::peer(format!(
            "{name:?} was not added: {error_message}"
        )));
    }
    update_config(&snapshot.settings, add_entry)?;
    terminal::print(&format!(
        "Added {name:?} to {}.\n",
        snapshot.settings.config_file.display()
    ));
    if let Some(error_message) = error_message.filter(|_| status.phase == Phase::NeedsLogin) {
        terminal::print_styled(
            terminal::Style::Plain,
            &format!("Warning: {error_message}.\n"),
        );
    }
    for entry in snapshot
        .catalog
        .entries
        .iter()
        .filter(|entry| entry.is_from(name))
    {
        tools::print_tool(entry, snapshot.settings.tools.approval);
    }
    Ok(Outcome::Success)
}

pub fn run_remove_command(invocation: &Invocation) -> Result<Outcome> {
    let settings = invocation.load_settings(Level::Error)?;
    let (name, file) = (&invocation.arguments[0], settings.config_file.display());
    let accounts = login::find_accounts(name, &settings).unwrap_or_default();
    update_config(&settings, |text| {
        let mut text = edit::remove_server(text, name)?
            .ok_or_else(|| Error::invalid(format!("{file} has no server {name:?}")))?;
        while let Some(edited) = edit::remove_server(&text, name)? {
            text = edited;
        }
        let config = parse_config(&text, &settings).map_err(|error| {
            error.with_context("removing the server would invalidate the config")
        })?;
        if config.servers.iter().any(|entry| entry.config.key == *name) {
            let cause = format!("{file} also defines {name:?} under `projects`");
            return Err(Error::invalid(cause).with_hint("remove that entry manually"));
        }
        Ok(text)
    })?;
    terminal::print(&format!("Removed {name:?} from {file}.\n"));
    login::log_out_accounts(&accounts)?;
    Ok(Outcome::Success)
}

fn format_server_entry(invocation: &Invocation) -> Result<String> {
    let quote = |text: &str| Json::from_value(text).into_text();
    let object = |items: &[String], separators: &[char], syntax: &str| {
        let mut members = Vec::new();
        for item in items {
            let (name, value) = item
                .split_once(separators)
                .ok_or_else(|| Error::invalid(format!("expected {syntax}")))?;
            members.push(format!(
                "{}: {}",
                quote(name.trim()),
                quote(value.trim_start())
            ));
        }
        Ok(format!("{{ {} }}", members.join(", ")))
    };
    let Invocation { env, headers, .. } = invocation;
    let (first, rest) = (&invocation.arguments[1], &invocation.arguments[2..]);
    let is_url = rest.is_empty() && first.contains("://");
    let mut members = vec![format!(
        "{}: {}",
        quote(if is_url { "url" } else { "command" }),
        quote(first)
    )];
    if !rest.is_empty() {
        members.push(format!(
            "\"args\": [{}]",
            Vec::from_iter(rest.iter().map(|argument| quote(argument))).join(", ")
        ));
    }
    if (is_url && !env.is_empty()) || (!is_url && !headers.is_empty()) {
        return Err(Error::invalid(
            "--env is for a command, and --header for a URL",
        ));
    }
    if !env.is_empty() {
        members.push(format!(
            "\"env\": {}",
            object(env, &['='], "--env NAME=VALUE")?
        ));
    }
    if !headers.is_empty() {
        members.push(format!(
            "\"headers\": {}",
            object(headers, &[':', '='], "--header 'Name: value'")?
        ));
    }
    Ok(format!("{{ {} }}", members.join(", ")))
}
