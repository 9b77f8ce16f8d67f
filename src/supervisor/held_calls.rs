//! The calls that a legacy server keeps open while the user has its question.

use super::state::UsageGuard;
use crate::codec::json::Json;
use crate::mcp::client::OpenCall;
use crate::memory::threads;
use crate::object;
use crate::tool::elicitation::Elicitation;
use crate::types::context::Caller;
use crate::util::cancel::Cancel;
use crate::util::error::{Error, Result};
use crate::util::ids;
use crate::util::sync::lock;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// A server may handle no other call meanwhile, so this is far shorter than a question stays open.
const HOLD_TIMEOUT: Duration = Duration::from_mins(15);

/// Beyond this, the user's oldest call to the server is cancelled.
const MAX_CALLS_PER_USER: usize = 4;

/// Beyond this, a new call is cancelled.
const MAX_CALLS_PER_KEY: usize = 64;

#[derive(Default)]
pub struct HeldCalls(Arc<Mutex<Vec<HeldCall>>>);

struct HeldCall {
    id: String,
    key_label: String,
    user: String,
    call: OpenCall,
    /// Expires with the call, and is cancelled when the call is taken.
    timer: Cancel,
    /// Keeps an idle server running.
    _guard: UsageGuard,
}

impl HeldCalls {
    /// Stores `call`, and returns its question, which has `params`.
    pub fn hold_call(
        &self,
        call: OpenCall,
        params: Json<'static>,
        caller: &Caller,
        guard: UsageGuard,
    ) -> Result<Elicitation> {
        if lock(&self.0)
            .iter()
            .filter(|held| held.key_label == caller.key_label)
            .count()
            >= MAX_CALLS_PER_KEY
        {
            call.abandon();
            return Err(Error::peer(format!(
                "the server has {MAX_CALLS_PER_KEY} unanswered questions for this key"
            )));
        }
        let (id, timer) = (ids::generate_id(""), Cancel::default());
        let continuation = object! {"held": id};
        let (calls, thread_id, thread_timer) = (Arc::downgrade(&self.0), id.clone(), timer.clone());
        let spawned = threads::spawn("mcp-hold", move || {
            if thread_timer.sleep(HOLD_TIMEOUT).is_ok()
                && let Some(call) = calls
                    .upgrade()
                    .and_then(|calls| HeldCalls(calls).remove_call(&thread_id))
            {
                call.abandon();
            }
        });
        if let Err(error) = spawned {
            call.abandon();
            return Err(error);
        }
        let mut calls = lock(&self.0);
        calls.push(HeldCall {
            id,
            key_label: caller.key_label.clone(),
            user: caller.user.clone(),
            call,
            timer,
            _guard: guard,
        });
        let own_ids = Vec::from_iter(
            calls
                .iter()
                .filter(|held| held.key_label == caller.key_label && held.user == caller.user)
                .map(|held| held.id.clone()),
        );
        drop(calls);
        if own_ids.len() > MAX_CALLS_PER_USER
            && let Some(oldest) = self.remove_call(&own_ids[0])
        {
            oldest.abandon();
        }
        Ok(Elicitation {
            key: "question".into(),
            params,
            continuation,
        })
    }

    /// Returns the call that has asked `elicitation`, or `None` if that needs no open call.
    pub fn take_call(&self, elicitation: &Elicitation) -> Result<Option<OpenCall>> {
        let id = elicitation.continuation.as_raw().get("held").as_string();
        let build_error = || {
            Error::peer(
                "the server no longer waits for the user's answer, so the call did not finish",
            )
        };
        id.map(|id| self.remove_call(&id).ok_or_else(build_error))
            .transpose()
    }

    fn remove_call(&self, id: &str) -> Option<OpenCall> {
        let held = lock(&self.0).extract_if(.., |held| held.id == id).next()?;
        held.timer.cancel();
        Some(held.call)
    }
}
