//! The status page: static files that are embedded unmodified in the binary.

use super::handler_context::HttpCall;
use super::responder::Responder;
use crate::util::error::{Error, ErrorKind, Result};

/// The page displays untrusted text from servers and models, and stores the API key. This policy
/// therefore allows only same-origin scripts, styles and connections.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; \
    img-src data:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

const FILES: [(&str, &str); 16] = [
    ("page.css", include_str!("page.css")),
    ("activity.js", include_str!("activity.js")),
    ("approvals.js", include_str!("approvals.js")),
    ("attachments.js", include_str!("attachments.js")),
    ("bridge.js", include_str!("bridge.js")),
    ("call.js", include_str!("call.js")),
    ("chat.js", include_str!("chat.js")),
    ("dom.js", include_str!("dom.js")),
    ("form.js", include_str!("form.js")),
    ("inline.js", include_str!("inline.js")),
    ("main.js", include_str!("main.js")),
    ("markdown.js", include_str!("markdown.js")),
    ("overview.js", include_str!("overview.js")),
    ("questions.js", include_str!("questions.js")),
    ("replies.js", include_str!("replies.js")),
    ("response.js", include_str!("response.js")),
];

pub fn send_document(responder: &mut Responder) {
    responder.add_header("Content-Security-Policy", CONTENT_SECURITY_POLICY);
    send_asset(responder, "text/html", include_str!("page.html"));
}

/// Sends a page with `html` as its content, at a path one level below the root.
pub fn send_notice(responder: &mut Responder, status: u16, html: &str) {
    responder.add_header("Content-Security-Policy", CONTENT_SECURITY_POLICY);
    responder.add_header("Cache-Control", "no-store");
    responder.add_header("Referrer-Policy", "no-referrer");
    let page = format!(
        "<!doctype html><html lang=\"en\"><meta name=\"viewport\" content=\"width=device-width\">\
         <title>flybridge</title><link rel=\"stylesheet\" href=\"../page/page.css\">\
         <div class=\"card\"><h1>flybridge</h1>{html}</div></html>"
    );
    responder.send_response(status, "text/html; charset=utf-8", page.as_bytes());
}

pub fn serve_asset(call: &mut HttpCall) -> Result<()> {
    let requested_name = call.path.trim_start_matches("/page/");
    let Some((name, text)) = FILES.iter().find(|(name, _)| *name == requested_name) else {
        return Err(Error::new(
            ErrorKind::RouteNotFound,
            "the requested status page asset does not exist",
        ));
    };
    let mime = if name.ends_with(".css") {
        "text/css"
    } else {
        "text/javascript"
    };
    send_asset(&mut call.responder, mime, text);
    Ok(())
}

fn send_asset(responder: &mut Responder, mime: &str, text: &str) {
    responder.add_header("X-Content-Type-Options", "nosniff");
    responder.add_header("Cache-Control", "no-cache");
    responder.send_response(200, &format!("{mime}; charset=utf-8"), text.as_bytes());
}
