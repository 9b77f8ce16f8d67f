//! Sends one turn's requests to one model, and tracks the compatibility corrections they require.

use super::adapter::{ContextWindow, Target};
use super::cached_turn::CachedTurn;
use super::compatibility;
use super::compatibility::{CompatibilityFlag, CompatibilityFlags};
use super::corrections::{Correction, find_affordable_limit};
use super::errors;
use super::info::{ModelInfo, ServerKind};
use super::model::Model;
use super::prompt::Prompt;
use super::response_reader::read_response;
use super::usage_meter::UsageMeter;
use crate::codec::json::Json;
use crate::log;
use crate::memory::Reservation;
use crate::net::HttpResponse;
use crate::protocol::chat_completions::CACHE_KEY_PARAM;
use crate::telemetry::activity::Record;
use crate::types::context::RequestContext;
use crate::types::{CompletionMetadata, Event, Message, PromptProgress, Role, Sink, order};
use crate::util::cancel::Cancel;
use crate::util::error::{Error, ErrorKind, Result, UpstreamError};
use crate::util::sync::lock;
use std::sync::Arc;
use std::time::Duration;

/// The backoff before each retry after a 429 or a 5xx.
const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(200), Duration::from_millis(600)];

/// A longer `Retry-After` is returned to the client, which can show the delay to its user.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(2);

/// The longest delay that [`Backoff::Extended`] waits for.
const MAX_EXTENDED_RETRY_DELAY: Duration = Duration::from_secs(30);

/// Multiplies `RETRY_DELAYS` for [`Backoff::Extended`] after a 429 without `Retry-After`.
const EXTENDED_BACKOFF_FACTOR: u32 = 5;

/// Not below the default `HEARTBEAT`, which also sends the response head before a possible error.
const SLOW_PROMPT_SECONDS: f64 = 10.0;

/// How long a request may wait before it is retried.
#[derive(Clone, Copy)]
pub enum Backoff {
    Standard,
    /// For a turn that has executed a tool: the client must not retry, so the bridge has to.
    Extended,
}

pub struct ModelSession<'a> {
    model: &'a Model,
    pub info: Arc<ModelInfo>,
    /// The model's learned flags, plus those inferred from this session's errors.
    flags: CompatibilityFlags,
    /// The inferred flags that are recorded on the model after a corrected request succeeds.
    unconfirmed_flags: CompatibilityFlags,
    /// For the fields that the provider rejected. They apply for the rest of the turn.
    corrections: Vec<Correction>,
    /// The context length, if it was increased to fit the client's messages.
    grown_context_length: Option<usize>,
}

