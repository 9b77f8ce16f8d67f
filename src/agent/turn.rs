//! The agent loop: requests a response and executes its tool calls, until a response has none.

use super::conversation::Conversation;
use super::emitter::ResponseEmitter;
use super::executor::{Batch, CallObserver, CallOutcome};
use super::fallback::Models;
use super::plan;
use super::plan::Step;
use super::retry::RetryLoop;
use super::suspended_call::SuspendedCall;
use super::turn_state::{Resumption, TurnState};
use super::{cached_turn, executor};
use crate::approval;
use crate::approval::{PendingCall, Prompt, UnsentCalls};
use crate::context::attachments::images;
use crate::context::history::History;
use crate::context::route::Route;
use crate::context::token_estimate::estimate_tokens;
use crate::context::tool_set::ValidatedCall;
use crate::log;
use crate::object;
use crate::provider::{Backoff, ModelSession};
use crate::tool::ExposedTool;
use crate::tool::elicitation::{Answer, parse_reply};
use crate::types::ImageOutput;
use crate::types::context::RequestContext;
use crate::types::model_response::ModelResponse;
use crate::types::{ChatRequest, CompletionMetadata, Message, Sink, ToolChoice, ToolRun};
use crate::util::cancel::Cancel;
use crate::util::error::{Error, ErrorKind, Result};
use std::time::Duration;

/// Context tokens reserved for the bridge tools, their results and the response.
const RESERVED_CONTEXT_TOKENS: usize = 6144;

/// Runs the agent loop for `request`, and streams the model's output to `sink`.
pub fn run_turn(
    route: &Route,
    mut models: Models,
    request: &ChatRequest,
    context: &RequestContext,
    sink: &mut dyn Sink,
) -> Result<CompletionMetadata> {
    let model = &mut models.current;
    grow_context_for_request(model, request, &context.cancel);

    let (turn_state, history) =
        TurnState::load(route, request, context, &model.info.system_prompt)?;
    let root_id = turn_state.get_root_id();
    let conversation = Conversation::new(route, request, context, model, history, root_id)?;
    let mut turn = Turn {
        route,
        request,
        context,
        conversation,
        models,
        turn_state,
        emitter: ResponseEmitter::new(sink),
        tool_used: false,
        model_durations: [None; 2],
    };
    let mut response = turn
        .run()
        .map_err(|error| turn.wrap_error_after_tool(error));
    turn.turn_state.save(
        &turn.conversation.history,
        &turn.emitter,
        response.as_mut().ok(),
    );
    if turn.models.current.info.runs_locally && !request.purpose.is_background {
        let sent_text = turn.emitter.get_sent_text();
        let last_response = response
            .as_ref()
            .ok()
            .map(|response| (sent_text, &response.metadata));
        turn.models
            .current
            .set_cached_turn(cached_turn::build_cached_turn(
                route,
                request,
                context,
                &turn.conversation.tool_set,
                last_response,
            ));
    }

    let response = response?;
    log!(
        Debug,
        "[{}] response text: {}",
        context.id,
        turn.emitter.get_sent_text()
    );
    Ok(CompletionMetadata {
        usage: context.usage(),
        last_round_usage: response.metadata.get_usage_or_zero(),
        tool_used: turn.tool_used,
        prefill_duration: turn.model_durations[0],
        generation_duration: turn.model_durations[1],
        images: match turn.conversation.history.find_latest_image_result() {
            Some(result) if route.tool_settings.includes_images => {
                images::convert_images_for_user(result, &route.vision_tool, context)
            }
            _ => Vec::new(),
        },
        ignored_tools: request.ignored_tools.clone(),
        ..response.metadata
    })
}

/// Grows the context length, if the provider allows that, until the client's `request` fits.
fn grow_context_for_request(model: &mut ModelSession, request: &ChatRequest, cancel: &Cancel) {
    if model.get_context_length(cancel) >= model.info.context_length {
        return;
    }
    let tools: Vec<_> = request.tools.iter().map(ExposedTool::Client).collect();
    let required_tokens = estimate_tokens(&request.messages, &tools) + RESERVED_CONTEXT_TOKENS;
    while model.get_context_length(cancel) < Some(required_tokens) && model.grow_context(cancel) {}
}

struct Turn<'a> {
    route: &'a Route,
    request: &'a ChatRequest<'a>,
    context: &'a RequestContext,
    models: Models<'a>,
    conversation: Conversation<'a>,
    turn_state: TurnState<'a>,
    emitter: ResponseEmitter<'a>,
    tool_used: bool,
    /// The time that the rounds spent on their prompts, and on generating.
    model_durations: [Option<Duration>; 2],
}

