//! A tool's definition, as supplied by its provider.

use super::annotations::ToolAnnotations;
use super::schema;
use crate::codec::json::{Json, Raw};
use crate::memory::Reservation;
use crate::object;
use crate::util::cancel::Cancel;
use crate::util::error::Result;
use crate::util::ids::compute_short_hash;
use crate::util::text::split_words;
use serde_json::Value;
use std::sync::{Arc, OnceLock};

/// The schema is rewritten once at construction, not per request.
pub struct ToolSpec {
    /// The provider's name for the tool, which may collide with a tool of another provider.
    pub name: String,
    pub description: String,
    pub annotations: ToolAnnotations,
    /// The unmodified MCP definition.
    pub definition: Json<'static>,
    /// The input schema, in the subset that every provider accepts.
    pub schema: Json<'static>,
    /// `schema` with only the keywords that Ollama forwards to the model.
    pub ollama_schema: Json<'static>,

    digest: OnceLock<String>,
    memory: Reservation,
}

impl ToolSpec {
    /// Parses an MCP `Tool` (MCP 2025-11-25, Tools, "Data Types").
    pub fn from_definition(definition: Raw) -> Arc<ToolSpec> {
        let [name, title, description, input_schema] =
            definition.get_fields(["name", "title", "description", "inputSchema"]);

        Arc::new(ToolSpec {
            name: name.as_string_or_empty().into(),
            annotations: ToolAnnotations::from_definition(definition),
            description: description.or(title).as_string_or_empty().into(),
            definition: Json::from_value(definition),
            schema: schema::to_portable(input_schema, schema::MAX_INLINED_BYTES),
            ollama_schema: schema::to_ollama(input_schema, schema::MAX_INLINED_BYTES),

            digest: OnceLock::new(),
            memory: Reservation::default(),
        })
    }

    /// Creates the spec of a built-in helper tool. All helper tools are read-only.
    pub fn new(name: &str, description: &str, schema: &Value) -> Arc<ToolSpec> {
        let definition = object! {
            "name": name,
            "description": description,
            "inputSchema": schema,
            "annotations": object! {"readOnlyHint": true},
        };
        ToolSpec::from_definition(definition.as_raw())
    }

    /// Reserves memory for the spec, and for its copies in the current and the next catalog.
    pub fn reserve_memory(&self, cancel: &Cancel) -> Result<()> {
        let representations = [&self.definition, &self.schema, &self.ollama_schema];
        let bytes: usize = representations
            .iter()
            .map(|json| json.as_text().len())
            .sum();
        self.memory.grow(4 * bytes + size_of::<ToolSpec>(), cancel)
    }

    /// Returns a hash of what the definition tells a model or the approval policy. It is stored.
    pub fn get_digest(&self) -> &str {
        self.digest.get_or_init(|| {
            let fields = ["name", "title", "description", "inputSchema", "annotations"];
            let values = self.definition.as_raw().get_fields(fields);
            compute_short_hash(values.map(compute_canonical_digest).concat().as_bytes(), 32)
        })
    }

    /// Like `get_digest`, but only of the input schema.
    pub fn compute_schema_digest(&self) -> String {
        compute_canonical_digest(self.definition.as_raw().get("inputSchema"))
    }

    /// Returns true if the tool has a required URL parameter.
    pub fn requires_url(&self) -> bool {
        let [properties, required] = self.schema.as_raw().get_fields(["properties", "required"]);
        let is_url = |name: &str| {
            split_words(name)
                .iter()
                .any(|word| ["url", "urls", "link"].contains(&word.as_str()))
        };
        let is_required = |name: &str| {
            required.first().is_null() || required.iter_items().any(|item| item.equals_str(name))
        };
        properties
            .iter_members()
            .any(|(name, _)| is_url(&name) && is_required(&name))
    }
}

/// Ignores whitespace and the order of members, which a server may vary between starts.
fn compute_canonical_digest(json: Raw) -> String {
    let text = match json.to_tree() {
        Some(mut tree) => {
            tree.sort_all_objects();
            tree.to_string()
        }
        None => json.as_text().into(),
    };
    compute_short_hash(text.as_bytes(), 32)
}
