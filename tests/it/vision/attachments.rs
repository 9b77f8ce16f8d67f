//! Attached text and mail, uploads, long images, notes on omitted content, and files for tools.

use crate::harness::*;
use image::ImageFormat;

fn build_file_part(name: &str, content: &[u8]) -> Value {
    json!({"type": "file", "file": {"filename": name, "file_data": encode_base64(content)}})
}

fn send_file(bridge: &Bridge, name: &str, content: &[u8]) -> String {
    bridge.send_messages(&[build_user_message(json!([build_file_part(name, content)]))]);
    bridge.model.get_last_request().get_prompt_text()
}

fn get_notes(bridge: &Bridge) -> String {
    bridge.get_last_activity()["notes"].to_string()
}

#[test]
fn text_file_reaches_the_model_through_every_api() {
    let bridge = TestEnv::new().start_bridge();
    let data = encode_base64(b"a,b\n1,2");
    let source = json!({"type": "base64", "media_type": "text/csv", "data": data});
    let document = json!({"type": "document", "title": "t.csv", "source": source});
    let input_file = json!({"type": "input_file", "filename": "t.csv", "file_data": data});
    for (api_format, field, part) in [
        (&OPENAI, "messages", build_file_part("t.csv", b"a,b\n1,2")),
        (&MESSAGES, "messages", document),
        (&RESPONSES, "input", input_file),
    ] {
        let fields = json!({field: [build_user_message(json!([part]))]});
        bridge
            .try_chat_in_format(api_format, fields)
            .expect_success();
        let prompt = bridge.model.get_last_request().get_prompt_text();
        assert_contains(prompt, "<document>\nFile \"t.csv\".\na,b\n1,2\n</document>");
    }
}

#[test]
fn text_is_read_as_it_was_saved_or_the_loss_is_named() {
    let bridge = TestEnv::new().start_bridge();
    let utf16 = Vec::from_iter(
        "\u{feff}ü;b\r\n1;2"
            .encode_utf16()
            .flat_map(u16::to_le_bytes),
    );
    for content in [
        "\u{feff}ü;b\r\n1;2\r\n".as_bytes(),
        "ü;b\r1;2".as_bytes(),
        &utf16,
    ] {
        assert_contains(
            send_file(&bridge, "t.csv", content),
            "\"t.csv\".\nü;b\n1;2\n</doc",
        );
    }
    assert_contains(send_file(&bridge, "t.csv", b"\xFC;b"), "It is not UTF-8");
    assert_contains(get_notes(&bridge), "t.csv: It is not UTF-8");
}

#[test]
fn mail_is_decoded_and_its_attachments_are_named() {
    let bridge = TestEnv::new().start_bridge();
    let mail = "From: a@b.example\r\nSubject: =?utf-8?Q?Gr=C3=BC=C3=9Fe?=\r\nMIME-Version: 1.0\r\n\
        Content-Type: multipart/mixed; boundary=x\r\n\r\n--x\r\n\
        Content-Type: text/plain; charset=iso-8859-1\r\n\
        Content-Transfer-Encoding: quoted-printable\r\n\r\nBis sp=E4ter\r\n--x\r\n\
        Content-Type: image/png\r\nContent-Disposition: attachment; filename=map.png\r\n\r\n\
        AAAA\r\n--x--\r\n";
    let prompt = send_file(&bridge, "a.eml", mail.as_bytes());
    assert_contains(&prompt, "Subject: Grüße\n\nBis später\n</document>");
    assert_contains(prompt, "were not read: \"map.png\"");
}

#[test]
fn unreadable_file_fails_only_its_own_turn() {
    let bridge = TestEnv::new().start_bridge();
    let first = build_user_message(json!([build_file_part("a.bin", b"\x7fELF\0\0")]));
    let response = bridge.try_chat(json!({"messages": [first]}));
    assert_contains(response.expect_failure(400), "no supported format");
    bridge.send_messages(&[first, build_user_message("Never mind.")]);
    assert_contains(
        bridge.model.get_last_request().get_prompt_text(),
        "cannot be shown",
    );
    assert_contains(get_notes(&bridge), "a.bin");
}

