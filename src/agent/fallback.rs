//! The current model of a turn, and its fallback models.

use crate::log;
use crate::provider::{Model, ModelSession};
use crate::types::context::RequestContext;
use crate::util::error::{Error, Result};
use std::sync::Arc;

pub struct Models<'a> {
    pub current: ModelSession<'a>,
    remaining: &'a [Result<Arc<Model>>],
}

impl<'a> Models<'a> {
    /// Selects the first available model in `candidates`. If all are unavailable, returns the error
    /// of the first.
    pub fn select_first_available(
        candidates: &'a [Result<Arc<Model>>],
        context: &RequestContext,
    ) -> Result<Models<'a>> {
        let mut first_error = None;
        for (index, candidate) in candidates.iter().enumerate() {
            let model = candidate.as_deref().map_err(Error::clone)?;
            match model.get_info(&context.cancel) {
                Ok(info) => {
                    if let Some(error) = &first_error {
                        log_fallback(&info.name, error, context);
                    }
                    return Ok(Models {
                        current: ModelSession::new(model, info),
                        remaining: &candidates[index + 1..],
                    });
                }
                Err(error) if error.is_outage() => drop(first_error.get_or_insert(error)),
                Err(error) => return Err(error),
            }
        }
        Err(first_error.unwrap_or_else(|| Error::peer("no fallback model is available")))
    }

    pub(super) fn has_fallback(&self) -> bool {
        !self.remaining.is_empty()
    }

    /// Switches to the next available model after `error`. Returns false if there is none.
    pub(super) fn switch_to_fallback(&mut self, error: &Error, context: &RequestContext) -> bool {
        let Ok(next) = Models::select_first_available(self.remaining, context) else {
            return false;
        };
        log_fallback(&next.current.info.name, error, context);
        *self = next;
        true
    }
}

fn log_fallback(name: &str, error: &Error, context: &RequestContext) {
    log!(Warn, "[{}] falling back to model {name}", context.id);
    context
        .record
        .add_note(format!("fell back to model {name} after error: {error}"));
}
