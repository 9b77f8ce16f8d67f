//! Runs one round: builds the prompt, sends it, and splits the streamed response into text and
//! tool calls.
//!
//! The model's text passes through these stages:
//!
//! ```text
//! upstream
//!   -> PromptedCallSink   parses the calls of prompt-based tool calling
//!   -> InlineCallSink     parses inline tool calls, and collects the remaining text
//!   -> ResponseEmitter    filters the text
//!   -> the client's Sink
//! ```

use super::conversation::Conversation;
use super::emitter::ResponseEmitter;
use super::plan::{CallStyle, FormatUse, NO_CALLS_PROMPT, RoundMode, TextGrammar};
use crate::approval::UntrustedContext;
use crate::codec::json::Json;
use crate::config::settings::ApprovalMode;
use crate::context::attachments::images;
use crate::context::route::Route;
use crate::context::token_estimate::estimate_tokens;
use crate::memory::Reservation;
use crate::object;
use crate::provider::{Backoff, ModelSession, Prompt, ResponseFormat, UnlistedCalls};
use crate::tool::{ExposedTool, TaintLevel, arguments};
use crate::tool_parser::inline::InlineCallParser;
use crate::tool_parser::prompted;
use crate::tool_parser::prompted::PromptedCallParser;
use crate::types::context::RequestContext;
use crate::types::model_response::ModelResponse;
use crate::types::{
    ChatRequest, CollectedResponse, CompletionMetadata, Event, FinishReason, MAX_CALLS, Message,
    Role, Sink, ToolCall, ToolChoice, order,
};
use crate::util::error::{Error, ErrorKind, Result};

pub struct Round<'a, 'c> {
    pub route: &'a Route,
    pub request: &'a ChatRequest<'a>,
    pub context: &'a RequestContext,
    pub conversation: &'a Conversation<'c>,
    pub tool_choice: &'a ToolChoice,
    pub mode: RoundMode,
    /// Whether the prompt has the conversation's tool list, even if `tool_choice` restricts it.
    pub lists_tools: bool,
    pub grammar: Option<TextGrammar>,
    /// A final user message that is added only to this round's prompt.
    pub retry_prompt: Option<&'a str>,
}

impl Round<'_, '_> {
    pub fn run(
        &self,
        model: &mut ModelSession,
        backoff: Backoff,
        emitter: &mut ResponseEmitter,
    ) -> Result<ModelResponse> {
        let context = self.context;
        let tool_set = &self.conversation.tool_set;
        let allowed_tools = &*tool_set.get_tools_for_choice(self.tool_choice);
        let tools = match self.tool_choice {
            _ if !self.lists_tools => &[],
            // A prompt that has no prefix to extend need not describe the other tools.
            ToolChoice::Named(_) if self.mode.calls == CallStyle::Prompted => allowed_tools,
            _ => &tool_set.tools[..],
        };
        // The history stores one representation of each message. This model may require another.
        let history = &self.conversation.history.messages;
        let _reservation = Reservation::new(self.estimate_rewrite_bytes(tools), &context.cancel)?;
        let with_invoker = tool_set.wrap_calls(history);
        let messages = with_invoker.as_deref().unwrap_or(history);
        let with_images_moved = images::rewrite_for_provider(messages);
        let messages = with_images_moved.as_deref().unwrap_or(messages);
        let with_calls_as_text = match self.mode.calls {
            CallStyle::Native => None,
            CallStyle::Prompted => Some(prompted::build_prompted_messages(messages, tools)),
            CallStyle::TextOnly => Some(prompted::write_calls_as_text(messages)),
        };
        let messages = with_calls_as_text.as_deref().unwrap_or(messages);
        let instruction = self.choose_instruction(tools, model);
        let with_instruction = instruction.map(|text| append_instruction(messages, text));
        let messages = with_instruction.as_deref().unwrap_or(messages);
        let native_tools = if self.mode.calls == CallStyle::Native {
            tools
        } else {
            &[]
        };

        let own_format = self.build_own_format(allowed_tools);
        let format = match &self.request.response_format {
            _ if let Some(format) = &own_format => ResponseFormat::Optional(format.as_raw()),
            Some(format) if self.mode.format != FormatUse::Postponed => {
                ResponseFormat::Required(format.as_raw())
            }
            _ => ResponseFormat::Text,
        };

        let prompt = Prompt {
            messages,
            tools: native_tools,
            tool_choice: self.tool_choice,
            format,
            params: &self.request.params,
            has_client_params: self.request.has_client_params,
            stream: self.request.stream,
            // The estimate scans the full history, so skip it if the context length is unknown.
            estimated_tokens: match model.info.context_length {
                Some(_) => estimate_tokens(messages, native_tools),
                None => 0,
            },
            expects_results: !self.route.configured_catalog.entries.is_empty(),
            unlisted_calls: self.classify_unlisted_calls(),
            cache_key: Some(&self.conversation.root_id),
        };
        // A call that is not allowed is parsed too, so that it does not reach the client as text.
        let tools = if allowed_tools.is_empty() {
            tools
        } else {
            allowed_tools
        };
        let mut sink = PromptedCallSink::new(self, tools, emitter);
        let result = model
            .send_prompt_with_backoff(&prompt, backoff, context, &mut sink)
            .and_then(|metadata| self.build_response(sink, metadata, tools));
        if emitter.finish_round(self.get_untrusted_context()) {
            context
                .record
                .add_note("the output filter replaced an image or a reserved phrase");
        }
        result
    }

