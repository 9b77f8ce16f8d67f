//! Rewrites a schema into the subset of JSON Schema that every provider accepts.

use super::notes::{Schema, append_to_description, move_to_description};
use serde_json::{Value, json};
use std::collections::HashSet;

/// Inlining can grow a schema exponentially, so both its size and its depth are limited.
pub const MAX_INLINED_BYTES: usize = 64 << 10;
const MAX_INLINING_DEPTH: usize = 24;

/// Keywords that are irrelevant to a model once references are inlined.
const DROPPED_KEYWORDS: [&str; 8] = [
    "$schema",
    "$id",
    "$anchor",
    "$comment",
    "$defs",
    "definitions",
    "discriminator",
    "x-mcp-header",
];

/// Keywords whose value is one schema.
const SUBSCHEMA_KEYWORDS: [&str; 9] = [
    "items",
    "additionalProperties",
    "not",
    "if",
    "then",
    "else",
    "contains",
    "propertyNames",
    "unevaluatedProperties",
];

/// Converts any JSON value to an object schema with `properties`, and without `$ref`, `allOf`,
/// `oneOf`, `const` or boolean schemas.
pub fn to_portable(root: &Value, max_inlined_bytes: usize) -> Value {
    let mut rewriter = Rewriter {
        root,
        reference_stack: Vec::new(),
        remaining_inlined_bytes: max_inlined_bytes.min(MAX_INLINED_BYTES),
    };
    let mut schema = rewriter.rewrite_schema(root, 0);
    flatten_root_any_of(&mut schema);
    for keyword in ["enum", "not", "if", "then", "else"] {
        move_to_description(&mut schema, keyword);
    }
    schema.insert("type".into(), "object".into());
    declare_required_properties(&mut schema);
    schema.into()
}

/// Merges the properties of every `anyOf` branch into `root`. Providers reject a root `anyOf`.
fn flatten_root_any_of(root: &mut Schema) {
    let Some(Value::Array(branches)) = root.shift_remove("anyOf") else {
        return;
    };
    let required: Vec<_> = branches.iter().map(|branch| &branch["required"]).collect();
    if required.iter().all(|names| names.is_array()) {
        append_to_description(root, "requires one of", &json!(required));
    }
    let properties = root.entry("properties").or_insert(json!({}));
    for branch in &branches {
        for (name, schema) in branch["properties"].as_object().into_iter().flatten() {
            let existing = &mut properties[name];
            if existing.is_null() {
                *existing = schema.clone();
            } else if existing != schema {
                *existing = json!({"anyOf": [existing.take(), schema]});
            }
        }
    }
}

/// Adds each `required` name to `properties`. Some providers reject undeclared required names.
fn declare_required_properties(root: &mut Schema) {
    let required = root
        .get("required")
        .and_then(Value::as_array)
        .cloned()
        .unwrap_or_default();
    if let Value::Object(properties) = root.entry("properties").or_insert(json!({})) {
        for name in required.iter().filter_map(Value::as_str) {
            properties.entry(name).or_insert(json!({}));
        }
    }
}

struct Rewriter<'a> {
    root: &'a Value,
    /// The stack of references being inlined, used to detect cycles.
    reference_stack: Vec<&'a str>,
    remaining_inlined_bytes: usize,
}

