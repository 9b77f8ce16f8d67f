//! Parsers for scalar values, shared by the settings and the config file. The caller prefixes
//! errors with the setting name.

use super::file::expand_home;
use crate::codec::url::Url;
use crate::util::error::{Error, Result};
use crate::util::redaction;
use std::path::PathBuf;
use std::time::Duration;

#[expect(clippy::unnecessary_wraps, reason = "every parser has this signature")]
pub fn parse_text(value: &str) -> Result<String> {
    Ok(value.into())
}

#[expect(clippy::unnecessary_wraps, reason = "every parser has this signature")]
pub fn parse_path(value: &str) -> Result<PathBuf> {
    Ok(expand_home(value))
}

/// Parses a list of directories in `PATH` syntax.
pub fn parse_directories(value: &str) -> Result<Vec<PathBuf>> {
    std::env::split_paths(value)
        .map(|directory| parse_path(directory.to_string_lossy().trim()))
        .collect()
}

pub fn parse_url(value: &str) -> Result<Url> {
    redaction::register_embedded_secrets(value);
    redaction::register_url_path(value);
    Url::parse(value)
}

/// Validates an API key and registers it for redaction.
pub fn parse_secret(value: &str) -> Result<String> {
    redaction::register_secret(value);
    if !value.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return Err(Error::invalid(
            "holds a character that an HTTP header cannot carry; use printable ASCII",
        ));
    }
    Ok(value.into())
}

pub fn parse_port(value: &str) -> Result<u16> {
    value
        .parse()
        .map_err(|_| build_value_error("a port from 0 to 65535", value))
}

pub fn parse_count(value: &str) -> Result<usize> {
    match value.parse::<u32>() {
        Ok(number @ 1..) => Ok(number as usize),
        _ => Err(build_value_error("a whole number above 0", value)),
    }
}

/// Parses a size in megabytes and returns bytes. Accepts the suffixes `M`, `MB`, `G` and `GB`.
pub fn parse_megabytes(value: &str) -> Result<usize> {
    let lowercase = value.to_lowercase();
    let number = lowercase.trim_end_matches(['b', 'i']);
    let (number, shift) = match number.strip_suffix('g') {
        Some(number) => (number, 30),
        None => (number.trim_end_matches('m'), 20),
    };
    match number.trim().parse::<f64>() {
        Ok(number) if (0.0..1e7).contains(&number) => Ok((number * f64::from(1 << shift)) as usize),
        _ => Err(build_value_error("a number of megabytes", value)),
    }
}

pub fn parse_seconds(value: &str) -> Result<Duration> {
    match value.trim_end_matches('s').trim().parse::<f64>() {
        Ok(number) if (0.001..1e9).contains(&number) => Ok(Duration::from_secs_f64(number)),
        _ => Err(build_value_error("a number of seconds above 0", value)),
    }
}

pub fn parse_bool(value: &str) -> Result<bool> {
    match value.to_lowercase().as_str() {
        "1" | "on" | "yes" | "true" => Ok(true),
        "0" | "off" | "no" | "false" => Ok(false),
        _ => Err(build_value_error(
            "on or off (or yes, no, true, false, 1, 0)",
            value,
        )),
    }
}

/// Returns the entry of `choices` whose name equals `value`, ignoring case.
pub fn parse_choice<T: Copy>(value: &str, choices: &[(&str, T)]) -> Result<T> {
    for (name, choice) in choices {
        if name.eq_ignore_ascii_case(value) {
            return Ok(*choice);
        }
    }
    let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
    Err(build_value_error(
        &format!("one of {}", names.join(", ")),
        value,
    ))
}

fn build_value_error(expected: &str, value: &str) -> Error {
    Error::invalid(format!("must be {expected}, not {value:?}"))
}