    /// Returns the response format that the bridge itself needs in this round.
    fn build_own_format(&self, allowed_tools: &[ExposedTool]) -> Option<Json<'static>> {
        if self.expects_say_object() {
            Some(prompted::build_response_format(
                allowed_tools,
                self.tool_choice,
            ))
        } else {
            self.grammar.map(|_| object! {"type": "json_object"})
        }
    }

    fn expects_say_object(&self) -> bool {
        self.mode.calls == CallStyle::Prompted || self.grammar == Some(TextGrammar::Say)
    }

    /// Returns the final user message that only this round's prompt has.
    fn choose_instruction(&self, tools: &[ExposedTool], model: &ModelSession) -> Option<&str> {
        // Ollama has no `tool_choice`, and llama-server does not tell the model about it.
        let hides_choice = *self.tool_choice == ToolChoice::None
            && !tools.is_empty()
            && self.mode.format != FormatUse::Final
            && (model.info.server_kind.is_local() || self.mode.calls == CallStyle::Prompted);
        self.retry_prompt
            .or(hides_choice.then_some(NO_CALLS_PROMPT))
    }

    /// Combines the native tool calls in `metadata` with the text and the calls that `sink` parsed.
    fn build_response(
        &self,
        sink: PromptedCallSink,
        metadata: CompletionMetadata,
        tools: &[ExposedTool],
    ) -> Result<ModelResponse> {
        if let Some(usage) = &metadata.usage {
            self.context.add_usage(usage);
        }
        let native_call_count = metadata.calls.len();
        let mut response = sink.finish(metadata, &self.conversation.history.messages);
        if self.classify_unlisted_calls() != UnlistedCalls::Impossible {
            self.recover_unlisted_calls(&mut response.metadata)?;
        }
        self.conversation
            .tool_set
            .unwrap_calls(&mut response.metadata.calls);
        // Some inline formats have only string values. Bridge tool calls are coerced in validation.
        for call in response.metadata.calls.iter_mut().skip(native_call_count) {
            let tool = tools.iter().find(|tool| {
                matches!(tool, ExposedTool::Client(_)) && tool.get_name() == call.name
            });
            if let Some(Ok(coerced)) = tool.map(|tool| {
                arguments::coerce_arguments(&call.arguments, tool.get_schema().as_raw())
            }) {
                call.arguments = coerced.into_text();
            }
        }
        if self.mode.calls == CallStyle::Native
            && response.metadata.calls.len() > native_call_count
            && !self.conversation.tool_set.expects_direct_calls()
        {
            self.context
                .record
                .add_note("parsed an inline tool call from the response text");
        }
        if response.metadata.calls.len() > MAX_CALLS {
            return Err(ToolCall::build_call_limit_error());
        }
        Ok(response)
    }

    fn classify_unlisted_calls(&self) -> UnlistedCalls {
        let tool_set = &self.conversation.tool_set;
        if self.mode.calls != CallStyle::Native || *self.tool_choice != ToolChoice::Auto {
            UnlistedCalls::Impossible
        } else if tool_set.expects_direct_calls() {
            UnlistedCalls::Expected
        } else if tool_set.is_selective() {
            UnlistedCalls::Possible
        } else {
            UnlistedCalls::Impossible
        }
    }

    /// Takes the calls from the raw text if it calls an unlisted tool. Ollama drops such a call, or
    /// mistakes it for one of a listed tool whose name occurs in it.
    fn recover_unlisted_calls(&self, metadata: &mut CompletionMetadata) -> Result<()> {
        if metadata.raw_text.is_empty() || metadata.finish_reason != FinishReason::Stop {
            return Ok(());
        }
        let Conversation {
            tool_set, history, ..
        } = self.conversation;
        let tools = [tool_set.tools.clone(), tool_set.list_unlisted_tools()].concat();
        let mut parser = InlineCallParser::new(&tools);
        parser.push(&metadata.raw_text);
        let calls = parser.finish(&history.messages).calls;
        if calls.iter().all(|call| tool_set.is_listed(&call.name)) {
            return Ok(());
        }
        // A token that is part of a character arrives as a replacement character.
        if calls
            .iter()
            .any(|call| call.arguments.contains(char::REPLACEMENT_CHARACTER))
        {
            let message =
                "the server returned the call of an unlisted tool with damaged characters";
            return Err(Error::new(ErrorKind::UnusableResponse, message));
        }
        metadata.calls = calls;
        Ok(())
    }

    fn get_untrusted_context(&self) -> UntrustedContext<'_> {
        let history = &self.conversation.history;
        let is_untrusted = history.taint_level > TaintLevel::Untainted
            && self.route.tool_settings.approval != ApprovalMode::Off;
        is_untrusted.then_some(&history.messages)
    }

    /// Estimates the memory required to rewrite the history and `tools` as text.
    fn estimate_rewrite_bytes(&self, tools: &[ExposedTool]) -> usize {
        if self.mode.calls == CallStyle::Native {
            return 0;
        }
        let history = &self.conversation.history.messages;
        let rewritten = history.iter().filter(|message| message.role != Role::User);
        let tool_bytes = tools
            .iter()
            .map(|tool| tool.get_definition().as_text().len());
        4 * rewritten
            .map(Message::estimate_json_bytes)
            .chain(tool_bytes)
            .sum::<usize>()
    }
}

