//! Tool schema conversion for the model, and coercion of the model's arguments.

use crate::harness::*;

fn build_tool_with_schema(name: &str, schema: Value) -> Value {
    json!({"name": name, "inputSchema": schema})
}

fn create_add_tool_env() -> TestEnv {
    let properties = json!({
        "n": {"type": "integer"},
        "exact": {"type": "boolean"},
        "label": {"type": "string"},
    });
    TestEnv::new().with_tools([build_tool_with_schema(
        "add",
        json!({"type": "object", "properties": properties, "required": ["n"]}),
    )])
}

#[test]
fn empty_arguments_become_empty_object() {
    for bridge in start_in_both_modes(TestEnv::new) {
        for empty_arguments in ["", " ", "null"] {
            assert_eq!(
                bridge.run_tool_calls([call_tool("fetch", empty_arguments)]),
                ["fetch ran"]
            );
            assert_eq!(
                bridge.model.get_last_request().get_tool_calls()[0]["function"]["arguments"],
                "{}"
            );
        }
        assert_eq!(bridge.server.get_call_arguments(), vec![json!({}); 3]);
    }
}

#[test]
fn unambiguous_arguments_are_coerced() {
    for bridge in start_in_both_modes(create_add_tool_env) {
        for (generated, expected) in [
            (
                json!({"n": "17", "exact": "true", "label": "007"}),
                json!({"n": 17, "exact": true, "label": "007"}),
            ),
            (json!(r#"{"n": 17}"#), json!({"n": 17})),
            (
                json!({"n": 9007199254740993_u64}),
                json!({"n": 9007199254740993_u64}),
            ),
        ] {
            bridge.run_tool_calls([call_tool("add", generated)]);
            assert_eq!(bridge.server.get_call_arguments().pop(), Some(expected));
        }
    }
}

#[test]
fn invalid_arguments_return_error_to_model() {
    for bridge in start_in_both_modes(create_add_tool_env) {
        let results = bridge.run_tool_calls([
            call_tool("add", r#"{"n": oops"#),
            call_tool("add", "[1]"),
            call_tool("add", r#"{"n": 1}"#),
        ]);
        assert_contains(&results[0], "JSON");
        assert_contains(&results[1], "object");
        assert_eq!(bridge.server.get_call_arguments(), [json!({"n": 1})]);
    }
}

#[test]
fn tool_call_truncated_by_token_limit_is_not_executed() {
    for bridge in start_in_both_modes(TestEnv::new) {
        for arguments in ["", r#"{"text": "rm -rf /tmp/sc"#] {
            bridge
                .model
                .enqueue_responses([call_tool("echo", arguments).with_finish_reason("length")]);
            let response = bridge.send_prompt("Go.");
            assert!(response.calls.is_empty());
            assert_eq!(response.finish, "length");
        }
        assert!(bridge.server.get_called_tools().is_empty());
    }
}

#[test]
fn unusual_schemas_are_normalized_without_semantic_change() {
    let build_schema = |property| json!({"type": "object", "properties": {"p": property}});
    let definitions = json!({"$defs": {
        "City": {"type": "string", "enum": ["Paris"]},
        "Tree": {"type": "object", "properties": {"child": {"$ref": "#/$defs/Tree"}}},
    }});
    let tools = [
        build_tool_with_schema("bare", json!({"type": "object"})),
        build_tool_with_schema("absent", Value::Null),
        build_tool_with_schema(
            "referring",
            merge_json(
                build_schema(json!({"$ref": "#/$defs/City"})),
                definitions.clone(),
            ),
        ),
        build_tool_with_schema(
            "recursive",
            merge_json(build_schema(json!({"$ref": "#/$defs/Tree"})), definitions),
        ),
        build_tool_with_schema("dangling", build_schema(json!({"$ref": "#/nowhere"}))),
        build_tool_with_schema("anything", build_schema(json!(true))),
        build_tool_with_schema("list", build_schema(json!({"type": "array"}))),
        build_tool_with_schema(
            "either",
            json!({"oneOf": [build_schema(json!({"type": "string"}))]}),
        ),
    ];
    for upstream in [Upstream::OpenAi, Upstream::OLLAMA] {
        let bridge = TestEnv::new()
            .with_upstream(upstream)
            .with_tools(tools.clone())
            .start_bridge();
        bridge.send_prompt("Go.");
        let model_request = bridge.model.get_last_request();
        let property = |tool| model_request.get_schema(tool)["properties"]["p"].take();
        assert_eq!(model_request.get_tool_names().len(), tools.len());
        assert_not_contains(&model_request["tools"], "$ref");
        assert_eq!(model_request.get_schema("bare")["properties"], json!({}));
        assert_eq!(property("referring")["enum"], json!(["Paris"]));
        assert!(property("anything").is_object() && property("list")["items"].is_object());
        assert_eq!(property("either")["type"], "string");
    }
}
