//! Serves the prompts and resources of a catalog's servers as those of one server.
//!
//! Lists are requested from the servers each time, since a `perUser` server has one for each user.

use crate::codec::json::{Json, Object, Raw};
use crate::codec::jsonrpc::{INTERNAL_ERROR, INVALID_PARAMS, RpcError, RpcResult};
use crate::mcp::version::Version;
use crate::tool::result::redact_secrets;
use crate::tool::{CallContext, ContentKind, ContentSource};
use crate::util::error::{Error, ErrorKind};
use crate::{log, object};
use std::cmp::Reverse;
use std::sync::Arc;

/// The code of the legacy revisions for an unknown resource.
const RESOURCE_NOT_FOUND: i64 = -32002;

type Source = Arc<dyn ContentSource>;

pub struct ContentRouter<'a> {
    pub sources: &'a [Source],
    pub context: &'a CallContext<'a>,
}

/// A prompt, a resource or a template, as its server defines it.
struct Item<'a> {
    source: &'a Source,
    definition: Json<'static>,
}

impl<'a> ContentRouter<'a> {
    fn iter_sources(&self, kind: ContentKind) -> impl Iterator<Item = &'a Source> {
        self.sources
            .iter()
            .filter(move |source| source.has_kind(kind))
    }

    /// Omits the items of a server that fails, so that it does not hide those of the others.
    fn list_items(&self, kind: ContentKind) -> Vec<Item<'a>> {
        let mut items = Vec::new();
        for source in self.iter_sources(kind) {
            match source.list_content(kind, self.context) {
                Ok(definitions) => {
                    items.extend(
                        definitions
                            .into_iter()
                            .map(|definition| Item { source, definition }),
                    );
                }
                Err(error) => {
                    let note = format!(
                        "{} failed on {}: {error}",
                        kind.get_method(),
                        source.get_key()
                    );
                    log!(Debug, "[{}] {note}", self.context.request.id);
                    self.context.request.record.add_note(note);
                }
            }
        }
        items
    }

    /// Returns true if prompts have their server's key as a prefix. That depends only on what the
    /// servers declare, so a failing server does not change a name.
    fn uses_prefixes(&self) -> bool {
        self.iter_sources(ContentKind::Prompts).count() > 1
    }

    pub fn build_list(&self, kind: ContentKind) -> Json<'static> {
        let items = self.list_items(kind);
        let definitions = items.iter().map(|Item { source, definition }| {
            let mut object = Object::from_raw(definition.as_raw());
            if kind == ContentKind::Prompts && self.uses_prefixes() {
                let name = definition.as_raw().get("name").as_string_or_empty();
                object.set("name", format!("{}__{name}", source.get_key()));
            }
            object
        });
        let mut result = Object::default();
        result.set(kind.get_member(), Json::from_items(definitions));
        redact_secrets(Json::from_value(result))
    }

    /// Returns the server of the prompt `name`, and the prompt's name there.
    fn find_prompt(&self, name: Raw) -> Result<(&'a Source, String), RpcError> {
        let name = name.as_string_or_empty();
        let prompt = self.iter_sources(ContentKind::Prompts).find_map(|source| {
            let suffix = name
                .strip_prefix(source.get_key())
                .and_then(|rest| rest.strip_prefix("__"));
            Some((
                source,
                suffix.or((!self.uses_prefixes()).then_some(&name))?.into(),
            ))
        });
        prompt.ok_or_else(|| {
            RpcError::new(INVALID_PARAMS, format!("there is no prompt named {name:?}"))
        })
    }

    /// Returns the servers that list a URI or a template with the scheme of `uri`, the closest
    /// match first. A tool's result may link to a resource that is not listed.
    fn find_resource_sources(&self, uri: &str) -> Vec<&'a Source> {
        let mut sources = Vec::from_iter(self.iter_sources(ContentKind::Resources));
        if sources.len() > 1 {
            let mut items = self.list_items(ContentKind::Resources);
            items.extend(self.list_items(ContentKind::Templates));
            let measure_match = |source: &Source| {
                let lengths = items
                    .iter()
                    .filter(|item| Arc::ptr_eq(item.source, source))
                    .map(|item| {
                        let [listed, template] =
                            item.definition.as_raw().get_fields(["uri", "uriTemplate"]);
                        let listed = listed.or(template).as_string_or_empty();
                        listed
                            .bytes()
                            .zip(uri.bytes())
                            .take_while(|(a, b)| a == b)
                            .count()
                            + usize::from(listed == uri)
                    });
                lengths.max().unwrap_or(0)
            };
            sources.retain(|source| measure_match(source) > uri.find(':').unwrap_or(0));
            sources.sort_by_cached_key(|source| Reverse(measure_match(source)));
        }
        sources
    }

    pub fn get_prompt(&self, params: Raw) -> RpcResult {
        let (source, name) = self.find_prompt(params.get("name"))?;
        let params = object! {"name": name, "arguments": params.get("arguments").as_non_null()};
        let result = self.send_request(source, "prompts/get", &params)?;
        let [description, messages] = result.as_raw().get_fields(["description", "messages"]);
        Ok(object! {"description": description.as_non_null(), "messages": messages})
    }

    pub fn read_resource(&self, params: Raw, version: Version) -> RpcResult {
        let uri = params.get("uri").as_string_or_empty();
        let mut last_error = RpcError::new(INVALID_PARAMS, "no server has this resource");
        for source in self.find_resource_sources(&uri) {
            match self.send_request(source, "resources/read", &object! {"uri": &*uri}) {
                Ok(result) => return Ok(object! {"contents": result.as_raw().get("contents")}),
                Err(error) => last_error = error,
            }
        }
        if last_error.code == INVALID_PARAMS && !version.is_modern() {
            last_error.code = RESOURCE_NOT_FOUND;
        }
        last_error.data = Some(object! {"uri": &*uri});
        Err(last_error)
    }

    /// Completes an argument of a prompt or a template. Many servers do not support that.
    pub fn complete_argument(&self, params: Raw) -> RpcResult {
        let [reference, argument, context] = params.get_fields(["ref", "argument", "context"]);
        let mut reference = Object::from_raw(reference);
        let source = if let Some(uri) = reference.get("uri").as_string() {
            self.find_resource_sources(&uri).first().copied()
        } else {
            let (source, name) = self.find_prompt(reference.get("name"))?;
            reference.set("name", name);
            Some(source)
        };
        let params =
            object! {"ref": reference, "argument": argument, "context": context.as_non_null()};
        let result = source.and_then(|source| {
            self.send_request(source, "completion/complete", &params)
                .ok()
        });
        let completion = result
            .as_ref()
            .map_or(Raw::NULL, |result| result.as_raw().get("completion"));
        Ok(object! {"completion": completion.or(object! {"values": Raw::EMPTY_ARRAY}.as_raw())})
    }

    fn send_request(&self, source: &Source, method: &str, params: &Json) -> RpcResult {
        self.context
            .request
            .record
            .add_note(format!("{method} on {}", source.get_key()));
        let to_rpc_error = |error: Error| {
            let code = if error.kind == ErrorKind::McpFailed {
                INVALID_PARAMS
            } else {
                INTERNAL_ERROR
            };
            RpcError::new(code, error.to_string())
        };
        let result = source.request_content(method, params.as_raw(), self.context);
        result.map(redact_secrets).map_err(to_rpc_error)
    }
}
