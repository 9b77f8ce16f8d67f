//! The available tools, under the names that are exposed to models and clients.
//!
//! Invariant: a catalog is immutable. When a server's tools change, the bridge builds a new
//! catalog, and each in-flight request retains the catalog that it started with.

use super::content::ContentSource;
use super::elicitation::{Answer, CallStep, Elicitation};
use super::interface::{CallContext, Tool};
use super::policy::Policy;
use super::result;
use super::result::{build_error_result, redact_secrets};
use super::selection::ranking::ToolIndex;
use super::spec::ToolSpec;
use super::{redaction_guard, schema};
use crate::codec::json::{Json, ObjectWriter, Raw};
use crate::log;
use crate::protocol::chat_completions::build_tool_definition;
use crate::telemetry::activity::{ExcludedTools, MAX_TEXT_BYTES};
use crate::telemetry::metrics;
use crate::types::context::RequestContext;
use crate::util::clock::Instant;
use crate::util::error::{Error, ErrorKind, Result};
use crate::util::ids::{Digest, compute_sha256};
use crate::util::text::split_words;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

const MAX_QUESTIONS: usize = 100;

#[derive(Default)]
pub struct Catalog {
    /// The order is stable, to preserve prompt cache hits.
    pub entries: Vec<Arc<CatalogEntry>>,
    /// The built-in tools for reading server resources. They are exposed only to models.
    pub helpers: Vec<Arc<CatalogEntry>>,
    /// The servers whose prompts and resources the caller may read.
    pub content_sources: Vec<Arc<dyn ContentSource>>,
    /// The servers' instructions for the model.
    pub instructions: String,
    /// The tools that are excluded from the catalog, with the reasons.
    pub excluded: Vec<ExcludedTools>,
    /// The permitted servers whose tools are not known now, because they are not running.
    pub unavailable_servers: Vec<String>,
    index_by_name: HashMap<String, usize>,
    /// Built lazily, since most deployments have too few tools to require search.
    index: OnceLock<ToolIndex>,
}

impl Catalog {
    pub fn new(
        entries: Vec<Arc<CatalogEntry>>,
        helpers: Vec<Arc<CatalogEntry>>,
        instructions: String,
        excluded: Vec<ExcludedTools>,
    ) -> Catalog {
        let names = entries.iter().map(|entry| entry.name.clone());
        Catalog {
            index_by_name: names.zip(0..).collect(),
            index: OnceLock::new(),
            unavailable_servers: Vec::new(),
            content_sources: Vec::new(),
            entries,
            helpers,
            instructions,
            excluded,
        }
    }

    /// Creates an empty catalog that records the tools of `other` as excluded for `reason`.
    pub fn empty(reason: &str, other: &Catalog) -> Catalog {
        Catalog {
            excluded: vec![ExcludedTools::from_count(reason, other.entries.len())],
            ..Catalog::default()
        }
    }

    /// Returns true if the config permits the tool `tool_name` of `server`, or else, if `server` is
    /// `None`, that helper tool.
    pub fn permits_tool(&self, server: Option<&str>, tool_name: &str) -> bool {
        let mut entries = self.entries.iter().chain(&self.helpers);
        entries.any(|entry| entry.server.as_deref() == server && entry.spec.name == tool_name)
            || self
                .unavailable_servers
                .iter()
                .any(|key| server.is_none_or(|server| server == key))
    }

    /// Returns a copy with only the tools that are permitted for a read-only client.
    pub fn to_read_only(&self) -> Catalog {
        let is_permitted = |entry: &Arc<CatalogEntry>| entry.policy.to_read_only().is_permitted();
        let (entries, denied): (_, Vec<_>) = self.entries.iter().cloned().partition(is_permitted);
        let names: Vec<_> = denied.iter().map(|entry| entry.name.as_str()).collect();
        let mut excluded = self.excluded.clone();
        excluded.push(ExcludedTools::new(
            "the client is in a read-only mode",
            &names,
        ));
        Catalog::new(
            entries,
            self.helpers.clone(),
            self.instructions.clone(),
            excluded,
        )
    }

    pub fn index(&self) -> &ToolIndex {
        self.index.get_or_init(|| {
            let tools = self
                .entries
                .iter()
                .map(|entry| (entry.server.as_deref().unwrap_or(""), &*entry.spec));
            ToolIndex::new(&Vec::from_iter(tools))
        })
    }

    pub fn find_entry(&self, name: &str) -> Option<&Arc<CatalogEntry>> {
        self.find_index(name).map(|index| &self.entries[index])
    }

