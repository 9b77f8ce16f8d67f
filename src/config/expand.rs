//! The syntax of variable references. The caller supplies the values.

use crate::util::error::{Error, Result};

/// Whether `$NAME`, without braces, is a reference. In a shell script or a prompt it is literal.
#[derive(Clone, Copy, PartialEq)]
pub enum BareNames {
    Expand,
    Literal,
}

/// Replaces each `${reference}` for which `resolve` returns a value, and leaves the rest unchanged.
pub fn substitute_references(
    mut text: &str,
    resolve: impl Fn(&str) -> Result<Option<String>>,
) -> Result<String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${")
        && let Some((reference, after)) = rest.split_once('}')
    {
        expanded.push_str(before);
        match resolve(reference)? {
            Some(value) => expanded.push_str(&value),
            None => expanded.extend(["${", reference, "}"]),
        }
        text = after;
    }
    Ok(expanded + text)
}

/// Resolves `NAME`, `env:NAME` or `NAME:-default`. An unset variable without a default is an error.
///
/// Returns `None` if `reference` is not a variable name, such as a shell's `${1}` or `${name%.*}`.
pub fn resolve_variable(
    reference: &str,
    lookup: impl Fn(&str) -> Option<String>,
) -> Result<Option<String>> {
    let reference = reference.strip_prefix("env:").unwrap_or(reference);
    let (name, default) = match reference.split_once(":-") {
        Some((name, default)) => (name, Some(default)),
        None => (reference, None),
    };
    let is_name = name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(is_name_char);
    if !is_name {
        return Ok(None);
    }
    match lookup(name).or(default.map(String::from)) {
        Some(value) => Ok(Some(value)),
        None => Err(Error::invalid(format!("the variable {name} is not set"))
            .with_hint("set it in the environment or in .env")),
    }
}

/// Rewrites opencode's `{env:V}` and `{file:path}`, and Gemini CLI's `$V`, to `${…}` syntax.
pub fn normalize_references(text: &str, bare_names: BareNames) -> String {
    let mut normalized = String::new();
    let mut rest = text;
    while let Some(c) = rest.chars().next() {
        let opens_reference = rest.starts_with("{env:") || rest.starts_with("{file:");
        if opens_reference && !normalized.ends_with('$') {
            normalized.push('$');
        }
        let starts_word = normalized.is_empty() || normalized.ends_with([' ', '=', ':', '/']);
        normalized.push(c);
        rest = &rest[c.len_utf8()..];
        if c == '$' && starts_word && bare_names == BareNames::Expand {
            let name_length = rest.find(|c| !is_name_char(c)).unwrap_or(rest.len());
            let (name, after) = rest.split_at(name_length);
            // Matches uppercase names only, so that a password containing `$` is unchanged.
            if name.starts_with(|c: char| c.is_ascii_uppercase()) && name == name.to_uppercase() {
                normalized.extend(["{", name, "}"]);
                rest = after;
            }
        }
    }
    normalized
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}
