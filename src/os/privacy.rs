//! Protects API keys from other processes, such as an MCP server that reads its parent's `/proc`.

use crate::util::redaction;
use std::ffi::{CStr, c_char};

/// Scrubs secrets from `/proc/self`. Call after secrets are registered and before any thread
/// starts.
pub fn protect_process_secrets() {
    let Ok(stat) = std::fs::read_to_string("/proc/self/stat") else {
        return;
    };
    // Fields 48 to 51, counted from the program name, which is field 2 and may contain spaces.
    let fields = stat
        .rsplit(") ")
        .next()
        .unwrap_or("")
        .split_whitespace()
        .skip(45);
    let addresses: Vec<usize> = fields
        .take(4)
        .filter_map(|field| field.parse().ok())
        .collect();
    if let [
        arguments_start @ (1..),
        arguments_end,
        environment_start @ (1..),
        environment_end,
    ] = addresses[..]
    {
        // SAFETY: the kernel reports these ranges of this process's stack, and no other thread
        // runs. The arguments have been parsed, and nothing refers to the environment after the
        // move.
        unsafe {
            redact_secret_arguments(get_memory_slice(arguments_start, arguments_end));
            move_environment_to_heap();
            get_memory_slice(environment_start, environment_end).fill(0);
        }
    }
    // Restricts `/proc/PID/mem`, ptrace and core dumps to root.
    #[cfg(target_os = "linux")]
    // SAFETY: no memory is passed.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
    }
}

unsafe fn get_memory_slice(start: usize, end: usize) -> &'static mut [u8] {
    // SAFETY: the caller guarantees that `start..end` is valid.
    unsafe {
        std::slice::from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(start), end - start)
    }
}

/// Overwrites `arguments` that contain a secret, such as `--api-key`. `ps` shows them to all users.
fn redact_secret_arguments(arguments: &mut [u8]) {
    for argument in arguments.split_mut(|&byte| byte == 0) {
        let text = String::from_utf8_lossy(argument);
        if redaction::redact_secrets(&text) != text {
            argument.fill(b'*');
        }
    }
}

/// Copies the environment to the heap. `/proc/PID/environ` exposes only its initial location.
unsafe fn move_environment_to_heap() {
    unsafe extern "C" {
        static mut environ: *mut *mut c_char;
    }
    // SAFETY: `environ` is a null-terminated array of C strings, and the caller is the only thread.
    unsafe {
        let mut entry = environ;
        while !entry.is_null() && !(*entry).is_null() {
            *entry = CStr::from_ptr(*entry).to_owned().into_raw();
            entry = entry.add(1);
        }
    }
}
