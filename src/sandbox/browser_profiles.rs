//! Browser servers keep a profile, with its logins, in `~/.cache`. A confined server has a private
//! cache, so it starts with an empty profile.

use super::file_system::FileSystem;
use crate::config::servers::Program;
use std::path::Path;

/// Part of a server's package name, a directory in `~/.cache`, and the prefix of its profiles.
const PROFILE_LOCATIONS: [(&str, &str, &str); 3] = [
    ("playwright", "ms-playwright-mcp", "mcp-"),
    ("playwright", "ms-playwright", "mcp-"),
    ("chrome-devtools", "chrome-devtools-mcp", "chrome-profile"),
];

/// With one of these options, a server does not use its default profile.
#[rustfmt::skip]
const PROFILE_OPTIONS: [&str; 7] = [
    "--user-data-dir", "--userDataDir", "--isolated", "--extension", "--cdp-endpoint",
    "--browser-url", "--browserUrl",
];

/// Returns a warning if `home` has a profile that `program` would use without a sandbox.
pub fn explain_unused_profiles(
    program: &Program,
    home: &Path,
    file_system: &dyn FileSystem,
) -> Option<String> {
    let words = || program.args.iter().chain([&program.command]);
    if words().any(|word| PROFILE_OPTIONS.iter().any(|name| word.starts_with(name))) {
        return None;
    }
    let mut profiles = Vec::new();
    for (package, directory, prefix) in PROFILE_LOCATIONS {
        if words().any(|word| word.contains(package) && word.contains("mcp")) {
            let directory = home.join(".cache").join(directory);
            let prefix = directory.join(prefix).display().to_string();
            let entries = file_system.list_directory(&directory);
            let names = entries.iter().map(|path| path.display().to_string());
            profiles.extend(names.filter(|name| name.starts_with(&prefix)));
        }
    }
    (!profiles.is_empty()).then(|| {
        format!(
            "the server has a private browser profile, without the logins in {}; \
             to use those, add `--user-data-dir` and that path to its `args`",
            profiles.join(" or ")
        )
    })
}
