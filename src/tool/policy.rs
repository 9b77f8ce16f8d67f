//! Decides whether a tool call is permitted and whether it requires approval.
//!
//! Invariant: only the pure functions in this module make these decisions. A catalog contains only
//! permitted tools, and the agent loop checks each model call with [`Policy::get_approval_reason`].

use super::annotations::ToolAnnotations;
use super::kind::Kind;
use crate::codec::json::{Json, Raw};
use crate::config::servers::{ApprovalRules, ToolRef};
use crate::config::settings::ApprovalMode;
use crate::object;

/// A tool's annotations, combined with the config's rules for the tool.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Policy {
    pub annotations: ToolAnnotations,
    /// True if the definition differs from the pinned one.
    pub has_changed: bool,
    requirement: ApprovalRequirement,
    trusts_results: bool,
    requires_read_only: bool,
}

/// Later variants take precedence over earlier ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ApprovalRequirement {
    ByKind,
    /// `autoApprove`.
    Never,
    /// `askFirst`.
    Always,
}

/// The level of untrusted content that may have influenced a model's call.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum TaintLevel {
    Untainted,
    /// Only by results of tools that declare a closed world.
    ClosedWorld,
    #[default]
    Tainted,
}

impl TaintLevel {
    /// Returns the members that store the level. Without `closed_world`, they are those of a reader
    /// that knows only two levels.
    pub fn to_json(self) -> Json<'static> {
        let is_closed_world = (self == TaintLevel::ClosedWorld).then_some(true);
        object! {"tainted": self != TaintLevel::Untainted, "closed_world": is_closed_world}
    }

    pub fn from_json(record: Raw) -> TaintLevel {
        match record.get_fields(["tainted", "closed_world"]) {
            [tainted, _] if tainted.is_false() => TaintLevel::Untainted,
            [_, closed_world] if closed_world.is_true() => TaintLevel::ClosedWorld,
            _ => TaintLevel::Tainted,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ApprovalReason {
    Destructive,
    RunsCode,
    /// The user has declined a call of the tool in this conversation.
    Declined,
    TaintedWrite,
    NewUrl,
    /// A read that passes an attachment to a tool that can reach other hosts.
    SendsFile,
    /// The call requires no approval, but may depend on a pending call in the same response.
    BesidePendingCall,
    /// The call requires no approval, but follows a pending call and must not run before it.
    AfterPendingCall,
    /// `askFirst`, or `TOOL_APPROVAL=strict`.
    Setting,
}

impl ApprovalReason {
    pub fn get_explanation(self) -> &'static str {
        match self {
            ApprovalReason::Destructive => {
                "This can overwrite or delete things, or cannot be undone."
            }
            ApprovalReason::RunsCode => "This runs a command or code, which can do anything.",
            ApprovalReason::Declined => "You have declined this tool before.",
            ApprovalReason::TaintedWrite => {
                "This changes something, and the model may have read text that is not yours."
            }
            ApprovalReason::NewUrl => {
                "This sends a request to an address that the model has made up."
            }
            ApprovalReason::SendsFile => "This sends an attached file to a tool.",
            ApprovalReason::BesidePendingCall | ApprovalReason::AfterPendingCall => {
                "These calls were made together."
            }
            ApprovalReason::Setting => "The bridge is set to ask about this.",
        }
    }
}

impl Policy {
    pub fn new(annotations: ToolAnnotations) -> Policy {
        Policy {
            annotations,
            has_changed: false,
            requirement: ApprovalRequirement::ByKind,
            trusts_results: false,
            requires_read_only: false,
        }
    }

    /// Applies the `rules` of one config entry. The result is independent of the order of entries.
    pub fn with_rules(mut self, rules: &ApprovalRules, tool: ToolRef) -> Policy {
        if rules.read_tools.matches_tool(tool) {
            self.annotations.kind = Kind::ReadOnly;
            self.annotations.is_declared = true;
        }
        if rules.ask_first.matches_tool_or_server(tool) {
            self.requirement = ApprovalRequirement::Always;
        } else if rules.auto_approve.matches_tool(tool) {
            self.requirement = self.requirement.max(ApprovalRequirement::Never);
        }
        self.trusts_results |= rules.trust_results.matches_tool(tool);
        self.requires_read_only |= rules.is_read_only;
        self
    }

    /// Returns the policy for a client that declares itself read-only.
    pub fn to_read_only(self) -> Policy {
        Policy {
            requires_read_only: true,
            ..self
        }
    }

    /// Returns the policy for a helper tool that has no external access, and returns only content
    /// that is already classified.
    pub(super) fn to_internal(mut self) -> Policy {
        self.annotations.is_closed_world = true;
        self.trusts_results = true;
        self
    }

    pub fn is_read_only(self) -> bool {
        self.annotations.kind == Kind::ReadOnly
    }

    pub fn is_permitted(self) -> bool {
        !self.requires_read_only
            || (self.annotations.kind == Kind::ReadOnly && self.annotations.is_declared)
    }

    /// Returns the reason that the call requires approval, or `None` if it requires none.
    /// `has_new_url` tests the arguments, and is called only if that can change the result.
    pub fn get_approval_reason(
        self,
        mode: ApprovalMode,
        taint_level: TaintLevel,
        has_new_url: impl FnOnce() -> bool,
    ) -> Option<ApprovalReason> {
        if mode == ApprovalMode::Off || self.requirement == ApprovalRequirement::Never {
            return None;
        }
        let ToolAnnotations {
            kind,
            is_closed_world,
            runs_code,
            ..
        } = self.annotations;
        let max_level = if is_closed_world {
            TaintLevel::ClosedWorld
        } else {
            TaintLevel::Untainted
        };
        match kind {
            Kind::Destructive if runs_code => Some(ApprovalReason::RunsCode),
            Kind::Destructive => Some(ApprovalReason::Destructive),
            Kind::Additive if taint_level > max_level => Some(ApprovalReason::TaintedWrite),
            Kind::Additive if mode == ApprovalMode::Strict => Some(ApprovalReason::Setting),
            Kind::ReadOnly if taint_level > max_level && !is_closed_world && has_new_url() => {
                Some(ApprovalReason::NewUrl)
            }
            Kind::Additive | Kind::ReadOnly => {
                self.is_ask_first().then_some(ApprovalReason::Setting)
            }
        }
    }

    pub fn is_ask_first(self) -> bool {
        self.requirement == ApprovalRequirement::Always
    }

    /// Returns the approval reason for a call in the same response as a pending call.
    pub fn get_sibling_approval_reason(self, mode: ApprovalMode) -> Option<ApprovalReason> {
        self.get_approval_reason(mode, TaintLevel::Tainted, || false)
            .map(|_| ApprovalReason::BesidePendingCall)
    }

    /// Formats the policy for display, such as `changes (by its name), asks after outside text`.
    pub fn format_summary(self, mode: ApprovalMode) -> String {
        let inference_suffix = if self.annotations.is_declared {
            ""
        } else {
            " (by its name)"
        };
        format!(
            "{}{inference_suffix}, {}",
            self.annotations.kind.as_str(),
            self.describe_approval(mode)
        )
    }

    /// Returns a human-readable description of when a call requires approval.
    pub fn describe_approval(self, mode: ApprovalMode) -> &'static str {
        let requires_approval = |taint_level, has_new_url| {
            self.get_approval_reason(mode, taint_level, || has_new_url)
                .is_some()
        };
        if requires_approval(TaintLevel::Untainted, false) {
            "asks"
        } else if requires_approval(TaintLevel::ClosedWorld, false) {
            "asks after outside text"
        } else if requires_approval(TaintLevel::Tainted, false) {
            "asks after outside text, unless that is from closed-world tools"
        } else if requires_approval(TaintLevel::Tainted, true) {
            "asks only about a new address"
        } else {
            "never asks"
        }
    }

    /// Returns the taint level of a result that could contain an instruction.
    pub fn get_result_taint_level(self) -> TaintLevel {
        match (self.trusts_results, self.annotations.is_closed_world) {
            (true, _) => TaintLevel::Untainted,
            (false, true) => TaintLevel::ClosedWorld,
            (false, false) => TaintLevel::Tainted,
        }
    }
}

