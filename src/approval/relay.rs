//! Records what a model passes to client tools, because a client tool may start a subagent whose
//! "user" is that model. Only clients that mark their subagents make this unnecessary.
//!
//! Invariant: a record affects only the same user's other conversations, or an approval request
//! whose id the model has read. Text that the user typed is never recorded.
//!
//! This is a stored format, version 2: the records of `relayed.2`. They last a day at most.

use super::format;
use crate::clients;
use crate::codec::json::Token;
use crate::store::{Namespace, Partition};
use crate::tool::Agreement;
use crate::types::context::RequestContext;
use crate::types::{ChatRequest, Message, Role, ToolCall};
use crate::util::clock::get_unix_milliseconds;
use crate::util::error::Result;
use crate::util::ids::{Digest, Sha256, encode_hex};
use std::cell::OnceCell;
use std::time::Duration;

const NAMESPACE: Namespace = Namespace("relayed.2");

/// Not shorter than an approval request stays open.
const TTL: Duration = Duration::from_hours(24);

/// A subagent starts soon after its parent's call, and each of its requests renews the record.
const TASK_TTL: Duration = Duration::from_hours(1);

/// The maximum number of argument values recorded for one response.
const MAX_RECORDED_ARGUMENTS: usize = 256;

/// A shorter argument, or one without spaces, is a name or a path, which a user may type too.
const MIN_TASK_BYTES: usize = 17;

/// The maximum number of labels or lines that a subagent may prepend to its parent's prompt.
const MAX_PREAMBLE_PARTS: usize = 4;

const MAX_RECORDED_IDS: usize = 16;

#[derive(Clone, Copy)]
enum RecordKind {
    /// By user: exists if any `Task` does, which spares most requests the lookups.
    AnyTask,
    /// By user and text: the root id of the conversation whose model wrote the text.
    Task,
    /// By user and text: when a model passed that agreement, in Unix milliseconds.
    Agreement,
    /// By approval id: a model has read the request as a tool result.
    ReadByModel,
}

pub struct RelayRecords<'a> {
    context: &'a RequestContext,
    root_id: String,
    user_digest: OnceCell<Digest>,
    has_tasks: OnceCell<bool>,
}

impl<'a> RelayRecords<'a> {
    pub fn new(context: &'a RequestContext, root_id: &str) -> RelayRecords<'a> {
        RelayRecords {
            context,
            root_id: root_id.into(),
            user_digest: OnceCell::new(),
            has_tasks: OnceCell::new(),
        }
    }

    /// Records `calls`, which the model has made after `messages`, and the client will execute.
    pub fn record_client_calls(&self, calls: &[ToolCall], messages: &[Message]) {
        if calls.is_empty() {
            return;
        }
        let results = messages
            .iter()
            .rev()
            .filter(|message| message.role == Role::Tool);
        let ids = results.flat_map(format::find_request_ids);
        for id in ids.take(MAX_RECORDED_IDS) {
            self.write_record(RecordKind::ReadByModel, &id, String::new());
        }
        let user_inputs = OnceCell::<Vec<_>>::new();
        let is_typed = |text: &str| {
            let user_messages = messages.iter().filter(|message| message.role == Role::User);
            let inputs = user_inputs
                .get_or_init(|| user_messages.map(clients::extract_user_input).collect());
            inputs.iter().any(|input| input.contains(text))
        };
        let tokens = calls
            .iter()
            .flat_map(|call| call.parse_arguments().iter_tokens());
        let strings = tokens.filter_map(|token| match token {
            Token::Scalar(value) => value.as_string(),
            Token::Name(_) | Token::Punctuation(_) => None,
        });
        let full_arguments = calls.iter().map(|call| call.arguments.as_str().into());
        for text in full_arguments.chain(strings).take(MAX_RECORDED_ARGUMENTS) {
            let text = text.trim();
            if Agreement::parse(text).is_some() {
                self.write_record(
                    RecordKind::Agreement,
                    text,
                    get_unix_milliseconds().to_string(),
                );
            } else if is_possible_task(text) && !is_typed(text) {
                self.write_record(RecordKind::Task, text, self.root_id.clone());
                self.write_record(RecordKind::AnyTask, "", String::new());
            }
        }
    }

    /// Returns true if a model is the user of `request`, by the client's mark or by the records.
    pub fn is_subagent(&self, request: &ChatRequest) -> bool {
        let mut user_messages = request
            .messages
            .iter()
            .filter(|message| message.role == Role::User);
        request.purpose.is_from_subagent || user_messages.any(|message| self.is_delegated(message))
    }

    /// Returns true if the model of another conversation wrote the user-role `message`. Fails
    /// closed: an unreadable record exists.
    pub(super) fn is_delegated(&self, message: &Message) -> bool {
        let encoded_bytes: usize = message
            .content
            .iter_texts()
            .map(|text| text.as_text().len())
            .sum();
        let has_tasks = || !matches!(self.read_record(RecordKind::AnyTask, ""), Ok(None));
        if encoded_bytes < MIN_TASK_BYTES || !self.has_tasks.get_or_init(has_tasks) {
            return false;
        }
        let text = clients::extract_user_input(message);
        let breaks = text.match_indices([':', '\n']).take(MAX_PREAMBLE_PARTS);
        let starts = [0].into_iter().chain(breaks.map(|(index, _)| index + 1));
        let mut tasks = starts
            .map(|start| text[start..].trim())
            .filter(|task| is_possible_task(task));
        tasks.any(|task| {
            let author = self.read_record(RecordKind::Task, task);
            !author.is_ok_and(|author| author.is_none_or(|root_id| root_id == self.root_id))
        })
    }

    /// Returns true if a model may have written `reply` to the request `approval_id`, which was
    /// created at `created_at`.
    pub(super) fn is_relayed_reply(
        &self,
        reply: &str,
        approval_id: &str,
        created_at: u64,
    ) -> Result<bool> {
        let agreed_at = self.read_record(RecordKind::Agreement, reply)?;
        Ok(
            agreed_at.and_then(|time| time.parse().ok()) >= Some(created_at)
                || self
                    .read_record(RecordKind::ReadByModel, approval_id)?
                    .is_some(),
        )
    }

    fn read_record(&self, kind: RecordKind, text: &str) -> Result<Option<String>> {
        self.get_store(kind)
            .get(NAMESPACE, &self.build_record_id(kind, text))
    }

    fn write_record(&self, kind: RecordKind, text: &str, value: String) {
        let _ = self
            .get_store(kind)
            .put(NAMESPACE, &self.build_record_id(kind, text), value);
    }

    fn get_store(&self, kind: RecordKind) -> Partition {
        let ttl = if matches!(kind, RecordKind::Task) {
            TASK_TTL
        } else {
            TTL
        };
        self.context.store.clone().with_ttl(ttl)
    }

    fn build_record_id(&self, kind: RecordKind, text: &str) -> String {
        let mut hasher = Sha256::default();
        hasher.update(&[kind as u8]);
        // A subagent may have another user claim than its parent.
        if !matches!(kind, RecordKind::ReadByModel) {
            hasher.update(
                self.user_digest
                    .get_or_init(|| self.context.caller.compute_user_digest()),
            );
        }
        hasher.add_field(text);
        encode_hex(&hasher.finish()[..16])
    }
}

fn is_possible_task(text: &str) -> bool {
    let is_path = text.starts_with(['/', '~']) && !text.contains('\n');
    text.len() >= MIN_TASK_BYTES
        && !is_path
        && (text.contains(char::is_whitespace) || !text.is_ascii())
}
