//! `flybridge see`.

use super::invocation::{Invocation, Outcome, OutputFormat};
use super::spinner::run_with_progress;
use super::terminal;
use super::terminal::Style;
use crate::codec::json::Json;
use crate::net::HttpClient;
use crate::object;
use crate::provider::{Model, Purpose};
use crate::telemetry::log::Level;
use crate::tool::{ArgumentSource, CallContext, Tool};
use crate::types::context::RequestContext;
use crate::util::error::Result;
use crate::vision::VisionTool;
use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

pub fn run_see_command(invocation: &Invocation) -> Result<Outcome> {
    let settings = invocation.load_settings(Level::Warn)?;
    let http = Arc::new(HttpClient::new(&settings.vars)?);
    let chat_model = Arc::new(Model::new(&http, settings.model, Purpose::Chat));
    let see = VisionTool::new(&http, &settings.vision, Some(&chat_model));

    let (question, sources) = match invocation.arguments.split_last() {
        Some((last, others)) if !others.is_empty() && !is_source(last) => (Some(last), others),
        _ => (None, &invocation.arguments[..]),
    };
    let arguments = object! {
        "sources": Json::from_items(sources),
        "question": question,
        "page": invocation.page,
        "detail": invocation.detail,
        "crop": invocation.crop,
    };
    let request = RequestContext::for_command("see");
    let context = CallContext::new(&request, ArgumentSource::Caller);
    let result = run_with_progress("analyzing", || see.call(arguments.as_raw(), &context))?;

    let content = result.as_raw().get("structuredContent");
    let text = match invocation.format {
        OutputFormat::Json => content.as_text().into(),
        OutputFormat::Text => content.get("text").as_string_or_empty(),
    };
    terminal::print_styled(Style::Plain, &format!("{}\n", text.trim()));
    Ok(Outcome::Success)
}

/// Returns true for an existing file, a URL, or a single word with a file extension. The last case
/// makes a mistyped path an error.
fn is_source(argument: &str) -> bool {
    let path = Path::new(argument);
    let has_extension = path
        .extension()
        .and_then(OsStr::to_str)
        .is_some_and(|extension| {
            extension.len() > 2 && extension.chars().all(|c| c.is_ascii_alphanumeric())
        });
    let is_url = argument.starts_with("data:") || argument.contains("://");
    path.is_file() || (!argument.contains(' ') && (has_extension || is_url))
}
