//! One field of a form: its description for the user, and the validation of a typed value.

use crate::codec::json::{Json, Raw};
use crate::tool::agreement::{Agreement, is_polite_keyword};
use crate::util::clock::parse_utc_period;
use std::borrow::Cow;

pub struct Field<'a> {
    pub name: Cow<'a, str>,
    pub is_required: bool,
    schema: Raw<'a>,
}

/// One of an enumeration's values, and its title. The title may be empty.
struct Choice<'a> {
    value: Raw<'a>,
    title: Cow<'a, str>,
}

impl<'a> Field<'a> {
    /// `required` is the array of the form's required field names.
    pub(super) fn new(name: Cow<'a, str>, schema: Raw<'a>, required: Raw) -> Field<'a> {
        Field {
            is_required: required.iter_items().any(|item| item.equals_str(&name)),
            name,
            schema,
        }
    }

    pub fn get_title(&self) -> Cow<'a, str> {
        self.schema.get("title").as_string_or_empty()
    }

    pub fn get_description(&self) -> Cow<'a, str> {
        self.schema.get("description").as_string_or_empty()
    }

    pub fn get_default(&self) -> Option<Raw<'a>> {
        self.schema.get("default").as_non_null()
    }

    /// Returns true if any text is a valid value, apart from its length.
    pub(super) fn is_free_text(&self) -> bool {
        matches!(&*self.get_type(), "string" | "") && self.list_choices().is_empty()
    }

    pub(super) fn is_boolean(&self) -> bool {
        self.get_type() == "boolean"
    }

    fn get_type(&self) -> Cow<'a, str> {
        self.get_value_schema()
            .get("type")
            .to_item_list()
            .first()
            .map_or_default(|kind| kind.as_string_or_empty())
    }

    /// Unwraps an optional field, which Python servers write as `anyOf: [X, null]`.
    fn get_value_schema(&self) -> Raw<'a> {
        let first = self.schema.get("anyOf").first();
        if first.get("type").is_string() && first.get("const").is_null() {
            first
        } else {
            self.schema
        }
    }

    fn list_choices(&self) -> Vec<Choice<'a>> {
        let schema = self.get_value_schema();
        let [values, titles, one_of, any_of] =
            schema
                .get("items")
                .or(schema)
                .get_fields(["enum", "enumNames", "oneOf", "anyOf"]);
        let mut titles = titles.iter_items().map(Raw::as_string_or_empty);
        let untitled = values.iter_items().map(|value| Choice {
            value,
            title: titles.next().unwrap_or_default(),
        });
        let titled = one_of.or(any_of).iter_items().filter_map(|choice| {
            Some(Choice {
                value: choice.get("const").as_non_null()?,
                title: choice.get("title").as_string_or_empty(),
            })
        });
        untitled.chain(titled).collect()
    }

    fn get_bounds(&self) -> [Raw<'a>; 2] {
        self.get_value_schema().get_fields(match &*self.get_type() {
            "number" | "integer" => ["minimum", "maximum"],
            "array" => ["minItems", "maxItems"],
            _ => ["minLength", "maxLength"],
        })
    }

    fn get_format(&self) -> Cow<'a, str> {
        self.get_value_schema().get("format").as_string_or_empty()
    }

    /// Describes the valid values, for example "an integer, at least 1".
    pub fn describe_values(&self) -> String {
        let choices = Vec::from_iter(self.list_choices().iter().map(
            |choice| match &*choice.title {
                "" => choice.value.as_string_or_json().into_owned(),
                title => format!("{} ({title})", choice.value.as_string_or_json()),
            },
        ));
        let (mut text, unit) = match (&*self.get_type(), &*self.get_format()) {
            ("array", _) if choices.is_empty() => ("a list, with commas".into(), " items"),
            ("array", _) => (format!("any of {}", choices.join(", ")), " of them"),
            _ if !choices.is_empty() => (format!("one of {}", choices.join(", ")), ""),
            ("boolean", _) => ("yes or no".into(), ""),
            ("integer", _) => ("an integer".into(), ""),
            ("number", _) => ("a number".into(), ""),
            (_, "email") => ("an email address".into(), " characters"),
            (_, "uri") => ("a URL".into(), " characters"),
            (_, "date") => ("a date, such as 2027-01-31".into(), " characters"),
            (_, "date-time") => ("a time, such as 2027-01-31T09:30:00Z".into(), " characters"),
            _ => (String::from("text"), " characters"),
        };
        for (label, bound) in ["at least", "at most"].into_iter().zip(self.get_bounds()) {
            if !bound.is_null() {
                text += &format!(", {label} {}{unit}", bound.as_text());
            }
        }
        text
    }

    /// Returns the value that `text` denotes, or `None` if it does not fit the schema.
    pub(super) fn parse_value(&self, text: &str) -> Option<Json<'static>> {
        let choices = self.list_choices();
        let parse_item = |text: &str| {
            if choices.is_empty() {
                Some(Json::from_value(text))
            } else {
                find_choice(&choices, text).map(Json::from_value)
            }
        };
        let (value, size) = match &*self.get_type() {
            "array" => {
                let json = Raw::parse(text).ok().filter(|json| json.is_array());
                let mut items: Vec<_> = match json {
                    Some(json) => json
                        .iter_items()
                        .map(|item| parse_item(&item.as_string_or_json()))
                        .collect::<Option<_>>()?,
                    None => text
                        .split([',', '\n'])
                        .map(str::trim)
                        .filter(|item| !item.is_empty())
                        .map(parse_item)
                        .collect::<Option<_>>()?,
                };
                items.dedup();
                (Json::from_items(&items), items.len() as f64)
            }
            _ if !choices.is_empty() => return parse_item(text),
            "boolean" => return parse_boolean(text).map(Json::from_value),
            kind @ ("integer" | "number") => {
                let digits = text.strip_prefix('+').unwrap_or(text);
                let json = Raw::parse(digits)
                    .ok()
                    .filter(|_| kind == "number" || !digits.contains(['.', 'e', 'E']))?;
                (
                    Json::from_value(json),
                    json.as_number().filter(|number: &f64| number.is_finite())?,
                )
            }
            _ if has_format(text, &self.get_format()) => {
                (Json::from_value(text), text.chars().count() as f64)
            }
            _ => return None,
        };
        let [minimum, maximum] = self.get_bounds().map(Raw::as_number::<f64>);
        (minimum.is_none_or(|minimum| size >= minimum)
            && maximum.is_none_or(|maximum| size <= maximum))
        .then_some(value)
    }
}

