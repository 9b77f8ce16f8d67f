//! The requests that the client sends to an MCP server after the handshake.
//!
//! Invariant: this module resends a `tools/call` only if the server requests that, with the input.

use super::connection::{Connection, McpRequest};
use super::dispatcher::{Dispatcher, ServerEvents};
use super::input_round::InputRound;
use super::open_call::{OpenCall, OpenCallEvent};
use crate::codec::json::JsonComplexity;
use crate::codec::json::{Json, Raw};
use crate::codec::jsonrpc::RpcError;
use crate::codec::lines::MAX_MESSAGE_BYTES;
use crate::mcp::headers;
use crate::mcp::headers::{HEADER_MISMATCH, Headers, InvalidHeaderAnnotation};
use crate::mcp::version::Version;
use crate::memory::Reservation;
use crate::memory::threads;
use crate::tool::elicitation::{Answer, CallStep, ElicitationModes};
use crate::tool::result::redact_secrets;
use crate::tool::{CallContext, ContentKind, ToolSpec};
use crate::util::cancel::Cancel;
use crate::util::error::{Error, ErrorKind, Result};
use crate::util::redaction;
use crate::{log, object};
use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const MAX_PAGES: usize = 1000;
const MAX_LISTED_ITEMS: usize = 100_000;
const MAX_INSTRUCTIONS_BYTES: usize = 64 << 10;
const OPEN_STREAM_TIMEOUT: Duration = Duration::from_secs(1);
const MIN_TOOL_LIST_TTL: Duration = Duration::from_secs(5);
const MAX_TOOL_LIST_TTL: Duration = Duration::from_secs(60);
const RESUBSCRIBE_DELAY: Duration = Duration::from_secs(1);

pub struct McpClient {
    connection: Arc<Connection>,
    pub version: Version,
    /// The result of `initialize` or `server/discover`.
    server_info: Json<'static>,
    is_subscription_rejected: AtomicBool,
    tool_list_ttl_milliseconds: AtomicU64,
}

pub enum ClientStep {
    Step(CallStep<Json<'static>>),
    /// A legacy server keeps the call open until the question with these parameters is answered.
    Open(OpenCall, Json<'static>),
}

/// Returns false for a tool that only an MCP App may call, or that requires the tasks extension.
fn is_callable_by_model(definition: Raw) -> bool {
    let visibility = definition.get("_meta").get("ui").get("visibility");
    (!visibility.is_array() || visibility.iter_items().any(|item| item.equals_str("model")))
        && !definition
            .get("execution")
            .get("taskSupport")
            .equals_str("required")
}

impl ClientStep {
    /// For a context without elicitation modes, whose calls are never suspended.
    pub fn into_result(self) -> Result<Json<'static>> {
        match self {
            ClientStep::Step(CallStep::Done(result)) => Ok(result),
            _ => Err(Error::peer(
                "the server asked a question that no user can answer",
            )),
        }
    }
}

impl McpClient {
    pub(super) fn new(
        connection: Connection,
        version: Version,
        server_info: Json<'static>,
    ) -> McpClient {
        McpClient {
            connection: connection.into(),
            version,
            server_info,
            is_subscription_rejected: AtomicBool::new(false),
            tool_list_ttl_milliseconds: AtomicU64::new(0),
        }
    }

    pub fn get_dispatcher(&self) -> &Dispatcher {
        &self.connection.dispatcher
    }

    /// Returns the server's `instructions` for the model, redacted and truncated.
    pub fn get_instructions(&self) -> String {
        let instructions = self
            .server_info
            .as_raw()
            .get("instructions")
            .as_string_or_empty();
        redaction::redact_and_truncate(instructions.trim(), MAX_INSTRUCTIONS_BYTES).into()
    }

    pub fn is_streamable_http(&self) -> bool {
        self.connection.transport.is_streamable_http()
    }

