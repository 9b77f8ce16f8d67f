//! Parses the `WWW-Authenticate` header (RFC 6750, section 3, and RFC 9728, section 5.1).

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Challenge {
    pub metadata_url: String,
    pub scope: String,
    pub is_insufficient_scope: bool,
}

impl Challenge {
    pub fn parse(mut header: &str) -> Challenge {
        let mut challenge = Challenge::default();
        while let Some((before, rest)) = header.split_once('=') {
            let rest = rest.trim_start();
            let value;
            (value, header) = match rest.strip_prefix('"') {
                Some(quoted) => split_at_closing_quote(quoted),
                None => rest.split_once([',', ' ']).unwrap_or((rest, "")),
            };
            match &*before
                .trim_end()
                .rsplit([',', ' '])
                .next()
                .unwrap_or("")
                .to_lowercase()
            {
                "resource_metadata" => challenge.metadata_url = value.into(),
                "scope" => challenge.scope = value.into(),
                "error" => challenge.is_insufficient_scope = value == "insufficient_scope",
                _ => {}
            }
        }
        challenge
    }
}

fn split_at_closing_quote(text: &str) -> (&str, &str) {
    let end = text
        .match_indices('"')
        .find(|(index, _)| !text[..*index].ends_with('\\'));
    end.map_or((text, ""), |(index, _)| {
        (&text[..index], &text[index + 1..])
    })
}

/// Returns the union of the space-separated scope `lists`, without duplicates.
pub fn merge_scopes<'a>(lists: impl IntoIterator<Item = &'a str>) -> String {
    let mut scopes = Vec::new();
    for scope in lists.into_iter().flat_map(str::split_whitespace).take(1000) {
        if !scopes.contains(&scope) {
            scopes.push(scope);
        }
    }
    scopes.join(" ")
}

#[test]
fn parse_ignores_parameters_inside_error_description() {
    crate::util::seeded::check_property(|random| {
        let description = random.join_fragments(&["scope=", "x", ",", " ", "\\\"", "é"], 8);
        let header = format!(r#"Bearer scope="a b", error_description="{description}","#)
            + r#"error=insufficient_scope, resource_metadata="/m?a=1""#;
        let expected = Challenge {
            metadata_url: "/m?a=1".into(),
            scope: "a b".into(),
            is_insufficient_scope: true,
        };
        assert_eq!(Challenge::parse(&header), expected);
    });
}
