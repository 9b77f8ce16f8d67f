//! Maps a public model name to its upstream model, tools and settings.

use super::embedding::Embedder;
use crate::config::settings::ToolSettings;
use crate::provider::Model;
use crate::tool::Catalog;
use crate::util::error::{Error, Result};
use crate::vision::VisionTool;
use std::sync::Arc;

/// One entry of the model list: an upstream model and its tools.
#[derive(Clone)]
pub struct Route {
    pub name: String,
    /// An error if the model's config entry is invalid.
    pub model: Result<Arc<Model>>,
    /// True if the upstream model is configured explicitly. Otherwise, an installed model called
    /// `name` takes precedence.
    pub has_explicit_model: bool,
    /// Precedes the client's system prompt.
    pub system_prompt: String,
    pub catalog: Arc<Catalog>,
    /// What the config permits, even if `catalog` is narrowed for one request. Stored results of
    /// other tools are not restored.
    pub configured_catalog: Arc<Catalog>,
    pub tool_settings: ToolSettings,
    /// The names of the models to try, in order, when `model` is unavailable.
    pub fallback: Vec<String>,
    pub embedder: Option<Arc<Embedder>>,
    /// Converts attachments, even if `catalog` does not contain the `see` tool.
    pub vision_tool: Arc<VisionTool>,
}

impl Route {
    pub fn without_tools(&self) -> Route {
        Route {
            catalog: Catalog::empty(
                "background request, or model without tool support",
                &self.catalog,
            )
            .into(),
            ..self.clone()
        }
    }

    /// Returns the configuration error or the last known health error of `model`.
    pub fn get_error(&self) -> Option<Error> {
        self.model()
            .map_or_else(Some, |model| model.health.get_error())
    }

    pub fn model(&self) -> Result<&Model> {
        self.model.as_deref().map_err(Clone::clone)
    }
}
