//! Retries a round until the model's response is usable.
//!
//! Invariant: a round is retried only if none of its text has been sent to the client.

use super::conversation::Conversation;
use super::emitter::ResponseEmitter;
use super::fallback::Models;
use super::plan::{CallStyle, FormatUse, RETRY_PROMPTS, RoundInputs, RoundMode, TextGrammar};
use super::round::Round;
use crate::context::attachments::capabilities::AttachmentTools;
use crate::context::attachments::capabilities::ModelCapabilities;
use crate::context::attachments::handles;
use crate::context::attachments::images;
use crate::context::route::Route;
use crate::provider::{Backoff, ServerKind};
use crate::tool_parser::inline;
use crate::types::context::RequestContext;
use crate::types::model_response::ModelResponse;
use crate::types::{ChatRequest, Role, ToolChoice};
use crate::util::error::{Error, ErrorKind, Result};

const UNPARSED_CALLS_CAUSE: &str = "the model's server takes only calls of listed tools";

pub struct RetryLoop<'t, 'a> {
    pub route: &'a Route,
    pub request: &'a ChatRequest<'a>,
    pub context: &'a RequestContext,
    pub models: &'t mut Models<'a>,
    pub conversation: &'t mut Conversation<'a>,
    pub emitter: &'t mut ResponseEmitter<'a>,
    pub tool_choice: &'t ToolChoice,
    pub backoff: Backoff,
}

#[derive(Clone, Copy)]
struct RoundForm {
    mode: RoundMode,
    /// False if the prompt omits the tool definitions.
    lists_tools: bool,
    grammar: Option<TextGrammar>,
}

