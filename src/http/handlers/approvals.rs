//! `/approvals`: the approval requests that await a reply. A key sees its own, and those of the
//! keys whose approver it is. The owner key sees all of them.

use crate::approval::{OpenRequest, list_open_requests};
use crate::codec::json::{Json, Raw};
use crate::http::handler_context::HttpCall;
use crate::store::{Partition, get_key_name};
use crate::tool::Agreement;
use crate::types::context::RequestContext;
use crate::util::error::{Error, ErrorKind, Result};
use crate::{log, object};
use std::cmp::Reverse;

/// The text, its JSON string, and the response body.
const TEXT_COPIES: usize = 3;

pub fn list_requests(call: &mut HttpCall, context: &mut RequestContext) -> Result<()> {
    let mut requests = load_visible_requests(call, context)?;
    requests.sort_by_key(|request| Reverse(request.get_creation_time()));
    let to_json = |request: &OpenRequest| {
        object! {
            "decidable": may_decide(call, context, request.get_key_name()),
            ..request.to_json()
        }
    };
    let body = object! {"requests": Json::from_items(requests.iter().map(to_json))};
    call.responder.send_json(&body);
    Ok(())
}

/// Handles `/approvals/ID`, which adds the calls in full.
pub fn get_request(call: &mut HttpCall, context: &mut RequestContext) -> Result<()> {
    let request = find_request(call, context, call.path.trim_start_matches("/approvals/"))?;
    let text = request.format_calls()?;
    context
        .memory
        .grow(TEXT_COPIES * text.len(), &context.cancel)?;
    call.responder
        .send_json(&object! {"text": text, ..request.to_json()});
    Ok(())
}

/// Handles `/approvals/decisions`, whose body is `{"id", "decision"}`.
pub fn record_decision(call: &mut HttpCall, context: &mut RequestContext) -> Result<()> {
    let body = call.read_json_body(context)?;
    let [id, decision] = Raw::parse_object(&body)
        .map_err(Error::invalid)?
        .get_fields(["id", "decision"])
        .map(Raw::as_string_or_empty);
    let request = find_request(call, context, &id)?;
    if !may_decide(call, context, request.get_key_name()) {
        return Err(Error::new(
            ErrorKind::PermissionDenied,
            "this key is not the request's approver",
        ));
    }
    let agreement = Agreement::parse(&decision);
    if agreement.map_or("no", Agreement::as_str) != decision {
        return Err(Error::invalid(
            "`decision`: expected yes, always, all or no",
        ));
    }
    if !request.record_decision(agreement)? {
        return Err(Error::invalid("the request has been decided already"));
    }
    log!(
        Info,
        "[{}] key {} decided {decision} on the approval request {id}",
        context.id,
        context.caller.key_name
    );
    call.responder
        .send_json(&object! {"id": &*id, "decision": &*decision});
    Ok(())
}

/// Returns true if the key `key_name` has an approver, and the caller is that or the owner.
fn may_decide(call: &HttpCall, context: &RequestContext, key_name: &str) -> bool {
    let keys = &call.bridge.get_owner_snapshot().keys;
    let approver = keys
        .iter()
        .find(|key| key.name == key_name)
        .and_then(|key| key.approver.as_ref());
    approver.is_some_and(|name| {
        *name == context.caller.key_name || context.caller.get_restricted_key().is_none()
    })
}

fn find_request(call: &HttpCall, context: &RequestContext, id: &str) -> Result<OpenRequest> {
    let request = load_visible_requests(call, context)?
        .into_iter()
        .find(|request| request.id == id);
    request.ok_or_else(|| {
        Error::new(
            ErrorKind::RouteNotFound,
            "no open approval request has this id",
        )
        .with_hint("it has been answered, or has expired")
    })
}

fn load_visible_requests(call: &HttpCall, context: &RequestContext) -> Result<Vec<OpenRequest>> {
    let mut requests = Vec::new();
    for store in Partition::list_all(&call.bridge.state, None) {
        let label = store.get_owner();
        if context
            .caller
            .get_restricted_key()
            .is_none_or(|own_label| own_label == label)
            || may_decide(call, context, get_key_name(label))
        {
            requests.extend(list_open_requests(&store)?);
        }
    }
    Ok(requests)
}
