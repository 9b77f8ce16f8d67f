//! The approval requests and questions that persist between requests. Whether a request's calls
//! have run is in its journal.
//!
//! These are stored formats, version 1: the records of the namespaces below.

use super::format::{self, Recipient};
use super::grants::ToolKey;
use super::pending::PendingCall;
use super::question::render_question;
use super::relay::RelayRecords;
use crate::codec::json::{Json, Raw};
use crate::object;
use crate::store::{Namespace, Partition, parse_record};
use crate::tool::elicitation::Elicitation;
use crate::tool::{Agreement, ApprovalReason};
use crate::types::context::{Access, RequestContext};
use crate::types::{ChatRequest, PendingToolCall};
use crate::util::clock::get_unix_milliseconds;
use crate::util::error::Result;
use crate::util::ids::encode_hex;
use std::time::Duration;

/// `{text, tools, listed, files, elicitation, created_at}`, by caller and approval id.
const REQUESTS: Namespace = Namespace("approvals.1");

/// The validated arguments of each pending call, from which the request's text was rendered.
const ARGUMENTS: Namespace = Namespace("arguments.1");

/// `{id, record, user}` for each unanswered approval request, by time and approval id.
pub(super) const OPEN_REQUESTS: Namespace = Namespace("open.1");

/// For each request that the user answered with `always`, an empty record, and with `all`, that
/// word.
const PERSISTENT_REQUESTS: Namespace = Namespace("always.1");

/// The tools approved with `always` or `all`, for each conversation that has a client-supplied id.
const GRANTS: Namespace = Namespace("grants.1");

/// An approver's decision on a request: `yes`, `always`, `all` or `no`.
pub(super) const DECISIONS: Namespace = Namespace("decisions.1");

/// How long an approval request stays open.
pub(super) const VALIDITY: Duration = Duration::from_hours(24);

/// An approval request, or a server's question.
pub struct ApprovalRequest {
    /// The text that was sent to the user.
    pub text: String,
    /// The tools that require the approval.
    pub tools: Vec<ToolKey>,
    /// The tool of each call.
    pub listed: Vec<ToolKey>,
    /// The lines that name the attachments in the calls.
    pub files: String,
    pub elicitation: Option<Elicitation>,
    pub created_at: u64,
}

/// What the bridge puts to the user at the end of a turn.
#[derive(Clone, Copy)]
pub enum Prompt<'p> {
    Approval(&'p [PendingCall]),
    Question {
        call: &'p PendingToolCall,
        elicitation: &'p Elicitation,
        /// Why the previous reply did not fit.
        error: Option<&'p str>,
    },
}

/// The records of one caller.
pub struct ApprovalRecords<'a> {
    pub(super) context: &'a RequestContext,
    pub relay: RelayRecords<'a>,
}

impl ApprovalRequest {
    pub(super) fn load(store: &Partition, record_id: &str) -> Result<Option<ApprovalRequest>> {
        let Some(json) = store.get_content(REQUESTS, record_id)? else {
            return Ok(None);
        };
        let [text, tools, listed, elicitation, created_at] = parse_record(&json)?.get_fields([
            "text",
            "tools",
            "listed",
            "elicitation",
            "created_at",
        ]);
        Ok(Some(ApprovalRequest {
            text: text.as_string_or_empty().into(),
            tools: ToolKey::parse_list(tools),
            listed: ToolKey::parse_list(listed.or(tools)),
            files: parse_record(&json)?
                .get("files")
                .as_string_or_empty()
                .into(),
            elicitation: Elicitation::from_json(elicitation),
            created_at: created_at.as_number().unwrap_or(0),
        }))
    }

    /// Returns the calls of the request, whose record has `record_id`.
    pub(super) fn load_calls(
        &self,
        store: &Partition,
        record_id: &str,
    ) -> Result<Vec<PendingToolCall>> {
        let calls = self
            .listed
            .iter()
            .zip(load_arguments(store, record_id)?.unwrap_or_default());
        Ok(calls
            .map(|(tool, arguments)| PendingToolCall {
                name: tool.name.clone(),
                server: tool.server.clone(),
                arguments,
            })
            .collect())
    }

    pub fn has_expired(&self) -> bool {
        Duration::from_millis(get_unix_milliseconds().saturating_sub(self.created_at)) >= VALIDITY
    }
}

pub(super) fn load_arguments(
    store: &Partition,
    record_id: &str,
) -> Result<Option<Vec<Json<'static>>>> {
    let json = store.get_content(ARGUMENTS, record_id)?;
    json.map(|json| {
        Ok(parse_record(&json)?
            .iter_items()
            .map(Json::from_value)
            .collect())
    })
    .transpose()
}

fn to_tool_key(call: &PendingToolCall, digest: Option<&String>) -> ToolKey {
    ToolKey {
        name: call.name.clone(),
        server: call.server.clone(),
        digest: digest.cloned(),
    }
}

pub(super) fn build_index_id(created_at: u64, approval_id: &str) -> String {
    format!("{created_at:015}-{approval_id}")
}

