//! The call journal, which makes each call that is not a read run at most once.
//!
//! One record lists the attempts at one request, or at one approval. An attempt writes its rounds
//! before each such call, with an uncertain result, and again after it. A later attempt resumes
//! from those rounds. Every change is a compare-and-swap, so this holds across processes.
//!
//! This is a stored format, version 1: an array of `Attempt::to_json`, in the namespace
//! `journal.1`.

use super::rounds::{RoundsReference, ToolRounds};
use crate::codec::json::{Json, Raw};
use crate::object;
use crate::store::{Lease, Namespace};
use crate::types::context::RequestContext;
use crate::util::clock::get_unix_milliseconds;
use crate::util::error::{Error, ErrorKind, Result};
use std::time::Duration;

const NAMESPACE: Namespace = Namespace("journal.1");

const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// How long a later turn waits for a stopped attempt to record its results.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

/// A retry resumes only an attempt that ended this recently, unless that was interrupted in a named
/// conversation.
const RETRY_WINDOW_MILLISECONDS: u64 = 3_600_000;
const ANONYMOUS_COMPLETED_WINDOW_MILLISECONDS: u64 = 60_000;

/// Beyond this, the oldest attempts that have ended are dropped.
const MAX_ATTEMPTS: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Status {
    /// Its lease tells whether it still is.
    Running,
    Interrupted,
    Completed,
    /// The user has declined the approval request.
    Declined,
}

const STATUS_NAMES: [(Status, &str); 4] = [
    (Status::Running, "running"),
    (Status::Interrupted, "interrupted"),
    (Status::Completed, "completed"),
    (Status::Declined, "declined"),
];

#[derive(Clone)]
pub struct Attempt {
    lease_id: String,
    pub status: Status,
    pub is_retry: bool,
    /// The last round's calls await approval, or are approved and have not been sent.
    pub has_unsent_calls: bool,
    pub rounds: Option<RoundsReference>,
    pub updated_at: u64,
}

/// The outcome of a search for the rounds of an earlier attempt.
#[derive(Default)]
pub enum Lookup<T> {
    #[default]
    Absent,
    Found(T),
    /// Tools have run, but their results are ambiguous or lost.
    Unavailable,
}

/// How attempts with the same messages relate to each other.
#[derive(Clone, Copy, PartialEq)]
pub enum Identity {
    /// The client names its conversation, so they belong to one.
    Conversation,
    /// They may belong to different conversations.
    Anonymous,
    /// There is one attempt, which each `yes` takes over.
    Approval,
}

pub struct Journal<'a> {
    context: &'a RequestContext,
    id: String,
    identity: Identity,
    started_at: u64,
    /// Present once this request has an attempt in the record.
    claim: Option<(Lease, Attempt)>,
}

impl Attempt {
    fn to_json(&self) -> Json<'static> {
        let status = STATUS_NAMES
            .iter()
            .find(|(status, _)| *status == self.status);
        object! {
            "lease": self.lease_id,
            "status": status.map(|(_, name)| *name),
            "retry": self.is_retry,
            "unsent": self.has_unsent_calls,
            "rounds": self.rounds.as_ref().map(RoundsReference::to_json),
            "updated_at": self.updated_at,
        }
    }

    fn from_json(json: Raw) -> Attempt {
        let [lease, status, retry, unsent, rounds, updated_at] =
            json.get_fields(["lease", "status", "retry", "unsent", "rounds", "updated_at"]);
        let status = STATUS_NAMES
            .iter()
            .find(|(_, name)| status.equals_str(name));
        Attempt {
            lease_id: lease.as_string_or_empty().into(),
            status: status.map_or(Status::Declined, |(status, _)| *status),
            is_retry: retry.is_true(),
            has_unsent_calls: unsent.is_true(),
            rounds: RoundsReference::from_json(rounds),
            updated_at: updated_at.as_number().unwrap_or(0),
        }
    }
}

