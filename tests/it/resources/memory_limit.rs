//! No input raises memory use far above `MEMORY_LIMIT`, and small requests are still served.
//!
//! The limit and the inputs are one third of those in `make soak`, which uses a release build.

use crate::harness::*;
use std::thread;

const MB: usize = 1 << 20;
const LIMIT_MB: usize = 70;

fn create_env() -> TestEnv {
    TestEnv::new().with_env("MEMORY_LIMIT", LIMIT_MB)
}

/// Asserts that peak RSS is within the limit and that the bridge still serves requests.
#[track_caller]
fn assert_within_memory_limit(bridge: &Bridge) {
    bridge
        .model
        .set_handler(|_| Some(respond_text("Still here.")));
    assert_eq!(bridge.send_prompt("Hello?").text, "Still here.");
    let peak_mb = bridge.process.read_status_field("VmHWM") >> 10;
    // The 20 MB margin is for the code pages of the debug build.
    assert!(peak_mb < LIMIT_MB + 20, "peak RSS was {peak_mb} MB");
}

/// Builds a palette PNG with transparency, which decodes to four bytes per pixel.
fn build_png_bomb(side: u32) -> Vec<u8> {
    let encode_png_chunk = |name: &[u8], body: &[u8]| {
        let crc = crc32fast::hash(&[name, body].concat());
        [
            &(body.len() as u32).to_be_bytes(),
            name,
            body,
            &crc.to_be_bytes(),
        ]
        .concat()
    };
    let header = [
        &side.to_be_bytes()[..],
        &side.to_be_bytes(),
        &[1, 3, 0, 0, 0],
    ]
    .concat();
    let chunks = [
        ("IHDR", &header[..]),
        ("PLTE", &[0; 6]),
        ("tRNS", &[0]),
        ("IDAT", &[0x78, 1]),
        ("IEND", &[]),
    ];
    let chunks = chunks.map(|(name, body)| encode_png_chunk(name.as_bytes(), body));
    [&b"\x89PNG\r\n\x1a\n"[..], &chunks.concat()].concat()
}

#[test]
fn oversized_image_is_rejected_before_decoding() {
    let bridge = create_env().start_bridge();
    let response = bridge.try_chat(
        json!({"messages": [build_image_message(&build_data_url(&build_png_bomb(8366)))]}),
    );
    assert_contains(response.expect_failure(413), "8366x8366");
    assert_contains(response.expect_failure(413), "MEMORY_LIMIT");
    assert_within_memory_limit(&bridge);
}

#[test]
fn memory_limit_defaults_to_fraction_of_rlimit() {
    let bridge = TestEnv::new()
        .with_shell_prelude("ulimit -d 262144")
        .start_bridge();
    assert_contains(
        bridge.send_request(build_get("/metrics")).get_text(),
        &format!("memory_limit_bytes {}", 192 * MB),
    );
    bridge
        .try_chat(
            json!({"messages": [build_image_message(&build_data_url(&build_png_bomb(8366)))]}),
        )
        .expect_failure(413);
    assert_eq!(bridge.run_tool_calls([call_echo("fine")]), ["fine"]);
}

#[test]
fn unauthenticated_partial_heads_are_evicted_for_chat() {
    let bridge = create_env().start_bridge();
    let head = format!("GET / HTTP/1.1\r\nX-Long: {}", "x".repeat(65_000));
    let _heads: Vec<_> = (0..900).map(|_| bridge.send_bytes(&head)).collect();
    assert_within_memory_limit(&bridge);
}

#[test]
fn content_length_alone_reserves_no_memory() {
    let bridge = TestEnv::new().with_env("MEMORY_LIMIT", 256).start_bridge();
    let head = build_post(OPENAI.path, "")
        .with_header("Content-Length", 64 * MB)
        .format_head();
    let idle_connections = [(); 4].map(|()| bridge.send_bytes(&head));
    bridge.send_prompt(&"word ".repeat(MB / 4));
    assert!(
        idle_connections
            .iter()
            .all(|connection| connection.peek_received().is_empty())
    );
}

#[test]
fn concurrent_large_results_stay_within_limit() {
    for transport in [Transport::Stdio, Transport::Http] {
        let bridge = create_env().with_transport(transport).start_bridge();
        bridge
            .server
            .set_text_result(&"a line of text\n".repeat(3 * MB / 15));
        let calls = (0..20).fold(respond_text(""), |mock_response, n| {
            mock_response.with_tool_call("fetch", json!({"text": n}))
        });
        bridge.model.enqueue_responses([calls]);
        let mut chat = bridge.start_chat(&OPENAI, json!({}));
        assert!(poll_until(9 * WAIT_TIMEOUT, || bridge
            .model
            .get_request_count()
            == 2));
        OPENAI.parse_response(chat.read_response()).expect_success();
        let results = bridge.model.get_last_request().get_tool_results();
        assert_eq!(results.len(), 20);
        for result in results {
            assert!(result.starts_with("a line of text"), "{result:.200}");
            assert_contains(result, "[cut at");
        }
        assert_within_memory_limit(&bridge);
    }
}

