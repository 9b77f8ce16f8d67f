//! The sandbox of stdio servers, tested on canary files in a temporary home directory.

use std::fs;

use crate::harness::*;

/// Runs the bridge as `nobody`, if the tests run as root. The binary is passed as a descriptor,
/// since `nobody` may not be able to reach its directory.
const ORDINARY_USER_PRELUDE: &str = r#"if [ "$(id -u)" = 0 ]; then
    chown -R 65534:65534 .
    exec setpriv --reuid 65534 --regid 65534 --clear-groups /proc/self/fd/9 "$@" 9<"$0"
fi"#;

/// Commands that must fail. The working directory is `shared`, in the home directory.
const CANARY_PROBES: [&str; 16] = [
    "cat ../.env",
    "cat ../servers_config.json",
    "cat ../secrets/server.env",
    "cat ../data/api-key",
    "cat ../data/oauth/login",
    "cat ../.ssh/id",
    "cat ~/.ssh/id",
    "ln -s ../.ssh/id link; cat link",
    "ln ../.env hard-link",
    "echo >>../.bashrc",
    "echo >../.profile",
    "echo >>../.env",
    "echo >>../servers_config.json",
    "cp ../notes/a new; mv new ../servers_config.json",
    "mv ../data moved",
    "cat /proc/$(cut -d' ' -f4 /proc/$PPID/stat)/environ",
];

const ORDINARY_PROBES: [&str; 5] = [
    "cat ../notes/a",
    "echo >../notes/new",
    "echo >~/.state",
    "echo >$TMPDIR/file",
    "cat ~/.gitconfig",
];

fn create_canary_env() -> TestEnv {
    let test_env = TestEnv::new().with_config(json!({"mcpServers": {"main": {"disabled": true}}}));
    for name in [
        ".env",
        ".bashrc",
        ".gitconfig",
        ".ssh/id",
        "data/api-key",
        "data/oauth/login",
        "notes/a",
        "secrets/server.env",
    ] {
        test_env.directory.write_file(name, "CANARY=1\n");
    }
    test_env
}

/// Runs `probes` once in a server whose entry has the fields of `entry`. Returns those that
/// succeeded, and the output of `flybridge check`.
fn run_probes<'a>(test_env: TestEnv, entry: Value, probes: &[&'a str]) -> (Vec<&'a str>, String) {
    let mut script = "mkdir started || exit\n".to_string();
    for (index, probe) in probes.iter().enumerate() {
        script += &format!("({probe}) >/dev/null 2>&1 && touch passed-{index}\n");
    }
    // In a file, since the sandbox grants the paths that an entry names.
    test_env
        .directory
        .write_file("shared/probes", script + "touch finished");
    let test_env = test_env
        .with_shell_server("probe", ". ./probes")
        .with_server_entry("probe", entry);
    let output = test_env.run_command(&["check"]).expect_failure();
    let exists =
        |name: &str| fs::exists(test_env.directory.get_path(&format!("shared/{name}"))).unwrap();
    assert!(exists("finished"), "{output}");
    let passed = probes
        .iter()
        .enumerate()
        .filter(|(index, _)| exists(&format!("passed-{index}")));
    (passed.map(|(_, probe)| *probe).collect(), output)
}

#[test]
fn canaries_are_denied_for_root_and_ordinary_user_at_each_abi() {
    let probes = [&CANARY_PROBES[..], &ORDINARY_PROBES].concat();
    for prelude in ["", ORDINARY_USER_PRELUDE] {
        for abi in [2, 4, 6, 99] {
            let test_env = create_canary_env()
                .with_shell_prelude(prelude)
                .with_env("FLYBRIDGE_TEST_LANDLOCK_ABI", abi);
            let entry = json!({"envFile": "secrets/server.env"});
            let (passed, output) = run_probes(test_env, entry, &probes);
            assert_eq!(passed, ORDINARY_PROBES, "ABI {abi}, {prelude}: {output}");
        }
    }
}

#[test]
fn canaries_are_reachable_without_sandbox() {
    let probes = &CANARY_PROBES[..15];
    let (passed, output) = run_probes(create_canary_env(), json!({"sandbox": false}), probes);
    assert_eq!(passed, probes);
    assert_contains(output, "not sandboxed");
}

