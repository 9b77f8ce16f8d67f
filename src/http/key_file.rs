//! `DATA_DIR/api-key`: the API key that is generated if `API_KEY` is unset. Stored format, version
//! 1: the key, followed by a newline.

use crate::config::file::read_text;
use crate::config::values;
use crate::os::files;
use crate::util::error::{Error, Result};
use crate::util::ids;
use std::fmt::Display;
use std::io;
use std::path::Path;

pub fn read_or_create_key(path: &Path) -> Result<String> {
    if let Some(key) = read_key(path)? {
        return Ok(key);
    }
    // Lock the directory, so that two bridge processes that start concurrently use the same key.
    let _lock =
        files::lock_parent_directory(path).map_err(|error| build_storage_error(path, error))?;
    if let Some(key) = read_key(path)? {
        return Ok(key);
    }
    values::parse_secret(&create_key(path).map_err(|error| build_storage_error(path, error))?)
}

/// Reads the key in `path`. Returns `None` if the file is missing or empty.
fn read_key(path: &Path) -> Result<Option<String>> {
    let text = read_text(path).map_err(|error| build_storage_error(path, error))?;
    let key = text.as_deref().map(str::trim).filter(|key| !key.is_empty());
    key.map(values::parse_secret).transpose()
}

fn create_key(path: &Path) -> io::Result<String> {
    let mut random_bytes = [0; 24];
    aws_lc_rs::rand::fill(&mut random_bytes).map_err(io::Error::other)?;
    let key = format!("fb-{}", ids::encode_hex(&random_bytes));
    files::write_private_file(path, format!("{key}\n").as_bytes())?;
    Ok(key)
}

fn build_storage_error(path: &Path, error: impl Display) -> Error {
    Error::invalid(format!(
        "cannot store the API key in {}: {error}",
        path.display()
    ))
    .with_hint("set API_KEY, or DATA_DIR to a writable directory")
}
