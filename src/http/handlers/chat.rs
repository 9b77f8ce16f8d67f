//! Chat handlers: decode a request with its API adapter, run the tool loop, and encode the
//! response.

use crate::clients;
use crate::codec::json::JsonComplexity;
use crate::context::attachments::uploads;
use crate::context::token_estimate::estimate_tokens;
use crate::context::trace;
use crate::http::api;
use crate::http::api::{DecodedRequest, RequestDecoder, ResponseEncoder};
use crate::http::errors;
use crate::http::handler_context::{BODY_COPIES, HttpCall, VALUE_BYTES};
use crate::http::responder::ResponseStream;
use crate::log;
use crate::object;
use crate::tool::ExposedTool;
use crate::types::context::RequestContext;
use crate::types::{ChatRequest, CollectedResponse, CompletionMetadata, Event, Message, Sink};
use crate::util::error::{Error, ErrorKind, Result};
use std::borrow::Cow;

/// Buffered stream events are flushed above this size, which bounds the buffer during a burst.
const MAX_BUFFERED_BYTES: usize = 15 << 10;

pub fn handle_chat_completions(call: &mut HttpCall, context: &mut RequestContext) -> Result<()> {
    let body = call.read_json_body(context)?;
    serve_with_adapter(call, context, &body, api::chat_completions::decode_request)
}

pub fn handle_responses(call: &mut HttpCall, context: &mut RequestContext) -> Result<()> {
    let body = call.read_json_body(context)?;
    let body = api::responses::Body::parse(&body, &get_default_model_name(call))?;
    call.identify_caller(context, &body.get_user_claims());
    let history = body.load_history(context)?;
    // A short request can reference large stored items, so reserve memory for them.
    for item in body.iter_stored_items(&history) {
        let values = JsonComplexity::from_bytes(item.as_text().as_bytes()).value_count;
        context.memory.grow(
            BODY_COPIES * item.as_text().len() + VALUE_BYTES * values,
            &context.cancel,
        )?;
    }
    serve_chat_request(call, context, body.decode_request(&history)?)
}

pub fn handle_messages(call: &mut HttpCall, context: &mut RequestContext) -> Result<()> {
    let body = call.read_json_body(context)?;
    serve_with_adapter(call, context, &body, api::messages::decode_request)
}

pub fn handle_ollama_chat(call: &mut HttpCall, context: &mut RequestContext) -> Result<()> {
    let body = call.read_json_body(context)?;
    serve_ollama_request(call, context, &body, api::ollama::OllamaEndpoint::Chat)
}

pub fn handle_ollama_generate(call: &mut HttpCall, context: &mut RequestContext) -> Result<()> {
    let body = call.read_json_body(context)?;
    serve_ollama_request(call, context, &body, api::ollama::OllamaEndpoint::Generate)
}

fn serve_ollama_request(
    call: &mut HttpCall,
    context: &mut RequestContext,
    body: &str,
    endpoint: api::ollama::OllamaEndpoint,
) -> Result<()> {
    let snapshot = call.bridge.get_snapshot(&context.caller.key_name);
    if let Some((model, preload_response)) = api::ollama::build_preload_response(body, endpoint) {
        let route = snapshot
            .models
            .resolve_route_for_metadata(&model, &context.cancel)?;
        if preload_response
            .as_raw()
            .get("done_reason")
            .equals_str("unload")
        {
            route.model()?.unload(&context.cancel)?;
        }
        call.responder.send_json(&preload_response);
        return Ok(());
    }
    let decoded =
        api::ollama::decode_request(body, &snapshot.models.get_default_route().name, endpoint)?;
    drop(snapshot);
    serve_chat_request(call, context, decoded)
}

/// Handles Anthropic's `/messages/count_tokens`. The count is an estimate that includes the bridge
/// tools.
pub fn count_tokens(call: &mut HttpCall, context: &mut RequestContext) -> Result<()> {
    let body = call.read_json_body(context)?;
    let snapshot = call.bridge.get_snapshot(&context.caller.key_name);
    let (request, _) =
        api::messages::decode_request(&body, &snapshot.models.get_default_route().name)?;
    let route = snapshot
        .models
        .resolve_route_for_metadata(&request.model, &context.cancel)?;
    let bridge_tools = route
        .catalog
        .entries
        .iter()
        .cloned()
        .map(ExposedTool::Bridge);
    let tools: Vec<_> = request
        .tools
        .iter()
        .map(ExposedTool::Client)
        .chain(bridge_tools)
        .collect();
    call.responder
        .send_json(&object! {"input_tokens": estimate_tokens(&request.messages, &tools)});
    Ok(())
}

fn get_default_model_name(call: &HttpCall) -> String {
    call.bridge
        .get_owner_snapshot()
        .models
        .get_default_route()
        .name
        .clone()
}

fn serve_with_adapter(
    call: &mut HttpCall,
    context: &mut RequestContext,
    body: &str,
    decode_request: RequestDecoder,
) -> Result<()> {
    let decoded = decode_request(body, &get_default_model_name(call))?;
    serve_chat_request(call, context, decoded)
}

