//! The tool abstraction, shared by MCP server tools, `see`, and the bridge's built-in tools.

mod agreement;
mod annotations;
pub mod arguments;
mod catalog;
mod classification;
mod content;
pub mod elicitation;
mod exposed;
mod interface;
mod kind;
pub mod names;
mod policy;
pub mod redaction_guard;
pub mod result;
pub mod schema;
pub mod selection;
mod spec;

pub use agreement::Agreement;
pub use annotations::ToolAnnotations;
pub use catalog::{CallResult, Catalog, CatalogEntry};
pub use content::{ContentKind, ContentSource};
pub use exposed::ExposedTool;
pub use interface::{ArgumentSource, CallContext, ProgressCallback, Tool};
pub use kind::Kind;
pub use policy::{ApprovalReason, Policy, TaintLevel};
pub use selection::ranking::Ranking;
pub use spec::ToolSpec;
