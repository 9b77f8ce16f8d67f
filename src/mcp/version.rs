//! Protocol revisions, and the `_meta` keys with which a modern request declares its revision.

use crate::codec::json::{Json, Raw, ToJson};
use crate::object;
use std::fmt;

/// MCP 2026-07-28, Versioning, "Protocol Version Negotiation".
pub const UNSUPPORTED_VERSION: i64 = -32022;

pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
pub const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
pub const CLIENT_INFO_KEY: &str = "io.modelcontextprotocol/clientInfo";
pub const SERVER_INFO_KEY: &str = "io.modelcontextprotocol/serverInfo";

/// A protocol revision. Variants are ordered from oldest to newest.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum Version {
    V2024_11_05,
    V2025_03_26,
    V2025_06_18,
    V2025_11_25,
    V2026_07_28,
}

impl Version {
    pub const MODERN: Version = Version::V2026_07_28;
    pub const NEWEST_LEGACY: Version = Version::V2025_11_25;
    pub const LEGACY: [Version; 4] = [
        Version::V2024_11_05,
        Version::V2025_03_26,
        Version::V2025_06_18,
        Version::V2025_11_25,
    ];

    pub fn parse_legacy(name: &str) -> Option<Version> {
        Version::LEGACY
            .into_iter()
            .find(|version| version.as_str() == name)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Version::V2024_11_05 => "2024-11-05",
            Version::V2025_03_26 => "2025-03-26",
            Version::V2025_06_18 => "2025-06-18",
            Version::V2025_11_25 => "2025-11-25",
            Version::V2026_07_28 => "2026-07-28",
        }
    }

    pub fn is_modern(self) -> bool {
        self >= Version::MODERN
    }

    pub fn is_listed_in(self, versions: Raw) -> bool {
        versions
            .iter_items()
            .any(|version| version.equals_str(self.as_str()))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl ToJson for Version {
    fn write_json(&self, out: &mut String) {
        self.as_str().write_json(out);
    }
}

/// Builds the `clientInfo` or `serverInfo` object for this program.
pub fn build_implementation_info(name: &str) -> Json<'static> {
    object! {"name": name, "version": env!("CARGO_PKG_VERSION")}
}