impl<'a> ModelSession<'a> {
    pub fn new(model: &'a Model, info: Arc<ModelInfo>) -> ModelSession<'a> {
        ModelSession {
            model,
            info,
            flags: model.get_flags(),
            unconfirmed_flags: CompatibilityFlags::default(),
            corrections: Vec::new(),
            grown_context_length: None,
        }
    }

    pub fn supports_tools(&self) -> bool {
        self.model.supports_tools(&self.info) && !self.flags.contains(CompatibilityFlag::NoTools)
    }

    pub fn supports_format_with_tools(&self) -> bool {
        !self.info.server_kind.is_local()
            && !self.flags.contains(CompatibilityFlag::NoFormatWithTools)
    }

    pub fn has_vision(&self) -> bool {
        let is_configured = self.model.get_settings().has_vision.is_some();
        self.model.has_vision(&self.info)
            && (is_configured || !self.flags.contains(CompatibilityFlag::NoImages))
    }

    /// Returns true if the model accepts PDF input, which requires a hosted provider and vision.
    pub fn supports_pdf_input(&self) -> bool {
        let was_rejected = self.flags.contains(CompatibilityFlag::NoFiles)
            || self.flags.contains(CompatibilityFlag::FileRejected);
        !self.info.server_kind.is_local()
            && !self.info.runs_locally
            && self.has_vision()
            && !was_rejected
    }

    /// Disables PDF input after a context overflow, so that the bridge sends truncated text
    /// instead.
    pub fn disable_pdf_input(&mut self) {
        self.flags.insert(CompatibilityFlag::FileRejected);
    }

    /// Returns the maximum number of tokens for a request, if known.
    pub fn get_context_length(&self, cancel: &Cancel) -> Option<usize> {
        let target = self.model.build_target(&self.info, cancel);
        self.grown_context_length.or_else(|| {
            self.model
                .get_adapter(&self.info)
                .get_default_context_length(&target)
        })
    }

    /// Returns the measured prompt tokens per second of a local model.
    pub fn get_prefill_speed(&self) -> Option<f64> {
        lock(&self.model.prefill_speed).get_tokens_per_second()
    }

    /// Returns the latest turn of a local model, if it was that of `route_name` and `caller`'s
    /// user, and the model is still loaded.
    pub fn find_cached_turn(
        &self,
        route_name: &str,
        context: &RequestContext,
    ) -> Option<Arc<CachedTurn>> {
        let turn = lock(&self.model.cached_turn).clone()?;
        let target = self.model.build_target(&self.info, &context.cancel);
        let is_match = turn.route_name == route_name
            && turn.user_digest == context.caller.compute_user_digest()
            && self.model.get_adapter(&self.info).is_model_loaded(&target);
        is_match.then_some(turn)
    }

    pub fn set_cached_turn(&self, turn: CachedTurn) {
        *lock(&self.model.cached_turn) = Some(turn.into());
    }

    /// Doubles the context length, up to the model's maximum. Returns false if it cannot grow.
    pub fn grow_context(&mut self, cancel: &Cancel) -> bool {
        match (self.get_context_length(cancel), self.info.context_length) {
            (Some(length), Some(max)) if length < max => {
                self.grown_context_length = Some(max.min(2 * length));
                true
            }
            _ => false,
        }
    }

    /// Sends `prompt` to the model, and streams the text and reasoning deltas to `sink`.
    pub fn send_prompt(
        &mut self,
        prompt: &Prompt,
        context: &RequestContext,
        sink: &mut dyn Sink,
    ) -> Result<CompletionMetadata> {
        self.send_prompt_with_backoff(prompt, Backoff::Standard, context, sink)
    }

    pub fn send_prompt_with_backoff(
        &mut self,
        prompt: &Prompt,
        backoff: Backoff,
        context: &RequestContext,
        sink: &mut dyn Sink,
    ) -> Result<CompletionMetadata> {
        let model = self.model;
        let info = self.info.clone();
        let adapter = model.get_adapter(&info);
        let target = model.build_target(&info, &context.cancel);
        let limit = self
            .get_context_length(&context.cancel)
            .unwrap_or(usize::MAX);
        if info.runs_locally && !adapter.is_model_loaded(&target) {
            lock(&model.prefill_speed).record_unload();
        }
        if info.server_kind == ServerKind::Ollama {
            self.announce_slow_prompt(prompt, sink);
        }
        if self.corrections.is_empty() {
            self.corrections = lock(&model.corrections).find_corrections(prompt, &context.caller);
        }
        let corrected = self.corrections.iter().map(|(name, _)| name.clone());
        context.record.add_lost_params(
            adapter
                .list_lost_params(&info, prompt)
                .into_iter()
                .chain(corrected),
        );
        let mut window = adapter.select_window(&target, prompt, limit);
        let response =
            self.send_with_retries(&target, prompt, &mut window, backoff, &context.record);
        let response = response.map_err(|error| target.endpoint.add_hint(error));
        model.health.record_outcome(response.as_ref().err());
        if response.is_ok() && !self.corrections.is_empty() {
            lock(&model.corrections).record_corrections(
                &self.corrections,
                prompt.params,
                &context.caller,
            );
        }
        let mut meter = UsageMeter::new(sink);
        let response = response.inspect_err(|error| {
            // The model has been working on the prompt.
            if error.is_cancellation() || error.kind == ErrorKind::TimedOut {
                context.record_token_usage(&meter.estimate_usage(prompt));
            }
        })?;

        let mut decoder = adapter.create_decoder();
        let mut metadata = read_response(response, prompt, context, &mut *decoder, &mut meter);
        match metadata.as_ref().map(|metadata| &metadata.usage) {
            Ok(Some(usage)) => context.record_token_usage(usage),
            _ => context.record_token_usage(&meter.estimate_usage(prompt)),
        }
        adapter.record_response(&window, metadata.as_mut().ok());
        if let Ok(metadata) = &metadata {
            if info.runs_locally {
                lock(&model.prefill_speed).add_response(metadata);
            }
            self.flags.extend(decoder.get_observed_flags());
            self.unconfirmed_flags.extend(decoder.get_observed_flags());
            model.record_flags(std::mem::take(&mut self.unconfirmed_flags));
        }
        metadata.map_err(|error| target.endpoint.add_hint(error))
    }

    /// Reports the start of a prompt that is expected to take long. Ollama reports no progress.
    fn announce_slow_prompt(&self, prompt: &Prompt, sink: &mut dyn Sink) {
        let previous_tokens = lock(&self.model.prefill_speed).previous_tokens;
        let total_tokens = prompt.estimated_tokens as u64;
        let cached_tokens = previous_tokens.unwrap_or(0).min(total_tokens);
        let compute_seconds = |speed| (total_tokens - cached_tokens) as f64 / speed;
        if self.get_prefill_speed().map(compute_seconds) >= Some(SLOW_PROMPT_SECONDS) {
            sink.send_event(Event::PromptProgress(PromptProgress {
                processed_tokens: cached_tokens,
                total_tokens,
                elapsed: Duration::ZERO,
            }));
        }
    }

    /// Sends the request until the response has a success status. Depending on the error, retries
    /// with a larger context window, with a compatibility correction, or after a backoff.
    fn send_with_retries(
        &mut self,
        target: &Target,
        prompt: &Prompt,
        window: &mut ContextWindow,
        backoff: Backoff,
        record: &Record,
    ) -> Result<HttpResponse> {
        let mut retry_delays = RETRY_DELAYS.into_iter();
        loop {
            let response = {
                // The code that added a message has already reserved memory for its copy in `body`.
                let _reservation = Reservation::new(prompt.count_tool_bytes(), target.cancel)?;
                let body = self.encode_request(prompt, window)?;
                target
                    .endpoint
                    .post_json(&self.info.urls.chat, body.as_text(), target.cancel)?
            };
            if response.status.is_success() {
                return Ok(response);
            }
            let error = errors::from_response(response);
            let adapter = self.model.get_adapter(&self.info);
            if adapter.adjust_window(target, &error, window) {
                continue;
            }
            let flag = compatibility::infer_flag(&error, prompt, self.flags);
            if flag.is_none()
                && let Some(correction) = self.apply_corrections(prompt, |corrected| {
                    let rejected = compatibility::find_rejected_field(&error, corrected);
                    rejected
                        .map(|field| (field, None))
                        .or_else(|| find_affordable_limit(&error, corrected.params))
                })
            {
                let verb = correction.1.map_or("omitted", |_| "lowered");
                record.add_note(format!(
                    "{verb} the field `{}` after error: {error}",
                    correction.0
                ));
                self.corrections.push(correction);
                continue;
            }
            let Some(upstream) = error.as_upstream_error().cloned() else {
                return Err(error);
            };
            if let Some(flag) = flag {
                record.add_note(format!("set a compatibility flag after error: {error}"));
                self.flags.insert(flag);
                if compatibility::is_generic_prompt(prompt) {
                    self.unconfirmed_flags.insert(flag);
                }
                // These flags require a different prompt, which only the caller can build.
                if matches!(
                    flag,
                    CompatibilityFlag::NoTools
                        | CompatibilityFlag::NoImages
                        | CompatibilityFlag::NoFiles
                        | CompatibilityFlag::FileRejected
                        | CompatibilityFlag::NoFormatWithTools
                ) {
                    return Err(error.with_kind(ErrorKind::CapabilityUnsupported(upstream.into())));
                }
            } else if upstream.is_not_found() && self.info.server_kind == ServerKind::Ollama {
                // The model was removed. The discovery error lists the remaining models.
                self.model.refresh_info(target.cancel)?;
                return Err(error);
            } else {
                let delay = retry_delays
                    .next()
                    .and_then(|base_delay| backoff.compute_delay(&upstream, base_delay));
                let note = format!("retried the model request after error: {error}");
                target.cancel.sleep(delay.ok_or::<Error>(error)?)?;
                record.add_note(note);
            }
        }
    }

    fn encode_request(&self, prompt: &Prompt, window: &ContextWindow) -> Result<Json<'static>> {
        let adapter = self.model.get_adapter(&self.info);
        let encode =
            |prompt: &Prompt| adapter.encode_request(&self.info, prompt, window, self.flags);
        let body = self.apply_corrections(prompt, encode)?;
        log!(Debug, "model request body: {}", body.as_text());
        Ok(body)
    }

