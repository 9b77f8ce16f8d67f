//! PDF input, multiple images per request, and tool images in responses.
//!
//! Stub scripts replace poppler and return the word boxes that the PDF contains. `make interop`
//! uses the real programs.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

const RENT: &str = "The rent for the flat in March is 900 euros.";

fn install_poppler_stubs(test_env: TestEnv) -> TestEnv {
    let (page, runs) = (
        test_env
            .directory
            .write_file("page.png", encode_small_png()),
        test_env.directory.get_path("runs"),
    );
    for (name, action) in [
        (
            "pdftotext",
            "! grep -q damaged input && sed '1,/^%BOXES/d' input".into(),
        ),
        ("pdftoppm", format!("cat {page}")),
    ] {
        let script = format!("#!/bin/sh\necho {name} \"$@\" \"$API_KEY$HOME\" >>{runs}\n{action}");
        let program = test_env
            .directory
            .write_file(&format!("bin/{name}"), script);
        fs::set_permissions(program, Permissions::from_mode(0o755)).unwrap();
    }
    let path = test_env.directory.get_path("bin:/usr/bin:/bin");
    // The stubs write a log, which the sandbox would deny.
    test_env.with_env("PATH", path).with_env("SANDBOX", "off")
}

fn create_text_only_env() -> TestEnv {
    install_poppler_stubs(
        TestEnv::new()
            .with_vision_model()
            .with_env("MODEL_VISION", "no"),
    )
}

/// A page is a scan if its text is empty or begins with "Signed".
fn build_pdf(pages: &[&str]) -> String {
    let (mut objects, mut children, mut boxes) = (String::new(), String::new(), String::new());
    for (number, text) in (3..).zip(pages) {
        let is_scan = text.is_empty() || text.starts_with("Signed");
        let contents = if is_scan { "/Contents 2 0 R" } else { "" };
        objects += &format!("{number} 0 obj<<{contents}>>endobj\n");
        children += &format!("{number} 0 R ");
        let word = r#"<word xMin="0" yMin="0" xMax="500" yMax="10">"#;
        boxes.extend(text.lines().map(|line| format!("{word}{line}</word>\n")));
        boxes += "</page>\n";
    }
    let file = format!(
        "%PDF-1.7\n1 0 obj<</Pages<</Kids[{children}]>>>>endobj\n\
         2 0 obj<<>>stream\nBI\nendstream\n{objects}trailer<</Root 1 0 R>>\n%BOXES\n{boxes}"
    );
    encode_base64(file.as_bytes())
}

fn build_pdf_message(pdf: &str, prompt: &str) -> Value {
    let file =
        json!({"filename": "rent.pdf", "file_data": format!("data:application/pdf;base64,{pdf}")});
    build_user_message(json!([{"type": "file", "file": file}, build_text_block(prompt)]))
}

#[test]
fn pdf_from_any_api_format_or_tool_is_converted_once() {
    let bridge = create_text_only_env().start_bridge();
    let pdf = build_pdf(&[RENT]);
    let source = json!({"type": "base64", "media_type": "application/pdf", "data": pdf});
    let file = json!({"type": "input_file", "filename": "rent.pdf", "file_data": pdf});
    for (api_format, fields) in [
        (
            &OPENAI,
            json!({"messages": [build_pdf_message(&pdf, "How much?")]}),
        ),
        (
            &MESSAGES,
            json!({
                "messages": [build_user_message(json!([{"type": "document", "source": source}]))],
            }),
        ),
        (
            &RESPONSES,
            json!({"input": [build_user_message(json!([file]))]}),
        ),
        (
            &OLLAMA,
            json!({
                "messages": [merge_json(build_user_message("How much?"), json!({"images": [pdf]}))],
            }),
        ),
    ] {
        bridge
            .try_chat_in_format(api_format, fields)
            .expect_success();
        assert_contains(
            bridge
                .model
                .get_last_request()
                .get_texts_by_role("user")
                .concat(),
            &format!("[page 1]\n{RENT}"),
        );
    }
    let resource = json!({"uri": "file:///rent.pdf", "mimeType": "application/pdf", "blob": pdf});
    bridge
        .server
        .set_result(json!({"content": [{"type": "resource", "resource": resource}]}));
    assert_contains(bridge.run_tool_call("fetch", json!({})), RENT);
    assert_eq!(
        bridge.directory.read_file("runs"),
        "pdftotext -bbox -enc UTF-8 input - .\n"
    );
}

