//! File descriptors, threads and memory are released, as measured through `/proc`.

use std::fs;

use crate::harness::*;

/// Counts the entries in `/proc/PID/directory`. Only root may list the bridge's `fd`, but since
/// Linux 6.2 the size of that directory is the descriptor count.
fn count_proc_entries(bridge: &Bridge, directory: &str) -> usize {
    let path = format!("/proc/{}/{directory}", bridge.process.child.id());
    match fs::read_dir(&path) {
        Ok(entries) => entries.count(),
        Err(_) => fs::metadata(path).unwrap().len() as usize,
    }
}

fn get_peak_kilobytes(bridge: &Bridge) -> usize {
    bridge.process.read_status_field("VmHWM")
}

#[test]
fn aborted_connections_leak_no_descriptors_or_threads() {
    let bridge = TestEnv::new().start_streaming_bridge();
    bridge.send_prompt("Go.");
    let before =
        ["fd", "task"].map(|directory| (directory, count_proc_entries(&bridge, directory)));
    bridge
        .model
        .set_handler(|_| Some(respond_text("Zq.").with_stall()));
    for _ in 0..40 {
        bridge.send_bytes("GET / HTTP/2.0\r\n\r\n");
        bridge.send_bytes("GET /health HTT");
        bridge.send_bytes(build_post(OPENAI.path, "{}").format_head());
        bridge.start_chat(&OPENAI, json!({})).wait_for_text("Zq.");
    }
    for (directory, before) in before {
        wait_until(&format!("the count in {directory} to fall"), || {
            count_proc_entries(&bridge, directory) < before + 20
        });
    }
}

#[test]
fn server_stderr_buffer_is_bounded() {
    let bridge = TestEnv::new().start_bridge();
    bridge.run_tool_calls([call_echo("warm")]);
    let before = get_peak_kilobytes(&bridge);
    bridge
        .server
        .update_script(|script| script.stderr = "x".repeat(24 << 20));
    assert_eq!(bridge.run_tool_calls([call_echo("hi")]), ["hi"]);
    assert!(get_peak_kilobytes(&bridge) < before + 8000);
}