fn serve_chat_request(
    call: &mut HttpCall,
    context: &mut RequestContext,
    decoded: DecodedRequest,
) -> Result<()> {
    let (mut request, encoder) = decoded;
    call.identify_caller(context, &request.user);
    context.store.is_content_volatile = request.forbids_storage;
    context.record.set_model(&request.model);
    clients::classify_request(&mut request, &|name| call.request.get_header(name));
    api::check_model_params(&request.params, &context.caller)?;
    if !request.ignored_tools.is_empty() {
        let names = request.ignored_tools.join(", ");
        let note = format!("ignored provider-hosted tools: {names}");
        log!(Info, "[{}] {note}", context.id);
        context.record.add_note(note);
    }
    context
        .record
        .add_lost_params(std::mem::take(&mut request.lost_params));
    release_image_memory(context, &request);
    uploads::resolve_uploads(&mut request.messages, context)?;
    request.image_output = encoder.get_image_output();
    if request.stream {
        stream_response(call, context, &request, encoder)
    } else {
        send_full_response(call, context, &request, encoder)
    }
}

/// Releases the memory reserved for copies of image URLs. Images are never decoded as text, and
/// image decoding makes a separate reservation.
fn release_image_memory(context: &RequestContext, request: &ChatRequest) {
    let mut excess_bytes = 0;
    for image in request.messages.iter().flat_map(Message::iter_images) {
        let retained_copies = if matches!(image.url, Cow::Owned(_)) {
            2
        } else {
            1
        };
        excess_bytes += (BODY_COPIES - retained_copies) * image.url.len();
    }
    context
        .memory
        .shrink_to(context.memory.bytes().saturating_sub(excess_bytes));
}

fn send_full_response(
    call: &mut HttpCall,
    context: &RequestContext,
    request: &ChatRequest,
    mut encoder: Box<dyn ResponseEncoder + '_>,
) -> Result<()> {
    let mut response = CollectedResponse::default();
    let metadata = call.bridge.complete_chat(request, context, &mut response)?;
    response.text += &get_refusal_fallback_text(&*encoder, &metadata);
    context.record.set_outcome(200, None);
    call.responder
        .send_json(&encoder.encode_response(&response, &metadata));
    Ok(())
}

fn stream_response(
    call: &mut HttpCall,
    context: &RequestContext,
    request: &ChatRequest,
    mut encoder: Box<dyn ResponseEncoder + '_>,
) -> Result<()> {
    let mut initial_events = String::new();
    encoder.write_start(&mut initial_events);
    let mut sink = StreamSink {
        stream: call.responder.prepare_stream(
            encoder.get_content_type(),
            &initial_events,
            encoder.create_ping(),
        ),
        encoder,
        buffer: String::new(),
        is_trace_enabled: call.bridge.get_owner_snapshot().settings.tools.trace,
        is_reasoning_mid_line: false,
    };
    match call.bridge.complete_chat(request, context, &mut sink) {
        Ok(metadata) => {
            sink.send_event(Event::Text(&get_refusal_fallback_text(
                &*sink.encoder,
                &metadata,
            )));
            sink.encoder.write_end(&metadata, &mut sink.buffer);
            context.record.set_outcome(200, None);
        }
        // No bytes have been sent yet, so return a regular error response with an HTTP status.
        Err(error)
            if sink.buffer.is_empty()
                && !requires_error_event(call, &error)
                && sink.stream.try_discard() =>
        {
            return Err(error);
        }
        Err(error) => {
            sink.encoder.write_error(&error, &mut sink.buffer);
            context
                .record
                .set_outcome(errors::get_status(&error), Some(error.to_string()));
            call.responder.error = Some(error);
        }
    }
    sink.stream.finish(&sink.buffer);
    Ok(())
}

fn requires_error_event(call: &HttpCall, error: &Error) -> bool {
    error.kind == ErrorKind::ContextOverflow
        && clients::requires_overflow_event(&|name| call.request.get_header(name))
}

/// Returns the model's refusal as content text if the API format of `encoder` has no refusal field.
/// Otherwise returns an empty string.
fn get_refusal_fallback_text(
    encoder: &dyn ResponseEncoder,
    metadata: &CompletionMetadata,
) -> String {
    if encoder.has_refusal_field() {
        String::new()
    } else {
        metadata.get_refusal_text().into()
    }
}

/// The last sink in the chain: encodes each event in the client's API format, and writes it to the
/// response stream.
struct StreamSink<'a> {
    encoder: Box<dyn ResponseEncoder + 'a>,
    stream: ResponseStream,
    /// Events encoded since the last flush, which are sent in one write.
    buffer: String,
    is_trace_enabled: bool,
    is_reasoning_mid_line: bool,
}

impl StreamSink<'_> {
    fn write_trace_line(&mut self, format_line: impl FnOnce() -> String) {
        if !self.is_trace_enabled {
            return;
        }
        if self.is_reasoning_mid_line {
            self.send_event(Event::Reasoning("\n"));
        }
        self.send_event(Event::Reasoning(&format_line()));
    }
}

impl Sink for StreamSink<'_> {
    fn send_event(&mut self, event: Event) {
        match event {
            Event::Text("") | Event::Reasoning("") => {}
            Event::Text(text) => self.encoder.write_text(text, &mut self.buffer),
            Event::Reasoning(text) => {
                self.is_reasoning_mid_line = !text.ends_with('\n');
                self.encoder.write_reasoning(text, &mut self.buffer);
            }
            Event::ToolRan(run) => self.write_trace_line(|| trace::format_line(run)),
            Event::PromptProgress(progress) => {
                self.write_trace_line(|| trace::format_prompt_line(progress));
            }
        }
        if self.buffer.len() > MAX_BUFFERED_BYTES {
            self.flush();
        }
    }

    fn flush(&mut self) {
        if !self.buffer.is_empty() {
            self.stream.write(&self.buffer);
            self.buffer.clear();
        }
    }
}