impl<'a> Rewriter<'a> {
    fn rewrite_schema(&mut self, schema: &'a Value, depth: usize) -> Schema {
        let mut rewritten = Schema::new();
        // The schemas from `$ref` and `allOf`. The keywords of `schema` take precedence.
        let mut inherited = Vec::new();
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            match (keyword.as_str(), value) {
                ("$ref", Value::String(reference)) => {
                    inherited.push(self.inline_reference(reference, depth));
                }
                ("allOf", Value::Array(parts)) => {
                    inherited.extend(self.rewrite_schemas(parts, depth));
                }
                (keyword, value) => {
                    if let Some((keyword, value)) = self.rewrite_keyword(keyword, value, depth) {
                        rewritten.insert(keyword.into(), value);
                    }
                }
            }
        }
        for part in inherited {
            merge_schemas(&mut rewritten, part);
        }
        normalize_schema(&mut rewritten);
        rewritten
    }

    fn rewrite_schemas(&mut self, schemas: &'a [Value], depth: usize) -> Vec<Schema> {
        schemas
            .iter()
            .map(|schema| self.rewrite_schema(schema, depth + 1))
            .collect()
    }

    /// Returns the replacement for `keyword` and `value`, or `None` to drop the keyword.
    fn rewrite_keyword(
        &mut self,
        keyword: &'a str,
        value: &'a Value,
        depth: usize,
    ) -> Option<(&'a str, Value)> {
        match (keyword, value) {
            _ if DROPPED_KEYWORDS.contains(&keyword) => None,
            ("anyOf" | "oneOf", Value::Array(branches)) if !branches.is_empty() => {
                Some(("anyOf", self.rewrite_schemas(branches, depth).into()))
            }
            // A tuple, in draft 7 or 2020-12 syntax.
            ("items" | "prefixItems", Value::Array(items)) => {
                Some(("prefixItems", self.rewrite_schemas(items, depth).into()))
            }
            ("const", _) => Some(("enum", json!([value]))),
            ("enum", Value::Array(choices)) if choices.is_empty() => None,
            ("type", names) => Some((keyword, normalize_type_names(names)?)),
            ("properties" | "patternProperties" | "dependentSchemas", Value::Object(members)) => {
                let mut rewritten = Schema::new();
                // The schema `false` forbids a property.
                for (name, schema) in members.iter().filter(|(_, schema)| **schema != false) {
                    rewritten.insert(name.clone(), self.rewrite_schema(schema, depth + 1).into());
                }
                Some((keyword, rewritten.into()))
            }
            ("additionalProperties", Value::Bool(_))
            | ("description" | "pattern", Value::String(_))
            | ("required" | "enum", Value::Array(_)) => Some((keyword, value.clone())),
            _ if SUBSCHEMA_KEYWORDS.contains(&keyword) => {
                Some((keyword, self.rewrite_schema(value, depth + 1).into()))
            }
            // Draft 4's boolean bounds, and known keywords with a value of the wrong type.
            ("exclusiveMinimum" | "exclusiveMaximum", Value::Bool(_))
            | (
                "properties" | "required" | "enum" | "description" | "pattern" | "anyOf" | "oneOf"
                | "allOf" | "$ref",
                _,
            ) => None,
            _ => Some((keyword, value.clone())),
        }
    }

    /// Inlines `reference`. Only local references are resolved; remote ones are never fetched.
    fn inline_reference(&mut self, reference: &'a str, depth: usize) -> Schema {
        let target = reference
            .strip_prefix('#')
            .and_then(|pointer| self.root.pointer(pointer));
        if let Some(target) = target
            && !self.reference_stack.contains(&reference)
            && self.remaining_inlined_bytes > 0
            && depth < MAX_INLINING_DEPTH
        {
            let bytes = target.to_string().len();
            self.remaining_inlined_bytes = self.remaining_inlined_bytes.saturating_sub(bytes);
            self.reference_stack.push(reference);
            let schema = self.rewrite_schema(target, depth + 1);
            self.reference_stack.pop();
            return schema;
        }
        // Fall back to the target's type and name.
        let mut schema = Schema::new();
        if let Some(type_name) = target.and_then(|target| target.get("type")) {
            schema.insert("type".into(), type_name.clone());
        }
        append_to_description(&mut schema, "shape", &reference.rsplit('/').next().into());
        schema
    }
}

