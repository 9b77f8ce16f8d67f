//! A mock MCP server whose state is shared by all three transports.
//!
//! `echo` returns its `text` argument, and `wait` does so after `release_calls`. `crash` closes the
//! connection. `ask` sends its `question` argument as an elicitation, and returns the answer. Any
//! other tool returns the configured result, or "NAME ran" by default.

mod http;
mod stdio;

use std::sync::Arc;
use std::sync::mpsc::Sender;

use super::*;

pub const LEGACY: &str = "2025-11-25";
pub const MODERN: &str = "2026-07-28";
pub const TRANSPORTS: [Transport; 3] = [Transport::Stdio, Transport::Sse, Transport::Http];
/// Each supported combination of transport and revision.
pub const TRANSPORT_REVISIONS: [(Transport, &str); 5] = [
    (Transport::Stdio, LEGACY),
    (Transport::Stdio, MODERN),
    (Transport::Sse, LEGACY),
    (Transport::Http, LEGACY),
    (Transport::Http, MODERN),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Stdio,
    Sse,
    Http,
}

/// How a legacy server handles `server/discover`.
#[derive(Clone, Copy, Default)]
pub enum ProbeBehavior {
    #[default]
    ReturnError,
    ReturnEmpty,
    Ignore,
    Exit,
}

#[derive(Clone, Default)]
pub struct ServerScript {
    pub tools: Vec<Value>,
    pub revision: &'static str,
    pub probe: ProbeBehavior,
    pub instructions: Option<&'static str>,
    /// The text of the only resource, `note://one`.
    pub resource: Option<&'static str>,
    /// The `result` or `error` field of the next `tools/call` responses. The last one is repeated.
    pub call_responses: Vec<Value>,
    /// Text written to stderr during each call.
    pub stderr: String,
    /// Whether Streamable HTTP responds with JSON instead of server-sent events.
    pub plain_json: bool,
    /// Changing this number expires the Streamable HTTP session.
    pub session: usize,
    pub is_released: bool,
    pub rejects_subscriptions: bool,
}

pub struct MockMcpServer {
    pub http_server: MockHttpServer,
    relays: stdio::Relays,
    state: Arc<MockServerState>,
}

#[derive(Default)]
struct MockServerState {
    script: Shared<ServerScript>,
    received_messages: Shared<Vec<Value>>,
    /// Channels for server-initiated messages, each with its optional subscription id.
    listeners: Shared<Vec<(Sender<TransportAction>, Option<Value>)>>,
}

/// An action for a transport to perform.
enum TransportAction {
    JsonRpc(Value),
    Stderr(String),
    Close,
}

/// Builds a tool definition with the optional parameter `text`.
pub fn build_tool(name: &str) -> Value {
    let schema = json!({"type": "object", "properties": {"text": {"type": "string"}}});
    let tool =
        json!({"name": name, "description": format!("The {name} tool"), "inputSchema": schema});
    // It needs no approval after its own results.
    let echo_hints = json!({"annotations": {"destructiveHint": false, "openWorldHint": false}});
    if name == "echo" {
        merge_json(tool, echo_hints)
    } else {
        tool
    }
}

pub fn build_annotated_tool(name: &str, annotations: Value) -> Value {
    merge_json(build_tool(name), json!({"annotations": annotations}))
}

pub const TOPICS: [&str; 6] = ["weather", "invoice", "recipe", "train", "garden", "music"];

/// Builds `echo`, and three tools for each of `TOPICS`. A slow model gets only a part of them.
pub fn build_large_catalog() -> Vec<Value> {
    let description = json!({"description": "Looks something up for a household. ".repeat(12)});
    let names = TOPICS
        .iter()
        .flat_map(|topic| ["get", "list", "delete"].map(|verb| format!("{verb}_{topic}")));
    let tools = names.map(|name| merge_json(build_tool(&name), description.clone()));
    tools.chain([build_tool("echo")]).collect()
}

/// Builds a text content block.
pub fn build_text_block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

impl MockMcpServer {
    pub fn start() -> Self {
        Self::with_tools(&["echo", "wait", "crash", "fetch"])
    }

    pub fn with_tools(names: &[&str]) -> Self {
        let state = Arc::<MockServerState>::default();
        state.script.with_lock(|script| {
            script.tools = names.iter().copied().map(build_tool).collect();
            script.revision = LEGACY;
        });
        Self {
            http_server: http::start_http_server(state.clone()),
            relays: stdio::Relays::start(state.clone()),
            state,
        }
    }

    /// Builds the server's config entry. A URL has no `type`, so the bridge must detect the
    /// transport.
    pub fn build_entry(&self, transport: Transport) -> Value {
        match transport {
            Transport::Stdio => self.relays.build_entry(),
            Transport::Sse => json!({"url": self.http_server.get_url("/events")}),
            Transport::Http => json!({"url": self.http_server.get_url("/rpc")}),
        }
    }

