//! `POST /api/chat` and `/api/generate`: the Ollama API. Streams are newline-delimited JSON.

mod request;
mod response;

pub use request::decode_request;
pub use response::{OllamaEndpoint, build_error_body, build_preload_response};