fn append_instruction<'a>(messages: &'a [Message<'a>], text: &str) -> Vec<Message<'a>> {
    let mut messages: Vec<_> = messages.iter().map(Message::as_borrowed).collect();
    let instruction = Message::from_text(Role::User, text);
    match messages.pop_if(|last| last.role == Role::User) {
        Some(user_message) => {
            messages.extend(order::merge_messages(&[&user_message, &instruction]));
        }
        None => messages.push(instruction),
    }
    messages
}

/// Parses the calls of prompt-based tool calling, and forwards only the `say` text to `next`. In
/// other modes, forwards every non-empty event.
struct PromptedCallSink<'r, 's> {
    parser: Option<PromptedCallParser>,
    next: InlineCallSink<'r, 's>,
}

/// Parses inline tool calls, buffering text that may start one. Collects the remaining text, and
/// forwards it to `emitter`.
struct InlineCallSink<'r, 's> {
    parser: Option<InlineCallParser<'r>>,
    mode: RoundMode,
    untrusted_context: UntrustedContext<'r>,
    collected: CollectedResponse,
    emitter: &'r mut ResponseEmitter<'s>,
}

impl<'r, 's> PromptedCallSink<'r, 's> {
    fn new(
        round: &'r Round,
        tools: &'r [ExposedTool<'r>],
        emitter: &'r mut ResponseEmitter<'s>,
    ) -> Self {
        let mode = round.mode;
        // With a `response_format`, JSON that resembles a tool call is response content.
        let expects_inline_calls = mode.format == FormatUse::Postponed
            && round.classify_unlisted_calls() == UnlistedCalls::Expected;
        let parses_inline_calls =
            !tools.is_empty() && (mode.format == FormatUse::NotRequested || expects_inline_calls);
        PromptedCallSink {
            parser: round.expects_say_object().then(PromptedCallParser::default),
            next: InlineCallSink {
                parser: parses_inline_calls.then(|| InlineCallParser::new(tools)),
                mode,
                untrusted_context: round.get_untrusted_context(),
                collected: CollectedResponse::default(),
                emitter,
            },
        }
    }

    /// Ends the response. `input` is the model's input; calls quoted from it are ignored.
    fn finish(self, mut metadata: CompletionMetadata, input: &[Message]) -> ModelResponse {
        let mut next = self.next;
        if let Some(parser) = self.parser {
            metadata.calls.extend(parser.finish(input, &mut next));
        }
        if let Some(parser) = next.parser.take() {
            // If the model made a structured call, its text is not parsed for inline calls.
            let remainder =
                if metadata.calls.is_empty() && metadata.finish_reason == FinishReason::Stop {
                    parser.finish(input)
                } else {
                    parser.finish_as_text()
                };
            next.send_event(Event::Text(&remainder.text));
            metadata.calls.extend(remainder.calls);
        }
        ModelResponse {
            text: next.collected.text,
            reasoning: next.collected.reasoning,
            metadata,
            is_buffered: next.mode.is_text_buffered(),
            is_missing_format: next.mode.format == FormatUse::Postponed,
        }
    }
}

impl Sink for PromptedCallSink<'_, '_> {
    fn send_event(&mut self, event: Event) {
        match (event, &mut self.parser) {
            (Event::Text("") | Event::Reasoning(""), _) => {}
            (Event::Text(text), Some(parser)) => parser.push(text, &mut self.next),
            _ => self.next.send_event(event),
        }
    }

    fn flush(&mut self) {
        self.next.emitter.flush();
    }
}

impl Sink for InlineCallSink<'_, '_> {
    fn send_event(&mut self, event: Event) {
        match event {
            Event::Text(mut text) => {
                if let Some(parser) = &mut self.parser {
                    text = parser.push(text);
                }
                self.collected.text.push_str(text);
                match self.mode.format {
                    FormatUse::NotRequested => self.emitter.emit_text(text, self.untrusted_context),
                    FormatUse::Final => self.emitter.emit_unfiltered_text(text),
                    FormatUse::WithTools | FormatUse::Postponed => {}
                }
            }
            Event::Reasoning(text) => {
                self.collected.reasoning.push_str(text);
                self.emitter.emit_reasoning(text, self.untrusted_context);
            }
            Event::PromptProgress(progress) => self.emitter.report_prompt_progress(progress),
            Event::ToolRan(_) => {}
        }
    }
}
