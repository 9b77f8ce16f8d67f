//! For any MCP peer input, a response is dispatched only to the request with its id, and all
//! outgoing messages and headers are valid.
#![no_main]

use flybridge::codec::json;
use flybridge::codec::json::Raw;
use flybridge::codec::jsonrpc;
use flybridge::codec::jsonrpc::{RpcMessage, RpcRequest};
use flybridge::mcp::client::dispatcher::Dispatcher;
use flybridge::mcp::headers::{VERSION_HEADER, build_parameter_headers, build_standard_headers};
use flybridge::mcp::server::compat;
use flybridge::mcp::version::Version;
use flybridge::memory::Reservation;
use flybridge::util::cancel::Cancel;
use flybridge_fuzz::assert_valid_json;
use std::sync::Arc;

const REQUEST_ID: u64 = 7;

libfuzzer_sys::fuzz_target!(|input: &[u8]| check_input(input));

fn check_input(input: &[u8]) {
    let dispatcher = Arc::new(Dispatcher::default());
    let on_progress = |progress: Raw| _ = assert_valid_json(progress.as_text());
    let pending = dispatcher.register_request(REQUEST_ID, None).unwrap();
    let memory = Reservation::default();
    let mut responses = dispatcher.dispatch_bytes(input, &memory, None).into_iter();

    let text = json::repair_unicode(input);
    // A message may be recovered from invalid JSON, so for such input only check for panics.
    let Ok(input) = Raw::parse(&text) else {
        return;
    };
    let mut has_response = false;
    for message in jsonrpc::parse_messages(input) {
        match message {
            RpcMessage::Request(request) => {
                let response = responses.next().unwrap();
                let response = RpcMessage::from_raw(assert_valid_json(response.as_text()));
                assert!(matches!(response, RpcMessage::Response { id, .. } if id == request.id));
                check_headers(&request);
            }
            RpcMessage::Response { id, result } => {
                has_response |= matches_request_id(id);
                if let Ok(result) = result {
                    check_result(result);
                }
            }
            RpcMessage::Invalid { id } => has_response |= matches_request_id(id),
            RpcMessage::Notification { .. } => {}
        }
    }
    assert_eq!(responses.next(), None);
    let cancelled = Cancel::default();
    cancelled.cancel();
    assert_eq!(
        pending
            .slot
            .wait_for_event(&cancelled, &memory, Some(&on_progress))
            .is_ok(),
        has_response
    );
}

fn matches_request_id(id: Raw) -> bool {
    id.as_text().trim_matches('"').parse() == Ok(REQUEST_ID)
}

/// Asserts that the outgoing headers for `request` are valid and pass the server-side validation.
fn check_headers(request: &RpcRequest) {
    let standard = build_standard_headers(&request.method, request.params);
    let [schema, arguments] = request.params.get_fields(["inputSchema", "arguments"]);
    let custom_headers = build_parameter_headers(schema, arguments).unwrap_or_default();
    // Skips the first header, the method, whose outgoing value never comes from a peer.
    for (name, value) in standard[1..].iter().chain(&custom_headers) {
        assert!(
            name.bytes()
                .all(|byte| byte.is_ascii_graphic() && byte != b':'),
            "{name:?}"
        );
        assert!(
            value.bytes().all(|byte| matches!(byte, b' '..=b'~')),
            "{value:?}"
        );
        assert_eq!(value.trim(), value);
    }

    let header = |name: &str| match name {
        VERSION_HEADER => Some(Version::MODERN.as_str()),
        _ => standard
            .iter()
            .find(|(known, _)| known == name)
            .map(|(_, value)| value.as_str()),
    };
    let on_stdio = compat::detect_stdio_version(request, Version::NEWEST_LEGACY);
    let on_http = compat::detect_http_version(request, &header);
    assert_eq!(
        on_stdio == Ok(Version::MODERN),
        on_http == Ok(Version::MODERN)
    );
    for error in [on_stdio, on_http].into_iter().filter_map(Result::err) {
        assert_valid_json(jsonrpc::build_error_response(Raw::NULL, &error).as_text());
    }
}

fn check_result(result: Raw) {
    for version in Version::LEGACY.into_iter().chain([Version::MODERN]) {
        let converted = compat::convert_tool_result(version, result);
        let content = assert_valid_json(converted.as_text()).get("content");
        assert!(content.is_array());
        // A result with only `structuredContent` gains a content block.
        assert!(content.iter_items().count() >= result.get("content").iter_items().count());
    }
}