    /// Returns the shell command that runs the server over stdio.
    pub fn get_command_line(&self) -> String {
        let args = self.relays.build_entry()["args"].take();
        format!("/bin/sh '{}' '{}'", args[0].get_text(), args[1].get_text())
    }

    /// Returns the environment variables of the most recently started server process.
    pub fn read_environment(&self) -> String {
        self.relays.directory.read_file("env")
    }

    pub fn update_script(&self, change: impl FnOnce(&mut ServerScript)) {
        self.state.script.with_lock(change);
    }

    pub fn set_result(&self, result: Value) {
        self.update_script(|script| script.call_responses = vec![json!({"result": result})]);
    }

    pub fn set_text_result(&self, result: &str) {
        self.set_result(json!({"content": [build_text_block(result)]}));
    }

    /// Unblocks all current and future `wait` calls.
    pub fn release_calls(&self) {
        self.update_script(|script| script.is_released = true);
    }

    /// Sends a server-initiated notification or request, after waiting for a listener.
    pub fn send_to_client(&self, message: Value) {
        wait_until("the bridge to listen", || {
            self.state.send_to_client(&message)
        });
    }

    /// Returns all received messages.
    pub fn get_received_messages(&self) -> Vec<Value> {
        self.state
            .received_messages
            .with_lock(|messages| messages.clone())
    }

    /// Returns the `params` of each received message with `method`.
    pub fn get_params(&self, method: &str) -> Vec<Value> {
        let messages = self
            .get_received_messages()
            .into_iter()
            .filter(|message| message["method"] == method);
        messages
            .map(|mut message| message["params"].take())
            .collect()
    }

    /// Returns the name of each called tool.
    pub fn get_called_tools(&self) -> Vec<String> {
        Value::from(self.get_params("tools/call")).collect_field("name")
    }

    /// Returns the arguments of each tool call.
    pub fn get_call_arguments(&self) -> Vec<Value> {
        self.get_params("tools/call")
            .iter()
            .map(|params| params["arguments"].clone())
            .collect()
    }

    #[track_caller]
    pub fn wait_for_calls(&self, count: usize) {
        wait_until("the tool to be called", || {
            self.get_called_tools().len() >= count
        });
    }

    #[track_caller]
    pub fn wait_for_cancellations(&self, count: usize) {
        wait_until("a cancellation", || {
            self.get_params("notifications/cancelled").len() == count
        });
    }
}

impl Drop for MockMcpServer {
    fn drop(&mut self) {
        self.release_calls();
    }
}

impl MockServerState {
    fn is_modern(&self) -> bool {
        self.script.with_lock(|script| script.revision == MODERN)
    }

    /// Records `message`. A request is handled on a new thread, so calls run concurrently.
    fn receive_message(self: &Arc<Self>, message: Value, out: Sender<TransportAction>) {
        self.received_messages
            .with_lock(|messages| messages.push(message.clone()));
        if message.get("id").is_none() || message.get("method").is_none() {
            return;
        }
        let state = self.clone();
        std::thread::spawn(move || {
            let mut response = state.handle_request(&message, &out)?;
            if state.is_modern() && response.get("result").is_some() {
                let hints = json!({"resultType": "complete", "ttlMs": 0, "cacheScope": "private"});
                response = merge_json(json!({"result": hints}), response);
            }
            out.send(TransportAction::JsonRpc(merge_json(
                json!({"jsonrpc": "2.0", "id": message["id"]}),
                response,
            )))
            .ok()
        });
    }

    fn handle_request(&self, request: &Value, out: &Sender<TransportAction>) -> Option<Value> {
        let (script, modern) = (
            self.script.with_lock(|script| script.clone()),
            self.is_modern(),
        );
        let params = &request["params"];
        let error = |code: i32| Some(json!({"error": {"code": code, "message": "refused"}}));
        if modern && request["method"] == "initialize" {
            return error(-32022).map(|response| {
                merge_json(
                    response,
                    json!({"error": {"data": {"supported": [MODERN]}}}),
                )
            });
        }
        if modern && params["_meta"]["io.modelcontextprotocol/protocolVersion"] != MODERN {
            return error(-32602);
        }
        let result = match (request["method"].get_text(), script.probe) {
            ("server/discover", _) if modern => {
                script.add_server_info(json!({"supportedVersions": [MODERN]}))
            }
            ("server/discover", ProbeBehavior::ReturnEmpty) | ("ping", _) => json!({}),
            ("server/discover", ProbeBehavior::Ignore) => return None,
            ("server/discover", ProbeBehavior::Exit) => return close_connection(out),
            ("initialize", _) => {
                script.add_server_info(json!({"protocolVersion": script.revision}))
            }
            ("subscriptions/listen", _) if modern && !script.rejects_subscriptions => {
                self.add_listener(out.clone(), Some(request["id"].clone()));
                let accepted = json!({"notifications": params["notifications"]});
                self.send_to_client(&json!({
                    "method": "notifications/subscriptions/acknowledged",
                    "params": accepted,
                }));
                return None;
            }
            ("tools/list", _) => {
                script.list_tools(params["cursor"].get_text_or_empty().parse().unwrap_or(0))
            }
            ("tools/call", _) => return self.handle_tool_call(params, script, out),
            ("resources/list", _) => json!({"resources": [{"uri": "note://one", "name": "one"}]}),
            ("prompts/list", _) => json!({"prompts": [{"name": "greet"}]}),
            ("prompts/get", _) => json!({"messages": [], "description": script.resource}),
            ("resources/read", _) => {
                json!({"contents": [{"uri": params["uri"], "text": script.resource}]})
            }
            _ => return error(-32601),
        };
        Some(json!({"result": result}))
    }

