//! Supports clients of every protocol revision: detects the revision of a request, and removes from
//! the response any feature that the revision does not define.

use crate::codec::json::{Json, Object, ObjectWriter, Raw};
use crate::codec::jsonrpc::{INVALID_PARAMS, RpcError, RpcRequest};
use crate::mcp::headers;
use crate::mcp::headers::{HEADER_MISMATCH, VERSION_HEADER};
use crate::mcp::version::{CAPABILITIES_KEY, UNSUPPORTED_VERSION, VERSION_KEY, Version};
use crate::object;
use crate::types::build_text_block;

/// Looks up a request's HTTP header by name.
pub type HeaderLookup<'a> = &'a dyn Fn(&str) -> Option<&'a str>;

/// Returns the client's revision if it is a supported legacy one, otherwise `NEWEST_LEGACY`.
///
/// MCP 2025-11-25, Lifecycle, "Version Negotiation".
pub fn negotiate_version(initialize_params: Raw) -> Version {
    let requested = initialize_params
        .get("protocolVersion")
        .as_string_or_empty();
    Version::parse_legacy(&requested).unwrap_or(Version::NEWEST_LEGACY)
}

/// Returns the revision of a stdio request. `legacy` is the session's negotiated revision.
pub fn detect_stdio_version(request: &RpcRequest, legacy: Version) -> Result<Version, RpcError> {
    if !is_modern_request(request) {
        return Ok(legacy);
    }
    check_version_supported(&read_meta_version(request)?)
}

/// Returns the revision of an HTTP request. The headers of a modern request must match its body.
///
/// MCP 2026-07-28, Streamable HTTP, "Protocol Version Header" and "Server Validation".
pub fn detect_http_version(
    request: &RpcRequest,
    header: HeaderLookup,
) -> Result<Version, RpcError> {
    let legacy = match header(VERSION_HEADER) {
        Some(name) => Version::parse_legacy(name),
        // The last revision that does not define this header.
        None => Some(Version::V2025_03_26),
    };
    if let Some(legacy) = legacy
        && !is_modern_request(request)
    {
        return Ok(legacy);
    }
    let name = read_meta_version(request)?;
    if header(VERSION_HEADER) != Some(&name) {
        return Err(build_header_mismatch_error(VERSION_HEADER));
    }
    let version = check_version_supported(&name)?;
    for (name, expected) in headers::build_standard_headers(&request.method, request.params) {
        if header(&name).and_then(headers::decode_value) != headers::decode_value(&expected) {
            return Err(build_header_mismatch_error(&name));
        }
    }
    Ok(version)
}

fn is_modern_request(request: &RpcRequest) -> bool {
    request.method == "server/discover" || !request.params.get("_meta").get(VERSION_KEY).is_null()
}

fn read_meta_version(request: &RpcRequest) -> Result<String, RpcError> {
    let [version, capabilities] = request
        .params
        .get("_meta")
        .get_fields([VERSION_KEY, CAPABILITIES_KEY]);
    match version.as_string() {
        Some(version) if capabilities.is_object() => Ok(version.into()),
        _ => Err(RpcError::new(
            INVALID_PARAMS,
            format!("`_meta` must contain {VERSION_KEY} and {CAPABILITIES_KEY}"),
        )),
    }
}

fn check_version_supported(name: &str) -> Result<Version, RpcError> {
    if name == Version::MODERN.as_str() {
        return Ok(Version::MODERN);
    }
    Err(RpcError {
        code: UNSUPPORTED_VERSION,
        message: format!("the protocol version {name:?} is not supported"),
        data: Some(object! {"supported": [Version::MODERN], "requested": name}),
    })
}

fn build_header_mismatch_error(name: &str) -> RpcError {
    let message = format!("the header {name} is missing or does not match the request body");
    RpcError::new(HEADER_MISMATCH, message)
}

/// Converts a tool `definition` for a client of `version`. Before 2026-07-28, a structured result
/// had to be an object.
pub fn convert_tool_definition(version: Version, definition: Raw) -> Json<'static> {
    let mut definition = Object::from_raw(definition);
    if !version.is_modern()
        && !definition
            .get("outputSchema")
            .get("type")
            .equals_str("object")
    {
        definition.take("outputSchema");
    }
    Json::from_value(definition)
}

/// Converts a tool `result` for a client of `version`. The tool's server may use a newer revision.
pub fn convert_tool_result(version: Version, result: Raw) -> Json<'static> {
    let [content, structured] = result.get_fields(["content", "structuredContent"]);
    let is_structure_supported = version.is_modern() || structured.is_object();
    let mut writer = ObjectWriter::with_capacity(result.as_text().len() + 64);
    for (name, value) in result.iter_members() {
        match &*name {
            "resultType" | "content" => {}
            "structuredContent" if !is_structure_supported => {}
            _ => writer.write_member(&name, value),
        }
    }

    // A value that `version` does not support becomes a text block, unless the server sent content.

    let unsupported_value = match content.as_non_null() {
        Some(value) if !value.is_array() => Some(value),
        _ if !is_structure_supported && content.first().is_null() => structured.as_non_null(),
        _ => None,
    };
    let blocks = content
        .iter_items()
        .map(|block| convert_content_block(version, block));
    let as_text = unsupported_value.map(|value| build_text_block(value.as_string_or_json()));
    writer.write_member("content", Json::from_items(blocks.chain(as_text)));
    writer.finish()
}

fn convert_content_block(version: Version, block: Raw<'_>) -> Json<'_> {
    match &*block.get("type").as_string_or_empty() {
        "audio" if version < Version::V2025_03_26 => {
            build_text_block("[audio, which this client cannot receive]")
        }
        "resource_link" if version < Version::V2025_06_18 => build_text_block(block.as_text()),
        _ => block.into(),
    }
}
