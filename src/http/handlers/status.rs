//! Handlers for the health, status and metrics routes.
#![expect(clippy::unnecessary_wraps, reason = "every handler has this signature")]

use crate::codec::json::{Json, ObjectWriter};
use crate::config::servers::OWNER_KEY_NAME;
use crate::context::route::Route;
use crate::gateway::{Bridge, Snapshot};
use crate::http::auth::KeyIdentity;
use crate::http::handler_context::HttpCall;
use crate::http::ui;
use crate::object;
use crate::provider::Model;
use crate::store::{Partition, State, USAGE_COUNTERS, load_daily_tokens};
use crate::telemetry::metrics;
use crate::types::context::RequestContext;
use crate::util::error::{Error, Result};
use serde_json::Value;

/// Sentinel key name for unauthenticated requests. It has no permissions.
const ANONYMOUS_KEY_NAME: &str = "\0";

/// Serves the status page if the client accepts `text/html`, and a short JSON object otherwise.
pub fn get_index(call: &mut HttpCall) -> Result<()> {
    call.responder.add_header("Vary", "Accept");
    if call
        .request
        .get_header("accept")
        .is_some_and(|types| types.contains("text/html"))
    {
        ui::send_document(&mut call.responder);
    } else {
        call.responder.send_json(&object! {
            "name": "flybridge",
            "version": crate::VERSION,
            "message": "flybridge is running",
        });
    }
    Ok(())
}

pub fn get_health(call: &mut HttpCall) -> Result<()> {
    call.responder.send_json(&object! {"status": "ok"});
    Ok(())
}

/// Handles `/status`. An unauthenticated request gets the fields of MCPBridge's `/status`, and an
/// authenticated request also gets server and config details.
pub fn get_status(call: &mut HttpCall) -> Result<()> {
    let keys = call.bridge.get_owner_snapshot().keys.clone();
    let identity = call.auth.check_key(&call.request, &keys).ok();
    let key = match &identity {
        Some(identity) => identity.get_name(),
        // Otherwise a caller with a restricted key could see more by omitting the key.
        None if !keys.is_empty() => ANONYMOUS_KEY_NAME,
        None => OWNER_KEY_NAME,
    };
    // For an unauthenticated monitor, `status` still covers the entire bridge.
    let health_snapshot = call.bridge.get_health_checked_snapshot(
        identity
            .as_ref()
            .map_or(OWNER_KEY_NAME, KeyIdentity::get_name),
    );
    let (status, ready_count) = evaluate_health(&health_snapshot, &call.bridge.state);

    // Take a new snapshot after reading the server phases, so that a `ready` response lists all
    // tools.
    let snapshot = call.bridge.get_snapshot(key);
    let mut tools = Vec::new();
    for entry in &snapshot.catalog.entries {
        tools.push(object! {"name": entry.name, "description": entry.spec.description});
    }
    let models: Vec<_> = snapshot
        .models
        .list_models()
        .iter()
        .map(|listed| listed.get_name().to_string())
        .collect();
    let authenticated_fields = identity.as_ref().map_or_else(
        || object! {},
        |identity| build_status_details(&snapshot, &call.bridge.state, identity.get_name()),
    );
    call.responder.send_json(&object! {
        "status": status,
        "servers_count": ready_count,
        "tools_count": tools.len(),
        "default_model": snapshot.models.get_default_route().name,
        "available_tools": tools,
        "available_models": models,
        ..authenticated_fields
    });
    Ok(())
}

/// Returns the bridge's status and the number of healthy servers.
fn evaluate_health(snapshot: &Snapshot, state: &State) -> (&'static str, usize) {
    let has_failed_model = snapshot
        .models
        .configured()
        .any(|route| route.get_error().is_some());
    let ready_count = snapshot
        .servers
        .iter()
        .filter(|server| server.handle.get_display_status().phase.is_healthy())
        .count();
    let status = if snapshot.is_starting() {
        "starting"
    } else if ready_count < snapshot.servers.len()
        || snapshot.config_error.is_some()
        || has_failed_model
        || state.get_error().is_some()
    {
        "degraded"
    } else {
        "ready"
    };

    (status, ready_count)
}

/// Handles `/status/details`, which the status page requests once it is authenticated.
pub fn get_details(call: &mut HttpCall, context: &mut RequestContext) -> Result<()> {
    let key = &context.caller.key_name;
    let snapshot = call.bridge.get_snapshot(key);
    let approval = snapshot.settings.tools.approval;
    let mut tools = Vec::new();
    for entry in &snapshot.catalog.entries {
        tools.push(object! {
            "name": entry.name,
            "server": entry.server,
            "description": entry.spec.description,
            "schema": entry.spec.schema,
            "kind": entry.policy.annotations.kind.as_str(),
            "asks": entry.policy.describe_approval(approval),
        });
    }
    let keys = build_key_details(call.bridge, &snapshot, context.caller.get_restricted_key());
    call.responder.send_json(&object! {
        "version": crate::VERSION,
        "tools": tools,
        "key": key,
        "keys": keys,
        ..build_status_details(&snapshot, &call.bridge.state, key)
    });
    Ok(())
}

