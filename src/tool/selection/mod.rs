//! Ranks tools and text passages by their relevance to a query.

pub mod query;
pub mod ranking;
pub mod search;
