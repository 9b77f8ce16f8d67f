//! Installation of a server's `dependencies`, with stub installers. `PATH` has no real installer or
//! launcher.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use crate::harness::*;

/// Creates an environment whose only server is `launcher fly-server`, with only `installer` on
/// `PATH`.
fn create_installer_env(installer: &str, launcher: &str, dependencies: &[&str]) -> TestEnv {
    let test_env = TestEnv::new()
        .with_tools([build_tool("echo")])
        .with_mock_linked_into_home();
    let server = format!(
        "#!/bin/sh\nPATH=/usr/bin:/bin\necho \"$@\" >$REGISTRY/arguments\nexec {}",
        test_env.server.get_command_line()
    );
    test_env.directory.write_file("registry/server", server);
    let stub_path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/harness/installer.sh");
    fs::create_dir(test_env.directory.get_path("bin")).unwrap();
    let link = test_env.directory.get_path(&format!("bin/{installer}"));
    std::os::unix::fs::symlink(stub_path, link).unwrap();
    let entry = json!({
        "command": launcher,
        "args": ["-y", "fly-server", "--fast"],
        "dependencies": dependencies,
        "env": {"REGISTRY": test_env.directory.get_path("registry")},
    });
    let path = test_env.directory.get_path("bin");
    test_env
        .with_env("PATH", path)
        .with_server_entry("main", entry)
}

fn read_install_log(test_env: &TestEnv) -> Vec<String> {
    test_env
        .directory
        .read_file("registry/installs")
        .lines()
        .map(String::from)
        .collect()
}

/// Returns the entries of the package directory.
fn list_package_entries(test_env: &TestEnv) -> impl Iterator<Item = PathBuf> {
    let entries = |directory: PathBuf| {
        fs::read_dir(directory)
            .unwrap()
            .map(|entry| entry.unwrap().path())
    };
    entries(test_env.directory.get_path("data/dependencies").into()).flat_map(entries)
}

fn list_installations(test_env: &TestEnv) -> Vec<PathBuf> {
    let is_finished = |path: &PathBuf| {
        path.file_name()
            .unwrap()
            .to_str()
            .unwrap()
            .parse::<u64>()
            .is_ok()
    };
    list_package_entries(test_env).filter(is_finished).collect()
}

fn backdate_installations(test_env: &TestEnv) {
    let yesterday = SystemTime::now() - Duration::from_secs(25 * 3600);
    for path in list_package_entries(test_env) {
        File::open(path).unwrap().set_modified(yesterday).unwrap();
    }
}

#[test]
fn dependencies_are_installed_in_data_directory() {
    for (installer, launcher, packages, arguments) in [
        (
            "npm",
            "npx",
            ["fly-server@latest", "@scope/pkg@1.2"],
            "[fly-server@latest][@scope/pkg@1.2]",
        ),
        (
            "uv",
            "uvx",
            ["fly-server@latest", "pkg@1.2"],
            "[fly-server][pkg==1.2]",
        ),
        (
            "python3",
            "uvx",
            ["fly-server", "pkg>=2"],
            "[fly-server][pkg>=2]",
        ),
    ] {
        let bridge = create_installer_env(installer, launcher, &packages).start_bridge();
        assert_eq!(bridge.run_tool_calls([call_echo("hi")]), ["hi"]);
        assert_eq!(bridge.directory.read_file("registry/arguments"), "--fast\n");
        let install = read_install_log(&bridge).concat();
        assert_contains(&install, arguments);
        assert_contains(&install, &bridge.directory.get_path("data/"));
        assert_contains(bridge.process.read_log(), packages[0]);
    }
}

#[test]
fn installed_dependencies_work_offline_from_moved_data_directory() {
    let test_env = create_installer_env("npm", "npx", &["fly-server@latest"])
        .start_bridge()
        .stop_process()
        .start_bridge()
        .stop_process();
    fs::rename(
        test_env.directory.get_path("data"),
        test_env.directory.get_path("carried"),
    )
    .unwrap();
    let bridge = test_env
        .with_env("OFFLINE", 1)
        .with_env("DATA_DIR", "carried")
        .with_server_entry("main", json!({"cwd": "/"}))
        .start_bridge();
    assert_eq!(bridge.run_tool_calls([call_echo("hi")]), ["hi"]);
    assert_eq!(read_install_log(&bridge).len(), 1);
    for offline in ["npm_config_offline=true", "uv_offline=1", "pip_no_index=1"] {
        assert_contains(bridge.server.read_environment().to_lowercase(), offline);
    }
}

#[test]
fn offline_skips_install_and_reports_missing_package() {
    let bridge = create_installer_env("npm", "npx", &["fly-server"])
        .with_env("OFFLINE", 1)
        .start_bridge();
    assert_contains(&bridge.get_server_status("main")["error"], "fly-server");
    assert!(read_install_log(&bridge).is_empty());
}

