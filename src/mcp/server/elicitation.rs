//! Passes a server's question on to the host of a `tools/call`.
//!
//! A modern host gets an `input_required` result, and repeats the call. A legacy host gets a
//! request on the call's stream, and posts its response separately, possibly to another bridge.
//! Both go through the store, so that neither needs a session.
//!
//! These are stored formats, version 1: the records of the namespaces below. They last an hour.

use crate::codec::json::{Json, Object, Raw};
use crate::codec::jsonrpc::{INTERNAL_ERROR, INVALID_PARAMS, RpcError, RpcResult};
use crate::object;
use crate::store::{Namespace, Partition};
use crate::tool::elicitation::{Action, Answer, Elicitation, ElicitationModes};
use crate::types::context::RequestContext;
use crate::util::error::Result;
use crate::util::ids::{self, Sha256, encode_hex};
use std::time::Duration;

/// The `Elicitation` of each suspended call, by the hash of its `requestState`, caller and call.
const SUSPENDED_CALLS: Namespace = Namespace("suspended.1");

/// By the id of a request to a legacy host: empty until the host responds, and then its result.
const HOST_RESPONSES: Namespace = Namespace("elicited.1");

const TTL: Duration = Duration::from_hours(1);
const RESPONSE_TIMEOUT: Duration = Duration::from_mins(15);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

const SESSION_PREFIX: &str = "elicitation";

/// Returns a session id that records `modes`, or `None` if there is nothing to record. It grants
/// nothing, so a host may forge one.
pub fn build_session_id(modes: ElicitationModes) -> Option<String> {
    let [form, url] = [(modes.form, ".form"), (modes.url, ".url")]
        .map(|(is_set, name)| if is_set { name } else { "" });
    (modes.form || modes.url)
        .then(|| format!("{SESSION_PREFIX}{form}{url}.{}", ids::generate_id("")))
}

pub fn parse_session_id(session_id: &str) -> ElicitationModes {
    let has_mode = |name| {
        session_id.starts_with(SESSION_PREFIX) && session_id.split('.').any(|part| part == name)
    };
    ElicitationModes {
        form: has_mode("form"),
        url: has_mode("url"),
    }
}

fn get_store(context: &RequestContext) -> Partition {
    context.store.clone().with_ttl(TTL)
}

/// Sends `elicitation` to a legacy host with `send`, and waits for the `ElicitResult`.
pub fn ask_legacy_host(
    elicitation: &Elicitation,
    context: &RequestContext,
    send: &dyn Fn(Json),
) -> Json<'static> {
    let (id, store) = (ids::generate_id(""), get_store(context));
    let wait_for_result = || -> Result<Option<Json<'static>>> {
        store.put(HOST_RESPONSES, &id, String::new())?;
        store.publish();
        send(object! {
            "jsonrpc": "2.0",
            "id": id,
            "method": "elicitation/create",
            "params": elicitation.params,
        });
        let timeout = context.cancel.with_timeout(RESPONSE_TIMEOUT);
        loop {
            match store.get(HOST_RESPONSES, &id)? {
                Some(text) if text.is_empty() => timeout.sleep(POLL_INTERVAL)?,
                text => {
                    return Ok(
                        text.and_then(|text| Raw::parse_object(&text).ok().map(Json::from_value))
                    );
                }
            }
        }
    };
    let result = wait_for_result();
    store.delete(HOST_RESPONSES, &id);
    result
        .ok()
        .flatten()
        .unwrap_or_else(|| Action::Cancel.to_result())
}

/// Delivers a legacy host's response to the request that waits for it. Ignores any other response.
pub fn deliver_response(id: Raw, result: Result<Raw, RpcError>, context: &RequestContext) {
    let result = result.map_or_else(|_| Action::Cancel.to_result(), Json::from_value);
    let id = id.as_string_or_empty();
    let _ = get_store(context).compare_and_swap(HOST_RESPONSES, &id, Some(""), result.into_text());
}

/// A state is valid only for the caller and the call that it was issued for.
fn build_record_id(state: &str, params: Raw, context: &RequestContext) -> String {
    let [name, arguments] = params.get_fields(["name", "arguments"]);
    let arguments = arguments.or(Raw::EMPTY_OBJECT).to_tree().map(|mut tree| {
        tree.sort_all_objects();
        tree.to_string()
    });
    let mut hasher = Sha256::default();
    hasher.update(&context.caller.compute_user_digest());
    for field in [
        state,
        &name.as_string_or_empty(),
        &arguments.unwrap_or_default(),
    ] {
        hasher.add_field(field);
    }
    encode_hex(&hasher.finish())
}

/// Stores `elicitation`, which the call with `params` has asked. Returns the modern result for it.
pub fn suspend_call(elicitation: &Elicitation, params: Raw, context: &RequestContext) -> RpcResult {
    let (state, store) = (ids::generate_id(""), get_store(context));
    store
        .put_content(
            SUSPENDED_CALLS,
            &build_record_id(&state, params, context),
            elicitation.to_json(),
        )
        .map_err(|error| RpcError::new(INTERNAL_ERROR, error.to_string()))?;
    store.publish();
    let mut requests = Object::default();
    requests.set(
        &*elicitation.key,
        object! {"method": "elicitation/create", "params": elicitation.params},
    );
    Ok(object! {"resultType": "input_required", "inputRequests": requests, "requestState": state})
}

/// Returns the question that the call with `params` continues, with the host's answer if it has
/// one.
pub fn load_suspended_call(
    params: Raw,
    context: &RequestContext,
) -> Result<Option<Result<Answer, Elicitation>>, RpcError> {
    let Some(state) = params.get("requestState").as_string() else {
        return Ok(None);
    };
    let text =
        get_store(context).get_content(SUSPENDED_CALLS, &build_record_id(&state, params, context));
    let elicitation = text
        .ok()
        .flatten()
        .and_then(|text| Elicitation::from_json(Raw::parse(&text).ok()?));
    let message =
        "`requestState` has expired, or belongs to another call; repeat the call without it";
    let elicitation = elicitation.ok_or_else(|| RpcError::new(INVALID_PARAMS, message))?;
    let result = params.get("inputResponses").get(&elicitation.key);
    Ok(Some(if result.is_object() {
        Ok(elicitation.with_result(Json::from_value(result)))
    } else {
        Err(elicitation)
    }))
}
