//! Handles one MCP request using a tool catalog.
//!
//! Invariant: this module has no sessions and no sockets. The transport supplies the request, and
//! sends the result and any notifications.

use super::content::ContentRouter;
use super::{compat, elicitation};
use crate::codec::json::{Json, Object, ObjectWriter, Raw};
use crate::codec::jsonrpc;
use crate::codec::jsonrpc::{
    INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, PARSE_ERROR, RpcError, RpcRequest, RpcResult,
};
use crate::config::settings::ApprovalMode;
use crate::mcp::version;
use crate::mcp::version::{CAPABILITIES_KEY, SERVER_INFO_KEY, Version};
use crate::object;
use crate::tool::CatalogEntry;
use crate::tool::elicitation::{CallStep, Elicitation, ElicitationModes};
use crate::tool::names::READ_RESOURCE;
use crate::tool::result::{build_error_result, redact_secrets};
use crate::tool::{ArgumentSource, CallContext, Catalog, ContentKind, TaintLevel};
use crate::types::context::RequestContext;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

/// The interval at which a subscription polls for a new catalog.
const SUBSCRIPTION_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct McpServer<'a> {
    pub name: &'static str,
    /// True if the server also has the prompts and resources of the catalog's servers.
    pub is_gateway: bool,
    /// Applies to a key with an approver, whose host cannot be trusted to ask.
    pub approval_mode: ApprovalMode,
    /// Returns the current catalog.
    pub catalog: &'a (dyn Fn() -> Arc<Catalog> + Sync),
}

/// Sends a notification to the client of the current request.
pub type Notifier = Arc<dyn Fn(Json) + Send + Sync>;

/// The client of one request.
pub struct Peer<'a> {
    pub version: Version,
    pub context: &'a RequestContext,
    pub notify: Notifier,
    /// The questions that a legacy client can receive through `notify`.
    pub legacy_modes: ElicitationModes,
}

/// Returns true if `request` may run for a long time and send notifications before its response.
pub fn is_long_running(request: &RpcRequest) -> bool {
    matches!(&*request.method, "tools/call" | "subscriptions/listen")
}