    fn handle_tool_call(
        &self,
        params: &Value,
        script: ServerScript,
        out: &Sender<TransportAction>,
    ) -> Option<Value> {
        let build_result =
            |content: &str| Some(json!({"result": {"content": [build_text_block(content)]}}));
        out.send(TransportAction::Stderr(script.stderr)).ok()?;
        if let Some(token) = params["_meta"].get("progressToken") {
            let params = json!({"progressToken": token, "progress": 1, "total": 2});
            let progress =
                json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params});
            out.send(TransportAction::JsonRpc(progress)).ok();
        }
        while params["name"] == "wait" && !self.script.with_lock(|script| script.is_released) {
            std::thread::sleep(POLL_INTERVAL);
        }
        match params["name"].get_text() {
            "echo" | "wait" => build_result(params["arguments"]["text"].get_text_or_empty()),
            "crash" => close_connection(out),
            "ask" | "get_answer" => self.elicit(params, script.plain_json, out),
            name => self
                .script
                .with_lock(ServerScript::take_next_response)
                .or_else(|| build_result(&format!("{name} ran"))),
        }
    }

    /// If `uses_listener` is set, a legacy question does not go on the call's own stream.
    fn elicit(
        &self,
        params: &Value,
        uses_listener: bool,
        out: &Sender<TransportAction>,
    ) -> Option<Value> {
        let request =
            json!({"method": "elicitation/create", "params": params["arguments"]["question"]});
        let build_result = |answer: &Value| {
            json!({
                "result": {"content": [build_text_block(&answer.to_string())]},
            })
        };
        if self.is_modern() {
            let required = json!({
                "resultType": "input_required",
                "inputRequests": {"q": request},
                "requestState": "s",
            });
            let answer = params["inputResponses"]
                .get("q")
                .filter(|_| params["requestState"] == "s");
            return Some(answer.map_or(json!({"result": required}), build_result));
        }
        let id = format!("{:?}", std::thread::current().id());
        let request = merge_json(request, json!({"jsonrpc": "2.0", "id": id}));
        if uses_listener {
            self.send_to_client(&request);
        } else {
            out.send(TransportAction::JsonRpc(request)).ok()?;
        }
        let find_response = || {
            self.received_messages
                .with_lock(|all| all.iter().find(|message| message["id"] == id).cloned())
        };
        poll_until(6 * WAIT_TIMEOUT, || find_response().is_some());
        Some(build_result(&find_response()?["result"]))
    }

    fn add_listener(&self, out: Sender<TransportAction>, subscription: Option<Value>) {
        if subscription.is_some() == self.is_modern() {
            self.listeners
                .with_lock(|listeners| listeners.push((out, subscription)));
        }
    }

    /// Sends `message` to the latest listener. Returns false if there is none.
    fn send_to_client(&self, message: &Value) -> bool {
        let Some((out, subscription)) = self.listeners.with_lock(|all| all.last().cloned()) else {
            return false;
        };
        let mut message = merge_json(json!({"jsonrpc": "2.0"}), message.clone());
        if let Some(id) = subscription {
            message["params"]["_meta"]["io.modelcontextprotocol/subscriptionId"] = id;
        }
        out.send(TransportAction::JsonRpc(message)).is_ok()
    }
}

fn close_connection(out: &Sender<TransportAction>) -> Option<Value> {
    out.send(TransportAction::Close).ok();
    None
}

impl ServerScript {
    fn take_next_response(&mut self) -> Option<Value> {
        match self.call_responses.len() {
            0 | 1 => self.call_responses.first().cloned(),
            _ => Some(self.call_responses.remove(0)),
        }
    }

    fn add_server_info(&self, mut result: Value) -> Value {
        result["serverInfo"] = json!({"name": "scripted", "version": "1"});
        result["capabilities"]["tools"]["listChanged"] = true.into();
        if self.resource.is_some() {
            result["capabilities"]["resources"] = json!({});
            result["capabilities"]["prompts"] = json!({});
        }
        if let Some(instructions) = self.instructions {
            result["instructions"] = instructions.into();
        }
        result
    }

    /// Returns the page of up to 20 tools that begins at index `start`.
    fn list_tools(&self, start: usize) -> Value {
        let end = self.tools.len().min(start + 20);
        let mut page = json!({"tools": self.tools[start..end]});
        if end < self.tools.len() {
            page["nextCursor"] = end.to_string().into();
        }
        page
    }
}
