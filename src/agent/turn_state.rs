//! Loads the state that a turn inherits from earlier turns, journals its calls, and saves the state
//! for later turns.

use super::emitter::ResponseEmitter;
use super::executor::{CallOutcome, UNCERTAIN_RESULT};
use crate::approval::{
    self, ApprovalRecords, Grants, NOT_ANSWERED, NOT_APPROVED, Prompt, UnsentCalls,
};
use crate::config::settings::ApprovalMode;
use crate::context::history::{Edit, Edits, History};
use crate::context::route::Route;
use crate::context::tool_history::{
    Journal, Lookup, MIN_UNIQUE_ID_BYTES, Status, ToolHistory, ToolRounds, VisibleResponse,
};
use crate::log;
use crate::tool::TaintLevel;
use crate::types::context::RequestContext;
use crate::types::model_response::ModelResponse;
use crate::types::{ChatRequest, Message, PendingToolCall, Role, ToolCall};
use crate::util::error::{Error, ErrorKind, Result};
use std::iter;

const NOT_SENT_RESULT: &str = "Not run: the request was interrupted before this call.";

/// Stands for the tools of an attempt whose rounds are not stored.
const UNKNOWN_TOOL: &str = "a tool";

pub struct TurnState<'a> {
    route: &'a Route,
    request: &'a ChatRequest<'a>,
    context: &'a RequestContext,
    tool_history: ToolHistory<'a>,
    records: ApprovalRecords<'a>,
    pub grants: Grants,
    pub resumption: Option<Resumption>,
    /// The text and the calls of a request that still awaits its approver.
    pub undecided: Option<(String, Vec<PendingToolCall>)>,
    is_declined_by_approver: bool,
    /// Opened on demand, because that hashes the whole conversation.
    journal: Option<Journal<'a>>,
    /// Set if an earlier attempt may have made this request's calls, and cannot be resumed.
    resume_error: Option<Error>,
    /// True from the journal entry that precedes a call until the one that has its result.
    awaits_results: bool,
    /// The tools that an interrupted attempt may have run.
    uncertain_tools: Vec<String>,
}

/// The rounds of an earlier request, from which this one continues.
pub struct Resumption {
    pub rounds: ToolRounds,
    /// Present if the calls of the last round have been approved or answered, and not sent.
    pub unsent_calls: Option<UnsentCalls>,
}

impl<'a> TurnState<'a> {
    /// Loads the turn's state, and builds the history for the model. `model_system_prompt` is the
    /// model's default system prompt.
    pub fn load(
        route: &'a Route,
        request: &'a ChatRequest<'a>,
        context: &'a RequestContext,
        model_system_prompt: &str,
    ) -> Result<(TurnState<'a>, History<'a>)> {
        let tool_history = ToolHistory::new(route, &request.messages, context);
        let records = ApprovalRecords::new(context, tool_history.get_root_id());
        let mut edits = Edits::new();
        if route.tool_settings.stores_history {
            for restoration in tool_history.list_restorations() {
                let edit = Edit {
                    has_lost_rounds: restoration.rounds.is_none(),
                    rounds: restoration.rounds,
                    position: restoration.position,
                    ..Edit::default()
                };
                edits.insert(restoration.index, edit);
            }
        }
        let review = approval::review_history(request, route, &records, &tool_history, &mut edits)?;
        let taint_level = match route.tool_settings.approval {
            // Taint is not tracked in this mode. Fail closed, in case approval is enabled later.
            ApprovalMode::Off => TaintLevel::Tainted,
            _ => approval::compute_taint_level(request, &edits, &tool_history, &records.relay),
        };
        let mut state = TurnState {
            route,
            request,
            context,
            tool_history,
            records,
            grants: review.grants,
            resumption: None,
            undecided: review.undecided,
            is_declined_by_approver: review.is_declined_by_approver,
            journal: None,
            resume_error: None,
            awaits_results: false,
            uncertain_tools: list_unreported_tools(&request.messages, &edits),
        };
        if review.has_uncertain_lost_calls {
            state.uncertain_tools.push(UNKNOWN_TOOL.into());
        }
        if let Some(approval) = review.approval {
            state.journal = Some(approval.journal);
            state.resumption = Some(Resumption {
                rounds: approval.rounds,
                unsent_calls: approval.unsent_calls,
            });
        } else if let Err(error) = state.resume_earlier_attempt() {
            context.cancel.check()?;
            state.resume_error = Some(error);
        }
        let history = History::new(
            route,
            model_system_prompt,
            &request.messages,
            edits,
            taint_level,
        );
        Ok((state, history))
    }

