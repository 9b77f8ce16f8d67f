//! `/activity`: lists requests, newest first. The owner key sees all of them, and a restricted key
//! sees only its own.

use crate::codec::form::get_field;
use crate::codec::json::Json;
use crate::http::handler_context::HttpCall;
use crate::object;
use crate::store::ActivityQuery;
use crate::types::context::RequestContext;
use crate::util::clock;
use crate::util::error::{Error, ErrorKind, Result};
use std::time::Duration;

const STORE_ERROR: &str = "the state store is failing, so requests may be missing";

const MAX_REQUESTS: usize = 200;

const PARAMETERS: [&str; 9] = [
    "id", "key", "user", "tool", "outcome", "since", "until", "before", "limit",
];

pub fn list_requests(call: &mut HttpCall, context: &mut RequestContext) -> Result<()> {
    let mut query = parse_query(call.request.url.split_once('?').unwrap_or_default().1)?;
    query.label = context.caller.get_restricted_key().map(String::from);
    if query.label.is_some()
        && query
            .key
            .as_ref()
            .is_some_and(|name| *name != context.caller.key_name)
    {
        return Err(Error::new(
            ErrorKind::PermissionDenied,
            "`key`: this key may list only its own requests",
        ));
    }
    let page = call.activity.find_records(&query, &context.cancel)?;
    // Reserve three copies: the JSON array, the response body and the serialized response.
    let bytes: usize = page
        .records
        .values()
        .map(|record| record.as_text().len())
        .sum();
    context.memory.grow(3 * bytes, &context.cancel)?;
    call.responder.send_json(&object! {
        "requests": Json::from_items(page.records.values().rev()),
        "next": page.next_cursor.map(|cursor| cursor.to_string()),
        "error": call.bridge.state.get_error().map(|_| STORE_ERROR),
    });
    Ok(())
}

fn parse_query(text: &str) -> Result<ActivityQuery> {
    let mut names = text.split('&').filter_map(|pair| pair.split('=').next());
    if let Some(name) = names.find(|name| !name.is_empty() && !PARAMETERS.contains(name)) {
        return Err(Error::invalid(format!("unknown parameter {name:?}"))
            .with_hint(format!("use {}", PARAMETERS.join(", "))));
    }
    let get_text = |name| get_field(text, name).filter(|value| !value.is_empty());
    let parse_field = |name, expected: &str, parse: &dyn Fn(&str) -> Option<u64>| {
        let build_error = || Error::invalid(format!("`{name}`: expected {expected}"));
        get_text(name)
            .map(|value| parse(&value).ok_or_else(build_error))
            .transpose()
    };
    let parse_bound = |name, select: fn(std::ops::Range<u64>) -> u64| {
        let parse = |value: &str| {
            Some(Duration::from_secs(select(clock::parse_utc_period(value)?)).as_micros() as u64)
        };
        parse_field(
            name,
            "a UTC date or time, such as 2027-01-08 or 2027-01-08T09:30:00Z",
            &parse,
        )
    };
    let before = parse_field("before", "the `next` value of a page", &|value| {
        value.parse().ok()
    })?;
    let limit = parse_field("limit", "a number from 1", &|value| {
        value.parse().ok().filter(|limit| *limit > 0)
    })?;
    let start = parse_bound("since", |period| period.start)?.unwrap_or(0);
    let end = parse_bound("until", |period| period.end)?
        .into_iter()
        .chain(before)
        .min();
    let default_limit = if get_text("id").is_some() {
        1
    } else {
        MAX_REQUESTS
    };
    Ok(ActivityQuery {
        id: get_text("id"),
        label: None,
        key: get_text("key"),
        user: get_text("user"),
        tool: get_text("tool"),
        outcome: get_text("outcome"),
        cursors: start..end.unwrap_or(u64::MAX),
        limit: limit.map_or(default_limit, |limit| MAX_REQUESTS.min(limit as usize)),
    })
}
