//! The tool approval rules of a server, model or key entry.

use super::filter;
use super::filter::ToolRef;
use super::section::Section;
use crate::config::values;
use crate::util::error::Result;

/// The keys that Cline, Kiro, Roo Code and Gemini CLI use.
const AUTO_APPROVE_KEYS: &[&str] = &["autoApprove", "alwaysAllow", "autoApprovedTools", "trust"];

/// `disabledAutoApproveTools` is Cherry Studio's alias.
const ASK_FIRST_KEYS: &[&str] = &["askFirst", "disabledAutoApproveTools"];

#[rustfmt::skip]
pub const APPROVAL_KEYS: &[&str] = &[
    "autoApprove", "askFirst", "trustResults", "readTools", "readOnly",
    "alwaysAllow", "autoApprovedTools", "trust", "disabledAutoApproveTools",
];

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ApprovalRules {
    pub auto_approve: ToolPatterns,
    pub ask_first: ToolPatterns,
    pub trust_results: ToolPatterns,
    pub read_tools: ToolPatterns,
    pub is_read_only: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ToolPatterns(pub(super) Vec<String>);

impl ApprovalRules {
    pub(super) fn from_section(section: &Section) -> Result<ApprovalRules> {
        Ok(ApprovalRules {
            auto_approve: ToolPatterns::from_section(section, AUTO_APPROVE_KEYS)?,
            ask_first: ToolPatterns::from_section(section, ASK_FIRST_KEYS)?,
            trust_results: ToolPatterns::from_section(section, &["trustResults"])?,
            read_tools: ToolPatterns::from_section(section, &["readTools"])?,
            is_read_only: section.get_booleans("readOnly")?.contains(&true),
        })
    }

    /// Returns the patterns that match none of `tools`, which usually indicates a typo.
    pub fn find_unmatched_patterns(&self, tools: &[ToolRef]) -> Vec<String> {
        let lists = [
            &self.auto_approve,
            &self.ask_first,
            &self.trust_results,
            &self.read_tools,
        ];
        let is_used = |pattern: &str| {
            tools
                .iter()
                .any(|tool| filter::matches_tool_loosely(pattern, *tool))
        };
        let patterns = lists.into_iter().flat_map(|list| &list.0);
        patterns
            .filter(|pattern| !is_used(pattern))
            .cloned()
            .collect()
    }
}

impl ToolPatterns {
    /// Parses the patterns under `keys`. `true` matches every tool, and `false` matches none.
    fn from_section(section: &Section, keys: &[&str]) -> Result<ToolPatterns> {
        let mut patterns = Vec::new();
        for pattern in filter::parse_pattern_lists(section, keys)?.concat() {
            match values::parse_bool(&pattern) {
                Ok(true) => patterns.push("*".into()),
                Ok(false) => {}
                Err(_) => patterns.push(pattern),
            }
        }
        Ok(ToolPatterns(patterns))
    }

    pub fn matches_tool(&self, tool: ToolRef) -> bool {
        self.0
            .iter()
            .any(|pattern| filter::matches_tool_loosely(pattern, tool))
    }

    /// Also matches `prod*` against the server name, as `denyTools` does. For restrictive rules
    /// only.
    pub fn matches_tool_or_server(&self, tool: ToolRef) -> bool {
        self.matches_tool(tool)
            || self
                .0
                .iter()
                .any(|pattern| filter::matches_server_prefix(pattern, tool))
    }
}
