//! Lists the approval requests that await a reply, with their calls in full.

use super::format::format_call;
use super::records::{ApprovalRequest, DECISIONS, OPEN_REQUESTS, build_index_id};
use crate::codec::json::Json;
use crate::object;
use crate::store::{Namespace, Partition, get_key_name, parse_record};
use crate::tool::Agreement;
use crate::util::clock::format_rfc3339;
use crate::util::error::Result;

const MAX_REQUESTS: usize = 100;

pub struct OpenRequest {
    pub id: String,
    store: Partition,
    record_id: String,
    user: String,
    request: ApprovalRequest,
}

/// Returns the latest open requests in `store`, the newest first.
pub fn list_open_requests(store: &Partition) -> Result<Vec<OpenRequest>> {
    let mut requests = Vec::new();
    for entry in store.list(
        OPEN_REQUESTS,
        &Namespace::build_prefix_range(""),
        MAX_REQUESTS,
    )? {
        let [id, record_id, user] = parse_record(&entry.value)?
            .get_fields(["id", "record", "user"])
            .map(|value| value.as_string_or_empty().into_owned());
        if let Some(request) =
            ApprovalRequest::load(store, &record_id)?.filter(|request| !request.has_expired())
        {
            let request = ApprovalRequest {
                text: String::new(),
                ..request
            };
            requests.push(OpenRequest {
                id,
                store: store.clone(),
                record_id,
                user,
                request,
            });
        }
    }
    Ok(requests)
}

impl OpenRequest {
    pub fn get_creation_time(&self) -> u64 {
        self.request.created_at
    }

    pub fn to_json(&self) -> Json<'static> {
        object! {
            "id": self.id,
            "time": format_rfc3339(self.request.created_at / 1000),
            "key": self.get_key_name(),
            "user": Some(&self.user).filter(|user| !user.is_empty()),
            "tools": Json::from_items(self.request.listed.iter().map(|tool| &tool.name)),
        }
    }

    /// Returns the calls as a chat shows them, but never abbreviated.
    pub fn format_calls(&self) -> Result<String> {
        let calls = self.request.load_calls(&self.store, &self.record_id)?;
        Ok(Vec::from_iter(calls.iter().map(format_call)).join("\n\n") + &self.request.files)
    }

    pub fn get_key_name(&self) -> &str {
        get_key_name(self.store.get_owner())
    }

    /// Records an approver's decision, unless there is one already. `None` is a denial.
    pub fn record_decision(&self, decision: Option<Agreement>) -> Result<bool> {
        let value = decision.map_or("no", Agreement::as_str);
        let is_first =
            self.store
                .compare_and_swap(DECISIONS, &self.record_id, None, value.into())?;
        self.store.delete(
            OPEN_REQUESTS,
            &build_index_id(self.request.created_at, &self.id),
        );
        self.store.publish();
        Ok(is_first)
    }
}