    /// Takes over the attempt that this request repeats, if there is one. That requires a
    /// conversation id or a retry header, because another user can send identical messages.
    fn resume_earlier_attempt(&mut self) -> Result<()> {
        let caller = &self.context.caller;
        let may_be_repetition = !self.request.purpose.is_background
            && !self.route.configured_catalog.entries.is_empty()
            && (caller.is_retrying
                || (caller.conversation.is_some() && self.tool_history.has_stored_rounds()));
        if !may_be_repetition {
            return Ok(());
        }
        let rounds = match self
            .journal
            .insert(self.tool_history.open_request_journal())
            .resume()?
        {
            Lookup::Found(attempt)
                if self
                    .tool_history
                    .is_ambiguous(&attempt, self.request.messages.len()) =>
            {
                None
            }
            Lookup::Found(attempt) => match attempt.rounds {
                Some(reference) => self.tool_history.load_required_rounds(&reference)?,
                None => return Ok(()),
            },
            Lookup::Absent => return Ok(()),
            Lookup::Unavailable => None,
        };
        let Some(rounds) = rounds else {
            self.uncertain_tools.push(UNKNOWN_TOOL.into());
            return Err(Error::invalid(
                "an earlier attempt at this request may have made it already",
            )
            .with_hint("ask the user whether to repeat it"));
        };
        self.resumption = Some(Resumption {
            rounds,
            unsent_calls: None,
        });
        Ok(())
    }

    /// Returns the text that tells the user which calls of an interrupted attempt may have run.
    pub fn build_notice(&self) -> Option<String> {
        if self.is_declined_by_approver {
            return Some("flybridge: the approver has declined this, so nothing was run.".into());
        }
        let resumed = self
            .resumption
            .iter()
            .flat_map(|resumption| &resumption.rounds.uncertain_tools);
        let mut names = Vec::from_iter(
            self.uncertain_tools
                .iter()
                .chain(resumed)
                .map(String::as_str),
        );
        names.dedup();
        (!names.is_empty() && !self.request.purpose.is_background).then(|| {
            format!(
                "flybridge: a call to {} was interrupted, and may have run. Check its effect \
                 before you repeat it.",
                names.join(", ")
            )
        })
    }

    pub fn get_root_id(&self) -> &str {
        self.tool_history.get_root_id()
    }

    pub fn has_unsent_approval(&self) -> bool {
        self.journal.as_ref().is_some_and(Journal::has_unsent_calls)
    }

