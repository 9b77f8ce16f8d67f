//! Files written by an earlier release work unchanged.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

/// Version 0.1.0 generated this key and these paths for `CONFIG`.
const STORED_KEY: &str = "fb-a22367bcfef3cb331ef87b9e4d988cc17f4fdc91c2c54bbb";
const INSTALLED: [&str; 2] = [
    "data/dependencies/node-08671986fc86/1799082519/node_modules/.bin/fly-server",
    "data/dependencies/python-645706fe8081/1799082519/bin/fly-server",
];

const ENV: &str = "# Ours.\nOFFLINE=1\nexport REQUEST_MODEL_ID=Ours # what clients see\n\
                   SSE_API_KEY='the-servers-key'\n";

const CONFIG: &str = r#"{
  "mcpServers": {
    "files": {
      "name": "Files", "isActive": true, "command": "npx", "args": ["-y", "fly-server"],
      "dependencies": ["fly-server@latest"]
    },
    "time": {
      "command": "uvx", "args": ["--python", "3.13", "fly-server@1.2"],
      "dependencies": ["fly-server"]
    },
    "sse-server": {
      "url": SSE, "headers": { "Authorization": "Bearer ${SSE_API_KEY}" },
      "timeout": 5, "sse_read_timeout": 300
    }
  },
  "models": { "coder": { "servers": ["time"], "denyTools": ["write_*"] } }
}"#;

#[test]
fn files_of_version_0_1_0_work_offline() {
    let test_env = TestEnv::new()
        .with_tools([build_tool("echo")])
        .with_mock_linked_into_home()
        .with_env("API_KEY", "");
    let config = CONFIG.replace(
        ": SSE,",
        &format!(": {},", test_env.server.build_entry(Transport::Sse)["url"]),
    );
    let key_file = format!("{STORED_KEY}\n");
    let files = [
        (".env", ENV),
        ("servers_config.json", &config),
        ("data/api-key", &key_file),
    ];
    for (name, text) in files {
        test_env.directory.write_file(name, text);
    }
    for name in INSTALLED {
        let program = test_env.directory.write_file(
            name,
            format!("#!/bin/sh\nexec {}", test_env.server.get_command_line()),
        );
        fs::set_permissions(program, Permissions::from_mode(0o755)).unwrap();
    }

    let bridge = test_env.spawn_bridge(&[]);
    let send = |request: HttpMessage| {
        bridge.send_request(
            request
                .without_header("Authorization")
                .with_header("X-API-Key", STORED_KEY),
        )
    };
    wait_until("all servers to start", || {
        send(build_get("/status")).parse_json()["servers_count"] == 3
    });
    for (model, server) in [("Ours", "files"), ("Ours", "sse-server"), ("coder", "time")] {
        bridge
            .model
            .enqueue_responses([call_tool(&format!("{server}__echo"), json!({"text": "hi"}))]);
        OPENAI
            .parse_response(send(OPENAI.build_request(false, json!({"model": model}))))
            .expect_success();
        assert_eq!(bridge.model.get_last_request().get_tool_results(), ["hi"]);
    }
    assert!(
        bridge
            .server
            .http_server
            .get_requests()
            .iter()
            .all(|request| request.get_header("Authorization") == "Bearer the-servers-key")
    );
    for (name, text) in files {
        assert_eq!(bridge.directory.read_file(name), text);
    }
}

/// Version 0.2.0 wrote this tag at this offset of `answers`, for "Go." and "Done." under `KEY`.
const STORED_TAG: (usize, u64) = (1_026_880, 3_428_112_548_769_857_196);

#[test]
fn data_directory_of_version_0_2_0_is_read_and_not_modified() {
    let mut answers = b"flybridge answers 1\n".to_vec();
    answers.resize(STORED_TAG.0, 0);
    answers.extend(STORED_TAG.1.to_le_bytes());
    let key_file = format!("{STORED_KEY}\n");
    let files = [
        ("data/answers", &answers[..]),
        ("data/api-key", key_file.as_bytes()),
    ];
    let test_env = TestEnv::new();
    let paths = files.map(|(name, contents)| test_env.directory.write_file(name, contents));
    let bridge = test_env.start_bridge();

    // The conversation of 0.2.0 may continue, and must not get the rounds of an identical new one.
    for (prompt, expected) in [("Go.", &[][..]), ("Start.", &["4711"])] {
        bridge.model.enqueue_responses([call_echo("4711")]);
        bridge.send_prompt(prompt);
        bridge.send_messages(&[
            build_user_message(prompt),
            build_assistant_message("Done."),
            build_user_message("And?"),
        ]);
        assert_eq!(bridge.model.get_last_request().get_tool_results(), expected);
    }
    for (path, (_, contents)) in paths.iter().zip(files) {
        assert!(fs::read(path).unwrap() == contents, "{path}");
    }
}
