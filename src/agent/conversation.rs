//! The state that the rounds of one turn share.

use super::executor::CallOutcome;
use crate::context::history::History;
use crate::context::prefix::{MessageKey, PromptPrefix};
use crate::context::route::Route;
use crate::context::token_budget::{ResultLimits, TokenBudget};
use crate::context::token_estimate::estimate_tokens;
use crate::context::tool_history::ToolRounds;
use crate::context::tool_set::ToolSet;
use crate::provider::ModelSession;
use crate::telemetry::activity::Record;
use crate::types::context::RequestContext;
use crate::types::{ChatRequest, Content, Message, Part};
use crate::util::error::Result;
use crate::util::text::truncate;

const MAX_UNRESERVED_RESULT_BYTES: usize = 1000;

pub struct Conversation<'a> {
    pub history: History<'a>,
    pub tool_set: ToolSet<'a>,
    budget: TokenBudget,
    /// The number of tool rounds completed in this turn.
    pub tool_rounds: usize,
    /// Identifies the conversation in the store, and for a provider's prompt cache.
    pub root_id: String,
    request: &'a ChatRequest<'a>,
    saved_prefix: Option<PromptPrefix>,
}

impl<'a> Conversation<'a> {
    pub fn new(
        route: &'a Route,
        request: &'a ChatRequest<'a>,
        context: &'a RequestContext,
        model: &ModelSession,
        mut history: History<'a>,
        root_id: &str,
    ) -> Result<Conversation<'a>> {
        let saved_prefix = PromptPrefix::load(root_id, &request.messages, &context.store);
        let compacted = saved_prefix
            .as_ref()
            .and_then(|prefix| prefix.compacted_through.as_ref());
        if let Some(key) = compacted.filter(|key| key.is_in(&request.messages)) {
            history.compact_through(key.index);
        }
        let prefix = saved_prefix.clone();
        Ok(Conversation {
            tool_set: ToolSet::new(route, request, context, model, &mut history, prefix)?,
            history,
            budget: TokenBudget::new(model.get_context_length(&context.cancel)),
            tool_rounds: 0,
            root_id: root_id.into(),
            request,
            saved_prefix,
        })
    }

    pub fn trim_to_context_length(&mut self, context: &RequestContext) -> Result<()> {
        let compute_limit = |message_tokens| {
            let tool_tokens = estimate_tokens(&[], &self.tool_set.tools);
            self.budget
                .compute_document_limit(message_tokens + tool_tokens)
        };
        self.history.truncate_documents(compute_limit, context);
        let record = &context.record;
        self.budget
            .trim_history(&mut self.history, &mut self.tool_set, record)?;
        self.tool_set.record_tools(record);
        Ok(())
    }

    /// Records that the model receives the tool list and the history in their present form.
    pub fn save_prefix(&mut self, context: &RequestContext) {
        let compacted_index = self.history.get_compacted_index();
        let has_tools = !self.tool_set.tools.is_empty();
        self.tool_set.is_in_prefix |= has_tools;
        if self.request.purpose.is_background
            || !(self.tool_set.is_in_prefix || compacted_index.is_some())
        {
            return;
        }
        let prefix = PromptPrefix {
            compacted_through: compacted_index
                .map(|index| MessageKey::new(&self.request.messages, index)),
            is_shared: false,
            ..self.tool_set.to_prefix()
        };
        if self.saved_prefix.as_ref() != Some(&prefix) {
            self.saved_prefix.insert(prefix).save(
                &self.root_id,
                &self.request.messages,
                &context.store,
            );
        }
    }

    /// Trims the history after a context overflow error. Returns true if the prompt became shorter.
    pub fn trim_after_overflow(&mut self, record: &Record) -> bool {
        self.budget
            .reduce_limit(&mut self.history, &mut self.tool_set, record)
    }

    pub fn set_context_length(&mut self, length: Option<usize>) {
        self.budget = TokenBudget::new(length);
    }

    /// Appends the `rounds` of an earlier request that failed or ended with an approval request.
    pub fn resume_rounds(&mut self, rounds: ToolRounds) {
        self.tool_set.add_found_tools(&rounds.messages);
        self.tool_rounds = usize::from(!rounds.messages.is_empty());
        self.history.append_rounds(rounds);
    }

    /// Computes the size limits for the next `call_count` results. Must run before the calls,
    /// because a call may read the next page of an earlier result.
    pub fn prepare_result_limits(&self, call_count: usize) -> ResultLimits {
        let limits = self
            .budget
            .compute_result_limits(&self.history, &self.tool_set, call_count);
        self.history.pages.set_page_bytes(limits.page_bytes);
        limits
    }

    /// Appends `response` and the `outcomes` of its calls to the history.
    pub fn add_round(
        &mut self,
        response: Message<'a>,
        outcomes: Vec<CallOutcome>,
        limits: ResultLimits,
        context: &RequestContext,
    ) -> Result<()> {
        let calls = response.calls.clone();
        self.tool_set
            .add_found_tools(std::slice::from_ref(&response));
        self.history.messages.push(response);
        self.tool_rounds += 1;
        self.history.taint_level = outcomes
            .iter()
            .map(|outcome| outcome.taint_level)
            .fold(self.history.taint_level, Ord::max);

        let total_bytes: usize = outcomes
            .iter()
            .map(|outcome| outcome.untruncated_bytes)
            .sum();
        let mut reservation = Ok(());
        for (call, outcome) in calls.iter().zip(outcomes) {
            if outcome.is_uncertain {
                self.history.uncertain_tools.push(call.name.clone());
            }
            let mut text = outcome.text;
            if total_bytes > limits.total_bytes && outcome.untruncated_bytes <= limits.total_bytes {
                text = self
                    .history
                    .truncate_result(call, text, limits.page_bytes, context);
            }
            // One copy each for the history, the upstream request body and the stored tool history.
            reservation =
                reservation.and_then(|()| context.memory.grow(3 * text.len(), &context.cancel));
            if reservation.is_err() {
                // The turn fails, but its stored rounds must still have a result for each call.
                text = truncate(&text, MAX_UNRESERVED_RESULT_BYTES).into();
            }
            let content = if outcome.images.is_empty() {
                Content::from_text(&text)
            } else {
                Content::Parts(
                    [Part::from_text(text)]
                        .into_iter()
                        .chain(outcome.images)
                        .collect(),
                )
            };
            self.history
                .messages
                .push(Message::from_tool_result(&call.id, content));
        }
        reservation
    }
}