/// Normalizes `type` to JSON Schema's names. Hand-written schemas often use Python type names.
fn normalize_type_names(names: &Value) -> Option<Value> {
    if let Value::Array(names) = names {
        return if names.is_empty() {
            None
        } else {
            names.iter().map(normalize_type_names).collect()
        };
    }
    let name = match names.as_str()?.to_lowercase().as_str() {
        "string" | "str" => "string",
        "integer" | "int" => "integer",
        "number" | "float" | "double" => "number",
        "boolean" | "bool" => "boolean",
        "array" | "list" => "array",
        "object" | "dict" => "object",
        "null" => "null",
        _ => return None,
    };
    Some(name.into())
}

fn merge_schemas(schema: &mut Schema, other: Schema) {
    for (keyword, value) in other {
        match (keyword.as_str(), schema.get_mut(&keyword), value) {
            ("properties", Some(Value::Object(properties)), Value::Object(additions)) => {
                for (name, addition) in additions {
                    if let Value::Object(property) = properties.entry(name).or_insert(json!({}))
                        && let Value::Object(addition) = addition
                    {
                        merge_schemas(property, addition);
                    }
                }
            }
            ("required", Some(Value::Array(names)), Value::Array(additions)) => {
                names.extend(additions);
            }
            (_, None, value) => {
                schema.insert(keyword, value);
            }
            (_, Some(_), _) => {}
        }
    }
}

/// Applies the rewrites that require the fully merged `schema`.
fn normalize_schema(schema: &mut Schema) {
    if let Some(items) = schema.shift_remove("prefixItems") {
        append_to_description(schema, "items in order", &items);
        // `items` applied to the elements after the tuple, and would now apply to every element.
        move_to_description(schema, "items");
    }
    if let Some(Value::Array(names)) = schema.get_mut("required") {
        let mut seen = HashSet::new();
        names.retain(|name| {
            name.as_str()
                .is_some_and(|name| seen.insert(name.to_string()))
        });
    }
    let may_be_array = match schema.get("type") {
        Some(Value::Array(types)) => types.contains(&json!("array")),
        Some(type_name) => type_name == "array",
        None => false,
    };
    // OpenAI and Gemini reject an array schema without `items`.
    if may_be_array {
        schema.entry("items").or_insert(json!({}));
    }
    // Gemini rejects a list of types in `items`.
    if let Some(Value::Object(items)) = schema.get_mut("items")
        && let Some(Value::Array(names)) = items.get("type")
    {
        match Vec::from_iter(names.iter().filter(|name| *name != "null"))[..] {
            [name] => items["type"] = name.clone(),
            _ => move_to_description(items, "type"),
        }
    }
    if let Some(Value::String(pattern)) = schema.get("pattern")
        && !is_simple_pattern(pattern)
    {
        move_to_description(schema, "pattern");
    }
    // llama.cpp's grammar expands each repetition, and fails at about 2,000 repetitions.
    for keyword in ["minLength", "maxLength", "minItems", "maxItems"] {
        if schema
            .get(keyword)
            .and_then(Value::as_f64)
            .is_some_and(|count| count > 1000.0)
        {
            move_to_description(schema, keyword);
        }
    }
}

