//! Lists the models installed on a local server, which clients may request by name.

use super::cloud;
use super::endpoint::Endpoint;
use super::info::{ModelInfo, ServerKind};
use super::probe::get_tag_name;
use crate::codec::json::{Json, Raw};
use crate::util::cancel::Cancel;
use crate::util::error::Result;

/// One entry of a server's model list.
#[derive(Clone, PartialEq)]
pub struct InstalledModel {
    pub name: String,
    /// Ollama's `/api/tags` entry, with the size and the details. `null` for other servers.
    pub tag: Json<'static>,
}

impl InstalledModel {
    pub fn is_cloud_model(&self) -> bool {
        cloud::is_cloud_entry(self.tag.as_raw())
    }
}

/// Lists the installed models. If `info` is `None`, queries only Ollama's `/api/tags`.
pub(super) fn list_models(
    endpoint: &Endpoint,
    info: Option<&ModelInfo>,
    cancel: &Cancel,
) -> Result<Vec<InstalledModel>> {
    let mut installed = Vec::new();
    match info {
        Some(info) if info.server_kind == ServerKind::OpenAiCompatible => {}
        Some(info) if info.server_kind == ServerKind::LlamaCpp => {
            let listing = endpoint.query_json(&info.urls.api.join("models")?, None, cancel)?;
            for entry in listing.as_raw().get("data").iter_items() {
                installed.push(InstalledModel {
                    name: entry.get("id").as_string_or_empty().into(),
                    tag: Raw::NULL.into(),
                });
            }
        }
        _ => {
            let tags = endpoint.query_json(&endpoint.build_root_url("api/tags"), None, cancel)?;
            for tag in tags.as_raw().get("models").iter_items() {
                installed.push(InstalledModel {
                    name: get_tag_name(tag),
                    tag: Json::from_value(tag),
                });
            }
        }
    }
    Ok(installed)
}