    pub fn find_index(&self, name: &str) -> Option<usize> {
        self.index_by_name.get(name).copied()
    }
}

#[derive(Clone)]
pub struct CatalogEntry {
    /// Unique in the catalog, and valid for every provider. See [`names`](super::names).
    pub name: String,
    /// The key of the server that provides the tool. `None` for a built-in helper tool.
    pub server: Option<String>,
    pub spec: Arc<ToolSpec>,
    /// The policy may differ between catalogs.
    pub policy: Policy,
    /// The definition for a model request, serialized once per provider format.
    definition: Arc<Json<'static>>,
    pub(super) ollama_definition: Arc<Json<'static>>,
    digest: OnceLock<Digest>,
    definition_digest: OnceLock<Digest>,
    tool: Arc<dyn Tool>,
}

/// The outcome of a call. Errors are converted to results that the model or the host can read.
pub struct CallResult {
    /// An MCP `CallToolResult`.
    pub json: Json<'static>,
    pub failed: bool,
    /// True if the tool returned no result, and `json` is an error generated by the bridge.
    pub is_bridge_error: bool,
    /// True if the call failed in a way that leaves its effect unknown.
    pub may_have_run: bool,
    pub duration: Duration,
}

impl CatalogEntry {
    pub fn new(
        name: String,
        server: Option<&str>,
        spec: Arc<ToolSpec>,
        tool: Arc<dyn Tool>,
    ) -> Arc<CatalogEntry> {
        Arc::new(CatalogEntry {
            definition: build_tool_definition(&name, &spec.description, spec.schema.as_raw())
                .into(),
            ollama_definition: build_tool_definition(
                &name,
                &spec.description,
                spec.ollama_schema.as_raw(),
            )
            .into(),
            policy: Policy::new(spec.annotations),
            digest: OnceLock::new(),
            definition_digest: OnceLock::new(),
            name,
            server: server.map(String::from),
            spec,
            tool,
        })
    }

    /// Creates an entry for a built-in helper tool, such as `bridge_read_result`.
    pub fn new_helper(spec: Arc<ToolSpec>, tool: Arc<dyn Tool>) -> Arc<CatalogEntry> {
        CatalogEntry::new(spec.name.clone(), None, spec, tool)
    }

    /// Creates a helper tool that reads only data that the bridge has sent, or could send, to the
    /// model.
    pub fn new_internal_helper(spec: Arc<ToolSpec>, tool: Arc<dyn Tool>) -> Arc<CatalogEntry> {
        let entry = CatalogEntry::new_helper(spec, tool);
        entry.with_policy(entry.policy.to_internal())
    }

    pub fn with_policy(self: &Arc<CatalogEntry>, policy: Policy) -> Arc<CatalogEntry> {
        if policy == self.policy {
            return self.clone();
        }
        Arc::new(CatalogEntry {
            policy,
            ..CatalogEntry::clone(self)
        })
    }

    /// Returns a text description of the tool, as input for an embedding model.
    pub fn build_summary(&self) -> String {
        let [server, name] = [self.server.as_deref().unwrap_or(""), &self.spec.name]
            .map(|name| split_words(name).join(" "));
        format!("{name} ({server}): {}", self.spec.description)
    }

    /// Returns the SHA-256 of `build_summary()`.
    pub fn digest(&self) -> Digest {
        *self
            .digest
            .get_or_init(|| compute_sha256(self.build_summary().as_bytes()))
    }

