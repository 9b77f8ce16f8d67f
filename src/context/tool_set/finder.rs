//! Implements `bridge_find_tools`, which lets a model search the tools that are not in its list.

use super::budget::ToolBudget;
use super::later_tools::CallRoute;
use super::selector::Selector;
use crate::codec::json::{Json, Raw};
use crate::context::prefix::Selection;
use crate::context::route::Route;
use crate::tool::names::FIND_TOOLS;
use crate::tool::result::build_text_result;
use crate::tool::{CallContext, Catalog, CatalogEntry, Tool, ToolSpec};
use crate::util::error::Result;
use crate::util::text::truncate;
use serde_json::json;
use std::sync::Arc;

const MAX_SERVER_LIST_BYTES: usize = 3000;

pub struct ToolFinder {
    route: Route,
    budget: ToolBudget,
    call_route: CallRoute,
    listed_names: Vec<String>,
}

impl ToolFinder {
    pub fn build_entry(
        route: &Route,
        selection: &Selection,
        budget: ToolBudget,
        call_route: CallRoute,
    ) -> Arc<CatalogEntry> {
        let schema = json!({"properties": {"query": {"type": "string"}}, "required": ["query"]});
        let spec = ToolSpec::new(FIND_TOOLS, &selection.finder_description, &schema);
        let finder = ToolFinder {
            route: route.clone(),
            budget,
            call_route,
            listed_names: selection.tool_names.clone(),
        };
        CatalogEntry::new_internal_helper(spec, Arc::new(finder))
    }
}

/// `max_bytes` limits the server list in the description.
pub fn build_description(catalog: &Catalog, max_bytes: usize) -> String {
    format!(
        "Search more tools by English keywords, when none of these fits. They are from: {}",
        describe_servers(catalog, max_bytes.min(MAX_SERVER_LIST_BYTES)),
    )
}

/// Lists each server with as many example tool names as fit in `max_bytes`.
fn describe_servers(catalog: &Catalog, max_bytes: usize) -> String {
    let format_list = |count: usize| {
        let servers = catalog
            .entries
            .chunk_by(|a, b| a.server == b.server)
            .map(|tools| {
                let server = tools[0].server.as_deref().unwrap_or("");
                let sampled = tools
                    .iter()
                    .step_by(tools.len().div_ceil(count.max(1)))
                    .take(count);
                let examples =
                    Vec::from_iter(sampled.map(|tool| tool.spec.name.as_str())).join(", ");
                if count == 0 {
                    server.into()
                } else {
                    format!("{server} ({examples})")
                }
            });
        Vec::from_iter(servers).join("; ")
    };
    let mut lists = [usize::MAX, 4, 2, 1].into_iter().map(format_list);
    let fitting = lists.find(|list| list.len() <= max_bytes);
    fitting.unwrap_or_else(|| truncate(&format_list(0), max_bytes).into())
}

impl Tool for ToolFinder {
    fn call(&self, arguments: Raw, context: &CallContext) -> Result<Json<'static>> {
        let query = arguments.get("query").as_string_or_empty();
        let matches = Selector::new(&self.route, context.request, self.budget).search_tools(&query);
        let (listed, unlisted): (Vec<_>, Vec<_>) = matches
            .into_iter()
            .partition(|entry| self.listed_names.contains(&entry.name));
        let mut paragraphs = Vec::new();
        if !listed.is_empty() {
            let names = Vec::from_iter(listed.iter().map(|entry| entry.name.as_str()));
            paragraphs.push(format!("You already have: {}", names.join(", ")));
        }
        if !unlisted.is_empty() {
            paragraphs.push(self.call_route.format_definitions(&unlisted));
        }
        if paragraphs.is_empty() {
            paragraphs.push("No tool matches. Try other words.".into());
        }
        Ok(build_text_result(&paragraphs.join("\n")))
    }
}
