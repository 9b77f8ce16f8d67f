//! `flybridge tools`.

use super::invocation::{Invocation, Outcome, OutputFormat};
use super::one_shot::run_with_bridge;
use super::terminal;
use super::terminal::Style;
use crate::config::settings::ApprovalMode;
use crate::object;
use crate::util::error::Result;

use crate::codec::json::Json;
use crate::tool::CatalogEntry;

/// Lists the tools. Fails if any server failed, because the list is then incomplete; the cause is
/// logged.
pub fn run_tools_command(invocation: &Invocation) -> Result<Outcome> {
    run_with_bridge(invocation, |bridge| {
        let snapshot = bridge.get_owner_snapshot();
        let entries = &snapshot.catalog.entries;
        let approval = snapshot.settings.tools.approval;
        if invocation.format == OutputFormat::Json {
            let definitions: Vec<_> = entries
                .iter()
                .map(|entry| serialize_tool(entry, approval))
                .collect();
            terminal::print_json(&Json::from_value(definitions));
        } else if entries.is_empty() && snapshot.servers.is_empty() {
            let file = snapshot.settings.config_file.display();
            terminal::eprint(&format!("No tools are available. Add servers to {file}.\n"));
        } else {
            for entry in entries {
                print_tool(entry, approval);
            }
        }
        let all_ready = snapshot
            .servers
            .iter()
            .all(|server| server.handle.get_phase().is_healthy());
        Ok(Outcome::from_success(all_ready))
    })
}

fn serialize_tool(entry: &CatalogEntry, approval: ApprovalMode) -> Json<'static> {
    object! {
        "kind": entry.policy.annotations.kind.as_str(),
        "approval": entry.policy.describe_approval(approval),
        ..entry.build_mcp_definition()
    }
}

pub fn print_tool(entry: &CatalogEntry, approval: ApprovalMode) {
    let [properties, required] = entry
        .spec
        .schema
        .as_raw()
        .get_fields(["properties", "required"]);
    let mut arguments = Vec::new();
    for (name, _) in properties.iter_members() {
        let is_required = required.iter_items().any(|item| item.equals_str(&name));
        arguments.push(if is_required {
            name.into()
        } else {
            format!("{name}?")
        });
    }
    let server = entry.server.as_deref().unwrap_or("");
    let summary = entry.spec.description.trim().lines().next().unwrap_or("");
    terminal::print_styled(Style::Bold, &entry.name);
    terminal::print_styled(
        Style::Dim,
        &format!(
            "({})  [{server}]  {}",
            arguments.join(", "),
            entry.policy.format_summary(approval)
        ),
    );
    terminal::print_styled(Style::Plain, &format!("\n    {summary}\n"));
}
