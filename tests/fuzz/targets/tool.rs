//! Any schema converts to a portable schema of bounded size, and coercion returns an object and is
//! idempotent.
//!
//! The input is a tool's input schema, then model-generated arguments.
#![no_main]

use flybridge::codec::json;
use flybridge::codec::json::Raw;
use flybridge::object;
use flybridge::tool::arguments::coerce_arguments;
use flybridge::tool::{ToolSpec, schema};
use flybridge_fuzz::{assert_valid_json, split_arguments};

libfuzzer_sys::fuzz_target!(|input: &[u8]| check_input(input));

fn check_input(input: &[u8]) {
    let [input_schema, raw_arguments] = split_arguments(input).map(json::repair_unicode);
    let Ok(input_schema) = Raw::parse(&input_schema) else {
        return;
    };
    if input_schema.to_tree().is_none() {
        return;
    }
    let republished = schema::to_republished(input_schema);
    assert!(
        assert_valid_json(republished.as_text())
            .get("type")
            .equals_str("object")
    );
    let spec =
        ToolSpec::from_definition(object! {"name": "f", "inputSchema": input_schema}.as_raw());
    for schema in [&spec.schema, &spec.ollama_schema] {
        let size = schema.as_text().len();
        assert!(
            size < 1 << 20,
            "{} bytes became {size}",
            input_schema.as_text().len()
        );
        let schema = assert_valid_json(schema.as_text());
        assert!(schema.get("type").equals_str("object") && schema.get("properties").is_object());
        assert_eq!(
            schema.get_fields(["$ref", "anyOf", "oneOf", "allOf", "const"]),
            [Raw::NULL; 5]
        );
    }
    if let Ok(coerced) = coerce_arguments(&raw_arguments, spec.schema.as_raw()) {
        assert!(
            assert_valid_json(coerced.as_text()).is_object(),
            "{coerced:?}"
        );
        assert_eq!(
            coerce_arguments(coerced.as_text(), spec.schema.as_raw()),
            Ok(coerced),
            "coercion must be idempotent"
        );
    }
}
