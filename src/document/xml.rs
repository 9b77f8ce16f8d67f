//! Scans the regular XML that programs write. It is no validating parser.

const ENTITIES: [(&str, &str); 5] = [
    ("&lt;", "<"),
    ("&gt;", ">"),
    ("&quot;", "\""),
    ("&apos;", "'"),
    ("&amp;", "&"),
];

pub fn decode_entities(text: &str) -> String {
    let mut decoded = String::from(text);
    if text.contains('&') {
        for (entity, character) in ENTITIES {
            decoded = decoded.replace(entity, character);
        }
    }
    decoded
}

/// Iterates over each tag's name without its prefix, its attributes, and the text after it. The
/// name of an end tag begins with `/`, and keeps its prefix.
pub fn iter_tags(xml: &str) -> impl Iterator<Item = (&str, &str, &str)> {
    xml.split('<').filter_map(|rest| {
        let (tag, text) = rest.split_once('>')?;
        let (name, attributes) = tag
            .trim_end_matches('/')
            .split_once(char::is_whitespace)
            .unwrap_or((tag.trim_end_matches('/'), ""));
        let local_name = name
            .split_once(':')
            .filter(|_| !name.starts_with('/'))
            .map_or(name, |(_, name)| name);
        Some((local_name, attributes, text))
    })
}

pub fn get_attribute(attributes: &str, name: &str) -> Option<String> {
    let (_, rest) = attributes.split_once(&format!("{name}=\""))?;
    Some(decode_entities(rest.split('"').next()?))
}

#[test]
fn tags_have_local_names() {
    let tags = Vec::from_iter(iter_tags(r#"<x:a b="&lt;1"/><w:t>Hi</w:t><c/>"#));
    assert_eq!(
        tags,
        [
            ("a", r#"b="&lt;1""#, ""),
            ("t", "", "Hi"),
            ("/w:t", "", ""),
            ("c", "", "")
        ]
    );
    assert_eq!(get_attribute(tags[0].1, "b").unwrap(), "<1");
}
