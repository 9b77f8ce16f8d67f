//! Applies a config reload to requests that are already running.

use super::auth::{Auth, KeyIdentity};
use crate::gateway::Bridge;
use crate::types::context::Authorization;
use crate::util::cancel::Cancel;
use crate::util::error::{Error, ErrorKind, Result};
use crate::util::ids::Digest;
use std::sync::Arc;

pub struct RevocationCheck {
    pub bridge: Arc<Bridge>,
    pub auth: Arc<Auth>,
    /// The bridge's reload count before the request was authenticated.
    pub reload_count: u64,
    pub key_digest: Option<Digest>,
    pub cancel: Cancel,
}

impl RevocationCheck {
    /// Cancels the request if its key is no longer valid.
    fn reauthenticate_key(&self) -> Result<KeyIdentity> {
        let keys = self.bridge.get_owner_snapshot().keys.clone();
        self.auth
            .check_digests(self.key_digest.as_slice(), &keys)
            .map_err(|_| {
                let error = Error::new(
                    ErrorKind::KeyInvalid,
                    "the API key was revoked during the request",
                );
                self.cancel.cancel_with(error.clone());
                error
            })
    }
}

impl Authorization for RevocationCheck {
    fn authorize_call(&self, server: Option<&str>, tool_name: &str) -> Result<()> {
        if self.bridge.get_reload_count() == self.reload_count {
            return Ok(());
        }
        let snapshot = self
            .bridge
            .get_snapshot(self.reauthenticate_key()?.get_name());
        let Some(server) = server else {
            return Ok(());
        };
        let mut entries = snapshot.catalog.entries.iter();
        if entries.any(|entry| entry.is_from(server) && entry.spec.name == tool_name) {
            return Ok(());
        }
        let message = format!("the tool {tool_name:?} is not available after a config reload");
        Err(Error::new(ErrorKind::PermissionDenied, message))
    }
}
