//! Adds and removes servers and API keys in the config text, preserving comments and line endings.

use super::config::is_server_entry;
use crate::config::jsonc;
use crate::config::spelling::normalize_key;
use crate::util::error::{Error, Result};
use jsonc_parser::cst::{CstNode, CstObject, CstObjectProp};

/// Returns `text` with `"name": entry` appended to its servers. `entry` is single-line JSON.
pub fn add_server(text: &str, name: &str, entry: &str) -> Result<String> {
    add_entry(text, name, entry, |root| {
        find_server_maps(root)
            .into_iter()
            .next()
            .unwrap_or_else(|| root.object_value_or_set("mcpServers"))
    })
}

/// Like `add_server`, for an entry of `keys`.
pub fn add_key(text: &str, name: &str, entry: &str) -> Result<String> {
    add_entry(text, name, entry, |root| {
        find_key_maps(root)
            .pop()
            .unwrap_or_else(|| root.object_value_or_set("keys"))
    })
}

fn add_entry(
    text: &str,
    name: &str,
    entry: &str,
    select_map: fn(&CstObject) -> CstObject,
) -> Result<String> {
    let tree = jsonc::parse_tree(text)?;
    let root = tree
        .object_value_or_create()
        .ok_or_else(|| Error::invalid("expected a JSON object at the top level"))?;
    // Inserts `entry` as raw text, because the crate would format an object on several lines.
    let value = select_map(&root).append(name, "".into()).value();
    if let Some(literal) = value.and_then(|value| value.as_string_lit()) {
        literal.set_raw_value(entry.into());
    }
    Ok(jsonc::restore_placeholders(&tree.to_string()))
}

/// Returns `text` without the server `name`, or `None` if `text` does not define that server.
pub fn remove_server(text: &str, name: &str) -> Result<Option<String>> {
    remove_entry(text, name, find_server_maps)
}

/// Like `remove_server`, for an entry of `keys`.
pub fn remove_key(text: &str, name: &str) -> Result<Option<String>> {
    remove_entry(text, name, find_key_maps)
}

fn remove_entry(
    text: &str,
    name: &str,
    find_maps: fn(&CstObject) -> Vec<CstObject>,
) -> Result<Option<String>> {
    let tree = jsonc::parse_tree(text)?;
    let maps = tree.object_value().map_or_default(|root| find_maps(&root));
    let mut entries = maps.iter().flat_map(CstObject::properties);
    let entry = entries.find(|entry| {
        let is_null = entry
            .value()
            .is_none_or(|value| value.as_null_keyword().is_some());
        get_key(entry) == name && !is_null
    });
    Ok(entry.map(|entry| {
        remove_property(&entry);
        jsonc::restore_placeholders(&tree.to_string())
    }))
}

/// Returns the objects in `root` that map server names to entries.
fn find_server_maps(root: &CstObject) -> Vec<CstObject> {
    let mut maps = Vec::new();
    for property in root.properties() {
        match (
            &*normalize_key(&get_key(&property)),
            property.object_value(),
        ) {
            ("mcpservers" | "servers" | "contextservers", Some(map)) => maps.push(map),
            ("mcp", Some(section)) => maps.extend(find_server_maps(&section)),
            _ => {}
        }
    }
    let is_server =
        |value| jsonc::convert_to_json(value).is_ok_and(|json| is_server_entry(json.as_raw()));
    if maps.is_empty()
        && root
            .properties()
            .iter()
            .filter_map(CstObjectProp::value)
            .any(is_server)
    {
        maps.push(root.clone());
    }
    maps
}

fn find_key_maps(root: &CstObject) -> Vec<CstObject> {
    let properties = root
        .properties()
        .into_iter()
        .filter(|property| normalize_key(&get_key(property)) == "keys");
    properties
        .filter_map(|property| property.object_value())
        .collect()
}

fn get_key(property: &CstObjectProp) -> String {
    jsonc::restore_placeholders(&property.decoded_name().unwrap_or_default())
}

