//! Accessors for one config object, with key normalization and variable expansion.

use crate::codec::json::Raw;
use crate::codec::json::{Json, Object};
use crate::config::dotenv::Assignments;
use crate::config::expand::BareNames;
use crate::config::spelling::normalize_key;
use crate::config::values;
use crate::config::vars::Vars;
use crate::util::error::{Error, Result};

/// Each method takes `keys`, the aliases of one key. Errors use the first, canonical alias.
#[derive(Clone, Copy)]
pub struct Section<'a> {
    pub object: Raw<'a>,
    pub vars: &'a Vars,
}

impl<'a> Section<'a> {
    pub fn new(object: Raw<'a>, vars: &'a Vars) -> Result<Section<'a>> {
        if !object.is_object() {
            return Err(Error::invalid("expected a JSON object"));
        }
        Ok(Section { object, vars })
    }

    /// Returns the object under `keys`, or an empty object if it is absent.
    pub fn get_subsection(&self, keys: &[&str]) -> Result<Section<'a>> {
        let object = self.get(keys).or(Raw::EMPTY_OBJECT);
        Section::new(object, self.vars).map_err(|error| error.with_context(keys[0]))
    }

    /// Returns the value of the first alias in `keys` that is present, or `null`.
    pub fn get(&self, keys: &[&str]) -> Raw<'a> {
        for key in keys {
            let normalized_key = normalize_key(key);
            let matching = self
                .object
                .iter_members()
                .filter(|(name, _)| normalize_key(name) == normalized_key);
            if let Some((_, value)) = matching.last()
                && !value.is_null()
            {
                return value;
            }
        }
        Raw::NULL
    }

    pub fn has_key(&self, keys: &[&str]) -> bool {
        !self.get(keys).is_null()
    }

    /// Parses the scalar under `keys`. An empty value is treated as absent.
    pub fn parse<T>(&self, keys: &[&str], parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
        let Some(value) = self.get(keys).as_non_null() else {
            return Ok(None);
        };
        let parsed = self.expand_value(value).and_then(|text| match text.trim() {
            "" => Ok(None),
            text => parse(text).map(Some),
        });
        parsed.map_err(|error| error.with_context(keys[0]))
    }

    pub fn get_string(&self, keys: &[&str]) -> Result<Option<String>> {
        self.parse(keys, values::parse_text)
    }

    /// Returns the list of strings under `keys`. A single string is a one-element list.
    pub fn get_strings(&self, keys: &[&str]) -> Result<Option<Vec<String>>> {
        let Some(list) = self.get(keys).as_non_null() else {
            return Ok(None);
        };
        self.expand_list(list)
            .map(Some)
            .map_err(|error| error.with_context(keys[0]))
    }

    /// Returns one list for each occurrence of any alias in `keys`, including duplicates.
    pub fn get_all_lists(&self, keys: &[&str]) -> Result<Vec<Vec<String>>> {
        let mut lists = Vec::new();
        for (name, list) in self.object.iter_members() {
            if !list.is_null()
                && keys
                    .iter()
                    .any(|key| normalize_key(key) == normalize_key(&name))
            {
                lists.push(
                    self.expand_list(list)
                        .map_err(|error| error.with_context(name))?,
                );
            }
        }
        Ok(lists)
    }

    /// Returns the boolean value of every occurrence of `key`.
    pub fn get_booleans(&self, key: &str) -> Result<Vec<bool>> {
        let items = self.get_all_lists(&[key])?.concat();
        let items = items
            .iter()
            .map(|item| item.trim())
            .filter(|item| !item.is_empty());
        let booleans: Result<_> = items.map(values::parse_bool).collect();
        booleans.map_err(|_| Error::invalid("must be true or false").with_context(key))
    }

    fn expand_list(&self, list: Raw) -> Result<Vec<String>> {
        list.to_item_list()
            .into_iter()
            .map(|item| self.expand_value(item))
            .collect()
    }

    /// Returns the string map under `keys`, such as `env` or `headers`.
    pub fn get_string_map(&self, keys: &[&str]) -> Result<Assignments> {
        let mut map = Assignments::new();
        let converted =
            convert_assignment_list(self.get(keys)).map_err(|error| error.with_context(keys[0]))?;
        let object = match &converted {
            Some(object) => object.as_raw(),
            None => self.get_subsection(keys)?.object,
        };
        for (name, value) in object.iter_members() {
            if value.is_null() {
                continue;
            }
            let value = self.expand_scalar(value, BareNames::Expand);
            let value = value.map_err(|error| error.with_context(format!("{}.{name}", keys[0])))?;
            map.push((name.into(), value));
        }
        Ok(map)
    }

    /// Expands `value`. If it contains whitespace, as a shell script or a prompt does, `$NAME` is
    /// literal.
    fn expand_value(&self, value: Raw) -> Result<String> {
        if value.as_string_or_json().contains(char::is_whitespace) {
            self.expand_scalar(value, BareNames::Literal)
        } else {
            self.expand_scalar(value, BareNames::Expand)
        }
    }

    /// Converts a string, number or boolean to text, and expands its variables.
    fn expand_scalar(&self, value: Raw, bare_names: BareNames) -> Result<String> {
        if value.is_array() || value.is_object() {
            return Err(Error::invalid("expected a string"));
        }
        self.vars
            .expand_variables(&value.as_string_or_json(), bare_names)
    }
}

/// Converts an array of `NAME=value`, as Docker Compose has it, to an object.
fn convert_assignment_list(value: Raw) -> Result<Option<Json<'static>>> {
    let mut object = Object::default();
    for item in value.iter_items().map(Raw::as_string_or_empty) {
        let (name, value) = item
            .split_once('=')
            .ok_or_else(|| Error::invalid("expected an object, or an array of \"NAME=value\""))?;
        object.set(name.trim().to_string(), value);
    }
    Ok(value.is_array().then(|| Json::from_value(object)))
}
