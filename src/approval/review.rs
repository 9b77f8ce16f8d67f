//! Finds the approval requests in a request's history, and the user's response to each.
//!
//! Approval requests and `yes` responses are removed from the model's history, because the model
//! would otherwise imitate them instead of calling tools. The model sees only executed or denied
//! calls. A server's question and its answer are removed likewise.

use super::format::ParsedApprovalRequest;
use super::grants::{Grants, list_granted_tools};
use super::records::{ApprovalRecords, ApprovalRequest, load_arguments};
use crate::clients;
use crate::codec::json::Json;
use crate::context::history::{Edit, Edits};
use crate::context::route::Route;
use crate::context::tool_history::{
    Attempt, Journal, Lookup, Position, Status, ToolHistory, ToolRounds,
};
use crate::tool::Agreement;
use crate::tool::elicitation::Elicitation;
use crate::types::{ChatRequest, Message, PendingToolCall, Role};
use crate::util::error::Result;

/// The tool result that the model receives for a call that the user has not approved.
pub const NOT_APPROVED: &str =
    "Not run: the user was asked, and did not approve this call. Do not try it again unless asked.";

/// The tool result that the model receives for a call whose question the user has not answered.
pub const NOT_ANSWERED: &str =
    "Not finished: the server asked the user a question, and got no answer.";

const EXPIRED_NOTE: &str = "(That question was no longer open, so this reply has run nothing. \
                           Make the same tool calls again now.)";
const APPROVER_DECLINED_NOTE: &str = "(The approver has declined this.)";
const LOST_RESULTS_NOTE: &str = "(These calls have run, but their results are no longer at hand.)";

#[derive(Default)]
pub struct Review<'a> {
    /// `Some` if this request approves an approval request.
    pub approval: Option<Approval<'a>>,
    pub grants: Grants,
    /// The text and the calls of the latest request, if its approver has not decided yet.
    pub undecided: Option<(String, Vec<PendingToolCall>)>,
    /// True if the user has agreed to the latest request, which its approver has declined.
    pub is_declined_by_approver: bool,
    /// True if the latest approved calls were interrupted, and their rounds are not stored.
    pub has_uncertain_lost_calls: bool,
}

/// The exclusive right of one client request to resume the turn of an approval request.
pub struct Approval<'a> {
    pub journal: Journal<'a>,
    pub rounds: ToolRounds,
    /// `None` if the calls have been sent already.
    pub unsent_calls: Option<UnsentCalls>,
}

/// The calls of the last stored round, for which the user has replied.
pub struct UnsentCalls {
    /// The validated arguments of each call.
    pub arguments: Vec<Json<'static>>,
    /// For a suspended call: the server's question, and the user's reply.
    pub answer: Option<(Elicitation, String)>,
}

/// The message that directly follows an approval request.
struct UserResponse {
    index: usize,
    text: String,
    /// Any text answers a server's question, which counts as `Once`.
    decision: Option<Agreement>,
    /// The index of the next message, if there is one.
    next_index: Option<usize>,
}

struct Reviewer<'r, 'a> {
    request: &'r ChatRequest<'r>,
    route: &'r Route,
    records: &'r ApprovalRecords<'a>,
    tool_history: &'r ToolHistory<'a>,
    edits: &'r mut Edits,
    review: Review<'a>,
}

/// Adds the edits for the approval requests to `edits`, which has those for stored rounds.
pub fn review_history<'a>(
    request: &ChatRequest,
    route: &Route,
    records: &ApprovalRecords<'a>,
    tool_history: &ToolHistory<'a>,
    edits: &mut Edits,
) -> Result<Review<'a>> {
    let mut reviewer = Reviewer {
        request,
        route,
        records,
        tool_history,
        edits,
        review: Review::default(),
    };
    let messages = request.messages.iter().enumerate();
    let mut requests = messages
        .filter_map(|(index, message)| Some((index, ParsedApprovalRequest::from_message(message)?)))
        .peekable();
    while let Some((index, parsed)) = requests.next() {
        let response = UserResponse::find_after(index, &request.messages, &parsed);
        match (requests.peek(), response) {
            // The request was repeated, because its approver had not decided.
            (Some((next_index, next)), Some(response))
                if next.id == parsed.id
                    && response.next_index == Some(*next_index)
                    && response.decision.is_some() =>
            {
                reviewer
                    .edits
                    .extend([index, response.index].map(|index| (index, Edit::omit_message())));
            }
            (_, response) => reviewer.process_approval_request(index, &parsed, response)?,
        }
    }
    reviewer
        .review
        .grants
        .granted
        .extend(records.get_granted_tools());
    Ok(reviewer.review)
}