    /// Calls `callback` with `prompt` after applying the provider's compatibility corrections.
    fn apply_corrections<T>(&self, prompt: &Prompt, callback: impl FnOnce(&Prompt) -> T) -> T {
        let ordered = order::normalize_roles(prompt.messages);
        let messages = ordered.as_deref().unwrap_or(prompt.messages);
        let needs_alternation = self.flags.contains(CompatibilityFlag::NeedsAlternation);
        if self.corrections.is_empty() && !needs_alternation {
            return callback(&Prompt {
                messages,
                ..*prompt
            });
        }
        let mut params = prompt.params.as_borrowed();
        let mut messages = if needs_alternation {
            order::merge_consecutive_roles(messages)
        } else {
            messages.iter().map(Message::as_borrowed).collect()
        };
        for (field, replacement) in &self.corrections {
            params.take(field);
            params.set(field.clone(), *replacement);
            for message in messages
                .iter_mut()
                .filter(|message| message.role == Role::Assistant)
            {
                message.extra.take(field);
            }
        }
        callback(&Prompt {
            messages: &messages,
            params: &params,
            cache_key: prompt.cache_key.filter(|_| {
                !self
                    .corrections
                    .iter()
                    .any(|(field, _)| field == CACHE_KEY_PARAM)
            }),
            ..*prompt
        })
    }
}

impl Backoff {
    /// Returns the delay before a retry, or `None` if `upstream` is not retryable or the delay
    /// exceeds the limit.
    fn compute_delay(self, upstream: &UpstreamError, base_delay: Duration) -> Option<Duration> {
        if !upstream.is_transient() || upstream.needs_payment() {
            return None;
        }
        let (rate_limit_factor, max_delay) = match self {
            Backoff::Standard => (1, MAX_RETRY_DELAY),
            Backoff::Extended => (EXTENDED_BACKOFF_FACTOR, MAX_EXTENDED_RETRY_DELAY),
        };
        let delay = match &upstream.retry_after {
            Some(seconds) => Duration::try_from_secs_f64(seconds.parse().ok()?).ok()?,
            None if upstream.is_rate_limit() => rate_limit_factor * base_delay,
            None => base_delay,
        };
        (delay <= max_delay).then_some(delay)
    }
}