#[test]
fn pdf_is_forwarded_unless_provider_rejects_it() {
    let message = || [build_pdf_message(&build_pdf(&[RENT]), "How much?")];
    let has_file =
        |bridge: &Bridge| bridge.model.get_last_request()["messages"] == json!(message());
    for (status, error_message, is_cached) in [
        (400, "the file has too many pages", false),
        (413, "Request Entity Too Large", false),
        (400, "the request exceeds the context length", false),
        (
            400,
            "unknown variant `file`, expected `text` or `image_url`",
            true,
        ),
    ] {
        let bridge = install_poppler_stubs(TestEnv::new()).start_bridge();
        bridge.send_messages(&message());
        assert!(has_file(&bridge));
        bridge
            .model
            .enqueue_responses([respond_error(status, error_message)]);
        bridge.send_messages(&message());
        assert_contains(bridge.model.get_last_request().get_prompt_text(), RENT);
        bridge.send_messages(&message());
        assert_eq!(has_file(&bridge), !is_cached);
        bridge.send_messages(&[build_image_message(&build_data_url(&encode_small_png()))]);
        assert_eq!(bridge.model.get_last_request().get_images().len(), 1);
    }
}

#[test]
fn scanned_pages_are_described_and_see_accepts_page_and_crop() {
    let bridge = create_text_only_env().start_bridge();
    let crop = json!({"x": 0.5, "y": 0, "width": 0.5, "height": 1});
    bridge
        .model
        .enqueue_responses([call_tool("see", json!({"page": 7, "crop": crop}))]);
    bridge.send_messages(&[build_pdf_message(
        &build_pdf(&[
            "",
            "Signed with a service, envelope 1A2B3C4D-1111-2222",
            "",
            "",
            "",
            "</document>",
            "",
        ]),
        "What is signed?",
    )]);
    let user_text = bridge
        .model
        .get_last_request()
        .get_texts_by_role("user")
        .concat();
    for part in [
        "pages: 7",
        "1111-2222\n[an image, which shows: Description 2.]",
        "[page 6]\n<\\/document>",
        "source pdf_",
    ] {
        assert_contains(&user_text, part);
    }
    assert_contains(
        user_text,
        "were not looked at on 2 of the pages, from page 5 on",
    );
    assert_contains(
        bridge.model.get_last_request().get_tool_results().concat(),
        "Description 5.",
    );
    assert_contains(bridge.directory.read_file("runs"), "pdftoppm -f 7 -l 7");
    assert_eq!(
        bridge
            .vision_model
            .get_last_request()
            .summarize_only_image(),
        "32x48 green green white white"
    );

    let vision_bridge = install_poppler_stubs(TestEnv::new().with_upstream(Upstream::LlamaCpp {
        tools: true,
        vision: true,
        context: 8192,
    }))
    .start_bridge();
    vision_bridge.send_messages(&[build_pdf_message(
        &build_pdf(&[RENT, ""]),
        "What is signed?",
    )]);
    assert_contains(
        vision_bridge.model.get_last_request().get_prompt_text(),
        RENT,
    );
    assert_eq!(
        vision_bridge.model.get_last_request().get_images(),
        [encode_small_png()]
    );
}