impl McpServer<'_> {
    pub fn handle_request(&self, request: &RpcRequest, peer: &Peer) -> RpcResult {
        let is_modern = peer.version.is_modern();
        let result = match &*request.method {
            "initialize" if !is_modern => self.handle_initialize(request.params),
            "ping" if !is_modern => object! {},
            "server/discover" if is_modern => self.handle_discover(),
            "subscriptions/listen" if is_modern => self.handle_subscription(request, peer),
            "tools/list" => self.list_tools(request.params, peer.version)?,
            "tools/call" => self.call_tool(request.params, peer)?,
            method
                if self.is_gateway
                    && let Some(result) =
                        self.handle_content_request(method, request.params, peer) =>
            {
                result?
            }
            method => {
                let message = format!("the method {method:?} is not supported");
                return Err(RpcError::new(METHOD_NOT_FOUND, message));
            }
        };
        Ok(if is_modern {
            self.build_modern_result(result.as_raw())
        } else {
            result
        })
    }

    /// MCP 2025-11-25, Lifecycle, "Initialization".
    fn handle_initialize(&self, params: Raw) -> Json<'static> {
        object! {
            "protocolVersion": compat::negotiate_version(params),
            // Without sessions there is no stream for sending change notifications to a legacy
            // client.
            "capabilities": self.build_capabilities(object! {"listChanged": false}),
            "serverInfo": version::build_implementation_info(self.name),
            "instructions": self.get_instructions(),
        }
    }

    /// MCP 2026-07-28, Discovery.
    fn handle_discover(&self) -> Json<'static> {
        object! {
            "supportedVersions": [Version::MODERN],
            "capabilities": self.build_capabilities(object! {"listChanged": true}),
            "instructions": self.get_instructions(),
            ..build_cache_hints(Version::MODERN)
        }
    }

    fn build_capabilities(&self, tools: Json) -> Json<'static> {
        let capability = self.is_gateway.then_some(Raw::EMPTY_OBJECT);
        object! {
            "tools": tools,
            "prompts": capability,
            "resources": capability,
            "completions": capability,
        }
    }

    /// Returns `None` if `method` concerns neither prompts nor resources.
    fn handle_content_request(&self, method: &str, params: Raw, peer: &Peer) -> Option<RpcResult> {
        let catalog = (self.catalog)();
        if ["prompts/get", "resources/read"].contains(&method)
            && let Some(reader) = catalog
                .helpers
                .iter()
                .find(|helper| helper.name == READ_RESOURCE)
            && let Err(message) = self.check_approver(reader, peer)
        {
            return Some(Err(RpcError::new(INVALID_PARAMS, message)));
        }
        let router = ContentRouter {
            sources: &catalog.content_sources,
            context: &CallContext::new(peer.context, ArgumentSource::Caller),
        };
        let cacheable = match method {
            "prompts/get" => return Some(router.get_prompt(params)),
            "completion/complete" => return Some(router.complete_argument(params)),
            "resources/read" => router.read_resource(params, peer.version),
            _ => Ok(router.build_list(ContentKind::from_method(method)?)),
        };
        Some(cacheable.map(|result| object! {..result, ..build_cache_hints(peer.version),}))
    }

    /// Returns an error if the caller has an approver, who would be asked about `entry` in a chat.
    fn check_approver(&self, entry: &CatalogEntry, peer: &Peer) -> Result<(), String> {
        let get_reason = || {
            entry
                .policy
                .get_approval_reason(self.approval_mode, TaintLevel::Tainted, || false)
        };
        match &peer.context.caller.approver {
            Some(approver) if get_reason().is_some() => Err(format!(
                "this call requires a decision by the key {approver:?}, which is possible only \
                 in a chat"
            )),
            _ => Ok(()),
        }
    }

    fn get_instructions(&self) -> Option<String> {
        Some((self.catalog)().instructions.clone()).filter(|text| !text.is_empty())
    }

    fn list_tools(&self, params: Raw, version: Version) -> RpcResult {
        if !params.get("cursor").is_null() {
            return Err(RpcError::new(
                INVALID_PARAMS,
                "`cursor` is invalid: tools/list is not paginated",
            ));
        }
        let mut tools = Vec::new();
        for entry in &(self.catalog)().entries {
            tools.push(compat::convert_tool_definition(
                version,
                entry.build_mcp_definition().as_raw(),
            ));
        }
        Ok(object! {"tools": tools, ..build_cache_hints(version)})
    }

    /// Returns a protocol error for an unknown tool. A failed call returns an error result, which
    /// the host's model can read (MCP 2025-11-25, Tools, "Error Handling").
    fn call_tool(&self, params: Raw, peer: &Peer) -> RpcResult {
        let [name, arguments, meta] = params.get_fields(["name", "arguments", "_meta"]);
        let catalog = (self.catalog)();
        let Some(entry) = catalog.find_entry(&name.as_string_or_empty()) else {
            let message = format!("there is no tool named {}", name.as_text());
            let record = &peer.context.record;
            record.add_unsent_call(
                (&name.as_string_or_empty(), None),
                arguments.as_text(),
                "refused",
                &message,
            );
            return Err(RpcError::new(INVALID_PARAMS, message));
        };
        let arguments = arguments.or(Raw::EMPTY_OBJECT);
        if !arguments.is_object() {
            return Err(RpcError::new(
                INVALID_PARAMS,
                "`arguments` must be an object",
            ));
        }
        if let Err(message) = self.check_approver(entry, peer) {
            peer.context.record.add_unsent_call(
                (&entry.name, entry.server.as_deref()),
                arguments.as_text(),
                "refused",
                &message,
            );
            return Ok(build_error_result(&message));
        }
        let token = meta.get("progressToken");
        let relay = |params: Raw| relay_progress(params, token, &peer.notify);
        let mut context = CallContext::new(peer.context, ArgumentSource::Caller);
        if !token.is_null() {
            context.on_progress = Some(&relay);
        }
        let is_modern = peer.version.is_modern();
        context.elicitation_modes = if is_modern {
            ElicitationModes::from_capabilities(meta.get(CAPABILITIES_KEY))
        } else {
            peer.legacy_modes
        };
        let ask = |question: &Elicitation| {
            (!is_modern)
                .then(|| elicitation::ask_legacy_host(question, peer.context, &*peer.notify))
        };
        let step = match elicitation::load_suspended_call(params, peer.context)?.transpose() {
            Ok(answer) => entry.call(arguments, answer, &context, &ask),
            Err(unanswered) => CallStep::Suspended(unanswered),
        };
        match step {
            CallStep::Done(result) => Ok(compat::convert_tool_result(
                peer.version,
                result.json.as_raw(),
            )),
            CallStep::Suspended(question) => {
                elicitation::suspend_call(&question, params, peer.context)
            }
        }
    }

    /// Sends a notification for each catalog change until the request is cancelled (MCP 2026-07-28,
    /// Subscriptions).
    fn handle_subscription(&self, request: &RpcRequest, peer: &Peer) -> Json<'static> {
        let meta = object! {"io.modelcontextprotocol/subscriptionId": request.id};
        let is_subscribed = request
            .params
            .get("notifications")
            .get("toolsListChanged")
            .is_true();
        // A weak reference prevents a subscription from keeping a removed server running.
        let mut previous = Arc::downgrade(&(self.catalog)());

        let accepted = object! {"toolsListChanged": is_subscribed.then_some(true)};
        let params = object! {"_meta": meta, "notifications": accepted};
        (peer.notify)(jsonrpc::build_notification(
            "notifications/subscriptions/acknowledged",
            params,
        ));

        while peer
            .context
            .cancel
            .sleep(SUBSCRIPTION_POLL_INTERVAL)
            .is_ok()
        {
            let current = Arc::downgrade(&(self.catalog)());
            if is_subscribed && !current.ptr_eq(&previous) {
                let params = object! {"_meta": meta};
                (peer.notify)(jsonrpc::build_notification(
                    "notifications/tools/list_changed",
                    params,
                ));
            }
            previous = current;
        }
        object! {"_meta": meta}
    }

    /// Adds `resultType` and the server info, which every modern result requires.
    fn build_modern_result(&self, result: Raw) -> Json<'static> {
        let mut writer = ObjectWriter::with_capacity(result.as_text().len() + 256);
        if result.get("resultType").is_null() {
            writer.write_member("resultType", "complete");
        }
        let mut meta = ObjectWriter::default();
        for (name, value) in result
            .get("_meta")
            .iter_members()
            .filter(|(name, _)| name != SERVER_INFO_KEY)
        {
            meta.write_member(&name, value);
        }
        meta.write_member(
            SERVER_INFO_KEY,
            version::build_implementation_info(self.name),
        );
        writer.write_member("_meta", meta.finish());
        for (name, value) in result.iter_members().filter(|(name, _)| name != "_meta") {
            writer.write_member(&name, value);
        }
        writer.finish()
    }
}

/// Returns the cache fields that modern list results require (MCP 2026-07-28, Caching). The TTL is
/// 0 because the catalog may change at any time.
fn build_cache_hints(version: Version) -> Json<'static> {
    if version.is_modern() {
        object! {"ttlMs": 0, "cacheScope": "private"}
    } else {
        object! {}
    }
}

/// Forwards a tool's progress notification, using the downstream client's progress `token`.
fn relay_progress(params: Raw, token: Raw, notify: &Notifier) {
    let params = redact_secrets(Json::from_value(params));
    let mut params = Object::from_raw(params.as_raw());
    params.set("progressToken", token);
    notify(jsonrpc::build_notification(
        "notifications/progress",
        params,
    ));
}

pub fn build_parse_error(source: impl Display) -> Json<'static> {
    let error = RpcError::new(
        PARSE_ERROR,
        format!("the message is not valid JSON: {source}"),
    );
    jsonrpc::build_error_response(Raw::NULL, &error)
}

pub fn build_invalid_request_error(id: Raw) -> Json<'static> {
    let message = "a request requires a `method`, and an `id` that is a string or a number";
    jsonrpc::build_error_response(id, &RpcError::new(INVALID_REQUEST, message))
}
