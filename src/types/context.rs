//! The request context: the caller's identity, and the request's permissions and resource usage.
//!
//! It is created once per request, after authentication, and is passed to every tool call.

use super::Usage;
use crate::config::servers::OWNER_KEY_NAME;
use crate::memory::{Budget, CacheReservation, Reservation};
use crate::store::{Partition, State, get_key_name};
use crate::telemetry::activity::Record;
use crate::telemetry::metrics;
use crate::telemetry::metrics::TokenCounts;
use crate::util::cancel::Cancel;
use crate::util::error::Result;
use crate::util::ids::{Digest, Sha256, compute_short_hash};
use crate::util::sync::lock;
use crate::util::text::truncate;
use std::sync::{Arc, Mutex};

pub struct RequestContext {
    /// The request ID, used in the log and in the `X-Request-Id` header.
    pub id: String,
    pub caller: Caller,
    /// Cancelled when the client disconnects.
    pub cancel: Cancel,
    /// The request's reservation from the memory budget, released when the request ends.
    pub memory: Reservation,
    pub record: Arc<Record>,
    /// The stored state of the caller's API key.
    pub store: Partition,
    /// `None` for a local command, whose permissions cannot change while it runs.
    pub authorization: Option<Box<dyn Authorization>>,
    /// The usage summed over all rounds so far. `None` until the upstream reports usage.
    usage: Mutex<Option<Usage>>,
    cache_reservations: Mutex<Vec<CacheReservation>>,
}

/// Checks the caller's current permissions before each tool call.
pub trait Authorization: Send + Sync {
    /// `server` is `None` for one of the bridge's helper tools.
    fn authorize_call(&self, server: Option<&str>, tool_name: &str) -> Result<()>;
}

/// The caller's identity. Stored state is shared only between requests with the same caller.
#[derive(Clone)]
pub struct Caller {
    pub access: Access,
    pub key_name: String,
    /// `key_name`, with a suffix if the name has had another secret. Records and metrics use it.
    pub key_label: String,
    /// Identifies the API key's value. Empty if the request has no key.
    pub key_id: String,
    /// True if the API key allows `see`. If false, the bridge opens no file or URL for an image.
    pub may_use_see: bool,
    /// The name of the key that decides this caller's approval requests.
    pub approver: Option<String>,
    /// The bridge's scheme and host, as the request names them. Empty for a local command.
    pub origin: String,
    /// The end user that a multi-user client reports. Empty if there is none.
    pub user: String,
    /// All identity claims from the client. Some of them vary between conversations.
    pub claims: String,
    /// The client's conversation ID, if it sends one.
    pub conversation: Option<String>,
    /// True if the client marks the request as a retry.
    pub is_retrying: bool,
}

impl Caller {
    /// Returns the SHA-256 of `key_id`, `claims` and `conversation`. It is stable across processes.
    pub fn compute_digest(&self) -> Digest {
        let mut hasher = Sha256::default();
        for field in [
            &self.key_id,
            &self.claims,
            self.conversation.as_deref().unwrap_or(""),
        ] {
            hasher.add_field(field);
        }
        hasher.finish()
    }

    /// Like `compute_digest`, but equal for all conversations of the same key and user.
    pub fn compute_user_digest(&self) -> Digest {
        let mut hasher = Sha256::default();
        hasher.add_field(&self.key_id);
        hasher.add_field(&self.user);
        hasher.finish()
    }

    /// Returns `key_label`, or `None` for the owner's key.
    pub fn get_restricted_key(&self) -> Option<&str> {
        Some(&*self.key_label).filter(|name| *name != OWNER_KEY_NAME)
    }

    /// Returns a unique identifier for `key_label` and `user`, such as `kid` or `family-anna`. It
    /// is safe to use in a path, a header and a command-line argument.
    pub fn get_safe_name(&self) -> String {
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
        let key = truncate(&self.key_label, 24).replace(|c| !is_allowed(c), "_");
        let user = truncate(&self.user, 40).replace(|c| !is_allowed(c) && c != '-', "_");
        let name = if user.is_empty() {
            key.clone()
        } else {
            format!("{key}-{user}")
        };
        if key == self.key_label && user == self.user && !key.is_empty() {
            return name;
        }
        let hash_input = format!("{}:{}{}", self.key_label.len(), self.key_label, self.user);
        format!("_{name}.{}", compute_short_hash(hash_input.as_bytes(), 16))
    }
}

