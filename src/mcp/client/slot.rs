//! Buffers what a server sends for one request, until the request's thread takes it.

use crate::codec::json::{Json, Raw};
use crate::codec::jsonrpc::RpcResult;
use crate::memory::Reservation;
use crate::tool::ProgressCallback;
use crate::util::cancel::{Cancel, POLL_INTERVAL};
use crate::util::clock::Instant;
use crate::util::error::Result;
use crate::util::ids::Digest;
use crate::util::sync::Monitor;
use std::collections::VecDeque;

/// When a request's progress queue reaches this length, the oldest notification is dropped.
const MAX_QUEUED_PROGRESS: usize = 64;

#[derive(Default)]
pub struct Slot {
    /// Identifies the user, if the request is one during which a legacy server may ask a question.
    pub(super) user: Option<Digest>,
    pub(super) state: Monitor<SlotState>,
}

#[derive(Default)]
pub(super) struct SlotState {
    /// The outer error is a lost connection.
    pub response: Option<Result<RpcResult>>,
    /// The memory reservation for the response.
    pub memory: Reservation,
    /// True while another thread reads this request's own HTTP response.
    pub has_reader: bool,
    /// True once the server's response has been taken.
    pub has_result: bool,
    /// The first stays here until it has been answered.
    pub questions: VecDeque<Question>,
    progress: Vec<Json<'static>>,
}

/// A legacy server's `elicitation/create` request.
#[derive(Clone)]
pub struct Question {
    pub id: Json<'static>,
    pub params: Json<'static>,
    /// True if it may be meant for another call.
    pub is_ambiguous: bool,
}

pub enum SlotEvent {
    Response(RpcResult),
    Question(Question),
    /// Nothing has arrived for a while. Only a slot with a `user` reports that.
    Idle,
}

impl Slot {
    /// Queues a progress notification. Queueing prevents a slow client from blocking the reader
    /// thread, which all requests to this server share.
    pub(super) fn enqueue_progress(&self, params: Raw) {
        self.state.update(|state| {
            if state.progress.len() == MAX_QUEUED_PROGRESS {
                state.progress.remove(0);
            }
            state.progress.push(Json::from_value(params));
        });
    }

    pub fn forward_progress(&self, on_progress: Option<ProgressCallback>) {
        let reports = std::mem::take(&mut self.state.lock().progress);
        if let Some(on_progress) = on_progress {
            for report in &reports {
                on_progress(report.as_raw());
            }
        }
    }

    /// Waits for the response or a question, while forwarding progress notifications. Transfers the
    /// response's reservation to `memory`.
    pub fn wait_for_event(
        &self,
        cancel: &Cancel,
        memory: &Reservation,
        on_progress: Option<ProgressCallback>,
    ) -> Result<SlotEvent> {
        let started = Instant::now();
        loop {
            let event = self.state.wait_for(cancel, |state| {
                if !state.progress.is_empty() {
                    Some(None)
                } else if state.response.is_none() {
                    let is_idle = self.user.is_some() && started.elapsed() >= POLL_INTERVAL;
                    let question = state.questions.front().cloned().map(SlotEvent::Question);
                    Some(Some(Ok(question.or(is_idle.then_some(SlotEvent::Idle))?)))
                } else {
                    let response = state.response.take_if(|_| !state.has_reader)?;
                    state.has_result = response.is_ok();
                    memory.merge_from(state.memory.take());
                    Some(Some(response.map(SlotEvent::Response)))
                }
            })?;
            if let Some(event) = event {
                return event;
            }
            self.forward_progress(on_progress);
            cancel.check()?;
        }
    }
}