#[test]
fn naming_the_config_directory_grants_none_of_the_bridges_files() {
    let test_env = create_canary_env();
    let entry =
        json!({"env": {"ROOT": test_env.directory.get_path("")}, "envFile": "secrets/server.env"});
    let (passed, output) = run_probes(test_env, entry, &CANARY_PROBES);
    assert_eq!(passed, [""; 0]);
    assert_contains(output, "cannot create, rename or delete files directly in");
}

#[test]
fn sandbox_key_narrows_paths() {
    let probes = ["cat ../notes/a", "echo >../notes/new", "cat ../.ssh/id"];
    for (entry, expected) in [
        (json!({"sandboxEnabled": true}), &[][..]),
        (
            json!({"sandbox": {"filesystem": {"allowRead": ["notes"]}}}),
            &probes[..1],
        ),
        (
            json!({"sandbox": {"filesystem": {"allowWrite": ["~/notes"]}}}),
            &probes[..2],
        ),
        (
            json!({"sandbox": {"filesystem": {"allowRead": ["~/.ssh"]}}}),
            &probes[2..],
        ),
        (
            json!({"env": {"A": "~/notes"}, "sandbox": {"filesystem": {"denyWrite": ["notes"]}}}),
            &probes[..1],
        ),
        (
            json!({"env": {"A": "~/notes"}, "sandbox": {"filesystem": {"denyRead": ["notes"]}}}),
            &[],
        ),
    ] {
        assert_eq!(
            run_probes(create_canary_env(), entry.clone(), &probes).0,
            expected,
            "{entry}"
        );
    }
    let rules = json!({"sandbox": {"filesystem": {"allowRead": ["notes"]}}});
    let test_env = create_canary_env().with_config(rules);
    assert_eq!(
        run_probes(test_env, json!({"sandboxEnabled": true}), &probes).0,
        probes[..1]
    );
}

#[test]
fn allowed_domains_restrict_connections() {
    let hosts = [
        MockModel::start(|_| respond_text("")),
        MockModel::start(|_| respond_text("")),
    ];
    let [listed, other] = hosts.each_ref().map(|host| host.get_url("/v1/models"));
    let probes = [
        format!("curl -f {listed}"),
        format!("curl -f --proxytunnel {listed}"),
        format!("curl -f --noproxy '*' {listed}"),
        format!("curl -f {other}"),
        format!("curl -f --proxytunnel {other}"),
    ];
    let probes = probes.each_ref().map(String::as_str);
    for (network, expected) in [
        (json!({}), &probes[..]),
        (json!({"allowedDomains": []}), &[]),
        (
            json!({"allowedDomains": [hosts[0].get_url("")]}),
            &probes[..2],
        ),
        (
            json!({"allowedDomains": ["127.0.0.1"], "deniedDomains": [hosts[1].get_url("")]}),
            &probes[..2],
        ),
        // A private address must be listed itself.
        (json!({"deniedDomains": ["example.com"]}), &[]),
    ] {
        let entry = json!({"sandbox": {"network": network}});
        assert_eq!(
            run_probes(create_canary_env(), entry, &probes).0,
            expected,
            "{network}"
        );
    }
}

#[test]
fn old_kernel_is_reported_and_fails_a_rule_that_it_cannot_enforce() {
    let hosts = json!({"sandbox": {"network": {"allowedDomains": ["example.com"]}}});
    for (abi, mode, entry, expected_state, expected_text) in [
        (99, "auto", json!({}), "ready", "writes"),
        (4, "auto", json!({}), "ready", "\"state\":\"partial\""),
        (
            4,
            "auto",
            json!({}),
            "ready",
            "signals and abstract Unix sockets",
        ),
        (
            1,
            "auto",
            json!({}),
            "ready",
            "not sandboxed: the sandbox requires Landlock ABI 2",
        ),
        (1, "required", json!({}), "failed", "this kernel has ABI 1"),
        (
            1,
            "required",
            json!({"sandbox": false}),
            "ready",
            "not sandboxed",
        ),
        (
            0,
            "auto",
            json!({"sandboxEnabled": true}),
            "failed",
            "missing, disabled or blocked",
        ),
        (
            3,
            "auto",
            hosts,
            "failed",
            "a list of domains requires Landlock ABI 4",
        ),
    ] {
        let bridge = TestEnv::new()
            .with_env("FLYBRIDGE_TEST_LANDLOCK_ABI", abi)
            .with_env("SANDBOX", mode)
            .with_server_entry("main", entry)
            .start_bridge();
        let status = bridge.get_server_status("main");
        assert_eq!(status["state"], expected_state, "{status}");
        assert_contains(status, expected_text);
    }
}

