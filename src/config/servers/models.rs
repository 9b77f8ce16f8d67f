//! The entries of `models`: additional model names, each with its own upstream and tools.

use super::scope::{Scope, ServerNames};
use super::section::Section;
use crate::codec::url::Url;
use crate::config::settings::{ModelSettings, get_root_path};
use crate::config::values;
use crate::util::error::{ErrorKind, Result};

const KEYS: [&str; 7] = [
    "model", "baseUrl", "apiKey", "context", "vision", "system", "fallback",
];

pub struct NamedModel {
    pub name: String,
    /// An error, such as an unset variable, fails only this model's requests.
    pub settings: Result<ModelSettings>,
    /// True if the entry sets `model` or `baseUrl`.
    pub has_explicit_model: bool,
    pub system_prompt: String,
    pub fallback: Vec<String>,
    pub scope: Scope,
}

impl NamedModel {
    pub(super) fn from_section(
        name: &str,
        entry: &Section,
        servers: &[ServerNames],
        defaults: &ModelSettings,
    ) -> Result<NamedModel> {
        let scope = Scope::from_section(entry, &KEYS, servers)?;
        let settings = parse_model_settings(entry, defaults).map_err(|error| {
            error
                .with_context(format!("model {name:?}"))
                .with_kind(ErrorKind::Misconfigured)
        });

        Ok(NamedModel {
            name: name.into(),
            settings,
            has_explicit_model: entry.has_key(&["model", "baseUrl"]),
            system_prompt: entry.get_string(&["system"])?.unwrap_or_default(),
            fallback: entry.get_strings(&["fallback"])?.unwrap_or_default(),
            scope,
        })
    }
}

/// Parses the model settings in `entry`, using `defaults` for omitted keys.
fn parse_model_settings(entry: &Section, defaults: &ModelSettings) -> Result<ModelSettings> {
    let mut settings = defaults.clone();
    if let Some(base_url) = entry.parse(&["baseUrl"], values::parse_url)? {
        settings.base_url = base_url;
    }
    settings.name = entry.get_string(&["model"])?.or(settings.name);

    // Never send the default API key to another server. Another model may lack vision support.
    if !is_same_server(&settings.base_url, &defaults.base_url) {
        settings.api_key = None;
        settings.has_vision = None;
    } else if settings.name != defaults.name {
        settings.has_vision = None;
    }
    settings.api_key = entry
        .parse(&["apiKey"], values::parse_secret)?
        .or(settings.api_key);
    settings.context_length = entry
        .parse(&["context"], values::parse_count)?
        .or(settings.context_length);
    settings.has_vision = entry
        .parse(&["vision"], values::parse_bool)?
        .or(settings.has_vision);
    Ok(settings)
}

fn is_same_server(a: &Url, b: &Url) -> bool {
    a.get_origin() == b.get_origin() && get_root_path(a) == get_root_path(b)
}