    /// Returns the definition in the chat completions format.
    pub fn get_definition(&self) -> Raw<'_> {
        self.definition.as_raw()
    }

    /// Returns the shortest complete definition, for the text of a message.
    pub fn get_compact_definition(&self) -> Raw<'_> {
        self.ollama_definition.as_raw()
    }

    pub fn get_definition_digest(&self) -> Digest {
        let compute = || compute_sha256(self.definition.as_text().as_bytes());
        *self.definition_digest.get_or_init(compute)
    }

    pub fn is_from(&self, server: &str) -> bool {
        self.server.as_deref() == Some(server)
    }

    /// Builds the MCP definition that the bridge publishes, using the tool's catalog name.
    pub fn build_mcp_definition(&self) -> Json<'static> {
        let mut definition = ObjectWriter::default();
        definition.write_member("name", &self.name);
        let original = self.spec.definition.as_raw();
        for (name, value) in original.iter_members() {
            // `execution` declares support for tasks (MCP 2025-11-25, Tasks), which the bridge does
            // not relay.
            if !matches!(&*name, "name" | "inputSchema" | "execution") {
                definition.write_member(&name, value);
            }
        }
        definition.write_member(
            "inputSchema",
            schema::to_republished(original.get("inputSchema")),
        );
        definition.finish()
    }

    /// Executes the tool, redacts secrets in its result, and records the call in the log and the
    /// metrics. Every tool call uses this method.
    ///
    /// `answer` continues a suspended call. `ask` receives each of the server's questions, and
    /// returns an `ElicitResult`, or `None` to suspend the call.
    pub fn call(
        &self,
        arguments: Raw,
        answer: Option<Answer>,
        context: &CallContext,
        ask: &dyn Fn(&Elicitation) -> Option<Json<'static>>,
    ) -> CallStep<CallResult> {
        let request_id = &context.request.id;
        let name = &self.name;
        log!(
            Debug,
            "[{request_id}] tool {name} arguments: {}",
            arguments.as_text()
        );

        let RequestContext { record, caller, .. } = context.request;
        let call_index = record.begin_call(name, self.server.as_deref(), arguments.as_text());
        let started = Instant::now();
        let result = match self.execute_tool(arguments, answer, context, ask) {
            Ok(CallStep::Suspended(elicitation)) => {
                log!(
                    Info,
                    "[{request_id}] tool {name}: waiting for the user's answer, key {}",
                    caller.key_name
                );
                let reason = "The server has asked the user a question.";
                record.end_call(call_index, "waiting", (reason, reason.len()), None);
                return CallStep::Suspended(elicitation);
            }
            Ok(CallStep::Done(json)) => Ok(redact_secrets(json)),
            Err(error) => Err(error),
        };
        let duration = started.elapsed();

        let outcome = classify_outcome(&result);
        let is_bridge_error = result
            .as_ref()
            .is_err_and(|error| error.kind != ErrorKind::McpFailed);
        let may_have_run = result.as_ref().is_err_and(|error| {
            error.is_cancellation()
                || matches!(
                    error.kind,
                    ErrorKind::TimedOut | ErrorKind::PeerFailed | ErrorKind::MessageTooLong
                )
        });
        let json = result.unwrap_or_else(|error| build_error_result(&error.to_string()));
        log!(
            Info,
            "[{request_id}] tool {name}: {outcome} in {} ms, key {}",
            duration.as_millis(),
            caller.key_name
        );
        log!(
            Debug,
            "[{request_id}] tool {name} result: {}",
            json.as_text()
        );
        metrics::record_tool_call(&caller.key_label, name, outcome, duration);
        let (prefix, bytes) = result::get_text_prefix(json.as_raw(), MAX_TEXT_BYTES);
        record.end_call(
            call_index,
            outcome,
            (&prefix, bytes),
            Some(duration.as_millis() as u64),
        );
        CallStep::Done(CallResult {
            json,
            failed: outcome != "ok",
            is_bridge_error,
            may_have_run,
            duration,
        })
    }

    fn execute_tool(
        &self,
        arguments: Raw,
        mut answer: Option<Answer>,
        context: &CallContext,
        ask: &dyn Fn(&Elicitation) -> Option<Json<'static>>,
    ) -> Result<CallStep<Json<'static>>> {
        redaction_guard::check_arguments(arguments.as_text(), context.argument_source)?;
        for _ in 0..MAX_QUESTIONS {
            context.cancel.check()?;
            if let Some(authorization) = &context.request.authorization {
                authorization.authorize_call(self.server.as_deref(), &self.spec.name)?;
            }
            let mut elicitation =
                match self
                    .tool
                    .advance_call(arguments, answer.as_ref(), context)?
                {
                    CallStep::Suspended(elicitation) => elicitation,
                    done @ CallStep::Done(_) => return Ok(done),
                };
            elicitation.params = redact_secrets(elicitation.params);
            match ask(&elicitation) {
                Some(result) => answer = Some(elicitation.with_result(result)),
                None => return Ok(CallStep::Suspended(elicitation)),
            }
        }
        Err(Error::peer(format!(
            "the server asked more than {MAX_QUESTIONS} questions in one call"
        )))
    }
}

/// Returns the label of a call's outcome in the log, the metrics and the activity record.
fn classify_outcome(result: &Result<Json>) -> &'static str {
    match result {
        Ok(result) if result.as_raw().get("isError").is_true() => "error",
        Ok(_) => "ok",
        Err(error) => match error.kind {
            ErrorKind::TimedOut | ErrorKind::DownloadTimedOut => "timeout",
            _ if error.is_cancellation() => "cancelled",
            _ => "error",
        },
    }
}
