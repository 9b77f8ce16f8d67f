//! Reads config files and expands user-supplied paths.

use crate::util::error::{Error, Result};
use crate::util::sync::lock;
use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

/// Every file that a config has referenced since the process started.
static SECRET_FILES: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// Decodes `path` as UTF-8, or as UTF-16 if it has that BOM. Returns `None` if the file is missing.
pub fn read_text(path: &Path) -> Result<Option<String>> {
    match std::fs::read(path) {
        Ok(bytes) => Ok(Some(encoding_rs::UTF_8.decode(&bytes).0.into())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::invalid(format!(
            "cannot read {}: {error}",
            path.display()
        ))),
    }
}

/// Reads a file that the config references. Returns an error if `path` does not exist.
pub(super) fn read_required_file(path: &str) -> Result<String> {
    let file = expand_home(path);
    let text =
        read_text(&file)?.ok_or_else(|| Error::invalid(format!("file {path} does not exist")))?;
    lock(&SECRET_FILES).insert(file);
    Ok(text)
}

/// Returns the files that `envFile` and `${file:…}` have referenced.
pub fn list_secret_files() -> BTreeSet<PathBuf> {
    lock(&SECRET_FILES).clone()
}

/// Rejects a `value` that is not valid UTF-8. Only values are checked, so a comment may use another
/// encoding.
pub(super) fn check_encoding(value: &str) -> Result<()> {
    if value.contains([char::REPLACEMENT_CHARACTER, '\0']) {
        return Err(Error::invalid(
            "the text is not UTF-8; save the file as UTF-8",
        ));
    }
    Ok(())
}

pub(super) fn normalize_line_endings(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// Returns `path` with a leading `~` replaced by the home directory.
pub fn expand_home(path: &str) -> PathBuf {
    match (Path::new(path).strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}
