//! CORS, for chat clients that run in a browser.

use super::responder::Responder;
use super::server::Incoming;

pub fn allow_any_origin(responder: &mut Responder) {
    responder.add_header("Access-Control-Allow-Origin", "*");
    responder.add_header("Access-Control-Expose-Headers", "*");
}

/// Responds to a preflight request. A preflight has no API key, so this precedes authentication.
pub fn handle_preflight(request: &Incoming, responder: &mut Responder) {
    // `*` does not cover `Authorization`, and SDKs send many custom headers.
    let requested_headers = request.get_header("access-control-request-headers");
    let allowed_headers = requested_headers.unwrap_or("authorization, content-type, x-api-key");
    responder.add_header("Access-Control-Allow-Methods", "GET, POST, DELETE");
    responder.add_header("Access-Control-Allow-Headers", allowed_headers);
    responder.add_header("Access-Control-Max-Age", "600");
    responder.send_empty(204);
}
