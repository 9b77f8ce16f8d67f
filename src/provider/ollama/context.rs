//! Chooses Ollama's `num_ctx`.
//!
//! Changing `num_ctx` reloads the model, which takes seconds and clears its prompt cache. So the
//! loaded size is reused while requests fit, and a model with tools is loaded with spare capacity
//! for their results.
//!
//! Invariant: `num_ctx` is never below Ollama's default size, unless `MODEL_CONTEXT` is lower.

use crate::object;
use crate::protocol::ollama::{get_options, is_same_model};
use crate::provider::adapter::{ContextWindow, Target};
use crate::provider::probe::{get_tag_name, parse_positive_number};
use crate::provider::prompt::Prompt;
use crate::types::{CompletionMetadata, FinishReason};
use crate::util::clock::Instant;
use crate::util::error::{Error, ErrorKind};
use crate::util::sync::lock;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

/// The minimum of Ollama's default context size.
const OLLAMA_DEFAULT: usize = 4096;

/// Limits context growth for content that the bridge adds, because a larger context uses more
/// memory.
const SOFT_LIMIT: usize = 16_384;

/// The size at which a model with tools is loaded. Loading it at `SOFT_LIMIT` would double the
/// memory of its cache for the sake of a rare, very long result.
const INITIAL_SIZE_WITH_TOOLS: usize = 8192;

/// The tokens reserved for the completion if the request sets no `max_tokens`.
const COMPLETION_TOKENS: usize = 1024;
const THINKING_COMPLETION_TOKENS: usize = 2048;

/// Caps the reservation, so that a client's very large `max_tokens` does not reload the model.
const MAX_COMPLETION_TOKENS: usize = 4096;

/// Short, because other programs also load and unload the model, which changes `/api/ps`.
const LOADED_SIZE_TTL: Duration = Duration::from_millis(100);

/// Long, because Ollama's default size changes only with the server or model settings.
const DEFAULT_SIZE_TTL: Duration = Duration::from_hours(24);

#[derive(Default)]
pub struct ContextTracker {
    loaded: Mutex<Option<CachedSize>>,
    /// The size that Ollama loads without `num_ctx`.
    default_size: Mutex<Option<CachedSize>>,
    /// The minimum size for the next request: one more than a context that a response filled.
    min_size: AtomicUsize,
    /// True once Ollama has had no memory for spare capacity.
    is_memory_tight: AtomicBool,
}

#[derive(Clone, Copy)]
struct CachedSize {
    /// `None` if the model is not loaded.
    tokens: Option<usize>,
    checked_at: Instant,
}

impl ContextTracker {
    /// Returns the default token limit, or the loaded context size if that is larger.
    pub fn get_default_length(&self, target: &Target) -> Option<usize> {
        let max = target.info.context_length?;
        if target.endpoint.settings.context_length.is_some() {
            return Some(max);
        }
        Some(
            max.min(SOFT_LIMIT)
                .max(self.get_loaded_size(target).unwrap_or(0)),
        )
    }

    /// Selects the context window. `limit` is the maximum for this turn, unless the client's
    /// `num_ctx` is higher.
    pub fn select_window(&self, target: &Target, prompt: &Prompt, limit: usize) -> ContextWindow {
        let client_num_ctx = get_options(prompt.params)
            .get("num_ctx")
            .as_number()
            .unwrap_or(0);
        let max = limit.max(client_num_ctx.min(target.info.context_length.unwrap_or(0)));
        let mut window = ContextWindow {
            requested: self.get_loaded_size(target),
            server_default: OLLAMA_DEFAULT,
            max,
            expects_results: prompt.expects_results && !self.is_memory_tight.load(Relaxed),
            ..ContextWindow::default()
        };
        // `MODEL_CONTEXT` is below Ollama's default size.
        if target.endpoint.settings.context_length.is_some() && max < OLLAMA_DEFAULT {
            window.requested.get_or_insert(max);
        }

        let completion_tokens = match prompt.get_max_tokens().as_number::<usize>() {
            Some(limit) => limit.min(MAX_COMPLETION_TOKENS),
            None if target.info.can_think => THINKING_COMPLETION_TOKENS,
            None => COMPLETION_TOKENS,
        };
        window.required = (prompt.estimated_tokens + completion_tokens)
            .max(client_num_ctx)
            .max(self.min_size.swap(0, Relaxed));
        if window.requested.is_none() && (window.expects_results || target.info.is_shift_fixed()) {
            let default_size = self.detect_default_size(target, &window);
            let spare_size = window
                .expects_results
                .then_some(INITIAL_SIZE_WITH_TOOLS.min(max));
            window.requested = default_size.max(spare_size);
        }
        while window.get_size() < window.required && self.grow_window(target, &mut window) {}
        if target.info.is_shift_fixed() && target.info.runs_locally {
            let free_tokens = window.get_size().saturating_sub(prompt.estimated_tokens);
            window.max_completion_tokens = Some(free_tokens.max(COMPLETION_TOKENS));
        }
        window
    }

