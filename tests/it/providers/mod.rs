//! Upstream model providers.

mod cloud_models;
mod compatibility;
mod compatibility_flags;
mod discovery;
mod errors;
mod local_models;
mod ollama;
mod parameters;
mod prompt_cache;
mod recordings;
