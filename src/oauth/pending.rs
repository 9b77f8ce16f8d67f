//! The logins that users have started from a chat, until the issuer redirects them to the bridge.

use super::login::Login;
use crate::codec::form;
use crate::util::clock::Instant;
use crate::util::error::{Error, Result};
use crate::util::ids;
use crate::util::sync::lock;
use std::sync::Mutex;
use std::time::Duration;

/// The path to which the issuer redirects.
pub const CALLBACK_PATH: &str = "/oauth/callback";

const VALIDITY: Duration = Duration::from_mins(10);

/// Beyond this, the key's oldest login is dropped.
const MAX_LOGINS_PER_KEY: usize = 16;

static PENDING_LOGINS: Mutex<Vec<PendingLogin>> = Mutex::new(Vec::new());

/// Whom a login is for.
#[derive(Clone, PartialEq)]
pub struct LoginSubject {
    pub server: String,
    pub key: String,
    pub user: String,
}

struct PendingLogin {
    login: Login,
    subject: LoginSubject,
    secret: String,
    started: Instant,
}

impl PendingLogin {
    /// The result depends on the authorization code, so whoever started the login cannot predict
    /// it.
    fn sign_redirect(&self, redirect_url: &str) -> String {
        let code = form::get_field(redirect_url.split_once('?').unwrap_or_default().1, "code");
        ids::compute_short_hash(
            format!("{}{}", code.unwrap_or_default(), self.secret).as_bytes(),
            32,
        )
    }
}

/// Stores `login`, in place of any earlier one for `subject`.
pub fn add_pending_login(login: Login, subject: LoginSubject) {
    let mut logins = lock(&PENDING_LOGINS);
    logins.retain(|pending| pending.subject != subject && pending.started.elapsed() < VALIDITY);
    let own_indices =
        Vec::from_iter((0..logins.len()).filter(|index| logins[*index].subject.key == subject.key));
    if own_indices.len() >= MAX_LOGINS_PER_KEY {
        logins.remove(own_indices[0]);
    }
    logins.push(PendingLogin {
        login,
        subject,
        secret: ids::generate_id(""),
        started: Instant::now(),
    });
}

/// Returns the subject of the login that `redirect_url` continues, and the token that confirms it.
pub fn find_pending_login(redirect_url: &str) -> Result<(LoginSubject, String)> {
    let logins = lock(&PENDING_LOGINS);
    let pending = &logins[find_index(&logins, redirect_url)?];
    Ok((pending.subject.clone(), pending.sign_redirect(redirect_url)))
}

/// Completes the login that `redirect_url` continues. That is possible only once.
pub fn finish_pending_login(redirect_url: &str, token: &str) -> Result<()> {
    let mut logins = lock(&PENDING_LOGINS);
    let index = find_index(&logins, redirect_url)?;
    if logins[index].sign_redirect(redirect_url) != token {
        return Err(Error::invalid("the login has not been confirmed"));
    }
    let pending = logins.remove(index);
    drop(logins);
    pending.login.finish(redirect_url)
}

fn find_index(logins: &[PendingLogin], redirect_url: &str) -> Result<usize> {
    let is_match = |pending: &PendingLogin| {
        pending.started.elapsed() < VALIDITY && pending.login.matches_redirect(redirect_url)
    };
    logins.iter().position(is_match).ok_or_else(|| {
        Error::invalid("this login link has been used, or has expired")
            .with_hint("ask again in the chat for a new one")
    })
}