    /// Grows `window` after an overflow, or gives up its spare capacity if Ollama is out of memory.
    pub fn adjust_window(
        &self,
        target: &Target,
        error: &Error,
        window: &mut ContextWindow,
    ) -> bool {
        if error.kind == ErrorKind::ContextOverflow {
            return self.grow_window(target, window);
        }
        let min_size = window.required.next_power_of_two().max(OLLAMA_DEFAULT);
        let can_shrink = window.expects_results
            && min_size < window.get_size()
            && error.message.contains("memory");
        if can_shrink {
            self.is_memory_tight.store(true, Relaxed);
            (window.requested, window.expects_results) = (Some(min_size), false);
        }
        can_shrink
    }

    /// Grows `window`. Returns false if it is already at `window.max`.
    fn grow_window(&self, target: &Target, window: &mut ContextWindow) -> bool {
        if window.get_size() >= window.max {
            return false;
        }
        let default_size = self.detect_default_size(target, window).unwrap_or(0);
        let min_size = if window.expects_results {
            SOFT_LIMIT
        } else {
            0
        };
        let size = if default_size > window.get_size() {
            default_size
        } else {
            (2 * window.get_size()).max(min_size).min(window.max)
        };
        window.requested = Some(size);
        true
    }

    pub fn record_response(
        &self,
        window: &ContextWindow,
        metadata: Option<&mut CompletionMetadata>,
    ) {
        // Without `num_ctx`, only Ollama knows the loaded size.
        lock(&self.loaded).take_if(|loaded| {
            loaded.tokens = window.requested;
            loaded.tokens.is_none()
        });
        let Some(metadata) = metadata else {
            return;
        };
        let (size, usage) = (window.get_size(), metadata.get_usage_or_zero());
        let total_tokens = usage.total_tokens() as usize;
        // If the estimate was too low, Ollama has shifted the context before the completion limit.
        if window.max_completion_tokens.is_some() && total_tokens > size {
            metadata.finish_reason = FinishReason::Length;
        }
        // `length` can also result from the client's `max_tokens`, so check the token usage too.
        let is_full = total_tokens >= size - size / 32
            || window.max_completion_tokens == Some(usage.completion_tokens as usize);
        if metadata.finish_reason == FinishReason::Length && is_full {
            self.min_size.fetch_max(size + 1, Relaxed);
        }
    }

    pub fn get_loaded_size(&self, target: &Target) -> Option<usize> {
        if let Some(loaded) = *lock(&self.loaded)
            && loaded.checked_at.elapsed() < LOADED_SIZE_TTL
        {
            return loaded.tokens;
        }
        let tokens = query_loaded_size(target);
        *lock(&self.loaded) = Some(CachedSize::new(tokens));
        tokens
    }

    /// Returns Ollama's default context size. No route reports it, so this function loads an
    /// unloaded model without `num_ctx` and reads the size from `/api/ps`.
    fn detect_default_size(&self, target: &Target, window: &ContextWindow) -> Option<usize> {
        if let Some(cached) = *lock(&self.default_size)
            && cached.checked_at.elapsed() < DEFAULT_SIZE_TTL
        {
            return cached.tokens;
        }
        if window.requested.is_some() || !target.info.runs_locally {
            return None;
        }
        let url = target.info.urls.root.join("api/generate").ok()?;
        let body = object! {"model": target.info.name, "stream": false};
        target
            .endpoint
            .post_json(&url, body.as_text(), target.cancel)
            .ok()?;
        let tokens = query_loaded_size(target);
        *lock(&self.default_size) = Some(CachedSize::new(tokens));
        tokens
    }
}

impl CachedSize {
    fn new(tokens: Option<usize>) -> CachedSize {
        CachedSize {
            tokens,
            checked_at: Instant::now(),
        }
    }
}

fn query_loaded_size(target: &Target) -> Option<usize> {
    let url = target.info.urls.root.join("api/ps").ok()?;
    let running = target.endpoint.query_json(&url, None, target.cancel).ok()?;
    let mut models = running.as_raw().get("models").iter_items();
    let entry = models.find(|model| is_same_model(&get_tag_name(*model), &target.info.name))?;
    parse_positive_number(entry.get("context_length"))
}