/// Describes the key with the label `only_key`, or every key.
fn build_key_details(
    bridge: &Bridge,
    snapshot: &Snapshot,
    only_key: Option<&str>,
) -> Vec<Json<'static>> {
    const CHART_DAYS: u64 = 14;
    let totals = bridge.usage_counters.load_totals(&bridge.state, only_key);
    let named_keys = snapshot
        .keys
        .iter()
        .map(|key| (bridge.quotas.get_label(key, &bridge.state), key.to_json()));
    let owner = (
        OWNER_KEY_NAME.into(),
        object! {"name": OWNER_KEY_NAME, "state": "active"},
    );
    let keys = [owner]
        .into_iter()
        .chain(named_keys)
        .filter(|(label, _)| only_key.is_none_or(|own| own == label));
    let to_json = |(label, description): (String, Json)| {
        let mut key = ObjectWriter::default();
        key.extend_members(&description);
        for (counter, count) in USAGE_COUNTERS
            .iter()
            .zip(totals.get(&label).copied().unwrap_or_default())
        {
            key.write_member(counter, count);
        }
        key.write_member(
            "daily_tokens",
            load_daily_tokens(&Partition::new(&bridge.state, &label), CHART_DAYS)
                .unwrap_or_default(),
        );
        key.finish()
    };
    keys.map(to_json).collect()
}

/// Handles `/metrics`. A restricted key gets only the series labeled with its name.
pub fn get_metrics(call: &mut HttpCall, context: &mut RequestContext) -> Result<()> {
    let key_filter = context.caller.get_restricted_key();
    let mut text = String::new();
    if key_filter.is_none() {
        let snapshot = call.bridge.get_health_checked_snapshot(OWNER_KEY_NAME);
        let routes = snapshot.models.configured();
        let models_up: Vec<_> = routes
            .map(|route| (route.name.as_str(), route.get_error().is_none()))
            .collect();
        text = metrics::render_metrics(call.bridge.in_flight_requests.used(), &models_up);
    }
    text += &metrics::render_key_metrics(key_filter);
    call.responder.send_response(
        200,
        "text/plain; version=0.0.4; charset=utf-8",
        text.as_bytes(),
    );
    Ok(())
}

/// Builds the server, model and config fields. Includes errors only if `key` is the owner key,
/// because they may quote the config or a server's stderr.
fn build_status_details(snapshot: &Snapshot, state: &State, key: &str) -> Json<'static> {
    let is_owner = key == OWNER_KEY_NAME;
    let mut servers = Vec::new();
    for server in &snapshot.servers {
        let status = server.handle.get_display_status();
        let config = server.handle.get_config();
        let tools = snapshot
            .catalog
            .entries
            .iter()
            .filter(|entry| entry.is_from(&config.key));
        let error = status.last_error.as_ref().filter(|_| is_owner);
        let changes = server.changes.iter().map(|(name, change)| {
            object! {"name": name, "differences": change.differences, "excluded": server.pins_tools}
        });
        servers.push(object! {
            "name": config.display_name,
            "state": status.phase.as_str(),
            "tools": tools.count(),
            "users": server.handle.count_users(),
            "restarts": status.restarts,
            "changed_tools": is_owner.then(|| Json::from_items(changes)),
            "sandbox": status.sandbox.filter(|_| is_owner).map(|report| report.to_json()),
            "error": Value::from(error.map(Error::format_for_operator)),
        });
    }
    let mut models = Vec::new();
    for route in snapshot.models.configured() {
        let details = if is_owner {
            build_model_details(route)
        } else {
            object! {}
        };
        models.push(object! {
            "name": route.name,
            "state": if route.get_error().is_some() { "failed" } else { "ready" },
            "tools": route.catalog.entries.len(),
            ..details
        });
    }
    let config_error = snapshot.config_error.as_ref().filter(|_| is_owner);
    let config_warnings = is_owner.then(|| snapshot.config_warnings.to_vec());
    let store_error = state.get_error().map(|error| error.to_string());
    object! {
        "store": is_owner.then(|| object! {"location": state.description, "error": store_error}),
        "servers": servers,
        "models": models,
        "config_error": config_error,
        "config_warnings": config_warnings,
    }
}

fn build_model_details(route: &Route) -> Json<'static> {
    let summary = route
        .model()
        .and_then(|model| match model.get_cached_info() {
            Some(info) => Ok(Some(model.format_summary(&*info?))),
            None => Ok(None),
        });
    object! {
        "upstream": summary.as_ref().ok(),
        "quirks": route.model().map_or_default(Model::describe_flags),
        "error": route.get_error().as_ref().map(ToString::to_string),
    }
}