#[test]
fn latest_is_refreshed_after_24_hours_and_failure_keeps_installation() {
    let test_env = create_installer_env("npm", "npx", &["fly-server@latest"])
        .start_bridge()
        .stop_process();
    backdate_installations(&test_env);
    test_env.directory.write_file("registry/outage", "");
    let bridge = test_env.start_bridge();
    bridge.wait_for_log("the registry is down");
    assert_eq!(bridge.run_tool_calls([call_echo("hi")]), ["hi"]);
    assert_eq!(read_install_log(&bridge).len(), 2);
}

#[test]
fn failed_install_is_reported_and_retried() {
    let test_env = create_installer_env("npm", "npx", &["fly-server"]);
    let outage = test_env.directory.write_file("registry/outage", "");
    let bridge = test_env.start_bridge();
    assert_contains(
        &bridge.get_server_status("main")["error"],
        "the registry is down",
    );
    wait_until("a second install attempt", || {
        read_install_log(&bridge).len() > 1
    });
    assert!(bridge.server.get_received_messages().is_empty());
    fs::remove_file(outage).unwrap();
    bridge.wait_for_tools(&["echo"]);
}

#[test]
fn package_name_is_not_parsed_as_shell_code_or_option() {
    let bridge = create_installer_env("npm", "npx", &["a b; $(c)"]).start_bridge();
    assert_contains(read_install_log(&bridge).concat(), "[a b; $(c)]");
    let bridge = create_installer_env("npm", "npx", &["--global"]).start_bridge();
    assert_contains(&bridge.get_server_status("main")["error"], "--global");
    assert!(read_install_log(&bridge).is_empty());
}

#[test]
fn launcher_python_version_extra_packages_and_pin_are_preserved() {
    let args = ["--python", "3.13", "--with", "extra", "fly-server@1.2"];
    let bridge = create_installer_env("uv", "uvx", &["fly-server"])
        .with_server_entry("main", json!({"args": args}))
        .start_bridge();
    assert_eq!(bridge.run_tool_calls([call_echo("hi")]), ["hi"]);
    for part in ["[--python][3.13]", "[fly-server==1.2][extra]"] {
        assert_contains(read_install_log(&bridge).concat(), part);
    }
}

#[test]
fn installation_in_use_by_another_process_is_not_deleted() {
    let running = create_installer_env("npm", "npx", &["fly-server@latest"]).start_bridge();
    let in_use = list_installations(&running).remove(0);
    let mut other = create_installer_env("npm", "npx", &["fly-server@latest"])
        .with_env("DATA_DIR", running.directory.get_path("data"));
    for count in 2..=3 {
        backdate_installations(&running);
        // An installation is named by its Unix time in seconds.
        other.advance_clock(Duration::from_secs(1));
        let bridge = other.start_bridge();
        wait_until("a refresh", || list_installations(&running).len() == count);
        other = bridge.stop_process();
    }
    assert!(in_use.exists());
}

#[test]
fn installer_is_confined_or_runs_no_scripts() {
    for mode in ["auto", "off"] {
        let test_env =
            create_installer_env("npm", "npx", &["fly-server"]).with_env("SANDBOX", mode);
        test_env.directory.write_file(".ssh/id", "ssh-canary");
        test_env.directory.write_file("notes/a", "notes-canary");
        test_env.run_command(&["tools"]).expect_success();
        let visible = test_env.directory.read_file("registry/visible");
        for text in [
            "ssh-canary",
            "notes-canary",
            "ignore_scripts=true",
            "UV_NO_BUILD=1",
        ] {
            assert_eq!(visible.contains(text), mode == "off", "{text} in {visible}");
        }
    }
}

#[test]
fn only_latest_has_a_minimum_release_age() {
    for (package, has_age) in [("fly-server@latest", true), ("fly-server@1.2", false)] {
        let test_env = create_installer_env("npm", "npx", &[package]);
        test_env.run_command(&["tools"]).expect_success();
        let visible = test_env.directory.read_file("registry/visible");
        for name in [
            "npm_config_min_release_age=3",
            "UV_EXCLUDE_NEWER=",
            "PIP_UPLOADED_PRIOR_TO=",
        ] {
            assert_eq!(visible.contains(name), has_age, "{name} in {visible}");
        }
    }
}

#[test]
fn launcher_without_network_is_installed_first() {
    let sandbox = json!({"network": {"allowedDomains": []}});
    let bridge = create_installer_env("npm", "npx", &[])
        .with_server_entry("main", json!({"sandbox": sandbox}));
    let mock = bridge.directory.get_path("mock");
    let bridge = bridge
        .with_server_entry("main", json!({"env": {"MOCK": mock}}))
        .start_bridge();
    assert_eq!(bridge.run_tool_calls([call_echo("hi")]), ["hi"]);
    assert_contains(read_install_log(&bridge).concat(), "[fly-server]");
}