#[test]
fn passage_search_covers_the_whole_text() {
    let bridge = TestEnv::new()
        .with_env("MODEL_CONTEXT", 4096)
        .start_bridge();
    let filler = "Nothing of note happened.\n".repeat(14_000);
    bridge
        .server
        .set_text_result(&format!("{filler}The door code is 4729.\n{filler}"));
    bridge.model.enqueue_responses([call_tool("fetch", "{}")]);
    bridge.send_prompt("What is the door code?");
    assert_contains(
        bridge.model.get_last_request().get_tool_results().concat(),
        "4729",
    );
}

#[test]
fn upload_outlasts_a_restart_and_belongs_to_its_key() {
    let other_key = "the-key-of-another-1";
    let test_env = TestEnv::new().with_config(json!({"keys": {"other": {"key": other_key}}}));
    let bridge = test_env.start_bridge();
    let body = "--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"n.txt\"\r\n\r\n\
                Code 4729\r\n--b--\r\n";
    let upload = build_post("/v1/files", "").with_body("multipart/form-data; boundary=b", body);
    let file = bridge.send_request(upload).parse_json();
    let path = format!("/v1/files/{}", file["id"].as_str().unwrap());

    let bridge = bridge.stop_process().start_bridge();
    assert_eq!(
        bridge.send_request(build_get("/v1/files")).parse_json()["data"],
        json!([file])
    );
    assert_eq!(
        bridge
            .send_request(build_get(&format!("{path}/content")))
            .get_text(),
        "Code 4729"
    );
    let as_other = build_get(&path).with_header("Authorization", format!("Bearer {other_key}"));
    assert_eq!(bridge.send_request(as_other).get_status(), 404);
    let message = build_user_message(json!([{"type": "file", "file": {"file_id": file["id"]}}]));
    bridge.send_messages(std::slice::from_ref(&message));
    assert_contains(
        bridge.model.get_last_request().get_prompt_text(),
        "\"n.txt\".\nCode 4729",
    );

    let delete = HttpMessage::new_request("DELETE", &path);
    assert_eq!(bridge.send_request(delete).parse_json()["deleted"], true);
    assert_contains(
        bridge
            .try_chat(json!({"messages": [message]}))
            .expect_failure(404),
        "upload it",
    );
    bridge.send_messages(&[
        message,
        build_assistant_message("Hm."),
        build_user_message("And?"),
    ]);
    assert_contains(
        bridge.model.get_last_request().get_prompt_text(),
        "no longer stored",
    );
}

#[test]
fn long_image_is_tiled_at_full_resolution() {
    let bridge = TestEnv::new()
        .with_env("MODEL_VISION", "yes")
        .start_bridge();
    for (width, height, expected) in [(320, 5000, "320x1709"), (5000, 320, "1709x320")] {
        let url = build_data_url(&encode_quadrants(width, height, ImageFormat::Png));
        bridge.send_messages(&[build_image_message(&url)]);
        let tiles = bridge.model.get_last_request().get_images();
        assert_eq!(tiles.len(), 3);
        assert_contains(summarize_image(&tiles[0]), expected);
        assert_ne!(summarize_image(&tiles[0]), summarize_image(&tiles[2]));
    }
}

#[test]
fn missing_image_data_is_noted() {
    let bridge = TestEnv::new()
        .with_env("MODEL_VISION", "yes")
        .start_bridge();
    let photo = encode_noise(512, ImageFormat::Jpeg);
    assert_not_contains(send_file(&bridge, "a.jpg", &photo), "damaged");
    let damaged = [&photo[..photo.len() / 3], b"\xFF\xD9"].concat();
    assert_contains(
        send_file(&bridge, "a.jpg", &damaged),
        "appears to be damaged",
    );
    assert_contains(get_notes(&bridge), "appears to be damaged");
}

