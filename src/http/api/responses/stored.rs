//! Stores responses that later requests reference by `previous_response_id` or `item_reference`.
//!
//! This is a stored format, version 1: `{previous_id, input, output}` in the namespace
//! `responses.1`, under the digest of the caller that created the response, and its id.

use crate::codec::json::{Json, Raw};
use crate::object;
use crate::store::parse_record;
use crate::store::{self, Namespace, Partition};
use crate::types::context::RequestContext;
use crate::util::error::{Error, ErrorKind, Result};
use crate::util::ids;
use crate::util::redaction::redact_and_truncate;
use std::collections::HashMap;

const NAMESPACE: Namespace = Namespace("responses.1");

const RESPONSE_PREFIX: &str = "resp_";
const RANDOM_DIGITS: usize = 16;

pub fn generate_response_id() -> String {
    ids::generate_id(RESPONSE_PREFIX)
}

/// Builds an item id that encodes `response_id` and `index`, so that items need no lookup table.
pub fn format_item_id(prefix: &str, response_id: &str, index: usize) -> String {
    format!(
        "{prefix}_{}{index:02}",
        response_id.trim_start_matches(RESPONSE_PREFIX)
    )
}

/// Parses an id from `format_item_id` into its response id and index. Returns `None` if `id` has
/// another format.
pub fn parse_item_id(id: &str) -> Option<(String, usize)> {
    let (digits, index) = id.split_once('_')?.1.split_at_checked(RANDOM_DIGITS)?;
    Some((format!("{RESPONSE_PREFIX}{digits}"), index.parse().ok()?))
}

struct StoredResponse {
    previous_id: Option<String>,
    /// The array of input items, or null if it was too large to store.
    input: Json<'static>,
    output: Vec<Json<'static>>,
}

/// The stored responses that one request references.
pub struct History {
    store: Partition,
    /// The prefix of this caller's record ids.
    caller_id: String,
    previous_id: Option<String>,
    /// The `previous_response_id` chain, oldest first.
    chain: Vec<StoredResponse>,
    /// The output items of each response that an `item_reference` points into.
    referenced: HashMap<String, Vec<Json<'static>>>,
}

impl History {
    /// Loads the response chain that ends at `previous_id`, and the responses that `items`
    /// reference.
    pub(super) fn load(
        context: &RequestContext,
        previous_id: Option<&str>,
        items: &[Raw],
    ) -> Result<History> {
        let mut history = History {
            store: context.store.clone(),
            caller_id: ids::encode_hex(&context.caller.compute_digest()[..16]),
            previous_id: previous_id.map(String::from),
            chain: Vec::new(),
            referenced: HashMap::new(),
        };
        let mut next_id = history.previous_id.clone();
        while let Some(id) = next_id {
            let stored = history
                .load_response(&id, context)?
                .filter(|stored| stored.input.as_raw().is_array());
            let stored =
                stored.ok_or_else(|| build_not_found_error("previous_response_id", &id))?;
            next_id = stored.previous_id.clone();
            history.chain.push(stored);
        }
        history.chain.reverse();
        for id in items.iter().filter_map(|item| get_referenced_id(*item)) {
            if let Some((response_id, _)) = parse_item_id(&id)
                && !history.referenced.contains_key(&response_id)
            {
                let stored = history.load_response(&response_id, context)?;
                history
                    .referenced
                    .insert(response_id, stored.map_or_default(|stored| stored.output));
            }
        }
        Ok(history)
    }

    fn load_response(&self, id: &str, context: &RequestContext) -> Result<Option<StoredResponse>> {
        if id.len() != RESPONSE_PREFIX.len() + RANDOM_DIGITS {
            return Ok(None);
        }
        let Some(text) = self
            .store
            .get_content(NAMESPACE, &format!("{}-{id}", self.caller_id))?
        else {
            return Ok(None);
        };
        context.memory.grow(text.len(), &context.cancel)?;
        let [previous_id, input, output] =
            parse_record(&text)?.get_fields(["previous_id", "input", "output"]);
        Ok(Some(StoredResponse {
            previous_id: previous_id.as_string().map(String::from),
            input: Json::from_value(input),
            output: output.iter_items().map(Json::from_value).collect(),
        }))
    }

    /// Iterates over the input and output items of each response in `chain`, oldest first.
    pub(super) fn iter_previous_items(&self) -> impl Iterator<Item = Raw<'_>> {
        self.chain.iter().flat_map(|response| {
            let input = response.input.as_raw().iter_items();
            input.chain(response.output.iter().map(Json::as_raw))
        })
    }

    /// Returns the stored item that `item` references, or `item` if it is not a reference.
    pub(super) fn resolve_item<'a>(&'a self, item: Raw<'a>) -> Result<Raw<'a>> {
        let Some(id) = get_referenced_id(item) else {
            return Ok(item);
        };
        let stored = parse_item_id(&id)
            .and_then(|(response_id, index)| self.referenced.get(&response_id)?.get(index));
        stored
            .map(Json::as_raw)
            .ok_or_else(|| build_not_found_error("item_reference", &id))
    }

    /// Stores the response to this request, without `input` if that is too large. All references in
    /// `input` must be resolved.
    pub(super) fn store_response(&self, id: &str, input: &[Raw], output: &[Json<'static>]) {
        let store_with_input = |input: Option<&[Raw]>| {
            let json = object! {"previous_id": self.previous_id, "input": input, "output": output};
            self.store
                .put_content(NAMESPACE, &format!("{}-{id}", self.caller_id), json)
        };
        let input_bytes = input.iter().map(|item| item.as_text().len()).sum();
        let memory = store::reserve_write_memory(input_bytes);
        if memory.is_none() || store_with_input(Some(input)).is_err() {
            let _ = store_with_input(None);
        }
        self.store.publish();
    }
}

/// Returns the referenced id if `item` is an item reference. A reference may omit `type`.
pub(super) fn get_referenced_id(item: Raw) -> Option<String> {
    let [kind, role, id] = item.get_fields(["type", "role", "id"]);
    let is_reference = kind.equals_str("item_reference") || (kind.is_null() && role.is_null());
    id.as_string().filter(|_| is_reference).map(String::from)
}

fn build_not_found_error(parameter: &'static str, id: &str) -> Error {
    let message = format!(
        "`{parameter}` references {:?}, which is not found; responses are stored for each \
         caller, within STATE_RETENTION_DAYS and STATE_LIMIT",
        redact_and_truncate(id, 100)
    );
    Error::new(ErrorKind::ResponseNotFound(parameter), message)
        .with_hint("send the full conversation as `input`, with `store: false`")
}