#[test]
fn approval_depends_on_kind_rules_mode_and_taint_level() {
    use ApprovalMode::{Auto, Off, Strict};
    use Kind::{Additive, Destructive, ReadOnly};

    // The last column has one letter for each taint level, and then the same with a new URL: `r`
    // runs, `a` requires approval.
    let table = [
        (ReadOnly, "", Auto, "rrrraa"),
        (ReadOnly, "closed", Auto, "rrrrrr"),
        (Additive, "", Auto, "raaraa"),
        (Additive, "closed", Auto, "rrarra"),
        (Destructive, "closed", Auto, "aaaaaa"),
        (ReadOnly, "", Strict, "rrrraa"),
        (Additive, "closed", Strict, "aaaaaa"),
        (Destructive, "askFirst", Off, "rrrrrr"),
        (Destructive, "autoApprove", Auto, "rrrrrr"),
        (ReadOnly, "autoApprove", Auto, "rrrrrr"),
        (Additive, "autoApprove", Strict, "rrrrrr"),
        (ReadOnly, "closed askFirst", Auto, "aaaaaa"),
    ];
    let levels = [
        TaintLevel::Untainted,
        TaintLevel::ClosedWorld,
        TaintLevel::Tainted,
    ];
    for (kind, rules, mode, expected) in table {
        let annotations = ToolAnnotations {
            kind,
            is_declared: true,
            is_closed_world: rules.contains("closed"),
            runs_code: false,
        };
        let requirement = match rules.trim_start_matches("closed ") {
            "autoApprove" => ApprovalRequirement::Never,
            "askFirst" => ApprovalRequirement::Always,
            _ => ApprovalRequirement::ByKind,
        };
        let policy = Policy {
            requirement,
            ..Policy::new(annotations)
        };
        let letters = [false, true].map(|has_new_url| {
            levels.map(|level| {
                policy
                    .get_approval_reason(mode, level, || has_new_url)
                    .map_or('r', |_| 'a')
            })
        });
        assert_eq!(
            String::from_iter(letters.as_flattened()),
            expected,
            "{kind:?} {rules} {mode:?}"
        );
    }
    for level in levels {
        assert_eq!(TaintLevel::from_json(level.to_json().as_raw()), level);
    }
}
