//! Detects Ollama's cloud models, whose requests a local Ollama relays to a remote host.
//!
//! Invariant: a cloud model is used only when it is named explicitly, and never under `OFFLINE`.

use crate::codec::json::Raw;
use crate::util::error::{Error, ErrorKind};

/// Returns true if `name` has a cloud tag, as in `glm-4.6:cloud` or `gpt-oss:120b-cloud`.
pub fn has_cloud_tag(name: &str) -> bool {
    name.to_lowercase()
        .rsplit_once(':')
        .is_some_and(|(_, tag)| tag == "cloud" || tag.ends_with("-cloud"))
}

/// Returns true if `entry`, from `/api/tags` or `/api/show`, describes a cloud model.
pub fn is_cloud_entry(entry: Raw) -> bool {
    let [host, model, name] = entry
        .get_fields(["remote_host", "remote_model", "name"])
        .map(Raw::as_string_or_empty);
    !host.is_empty() || !model.is_empty() || has_cloud_tag(&name)
}

pub fn build_offline_error(name: &str) -> Error {
    let cause = format!("the model {name:?} runs in Ollama's cloud, and OFFLINE is set");
    Error::new(ErrorKind::ModelNotFound, cause).with_hint("choose a local model, or unset OFFLINE")
}
