//! Checks the chat models and the vision model.

use super::report::Report;
use crate::cli::spinner::run_with_progress;
use crate::codec::json::Object;
use crate::config::settings::ToolMode;
use crate::context::route::Route;
use crate::context::tool_set::MAX_EXPOSED_TOOLS;
use crate::gateway::Snapshot;
use crate::provider::{Model, ModelInfo, ModelSession, Prompt};
use crate::tool::ExposedTool;
use crate::types::context::RequestContext;
use crate::types::{CollectedResponse, Message, Role};
use crate::util::cancel::Cancel;
use crate::util::error::{ErrorKind, Result};
use std::sync::Arc;

/// A smaller context cannot fit a user message, a tool result and a response.
const MIN_CONTEXT_TOKENS: usize = 2048;

const RAISE_CONTEXT_HINT: &str = "raise MODEL_CONTEXT (or llama-server's --ctx-size)";

pub fn check_chat_model(route: &Route, report: &mut Report) {
    let subject = format!("model {}", route.name);
    if let Err(error) = check_route(route, &subject, report) {
        report.add_error(&subject, error);
    }
}

fn check_route(route: &Route, subject: &str, report: &mut Report) -> Result<()> {
    let model = route.model()?;
    let info = model.get_info(&Cancel::default())?;
    let tools: Vec<_> = route
        .catalog
        .entries
        .iter()
        .cloned()
        .map(ExposedTool::Bridge)
        .collect();
    send_test_request(model, &info, &tools)?;
    report.add_success(subject, model.format_summary(&info));
    for flag in model.describe_flags() {
        report.add_note(
            subject,
            format!("the server {flag}; a compatibility flag is set"),
        );
    }

    if !model.supports_tools(&info) {
        if route.tool_settings.mode == ToolMode::Native {
            let hint = "set TOOL_MODE=auto, or MODEL to a model with tool support";
            report.add_error(subject, format!("no tool support; {hint}"));
        } else {
            let hint = "a model with tool support, such as qwen3:4b, is more reliable";
            report.add_note(
                subject,
                format!("no tool support, so tool calling is prompt-based; {hint}"),
            );
        }
    }
    if let Some(context_length) =
        ModelSession::new(model, info).get_context_length(&Cancel::default())
    {
        check_context(
            context_length,
            crate::context::token_estimate::estimate_tokens(&[], &tools),
            subject,
            report,
        );
    }
    Ok(())
}

fn check_context(context_length: usize, tool_tokens: usize, subject: &str, report: &mut Report) {
    if context_length < MIN_CONTEXT_TOKENS {
        let cause = format!("a context of {context_length} tokens is too small for tools");
        report.add_error(
            subject,
            format!("{cause}; {RAISE_CONTEXT_HINT} to 4096 or more"),
        );
    } else if tool_tokens > context_length / 2 {
        let message = format!(
            "the tools need about {tool_tokens} tokens, over half the context, so only the \
             best matches and a search tool are exposed; \
             {RAISE_CONTEXT_HINT}, or set `allowTools`"
        );
        report.add_note(subject, message);
    }
}

pub fn check_vision(snapshot: &Snapshot, report: &mut Report) {
    let settings = &snapshot.settings.vision;
    for directory in settings
        .allowed_directories
        .iter()
        .filter(|directory| !directory.is_dir())
    {
        let cause = format!(
            "VISION_ALLOW_PATHS contains {}, which is not a directory",
            directory.display()
        );
        report.add_error("vision", format!("{cause}; separate paths with a colon"));
    }
    match snapshot.see.vision_model.get(&Cancel::default()) {
        Ok((model, info)) => match send_test_request(model, &info, &[]) {
            Ok(()) => report.add_success("vision", model.format_summary(&info)),
            Err(error) => report.add_error("vision", error),
        },
        Err(error) if settings.base_url.is_some() => report.add_error("vision", error),
        Err(error) => report.add_note("vision", format!("`see` is disabled: {error}")),
    }
}

/// Sends a short request, which is the only way to verify the API key, model name and tool support.
fn send_test_request(model: &Model, info: &Arc<ModelInfo>, tools: &[ExposedTool]) -> Result<()> {
    let messages = [Message::from_text(Role::User, "Say OK.")];
    let mut params = Object::default();
    params.set("max_tokens", 16);
    let mut prompt = Prompt::from_messages(&messages, &params);
    // A local server reports tool support itself, and could take minutes to process the schemas.
    if !info.server_kind.is_local() && model.supports_tools(info) {
        prompt.tools = &tools[..tools.len().min(MAX_EXPOSED_TOOLS)];
    }
    let context = RequestContext::for_command("check");
    let mut session = ModelSession::new(model, info.clone());
    run_with_progress(&format!("querying {}", info.name), || {
        let mut result = session.send_prompt(&prompt, &context, &mut CollectedResponse::default());
        // If the retry without tools succeeds, the model lacks tool support; the caller reports it.
        if result
            .as_ref()
            .is_err_and(|error| matches!(error.kind, ErrorKind::CapabilityUnsupported(_)))
        {
            prompt.tools = &[];
            result = session.send_prompt(&prompt, &context, &mut CollectedResponse::default());
        }
        result.map(drop)
    })
}
