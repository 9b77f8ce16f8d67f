//! `POST /v1/responses`: the OpenAI Responses API.

mod input;
mod request;
mod response;
mod stored;
mod tools;

pub use request::Body;
pub use stored::History;
