//! Access to the servers' prompts and resources: for `/mcp`, and through two tools for a model.
//!
//! MCP lets the host decide how resources reach a model (MCP 2025-11-25, Resources, "User
//! Interaction Model"). A chat client has no UI for selecting a resource, so the model selects it.

use super::handle::ServerHandle;
use super::state::ServerStatus;
use crate::codec::json::{Json, Raw};
use crate::object;
use crate::tool::names::{LIST_RESOURCES, READ_RESOURCE};
use crate::tool::result::build_text_result;
use crate::tool::{CallContext, CatalogEntry, ContentKind, ContentSource, Tool, ToolSpec};
use crate::util::error::{Error, Result};
use serde_json::json;
use std::sync::Arc;

/// Builds the resource tools for `servers`. Returns no tools if `servers` is empty.
pub fn build_resource_tools(servers: Vec<Arc<ServerHandle>>) -> Vec<Arc<CatalogEntry>> {
    if servers.is_empty() {
        return Vec::new();
    }
    let mut read_schema = json!({"properties": {"uri": {"type": "string"}}, "required": ["uri"]});
    if servers.len() > 1 {
        let keys: Vec<_> = servers
            .iter()
            .map(|server| &server.get_config().key)
            .collect();
        read_schema["properties"]["server"] = json!({"type": "string", "enum": keys});
    }
    let list_description = "List the documents and data (resources) that can be read.";
    let list = ToolSpec::new(LIST_RESOURCES, list_description, &json!({}));
    let read = ToolSpec::new(READ_RESOURCE, "Read a resource by its URI.", &read_schema);
    vec![
        CatalogEntry::new_helper(list, Arc::new(ListResources(servers.clone()))),
        CatalogEntry::new_helper(read, Arc::new(ReadResource(servers))),
    ]
}

pub fn build_content_source(
    server: &Arc<ServerHandle>,
    status: &ServerStatus,
) -> Arc<dyn ContentSource> {
    Arc::new(ServerContent {
        server: server.clone(),
        kinds: status.content_kinds.clone(),
    })
}

struct ServerContent {
    server: Arc<ServerHandle>,
    kinds: Vec<ContentKind>,
}

impl ContentSource for ServerContent {
    fn get_key(&self) -> &str {
        &self.server.get_config().key
    }

    fn has_kind(&self, kind: ContentKind) -> bool {
        self.kinds.contains(&kind)
    }

    fn list_content(&self, kind: ContentKind, context: &CallContext) -> Result<Vec<Json<'static>>> {
        self.server.run_with_client(context, |client, context| {
            client.list_content(kind, &context.cancel, context.memory)
        })
    }

    fn request_content(
        &self,
        method: &str,
        params: Raw,
        context: &CallContext,
    ) -> Result<Json<'static>> {
        self.server.run_with_client(context, |client, context| {
            client.request_content(method, params, context)
        })
    }
}

struct ListResources(Vec<Arc<ServerHandle>>);

impl Tool for ListResources {
    fn call(&self, _: Raw, context: &CallContext) -> Result<Json<'static>> {
        let mut lines = Vec::new();
        for server in &self.0 {
            lines.push(format!("On the server {}:", server.get_config().key));
            match server.run_with_client(context, |client, context| {
                client.list_resources(&context.cancel, context.memory)
            }) {
                Ok(resources) => lines.extend(resources.iter().map(format_resource)),
                Err(error) => lines.push(error.to_string()),
            }
        }
        Ok(build_text_result(&lines.join("\n")))
    }
}

fn format_resource(resource: &Json) -> String {
    let [uri, template, name, description] =
        resource
            .as_raw()
            .get_fields(["uri", "uriTemplate", "name", "description"]);
    let [uri, name, description] =
        [uri.or(template), name, description].map(Raw::as_string_or_empty);
    format!("- {uri} ({name}) {description}")
}

struct ReadResource(Vec<Arc<ServerHandle>>);

impl Tool for ReadResource {
    /// If the `server` argument is absent, tries each server in order.
    fn call(&self, arguments: Raw, context: &CallContext) -> Result<Json<'static>> {
        let [uri, server_key] = arguments
            .get_fields(["uri", "server"])
            .map(Raw::as_string_or_empty);
        let mut last_error = Error::invalid(format!("there is no server {server_key:?}"));
        for server in &self.0 {
            if !server_key.is_empty() && server.get_config().key != server_key {
                continue;
            }
            match server.run_with_client(context, |client, context| {
                client.request_content("resources/read", object! {"uri": &*uri}.as_raw(), context)
            }) {
                Ok(result) => return Ok(to_tool_result(result.as_raw())),
                Err(error) => last_error = error,
            }
        }
        Err(last_error)
    }
}

fn to_tool_result(read_result: Raw) -> Json<'static> {
    let contents = read_result.get("contents").iter_items();
    let blocks = contents.map(|item| object! {"type": "resource", "resource": item});
    object! {"content": Json::from_items(blocks)}
}
