//! Assigns tool names that every provider accepts and that are stable across restarts.
//!
//! A tool retains its original name if possible, because the server's descriptions and instructions
//! refer to it. Colliding names both become `server__tool`. A name that is then too long, or still
//! not unique, gets a hash suffix.

use crate::util::ids::compute_short_hash;
use std::collections::{HashMap, HashSet};

/// OpenAI's limit.
const MAX_NAME_BYTES: usize = 64;
const HASH_DIGITS: usize = 8;

// The names of the built-in helper tools.
pub const READ_RESULT: &str = "bridge_read_result";
pub const FIND_TOOLS: &str = "bridge_find_tools";
pub const CALL_TOOL: &str = "bridge_call_tool";
pub const LIST_RESOURCES: &str = "bridge_list_resources";
pub const READ_RESOURCE: &str = "bridge_read_resource";

/// Identifies a tool by its server key and its original name.
#[derive(Clone, Copy)]
pub struct ToolId<'a> {
    pub server: &'a str,
    pub name: &'a str,
}

/// Returns a unique name for each of `tools`, in order. No name is in `reserved`.
pub fn assign_names(tools: &[ToolId], reserved: &[&str]) -> Vec<String> {
    let mut reserved: HashSet<_> = reserved.iter().copied().collect();
    reserved.extend([
        READ_RESULT,
        FIND_TOOLS,
        CALL_TOOL,
        LIST_RESOURCES,
        READ_RESOURCE,
    ]);
    let collisions = find_collisions(tools);

    let mut candidates = Vec::new();
    for ToolId { server, name } in tools {
        if collisions.contains(name) || reserved.contains(name) {
            candidates.push(sanitize_name(&format!("{server}__{name}")));
        } else {
            candidates.push(sanitize_name(name));
        }
    }

    let counts = count_names(candidates.iter().map(String::as_str));
    let mut names = Vec::new();
    for (tool, candidate) in tools.iter().zip(&candidates) {
        // If `a.b` and `a_b` collide, the name that required no sanitizing is retained.
        let is_unique = counts[candidate.as_str()] == 1 || candidate == tool.name;
        if is_unique && !reserved.contains(candidate.as_str()) && candidate.len() <= MAX_NAME_BYTES
        {
            names.push(candidate.clone());
        } else {
            names.push(append_hash(candidate, tool));
        }
    }
    names
}

/// Returns `group__name`, sanitized.
pub fn qualify_name(group: &str, name: &str) -> String {
    let joined = format!("{group}__{name}");
    let sanitized = sanitize_name(&joined);
    if sanitized == joined && sanitized.len() <= MAX_NAME_BYTES {
        return sanitized;
    }
    append_hash(
        &sanitized,
        &ToolId {
            server: group,
            name,
        },
    )
}

/// Returns the names that occur more than once in `tools`.
pub fn find_collisions<'a>(tools: &[ToolId<'a>]) -> HashSet<&'a str> {
    let mut counts = count_names(tools.iter().map(|tool| tool.name));
    counts.retain(|_, count| *count > 1);
    counts.into_keys().collect()
}

fn count_names<'a>(names: impl Iterator<Item = &'a str>) -> HashMap<&'a str, usize> {
    let mut counts = HashMap::new();
    for name in names {
        *counts.entry(name).or_default() += 1;
    }
    counts
}

fn sanitize_name(name: &str) -> String {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    // Gemini requires the first character to be a letter or an underscore.
    if name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
        name
    } else {
        format!("_{name}")
    }
}

fn append_hash(name: &str, tool: &ToolId) -> String {
    let prefix = &name[..name.len().min(MAX_NAME_BYTES - HASH_DIGITS - 1)];
    let hash = compute_short_hash(
        format!("{}\0{}", tool.server, tool.name).as_bytes(),
        HASH_DIGITS,
    );
    format!("{prefix}_{hash}")
}

#[test]
fn assigned_names_are_valid_unique_and_order_independent() {
    let long_name = "x".repeat(60);
    crate::util::seeded::check_property(|random| {
        let mut pairs = HashSet::new();
        for _ in 0..8 {
            let server = random.choose_item(&["a", "My (v2)", "天"]);
            pairs.insert((
                server,
                random.join_fragments(&["a", "_", ".", "see", "1", &long_name], 4),
            ));
        }
        let mut tools: Vec<_> = pairs
            .iter()
            .map(|(server, name)| ToolId { server, name })
            .collect();
        let names = assign_names(&tools, &["see"]);
        assert_eq!(names.iter().collect::<HashSet<_>>().len(), names.len());
        for name in &names {
            assert!(name != "see" && name.len() <= MAX_NAME_BYTES && *name == sanitize_name(name));
        }
        tools.reverse();
        assert!(assign_names(&tools, &["see"]).iter().rev().eq(&names));
    });
    let tools = [("a", "x"), ("b", "x"), ("b", "y.z"), ("b", "w")];
    let tools = tools.map(|(server, name)| ToolId { server, name });
    assert_eq!(assign_names(&tools, &[]), ["a__x", "b__x", "y_z", "w"]);
}
