//! Finds the call that a legacy server's question belongs to.
//!
//! Only a call's own HTTP stream identifies it. Any other question waits briefly until one running
//! call is left, and is shown to nobody if it may belong to another.

use super::slot::{Question, Slot};
use crate::codec::json::Json;
use crate::codec::jsonrpc::RpcRequest;
use crate::util::clock::Instant;
use crate::util::ids::Digest;
use crate::util::sync::lock;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

const MAX_QUESTIONS_PER_CALL: usize = 8;
const MAX_QUESTION_BYTES: usize = 64 << 10;

/// A server that handles one call at a time ends no other call while it waits for the answer.
const ASSIGNMENT_TIMEOUT: Duration = Duration::from_secs(5);

/// For this long, a call that was cancelled may still be the one that asks.
const ABANDONED_CALL_TIMEOUT: Duration = Duration::from_secs(30);

type Slots = Mutex<BTreeMap<u64, Arc<Slot>>>;

#[derive(Default)]
pub struct UnassignedQuestions(Mutex<QuestionQueue>);

#[derive(Default)]
struct QuestionQueue {
    /// There are always fewer of these than calls that could have asked them.
    questions: Vec<(Question, Instant)>,
    /// When each user's latest call ended without a response.
    abandoned_at: HashMap<Digest, Instant>,
}

impl UnassignedQuestions {
    /// Returns false if no call can take `request`.
    pub fn add_question(
        &self,
        request: &RpcRequest,
        stream_id: Option<u64>,
        slots: &Slots,
    ) -> bool {
        if request.params.as_text().len() + request.id.as_text().len() > MAX_QUESTION_BYTES {
            return false;
        }
        let question = Question {
            id: Json::from_value(request.id),
            params: Json::from_value(request.params),
            is_ambiguous: false,
        };
        if let Some(id) = stream_id {
            let slot = lock(slots)
                .get(&id)
                .filter(|slot| slot.user.is_some())
                .cloned();
            return slot.is_some_and(|slot| {
                slot.state.update(|state| {
                    let has_room = state.questions.len() < MAX_QUESTIONS_PER_CALL;
                    state.questions.extend(has_room.then_some(question));
                    has_room
                })
            });
        }
        let mut queue = lock(&self.0);
        let candidates = list_candidates(slots);
        queue.questions.push((question, Instant::now()));
        queue.assign_questions(&candidates);
        !candidates.is_empty()
    }

    /// Must precede the removal of each slot.
    pub fn record_end(&self, slot: &Slot) {
        if let Some(user) = slot.user.filter(|_| !slot.state.lock().has_result) {
            let abandoned_at = &mut lock(&self.0).abandoned_at;
            abandoned_at.retain(|_, time| time.elapsed() < ABANDONED_CALL_TIMEOUT);
            abandoned_at.insert(user, Instant::now());
        }
    }

    /// Must follow the end of each call, and be repeated while calls wait.
    pub fn assign_to_calls(&self, slots: &Slots) {
        let mut queue = lock(&self.0);
        if !queue.questions.is_empty() {
            queue.assign_questions(&list_candidates(slots));
        }
    }
}

/// Returns the calls that are running and have no open question, the oldest first.
fn list_candidates(slots: &Slots) -> Vec<Arc<Slot>> {
    let is_candidate = |slot: &&Arc<Slot>| {
        let state = slot.state.lock();
        slot.user.is_some()
            && state.response.is_none()
            && !state.has_result
            && state.questions.is_empty()
    };
    lock(slots).values().filter(is_candidate).cloned().collect()
}

impl QuestionQueue {
    fn assign_questions(&mut self, candidates: &[Arc<Slot>]) {
        let is_overdue = self
            .questions
            .iter()
            .any(|(_, time)| time.elapsed() >= ASSIGNMENT_TIMEOUT);
        if self.questions.len() < candidates.len() && !is_overdue {
            return;
        }
        for (slot, (question, _)) in candidates.iter().zip(self.questions.drain(..)) {
            let mut abandoned = self.abandoned_at.iter();
            let is_ambiguous = candidates.len() > 1
                || abandoned.any(|(user, time)| {
                    Some(*user) != slot.user && time.elapsed() < ABANDONED_CALL_TIMEOUT
                });
            slot.state.update(|state| {
                state.questions.push_back(Question {
                    is_ambiguous,
                    ..question
                });
            });
        }
    }
}
