//! Feeds an HTTP response body to the provider's decoder, which emits events to a sink.

use super::adapter::ResponseDecoder;
use super::prompt::Prompt;
use crate::codec::lines::MAX_MESSAGE_BYTES;
use crate::codec::{json, sse};
use crate::memory::{IncrementalReservation, Reservation};
use crate::net::HttpResponse;
use crate::protocol::ollama;
use crate::types::context::RequestContext;
use crate::types::{CompletionMetadata, Sink};
use crate::util::error::{Error, Result};

/// The maximum number of copies of a response in memory: in each filter, in the history, and in the
/// API encoder.
const MAX_RESPONSE_COPIES: usize = 10;

/// Decodes `response` into `sink`. The memory reservation moves to `context`, because the request
/// retains the text until it ends.
pub fn read_response(
    mut response: HttpResponse,
    prompt: &Prompt,
    context: &RequestContext,
    decoder: &mut dyn ResponseDecoder,
    sink: &mut dyn Sink,
) -> Result<CompletionMetadata> {
    if is_stream(&response, prompt) {
        let read_result = read_stream(response, context, decoder, sink);
        return match (decoder.take_metadata(), read_result) {
            // A connection error after the finish reason loses only the usage data.
            (Some(metadata), Ok(()) | Err(StreamError::Connection(_))) => Ok(metadata),
            (_, Err(StreamError::Connection(error) | StreamError::Fatal(error))) => Err(error),
            (None, Ok(())) => Err(build_truncation_error()),
        };
    }
    let mut reservation = IncrementalReservation::default();
    let body = response.read_all(MAX_MESSAGE_BYTES, &mut reservation)?;
    reservation
        .ensure_total_reserved(
            MAX_RESPONSE_COPIES * json::get_max_repaired_length(&body),
            &context.cancel,
        )
        .map_err(add_response_context)?;
    context.memory.merge_from(reservation.finish());
    decoder.decode_body(&json::repair_unicode(&body), sink)?;
    decoder.take_metadata().ok_or_else(build_truncation_error)
}

/// Returns true if `response` is a stream. Servers and proxies sometimes ignore `prompt.stream`.
fn is_stream(response: &HttpResponse, prompt: &Prompt) -> bool {
    if response.has_content_type(sse::MIME) || response.has_content_type(ollama::MIME) {
        return true;
    }
    prompt.stream
        && !response.has_content_type("application/json")
        && !response.has_content_type("text/html")
}

enum StreamError {
    Connection(Error),
    /// An error event in the stream, a decoding error, a cancellation or a failed memory
    /// reservation.
    Fatal(Error),
}

fn read_stream(
    mut response: HttpResponse,
    context: &RequestContext,
    decoder: &mut dyn ResponseDecoder,
    sink: &mut dyn Sink,
) -> Result<(), StreamError> {
    // Reserving in steps avoids an update of the shared counter for each token.
    const STEP_BYTES: usize = 32 << 10;
    let reservation = Reservation::default();
    let result = loop {
        let bytes = match response.read_chunk() {
            Ok(bytes) => bytes,
            Err(error) if error.is_cancellation() => break Err(StreamError::Fatal(error)),
            Err(error) => break Err(StreamError::Connection(error)),
        };
        if bytes.is_empty() {
            // The last event may be missing its terminating blank line.
            break decoder.feed(b"\n\n", sink).map_err(StreamError::Fatal);
        }
        decoder.feed(bytes, sink).map_err(StreamError::Fatal)?;
        // One flush for each read batches its tokens into one write.
        sink.flush();
        if decoder.is_done() {
            response.drain();
            break Ok(());
        }
        let required_bytes = MAX_RESPONSE_COPIES * decoder.count_retained_bytes();
        if required_bytes > reservation.bytes() + STEP_BYTES {
            reservation
                .resize(required_bytes, &context.cancel)
                .map_err(|error| StreamError::Fatal(add_response_context(error)))?;
        }
    };
    context.memory.merge_from(reservation);
    result
}

fn add_response_context(error: Error) -> Error {
    error.with_context("model response")
}

fn build_truncation_error() -> Error {
    Error::peer("the model response was truncated: the body ended without a finish reason")
        .with_hint("see the model server's log")
}
