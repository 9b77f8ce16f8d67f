//! Resolves a path whose file name differs from the real name only in Unicode representation.
//!
//! macOS puts a narrow no-break space before "PM" in screenshot names, and stores `é` decomposed. A
//! model writes an ASCII space and the composed character.

use crate::config::file::expand_home;
use std::ffi::OsStr;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::{fs, io};
use unicode_normalization::UnicodeNormalization;

const MAX_DIRECTORY_ENTRIES: usize = 50_000;

/// The soft hyphen, zero-width characters, bidi controls, the emoji variation selector and the BOM.
const INVISIBLE: [RangeInclusive<char>; 6] = [
    '\u{ad}'..='\u{ad}',
    '\u{200b}'..='\u{200f}',
    '\u{202a}'..='\u{202e}',
    '\u{2060}'..='\u{2069}',
    '\u{fe0f}'..='\u{fe0f}',
    '\u{feff}'..='\u{feff}',
];

/// Returns the canonical path for `raw_path`, without symlinks or `..`.
pub fn resolve_path(raw_path: &str) -> io::Result<PathBuf> {
    fs::canonicalize(expand_home(raw_path)).or_else(|error| {
        // A terminal escapes the spaces in the path of a dragged file.
        let unescaped = expand_home(&raw_path.replace("\\ ", " "));
        fs::canonicalize(find_equivalent_path(&unescaped).ok_or(error)?)
    })
}

fn find_equivalent_path(path: &Path) -> Option<PathBuf> {
    let mut resolved = PathBuf::from(".");
    let mut remaining_searches = 0..4;
    for name in path {
        if resolved.join(name).exists() {
            resolved.push(name);
            continue;
        }
        remaining_searches.next()?;
        let expected = normalize_name(name);
        let entries = fs::read_dir(&resolved)
            .ok()?
            .flatten()
            .take(MAX_DIRECTORY_ENTRIES);
        let mut matches = entries.filter(|entry| normalize_name(&entry.file_name()) == expected);
        resolved = matches.next().filter(|_| matches.next().is_none())?.path();
    }
    Some(resolved)
}

fn normalize_name(name: &OsStr) -> String {
    let is_invisible = |c: &char| INVISIBLE.iter().any(|range| range.contains(c));
    let name = name.to_string_lossy();
    let visible = name.nfd().filter(|c| !is_invisible(c));
    visible
        .map(|c| if c.is_whitespace() { ' ' } else { c })
        .collect()
}
