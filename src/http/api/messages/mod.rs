//! `POST /v1/messages`: the Anthropic Messages API.

mod request;
mod response;

pub use request::decode_request;
pub use response::build_error_body;
