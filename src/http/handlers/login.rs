//! `/oauth/callback`: where an issuer sends a user who has logged in from a chat.
//!
//! The user must confirm whom the login is for, since someone else may have sent them the link.

use crate::http::handler_context::HttpCall;
use crate::http::{errors, ui};
use crate::oauth::{self, LoginSubject};
use crate::store::get_key_name;
use crate::util::error::Result;

/// Appended to the redirect's query by the confirmation link.
const CONFIRMATION: &str = "&flybridge_confirmed=";

#[expect(clippy::unnecessary_wraps, reason = "every handler has this signature")]
pub fn handle_callback(call: &mut HttpCall) -> Result<()> {
    let url = call.request.url.clone();
    let outcome = match url.split_once(CONFIRMATION) {
        Some((redirect_url, token)) => oauth::finish_pending_login(redirect_url, token)
            .map(|()| "<p>You are logged in. Return to the chat, and reply yes.</p>".into()),
        None => oauth::find_pending_login(&url).map(|(subject, token)| {
            format_confirmation(&subject, &format!("{url}{CONFIRMATION}{token}"))
        }),
    };
    match outcome {
        Ok(html) => ui::send_notice(&mut call.responder, 200, &html),
        Err(error) => {
            let html = format!(
                "<p>The login failed: {}</p>",
                escape_html(&error.to_string())
            );
            ui::send_notice(&mut call.responder, errors::get_status(&error), &html);
        }
    }
    Ok(())
}

fn format_confirmation(subject: &LoginSubject, link: &str) -> String {
    let query = link.split_once('?').unwrap_or_default().1;
    let [server, key, user, query] = [
        &subject.server,
        get_key_name(&subject.key),
        &subject.user,
        query,
    ]
    .map(escape_html);
    let user = if user.is_empty() {
        user
    } else {
        format!(", user <b>{user}</b>,")
    };
    format!(
        "<p>Allow the flybridge key <b>{key}</b>{user} to use your account on <b>{server}</b>?</p>\
         <p>If someone else sent you the link, close this page.</p>\
         <p><a href=\"?{query}\">Allow</a></p>"
    )
}

fn escape_html(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('"', "&quot;")
}
