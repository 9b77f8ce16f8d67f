//! A tool that is exposed to a model.

use super::catalog::CatalogEntry;
use super::schema;
use crate::codec::json::{Json, Raw};
use crate::protocol::chat_completions::build_tool_definition;
use crate::types::ClientTool;
use std::sync::Arc;

#[derive(Clone)]
pub enum ExposedTool<'a> {
    /// A tool that the bridge executes.
    Bridge(Arc<CatalogEntry>),
    /// A tool that the client executes.
    Client(&'a ClientTool),
}

impl ExposedTool<'_> {
    pub fn get_name(&self) -> &str {
        match self {
            ExposedTool::Bridge(entry) => &entry.name,
            ExposedTool::Client(tool) => &tool.name,
        }
    }

    /// Returns the chat-completions definition. A client tool's definition is unchanged.
    pub fn get_definition(&self) -> Raw<'_> {
        match self {
            ExposedTool::Bridge(entry) => entry.get_definition(),
            ExposedTool::Client(tool) => tool.definition.as_raw(),
        }
    }

    /// Returns the definition with only the schema keywords that Ollama forwards to the model.
    pub fn get_ollama_definition(&self) -> Json<'_> {
        match self {
            ExposedTool::Bridge(entry) => entry.ollama_definition.as_raw().into(),
            ExposedTool::Client(tool) => {
                let description = tool.definition.as_raw().get("function").get("description");
                let schema = schema::to_ollama(get_client_schema(tool), tool.max_inlined_bytes);
                build_tool_definition(&tool.name, description, schema.as_raw())
            }
        }
    }

    /// Returns the definition with a portable schema, also for a client tool, because llama.cpp
    /// compiles the schema to a grammar.
    pub fn get_portable_definition(&self) -> Json<'_> {
        match self {
            ExposedTool::Bridge(entry) => entry.get_definition().into(),
            ExposedTool::Client(tool) => {
                let description = tool.definition.as_raw().get("function").get("description");
                build_tool_definition(&tool.name, description, self.get_schema().as_raw())
            }
        }
    }

    /// Returns the input schema, in the subset that every provider accepts.
    pub fn get_schema(&self) -> Json<'_> {
        match self {
            ExposedTool::Bridge(entry) => entry.spec.schema.as_raw().into(),
            ExposedTool::Client(tool) => {
                schema::to_portable(get_client_schema(tool), tool.max_inlined_bytes)
            }
        }
    }
}

fn get_client_schema(tool: &ClientTool) -> Raw<'_> {
    tool.definition.as_raw().get("function").get("parameters")
}
