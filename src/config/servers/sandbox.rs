//! A server's `sandbox` and `sandboxEnabled`, in VS Code's format.

use super::scope::check_keys;
use super::section::Section;
use crate::config::file::expand_home;
use crate::config::values;
use crate::util::error::{Error, Result};
use std::path::{self, PathBuf};

#[derive(Debug, Clone, Default, PartialEq)]
pub enum SandboxConfig {
    #[default]
    Default,
    Disabled,
    Explicit(SandboxRules),
}

/// All paths are absolute.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct SandboxRules {
    pub allow_read: Vec<PathBuf>,
    pub allow_write: Vec<PathBuf>,
    pub deny_read: Vec<PathBuf>,
    pub deny_write: Vec<PathBuf>,
    /// `None` allows every domain.
    pub allowed_domains: Option<Vec<String>>,
    pub denied_domains: Vec<String>,
}

impl SandboxConfig {
    /// `sandboxEnabled` takes its rules from the top level of the file, unless `entry` has some.
    pub(super) fn parse(entry: &Section, top_level: &Section) -> Result<SandboxConfig> {
        let is_enabled = entry.get_booleans("sandboxEnabled")?.contains(&true);
        // VS Code has had the rules in the entry, at the top level, and in `mcp`.
        let mcp = top_level.get_subsection(&["mcp"])?;
        let sources = [entry, &mcp, top_level];
        let source = sources
            .into_iter()
            .find(|section| section.has_key(&["sandbox"]))
            .unwrap_or(entry);
        if source.get(&["sandbox"]).is_object() && (is_enabled || entry.has_key(&["sandbox"])) {
            let rules = SandboxRules::parse(&source.get_subsection(&["sandbox"])?);
            return rules
                .map(SandboxConfig::Explicit)
                .map_err(|error| error.with_context("sandbox"));
        }
        Ok(match entry.parse(&["sandbox"], values::parse_bool)? {
            None if !is_enabled => SandboxConfig::Default,
            Some(false) if !is_enabled => SandboxConfig::Disabled,
            _ => SandboxConfig::Explicit(SandboxRules::default()),
        })
    }

    pub fn get_rules(&self) -> Option<&SandboxRules> {
        match self {
            SandboxConfig::Explicit(rules) => Some(rules),
            SandboxConfig::Default | SandboxConfig::Disabled => None,
        }
    }
}

impl SandboxRules {
    /// An unknown key is an error, since ignoring a rule would allow more than intended.
    fn parse(sandbox: &Section) -> Result<SandboxRules> {
        let file_system = sandbox.get_subsection(&["filesystem"])?;
        let network = sandbox.get_subsection(&["network"])?;
        check_keys(sandbox, &["filesystem", "network"])?;
        check_keys(
            &file_system,
            &["allowRead", "allowWrite", "denyRead", "denyWrite"],
        )?;
        check_keys(&network, &["allowedDomains", "deniedDomains"])?;
        Ok(SandboxRules {
            allow_read: parse_list(&file_system, "allowRead", parse_path)?,
            allow_write: parse_list(&file_system, "allowWrite", parse_path)?,
            deny_read: parse_list(&file_system, "denyRead", parse_path)?,
            deny_write: parse_list(&file_system, "denyWrite", parse_path)?,
            allowed_domains: network
                .has_key(&["allowedDomains"])
                .then(|| parse_list(&network, "allowedDomains", parse_domain))
                .transpose()?,
            denied_domains: parse_list(&network, "deniedDomains", parse_domain)?,
        })
    }

    /// Returns true if some domains are allowed, and others are not.
    pub fn needs_proxy(&self) -> bool {
        self.allowed_domains
            .as_ref()
            .map_or(!self.denied_domains.is_empty(), |domains| {
                !domains.is_empty()
            })
    }

    pub fn restricts_network(&self) -> bool {
        self.allowed_domains.is_some() || !self.denied_domains.is_empty()
    }
}

fn parse_list<T>(
    section: &Section,
    key: &str,
    parse_item: fn(&str) -> Result<T>,
) -> Result<Vec<T>> {
    let items = section.get_all_lists(&[key])?.concat();
    let parsed: Result<_> = items.iter().map(|item| parse_item(item.trim())).collect();
    parsed.map_err(|error| error.with_context(key))
}

fn parse_path(text: &str) -> Result<PathBuf> {
    let path = text.strip_suffix("/**").unwrap_or(text);
    if path.contains('*') {
        return Err(Error::invalid(format!(
            "{text:?} is a pattern, which Landlock cannot enforce"
        ))
        .with_hint("list each file or directory"));
    }
    path::absolute(expand_home(path))
        .map_err(|error| Error::invalid(format!("{text:?} is not a path: {error}")))
}

/// Accepts `host`, `host:port`, `*.domain`, a network in CIDR notation, and an origin's URL.
fn parse_domain(text: &str) -> Result<String> {
    let domain = text
        .rsplit("://")
        .next()
        .unwrap_or(text)
        .trim_end_matches(['/', '.']);
    let name = match domain.split_once('/') {
        Some((address, prefix_length)) if prefix_length.parse::<u8>().is_ok() => address,
        _ => domain.strip_prefix("*.").unwrap_or(domain),
    };
    let is_valid = name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_.:[]".contains(c));
    if domain != "*" && (name.is_empty() || !is_valid) {
        return Err(Error::invalid(format!("{text:?} is not a domain"))
            .with_hint("write one ASCII host name, `*.domain` or IP network in each item"));
    }
    Ok(domain.to_lowercase())
}