#[test]
fn image_in_json_text_becomes_an_image_and_is_mentioned_where_undeliverable() {
    let bridge = TestEnv::new()
        .with_env("MODEL_VISION", "yes")
        .start_bridge();
    let image = encode_noise(64, ImageFormat::Png);
    bridge
        .server
        .set_text_result(&json!({"chart": encode_base64(&image)}).to_string());
    for (api_format, field) in [(&MESSAGES, "messages"), (&RESPONSES, "input")] {
        bridge.model.enqueue_responses([call_tool("fetch", "{}")]);
        let response =
            bridge.try_chat_in_format(api_format, json!({field: [build_user_message(field)]}));
        assert_contains(response.text, "this API cannot deliver");
        let request = bridge.model.get_last_request();
        assert_contains(
            request.get_tool_results().concat(),
            r#"{"chart":"(binary data)"}"#,
        );
        assert_eq!(request.get_images(), std::slice::from_ref(&image));
    }
}

#[test]
fn handle_passes_the_file_to_a_tool_after_approval() {
    let properties = json!({"file": {"type": "string", "contentEncoding": "base64"}, "url": {}});
    let tool = json!({
        "name": "lookup",
        "inputSchema": {"type": "object", "properties": properties},
        "annotations": {"readOnlyHint": true},
    });
    let bridge = TestEnv::new().with_tools([tool]).start_bridge();
    bridge.model.set_handler(|request| {
        let prompt = request.get_prompt_text();
        let handle = prompt
            .split_once("to a tool, write ")?
            .1
            .split(' ')
            .next()?;
        let call = call_tool("lookup", json!({"file": handle, "url": handle}));
        request.get_tool_results().is_empty().then_some(call)
    });
    let first = build_user_message(json!([build_file_part("pay.csv", b"a,b")]));
    let question = bridge.send_messages(std::slice::from_ref(&first)).text;
    assert_contains(&question, "which is sent whole: pay.csv");
    let id = bridge.send_request(build_get("/approvals")).parse_json()["requests"][0]["id"].take();
    assert_contains(
        bridge
            .send_request(build_get(&format!("/approvals/{}", id.get_text())))
            .get_text(),
        "pay.csv",
    );
    assert!(bridge.server.get_called_tools().is_empty());
    bridge.send_messages(&[
        first,
        build_assistant_message(&question),
        build_user_message("yes"),
    ]);
    let expected = json!({"file": "YSxi", "url": "data:application/octet-stream;base64,YSxi"});
    assert_eq!(bridge.server.get_call_arguments(), [expected]);
}

#[test]
fn killed_bridge_leaves_no_copy_of_a_document() {
    let test_env = TestEnv::new().with_env("MODEL_VISION", "no");
    let started = test_env.directory.get_path("started");
    let program = test_env.directory.write_file(
        "bin/pdftotext",
        format!("#!/bin/sh\ncat input\necho >{started}\nsleep 5"),
    );
    std::fs::set_permissions(program, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let [path, scratch] =
        ["bin:/usr/bin:/bin", "scratch"].map(|name| test_env.directory.get_path(name));
    std::fs::create_dir(&scratch).unwrap();
    let test_env = test_env.with_env("PATH", path).with_env("TMPDIR", &scratch);
    let bridge = test_env.with_env("SANDBOX", "off").start_bridge();
    let message = build_user_message(json!([build_file_part("a.pdf", b"%PDF-1.7 private")]));
    bridge
        .model
        .enqueue_responses([respond_error(400, "unknown variant `file`")]);
    let _connection = bridge.start_chat(&OPENAI, json!({"messages": [message]}));
    wait_until("the converter runs", || std::fs::exists(&started).unwrap());
    bridge.process.send_signal("KILL");
    let files = std::process::Command::new("find")
        .args([&scratch, "-type", "f"])
        .output()
        .unwrap();
    assert!(
        files.status.success() && files.stdout.is_empty(),
        "{files:?}"
    );
}