impl<'a> Turn<'a> {
    /// Executes steps until one finishes the turn, and returns the last model response.
    fn run(&mut self) -> Result<ModelResponse> {
        let mut step = self.start_or_resume()?;
        loop {
            step = match step {
                Step::RequestResponse(tool_choice) => {
                    let response = self.build_retry_loop(&tool_choice).run()?;
                    let metadata = &response.metadata;
                    let durations = [metadata.prefill_duration, metadata.generation_duration];
                    for (total, duration) in self.model_durations.iter_mut().zip(durations) {
                        *total = [*total, duration]
                            .into_iter()
                            .flatten()
                            .reduce(Duration::saturating_add);
                    }
                    let Conversation {
                        tool_set,
                        tool_rounds,
                        ..
                    } = &self.conversation;
                    plan::plan_after_response(response, &tool_choice, *tool_rounds, |name| {
                        tool_set.is_client_tool(name)
                    })
                }
                Step::ExecuteCalls {
                    bridge_calls,
                    client_calls,
                } => {
                    // If the turn ends here, the client tool calls are dropped, also from the
                    // history.
                    if let Some(response) = self.execute_allowed_calls(bridge_calls)? {
                        return Ok(response);
                    }
                    match client_calls {
                        Some(response) => Step::Finish(*response),
                        None => self.plan_next_round()?,
                    }
                }
                Step::Finish(response) => {
                    if response.is_buffered {
                        self.emitter.emit_unfiltered_text(&response.text);
                    }
                    self.mention_undeliverable_image(&response);
                    return Ok(response);
                }
            };
        }
    }

    fn mention_undeliverable_image(&mut self, response: &ModelResponse) {
        if self.request.image_output == ImageOutput::Unsupported
            && self.route.tool_settings.includes_images
            && self
                .conversation
                .history
                .find_latest_image_result()
                .is_some()
        {
            let note = "A tool returned an image, which this API cannot deliver.";
            self.context.record.add_note(note);
            if self.request.response_format.is_none() && response.metadata.calls.is_empty() {
                self.emitter.emit_unfiltered_text(&format!("\n\n[{note}]"));
            }
        }
    }

    /// Returns the first step. After an approval, or on the retry of a failed request, resumes the
    /// stored rounds.
    fn start_or_resume(&mut self) -> Result<Step> {
        if let Some(notice) = self.turn_state.build_notice() {
            self.context.record.add_note(&notice);
            if self.request.response_format.is_none() {
                self.emitter.emit_unfiltered_text(&format!("{notice}\n\n"));
            }
        }
        if let Some((text, calls)) = self.turn_state.undecided.take() {
            self.emitter
                .emit_unfiltered_text(&format!("No decision has been made yet.\n\n{text}"));
            let mut response = ModelResponse::default();
            response.metadata.pending_calls = calls;
            return Ok(Step::Finish(response));
        }
        let Some(Resumption {
            rounds,
            unsent_calls,
        }) = self.turn_state.resumption.take()
        else {
            return Ok(Step::RequestResponse(self.request.tool_choice.clone()));
        };
        self.conversation.resume_rounds(rounds);
        self.build_retry_loop(&ToolChoice::Auto)
            .convert_attachments()?;
        if let Some(UnsentCalls { arguments, answer }) = unsent_calls
            && let Some(response) = self.conversation.history.pop_latest_round()
        {
            let tool_set = &self.conversation.tool_set;
            let calls = response.calls.iter().zip(arguments);
            let validated = Vec::from_iter(calls.map(|(call, arguments)| {
                executor::restore_approved_call(call, arguments, tool_set)
            }));
            let answer = match answer
                .map(|(question, reply)| (parse_reply(question.params.as_raw(), &reply), question))
            {
                None => None,
                Some((Ok(result), question)) => Some(question.with_result(result)),
                Some((Err(error), elicitation)) => {
                    let call = validated.first().and_then(ValidatedCall::to_pending_call);
                    let call = call.ok_or_else(|| {
                        Error::invalid("the tool that asked is no longer available")
                    })?;
                    self.turn_state.record_results(&self.conversation.history);
                    let suspended = SuspendedCall {
                        response,
                        call,
                        elicitation,
                        is_read: false,
                    };
                    return self
                        .ask_question(&suspended, Some(&error))
                        .map(Step::Finish);
                }
            };
            if let Some(suspended) = self.execute_calls(response, validated, answer)? {
                return self.ask_question(&suspended, None).map(Step::Finish);
            }
        }
        self.tool_used = true;
        self.plan_next_round()
    }

