//! Converts the user's typed reply to a question into an `ElicitResult`.

use super::field::{Field, parse_boolean};
use super::question::{Action, parse_url};
use crate::codec::json::{Json, Object, Raw};
use crate::object;
use crate::tool::agreement::is_polite_keyword;
use crate::util::text::truncate;

const MAX_REPLY_BYTES: usize = 64 << 10;
const MAX_LABEL_BYTES: usize = 100;

/// Returns the fields of the question with `params`.
pub fn parse_fields(params: Raw<'_>) -> Vec<Field<'_>> {
    let [properties, required] = params
        .get("requestedSchema")
        .get_fields(["properties", "required"]);
    let fields = properties
        .iter_members()
        .map(|(name, schema)| Field::new(name, schema, required));
    fields.collect()
}

/// Returns the `ElicitResult` for `reply`, or the reason that it does not fit the question.
pub fn parse_reply(params: Raw, reply: &str) -> Result<Json<'static>, String> {
    let reply = reply.trim();
    if reply.len() > MAX_REPLY_BYTES {
        return Err(format!("The reply is longer than {MAX_REPLY_BYTES} bytes."));
    }
    let is_url = parse_url(params).is_some();
    let fields = if is_url {
        Vec::new()
    } else {
        parse_fields(params)
    };
    if let [field] = &fields[..]
        && !field.is_free_text()
        && let Some(value) = field.parse_value(reply)
    {
        return build_result(&fields, vec![Some(value)]);
    }
    let can_use_defaults =
        fields.len() > 1 || fields.iter().all(|field| field.get_default().is_some());
    match parse_boolean(reply) {
        _ if is_polite_keyword(reply, &["cancel", "stop", "never mind"]) => {
            Ok(Action::Cancel.to_result())
        }
        _ if is_polite_keyword(reply, &["decline"]) => Ok(Action::Decline.to_result()),
        Some(false) => Ok(Action::Decline.to_result()),
        answer if is_url && (answer.is_some() || is_polite_keyword(reply, &["done"])) => {
            Ok(Action::Accept.to_result())
        }
        Some(true) if can_use_defaults => {
            // A form's only checkbox is what `yes` refers to.
            let is_confirmation = fields.iter().filter(|field| field.is_boolean()).count() == 1;
            let values = fields.iter().map(|field| {
                (is_confirmation && field.is_boolean()).then(|| Json::from_value(true))
            });
            build_result(&fields, values.collect())
        }
        _ if fields.is_empty() => Err("The reply is neither yes nor no.".into()),
        _ => {
            let mut values = vec![None; fields.len()];
            for (index, text) in split_values(&fields, reply)? {
                let field = &fields[index];
                let build_error = || format!("{} must be {}.", field.name, field.describe_values());
                if values[index]
                    .replace(field.parse_value(&text).ok_or_else(build_error)?)
                    .is_some()
                {
                    return Err(format!("{} is given twice.", field.name));
                }
            }
            build_result(&fields, values)
        }
    }
}

fn build_result(fields: &[Field], values: Vec<Option<Json>>) -> Result<Json<'static>, String> {
    let mut content = Object::default();
    for (field, value) in fields.iter().zip(values) {
        match value.or(field.get_default().map(Json::from)) {
            None if field.is_required => return Err(format!("{} is required.", field.name)),
            value => content.set(&*field.name, value),
        }
    }
    Ok(object! {"action": "accept", "content": content})
}

/// Returns the index of each field that `reply` sets, and the text of its value.
fn split_values(fields: &[Field], reply: &str) -> Result<Vec<(usize, String)>, String> {
    let build_error = |label: &str| {
        format!(
            "There is no field {:?}.",
            truncate(label.trim(), MAX_LABEL_BYTES)
        )
    };
    if let Ok(json) = Raw::parse_object(reply) {
        let values = json
            .iter_members()
            .filter(|(_, value)| !value.is_null())
            .map(|(name, value)| {
                Ok((
                    find_field(fields, &name).ok_or_else(|| build_error(&name))?,
                    value.as_string_or_json().into(),
                ))
            });
        let values: Result<_, _> = values.collect();
        if values.is_ok() || fields.len() > 1 {
            return values;
        }
    }
    let split_label = |text| {
        split_label(text).and_then(|(label, value)| Some((find_field(fields, label)?, value)))
    };
    if let [_] = fields {
        return Ok(vec![(
            0,
            split_label(reply)
                .map_or(reply, |(_, value)| value)
                .trim()
                .into(),
        )]);
    }
    let required = Vec::from_iter((0..fields.len()).filter(|index| fields[*index].is_required));
    if let [index] = required[..]
        && !reply.contains([':', '=', '\n'])
    {
        return Ok(vec![(index, reply.into())]);
    }
    let mut values: Vec<(usize, String)> = Vec::new();
    for line in reply.lines().filter(|line| !line.trim().is_empty()) {
        for (position, part) in line.split_inclusive([',', ';']).enumerate() {
            match (split_label(part), values.last_mut()) {
                (Some((index, value)), previous) => {
                    if let Some((_, text)) = previous.filter(|_| position > 0) {
                        text.pop();
                    }
                    values.push((index, value.into()));
                }
                (None, Some((_, text))) if position > 0 && !has_label(part) => *text += part,
                (None, _) => {
                    let no_label = || "Each line must have the form name: value.".into();
                    return Err(self::split_label(part)
                        .map_or_else(no_label, |(label, _)| build_error(label)));
                }
            }
        }
    }
    let trimmed = values
        .into_iter()
        .map(|(index, text)| (index, text.trim().to_string()));
    Ok(trimmed.filter(|(_, text)| !text.is_empty()).collect())
}