/// Removes `property`, one adjacent comma, and its line if that becomes blank.
/// `CstObjectProp::remove` would also delete the comments on that line.
fn remove_property(property: &CstObjectProp) {
    let comma = property.trailing_comma();
    if let Some(comma) = comma.or_else(|| property.previous_property()?.trailing_comma()) {
        comma.remove();
    }
    let previous = property
        .previous_siblings()
        .find(|node| !node.is_whitespace());
    let next = property.next_siblings().find(|node| !node.is_whitespace());
    let mut nodes = property.children();
    if let Some(newline) = previous.filter(CstNode::is_newline)
        && next.is_some_and(|node| node.is_newline())
    {
        nodes.extend(
            property
                .previous_siblings()
                .take_while(CstNode::is_whitespace),
        );
        nodes.push(newline);
    }
    nodes.into_iter().for_each(CstNode::remove);
}

#[test]
fn edits_preserve_comments_and_other_servers() {
    crate::util::seeded::check_property(|random| {
        let mut gap =
            || random.join_fragments(&[" ", "\n", "\r\n", "// é, }\n", "/* \"b\": { */"], 3);
        let gaps = [(); 6].map(|()| gap());
        let comma = random.choose_item(&["", ","]);
        let [g0, g1, g2, g3, g4, g5] = &gaps;
        let servers = format!(r#"{g1}"a": {{"url": 1}}{g2},{g3}"b": {{"url": 2}}{comma}{g4}"#);
        let text = format!(r#"{g0}{{"servers": {{{servers}}}{g5}}}"#);
        let names = |text: &str| {
            let json = jsonc::parse(text).unwrap();
            String::from_iter(
                json.as_raw()
                    .get("servers")
                    .iter_members()
                    .map(|(name, _)| name),
            )
        };
        let comments = |text: &str| text.matches("é").count() + text.matches("*/").count();
        let added = add_server(&text, "c", "{}").unwrap();
        assert_eq!(
            (names(&added), comments(&added)),
            ("abc".into(), comments(&text)),
            "{added}"
        );
        let name = random.choose_item(&["a", "b", "c"]);
        let removed = remove_server(&added, name).unwrap().unwrap();
        assert_eq!(
            (names(&removed), comments(&removed)),
            ("abc".replace(name, ""), comments(&text))
        );
    });
    let added = add_server("// Note.", "a", "{}").unwrap();
    assert_eq!(
        added,
        "// Note.\n{\n  \"mcpServers\": {\n    \"a\": {}\n  }\n}\n"
    );
    let fresh = add_server("", "a", "{}").unwrap();
    assert_eq!(fresh, "{\n  \"mcpServers\": {\n    \"a\": {}\n  }\n}\n");
    assert_eq!(
        remove_server(&add_server(&fresh, "b", "{}").unwrap(), "b"),
        Ok(Some(fresh))
    );
}

#[test]
fn edits_preserve_crlf_fences_and_zero_width_spaces() {
    let text = "```json\n{\u{200b}\n  \"a\": {\"url\": \"```\"} // Note.\n}\n```\n";
    let text = text.replace('\n', "\r\n");
    let added = add_server(&text, "b", r#"{ "url": 1 }"#).unwrap();
    let expected = text.replace(" // Note.", ", // Note.\r\n  \"b\": { \"url\": 1 }");
    assert_eq!(added, expected);
    assert_eq!(remove_server(&added, "b"), Ok(Some(text)));
}

#[test]
fn deep_nesting_does_not_overflow_the_stack() {
    let parse_and_edit = || {
        for depth in [100, 512, 100_000] {
            let text = format!("{}null{}", r#"{"mcp":"#.repeat(depth), "}".repeat(depth));
            let vars = crate::config::vars::Vars::default();
            let settings = crate::config::settings::Settings::from_vars(vars).unwrap();
            let config = super::Config::parse(&text, &settings.vars, &settings.model);
            assert_eq!(config.is_ok(), depth <= 100);
            assert_eq!(add_server(&text, "a", "{}").is_ok(), depth <= 512);
            assert_eq!(remove_server(&text, "a").is_ok(), depth <= 512);
        }
    };
    let builder = std::thread::Builder::new().stack_size(384 * 1024);
    builder.spawn(parse_and_edit).unwrap().join().unwrap();
}