impl Reviewer<'_, '_> {
    fn process_approval_request(
        &mut self,
        index: usize,
        parsed: &ParsedApprovalRequest,
        mut response: Option<UserResponse>,
    ) -> Result<()> {
        if let Some(response) = response
            .as_mut()
            .filter(|response| response.decision.is_some() && !parsed.is_question)
        {
            self.apply_approver_decision(&parsed.id, response)?;
            if self.review.undecided.is_some() {
                return Ok(());
            }
        }
        let is_approving_now = response
            .as_ref()
            .is_some_and(|response| response.decision.is_some() && response.next_index.is_none());
        let attempt = match self.apply_response(parsed, response.as_ref()) {
            Err(error) if is_approving_now => return Err(error),
            // A conversation that only reads goes on while the store fails.
            attempt => attempt.unwrap_or_default(),
        };
        if let Some(response) = response
            .as_ref()
            .filter(|response| response.next_index.is_none())
        {
            self.record_response(parsed, response);
        }

        let has_run = attempt
            .as_ref()
            .is_some_and(|attempt| !attempt.has_unsent_calls);
        let approving = response.filter(|response| response.decision.is_some());
        if let Some(approving) = &approving {
            let resumes_now = is_approving_now && self.review.approval.is_some();
            if resumes_now
                || (has_run
                    && approving
                        .next_index
                        .is_some_and(|index| self.has_resumed_rounds(index)))
            {
                self.edits.extend([
                    (index, Edit::omit_message()),
                    (approving.index, Edit::omit_message()),
                ]);
                return Ok(());
            }
        }
        let mut edit = Edit::replace_text(parsed.to_history_text());
        if let Some(attempt) = attempt {
            let rounds = attempt
                .rounds
                .map(|rounds| self.tool_history.load_rounds(&rounds));
            edit.rounds = rounds.and_then(Result::unwrap_or_default);
            if edit.rounds.is_none() && has_run {
                edit = Edit::replace_text(parsed.to_history_text() + LOST_RESULTS_NOTE);
                self.review.has_uncertain_lost_calls |=
                    is_approving_now && attempt.status != Status::Completed;
            }
            edit.has_lost_rounds = edit.rounds.is_none() && !has_run;
        }
        if let Some(approving) = approving.filter(|_| is_approving_now && !has_run) {
            let reply = parsed.is_question.then_some(&*approving.text);
            let text = format!("{} {EXPIRED_NOTE}", reply.unwrap_or("Yes."));
            self.edits.insert(approving.index, Edit::replace_text(text));
            // The model must request the pending calls again, and none of the earlier ones.
            edit.rounds = edit.rounds.and_then(ToolRounds::without_last_round);
            edit.position = Position::Before;
        }
        self.edits.insert(index, edit);
        Ok(())
    }

    /// Replaces the user's agreement in `response` with the approver's decision, if the key has
    /// one.
    fn apply_approver_decision(&mut self, id: &str, response: &mut UserResponse) -> Result<()> {
        let context = self.records.context;
        if context.caller.approver.is_none() {
            return Ok(());
        }
        let is_latest = response.next_index.is_none() && !self.request.purpose.is_background;
        let decision = match self.records.load_decision(id) {
            Err(error) if is_latest => return Err(error),
            decision => decision.unwrap_or_default(),
        };
        response.decision = decision.flatten();
        if decision == Some(None) {
            self.review.is_declined_by_approver = is_latest;
            self.edits.insert(
                response.index,
                Edit::replace_text(APPROVER_DECLINED_NOTE.into()),
            );
        }
        if decision.is_none()
            && is_latest
            && let Some(stored) = self
                .records
                .find_request(id)?
                .filter(|stored| !stored.has_expired())
        {
            let calls = stored.load_calls(&context.store, &self.records.build_record_id(id))?;
            self.review.undecided = Some((stored.text, calls));
        }
        Ok(())
    }

    /// Returns true if the message at `index` is a response that stands for the approved rounds.
    fn has_resumed_rounds(&self, index: usize) -> bool {
        let message = &self.request.messages[index];
        let has_rounds = |edit: &Edit| edit.rounds.is_some() && edit.position == Position::Replace;
        message.role == Role::Assistant
            && !message.is_blank()
            && (!self.route.tool_settings.stores_history
                || self.edits.get(&index).is_some_and(has_rounds)
                || ParsedApprovalRequest::from_message(message).is_some())
    }

    /// Claims or declines the request that `parsed` shows. Returns its state before that.
    fn apply_response(
        &mut self,
        parsed: &ParsedApprovalRequest,
        response: Option<&UserResponse>,
    ) -> Result<Option<Attempt>> {
        let journal = self.tool_history.open_approval_journal(&parsed.id);
        let Some(stored) = self.records.find_request(&parsed.id)? else {
            return journal.get_approval_attempt();
        };
        if !parsed.matches_text(&stored.text) {
            return Ok(None);
        }
        if let Some(response) = response.filter(|_| !self.request.purpose.is_background) {
            let is_latest = response.next_index.is_none();
            let is_valid = response.decision.is_some()
                && is_latest
                && self.is_from_user(&parsed.id, &stored, response)?
                && self.has_requested_tools(&stored);
            if !is_valid || stored.has_expired() {
                journal.decline()?;
            }
            if is_valid {
                self.claim_approval(&parsed.id, &stored, response)?;
            }
            if is_latest {
                self.records.mark_answered(&parsed.id, &stored);
            }
            if let Some(agreement) = response
                .decision
                .filter(|decision| *decision > Agreement::Once)
                && is_valid
                && self.review.approval.is_some()
            {
                self.records.save_agreement(&parsed.id, agreement)?;
                self.records.update_grants(|tools| {
                    tools.extend(list_granted_tools(&stored.tools, agreement));
                });
            }
        }
        if !parsed.is_question {
            let decision = response.and_then(|response| response.decision);
            self.review.grants.record_decision(&stored.listed, decision);
            self.renew_or_revoke_grant(&parsed.id, &stored, decision);
        }
        if self.review.approval.is_some() {
            Ok(None)
        } else {
            journal.get_approval_attempt()
        }
    }

