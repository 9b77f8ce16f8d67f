//! Reads and rewrites the config file for the commands that edit it.

use crate::config::file::read_text;
use crate::config::servers::Config;
use crate::config::settings::Settings;
use crate::os::files;
use crate::util::error::{Error, Result};

pub fn read_config(settings: &Settings) -> Result<String> {
    let text = read_text(&settings.config_file)?.unwrap_or_default();
    if text.contains(char::REPLACEMENT_CHARACTER) {
        let cause = format!(
            "{} is not UTF-8, so editing would corrupt it",
            settings.config_file.display()
        );
        return Err(Error::invalid(cause).with_hint("save it as UTF-8"));
    }
    crate::config::jsonc::parse(&text)
        .map_err(|error| error.with_context(settings.config_file.display()))?;
    Ok(text)
}

pub fn parse_config(text: &str, settings: &Settings) -> Result<Config> {
    Config::parse(text, &settings.vars, &settings.model)
        .map_err(|error| error.with_context(settings.config_file.display()))
}

/// Reads, edits and replaces the config file under a lock, so that no concurrent edit is lost.
pub fn update_config(
    settings: &Settings,
    edit_text: impl FnOnce(&str) -> Result<String>,
) -> Result<()> {
    let path = &settings.config_file;
    let write_error = |error| Error::invalid(format!("cannot write {}: {error}", path.display()));
    let _lock = files::lock_parent_directory(path).map_err(write_error)?;
    let text = edit_text(&read_config(settings)?)?;
    files::replace_file(path, text.as_bytes()).map_err(write_error)
}
