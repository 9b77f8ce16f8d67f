//! Coerces a model's arguments to a tool's schema when the conversion is unambiguous.
//!
//! Small models write `"17"` for a number, double-encode the object, or pass `null` for an omitted
//! value. Rejecting such arguments would cost a round, and the model often repeats the error. Only
//! types, enums and required properties are validated; the tool validates other constraints.
//!
//! A valid value is forwarded verbatim, so that a long id or a number such as `1.10` reaches the
//! tool unchanged.

use crate::codec::json;
use crate::codec::json::{Json, ObjectWriter, Raw};
use crate::util::text::truncate;
use serde_json::Value;
use std::borrow::Cow;

/// Keys in which a model may wrap the entire arguments object.
const WRAPPER_KEYS: [&str; 3] = ["arguments", "parameters", "params"];

/// Above this value, an `f64` cannot represent every integer.
const MAX_EXACT_INTEGER: f64 = 9e15;

/// The coerced value, or an error message for the model.
type Coerced<'a> = Result<Json<'a>, String>;

pub fn coerce_arguments(arguments: &str, schema: Raw) -> Coerced<'static> {
    let text = json::repair_unicode(arguments.trim().as_bytes());
    let text = match &*text {
        "" | "null" | "\"\"" | "[]" => "{}",
        text => text,
    };
    let value =
        Raw::parse(text).map_err(|error| format!("the arguments are not valid JSON ({error})"))?;
    json::check_limits(text).map_err(|error| error.message)?;
    coerce_value(value, schema, "arguments").map(Json::into_owned)
}

/// Coerces `value` to `schema`. `path` identifies the value in error messages.
fn coerce_value<'a>(value: Raw<'a>, schema: Raw, path: &str) -> Coerced<'a> {
    let [types, branches, nullable] = schema.get_fields(["type", "anyOf", "nullable"]);
    if !branches.first().is_null() {
        return coerce_to_any_of(value, branches, path);
    }
    if value.is_null() && nullable.is_true() {
        return Ok(value.into());
    }
    let types: Vec<_> = types
        .to_item_list()
        .into_iter()
        .map(Raw::as_string_or_empty)
        .collect();
    if types.is_empty() || types.iter().any(|type_name| has_type(value, type_name)) {
        return coerce_contents(value, schema, path);
    }
    match types
        .iter()
        .find_map(|type_name| convert_value(value, type_name))
    {
        Some(converted) => coerce_contents(converted.as_raw(), schema, path).map(Json::into_owned),
        None => {
            let types = types.join(" or ");
            Err(format!(
                "{path} must be of type {types}, not {}",
                truncate(value.as_text(), 80)
            ))
        }
    }
}

/// Coerces `value` to one of `branches`, preferring a branch that requires no conversion.
fn coerce_to_any_of<'a>(value: Raw<'a>, branches: Raw, path: &str) -> Coerced<'a> {
    let mut first_converted = None;
    let mut first_error = None;
    for branch in branches.iter_items() {
        match coerce_value(value, branch, path) {
            Ok(coerced) if coerced.as_raw() == value => return Ok(coerced),
            Ok(coerced) => first_converted = first_converted.or(Some(coerced)),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    first_converted.ok_or(first_error.unwrap_or_default())
}

/// Coerces the enum value, items or members of a `value` that already has the correct type.
fn coerce_contents<'a>(value: Raw<'a>, schema: Raw, path: &str) -> Coerced<'a> {
    let [choices, item_schema] = schema.get_fields(["enum", "items"]);
    if choices.is_array() {
        coerce_to_enum(value, choices, path)
    } else if value.is_array() && item_schema.is_object() {
        coerce_items(value, item_schema, path)
    } else if value.is_object() {
        coerce_members(value, schema, path)
    } else {
        Ok(value.into())
    }
}