/// An exact value takes precedence over a title, and over another value that differs in case.
fn find_choice<'a>(choices: &[Choice<'a>], text: &str) -> Option<Raw<'a>> {
    let lowercase = text.to_lowercase();
    let is_similar = |choice: &&Choice| {
        let labels = [&choice.value.as_string_or_json(), &choice.title];
        labels
            .iter()
            .any(|label| !label.is_empty() && label.to_lowercase() == lowercase)
    };
    let exact = choices
        .iter()
        .find(|choice| choice.value.as_string_or_json() == text);
    exact
        .or_else(|| choices.iter().find(is_similar))
        .map(|choice| choice.value)
}

pub(super) fn parse_boolean(text: &str) -> Option<bool> {
    if is_polite_keyword(text, &["false", "no", "n", "nope", "nein", "non"]) {
        return Some(false);
    }
    (is_polite_keyword(text, &["true"]) || Agreement::parse(text).is_some()).then_some(true)
}

fn has_format(text: &str, format: &str) -> bool {
    // The calendar repeats after 400 years, and the parser starts at 1970.
    let is_valid = |text: &str| {
        let parts = text
            .split_at_checked(4)
            .and_then(|(year, rest)| Some((year.parse::<u16>().ok()?, rest)));
        parts
            .and_then(|(year, rest)| parse_utc_period(&format!("{}{rest}", 2000 + year % 400)))
            .is_some()
    };
    let is_word = !text.contains(char::is_whitespace);
    match format {
        "email" => {
            is_word
                && text
                    .split_once('@')
                    .is_some_and(|(user, host)| !user.is_empty() && !host.is_empty())
        }
        "uri" => fluent_uri::Uri::parse(text).is_ok(),
        "date" => text.len() == "2027-01-31".len() && is_valid(text),
        "date-time" => text
            .split_at_checked("2027-01-31T09:30:00".len())
            .is_some_and(|(time, zone)| {
                let zone = zone.trim_start_matches(|c: char| c == '.' || c.is_ascii_digit());
                is_valid(time)
                    && (zone == "Z"
                        || (zone.len() == "+01:00".len() && zone.starts_with(['+', '-'])))
            }),
        _ => true,
    }
}
