//! The activity record of one request.

use crate::codec::json::{Json, Raw};
use crate::object;
use crate::telemetry::metrics::TokenCounts;
use crate::util::clock::Instant;
use crate::util::sync::lock;
use crate::util::{clock, redaction};
use std::sync::{Arc, Mutex};

/// The maximum recorded size of a tool call's arguments or result.
pub const MAX_TEXT_BYTES: usize = 2000;

const MAX_NAME_BYTES: usize = 200;
const MAX_CALLS: usize = 64;
const MAX_NOTES: usize = 32;
const MAX_NAMES_IN_LIST: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Full,
    /// Omits arguments, results, notes and error messages, which may quote the conversation.
    WithoutContent,
}

pub struct Record {
    unix_time: u64,
    started: Instant,
    fields: Mutex<RecordFields>,
}

#[derive(Default)]
struct RecordFields {
    user: Option<String>,
    user_name: Option<String>,
    model: Option<String>,
    exposed_tools: Option<Json<'static>>,
    excluded_tools: Vec<ExcludedTools>,
    calls: Vec<CallRecord>,
    omitted_calls: usize,
    approval_request_id: Option<String>,
    approval_response: Option<Json<'static>>,
    notes: Vec<String>,
    tokens: TokenCounts,
    /// The causes for which the prompt did not extend the conversation's previous one.
    compactions: Vec<&'static str>,
    /// The HTTP status, the error message and the duration in milliseconds.
    outcome: Option<(u16, Option<String>, u64)>,
}

struct CallRecord {
    name: String,
    server: Option<String>,
    arguments: Json<'static>,
    result: Option<String>,
    outcome: &'static str,
    milliseconds: Option<u64>,
}