    fn open_journal(&mut self) -> &mut Journal<'a> {
        self.tool_history.mark_conversation();
        self.journal
            .get_or_insert_with(|| self.tool_history.open_request_journal())
    }

    /// Durably records that the call of `response` after those with `outcomes` is about to be sent.
    pub fn record_intent(
        &mut self,
        history: &History,
        response: &Message,
        outcomes: &[CallOutcome],
    ) -> Result<()> {
        self.resume_error.clone().map_or(Ok(()), Err)?;
        let results = outcomes.iter().map(|outcome| outcome.text.as_str());
        let results = results
            .chain([UNCERTAIN_RESULT])
            .chain(iter::repeat(NOT_SENT_RESULT));
        let mut rounds = history.build_rounds_with_response(response, results, self.context);
        rounds
            .uncertain_tools
            .push(response.calls[outcomes.len()].name.clone());
        rounds.taint_level = outcomes
            .iter()
            .map(|outcome| outcome.taint_level)
            .fold(rounds.taint_level, Ord::max);
        self.open_journal().write_rounds(&rounds)?;
        self.awaits_results = true;
        Ok(())
    }

    /// Journals the results of the latest round, if it had an entry or was approved. If that fails,
    /// its last call stays uncertain.
    pub fn record_results(&mut self, history: &History) {
        // An approval whose batch was cancelled before any call stays open.
        let has_used_approval = self.has_unsent_approval() && !self.context.cancel.is_cancelled();
        if self.awaits_results || has_used_approval {
            let rounds = history.collect_rounds([], self.context);
            self.awaits_results = self.open_journal().write_rounds(&rounds).is_err();
        }
    }

    /// Leaves the journalled call uncertain, because it is suspended. A retry then does not repeat
    /// it.
    pub fn keep_intent(&mut self) {
        self.awaits_results = false;
    }

    /// Returns true if a person reads the response, and can reply.
    pub fn has_user(&self) -> bool {
        self.request.response_format.is_none() && !self.records.relay.is_subagent(self.request)
    }

    /// Stores `prompt`, which concerns the calls of `response`. Returns its id, and the text to
    /// append to `sent_text`.
    pub fn store_prompt(
        &self,
        prompt: Prompt,
        response: &Message,
        history: &History,
        sent_text: &str,
    ) -> Result<(String, String)> {
        let result = match prompt {
            Prompt::Approval(_) => NOT_APPROVED,
            Prompt::Question { .. } => NOT_ANSWERED,
        };
        let mut rounds =
            history.build_rounds_with_response(response, iter::repeat(result), self.context);
        rounds.uncertain_tools.clear();
        let created = self
            .records
            .create_request(prompt, sent_text, self.request)
            .and_then(|(id, text)| {
                self.tool_history
                    .open_approval_journal(&id)
                    .write_pending_calls(&rounds)?;
                Ok((id, text))
            });
        created.map_err(|error| {
            match error.kind {
                ErrorKind::ExceedsMemory => Error::new(ErrorKind::ApprovalRequired, error.message),
                _ => error,
            }
            .with_context("a tool call requires user approval, but cannot be stored")
        })
    }

    /// Saves the turn's rounds. `response` is `None` if the turn failed; the client may then retry,
    /// or continue from the partial response.
    pub fn save(
        mut self,
        history: &History,
        emitter: &ResponseEmitter,
        response: Option<&mut ModelResponse>,
    ) {
        // A background request reads the tool history, but never modifies it.
        if self.request.purpose.is_background {
            return;
        }
        let status = if response.is_some() {
            Status::Completed
        } else {
            Status::Interrupted
        };
        let recorded = match response {
            // The approval request has stored these rounds.
            Some(response) if response.metadata.awaits_user() => Ok(()),
            Some(response) => self.record_response(history, emitter, response),
            None => self.record_failure(history, emitter),
        };
        let has_new_rounds = match status {
            Status::Completed => self.awaits_results,
            _ => {
                history.has_current_rounds()
                    && !self.has_unsent_approval()
                    && (self.route.tool_settings.stores_history || self.awaits_results)
            }
        };
        let rounds = has_new_rounds.then(|| history.collect_rounds([], self.context));
        if has_new_rounds {
            self.open_journal();
        }
        let finished = match self
            .journal
            .filter(|journal| journal.is_claimed() || has_new_rounds)
        {
            Some(journal) => journal.finish(status, rounds.as_ref()),
            None => Ok(()),
        };
        if let Err(error) = recorded.and(finished) {
            self.context
                .record
                .add_note(format!("the turn was not stored: {error}"));
            log!(
                Debug,
                "[{}] the turn was not stored: {error}",
                self.context.id
            );
        }
        self.context.store.publish();
    }

    fn record_response(
        &self,
        history: &History,
        emitter: &ResponseEmitter,
        response: &mut ModelResponse,
    ) -> Result<()> {
        if history.has_current_rounds() {
            // The call IDs are the lookup keys of the stored rounds, so they must be unique.
            let calls = response.metadata.calls.iter_mut();
            for call in calls.filter(|call| call.id.len() < MIN_UNIQUE_ID_BYTES) {
                call.id = ToolCall::generate_id();
            }
        }
        self.records
            .relay
            .record_client_calls(&response.metadata.calls, &self.request.messages);
        let mut rounds = self.collect_hidden_rounds(history, response);
        if let Some(rounds) = &mut rounds {
            rounds.uncertain_tools.clear();
        }
        let sent_response = self.build_sent_response(emitter, &response.metadata.calls);
        self.tool_history
            .record_response(sent_response, rounds.as_ref(), history.taint_level)
    }

    fn record_failure(&self, history: &History, emitter: &ResponseEmitter) -> Result<()> {
        if !history.has_current_rounds() {
            // The client may drop the partial text.
            self.tool_history
                .record_response(VisibleResponse::EMPTY, None, history.taint_level)?;
        }
        // Without text to identify them, any rounds are found through the journal.
        if emitter.get_sent_text().trim().is_empty() {
            return Ok(());
        }
        let partial_response = ModelResponse {
            text: emitter.get_last_segment().into(),
            ..ModelResponse::default()
        };
        let mut rounds = self.collect_hidden_rounds(history, &partial_response);
        if let Some(rounds) = &mut rounds {
            rounds.messages.pop_if(|last| last.is_blank());
        }
        self.tool_history.record_response(
            self.build_sent_response(emitter, &[]),
            rounds.as_ref(),
            history.taint_level,
        )
    }

    fn collect_hidden_rounds(
        &self,
        history: &History,
        response: &ModelResponse,
    ) -> Option<ToolRounds> {
        self.route
            .tool_settings
            .stores_history
            .then(|| history.collect_hidden_rounds(response, self.context))?
    }

    fn build_sent_response<'s>(
        &'s self,
        emitter: &'s ResponseEmitter,
        calls: &'s [ToolCall],
    ) -> VisibleResponse<'s> {
        VisibleResponse {
            text: emitter.get_sent_text(),
            calls,
            id: self.request.response_id.as_deref(),
        }
    }
}

/// Returns the uncertain tools of the rounds that no later response has followed.
fn list_unreported_tools(messages: &[Message], edits: &Edits) -> Vec<String> {
    let last_response = messages
        .iter()
        .rposition(|message| message.role == Role::Assistant && !message.is_blank());
    let rounds = edits
        .range(last_response.unwrap_or(0)..)
        .filter_map(|(_, edit)| edit.rounds.as_ref());
    rounds
        .flat_map(|rounds| rounds.uncertain_tools.clone())
        .collect()
}
