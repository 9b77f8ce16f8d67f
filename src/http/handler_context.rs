//! The per-request context that is passed to a route handler.

use super::auth::Auth;
use super::responder::Responder;
use super::server::Incoming;
use crate::clients;
use crate::codec::json;
use crate::codec::json::JsonComplexity;
use crate::gateway::Bridge;
use crate::memory::{Budget, IncrementalReservation};
use crate::store::ActivityLog;
use crate::types::UserClaims;
use crate::types::context::RequestContext;
use crate::util::error::Result;
use crate::util::semaphore::Permit;

/// Maximum number of simultaneous copies of a request body: the original, plus two while its text
/// is decoded, translated, or serialized into the upstream request.
pub const BODY_COPIES: usize = 3;

/// Memory reserved per JSON value, which may become a message, a content part or a tree node.
pub const VALUE_BYTES: usize = 512;

pub struct HttpCall<'a> {
    pub bridge: &'a Bridge,
    pub auth: &'a Auth,
    pub activity: &'a ActivityLog,
    /// The label of the request's API key. `None` until the request is authenticated.
    pub key_label: Option<String>,
    /// The request path, without the `/v1` prefix and the query string.
    pub path: &'a str,
    pub request: Incoming<'a>,
    pub responder: Responder,
    /// Graceful shutdown waits for the request while this permit is held.
    pub shutdown_guard: Option<Permit>,
}

impl HttpCall<'_> {
    /// Sets the caller's identity in `context` from the request headers and `user`, the claims in
    /// the request body.
    pub fn identify_caller(&self, context: &mut RequestContext, user: &UserClaims) {
        clients::identify_caller(
            &mut context.caller,
            &|name| self.request.get_header(name),
            user,
        );
        let name = clients::get_user_name(&|name| self.request.get_header(name));
        context
            .record
            .set_user(&context.caller.user, name.as_deref());
    }
    /// Reads the request body, checks its JSON limits, and returns it as text that is safe to
    /// parse.
    pub fn read_json_body(&mut self, context: &RequestContext) -> Result<String> {
        let expected_bytes = BODY_COPIES * self.request.get_content_length().unwrap_or(0);
        Budget::get_global().check_capacity(expected_bytes)?;
        let mut reservation = IncrementalReservation::for_new_request(expected_bytes);
        let body = self.request.read_body(&mut reservation)?;
        let shape = JsonComplexity::from_bytes(&body).check_limits()?;
        let bytes =
            BODY_COPIES * json::get_max_repaired_length(&body) + VALUE_BYTES * shape.value_count;
        reservation.ensure_total_reserved(bytes, &context.cancel)?;
        context.memory.merge_from(reservation.finish());
        Ok(json::repair_unicode_owned(body))
    }
}