/// The caller's access level, which determines the files and URLs that `see` may open.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// A shell or an MCP host on this machine. The caller already has read access to local files.
    Local,
    /// An HTTP client with an API key, or a parent bridge process.
    Remote,
}

impl RequestContext {
    /// Creates a context whose stored state ends with the process.
    pub fn new(id: impl Into<String>, access: Access, cancel: Cancel) -> RequestContext {
        let store = Partition::new(State::get_transient(), OWNER_KEY_NAME);
        RequestContext::with_store(id, access, cancel, store)
    }

    pub fn with_store(
        id: impl Into<String>,
        access: Access,
        cancel: Cancel,
        store: Partition,
    ) -> RequestContext {
        RequestContext {
            id: id.into(),
            caller: Caller {
                access,
                key_name: get_key_name(store.get_owner()).into(),
                key_label: store.get_owner().into(),
                approver: None,
                origin: String::new(),
                key_id: String::new(),
                may_use_see: true,
                claims: String::new(),
                user: String::new(),
                conversation: None,
                is_retrying: false,
            },
            cancel,
            memory: Reservation::default(),
            record: Arc::default(),
            store,
            authorization: None,
            cache_reservations: Mutex::default(),
            usage: Mutex::default(),
        }
    }

    /// Creates the context for a CLI command, which has no timeout.
    pub fn for_command(name: &str) -> RequestContext {
        RequestContext::new(name, Access::Local, Cancel::default())
    }

    /// Reserves `bytes` for a dispensable part of a result, until the request ends. Returns true on
    /// success.
    pub fn try_reserve_memory(&self, bytes: usize) -> bool {
        // A small request keeps its results even if other requests have exhausted the cache quota.
        if self.memory.bytes() + bytes <= Budget::get_global().get_capacity() / 16 {
            return self.memory.grow(bytes, &self.cancel).is_ok();
        }
        let Some(memory) = CacheReservation::try_reserve(bytes) else {
            return false;
        };
        lock(&self.cache_reservations).push(memory);
        true
    }

    /// Records `usage` in telemetry for any model call: a round, an image description or
    /// embeddings.
    pub fn record_token_usage(&self, usage: &Usage) {
        let counts = TokenCounts {
            prompt: usage.prompt_tokens,
            cached: usage.get_cached_tokens(),
            completion: usage.completion_tokens,
        };
        self.record.add_tokens(counts);
        metrics::record_tokens(&self.caller.key_label, counts);
    }

    /// Adds the `usage` of a chat model round to the total that is reported to the client.
    pub fn add_usage(&self, usage: &Usage) {
        lock(&self.usage).get_or_insert_default().add(usage);
    }

    pub fn usage(&self) -> Option<Usage> {
        lock(&self.usage).clone()
    }
}

#[test]
fn safe_name_is_sanitized_and_unique_per_caller() {
    let fragments = [
        "a",
        "A",
        "-",
        "_",
        ".",
        "/",
        " ",
        "\n",
        "é",
        "$",
        "aaaaaaaaaaaaaaaaaaaaaaaaa",
    ];
    let mut owners = std::collections::HashMap::new();
    crate::util::seeded::check_property(|random| {
        let mut caller = RequestContext::for_command("").caller;
        (caller.key_label, caller.user) = (
            random.join_fragments(&fragments, 3),
            random.join_fragments(&fragments, 3),
        );
        let name = caller.get_safe_name();
        assert!(
            name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_'),
            "{name}"
        );
        assert!(
            name.chars()
                .all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c)),
            "{name}"
        );
        let pair = (caller.key_label, caller.user);
        assert_eq!(*owners.entry(name).or_insert(pair.clone()), pair);
    });
}
