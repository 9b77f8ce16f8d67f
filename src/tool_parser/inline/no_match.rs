//! The error returned when text does not parse as a list of calls.

#[derive(Debug, PartialEq)]
pub enum NoMatch {
    /// The text may parse once more input arrives.
    Incomplete,
    Invalid,
}
