//! Deletes a stored login, and revokes its tokens at the issuer (RFC 7009).

use super::account::Account;
use super::discovery::fetch_issuer_metadata;
use super::store::StoredLogin;
use super::tokens;
use crate::codec::url::Url;
use crate::util::cancel::Cancel;
use crate::util::error::{Error, Result};
use std::time::Duration;

/// Exceeds the maximum duration of a refresh by another process.
const LOCK_TIMEOUT: Duration = Duration::from_secs(90);

pub enum Logout {
    NoLogin,
    /// The issuer has no revocation endpoint.
    Deleted,
    Revoked,
    /// The tokens are deleted, but may still be valid.
    RevocationFailed(Error),
}

pub fn log_out(account: &Account) -> Result<Logout> {
    if !account.store.exists() {
        return Ok(Logout::NoLogin);
    }
    let locked = account.store.lock(&Cancel::from_timeout(LOCK_TIMEOUT))?;
    let stored = account.store.read();
    if !locked.remove()? {
        return Ok(Logout::NoLogin);
    }
    let revocation = stored.and_then(|stored| revoke_tokens(account, &stored));
    Ok(revocation.unwrap_or_else(Logout::RevocationFailed))
}

fn revoke_tokens(account: &Account, stored: &StoredLogin) -> Result<Logout> {
    let mut tokens = vec![
        (&stored.refresh_token, "refresh_token"),
        (&stored.access_token, "access_token"),
    ];
    tokens.retain(|(token, _)| !token.is_empty());
    // Uses the stored issuer, not the issuer that the server currently advertises.
    let issuer = Url::parse(&stored.client.issuer).ok();
    let Some(issuer) = issuer.filter(|_| !tokens.is_empty()) else {
        return Ok(Logout::Deleted);
    };
    let metadata = fetch_issuer_metadata(account, &issuer)?;
    let Some(endpoint) = metadata.as_raw().get("revocation_endpoint").as_string() else {
        return Ok(Logout::Deleted);
    };
    let url = issuer.join(&endpoint)?;
    for (token, token_type) in tokens {
        let fields = [("token", &**token), ("token_type_hint", token_type)];
        let (status, body) = tokens::post_as_client(account, &stored.client, &url, &fields)?;
        // An issuer need not support the revocation of access tokens (RFC 7009, section 2.2.1).
        if status >= 300
            && !body
                .as_raw()
                .get("error")
                .equals_str("unsupported_token_type")
        {
            let reason = tokens::format_error_response(status, body.as_raw());
            return Err(Error::peer(format!(
                "{} returned {reason}",
                url.get_origin()
            )));
        }
    }
    Ok(Logout::Revoked)
}