/// Returns true if `text` begins with one word, and then a colon and a space, or an equals sign.
fn has_label(text: &str) -> bool {
    let rest = text
        .trim_start()
        .trim_start_matches(|c: char| c.is_alphabetic() || c == '_');
    rest.starts_with(": ") || rest.trim_start().starts_with('=')
}

fn split_label(text: &str) -> Option<(&str, &str)> {
    text.split_once([':', '=', '：'])
        .filter(|(label, _)| label.len() <= MAX_LABEL_BYTES)
}

/// Finds a field by its name or, ignoring case and punctuation, by its name or title.
fn find_field(fields: &[Field], label: &str) -> Option<usize> {
    let normalize = |text: &str| {
        text.to_lowercase()
            .replace(|c: char| !c.is_alphanumeric(), "")
    };
    let normalized = normalize(label);
    let is_similar = |text: &str| !normalized.is_empty() && normalize(text) == normalized;
    (fields.iter().position(|field| field.name == label.trim()))
        .or_else(|| fields.iter().position(|field| is_similar(&field.name)))
        .or_else(|| {
            fields
                .iter()
                .position(|field| is_similar(&field.get_title()))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORM: &str = r#"{"requestedSchema": {"required": ["name"], "properties": {
        "name": {"type": "string", "title": "Full name", "maxLength": 20},
        "age": {"anyOf": [{"type": "integer", "minimum": 0}, {"type": "null"}]},
        "born": {"type": "string", "format": "date"},
        "at": {"type": "string", "format": "date-time"},
        "size": {"type": "string", "oneOf": [{"const": "s", "title": "Small"}], "default": "s"},
        "tags": {"type": "array", "items": {"enum": ["a", "b", "c"]}, "maxItems": 2}}}}"#;
    const BOOLEAN: &str = r#"{"requestedSchema": {"properties": {"sure": {"type": "boolean"}}}}"#;
    const CONFIRMATION: &str = r#"{"requestedSchema": {"properties": {
        "confirm": {"type": "boolean", "default": false}, "reason": {"type": "string"}}}}"#;
    const TEXT: &str = r#"{"requestedSchema": {"properties": {"note": {"type": "string"}}}}"#;
    const URL: &str = r#"{"mode": "url", "url": "https://a.example/"}"#;

    #[test]
    fn replies_become_content_an_action_or_an_error() {
        #[rustfmt::skip]
        let table = [
            (FORM, "Ada", r#"{"name":"Ada","size":"s"}"#),
            (FORM, "Full Name: Lee, Ada, age = 36; tags: A, c",
                r#"{"name":"Lee, Ada","age":36,"size":"s","tags":["a","c"]}"#),
            (FORM, "- name: Ada\r\n\r\n- size: small\nborn:\nat: 2027-01-31T09:30:00+01:00",
                r#"{"name":"Ada","at":"2027-01-31T09:30:00+01:00","size":"s"}"#),
            (FORM, r#"{"name": "no", "tags": ["b"]}"#, r#"{"name":"no","size":"s","tags":["b"]}"#),
            (FORM, "name: A, born: 1815-12-10", r#"{"name":"A","born":"1815-12-10","size":"s"}"#),
            (FORM, "yes", "name is required."),
            (FORM, "nmae: Ada", r#"There is no field "nmae"."#),
            (FORM, "name: A\nage: 1.5", "age must be an integer, at least 0."),
            (FORM, "name: A\nborn: 2027-02-30", "born must be a date, such as 2027-01-31."),
            (FORM, "name: A\ntags: a, b, c", "tags must be any of a, b, c, at most 2 of them."),
            (FORM, "name: A\nname: B", "name is given twice."),
            (FORM, "No.", "decline"),
            (FORM, "name: A, emial: a@b.c", r#"There is no field "emial"."#),
            (TEXT, "No, thank you", "decline"),
            (TEXT, "cancel please", "cancel"),
            (CONFIRMATION, "yes", r#"{"confirm":true}"#),
            (BOOLEAN, "no", r#"{"sure":false}"#),
            (BOOLEAN, "Yes, go ahead", r#"{"sure":true}"#),
            (BOOLEAN, "maybe", "sure must be yes or no."),
            (BOOLEAN, "cancel", "cancel"),
            (TEXT, "Meet: at 9,\nnot 10", r#"{"note":"Meet: at 9,\nnot 10"}"#),
            (TEXT, "fine", r#"{"note":"fine"}"#),
            (TEXT, "note: no", r#"{"note":"no"}"#),
            ("{}", "ok", "{}"),
            (URL, "Done!", "accept"),
            (URL, "what?", "The reply is neither yes nor no."),
        ];
        for (params, reply, expected) in table {
            let actual = parse_reply(Raw::parse(params).unwrap(), reply).map(|result| {
                let [content, action] = result.as_raw().get_fields(["content", "action"]);
                content.or(action).as_string_or_json().into_owned()
            });
            assert_eq!(actual.unwrap_or_else(|error| error), expected, "{reply}");
        }
    }

    #[test]
    fn accepted_content_always_fits_the_schema() {
        let fragments = [
            "name", "age", "tags", ":", "=", ",", "\n", "-1", "7", "a", "é", " ", "\"",
        ];
        crate::util::seeded::check_property(|random| {
            let reply = format!("name: A\n{}", random.join_fragments(&fragments, 8));
            if let Ok(result) = parse_reply(Raw::parse(FORM).unwrap(), &reply) {
                let [name, age] = result.as_raw().get("content").get_fields(["name", "age"]);
                assert!(
                    name.equals_str("A") && (age.is_null() || age.as_number::<u64>().is_some())
                );
            }
        });
    }
}
