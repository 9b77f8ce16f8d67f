//! The interface to a server's prompts and resources.

use super::interface::CallContext;
use crate::codec::json::{Json, Raw};
use crate::util::error::Result;

#[derive(Clone, Copy, PartialEq)]
pub enum ContentKind {
    Prompts,
    Resources,
    Templates,
}

impl ContentKind {
    pub fn from_method(method: &str) -> Option<ContentKind> {
        let kinds = [
            ContentKind::Prompts,
            ContentKind::Resources,
            ContentKind::Templates,
        ];
        kinds.into_iter().find(|kind| kind.get_method() == method)
    }

    /// Returns the method that lists this kind.
    pub fn get_method(self) -> &'static str {
        match self {
            ContentKind::Prompts => "prompts/list",
            ContentKind::Resources => "resources/list",
            ContentKind::Templates => "resources/templates/list",
        }
    }

    /// Returns the member of that method's result which has the list.
    pub fn get_member(self) -> &'static str {
        match self {
            ContentKind::Prompts => "prompts",
            ContentKind::Resources => "resources",
            ContentKind::Templates => "resourceTemplates",
        }
    }
}

pub trait ContentSource: Send + Sync {
    /// Returns the server's key in the config.
    fn get_key(&self) -> &str;

    fn has_kind(&self, kind: ContentKind) -> bool;

    fn list_content(&self, kind: ContentKind, context: &CallContext) -> Result<Vec<Json<'static>>>;

    /// Sends `prompts/get`, `resources/read` or `completion/complete`.
    fn request_content(
        &self,
        method: &str,
        params: Raw,
        context: &CallContext,
    ) -> Result<Json<'static>>;
}
