//! Trims a request to the model's context window.
//!
//! Small models have a few thousand tokens of context, which one tool result can fill. A model
//! server then either rejects the request or silently drops its beginning, which contains the
//! user's message. The bridge therefore trims the request first, removing only content that it
//! added, in this order:
//!
//! 1. rounds restored from earlier turns, oldest first;
//! 2. images from earlier rounds of the current turn;
//! 3. results of the current turn, which are truncated but remain available through paging;
//! 4. text extracted from PDFs, truncated in the same way.
//!
//! The model then has to process the prompt again from the first change. So such a *compaction*
//! frees half of the window where it can, and makes the next one rare.
//!
//! Token counts are estimates. Because an estimate can be too high, the bridge rejects only a
//! request whose lower bound exceeds the context length, and sends all others. If an estimate is
//! too low, the server rejects the request, and [`TokenBudget::reduce_limit`] lowers the limit.
//!
//! Invariant: client messages are never truncated.

use super::history::History;
use super::paging::MIN_PAGE_BYTES;
use super::token_estimate::{estimate_min_tokens, estimate_tokens};
use super::tool_set::ToolSet;
use crate::provider::OVERFLOW_HINT;
use crate::telemetry::activity::Record;
use crate::util::error::{Error, ErrorKind, Result};

/// The cap on the tokens reserved for the response, which are an eighth of the context length.
const MAX_RESPONSE_TOKENS: usize = 2048;

/// Applies even if the context length is unknown or very large.
const MAX_RESULT_BYTES: usize = 64 << 10;

/// About sixty pages.
const MAX_DOCUMENT_BYTES: usize = 192 << 10;

pub struct TokenBudget {
    /// `None` if unknown, in which case nothing is trimmed until the server rejects a request.
    context_length: Option<usize>,
    max_prompt_tokens: Option<usize>,
}

/// Size limits for the tool results of one round.
#[derive(Clone, Copy)]
pub struct ResultLimits {
    /// Results are not truncated if their combined size is within this limit.
    pub total_bytes: usize,
    /// The size to which each result is truncated if `total_bytes` is exceeded.
    pub page_bytes: usize,
}

impl TokenBudget {
    pub fn new(context_length: Option<usize>) -> TokenBudget {
        TokenBudget {
            context_length,
            max_prompt_tokens: context_length
                .map(|length| length - (length / 8).min(MAX_RESPONSE_TOKENS)),
        }
    }

    /// Trims `history` until the prompt is within `max_prompt_tokens` or nothing can be removed.
    pub fn trim_history(
        &self,
        history: &mut History,
        tool_set: &mut ToolSet,
        record: &Record,
    ) -> Result<()> {
        tool_set.add_page_reader(&history.pages, record);
        let Some(max_tokens) = self.max_prompt_tokens else {
            return Ok(());
        };
        let (mut is_compacting, mut has_truncated) = (false, false);
        loop {
            let tokens = estimate_prompt_tokens(history, tool_set);
            let is_too_long = tokens > max_tokens;
            if !is_too_long && (!is_compacting || tokens <= max_tokens / 2) {
                return Ok(());
            }
            let note = if (is_too_long || history.has_old_spans()) && history.drop_oldest_span() {
                "dropped an earlier turn's tool rounds to fit the context window"
            } else if is_too_long && history.drop_oldest_image() {
                "dropped a tool result image to fit the context window"
            } else if is_too_long && history.truncate_oldest_result() {
                has_truncated = true;
                "truncated a tool result to fit the context window"
            } else if !is_too_long {
                // Only a turn that overflows by itself also loses results that would still fit.
                if has_truncated && history.truncate_oldest_read_result() {
                    continue;
                }
                return Ok(());
            } else if history.shrink_longest_document() {
                "truncated a PDF to fit the context window"
            } else {
                return self.check_min_tokens(history);
            };
            is_compacting = true;
            record.add_note(note);
            record.add_compaction("the context window is full");
            tool_set.add_page_reader(&history.pages, record);
        }
    }

    /// Sets `max_prompt_tokens` to two thirds of the prompt that the server rejected as too long,
    /// and trims `history`. Returns true if the prompt became shorter.
    pub fn reduce_limit(
        &mut self,
        history: &mut History,
        tool_set: &mut ToolSet,
        record: &Record,
    ) -> bool {
        let initial_tokens = estimate_prompt_tokens(history, tool_set);
        self.max_prompt_tokens = Some(initial_tokens * 2 / 3);
        self.trim_history(history, tool_set, record).is_ok()
            && estimate_prompt_tokens(history, tool_set) < initial_tokens
    }

    pub fn compute_result_limits(
        &self,
        history: &History,
        tool_set: &ToolSet,
        call_count: usize,
    ) -> ResultLimits {
        let Some(max_prompt_tokens) = self.max_prompt_tokens else {
            return ResultLimits {
                total_bytes: MAX_RESULT_BYTES,
                page_bytes: MAX_RESULT_BYTES,
            };
        };
        // Restored rounds count as free tokens, because a new result has priority.
        let restored_tokens = history.estimate_span_tokens();
        let free_tokens = (max_prompt_tokens + restored_tokens)
            .saturating_sub(estimate_prompt_tokens(history, tool_set));
        // Truncated results leave half of the free tokens for subsequent pages.
        let page_tokens = (free_tokens / 2).min(max_prompt_tokens / 3);
        // Results are often JSON or numbers, which take only 3 to 3.25 bytes for a token.
        ResultLimits {
            total_bytes: (free_tokens * 13 / 4).min(MAX_RESULT_BYTES),
            page_bytes: (page_tokens * 3 / call_count).max(MIN_PAGE_BYTES),
        }
    }

    /// Returns the byte limit for the PDFs of one message, which follows `preceding_tokens`: half
    /// of the context, or three quarters of the free tokens if that is less.
    pub fn compute_document_limit(&self, preceding_tokens: usize) -> usize {
        let Some(max_prompt_tokens) = self.max_prompt_tokens else {
            return MAX_DOCUMENT_BYTES;
        };
        // Rounding keeps the limit stable if the tool list changes slightly.
        let free_tokens = max_prompt_tokens.saturating_sub(preceding_tokens.next_multiple_of(256));
        (3 * (free_tokens / 4 * 3).min(max_prompt_tokens / 2)).min(MAX_DOCUMENT_BYTES)
    }

    fn check_min_tokens(&self, history: &History) -> Result<()> {
        let Some(context_length) = self.context_length else {
            return Ok(());
        };
        let tokens = estimate_min_tokens(&history.messages);
        if tokens <= context_length {
            return Ok(());
        }
        let message = format!(
            "the conversation has at least {tokens} tokens, \
             which exceeds the context length of {context_length}"
        );
        Err(Error::new(ErrorKind::ContextOverflow, message).with_hint(OVERFLOW_HINT))
    }
}

fn estimate_prompt_tokens(history: &History, tool_set: &ToolSet) -> usize {
    estimate_tokens(&history.messages, &tool_set.tools)
}