impl<'a> Journal<'a> {
    /// `started_at` is when the request arrived, in Unix milliseconds.
    pub fn new(
        context: &'a RequestContext,
        id: String,
        identity: Identity,
        started_at: u64,
    ) -> Journal<'a> {
        Journal {
            context,
            id,
            identity,
            started_at,
            claim: None,
        }
    }

    /// Returns true if this request has claimed an approval whose calls have not been sent.
    pub fn has_unsent_calls(&self) -> bool {
        self.claim
            .as_ref()
            .is_some_and(|(_, attempt)| attempt.has_unsent_calls)
    }

    pub fn is_claimed(&self) -> bool {
        self.claim.is_some()
    }

    /// Returns the record's text, and its attempts with the oldest first.
    fn read_record(&self) -> Result<(Option<String>, Vec<Attempt>)> {
        let text = self.context.store.get(NAMESPACE, &self.id)?;
        let json = Raw::parse(text.as_deref().unwrap_or("[]")).unwrap_or(Raw::NULL);
        let attempts = json.iter_items().map(Attempt::from_json).collect();
        Ok((text, attempts))
    }

    fn swap_record(&self, expected: Option<&str>, mut attempts: Vec<Attempt>) -> Result<bool> {
        if attempts.len() > MAX_ATTEMPTS
            && let Some(index) = attempts
                .iter()
                .position(|attempt| attempt.status != Status::Running)
        {
            attempts.remove(index);
        }
        let text = Json::from_items(attempts.iter().map(Attempt::to_json)).into_text();
        self.context
            .store
            .compare_and_swap(NAMESPACE, &self.id, expected, text)
    }

    fn has_live_attempt(&self, attempts: &[Attempt]) -> Result<bool> {
        for attempt in attempts
            .iter()
            .filter(|attempt| attempt.status == Status::Running)
        {
            if self.context.store.is_lease_active(&attempt.lease_id)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn build_claim(&self, previous: Option<&Attempt>) -> (Lease, Attempt) {
        let lease = self.context.store.acquire_lease();
        let attempt = Attempt {
            lease_id: lease.id.clone(),
            status: Status::Running,
            is_retry: self.context.caller.is_retrying,
            has_unsent_calls: previous.is_some_and(|previous| previous.has_unsent_calls),
            rounds: previous.and_then(|previous| previous.rounds.clone()),
            updated_at: get_unix_milliseconds(),
        };
        (lease, attempt)
    }

    /// Returns the attempts, after a brief wait for one that is being stopped.
    fn read_settled_attempts(&self) -> Result<Vec<Attempt>> {
        let timeout = self.context.cancel.with_timeout(STOP_TIMEOUT);
        let mut attempts = self.read_record()?.1;
        while self.has_live_attempt(&attempts)? && timeout.sleep(POLL_INTERVAL).is_ok() {
            attempts = self.read_record()?.1;
        }
        Ok(attempts)
    }

    /// Returns the only attempt of an approval's journal.
    pub fn get_approval_attempt(&self) -> Result<Option<Attempt>> {
        Ok(self.read_settled_attempts()?.pop())
    }

    /// Returns the attempt that a later turn's history has no response for.
    pub fn find_interrupted_attempt(&self) -> Result<Lookup<Attempt>> {
        let mut attempts = self.read_settled_attempts()?;
        // A completed anonymous attempt has given its response to another conversation.
        attempts.retain(|attempt| {
            self.identity == Identity::Conversation || attempt.status != Status::Completed
        });
        Ok(match self.select_attempt(&Vec::from_iter(&attempts)) {
            Lookup::Found(attempt) => Lookup::Found(attempt.clone()),
            Lookup::Absent => Lookup::Absent,
            Lookup::Unavailable => Lookup::Unavailable,
        })
    }

    fn select_attempt<'c>(&self, candidates: &[&'c Attempt]) -> Lookup<&'c Attempt> {
        let get_hash =
            |attempt: &'c Attempt| attempt.rounds.as_ref().map(|rounds| &rounds.content_hash);
        match candidates.split_last() {
            None => Lookup::Absent,
            Some((latest, others))
                if self.identity == Identity::Anonymous
                    && others
                        .iter()
                        .any(|other| get_hash(other) != get_hash(latest)) =>
            {
                Lookup::Unavailable
            }
            Some((latest, _)) => Lookup::Found(latest),
        }
    }

    /// Returns the attempts that this request may be a repetition of.
    fn list_resumable<'c>(&self, attempts: &'c [Attempt]) -> Vec<&'c Attempt> {
        let is_within =
            |attempt: &Attempt, window: u64| attempt.updated_at + window >= self.started_at;
        let is_resumable = |attempt: &&Attempt| match (self.identity, attempt.status) {
            (_, Status::Declined) => false,
            _ if attempt.rounds.is_none() => false,
            (Identity::Approval, _) => true,
            (Identity::Conversation, Status::Completed) if self.context.caller.is_retrying => {
                is_within(attempt, RETRY_WINDOW_MILLISECONDS)
            }
            (_, Status::Completed) if self.context.caller.is_retrying => {
                is_within(attempt, ANONYMOUS_COMPLETED_WINDOW_MILLISECONDS)
            }
            // Without an overlap, the user has asked for a new response.
            (_, Status::Completed) => attempt.updated_at > self.started_at,
            (Identity::Conversation, _) => true,
            (Identity::Anonymous, _) => is_within(attempt, RETRY_WINDOW_MILLISECONDS),
        };
        let mut candidates: Vec<_> = attempts.iter().filter(is_resumable).collect();
        if candidates
            .iter()
            .any(|attempt| attempt.status != Status::Completed)
        {
            candidates.retain(|attempt| attempt.status != Status::Completed);
        }
        candidates
    }

    /// Waits until no other attempt is running, and takes over the one that this request repeats.
    pub fn resume(&mut self) -> Result<Lookup<Attempt>> {
        loop {
            let (text, mut attempts) = self.read_record()?;
            if self.has_live_attempt(&attempts)? {
                self.context.cancel.sleep(POLL_INTERVAL)?;
                continue;
            }
            let previous = match self.select_attempt(&self.list_resumable(&attempts)) {
                Lookup::Found(attempt) => Some(attempt.clone()),
                // A retry always claims, so that an original that is still running makes no call.
                Lookup::Absent
                    if self.context.caller.is_retrying && self.identity != Identity::Approval =>
                {
                    None
                }
                Lookup::Absent => return Ok(Lookup::Absent),
                Lookup::Unavailable => return Ok(Lookup::Unavailable),
            };
            let claim = self.build_claim(previous.as_ref());
            attempts.retain(|attempt| {
                previous
                    .as_ref()
                    .is_none_or(|previous| previous.lease_id != attempt.lease_id)
            });
            attempts.push(claim.1.clone());
            if self.swap_record(text.as_deref(), attempts)? {
                self.claim = Some(claim);
                return Ok(previous.map_or(Lookup::Absent, Lookup::Found));
            }
        }
    }

    /// Durably records `rounds` as this attempt's. An error means that no call may be sent.
    pub fn write_rounds(&mut self, rounds: &ToolRounds) -> Result<()> {
        self.update_attempt(Some(rounds), |attempt| attempt.has_unsent_calls = false)
    }

    /// Creates the journal of an approval request, whose calls are the last of `rounds`.
    pub fn write_pending_calls(mut self, rounds: &ToolRounds) -> Result<()> {
        self.update_attempt(Some(rounds), |attempt| {
            (attempt.status, attempt.has_unsent_calls) = (Status::Interrupted, true);
        })
    }

    /// Ends this attempt. With `rounds` as `None`, it keeps the rounds that it has.
    pub fn finish(mut self, status: Status, rounds: Option<&ToolRounds>) -> Result<()> {
        self.update_attempt(rounds, |attempt| attempt.status = status)
    }

    /// Makes an approval request's `no` final, unless its calls have been approved already.
    pub fn decline(&self) -> Result<()> {
        loop {
            let (text, mut attempts) = self.read_record()?;
            match attempts.last_mut() {
                Some(attempt) if attempt.has_unsent_calls && attempt.status != Status::Declined => {
                    attempt.status = Status::Declined;
                }
                _ => return Ok(()),
            }
            if self.swap_record(text.as_deref(), attempts)? {
                return Ok(());
            }
        }
    }

    fn update_attempt(
        &mut self,
        rounds: Option<&ToolRounds>,
        update: impl Fn(&mut Attempt),
    ) -> Result<()> {
        let new_claim = self.claim.is_none().then(|| self.build_claim(None));
        let Some(mut attempt) = self
            .claim
            .iter()
            .chain(&new_claim)
            .next()
            .map(|(_, attempt)| attempt.clone())
        else {
            return Ok(());
        };
        if let Some(rounds) = rounds {
            attempt.rounds = Some(rounds.save(&attempt.lease_id, self.context)?);
        }
        update(&mut attempt);
        loop {
            let (text, mut attempts) = self.read_record()?;
            let own_count = attempts
                .extract_if(.., |other| other.lease_id == attempt.lease_id)
                .count();
            let is_superseded = match new_claim {
                Some(_) => attempts.iter().any(|other| self.is_repetition(other)),
                None => own_count == 0,
            };
            if is_superseded {
                return Err(Error::new(
                    ErrorKind::Superseded,
                    "a repetition of this request has taken over its tool calls",
                ));
            }
            attempt.updated_at = get_unix_milliseconds();
            attempts.push(attempt.clone());
            if self.swap_record(text.as_deref(), attempts)? {
                break;
            }
        }
        let lease = self.claim.take().or(new_claim).map(|(lease, _)| lease);
        self.claim = lease.map(|lease| (lease, attempt));
        Ok(())
    }

    /// Returns true if `other` is an attempt at the same request that overlaps this one.
    fn is_repetition(&self, other: &Attempt) -> bool {
        let is_same_request =
            other.is_retry || (self.identity == Identity::Conversation && other.rounds.is_some());
        is_same_request && other.updated_at > self.started_at
    }
}
