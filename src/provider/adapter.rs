//! The traits that encode requests and decode responses for each provider API.

use super::compatibility::{CompatibilityFlag, CompatibilityFlags};
use super::endpoint::Endpoint;
use super::info::ModelInfo;
use super::prompt::{Prompt, ResponseFormat};
use crate::codec::json::{Json, Raw};
use crate::types::{CompletionMetadata, Event, Sink};
use crate::util::cancel::Cancel;
use crate::util::error::{Error, Result};

/// The limit on the JSON size of one response, far above any real model output.
const MAX_RESPONSE_BYTES: usize = 32 << 20;

pub(super) trait ProviderAdapter {
    /// Returns the token limit for a request. The client's messages alone may exceed this limit.
    fn get_default_context_length(&self, target: &Target) -> Option<usize> {
        target.info.context_length
    }

    /// Selects the context window to request. Most servers have a fixed context size.
    fn select_window(&self, _target: &Target, _prompt: &Prompt, _limit: usize) -> ContextWindow {
        ContextWindow::default()
    }

    /// Changes `window` if another size can avoid `error`. Returns true if it has changed.
    fn adjust_window(&self, _target: &Target, _error: &Error, _window: &mut ContextWindow) -> bool {
        false
    }

    /// Returns false if the server has to load the model, and so has nothing in its prompt cache.
    fn is_model_loaded(&self, _target: &Target) -> bool {
        true
    }

    fn encode_request(
        &self,
        info: &ModelInfo,
        prompt: &Prompt,
        window: &ContextWindow,
        flags: CompatibilityFlags,
    ) -> Result<Json<'static>>;

    /// Returns the names of the parameters in `prompt` that the server will not act on.
    fn list_lost_params(&self, info: &ModelInfo, prompt: &Prompt) -> Vec<String>;

    fn create_decoder(&self) -> Box<dyn ResponseDecoder>;

    /// Called after the server accepts a request with `window`. `metadata` is `None` if the
    /// response was interrupted. May correct its finish reason.
    fn record_response(&self, _window: &ContextWindow, _metadata: Option<&mut CompletionMetadata>) {
    }
}

/// The target model of one request.
pub(super) struct Target<'a> {
    pub endpoint: &'a Endpoint,
    pub info: &'a ModelInfo,
    pub cancel: &'a Cancel,
}

/// Decodes one streaming or non-streaming response. Performs no I/O.
pub trait ResponseDecoder {
    /// Decodes the next stream chunk. `bytes` may be split at any offset.
    fn feed(&mut self, bytes: &[u8], sink: &mut dyn Sink) -> Result<()>;

    /// Returns true if the stream's terminator has been decoded.
    fn is_done(&self) -> bool;

    /// Returns the size of the decoded response plus the buffered part of the next event.
    fn count_retained_bytes(&self) -> usize;

    fn decode_body(&mut self, body: &str, sink: &mut dyn Sink) -> Result<()>;

    /// Returns the completion metadata, or `None` if the response is incomplete.
    fn take_metadata(&mut self) -> Option<CompletionMetadata>;

    /// Returns the compatibility flags inferred from the response.
    fn get_observed_flags(&self) -> CompatibilityFlags {
        CompatibilityFlags::default()
    }
}

/// The context size to request from a server.
#[derive(Default)]
pub(super) struct ContextWindow {
    /// `None` selects the server's default.
    pub(super) requested: Option<usize>,
    /// The assumed default context size of the server.
    pub(super) server_default: usize,
    pub(super) max: usize,
    /// The size that the request itself requires.
    pub(super) required: usize,
    /// True if the size grows to `max` in one step, because tool results may need the capacity.
    pub(super) expects_results: bool,
    /// The completion limit that prevents a context shift, if the request cannot disable shifts.
    pub(super) max_completion_tokens: Option<usize>,
}

impl ContextWindow {
    pub(super) fn get_size(&self) -> usize {
        self.requested.unwrap_or(self.server_default)
    }
}

/// Tracks the response size, so that unbounded model output cannot exhaust memory.
#[derive(Default)]
pub struct ResponseSize {
    json_bytes: usize,
    /// The bytes of the response that remain in memory.
    pub(super) retained_bytes: usize,
    was_reasoning: bool,
}

impl ResponseSize {
    pub(super) fn add_chunk(&mut self, chunk: Raw) -> Result<()> {
        self.json_bytes += chunk.as_text().len();
        if self.json_bytes > MAX_RESPONSE_BYTES {
            return Err(Error::message_too_long(MAX_RESPONSE_BYTES));
        }
        Ok(())
    }

    /// Adds the token in `event` to the size, and forwards `event` to `sink`.
    pub(super) fn emit_event(&mut self, event: Event, sink: &mut dyn Sink) {
        // Some API formats store an item for each run of text or reasoning.
        const BYTES_PER_RUN: usize = 200;
        if let Event::Text(token) | Event::Reasoning(token) = event
            && !token.is_empty()
        {
            let is_reasoning = matches!(event, Event::Reasoning(_));
            if std::mem::replace(&mut self.was_reasoning, is_reasoning) != is_reasoning {
                self.retained_bytes += BYTES_PER_RUN;
            }
            self.retained_bytes += token.len();
            sink.send_event(event);
        }
    }
}

/// Limits the `count` of unknown fields forwarded in one object, because field lookup is linear.
pub fn check_field_count(count: usize) -> Result<()> {
    const MAX_FIELDS: usize = 100;
    if count > MAX_FIELDS {
        let message =
            format!("the model response has an object with more than {MAX_FIELDS} fields");
        return Err(Error::peer(message));
    }
    Ok(())
}

/// Returns the `response_format` to send, if any.
pub fn select_response_format<'a>(
    prompt: &Prompt<'a>,
    flags: CompatibilityFlags,
) -> Option<Raw<'a>> {
    match prompt.format {
        ResponseFormat::Text => None,
        ResponseFormat::Optional(_) if flags.contains(CompatibilityFlag::NoOptionalFormat) => None,
        ResponseFormat::Optional(format) | ResponseFormat::Required(format) => Some(format),
    }
}