    /// Checks liveness. Any response counts as success. The modern revision has no `ping` method.
    pub fn send_ping(&self, cancel: &Cancel) -> Result<()> {
        let method = if self.version.is_modern() {
            "server/discover"
        } else {
            "ping"
        };
        self.connection
            .send_request(&McpRequest::new(method, Raw::EMPTY_OBJECT), cancel)
            .map(drop)
    }

    pub fn list_content_kinds(&self) -> Vec<ContentKind> {
        let kinds = [
            ("prompts", ContentKind::Prompts),
            ("resources", ContentKind::Resources),
            ("resources", ContentKind::Templates),
        ];
        let declared = kinds
            .into_iter()
            .filter(|(name, _)| !self.get_capability(name).is_null());
        declared.map(|(_, kind)| kind).collect()
    }

    /// Returns how long the latest tool list is valid, or `None` if the server announces changes.
    pub fn get_tool_list_ttl(&self) -> Option<Duration> {
        let has_subscription =
            self.has_tool_change_notifications() && !self.is_subscription_rejected.load(Relaxed);
        let ttl = Duration::from_millis(self.tool_list_ttl_milliseconds.load(Relaxed));
        (self.version.is_modern() && !has_subscription)
            .then(|| ttl.clamp(MIN_TOOL_LIST_TTL, MAX_TOOL_LIST_TTL))
    }

    fn has_tool_change_notifications(&self) -> bool {
        self.get_capability("tools").get("listChanged").is_true()
    }

    pub fn list_tools(&self, cancel: &Cancel) -> Result<Vec<Arc<ToolSpec>>> {
        // Some servers have tools without declaring the capability, so the list is always
        // requested.
        let memory = Reservation::default();
        let definitions = match self.list_all_pages("tools/list", "tools", cancel, &memory) {
            Err(error)
                if error.kind != ErrorKind::LoginRequired
                    && self.get_capability("tools").is_null()
                    && !self.get_dispatcher().is_closed() =>
            {
                Vec::new()
            }
            definitions => definitions?,
        };
        let mut names = HashSet::new();
        let mut tools = Vec::new();
        for definition in &definitions {
            let name = definition.as_raw().get("name").as_string_or_empty();
            if name.is_empty() || !names.insert(name.clone()) {
                log!(
                    Warn,
                    "the tool {name:?} is skipped: its name is empty or a duplicate"
                );
            } else if !is_callable_by_model(definition.as_raw()) {
                log!(
                    Debug,
                    "the tool {name:?} is skipped: it is for apps, or runs only as a task"
                );
            } else if JsonComplexity::from_bytes(definition.as_text().as_bytes())
                .check_limits()
                .is_err()
            {
                log!(
                    Warn,
                    "the tool {name:?} is skipped: its schema exceeds the depth or size limit"
                );
            } else if self
                .build_parameter_headers(definition.as_raw(), Raw::NULL)
                .is_err()
            {
                log!(
                    Warn,
                    "the tool {name:?} is skipped: its x-mcp-header is invalid"
                );
            } else {
                let spec = ToolSpec::from_definition(redact_secrets(definition.clone()).as_raw());
                spec.reserve_memory(cancel)?;
                tools.push(spec);
            }
        }
        Ok(tools)
    }

    /// Starts a call or, with an `answer`, continues one that has returned `CallStep::Suspended`.
    pub fn call_tool(
        &self,
        spec: &ToolSpec,
        arguments: Raw,
        answer: Option<&Answer>,
        context: &CallContext,
    ) -> Result<ClientStep> {
        let params = object! {"name": spec.name, "arguments": arguments};
        let mut request = McpRequest::new("tools/call", params.as_raw());
        request.headers = self
            .build_parameter_headers(spec.definition.as_raw(), arguments)
            .unwrap_or_default();
        request.on_progress = context.on_progress;
        self.send_with_input(request, answer.map(InputRound::from_answer), context)
    }

