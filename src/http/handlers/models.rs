//! Lists and describes the bridge's models in the OpenAI and Ollama API formats.

use crate::codec::json::{Json, Raw};
use crate::context::route::Route;
use crate::gateway::{ListedModel, Snapshot};
use crate::http::api::split_body;
use crate::http::handler_context::HttpCall;
use crate::object;
use crate::protocol::chat_completions::MAX_MODEL_NAME_CHARS;
use crate::protocol::ollama;
use crate::types::context::RequestContext;
use crate::util::error::Result;
use crate::util::{clock, ids};
use percent_encoding::percent_decode_str;
use std::sync::LazyLock;

/// The Ollama version whose API the bridge implements. Clients enable features based on it.
const OLLAMA_VERSION: &str = "0.24.0";

/// Placeholder creation time for every model. It is constant, so that clients detect no change.
static CREATED_AT: LazyLock<u64> = LazyLock::new(clock::get_unix_time);

#[expect(clippy::unnecessary_wraps, reason = "every handler has this signature")]
pub fn list_models(call: &mut HttpCall, context: &mut RequestContext) -> Result<()> {
    let snapshot = call.bridge.get_listing_snapshot(&context.caller.key_name);
    let listed = snapshot.models.list_models();
    let models: Vec<_> = listed
        .iter()
        .map(|listed| build_openai_model(listed.get_name()))
        .collect();
    call.responder
        .send_json(&object! {"object": "list", "data": models});
    Ok(())
}

pub fn retrieve_model(call: &mut HttpCall, context: &mut RequestContext) -> Result<()> {
    let name = percent_decode_str(call.path.trim_start_matches("/models/")).decode_utf8_lossy();
    call.bridge
        .get_snapshot(&context.caller.key_name)
        .models
        .resolve_route_for_metadata(&name, &context.cancel)?;
    call.responder.send_json(&build_openai_model(&name));
    Ok(())
}

fn build_openai_model(name: &str) -> Json<'static> {
    object! {"id": name, "object": "model", "created": *CREATED_AT, "owned_by": "flybridge"}
}

#[expect(clippy::unnecessary_wraps, reason = "every handler has this signature")]
pub fn get_version(call: &mut HttpCall, _: &mut RequestContext) -> Result<()> {
    call.responder
        .send_json(&object! {"version": OLLAMA_VERSION});
    Ok(())
}

#[expect(clippy::unnecessary_wraps, reason = "every handler has this signature")]
pub fn list_tags(call: &mut HttpCall, context: &mut RequestContext) -> Result<()> {
    let snapshot = call.bridge.get_listing_snapshot(&context.caller.key_name);
    send_tags(call, &snapshot, &snapshot.models.list_models());
    Ok(())
}

/// Handles `/api/ps`. Reports every configured model as loaded.
#[expect(clippy::unnecessary_wraps, reason = "every handler has this signature")]
pub fn list_running_models(call: &mut HttpCall, context: &mut RequestContext) -> Result<()> {
    let snapshot = call.bridge.get_listing_snapshot(&context.caller.key_name);
    let mut listed = snapshot.models.list_models();
    listed.retain(|listed| listed.installed.is_none());
    send_tags(call, &snapshot, &listed);
    Ok(())
}

fn send_tags(call: &mut HttpCall, snapshot: &Snapshot, listed: &[ListedModel]) {
    let mut models = Vec::new();
    for listed in listed {
        let name = ollama::add_default_tag(listed.get_name());
        let tag = listed
            .installed
            .as_ref()
            .map_or(Raw::NULL, |installed| installed.tag.as_raw());
        let [size, digest, modified_at] = tag.get_fields(["size", "digest", "modified_at"]);
        models.push(object! {
            "name": name,
            "model": name,
            "modified_at": modified_at
                .or(Json::from_value(clock::format_rfc3339(*CREATED_AT)).as_raw()),
            "expires_at": clock::format_rfc3339(clock::get_unix_time() + 3600),
            "size": size.as_number::<u64>().unwrap_or(0),
            "size_vram": 0,
            "digest": digest
                .or(Json::from_value(ids::compute_short_hash(name.as_bytes(), 64)).as_raw()),
            ..build_ollama_capabilities(snapshot, &listed.route)
        });
    }
    call.responder.send_json(&object! {"models": models});
}

pub fn show_model(call: &mut HttpCall, context: &mut RequestContext) -> Result<()> {
    let body = call.read_json_body(context)?;
    // Older clients send `name` instead of `model`.
    let ([name], params) = split_body(&body, "", ["name"])?;
    let name = name
        .or(params.get("model"))
        .decode_prefix(MAX_MODEL_NAME_CHARS);
    let snapshot = call.bridge.get_listing_snapshot(&context.caller.key_name);
    let route = snapshot
        .models
        .resolve_route_for_metadata(&name, &context.cancel)?;
    let info = route.model()?.get_info(&context.cancel).ok();

    let model_info = object! {
        "general.architecture": "flybridge",
        "flybridge.context_length": info.and_then(|info| info.context_length),
    };
    call.responder.send_json(&object! {
        "modelfile": "",
        "parameters": "",
        "template": "",
        "modified_at": clock::format_rfc3339(*CREATED_AT),
        "model_info": model_info,
        ..build_ollama_capabilities(&snapshot, &route)
    });
    Ok(())
}

/// Builds the `details` and `capabilities` fields for `route`: always tools, and vision if the
/// model or the `see` tool supports images. Uses only cached model info, because clients have short
/// timeouts for model listings.
fn build_ollama_capabilities(snapshot: &Snapshot, route: &Route) -> Json<'static> {
    let mut has_vision = snapshot.exposes_see;
    let mut can_think = false;
    if let Ok(model) = route.model() {
        if let Some(Ok(info)) = model.get_cached_info() {
            has_vision |= model.has_vision(&info);
            can_think = info.can_think;
        } else {
            has_vision |= model.get_settings().has_vision != Some(false);
        }
    }

    let mut capabilities = vec!["completion", "tools"];
    let mut families = vec!["flybridge"];
    if has_vision {
        capabilities.push("vision");
        // Enchanted enables image input only for this family.
        families.push("clip");
    }
    if can_think {
        capabilities.push("thinking");
    }
    let details = object! {
        "parent_model": "",
        "format": "gguf",
        "family": "flybridge",
        "families": families,
        "parameter_size": "",
        "quantization_level": "",
    };
    object! {"details": details, "capabilities": capabilities}
}
