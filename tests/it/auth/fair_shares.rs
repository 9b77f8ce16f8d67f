//! No key takes another's share of converters, processes or memory.

use super::keys::{
    GUEST_KEY, RESTRICTED_KEY, call_tool_as, create_per_user_env, send_chat_as, set_api_key,
};
use crate::harness::*;
use image::ImageFormat;
use std::os::unix::fs::PermissionsExt;
use std::{fs, thread};

#[test]
fn conversion_does_not_wait_for_another_keys() {
    let test_env = TestEnv::new().with_config(json!({"keys": {"guest": {"key": GUEST_KEY}}}));
    let [started, gate, png] = [
        test_env.directory.get_path("started"),
        test_env.directory.create_pipe("gate"),
        test_env.directory.write_file("a.png", encode_small_png()),
    ];
    let script =
        format!("#!/bin/sh\nif grep -q slow; then touch {started}; cat {gate}; fi\ncat {png}");
    fs::set_permissions(
        test_env.directory.write_file("bin/rsvg-convert", script),
        PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    let path = test_env.directory.get_path("bin:/usr/bin:/bin");
    let bridge = test_env
        .with_env("PATH", path)
        .with_env("SANDBOX", "off")
        .with_env("MODEL_VISION", "yes")
        .start_bridge();
    let build_fields = |id: &str| {
        let svg = format!(r#"<svg xmlns="http://www.w3.org/2000/svg" id="{id}"/>"#);
        json!({"messages": [build_image_message(&build_data_url(svg.as_bytes()))]})
    };
    let slow = bridge.send_bytes(
        set_api_key(GUEST_KEY, OPENAI.build_request(false, build_fields("slow"))).to_bytes(),
    );
    wait_until("the guest's conversion", || fs::exists(&started).unwrap());
    bridge.send_chat(build_fields("quick"));
    assert_eq!(slow.peek_received(), "");
}

#[test]
fn key_with_many_users_neither_evicts_nor_locks_out_another() {
    let bridge = create_per_user_env(json!({"maxUsers": 4})).start_bridge();
    let call_as_owner = |user| assert_contains(call_tool_as(&bridge, KEY, user, "echo"), "hello");
    call_as_owner("first");
    thread::scope(|scope| {
        for (count, user) in (2..).zip(["a", "b", "c"]) {
            scope.spawn(|| call_tool_as(&bridge, RESTRICTED_KEY, user, "wait"));
            bridge.server.wait_for_calls(count);
        }
        assert_contains(
            call_tool_as(&bridge, RESTRICTED_KEY, "d", "echo"),
            "maxUsers",
        );
        call_as_owner("first");
        bridge.server.release_calls();
    });
    assert_not_contains(bridge.directory.read_file("shared/users"), "-owner-first");
}

#[test]
fn many_keys_and_tools_stay_within_the_memory_limit() {
    let build_key = |index| {
        (
            format!("k{index}"),
            json!({
                "key": format!("the-key-number-{index}"),
                "servers": ["main"],
                "denyTools": [format!("tool_{}", index % 250)],
                "autoApprove": true,
            }),
        )
    };
    let bridge = TestEnv::new()
        .with_tools((0..300).map(|index| build_tool(&format!("tool_{index}"))))
        .with_config(json!({"keys": Value::from_iter((0..500).map(build_key))}))
        .with_env("MEMORY_LIMIT", 64)
        .start_bridge();
    for index in 0..500 {
        send_chat_as(&bridge, &format!("the-key-number-{index}"), json!({})).expect_success();
    }
    let peak_mb = bridge.process.read_status_field("VmHWM") >> 10;
    assert!(peak_mb < 64, "peak RSS was {peak_mb} MB");
}

#[test]
fn large_chat_and_photo_that_each_fit_both_finish() {
    let bridge = TestEnv::new()
        .with_env("MEMORY_LIMIT", 96)
        .with_env("MODEL_VISION", "yes")
        .start_bridge();
    let chat = json!({"messages": [build_user_message("word ".repeat(1 << 20))]});
    let photo = build_data_url(&encode_quadrants(3000, 2400, ImageFormat::Jpeg));
    bridge
        .model
        .enqueue_responses([respond_text(&"word ".repeat(250_000)).with_delay()]);
    let mut first = bridge.start_chat(&OPENAI, chat);
    bridge.model.wait_for_requests(1);
    let mut second = bridge.start_chat(&OPENAI, json!({"messages": [build_image_message(&photo)]}));
    bridge.model.resume_responses();
    assert_eq!(
        [
            first.read_response().get_status(),
            second.read_response().get_status()
        ],
        [200; 2]
    );
}