#[test]
fn oversized_result_fails_only_its_call() {
    for transport in [Transport::Stdio, Transport::Http] {
        let bridge = create_env().with_transport(transport).start_bridge();
        bridge.server.set_text_result(&"x".repeat(12 * MB));
        let results = bridge.run_tool_calls([call_tool("fetch", "{}").with_echo_call("small")]);
        assert_contains(&results[0], "MEMORY_LIMIT");
        assert_eq!(results[1], "small");
        assert_eq!(bridge.get_server_status("main")["restarts"], 0);
        assert_within_memory_limit(&bridge);
    }
}

#[test]
fn json_with_many_small_values_stays_within_limit() {
    let bridge = create_env().with_upstream(Upstream::OLLAMA).start_bridge();
    let rows = Value::from(vec![json!([0]); MB / 2]);
    bridge
        .server
        .set_result(json!({"content": [], "structuredContent": {"rows": rows}}));
    assert_contains(
        bridge.run_tool_call("fetch", json!({})),
        r#"{"rows":[[0],[0],"#,
    );

    let nested = parse_json(&format!("{}{}", "[".repeat(80), "]".repeat(80)));
    let build_nested_tool = |count| {
        (OPENAI.build_client_tool)(json!({
            "properties": {},
            "examples": vec![nested.clone(); count],
        }))
    };
    bridge
        .try_chat(json!({"tools": [build_nested_tool(12_000)]}))
        .expect_failure(413);
    bridge.try_chat(json!({"tools": [build_nested_tool(800)]}));
    assert_within_memory_limit(&bridge);
}

#[test]
fn concurrent_see_calls_on_large_file_stay_within_limit() {
    let test_env = create_env().with_vision_model();
    let path = test_env
        .directory
        .write_file("big.bmp", encode_quadrants(1200, 1200, Bmp));
    let directory = test_env.directory.get_path("");
    let bridge = test_env
        .with_env("VISION_ALLOW_PATHS", directory)
        .start_bridge();
    let arguments = json!({"source": path, "crop": {"x": 0, "y": 0, "width": 0.1, "height": 0.1}});
    let calls = (0..20).fold(respond_text(""), |mock_response, _| {
        mock_response.with_tool_call("see", &arguments)
    });
    for result in bridge.run_tool_calls([calls]) {
        assert_contains(result, "Description");
    }
    assert_within_memory_limit(&bridge);
}

#[test]
fn concurrent_large_requests_return_200_or_503() {
    let bridge = create_env().start_bridge();
    let request = OPENAI
        .build_request(
            false,
            json!({"messages": [build_user_message("x".repeat(8 * MB))]}),
        )
        .to_bytes();
    let port = bridge.port;
    let send = || {
        let mut connection = Connection::open(port);
        connection.write(&request);
        connection.read_response().get_status()
    };
    let statuses: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = (0..8).map(|_| scope.spawn(send)).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    });
    assert!(
        statuses.contains(&200) && statuses.iter().all(|status| matches!(status, 200 | 503)),
        "{statuses:?}"
    );
    assert_within_memory_limit(&bridge);
}

#[test]
fn oversized_model_response_returns_error() {
    for bridge in start_in_both_modes(create_env) {
        bridge
            .model
            .enqueue_responses([respond_text(&"x".repeat(12 * MB))]);
        assert_contains(bridge.try_chat(json!({})).error.unwrap(), "MEMORY_LIMIT");
        assert_within_memory_limit(&bridge);
    }
}

#[test]
fn image_cache_memory_is_released_after_ttl() {
    let bridge = TestEnv::new().start_bridge();
    bridge.send_prompt("Go.");
    let before = bridge.process.read_status_field("RssAnon");
    for extra in 0..4 {
        bridge.send_messages(&[build_image_message(&build_data_url(&encode_quadrants(
            2000 + extra,
            1800,
            Png,
        )))]);
    }
    assert!(bridge.process.read_status_field("RssAnon") > before + 8000);
    let is_released = || bridge.process.read_status_field("RssAnon") < before + 4000;
    bridge.expire_timeout(std::time::Duration::from_secs(30), is_released);
}

#[test]
fn retry_copies_long_message_only_once() {
    const KILOBYTES: usize = 10_000;
    let bridge = TestEnv::new().start_bridge();
    bridge.send_prompt("Go.");
    let before = bridge.process.read_status_field("VmHWM");
    bridge.model.enqueue_responses([respond_text("")]);
    assert_eq!(
        bridge.send_prompt(&"word ".repeat(KILOBYTES * 200)).text,
        "Done."
    );
    assert!(bridge.process.read_status_field("VmHWM") - before < KILOBYTES * 7 / 2);
}