impl<'a> ApprovalRecords<'a> {
    pub fn new(context: &'a RequestContext, root_id: &str) -> ApprovalRecords<'a> {
        ApprovalRecords {
            context,
            relay: RelayRecords::new(context, root_id),
        }
    }

    pub(super) fn build_record_id(&self, approval_id: &str) -> String {
        encode_hex(&self.context.caller.compute_digest()[..16]) + "-" + approval_id
    }

    /// A grant that the user gave before the key had an approver does not count.
    fn build_grant_id(&self, approval_id: &str) -> String {
        self.build_record_id(approval_id)
            + if self.context.caller.approver.is_some() {
                "-approver"
            } else {
                ""
            }
    }

    /// Returns the approver's decision on the request `id`, if there is one. The inner `None` is a
    /// denial.
    pub(super) fn load_decision(&self, id: &str) -> Result<Option<Option<Agreement>>> {
        let text = self
            .context
            .store
            .get(DECISIONS, &self.build_record_id(id))?;
        Ok(text.map(|text| Agreement::parse(&text)))
    }

    /// Stores `prompt`. Returns its id, and the text to append to `sent_text`.
    pub fn create_request(
        &self,
        prompt: Prompt,
        sent_text: &str,
        request: &ChatRequest,
    ) -> Result<(String, String)> {
        let (id, created_at) = (format::generate_id(), get_unix_milliseconds());
        let (store, record_id) = (&self.context.store, self.build_record_id(&id));
        let (text, arguments, fields) = match prompt {
            Prompt::Approval(calls) => {
                let recipient = self.get_recipient(request);
                if recipient != Recipient::ParentModel {
                    let entry =
                        object! {"id": id, "record": record_id, "user": self.context.caller.user};
                    store.clone().with_ttl(VALIDITY).put(
                        OPEN_REQUESTS,
                        &build_index_id(created_at, &id),
                        entry.into_text(),
                    )?;
                }
                let to_key =
                    |pending: &PendingCall| to_tool_key(&pending.call, Some(&pending.digest));
                let required = calls
                    .iter()
                    .filter(|pending| pending.reason != ApprovalReason::AfterPendingCall);
                let [tools, listed] = [
                    Vec::from_iter(required.map(to_key)),
                    Vec::from_iter(calls.iter().map(to_key)),
                ]
                .map(|tools| ToolKey::serialize_list(&tools));
                let files = String::from_iter(calls.iter().map(format::format_files));
                (
                    format::render_request(&id, calls, sent_text, recipient),
                    Json::from_items(calls.iter().map(|pending| &pending.call.arguments)),
                    object! {"tools": tools, "listed": listed, "files": files},
                )
            }
            Prompt::Question {
                call,
                elicitation,
                error,
            } => (
                render_question(&id, call, elicitation.params.as_raw(), error, sent_text),
                Json::from_items([&call.arguments]),
                object! {
                    "tools": ToolKey::serialize_list(&[to_tool_key(call, None)]),
                    "elicitation": elicitation.to_json(),
                },
            ),
        };
        store.put_content(ARGUMENTS, &record_id, arguments)?;
        store.put_content(
            REQUESTS,
            &record_id,
            object! {"text": text, "created_at": created_at, ..fields},
        )?;
        Ok((id, format::build_separator(sent_text) + &text))
    }

    pub(super) fn find_request(&self, id: &str) -> Result<Option<ApprovalRequest>> {
        ApprovalRequest::load(&self.context.store, &self.build_record_id(id))
    }

    /// Removes the request `id` from the list of open requests.
    pub(super) fn mark_answered(&self, id: &str, request: &ApprovalRequest) {
        self.context
            .store
            .delete(OPEN_REQUESTS, &build_index_id(request.created_at, id));
    }

    pub(super) fn save_agreement(&self, id: &str, agreement: Agreement) -> Result<()> {
        let value = if agreement == Agreement::All {
            agreement.as_str()
        } else {
            ""
        };
        self.context
            .store
            .put(PERSISTENT_REQUESTS, &self.build_grant_id(id), value.into())
    }

    /// Returns the reply that approved the request `id`, if that was `always` or `all`.
    pub(super) fn load_agreement(&self, id: &str) -> Option<Agreement> {
        let value = self
            .context
            .store
            .get(PERSISTENT_REQUESTS, &self.build_grant_id(id))
            .ok()??;
        Some(if value.is_empty() {
            Agreement::Always
        } else {
            Agreement::All
        })
    }

    /// Returns the stored grants, which persist after history compaction removes their request.
    pub(super) fn get_granted_tools(&self) -> Vec<ToolKey> {
        let read = |_| {
            self.context
                .store
                .get(GRANTS, &self.build_grant_id(""))
                .ok()?
        };
        let json = self.context.caller.conversation.as_ref().and_then(read);
        json.map_or_default(|json| Raw::parse(&json).map_or_default(ToolKey::parse_list))
    }

    pub(super) fn update_grants(&self, update: impl FnOnce(&mut Vec<ToolKey>)) {
        if self.context.caller.conversation.is_some() {
            let mut tools = self.get_granted_tools();
            update(&mut tools);
            tools.sort();
            tools.dedup();
            let _ = self.context.store.put(
                GRANTS,
                &self.build_grant_id(""),
                ToolKey::serialize_list(&tools).into_text(),
            );
        }
    }

    fn get_recipient(&self, request: &ChatRequest) -> Recipient<'a> {
        match self.context.caller.access {
            _ if self.relay.is_subagent(request) => Recipient::ParentModel,
            _ if let Some(name) = &self.context.caller.approver => Recipient::Approver(name),
            Access::Local => Recipient::LocalUser,
            Access::Remote => Recipient::User,
        }
    }
}