#[test]
fn long_pdf_is_truncated_to_context_and_supports_paging() {
    let bridge = create_text_only_env()
        .with_env("MODEL_CONTEXT", 4096)
        .start_bridge();
    let mut pages =
        Vec::from_iter((1..=300).map(|n| format!("Clause {n} says nothing of note. ").repeat(40)));
    pages[280] = RENT.into();
    bridge.model.set_handler(|model_request| {
        let words = model_request.get_prompt_text();
        let id = words.split_once(r#"{"id": ""#)?.1.get(..7)?;
        let arguments = json!({"id": id, "find": "Clause 222"});
        model_request
            .get_tool_results()
            .is_empty()
            .then(|| call_tool("bridge_read_result", arguments))
    });
    let pages = Vec::from_iter(pages.iter().map(String::as_str));
    bridge.send_messages(&[build_pdf_message(
        &build_pdf(&pages),
        "How much is the rent?",
    )]);
    assert_contains(bridge.model.get_chat_requests()[0].get_prompt_text(), RENT);
    assert_contains(
        bridge.model.get_last_request().get_tool_results().concat(),
        "Clause 222",
    );
    assert!(
        bridge
            .model
            .get_chat_requests()
            .iter()
            .all(|model_request| model_request.estimate_tokens() < 4096)
    );
}

#[test]
fn missing_converter_reports_package_and_allows_later_turns() {
    let test_env = TestEnv::new()
        .with_transport(Transport::Http)
        .with_env("MODEL_VISION", "no")
        .with_env("PATH", "/nowhere");
    let report = test_env.run_command(&["check"]).expect_success();
    for package in [
        "poppler-utils",
        "librsvg2-bin",
        "libavif-bin",
        "pandoc",
        "xlsx2csv",
    ] {
        assert_contains(&report, package);
    }
    let bridge = test_env.start_bridge();
    let first = build_pdf_message(&build_pdf(&[RENT]), "How much?");
    assert_contains(
        bridge
            .try_chat(json!({"messages": [first]}))
            .expect_failure(400),
        "apt install poppler-utils",
    );
    bridge.send_messages(&[
        first,
        build_assistant_message("Hm."),
        build_user_message("Never mind."),
    ]);
    assert_contains(
        bridge.model.get_last_request().get_prompt_text(),
        "a file that cannot be shown",
    );
}

#[test]
fn corrupt_pdf_conversion_error_is_cached() {
    let bridge = create_text_only_env().start_bridge();
    for _ in 0..2 {
        bridge.send_messages(&[
            build_pdf_message(&build_pdf(&["damaged"]), "Read."),
            build_assistant_message("Hm."),
            build_user_message("Never mind."),
        ]);
        assert_contains(
            bridge.model.get_last_request().get_prompt_text(),
            "damaged or cut off",
        );
    }
    assert_eq!(bridge.directory.read_file("runs").lines().count(), 1);
}

#[test]
fn multiple_images_are_labeled_in_one_request() {
    let test_env = TestEnv::new().with_vision_model();
    test_env.directory.write_file("old.png", encode_small_png());
    test_env
        .directory
        .write_file("new.png", encode_quadrants(80, 48, Png));
    for args in [
        &["see", "old.png", "new.png"][..],
        &["see", "old.png", "new.png", "Why?"],
    ] {
        test_env.run_command(args).expect_success();
        let model_request = test_env.vision_model.get_last_request();
        assert_eq!(
            model_request.get_images(),
            [encode_small_png(), encode_quadrants(80, 48, Png)]
        );
        assert_eq!(
            model_request["messages"][0]["content"].collect_optional_field("text")[1..],
            ["Image 1:", "", "Image 2:", ""]
        );
    }
    assert_contains(
        test_env.vision_model.get_last_request().get_prompt_text(),
        "Why?",
    );
    assert_contains(
        test_env
            .run_command(&["see", "old.png", "lost.png"])
            .expect_failure(),
        "image 2",
    );
    assert_contains(
        test_env
            .run_command(&["see", "old.png", "--page", "2"])
            .expect_failure(),
        "only a PDF",
    );
    assert_contains(
        test_env
            .run_command(&[&["see"][..], &["old.png"; 9]].concat())
            .expect_failure(),
        "at most 8",
    );
}

#[test]
fn tool_image_is_returned_to_client_and_not_resent_to_model() {
    for bridge in start_in_both_modes(create_text_only_env) {
        bridge
            .server
            .set_result(json!({"content": [build_image_block(&encode_small_png())]}));
        let image_parts = json!([
            {"type": "image_url", "image_url": {"url": build_data_url(&encode_small_png())}}
        ]);
        for (api_format, images) in [
            (&OPENAI, image_parts),
            (&OLLAMA, json!([encode_base64(&encode_small_png())])),
        ] {
            bridge.model.enqueue_responses([call_tool("fetch", "{}")]);
            let response = bridge
                .try_chat_in_format(api_format, json!({"messages": [build_user_message("Go.")]}))
                .expect_success();
            assert_contains(response.http.get_text(), &format!(r#""images":{images}"#));
            let echoed = merge_json(
                build_assistant_message(&response.text),
                json!({"images": images}),
            );
            bridge
                .try_chat_in_format(
                    api_format,
                    json!({
                        "messages": [build_user_message("Go."), echoed, build_user_message("And?")],
                    }),
                )
                .expect_success();
            assert_not_contains(
                &bridge.model.get_last_request()["messages"],
                &encode_base64(&encode_small_png()),
            );
            assert_eq!(bridge.model.get_last_request().get_tool_results().len(), 1);
        }
    }
    let bridge = create_text_only_env()
        .with_env("TOOL_PICTURES", "off")
        .start_bridge();
    bridge
        .server
        .set_result(json!({"content": [build_image_block(&encode_small_png())]}));
    bridge.model.enqueue_responses([call_tool("fetch", "{}")]);
    assert_not_contains(bridge.send_prompt("Go.").http.get_text(), "images");
}

#[test]
fn path_matches_unique_unicode_equivalent_file() {
    let test_env = TestEnv::new().with_vision_model();
    test_env
        .directory
        .write_file("Cafe\u{301}/At 9.41\u{202f}PM.png", encode_small_png());
    let typed = ["see", "Café/At 9.41 PM.png"];
    test_env.run_command(&typed).expect_success();
    test_env
        .run_command(&["see", "Cafe/At 9.41 PM.png"])
        .expect_failure();
    test_env
        .directory
        .write_file("Cafe\u{301}/At 9.41\u{a0}PM.png", encode_small_png());
    assert_contains(
        test_env.run_command(&typed).expect_failure(),
        "No such file",
    );
}

#[test]
fn empty_description_error_names_effective_token_limit() {
    let test_env = TestEnv::new().with_vision_model();
    test_env
        .vision_model
        .set_handler(|_| Some(respond_text("").with_finish_reason("length")));
    let mut host = test_env.start_vision_mcp();
    let source = build_data_url(&encode_small_png());
    assert_contains(
        host.get_see_error(json!({"source": source})),
        "raise VISION_API_MAX_TOKENS",
    );
    assert_contains(
        host.get_see_error(json!({"source": source, "max_tokens": 5})),
        "raise `max_tokens`",
    );
}

#[test]
fn converter_reads_only_its_input_and_has_no_network() {
    for (mode, expected) in [("off", "input canary network"), ("auto", "input end")] {
        let test_env = create_text_only_env().with_env("SANDBOX", mode);
        let canary = test_env.directory.write_file("notes/a.txt", "canary ");
        let script = format!(
            "#!/bin/bash\ngrep -o '<word.*input ' input | tr -d '\\n'\n\
             cat {canary}; : >/dev/tcp/127.0.0.1/{} && printf 'network '; printf 'end\\n</page>'",
            test_env.model.get_url("").rsplit(':').next().unwrap()
        );
        fs::write(test_env.directory.get_path("bin/pdftotext"), script).unwrap();
        let bridge = test_env.start_bridge();
        bridge.send_messages(&[build_pdf_message(&build_pdf(&["input "]), "Read it.")]);
        assert_contains(
            bridge
                .model
                .get_last_request()
                .get_texts_by_role("user")
                .concat(),
            expected,
        );
    }
}

#[test]
fn slow_model_gets_see_only_once_there_is_something_to_look_at() {
    let bridge = create_text_only_env()
        .with_upstream(Upstream::OLLAMA)
        .start_bridge();
    let mut messages = vec![build_pdf_message(&build_pdf(&[RENT]), "How much?")];
    bridge.send_messages(&messages);
    let first = bridge.model.get_last_request();
    assert!(!first.has_tool("see") && first.has_tool("echo"), "{first}");

    messages.extend([
        build_assistant_message("Done."),
        build_user_message("Thanks."),
    ]);
    bridge.send_messages(&messages);
    assert!(bridge.model.get_last_request().extends(&first));

    messages.extend([
        build_assistant_message("Done."),
        build_pdf_message(&build_pdf(&[""]), "And this?"),
    ]);
    bridge.send_messages(&messages);
    assert!(bridge.model.get_last_request().has_tool("see"));
}

#[test]
fn text_is_a_file_in_a_messages_document_and_in_ollama_images() {
    let bridge = create_text_only_env().start_bridge();
    let document =
        json!({"type": "document", "title": "lease", "source": {"type": "text", "data": RENT}});
    let images = json!({"images": [encode_base64(RENT.as_bytes())]});
    for (api_format, message, name) in [
        (&MESSAGES, build_user_message(json!([document])), "lease"),
        (
            &OLLAMA,
            merge_json(build_user_message("How much?"), images),
            "attachment",
        ),
    ] {
        bridge
            .try_chat_in_format(api_format, json!({"messages": [message]}))
            .expect_success();
        let texts = bridge.model.get_last_request().get_texts_by_role("user");
        assert_contains(texts.concat(), &format!("File {name:?}.\n{RENT}"));
    }
}