    /// Continues `call` with the `ElicitResult` `result`.
    pub fn resume_call(
        &self,
        call: OpenCall,
        result: Json<'static>,
        context: &CallContext,
    ) -> Result<ClientStep> {
        call.send_answer(result)?;
        match call.wait_for_event(context).map_err(Error::mark_as_sent)? {
            OpenCallEvent::Question(params) => Ok(ClientStep::Open(call, params)),
            OpenCallEvent::Response(response) => {
                let result = response.map_err(|error| self.convert_error(&error))?;
                Ok(ClientStep::Step(CallStep::Done(result)))
            }
        }
    }

    /// Lists the server's resources and resource templates.
    pub fn list_resources(
        &self,
        cancel: &Cancel,
        memory: &Reservation,
    ) -> Result<Vec<Json<'static>>> {
        let mut resources = self.list_content(ContentKind::Resources, cancel, memory)?;
        resources.extend(
            self.list_content(ContentKind::Templates, cancel, memory)
                .unwrap_or_default(),
        );
        Ok(resources)
    }

    pub fn list_content(
        &self,
        kind: ContentKind,
        cancel: &Cancel,
        memory: &Reservation,
    ) -> Result<Vec<Json<'static>>> {
        self.list_all_pages(kind.get_method(), kind.get_member(), cancel, memory)
    }

    /// Sends a request other than a tool call, during which the server cannot ask questions.
    pub fn request_content(
        &self,
        method: &str,
        params: Raw,
        context: &CallContext,
    ) -> Result<Json<'static>> {
        let context = CallContext {
            elicitation_modes: ElicitationModes::default(),
            ..context.clone()
        };
        self.send_with_input(McpRequest::new(method, params), None, &context)?
            .into_result()
    }

    /// Spawns a thread that receives server events until the connection closes.
    pub fn start_listening(self: &Arc<McpClient>) -> Result<()> {
        let client = self.clone();
        if self.version.is_modern() {
            threads::spawn("mcp-listen", move || client.subscribe_to_tool_changes())?;
        } else if self.connection.transport.is_streamable_http() {
            threads::spawn("mcp-listen", move || {
                client
                    .connection
                    .transport
                    .read_notifications(client.version);
            })?;
            // A change between the first `tools/list` and the opening of the stream would be
            // missed.
            let timeout = self
                .get_dispatcher()
                .cancel
                .with_timeout(OPEN_STREAM_TIMEOUT);
            let has_tried = |events: &ServerEvents| events.has_tried_listening;
            drop(self.get_dispatcher().events.wait_until(&timeout, has_tried));
        }
        Ok(())
    }

    /// Closes the connection, and stops the server if it is a child process.
    pub fn close(&self) {
        self.connection.close();
    }

    /// MCP 2026-07-28, Subscriptions. The request remains pending for the whole subscription.
    fn subscribe_to_tool_changes(&self) {
        if !self.has_tool_change_notifications() {
            return;
        }
        let cancel = &self.get_dispatcher().cancel;
        let params = object! {"notifications": object! {"toolsListChanged": true}};
        let request = McpRequest::new("subscriptions/listen", params.as_raw());
        loop {
            let was_rejected = matches!(self.connection.send_request(&request, cancel), Ok(Err(_)));
            if was_rejected {
                self.is_subscription_rejected.store(true, Relaxed);
                return self.get_dispatcher().mark_tools_changed();
            }
            if cancel.sleep(RESUBSCRIBE_DELAY).is_err() {
                return;
            }
            // The server does not replay changes that occurred between subscriptions.
            self.get_dispatcher().mark_tools_changed();
        }
    }

    /// Collects the items in `member` from every page (MCP 2025-11-25, Pagination).
    fn list_all_pages(
        &self,
        method: &str,
        member: &str,
        cancel: &Cancel,
        memory: &Reservation,
    ) -> Result<Vec<Json<'static>>> {
        let mut request = McpRequest::new(method, Raw::EMPTY_OBJECT);
        let mut items = Vec::new();
        let mut total_bytes = 0;
        for _ in 0..MAX_PAGES {
            let page = self.send_request(&request, cancel)?;
            let [page_items, next_cursor] = page.as_raw().get_fields([member, "nextCursor"]);
            memory.merge_from(request.memory.take());
            if member == "tools" {
                let ttl = page.as_raw().get("ttlMs").as_number().unwrap_or(u64::MAX);
                self.tool_list_ttl_milliseconds.store(ttl, Relaxed);
            }
            items.extend(
                page_items
                    .iter_items()
                    .take(MAX_LISTED_ITEMS + 1)
                    .map(Json::from_value),
            );
            if items.len() > MAX_LISTED_ITEMS {
                return Err(Error::peer(format!(
                    "{method} has more than {MAX_LISTED_ITEMS} items"
                )));
            }
            // An empty string is a valid cursor. Some servers repeat the last cursor indefinitely.
            if next_cursor.is_null() || next_cursor == request.params.get("cursor") {
                return Ok(items);
            }
            total_bytes += page_items.as_text().len();
            if total_bytes > MAX_MESSAGE_BYTES {
                break;
            }
            request.params.set("cursor", next_cursor);
        }
        Err(Error::peer(format!("the pages of {method} do not end")))
    }

    /// Sends `request`, and repeats it with the input that the server requires. `round` is present
    /// if the request has been sent before.
    fn send_with_input(
        &self,
        mut request: McpRequest,
        mut round: Option<InputRound>,
        context: &CallContext,
    ) -> Result<ClientStep> {
        request.elicitation_modes = context.elicitation_modes;
        let mut is_repeated = false;
        loop {
            if let Some(round) = &mut round {
                if let Some(question) = round.find_question(context.elicitation_modes) {
                    return Ok(ClientStep::Step(CallStep::Suspended(question)));
                }
                round.add_responses(&mut request.params)?;
            }
            let mark_error = |error: Error| {
                if is_repeated {
                    error.mark_as_sent()
                } else {
                    error
                }
            };
            let response = if self.version.is_modern() {
                let response = self.connection.send_request(&request, &context.cancel);
                context.memory.merge_from(request.memory.take());
                response.map_err(mark_error)?
            } else {
                let call =
                    OpenCall::start(&self.connection, &request, context).map_err(mark_error)?;
                match call.wait_for_event(context).map_err(mark_error)? {
                    OpenCallEvent::Response(response) => response,
                    OpenCallEvent::Question(params) => return Ok(ClientStep::Open(call, params)),
                }
            };
            let next_round = match response {
                Ok(result) => match self
                    .version
                    .is_modern()
                    .then(|| InputRound::from_result(result.as_raw()))
                    .transpose()?
                    .flatten()
                {
                    Some(next_round) => next_round,
                    None => return Ok(ClientStep::Step(CallStep::Done(result))),
                },
                Err(rpc_error) => {
                    let error = self.convert_error(&rpc_error);
                    InputRound::from_error(&rpc_error, &error.message).ok_or(error)?
                }
            };
            round = Some(next_round.after(round.as_ref())?);
            is_repeated = true;
        }
    }

    fn send_request(&self, request: &McpRequest, cancel: &Cancel) -> Result<Json<'static>> {
        self.connection
            .send_request(request, cancel)?
            .map_err(|error| self.convert_error(&error))
    }

    fn convert_error(&self, error: &RpcError) -> Error {
        // The tool's `x-mcp-header` annotations have probably changed.
        if error.code == HEADER_MISMATCH {
            self.get_dispatcher().mark_tools_changed();
        }
        let mut message = format!("{} (MCP error {})", error.message, error.code);
        if let Some(data) = &error.data {
            let data = data.as_raw().map_strings(redaction::redact_secrets);
            message += &format!(": {}", data.as_raw().as_string_or_json());
        }
        Error::new(ErrorKind::McpFailed, message)
    }

    fn get_capability(&self, name: &str) -> Raw<'_> {
        self.server_info.as_raw().get("capabilities").get(name)
    }

    fn build_parameter_headers(
        &self,
        definition: Raw,
        arguments: Raw,
    ) -> Result<Headers, InvalidHeaderAnnotation> {
        if !self.connection.is_modern_http() {
            return Ok(Headers::new());
        }
        headers::build_parameter_headers(definition.get("inputSchema"), arguments)
    }
}
