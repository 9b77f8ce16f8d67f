//! `flybridge check`: tests the settings, servers and models, and prints a hint for each error.

mod models;
mod report;

use super::invocation::{Invocation, Outcome};
use super::one_shot::start_bridge;
use crate::config::settings::Settings;
use crate::config::state::StateLocation;
use crate::gateway::{Bridge, Snapshot};
use crate::http;
use crate::http::auth;
use crate::store::State;
use crate::telemetry::activity::open_activity_file;
use crate::telemetry::log::Level;
use crate::util::error::{Error, ErrorKind, Result};
use report::Report;
use std::collections::BTreeMap;

#[expect(clippy::unnecessary_wraps, reason = "every command has this signature")]
pub fn run_check_command(invocation: &Invocation) -> Result<Outcome> {
    let mut report = Report::new(invocation.format);
    if let Err(error) = run_all_checks(invocation, &mut report) {
        report.add_error("settings", error);
    }
    Ok(report.print_summary())
}

fn run_all_checks(invocation: &Invocation, report: &mut Report) -> Result<()> {
    let settings = invocation.load_settings(Level::Error)?;
    check_port(&settings, report);
    if let Some(Err(error)) = settings.activity_file.as_deref().map(open_activity_file) {
        report.add_error("settings", error);
    }
    check_state_store(&settings, report);
    let bridge = start_bridge(settings)?;
    for warning in bridge.get_owner_snapshot().config_warnings.iter() {
        report.add_error("settings", warning);
    }
    check_servers(&bridge, report);
    check_keys(&bridge.get_owner_snapshot(), report);
    for route in bridge.get_owner_snapshot().models.configured() {
        models::check_chat_model(route, report);
    }
    models::check_vision(&bridge.get_owner_snapshot(), report);
    for format in crate::document::check_formats() {
        match format {
            Ok(name) => report.add_success("formats", format!("{name}: supported")),
            Err(error) => report.add_note("formats", error),
        }
    }
    bridge.stop();
    Ok(())
}

fn check_port(settings: &Settings, report: &mut Report) {
    if let Some(key) = &settings.api_key
        && let Err(error) = auth::check_exposure(key, &settings.host)
    {
        return report.add_error("settings", error);
    }
    if let Some(Err(error)) = settings.tls.as_ref().map(http::server::load_tls_config) {
        return report.add_error("settings", error);
    }
    match http::bind_listener(settings) {
        Ok((_, address)) => {
            report.add_success("settings", format!("the bridge can listen on {address}"));
        }
        // The port is most likely bound by a running bridge.
        Err(error) if error.kind == ErrorKind::PortInUse => {
            report.add_note(
                "settings",
                format!("{error} (expected if flybridge is running)"),
            );
        }
        Err(error) => report.add_error("settings", error),
    }
}

fn check_state_store(settings: &Settings, report: &mut Report) {
    if !settings.state.location.exists()
        && matches!(
            settings.state.location,
            StateLocation::File {
                is_default: true,
                ..
            }
        )
    {
        return;
    }
    match State::open(&settings.state, None).and_then(|state| state.list_usage().map(|_| state)) {
        Ok(state) => report.add_success("state", format!("stored in {}", state.description)),
        Err(error) => report.add_error("state", error),
    }
}

fn check_servers(bridge: &Bridge, report: &mut Report) {
    let snapshot = bridge.get_owner_snapshot();
    let servers = &snapshot.servers;
    if servers.is_empty() {
        let file = bridge.initial_settings.config_file.display();
        report.add_note("servers", format!("no server is active; add one to {file}"));
    }
    for server in servers {
        let subject = format!("server {}", server.handle.get_config().display_name);
        let status = server.handle.get_status();
        if let Some(sandbox) = &status.sandbox {
            if sandbox.is_confined() {
                report.add_success(&subject, format!("sandboxed: {}", sandbox.summary));
            }
            for limitation in sandbox.list_limitations() {
                report.add_note(&subject, limitation);
            }
        }
        if !status.phase.is_healthy() {
            report.add_error(
                &subject,
                status
                    .last_error
                    .as_ref()
                    .map_or_default(Error::format_for_operator),
            );
            continue;
        }
        for (name, change) in server.changes.iter() {
            let key = &server.handle.get_config().key;
            let message = format!(
                "{}\nto accept that, run `flybridge trust {key}`",
                change.format_summary(name)
            );
            if server.pins_tools {
                report.add_error(&subject, message);
            } else {
                report.add_note(&subject, message);
            }
        }
        let tools: Vec<_> = status
            .tools
            .iter()
            .map(|spec| server.get_tool_ref(&spec.name))
            .collect();
        for pattern in server.filter.find_unmatched_patterns(&tools) {
            report.add_note(
                &subject,
                format!("the filter pattern {pattern:?} matches no tool"),
            );
        }
        for pattern in server.approval_rules.find_unmatched_patterns(&tools) {
            report.add_note(
                &subject,
                format!("the approval pattern {pattern:?} matches no tool"),
            );
        }
        report.add_success(
            &subject,
            format!(
                "ready, with {} tools",
                server.list_allowed_tools(&status).len()
            ),
        );
        for (policy, names) in group_tools_by_policy(&snapshot, &server.handle.get_config().key) {
            report.add_success(&subject, format!("{policy}: {}", names.join(", ")));
        }
    }
}

fn check_keys(snapshot: &Snapshot, report: &mut Report) {
    for key in snapshot.keys.iter() {
        let subject = format!("key {}", key.name);
        let servers = key.scope.servers.as_deref().unwrap_or_default();
        match &key.digest {
            Ok(_) if key.has_expired() => report.add_note(&subject, "it has expired"),
            Ok(_) if servers.is_empty() => {
                report.add_note(&subject, "`servers` is empty, so no tools are exposed");
            }
            Ok(_) => {
                report.add_success(&subject, format!("allowed servers: {}", servers.join(", ")));
            }
            Err(error) => report.add_error(&subject, error),
        }
    }
    for config in snapshot
        .servers
        .iter()
        .map(|server| server.handle.get_config())
    {
        let keys = snapshot
            .keys
            .iter()
            .filter(|key| key.scope.has_server(&config.key));
        let names: Vec<_> = keys.map(|key| key.name.as_str()).collect();
        if config.per_user.is_none() && !names.is_empty() {
            let note = format!(
                "shared by the keys owner, {}; \
                 if the server is stateful, such as a browser, set `perUser`",
                names.join(", ")
            );
            report.add_note(&format!("server {}", config.display_name), note);
        }
    }
}

/// Returns the tool names of `server`, grouped by tool kind and approval policy.
fn group_tools_by_policy<'a>(
    snapshot: &'a Snapshot,
    server: &str,
) -> BTreeMap<String, Vec<&'a str>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for entry in snapshot
        .catalog
        .entries
        .iter()
        .filter(|entry| entry.is_from(server))
    {
        let policy = entry
            .policy
            .format_summary(snapshot.settings.tools.approval);
        groups.entry(policy).or_default().push(entry.name.as_str());
    }
    groups
}