    /// Blocks while a duplicate `yes` has the claim. Claims nothing if the request was declined, or
    /// its records have been evicted.
    fn claim_approval(
        &mut self,
        id: &str,
        stored: &ApprovalRequest,
        response: &UserResponse,
    ) -> Result<()> {
        let mut journal = self.tool_history.open_approval_journal(id);
        let Lookup::Found(attempt) = journal.resume()? else {
            return Ok(());
        };
        let rounds = attempt
            .rounds
            .map(|rounds| self.tool_history.load_required_rounds(&rounds))
            .transpose()?
            .flatten();
        let arguments = attempt
            .has_unsent_calls
            .then(|| {
                load_arguments(
                    &self.records.context.store,
                    &self.records.build_record_id(id),
                )
            })
            .transpose()?;
        match (rounds, arguments) {
            (None, _) | (_, Some(None)) => return journal.finish(attempt.status, None),
            (Some(rounds), arguments) => {
                self.review.approval = Some(Approval {
                    journal,
                    rounds,
                    unsent_calls: arguments.flatten().map(|arguments| UnsentCalls {
                        arguments,
                        answer: stored
                            .elicitation
                            .clone()
                            .map(|elicitation| (elicitation, response.text.clone())),
                    }),
                });
            }
        }
        Ok(())
    }

    /// Renews what the reply to the request `id` has granted, or revokes it if the user has edited
    /// that reply.
    fn renew_or_revoke_grant(
        &mut self,
        id: &str,
        stored: &ApprovalRequest,
        decision: Option<Agreement>,
    ) {
        let Some(agreement) = self.records.load_agreement(id) else {
            return;
        };
        let tools = list_granted_tools(&stored.tools, agreement);
        if decision == Some(agreement) {
            self.review.grants.granted.extend(tools);
        } else if !self.request.purpose.is_background {
            self.records
                .update_grants(|granted| granted.retain(|tool| !tools.contains(tool)));
        }
    }

    fn record_response(&self, parsed: &ParsedApprovalRequest, response: &UserResponse) {
        let outcome = match response.decision {
            _ if self.request.purpose.is_background => return,
            None => "no",
            Some(_) if self.review.approval.is_none() => "not taken",
            Some(_) if parsed.is_question => "answered",
            Some(agreement) => agreement.as_str(),
        };
        self.records
            .context
            .record
            .set_approval_response(&parsed.id, outcome);
    }

    fn is_from_user(
        &self,
        id: &str,
        stored: &ApprovalRequest,
        response: &UserResponse,
    ) -> Result<bool> {
        let relay = &self.records.relay;
        Ok(
            !relay.is_relayed_reply(response.text.trim(), id, stored.created_at)?
                && !relay.is_subagent(self.request),
        )
    }

    /// Returns true if the catalog still contains every tool of `approval_request`. The model, the
    /// client's mode or a server may have changed.
    fn has_requested_tools(&self, approval_request: &ApprovalRequest) -> bool {
        approval_request.tools.iter().all(|tool| {
            let mut entries = self
                .route
                .catalog
                .find_entry(&tool.name)
                .into_iter()
                .chain(&self.route.catalog.helpers);
            entries.any(|entry| tool.refers_to(entry))
        })
    }
}

impl UserResponse {
    fn find_after(
        request_index: usize,
        messages: &[Message],
        request: &ParsedApprovalRequest,
    ) -> Option<UserResponse> {
        // Skip the reminder messages that clients insert.
        let is_significant = |(_, message): &(usize, &Message)| match message.role {
            Role::System => false,
            Role::User => {
                message.content.has_attachment() || !clients::extract_user_input(message).is_empty()
            }
            _ => true,
        };
        let mut later_messages = messages
            .iter()
            .enumerate()
            .skip(request_index + 1)
            .filter(is_significant);
        let (index, message) = later_messages.next()?;
        let can_approve = message.role == Role::User && !message.content.has_attachment();
        let text = clients::extract_user_input(message).to_string();
        let decision = if request.is_question {
            Some(Agreement::Once)
        } else {
            Agreement::parse(&text)
        };
        Some(UserResponse {
            index,
            text,
            decision: decision.filter(|_| can_approve),
            next_index: later_messages.next().map(|(index, _)| index),
        })
    }
}
