//! Proxies embedding requests to the upstream. Chat UIs use one base URL for chat and embeddings.

use crate::codec::json::Json;
use crate::http::api::{check_model_params, split_body};
use crate::http::handler_context::HttpCall;
use crate::http::response_bytes::JSON;
use crate::protocol::chat_completions::parse_user_claims;
use crate::provider::EmbeddingRoute;
use crate::types::context::RequestContext;
use crate::util::error::Result;

pub fn handle_openai_request(call: &mut HttpCall, context: &mut RequestContext) -> Result<()> {
    proxy_embedding_request(call, context, EmbeddingRoute::OpenAi)
}

pub fn handle_ollama_request(call: &mut HttpCall, context: &mut RequestContext) -> Result<()> {
    proxy_embedding_request(call, context, EmbeddingRoute::Ollama)
}

pub fn handle_legacy_ollama_request(
    call: &mut HttpCall,
    context: &mut RequestContext,
) -> Result<()> {
    proxy_embedding_request(call, context, EmbeddingRoute::OllamaLegacy)
}

/// Proxies an embedding request. A configured model name resolves to that model, and any other name
/// is forwarded unchanged to the default upstream.
fn proxy_embedding_request(
    call: &mut HttpCall,
    context: &mut RequestContext,
    upstream_route: EmbeddingRoute,
) -> Result<()> {
    let body = call.read_json_body(context)?;
    let snapshot = call.bridge.get_snapshot(&context.caller.key_name);
    let ([], mut request) = split_body(&body, &snapshot.models.get_default_route().name, [])?;
    call.identify_caller(context, &parse_user_claims(&request));
    check_model_params(&request, &context.caller)?;
    let name = request.get("model").as_string_or_empty().into_owned();
    context.record.set_model(&name);
    let named_route = snapshot.models.find_for_embeddings(&name)?;
    let model = named_route
        .unwrap_or(snapshot.models.get_default_route())
        .model()?;
    let info = model.get_info(&context.cancel)?;
    request.set(
        "model",
        if named_route.is_some() {
            &info.name
        } else {
            &name
        },
    );
    let response = model.forward_embedding_request(
        &info,
        upstream_route,
        Json::from_value(request).as_raw(),
        context,
        &context.cancel,
    )?;
    context.record.set_outcome(200, None);
    call.responder.send_response(200, JSON, &response);
    Ok(())
}
