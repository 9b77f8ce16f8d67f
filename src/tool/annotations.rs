//! Classifies a tool's side effects by its annotations or, if it has none, by its definition.
//!
//! MCP 2025-11-25, Schema, `ToolAnnotations`.

use super::classification::Evidence;
use super::kind::Kind;
use crate::codec::json::Raw;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ToolAnnotations {
    pub kind: Kind,
    /// True if the tool's provider or the config declares `kind`. Otherwise it is inferred from the
    /// name.
    pub is_declared: bool,
    /// True if the tool accesses no external system, so a URL in its arguments is never requested.
    pub is_closed_world: bool,
    /// True if the tool takes a command, code or SQL.
    pub runs_code: bool,
}

impl ToolAnnotations {
    /// `definition` is an MCP `Tool`.
    pub fn from_definition(definition: Raw) -> ToolAnnotations {
        let evidence = Evidence::from_definition(definition);
        let hints = definition.get("annotations").get_fields([
            "readOnlyHint",
            "destructiveHint",
            "openWorldHint",
            "idempotentHint",
        ]);
        let [read_only, destructive, open_world, _] = hints;
        let is_declared = hints.iter().any(|hint| !hint.is_null());
        let kind = if !is_declared {
            evidence.infer_kind()
        } else if read_only.is_true() {
            Kind::ReadOnly
        } else if destructive.is_false() {
            Kind::Additive
        } else {
            Kind::Destructive
        };
        ToolAnnotations {
            kind,
            is_declared,
            is_closed_world: open_world.is_false(),
            runs_code: evidence.runs_code(),
        }
    }

    /// Returns the stricter of each property of `self` and `other`.
    pub fn to_stricter(self, other: ToolAnnotations) -> ToolAnnotations {
        ToolAnnotations {
            kind: self.kind.max(other.kind),
            is_declared: self.is_declared && other.is_declared,
            is_closed_world: self.is_closed_world && other.is_closed_world,
            runs_code: self.runs_code || other.runs_code,
        }
    }
}

#[test]
fn annotations_take_precedence_over_name_inference() {
    let cases = [
        (
            "delete_all",
            r#"{"readOnlyHint": true, "destructiveHint": true}"#,
            Kind::ReadOnly,
        ),
        ("get_user", r#"{"readOnlyHint": false}"#, Kind::Destructive),
        ("get_user", r#"{"openWorldHint": false}"#, Kind::Destructive),
        (
            "delete_all",
            r#"{"destructiveHint": false}"#,
            Kind::Additive,
        ),
        ("get_user", r#"{"title": "Get a user"}"#, Kind::ReadOnly),
    ];
    for (name, annotations, kind) in cases {
        let tool = crate::object! {"name": name, "annotations": Raw::parse(annotations).unwrap()};
        assert_eq!(
            ToolAnnotations::from_definition(tool.as_raw()).kind,
            kind,
            "{name}"
        );
    }
}