/// llama.cpp compiles a pattern to a grammar, and rejects the request if compilation fails.
fn is_simple_pattern(pattern: &str) -> bool {
    let is_balanced = |open, close| pattern.matches(open).count() == pattern.matches(close).count();
    pattern.starts_with('^')
        && pattern.ends_with('$')
        && !pattern.contains('\\')
        && !pattern.contains("(?")
        && is_balanced('[', ']')
        && is_balanced('(', ')')
        && is_balanced('{', '}')
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tool::schema::ollama::to_ollama;
    use crate::util::seeded::{SeededRng, check_property};

    fn make_portable(root: &Value) -> Value {
        super::to_portable(root, MAX_INLINED_BYTES)
    }

    #[track_caller]
    fn assert_rewrites_to(property: Value, expected: Value) {
        let tree = json!({"type": "object", "properties": {"child": {"$ref": "#/$defs/Tree"}}});
        let defs = json!({"Unit": {"const": "C"}, "Tree": tree});
        let schema = make_portable(&json!({"$defs": defs, "properties": {"p": property}}));
        assert_eq!(
            schema,
            json!({"type": "object", "properties": {"p": expected}})
        );
    }

    #[test]
    fn unsupported_constructs_are_rewritten() {
        assert_rewrites_to(json!(true), json!({}));
        assert_rewrites_to(
            json!({"items": {"type": ["object", "null"]}}),
            json!({"items": {"type": "object"}}),
        );
        assert_rewrites_to(
            json!({"type": ["Int", "null"], "exclusiveMinimum": true}),
            json!({"type": ["integer", "null"]}),
        );
        assert_rewrites_to(
            json!({"type": "any", "pattern": "^[a-z$"}),
            json!({"description": "(pattern: ^[a-z$)"}),
        );
        assert_rewrites_to(
            json!({"$ref": "#/$defs/Unit", "description": "d"}),
            json!({"description": "d", "enum": ["C"]}),
        );
        assert_rewrites_to(
            json!({"$ref": "#/$defs/Gone"}),
            json!({"description": "(shape: Gone)"}),
        );
        let child = json!({"type": "object", "description": "(shape: Tree)"});
        assert_rewrites_to(
            json!({"$ref": "#/$defs/Tree"}),
            json!({"type": "object", "properties": {"child": child}}),
        );
        assert_rewrites_to(
            json!({"oneOf": [{"type": "array"}]}),
            json!({"anyOf": [{"type": "array", "items": {}}]}),
        );
        assert_rewrites_to(
            json!({"allOf": [{"required": ["a"]}, {"required": ["a", "b"]}]}),
            json!({"required": ["a", "b"]}),
        );
        assert_rewrites_to(
            json!({"pattern": "a+", "required": true}),
            json!({"description": "(pattern: a+)"}),
        );
    }

    #[test]
    fn exponential_reference_expansion_is_bounded() {
        let level = |n: usize| {
            let next = json!({"$ref": format!("#/$defs/d{}", n + 1)});
            (format!("d{n}"), json!({"anyOf": vec![next; 4]}))
        };
        let defs: Value = (0..40).map(level).collect();
        let schema = json!({"$defs": defs, "properties": {"p": {"$ref": "#/$defs/d0"}}});
        assert!(make_portable(&schema).to_string().len() < 100_000);
    }

    #[test]
    fn nested_tuples_and_repeated_enums_have_bounded_size() {
        let tuples = (0..40).fold(
            json!({"type": "string"}),
            |inner, _| json!({"items": [inner]}),
        );
        assert!(
            make_portable(&json!({"properties": {"p": tuples}}))
                .to_string()
                .len()
                < 2000
        );
        let references = vec![json!({"$ref": "#/$defs/e"}); 1000];
        let defs = json!({"e": {"enum": vec!["value"; 1000]}});
        let schema = json!({"$defs": defs, "properties": {"p": {"anyOf": references}}});
        assert!(make_portable(&schema).to_string().len() < 200_000);
    }

    fn generate_random_schema(random: &mut SeededRng, depth: usize) -> Value {
        const KEYWORDS: [&str; 10] = [
            "$ref",
            "anyOf",
            "allOf",
            "properties",
            "items",
            "type",
            "required",
            "#",
            "array",
            "description",
        ];
        match random.generate_below(if depth == 0 { 2 } else { 5 }) {
            0 => random.generate_json(0),
            1 => random.choose_item(&KEYWORDS).into(),
            2 => (0..random.generate_below(3))
                .map(|_| generate_random_schema(random, depth - 1))
                .collect(),
            _ => (0..random.generate_below(4))
                .map(|_| {
                    (
                        random.choose_item(&KEYWORDS),
                        generate_random_schema(random, depth - 1),
                    )
                })
                .collect(),
        }
    }

    #[test]
    fn arbitrary_json_converts_to_object_schema() {
        check_property(|random| {
            let schema = to_ollama(make_portable(&generate_random_schema(random, 4)));
            assert!(schema["type"] == "object" && schema["properties"].is_object());
            assert!(schema.get("anyOf").is_none());
        });
    }
}