    fn plan_next_round(&self) -> Result<Step> {
        let Conversation {
            history,
            tool_rounds,
            ..
        } = &self.conversation;
        let mut identical_rounds = history.count_identical_rounds();
        if identical_rounds > 1 && history.is_polling() {
            self.context
                .cancel
                .sleep(plan::compute_polling_delay(identical_rounds))?;
            identical_rounds = 0;
        }
        Ok(plan::plan_after_calls(
            *tool_rounds,
            self.route.tool_settings.max_rounds,
            identical_rounds,
        ))
    }

    fn build_retry_loop<'t>(&'t mut self, tool_choice: &'t ToolChoice) -> RetryLoop<'t, 'a> {
        let backoff = if self.tool_used && !self.models.has_fallback() {
            Backoff::Extended
        } else {
            Backoff::Standard
        };
        RetryLoop {
            route: self.route,
            request: self.request,
            context: self.context,
            models: &mut self.models,
            conversation: &mut self.conversation,
            emitter: &mut self.emitter,
            tool_choice,
            backoff,
        }
    }

    /// Validates the calls of `response`, and executes those that require no approval. Returns the
    /// turn's last response if that ends with an approval request or a server's question.
    fn execute_allowed_calls(
        &mut self,
        mut response: ModelResponse,
    ) -> Result<Option<ModelResponse>> {
        let Conversation {
            history, tool_set, ..
        } = &self.conversation;
        if tool_set.has_see_tool() {
            images::set_default_source(&mut response.metadata.calls, &history.messages);
        }
        // `to_message` normalizes the calls, so this validates them as they will be executed.
        let calls = response.to_message().calls;
        let validate = |call| executor::validate_call(call, tool_set);
        let mut validated = Vec::from_iter(calls.iter().map(validate));
        let mode = self.route.tool_settings.approval;
        let decisions =
            approval::evaluate_calls(&validated, &self.turn_state.grants, history, mode);
        let mut is_pending = decisions.iter().map(Option::is_some);
        let mut pending_response = response.split_off_calls(|_| is_pending.next() == Some(true));
        let mut is_pending = decisions.iter().map(Option::is_some);
        validated.retain(|_| is_pending.next() == Some(false));
        let pending_calls: Vec<_> = decisions.into_iter().flatten().collect();
        if !pending_calls.is_empty() {
            self.check_approval_available(&pending_calls)?;
        }
        if response.metadata.calls.is_empty() {
            pending_response.text = response.text;
        } else if let Some(suspended) =
            self.execute_calls(response.to_message(), validated, None)?
        {
            return self.ask_question(&suspended, None).map(Some);
        }
        if pending_calls.is_empty() {
            return Ok(None);
        }
        self.send_prompt(
            Prompt::Approval(&pending_calls),
            &pending_response.to_message(),
        )?;
        pending_response.metadata = CompletionMetadata {
            pending_calls: pending_calls
                .into_iter()
                .map(|pending| pending.call)
                .collect(),
            usage: pending_response.metadata.usage,
            ..CompletionMetadata::default()
        };
        Ok(Some(pending_response))
    }

    fn check_approval_available(&self, pending_calls: &[PendingCall]) -> Result<()> {
        let names = Vec::from_iter(
            pending_calls
                .iter()
                .map(|pending| pending.call.name.as_str()),
        )
        .join(", ");
        let hint = "for unattended use, add the tool to `autoApprove`";
        log!(
            Info,
            "[{}] {names} requires user approval; {hint}",
            self.context.id
        );
        let can_request_approval = self.request.response_format.is_none();
        for PendingCall { call, reason, .. } in pending_calls {
            let tool = (&*call.name, call.server.as_deref());
            let outcome = if can_request_approval {
                "waiting"
            } else {
                "refused"
            };
            self.context.record.add_unsent_call(
                tool,
                call.arguments.as_text(),
                outcome,
                reason.get_explanation(),
            );
        }
        if can_request_approval {
            return Ok(());
        }
        let message = format!(
            "{names} requires user approval, which is unavailable when `response_format` is set"
        );
        Err(Error::new(ErrorKind::ApprovalRequired, message).with_hint(hint))
    }

    /// Returns the turn's last response, which has the question of `suspended`. `error` is the
    /// reason that the previous reply did not fit.
    fn ask_question(
        &mut self,
        suspended: &SuspendedCall,
        error: Option<&str>,
    ) -> Result<ModelResponse> {
        let SuspendedCall {
            response,
            call,
            elicitation,
            ..
        } = suspended;
        self.send_prompt(
            Prompt::Question {
                call,
                elicitation,
                error,
            },
            response,
        )?;
        let mut last_response = ModelResponse::default();
        last_response.metadata.elicitation = Some(object! {
            "name": call.name,
            "server": call.server,
            "params": elicitation.params,
            "error": error,
        });
        Ok(last_response)
    }

    /// Stores and sends `prompt`, which concerns the calls of `response`.
    fn send_prompt(&mut self, prompt: Prompt, response: &Message) -> Result<()> {
        let (history, sent_text) = (&self.conversation.history, self.emitter.get_sent_text());
        let (id, text) = self
            .turn_state
            .store_prompt(prompt, response, history, sent_text)?;
        self.context.record.set_approval_request(&id);
        self.emitter.emit_unfiltered_text(&text);
        Ok(())
    }

    /// Executes the calls of `response`, and appends `response` and the results to the
    /// conversation. `validated` has one element for each call. A suspended call is returned
    /// instead of being appended.
    fn execute_calls(
        &mut self,
        mut response: Message<'a>,
        validated: Vec<ValidatedCall>,
        answer: Option<Answer>,
    ) -> Result<Option<SuspendedCall<'a>>> {
        self.emitter.end_segment();
        let conversation = &mut self.conversation;
        let calls = &response.calls;
        let limits = conversation.prepare_result_limits(calls.len());
        for call in &validated {
            if let ValidatedCall::Valid { entry, .. } = call {
                conversation.history.record_tool_origin(entry);
            }
        }

        let batch = Batch {
            calls: calls.iter().zip(&validated).collect(),
            answer,
            has_user: self.turn_state.has_user(),
        };
        let mut observer = BatchObserver {
            turn_state: &mut self.turn_state,
            emitter: &mut self.emitter,
            history: &conversation.history,
            response: &response,
            error: None,
        };
        let mut outcomes = executor::execute_calls(
            batch,
            &conversation.history,
            limits,
            self.context,
            &mut observer,
        );
        let journal_error = observer.error;
        self.tool_used |= outcomes.iter().any(|outcome| outcome.duration.is_some());
        self.emitter.report_calls(calls, &outcomes);
        // Recorded before the cancellation check, because a disconnected client may retry the turn.
        let suspended = SuspendedCall::split_off(&mut response, &validated, &mut outcomes);
        if !response.calls.is_empty() {
            conversation.add_round(response, outcomes, limits, self.context)?;
        }
        // After these errors the request can be repeated, and an approval stays open.
        let is_fatal = |error: &Error| {
            error.kind == ErrorKind::Superseded || self.turn_state.has_unsent_approval()
        };
        if let Some(error) = journal_error.filter(is_fatal) {
            return Err(error);
        }
        match &suspended {
            Some(suspended) if !suspended.is_read => self.turn_state.keep_intent(),
            _ => self.turn_state.record_results(&conversation.history),
        }
        self.context.cancel.check().map(|()| suspended)
    }

    /// Wraps `error` in `AfterTool` if a tool was executed. SDKs retry most errors, and a retry
    /// would execute the tool again.
    fn wrap_error_after_tool(&self, error: Error) -> Error {
        if !self.tool_used
            || matches!(
                error.kind,
                ErrorKind::Cancelled | ErrorKind::ApprovalRequired
            )
        {
            return error;
        }
        Error::new(ErrorKind::AfterTool(error.kind.into()), error.message)
            .with_context("after a tool was executed")
    }
}

struct BatchObserver<'t, 'a> {
    turn_state: &'t mut TurnState<'a>,
    emitter: &'t mut ResponseEmitter<'a>,
    history: &'t History<'a>,
    response: &'t Message<'a>,
    /// The first failure to journal a call. No later call of the batch is journalled or sent.
    error: Option<Error>,
}

impl CallObserver for BatchObserver<'_, '_> {
    fn record_intent(&mut self, outcomes: &[CallOutcome]) -> Result<()> {
        if self.error.is_none() {
            self.error = self
                .turn_state
                .record_intent(self.history, self.response, outcomes)
                .err();
        }
        self.error.clone().map_or(Ok(()), Err)
    }

    fn report_progress(&mut self, run: ToolRun) {
        self.emitter.report_progress(run);
    }
}
