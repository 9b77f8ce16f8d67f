//! `flybridge mcp`, and `vision-mcp`.

use super::invocation::{Invocation, Outcome};
use super::process_setup::set_up_process;
use crate::codec::json::{Json, Raw};
use crate::config::settings;
use crate::config::settings::{ApprovalMode, CHILD_MARKER, VisionSettings};
use crate::config::vars::Vars;
use crate::log;
use crate::mcp::server::{McpServer, stdio};
use crate::net::HttpClient;
use crate::tool::{CallContext, Catalog, Tool};
use crate::types::context::Access;
use crate::util::error::{Error, Result};
use crate::vision;
use crate::vision::VisionTool;
use std::sync::Arc;

pub fn run_mcp_command(invocation: &Invocation) -> Result<Outcome> {
    let vars = &invocation.vars;
    let tool: Arc<dyn Tool> = match configure_see(vars) {
        Ok(see) => Arc::new(see),
        Err(error) => {
            log!(Error, "{error}");
            Arc::new(MisconfiguredTool(error))
        }
    };
    crate::telemetry::log::start_writer()?;
    let entries = vec![vision::build_catalog_entry(tool)];
    let catalog = Arc::new(Catalog::new(entries, Vec::new(), String::new(), Vec::new()));
    let server = McpServer {
        is_gateway: false,
        name: "vision-mcp",
        approval_mode: ApprovalMode::Off,
        catalog: &|| catalog.clone(),
    };
    // A child process of the bridge serves its clients, which must not read local files.
    let access = match vars.get(CHILD_MARKER) {
        Some(_) => Access::Remote,
        None => Access::Local,
    };
    stdio::serve_stdio(&server, access);
    Ok(Outcome::Success)
}

fn configure_see(vars: &Vars) -> Result<VisionTool> {
    set_up_process(vars)?;
    crate::telemetry::log::set_level(settings::parse_log_level(vars)?);
    let http = Arc::new(HttpClient::new(vars)?);
    Ok(VisionTool::new(
        &http,
        &VisionSettings::from_vars(vars)?,
        None,
    ))
}

/// Returns a settings error from every call, because MCP hosts do not display a server's stderr.
struct MisconfiguredTool(Error);

impl Tool for MisconfiguredTool {
    fn call(&self, _: Raw, _: &CallContext) -> Result<Json<'static>> {
        Err(self.0.clone())
    }
}