fn coerce_to_enum<'a>(value: Raw<'a>, choices: Raw, path: &str) -> Coerced<'a> {
    let is_equal = |choice: Raw| match choice.as_number::<f64>() {
        Some(number) => value.as_number() == Some(number),
        None if choice.is_string() => choice.as_string() == value.as_string(),
        None => {
            choice == value
                || choice
                    .to_tree()
                    .is_some_and(|tree| value.to_tree() == Some(tree))
        }
    };
    if choices.iter_items().any(is_equal) {
        return Ok(value.into());
    }
    let normalize = |raw: Raw| raw.as_string_or_json().trim().to_lowercase();
    let normalized = normalize(value);
    let matches: Vec<_> = choices
        .iter_items()
        .filter(|choice| normalize(*choice) == normalized)
        .collect();
    match matches[..] {
        [choice] => Ok(Json::from_value(choice)),
        _ => Err(format!("{path} must be one of {}", choices.as_text())),
    }
}

fn coerce_items<'a>(array: Raw<'a>, item_schema: Raw, path: &str) -> Coerced<'a> {
    let path = format!("{path}[]");
    let mut items = Vec::new();
    let mut changed = false;
    for item in array.iter_items() {
        let coerced = coerce_value(item, item_schema, &path)?;
        changed |= coerced.as_raw() != item;
        items.push(coerced);
    }
    Ok(if changed {
        Json::from_value(items)
    } else {
        array.into()
    })
}

fn coerce_members<'a>(object: Raw<'a>, schema: Raw, path: &str) -> Coerced<'a> {
    let [properties, required] = schema.get_fields(["properties", "required"]);
    if let Some(inner) = unwrap_arguments(object, properties) {
        return coerce_members(inner, schema, path);
    }
    let required: Vec<_> = required.iter_items().map(Raw::as_string_or_empty).collect();

    let mut writer = ObjectWriter::default();
    let mut present_names = Vec::<Cow<str>>::new();
    let mut changed = false;
    for (name, member) in object.iter_members() {
        match coerce_value(member, properties.get(&name), &format!("{path}.{name}")) {
            Ok(coerced) => {
                changed |= coerced.as_raw() != member;
                writer.write_nullable_member(&name, coerced);
            }
            // Models write `null` or "" for an omitted property.
            Err(_) if (member.is_null() || member.equals_str("")) && !required.contains(&name) => {
                changed = true;
            }
            Err(error) => return Err(error),
        }
        present_names.push(name);
    }

    for name in &required {
        if !present_names.contains(name) && properties.get(name).get("default").is_null() {
            return Err(format!("{path}.{name} is required"));
        }
    }
    Ok(if changed {
        writer.finish()
    } else {
        object.into()
    })
}

/// Returns the inner object of `{"arguments": {…}}`, unless the schema declares the wrapper key.
fn unwrap_arguments<'a>(object: Raw<'a>, properties: Raw) -> Option<Raw<'a>> {
    let mut members = object.iter_members();
    let (wrapper, inner) = members.next()?;
    let is_property = |name: &str| !properties.get(name).is_null();
    let is_wrapped = members.next().is_none()
        && WRAPPER_KEYS.contains(&&*wrapper)
        && !is_property(&wrapper)
        && inner
            .iter_members()
            .any(|(name, value)| !value.is_null() && is_property(&name));
    is_wrapped.then_some(inner)
}

fn has_type(value: Raw, type_name: &str) -> bool {
    match type_name {
        "string" => value.is_string(),
        "integer" => value
            .as_text()
            .trim_start_matches('-')
            .bytes()
            .all(|byte| byte.is_ascii_digit()),
        "number" => value.as_number::<f64>().is_some(),
        "boolean" => value.as_bool().is_some(),
        "array" => value.is_array(),
        "object" => value.is_object(),
        "null" => value.is_null(),
        _ => true,
    }
}

