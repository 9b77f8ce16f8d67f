//! The rendered tool result preserves every text and every number literal, except for registered
//! secrets.
#![no_main]

use flybridge::codec::json;
use flybridge::codec::json::{Json, Raw};
use flybridge::tool::result::JsonLayout;
use flybridge::tool::result::{redact_secrets, render_result};
use flybridge::util::redaction;
use flybridge_fuzz::assert_valid_json;

/// Also in `seeds.py`.
const SECRET: &str = "k7Qz9-x2Vw4";

libfuzzer_sys::fuzz_target!(
    init: redaction::register_secret(SECRET),
    |input: &[u8]| check_input(input)
);

fn check_input(input: &[u8]) {
    let text = json::repair_unicode(input);
    if json::check_limits(&text).is_err() {
        return;
    }
    let Ok(parsed) = Raw::parse(&text) else {
        return;
    };
    let result = redact_secrets(Json::from(parsed).into_owned());
    let result = assert_valid_json(result.as_text());
    for layout in [JsonLayout::Verbatim, JsonLayout::Minified] {
        check_rendering(result, layout);
    }
}

fn check_rendering(result: Raw, layout: JsonLayout) {
    let rendered = render_result(result, layout);
    assert!(!rendered.text.contains(SECRET), "{:?}", rendered.text);

    let [content, structured] = result.get_fields(["content", "structuredContent"]);
    if rendered.text.contains("(binary data)") {
        return;
    }
    assert!(rendered.images.len() <= content.iter_items().count());
    let assert_contains = |expected: &str| {
        assert!(
            rendered.text.contains(expected),
            "{expected:?} in {:?}",
            rendered.text
        );
    };
    for block in content.iter_items() {
        let [text, resource] = block.get_fields(["text", "resource"]);
        if let Some(text) = text.as_string().filter(|_| resource.is_null()) {
            match Raw::parse(&text) {
                Ok(json) if layout == JsonLayout::Minified => {
                    collect_numbers(json).into_iter().for_each(assert_contains);
                }
                _ => assert_contains(&text),
            }
        }
    }
    collect_numbers(structured)
        .into_iter()
        .for_each(assert_contains);
}

fn collect_numbers(value: Raw<'_>) -> Vec<&str> {
    if value.as_number::<f64>().is_some() && !value.is_string() {
        return vec![value.as_text()];
    }
    let children = value
        .iter_items()
        .chain(value.iter_members().map(|(_, value)| value));
    children.flat_map(collect_numbers).collect()
}
