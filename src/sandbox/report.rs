//! What a server can reach, for `flybridge check`, `/status` and the log.

use super::denial::{self, Denial};
use super::file_system::{FileKind, FileSystem, RealFileSystem};
use super::host::{Host, get_host};
use super::policy::{DATA_DIRECTORIES, PolicyInput};
use super::proxy::LastDenial;
use super::rules::{Access, Rules};
use crate::codec::json::Json;
use crate::config::servers::SandboxRules;
use crate::object;
use std::path::{Path, PathBuf};

const OWN_DIRECTORY_HINT: &str = "use a directory of its own, or set \"sandbox\": false";

#[derive(Default)]
pub struct Report {
    /// `None` if the server is unconfined.
    rules: Option<Rules>,
    /// What it can reach, or why it is unconfined.
    pub summary: String,
    /// The operations that this kernel cannot deny.
    pub gaps: Vec<&'static str>,
    /// One for each path that the entry names, and the server cannot use in full.
    pub warnings: Vec<String>,
    restricts_network: bool,
    /// `None` without a host list.
    pub(super) proxy_denial: Option<LastDenial>,
    /// The private home and working directory contain symlinks to the real ones.
    private_root: PathBuf,
}

impl Report {
    pub(super) fn for_unconfined(reason: &str) -> Report {
        Report {
            summary: format!("not sandboxed: {reason}"),
            ..Report::default()
        }
    }

    pub(super) fn for_confined(
        input: &PolicyInput,
        rules: Rules,
        host: &Host,
        private_home: &Path,
    ) -> Report {
        let explicit = input.explicit_rules.clone().unwrap_or_default();
        let private_root = private_home.parent().unwrap_or(private_home);
        let mut writable = vec![private_root.display().to_string()];
        if input.explicit_rules.is_none() {
            writable.extend(
                host.home
                    .iter()
                    .map(|home| format!("the non-hidden entries of {}", home.display())),
            );
            writable.extend(DATA_DIRECTORIES.map(String::from));
        }
        let mut readable = vec!["the system".to_string()];
        let mut warnings = Vec::new();
        let requested = [
            &input.named_paths[..],
            &explicit.allow_write,
            &explicit.allow_read,
        ]
        .concat();
        for path in &requested {
            let target = RealFileSystem.resolve_path(path);
            let name = path.display().to_string();
            let list = match rules.get_access(&target) {
                Access::Write => Some(&mut writable),
                Access::Read => Some(&mut readable),
                Access::None | Access::List => None,
            };
            if let Some(list) = list.filter(|list| !list.contains(&name)) {
                list.push(name);
            }
            let is_denied_by_entry = explicit
                .deny_read
                .iter()
                .any(|denied| path.starts_with(denied));
            let warning = explain_limitation(&target, &rules, host).filter(|_| !is_denied_by_entry);
            warnings.extend(warning.filter(|warning| !warnings.contains(warning)));
        }
        let exceptions = explicit
            .deny_read
            .iter()
            .map(|path| format!("; cannot read {}", path.display()));
        let exceptions = exceptions.chain(
            explicit
                .deny_write
                .iter()
                .map(|path| format!("; cannot write {}", path.display())),
        );
        Report {
            summary: format!(
                "writes {}; reads {}{}; {}",
                writable.join(", "),
                readable.join(", "),
                String::from_iter(exceptions),
                describe_network(&explicit)
            ),
            rules: Some(rules),
            warnings,
            restricts_network: explicit.restricts_network(),
            private_root: private_root.into(),
            ..Report::default()
        }
    }

    /// Returns what an operator must know: what is not enforced, and what the server cannot use.
    pub fn list_limitations(&self) -> Vec<String> {
        let exemption = (!self.is_confined()).then(|| self.summary.clone());
        let gaps = (!self.gaps.is_empty())
            .then(|| format!("this kernel cannot deny {}", self.gaps.join("; ")));
        exemption
            .into_iter()
            .chain(gaps)
            .chain(self.warnings.clone())
            .collect()
    }

    pub fn is_confined(&self) -> bool {
        self.rules.is_some()
    }

    pub(super) fn can_read(&self, path: &Path) -> bool {
        self.rules.as_ref().is_none_or(|rules| {
            rules.get_access(&RealFileSystem.resolve_path(path)) >= Access::Read
        })
    }

    /// Returns true if the sandbox grants a file that has been protected since it was built.
    pub fn is_outdated(&self) -> bool {
        self.is_confined()
            && get_host()
                .protected_paths
                .iter()
                .any(|path| self.can_read(path))
    }