impl RetryLoop<'_, '_> {
    pub fn run(mut self) -> Result<ModelResponse> {
        let mut retry_prompts = RETRY_PROMPTS.into_iter();
        let mut retry_prompt = None;
        let forbids_calls = *self.tool_choice == ToolChoice::None;
        let mut form = RoundForm {
            mode: self.choose_round_mode(self.tool_choice),
            lists_tools: !forbids_calls || self.conversation.tool_set.is_in_prefix,
            grammar: None,
        };
        loop {
            let previous_parameters = self.get_round_parameters();
            let text_start = self.emitter.get_sent_text().len();
            let previous_token_count = self.emitter.get_sent_token_count();
            let mode = self.choose_round_mode(self.tool_choice);
            form.mode = mode;
            form.lists_tools &= self.can_list_tools(mode);
            let result = self.run_round(form, retry_prompt);
            let error = match result {
                Ok(response) if self.has_only_forbidden_calls(&response) && form.lists_tools => {
                    self.prevent_calls(&mut form);
                    continue;
                }
                Ok(response) if self.list_overlooked_tools(&response, mode) => continue,
                Ok(response) if response.is_blank() && !self.is_empty_response_allowed() => {
                    let message = "the model returned an empty response";
                    Error::new(ErrorKind::UnusableResponse, message)
                }
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            if self.has_sent_text_since(text_start) {
                return Err(error);
            }
            let should_retry = match error.kind {
                ErrorKind::UnusableResponse
                    if !forbids_calls
                        && mode.calls == CallStyle::Native
                        && self.conversation.tool_set.expects_direct_calls()
                        && self
                            .conversation
                            .tool_set
                            .list_later_tools(UNPARSED_CALLS_CAUSE, &self.context.record) =>
                {
                    true
                }
                ErrorKind::UnusableResponse => {
                    // A server that drops an invalid call returns an empty response.
                    self.prevent_calls(&mut form);
                    let note = format!("retried the model request after error: {error}");
                    self.context.record.add_note(note);
                    retry_prompt = retry_prompts.next();
                    if retry_prompt.is_none() {
                        let hint = "all 3 attempts failed; retry, or use another model";
                        return Err(error.with_hint(hint));
                    }
                    true
                }
                _ if error.is_outage() => self.switch_to_fallback(&error),
                // The provider accepted the request, so changing the request cannot fix the error.
                _ if self.emitter.get_sent_token_count() != previous_token_count => false,
                ErrorKind::CapabilityUnsupported(_) => {
                    self.get_round_parameters() != previous_parameters
                }
                ErrorKind::ContextOverflow => self.recover_from_overflow(),
                _ => false,
            };
            if !should_retry {
                return Err(error);
            }
        }
    }

    fn run_round(&mut self, form: RoundForm, retry_prompt: Option<&str>) -> Result<ModelResponse> {
        self.prepare_history(form.mode)?;
        self.record_prefix(form);
        let round = Round {
            route: self.route,
            request: self.request,
            context: self.context,
            conversation: self.conversation,
            tool_choice: self.tool_choice,
            mode: form.mode,
            lists_tools: form.lists_tools,
            grammar: form.grammar,
            retry_prompt,
        };
        round.run(&mut self.models.current, self.backoff, self.emitter)
    }

    fn has_only_forbidden_calls(&self, response: &ModelResponse) -> bool {
        *self.tool_choice == ToolChoice::None
            && !self.conversation.tool_set.tools.is_empty()
            && !response.metadata.calls.is_empty()
            && response.text.trim().is_empty()
    }

    /// If calls are forbidden, makes them harder in the next attempt. Omitting the tools displaces
    /// the conversation in Ollama's cache, so a background request gets a grammar first.
    fn prevent_calls(&self, form: &mut RoundForm) {
        if *self.tool_choice != ToolChoice::None {
            return;
        }
        let can_use_grammar = self.request.purpose.is_background
            && form.lists_tools
            && !self.conversation.tool_set.tools.is_empty()
            && self.models.current.info.server_kind == ServerKind::Ollama
            && (form.mode.calls, form.mode.format) == (CallStyle::Native, FormatUse::NotRequested);
        let task = self.request.messages.last().filter(|_| can_use_grammar);
        form.grammar = task.and_then(|task| match form.grammar {
            None => Some(TextGrammar::for_task(&task.get_text())),
            // A call is JSON too.
            Some(TextGrammar::Json) => Some(TextGrammar::Say),
            Some(TextGrammar::Say) => None,
        });
        form.lists_tools = form.grammar.is_some();
    }

    /// Returns true if the client has received text after the offset `start`. Some servers put
    /// reasoning in the text, and duplicate reasoning is acceptable in a retry.
    fn has_sent_text_since(&self, start: usize) -> bool {
        let new_text = self.emitter.get_sent_text()[start..]
            .rsplit("</think>")
            .next();
        new_text.is_some_and(|text| !text.trim().is_empty())
    }

    /// Makes the prompt fit after a context overflow. Returns false if that is impossible.
    fn recover_from_overflow(&mut self) -> bool {
        if self.conversation.history.has_files() {
            self.models.current.disable_pdf_input();
            return true;
        }
        self.conversation.trim_after_overflow(&self.context.record) || self.grow_context()
    }

    /// Returns false if the provider cannot take the tools together with the client's format.
    fn can_list_tools(&self, mode: RoundMode) -> bool {
        let model = &self.models.current;
        mode.calls != CallStyle::TextOnly
            && (mode.format != FormatUse::Final
                || model.info.server_kind == ServerKind::Ollama
                || model.supports_format_with_tools())
    }

    /// Saves the prefix of a round that has the conversation's usual form, or else records why not.
    fn record_prefix(
        &mut self,
        RoundForm {
            mode, lists_tools, ..
        }: RoundForm,
    ) {
        let tool_set = &self.conversation.tool_set;
        let is_usual = lists_tools && mode.calls == self.choose_round_mode(&ToolChoice::Auto).calls;
        if is_usual || tool_set.tools.is_empty() {
            self.conversation.save_prefix(self.context);
        } else if tool_set.is_in_prefix {
            let cause = "the model could not be restricted to one kind of response with its tools";
            self.context.record.add_compaction(cause);
        }
    }

    /// Converts the attachments for the current model, which also assigns their handles.
    pub fn convert_attachments(&mut self) -> Result<()> {
        let capabilities = self.get_capabilities();
        let messages = &mut self.conversation.history.messages;
        images::convert_attachments(
            messages,
            capabilities,
            &self.route.vision_tool,
            self.context,
        )
    }

    /// Converts the attachments, and trims the history to the model's context length.
    fn prepare_history(&mut self, mode: RoundMode) -> Result<()> {
        self.convert_attachments()?;
        self.conversation.trim_to_context_length(self.context)?;
        let (tool_set, info) = (&mut self.conversation.tool_set, &self.models.current.info);
        // A fallback model may be on another kind of server.
        let can_parse_calls = || {
            info.server_kind.is_local()
                && (info.chat_template.is_empty() || inline::supports_template(&info.chat_template))
        };
        if tool_set.expects_direct_calls() && mode.calls == CallStyle::Native && !can_parse_calls()
        {
            tool_set.list_later_tools(UNPARSED_CALLS_CAUSE, &self.context.record);
        }
        Ok(())
    }

    /// Lists the later tools if the model has overlooked one. Returns true if it did.
    fn list_overlooked_tools(&mut self, response: &ModelResponse, mode: RoundMode) -> bool {
        let Conversation {
            tool_set, history, ..
        } = &mut *self.conversation;
        mode.calls == CallStyle::Native
            && tool_set.expects_direct_calls()
            && response.text.trim().is_empty()
            && response
                .metadata
                .calls
                .iter()
                .any(|call| tool_set.is_definition_overlooked(call, history))
            && tool_set.list_later_tools(
                "the model overlooked a definition in a message",
                &self.context.record,
            )
    }

    /// Returns true if an empty response is valid: a `stop` sequence can match immediately, and a
    /// prefilled assistant message can already be complete.
    fn is_empty_response_allowed(&self) -> bool {
        let last = self.conversation.history.messages.last();
        self.request.params.contains_key("stop")
            || last.is_some_and(|last| last.role == Role::Assistant)
    }

    /// Grows the context length after the token estimate for the client's messages was too low.
    fn grow_context(&mut self) -> bool {
        let has_grown = self.models.current.grow_context(&self.context.cancel);
        self.sync_context_length();
        has_grown
    }

    fn switch_to_fallback(&mut self, error: &Error) -> bool {
        let has_switched = self.models.switch_to_fallback(error, self.context);
        self.sync_context_length();
        has_switched
    }

    fn sync_context_length(&mut self) {
        self.conversation
            .set_context_length(self.models.current.get_context_length(&self.context.cancel));
    }

    fn choose_round_mode(&self, tool_choice: &ToolChoice) -> RoundMode {
        let model = &self.models.current;
        let tool_set = &self.conversation.tool_set;
        RoundMode::choose(&RoundInputs {
            setting: self.route.tool_settings.mode,
            server_kind: model.info.server_kind,
            supports_tools: model.supports_tools(),
            supports_format_with_tools: model.supports_format_with_tools(),
            tool_choice,
            exposed_tool_count: tool_set.get_tools_for_choice(tool_choice).len(),
            response_format: self
                .request
                .response_format
                .as_ref()
                .map(|format| format.as_raw()),
            has_tool_prefix: self.conversation.tool_rounds > 0
                || (tool_set.is_in_prefix && !tool_set.tools.is_empty()),
        })
    }

    fn get_capabilities(&self) -> ModelCapabilities {
        let model = &self.models.current;
        let mut entries = self.route.catalog.entries.iter();
        let has_file_parameter = self.conversation.history.has_attachments()
            && entries.any(|entry| handles::accepts_files(entry));
        ModelCapabilities {
            has_vision: model.has_vision(),
            // A PDF that is forwarded as it is has no handle.
            supports_pdf_input: model.supports_pdf_input() && !has_file_parameter,
            tools: AttachmentTools {
                has_see: self.conversation.tool_set.has_see_tool(),
                has_file_parameter,
            },
        }
    }

    /// Returns the round parameters that can change after the provider rejects a request.
    fn get_round_parameters(&self) -> (RoundMode, ModelCapabilities) {
        (
            self.choose_round_mode(self.tool_choice),
            self.get_capabilities(),
        )
    }
}