/// Converts `value` to `type_name`. Returns `None` if the conversion is impossible or ambiguous.
fn convert_value(value: Raw, type_name: &str) -> Option<Json<'static>> {
    if value.is_null() {
        return None;
    }
    if type_name == "string" {
        return Some(Json::from_value(value.as_text()));
    }
    let mut text = value.as_string_or_json();
    if type_name == "boolean" {
        text = text.to_lowercase().into();
    }
    // The string may contain encoded JSON.
    if let Ok(decoded) = Raw::parse(&text)
        && json::check_limits(&text).is_ok()
        && has_type(decoded, type_name)
    {
        return Some(Json::from_value(decoded));
    }
    let number = text
        .trim()
        .parse::<f64>()
        .ok()
        .filter(|number| number.is_finite());
    match type_name {
        "integer" => {
            let integer = number.filter(|n| n.fract() == 0.0 && n.abs() < MAX_EXACT_INTEGER)?;
            Some(Json::from_value(integer as i64))
        }
        "number" => Some(Json::from_value(Value::from(number?))),
        // "a, b" may be one item or two.
        "array" if value.is_string() && (text.is_empty() || text.contains([',', '['])) => None,
        "array" => Some(Json::from_value([value])),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn coerce_property(property: &Value, arguments: &str) -> Result<String, String> {
        let schema = json!({"type": "object", "properties": {"p": property}, "required": ["p"]});
        coerce_arguments(arguments, Json::from_value(schema).as_raw()).map(Json::into_text)
    }

    #[test]
    fn coerce_converts_unambiguous_values() {
        let long_id = "123456789012345678901234567890";
        for (property, input, expected) in [
            (json!({"type": "integer"}), r#""17""#, "17"),
            (json!({"type": "integer"}), "17.0", "17"),
            (json!({"type": "integer"}), long_id, long_id),
            (json!({"type": "number"}), r#"" .5""#, "0.5"),
            (json!({"type": "boolean"}), r#""True""#, "true"),
            (json!({"type": "string"}), "1.10", r#""1.10""#),
            (json!({"enum": ["celsius"]}), r#""Celsius""#, r#""celsius""#),
            (
                json!({"type": "array", "items": {"type": "integer"}}),
                r#""[\"1\",2]""#,
                "[1,2]",
            ),
            (json!({"type": "array"}), r#""a""#, r#"["a"]"#),
            (
                json!({"anyOf": [{"type": "integer"}, {"type": "string"}]}),
                r#""1""#,
                r#""1""#,
            ),
            (
                json!({"properties": {"q": {}}}),
                r#"{"arguments":{"q":1}}"#,
                r#"{"q":1}"#,
            ),
            (
                json!({"properties": {"q": {"type": "integer"}}}),
                r#"{"q":null}"#,
                "{}",
            ),
            (
                json!({"properties": {"q": {"type": "integer"}}}),
                r#"{"q":"1","r":null}"#,
                r#"{"q":1,"r":null}"#,
            ),
        ] {
            let arguments = format!(r#"{{"p":{input}}}"#);
            let expected = Ok(format!(r#"{{"p":{expected}}}"#));
            assert_eq!(coerce_property(&property, &arguments), expected);
            assert_eq!(
                coerce_property(&property, Json::from_value(&arguments).as_text()),
                expected,
                "double-encoded arguments"
            );
        }
    }

    #[test]
    fn coerce_returns_error_for_ambiguous_values() {
        for (property, arguments, expected) in [
            (json!({}), "", "arguments.p is required"),
            (json!({}), r#"{"p":"#, "not valid JSON"),
            (
                json!({"type": "integer"}),
                r#"{"p":"1,5"}"#,
                "arguments.p must be of type integer",
            ),
            (json!({"type": "integer"}), r#"{"p":1.5}"#, "integer"),
            (json!({"type": "array"}), r#"{"p":"a, b"}"#, "array"),
            (json!({"enum": ["a"]}), r#"{"p":"b"}"#, r#"one of ["a"]"#),
        ] {
            assert!(
                coerce_property(&property, arguments)
                    .unwrap_err()
                    .contains(expected),
                "{arguments}"
            );
        }
    }

    #[test]
    fn coerce_is_idempotent() {
        crate::util::seeded::check_property(|random| {
            let types = ["string", "integer", "number", "boolean", "array", "object"];
            let items = json!({"type": random.choose_item(&types)});
            let property = json!({"type": random.choose_item(&types), "items": items});
            if let Ok(coerced) = coerce_property(
                &property,
                &json!({"p": random.generate_json(2)}).to_string(),
            ) {
                assert!(Raw::parse(&coerced).is_ok());
                assert_eq!(coerce_property(&property, &coerced), Ok(coerced));
            }
        });
    }
}