    /// Returns a hint if `output`, from the server, looks like a denial by its sandbox.
    pub fn explain_denial(&self, output: &str) -> Option<String> {
        let rules = self.rules.as_ref()?;
        if let Some(message) = self
            .proxy_denial
            .as_ref()
            .and_then(LastDenial::take_message)
        {
            return Some(format!(
                "the sandbox has just denied a connection: {message}"
            ));
        }
        let subject = match denial::classify_output(output)? {
            Denial::Network => {
                let hint = "the sandbox restricts its network; \
                            add the host to `sandbox.network.allowedDomains`";
                return self.restricts_network.then(|| hint.into());
            }
            Denial::CacheMiss => {
                let hint = "a sandboxed server has a private package cache, which it cannot fill \
                            offline; list the package in `dependencies` and start the server \
                            once with a network, or set \"sandbox\": false";
                return Some(hint.into());
            }
            Denial::Path(None) => "a path".into(),
            Denial::Path(Some(path)) => {
                let path = RealFileSystem.resolve_path(&self.private_root.join("work").join(path));
                let directory = path.parent().unwrap_or(&path);
                if rules.get_access(&path) == Access::Write
                    && rules.find_restricted_descendant(directory).is_none()
                {
                    return None;
                }
                if let Some(hint) = explain_permanent_denial(&path, rules, &get_host()) {
                    return Some(hint);
                }
                path.display().to_string()
            }
        };
        let hint = format!(
            "the sandbox may have denied {subject}; to allow it, list it in \
             `sandbox.filesystem.allowWrite` or `allowRead`, or set \"sandbox\": false"
        );
        Some([&[hint], &self.warnings[..]].concat().join("; "))
    }

    pub fn to_json(&self) -> Json<'static> {
        let state = match (self.is_confined(), self.gaps.is_empty()) {
            (true, true) => "enforced",
            (true, false) => "partial",
            (false, _) => "off",
        };
        object! {
            "state": state,
            "summary": self.summary,
            "not_enforced": self.gaps,
            "warnings": self.warnings,
        }
    }
}

fn describe_network(rules: &SandboxRules) -> String {
    let allowed = match &rules.allowed_domains {
        Some(domains) if domains.is_empty() => return "has no network".into(),
        Some(domains) => domains.join(", "),
        None if rules.restricts_network() => "any public host".into(),
        None => "any host".into(),
    };
    let exceptions = rules
        .denied_domains
        .iter()
        .map(|domain| format!(", but not {domain}"));
    format!("connects to {allowed}{}", String::from_iter(exceptions))
}

/// Returns a hint if neither `allowRead` nor `allowWrite` can grant the resolved `path`.
fn explain_permanent_denial(path: &Path, rules: &Rules, host: &Host) -> Option<String> {
    let resolve = |path: &PathBuf| RealFileSystem.resolve_path(path);
    let protected_paths = Vec::from_iter(host.protected_paths.iter().map(resolve));
    let is_protected = protected_paths.iter().any(|root| path.starts_with(root));
    if is_protected && rules.get_access(path) == Access::None {
        return Some(format!(
            "the sandbox denies {} to every server, and no key allows it",
            path.display()
        ));
    }
    let directory = path.parent().filter(|_| !is_protected)?;
    let is_split = host.home.iter().any(|home| resolve(home) == directory)
        || protected_paths
            .iter()
            .any(|root| root.starts_with(directory));
    (is_split && RealFileSystem.get_kind(path).is_none()).then(|| {
        format!(
            "the sandbox denied {}, since a server cannot create files directly in {}; \
             {OWN_DIRECTORY_HINT}",
            path.display(),
            directory.display()
        )
    })
}

/// Returns why the server cannot fully use `target`, a resolved path that its entry names.
fn explain_limitation(target: &Path, rules: &Rules, host: &Host) -> Option<String> {
    let (name, kind) = (target.display(), RealFileSystem.get_kind(target));
    let is_protected = |path: &Path| {
        let mut protected_paths = host.protected_paths.iter().chain(&host.data_directory);
        protected_paths.any(|protected| path.starts_with(RealFileSystem.resolve_path(protected)))
    };
    let is_script = target.extension().is_some_and(|extension| {
        ["py", "js", "mjs", "cjs", "ts", "sh", "jar"]
            .iter()
            .any(|known| extension == *known)
    });
    let directory = match kind {
        Some(FileKind::Directory) => target,
        _ => target.parent()?,
    };
    match rules.get_access(target) {
        Access::None if is_protected(target) => Some(format!(
            "{name} belongs to the bridge, and is denied; {OWN_DIRECTORY_HINT}"
        )),
        // A word such as `/mcp` is more likely a URL path.
        Access::None if directory.parent().is_none() => None,
        Access::None if kind.is_none() => Some(format!(
            "{name} does not exist, and the server cannot create it; \
             create a directory first, or for a file, {OWN_DIRECTORY_HINT}"
        )),
        Access::Write if !is_script && kind != Some(FileKind::Executable) => {
            let cause = match rules.find_restricted_descendant(directory) {
                Some((_, path)) if is_protected(path) => format!(
                    "it contains the bridge's own files, such as {}, which are denied",
                    path.display()
                ),
                Some((_, path)) => format!("it contains {}, which is restricted", path.display()),
                None if rules.get_access(directory) < Access::Write
                    && !directory.starts_with("/dev") =>
                {
                    "it is not granted as a whole".into()
                }
                None => return None,
            };
            Some(format!(
                "{name}: the server cannot create, rename or delete files directly in {}, \
                 since {cause}; {OWN_DIRECTORY_HINT}",
                directory.display()
            ))
        }
        _ => None,
    }
}