/// Tools that were not exposed to a model, grouped by reason. Serialized once per catalog.
#[derive(Clone)]
pub struct ExcludedTools(Arc<Json<'static>>);

impl ExcludedTools {
    pub fn new(reason: &str, names: &[&str]) -> ExcludedTools {
        let shown = &names[..names.len().min(MAX_NAMES_IN_LIST)];
        let shown = Json::from_items(shown.iter().map(|name| truncate_name(name)));
        ExcludedTools(object! {"reason": reason, "count": names.len(), "tools": shown}.into())
    }

    /// Records only `count`, for tools whose names the caller is not permitted to see.
    pub fn from_count(reason: &str, count: usize) -> ExcludedTools {
        ExcludedTools(object! {"reason": reason, "count": count}.into())
    }
}

impl Default for Record {
    fn default() -> Record {
        Record {
            unix_time: clock::get_unix_time(),
            started: Instant::now(),
            fields: Mutex::default(),
        }
    }
}

impl Record {
    /// `name` is for display, if the client sends one beside the id `user`.
    pub fn set_user(&self, user: &str, name: Option<&str>) {
        let mut fields = lock(&self.fields);
        fields.user = (!user.is_empty()).then(|| truncate_name(user));
        fields.user_name = name.map(truncate_name);
    }

    pub fn set_model(&self, model: &str) {
        lock(&self.fields).model = Some(truncate_name(model));
    }

    pub fn set_tool_set<'a>(
        &self,
        names: impl Iterator<Item = &'a str>,
        excluded: Vec<ExcludedTools>,
    ) {
        let names = Json::from_items(
            names
                .take(MAX_NAMES_IN_LIST)
                .map(|name| redaction::redact_and_truncate(name, 64)),
        );
        let mut fields = lock(&self.fields);
        fields.exposed_tools = Some(names);
        fields.excluded_tools = excluded;
    }

    /// Records the start of a tool call. Returns its index, for `end_call`.
    pub fn begin_call(&self, name: &str, server: Option<&str>, arguments: &str) -> usize {
        let is_within_limit = arguments.len() <= MAX_TEXT_BYTES;
        let call = CallRecord {
            name: truncate_name(name),
            server: server.map(truncate_name),
            arguments: match is_within_limit.then(|| Raw::parse_object(arguments)) {
                Some(Ok(object)) => object.map_strings(redaction::redact_secrets),
                _ => Json::from_value(truncate_text(arguments, arguments.len())),
            },
            result: None,
            outcome: "running",
            milliseconds: None,
        };
        let mut fields = lock(&self.fields);
        let index = fields.calls.len();
        if index < MAX_CALLS {
            fields.calls.push(call);
        } else {
            fields.omitted_calls += 1;
        }
        index
    }

    /// Records the outcome of a call. `result` is a prefix of a text of `total_bytes`.
    pub fn end_call(
        &self,
        index: usize,
        outcome: &'static str,
        (result, total_bytes): (&str, usize),
        milliseconds: Option<u64>,
    ) {
        let result = Some(truncate_text(result, total_bytes));
        if let Some(call) = lock(&self.fields).calls.get_mut(index) {
            (call.outcome, call.result, call.milliseconds) = (outcome, result, milliseconds);
        }
    }

    /// Records a call that was never sent to a tool.
    pub fn add_unsent_call(
        &self,
        (name, server): (&str, Option<&str>),
        arguments: &str,
        outcome: &'static str,
        reason: &str,
    ) {
        let index = self.begin_call(name, server, arguments);
        self.end_call(index, outcome, (reason, reason.len()), None);
    }

    /// Records that the request ended with the approval request `id`.
    pub fn set_approval_request(&self, id: &str) {
        lock(&self.fields).approval_request_id = Some(id.into());
    }

    pub fn set_approval_response(&self, request_id: &str, decision: &str) {
        lock(&self.fields).approval_response =
            Some(object! {"question": request_id, "answer": decision});
    }

    /// Adds a note that describes a truncation or a correction.
    pub fn add_note(&self, text: impl AsRef<str>) {
        let text = redaction::redact_and_truncate(text.as_ref(), 2 * MAX_NAME_BYTES).into_owned();
        let notes = &mut lock(&self.fields).notes;
        if notes.len() < MAX_NOTES && !notes.contains(&text) {
            notes.push(text);
        }
    }

    /// Notes the client's parameters that do not reach the model as they were sent.
    pub fn add_lost_params(&self, names: impl IntoIterator<Item = String>) {
        let names = Vec::from_iter(names);
        if !names.is_empty() {
            self.add_note(format!("parameters not forwarded: {}", names.join(", ")));
        }
    }

    /// Records that the prompt does not extend the conversation's previous one, so that the model
    /// processes a part of it again.
    pub fn add_compaction(&self, cause: &'static str) {
        let compactions = &mut lock(&self.fields).compactions;
        if !compactions.contains(&cause) {
            compactions.push(cause);
        }
    }

    pub fn add_tokens(&self, counts: TokenCounts) {
        lock(&self.fields).tokens.add(counts);
    }

    /// Records the outcome. Call before sending the last response byte, so that the client reads a
    /// complete record.
    pub fn set_outcome(&self, status: u16, error: Option<String>) {
        let error = error.map(|error| truncate_text(&error, error.len()));
        let milliseconds = self.started.elapsed().as_millis() as u64;
        lock(&self.fields).outcome = Some((status, error, milliseconds));
    }

    pub fn has_calls(&self) -> bool {
        !lock(&self.fields).calls.is_empty()
    }

    /// Serializes the record. `identity` contains the members that identify the request.
    pub fn to_json(&self, identity: &Json, detail: Detail) -> Json<'static> {
        let has_content = detail == Detail::Full;
        let fields = lock(&self.fields);
        let calls = fields.calls.iter().map(|call| {
            object! {
                "name": call.name,
                "server": call.server,
                "arguments": has_content.then_some(&call.arguments),
                "result": call.result.as_ref().filter(|_| has_content),
                "outcome": call.outcome,
                "milliseconds": call.milliseconds,
            }
        });
        let excluded = fields.excluded_tools.iter().map(|group| &*group.0);
        let outcome = fields.outcome.as_ref();
        let tokens = object! {
            "prompt": fields.tokens.prompt,
            "cached": fields.tokens.cached,
            "completion": fields.tokens.completion,
        };
        object! {
            "time": clock::format_rfc3339(self.unix_time),
            "user": fields.user,
        "user_name": fields.user_name,
            "model": fields.model,
            "status": outcome.map(|(status, ..)| u64::from(*status)),
            "error": outcome.and_then(|(_, error, _)| error.as_ref()).filter(|_| has_content),
            "milliseconds": outcome.map(|(.., milliseconds)| *milliseconds),
            "tools_offered": fields.exposed_tools.as_ref().map_or(Raw::EMPTY_ARRAY, Json::as_raw),
            "tools_not_offered": Json::from_items(excluded),
            "calls": Json::from_items(calls),
            "calls_left_out": Some(fields.omitted_calls).filter(|count| *count > 0),
            "question": fields.approval_request_id,
            "reply": fields.approval_response,
            "notes": if has_content { &fields.notes[..] } else { &[] },
            "compactions": Some(&fields.compactions).filter(|causes| !causes.is_empty()),
            "tokens": tokens,
            ..identity
        }
    }
}

fn truncate_name(name: &str) -> String {
    redaction::redact_and_truncate(name, MAX_NAME_BYTES).into()
}

fn truncate_text(text: &str, total_bytes: usize) -> String {
    let mut prefix = redaction::redact_and_truncate(text, MAX_TEXT_BYTES).into_owned();
    if total_bytes > MAX_TEXT_BYTES {
        prefix += &format!(" [clipped: {total_bytes} bytes in all]");
    }
    prefix
}
