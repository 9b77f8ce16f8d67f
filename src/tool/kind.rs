//! The kinds of side effect that a tool can have.

/// Ordered from the least to the most strictly handled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    ReadOnly,
    Additive,
    Destructive,
}

impl Kind {
    pub fn as_str(self) -> &'static str {
        match self {
            Kind::ReadOnly => "reads",
            Kind::Additive => "changes",
            Kind::Destructive => "destroys",
        }
    }
}