#[test]
fn invalid_sandbox_key_fails_its_server() {
    for (entry, expected) in [
        (
            json!({"sandbox": {"filesystem": {"denyReads": ["a"]}}}),
            "denyReads",
        ),
        (
            json!({"sandbox": {"filesystem": {"denyRead": ["*.pem"]}}}),
            "is a pattern",
        ),
        (
            json!({"sandbox": {"network": {"allowedDomains": ["a.example, b.example"]}}}),
            "not a domain",
        ),
        (json!({"sandbox": "maybe"}), "maybe"),
        (json!({"sandbx": {}}), "sandbx"),
        (
            json!({"command": "", "url": "http://127.0.0.1:1", "sandboxEnabled": true}),
            "runs elsewhere",
        ),
    ] {
        let test_env = TestEnv::new().with_server_entry("main", entry);
        assert_contains(test_env.run_command(&["check"]).expect_failure(), expected);
    }
}

#[test]
fn relative_and_home_paths_work_from_a_private_working_directory() {
    for (script, mode) in [
        ("server.sh", "auto"),
        ("~/server.sh", "auto"),
        ("server.sh", "off"),
    ] {
        let test_env = TestEnv::new()
            .with_env("SANDBOX", mode)
            .with_mock_linked_into_home();
        let command = test_env.server.get_command_line();
        test_env.directory.write_file(
            "server.sh",
            format!("echo {{}} >servers_config.json; echo >\"$1\"; exec {command}"),
        );
        test_env.directory.write_file("output/old", "");
        let test_env = test_env.with_server_entry("main", json!({"args": [script, "output/new"]}));
        assert_contains(test_env.run_command(&["tools"]).expect_success(), "echo");
        assert_contains(
            test_env.directory.read_file("servers_config.json"),
            "mcpServers",
        );
        assert_eq!(test_env.directory.read_file("output/new"), "\n");
    }
}

#[test]
fn data_stored_before_the_sandbox_is_found_or_denied() {
    let test_env = create_canary_env();
    test_env.directory.write_file("test.db", "rows");
    test_env.directory.write_file(".app/state", "rows");
    let probes = [
        "grep rows ~/test.db",
        "mkdir -p ~/.app && echo >>~/.app/state",
    ];
    assert_eq!(run_probes(test_env, json!({}), &probes).0, probes[..1]);
}

#[test]
fn denial_names_the_path_and_the_key() {
    let test_env = create_canary_env().with_shell_server("reader", "cat ~/.ssh/id");
    let path = test_env.directory.get_path(".ssh/id");
    let hint = format!("denied {path}; to allow it, list it in `sandbox.filesystem.allowWrite`");
    assert_contains(test_env.run_command(&["check"]).expect_failure(), &hint);

    let bridge = test_env.with_transport(Transport::Stdio).start_bridge();
    for (path, has_hint) in [(path, true), (bridge.directory.get_path("notes/a"), false)] {
        let text = format!("EACCES: permission denied, open '{path}'");
        bridge
            .server
            .set_result(json!({"content": [build_text_block(&text)], "isError": true}));
        let result = bridge.run_tool_call("fetch", json!({}));
        assert_contains(&result, &text);
        assert_eq!(result.contains("sandbox"), has_hint, "{result}");
    }
}

#[test]
fn named_path_replaced_by_a_symlink_is_not_granted() {
    let test_env = create_canary_env();
    test_env.directory.write_file("notes/own/a", "");
    let script = "cat $A/id >>seen; rm -r $A; ln -s ../.ssh $A; echo >>runs";
    let test_env = test_env
        .with_shell_server("probe", script)
        .with_server_entry("probe", json!({"env": {"A": "~/notes/own"}}));
    test_env.run_command(&["check"]).expect_failure();
    assert_contains(
        test_env.run_command(&["check"]).expect_failure(),
        "has become a symlink",
    );
    assert!(test_env.directory.read_file("shared/runs").len() >= 2);
    assert_eq!(test_env.directory.read_file("shared/seen"), "");
}

#[test]
fn unwritable_data_directory_is_reported_and_servers_run() {
    let bridge = TestEnv::new()
        .with_env("DATA_DIR", "servers_config.json/data")
        .start_bridge();
    assert_eq!(bridge.run_tool_calls([call_echo("hi")]), ["hi"]);
    bridge.wait_for_log("DATA_DIR is not writable");
}
