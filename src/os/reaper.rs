//! The reaper: a process between the bridge and a child that kills all of the child's descendants,
//! even those that have left its process group, when the child exits or the bridge does.
//!
//! It is this program, started again under another name, as a child subreaper (`prctl(2)`). So
//! orphaned descendants become its children, and it signals no other process.

use super::check_status;
use std::ffi::CStr;
use std::fs;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

const PROCESS_NAME: &CStr = c"flybridge-reaper";
const EXECUTABLE: &CStr = c"/proc/self/exe";

static IS_ENTRY_POINT_INSTALLED: AtomicBool = AtomicBool::new(false);

/// Runs the reaper and exits, if this process was started as one. Call it first in `main`.
pub fn run_if_requested() {
    IS_ENTRY_POINT_INSTALLED.store(true, Relaxed);
    let mut arguments = std::env::args_os();
    if arguments
        .next()
        .is_some_and(|name| name.as_encoded_bytes() == PROCESS_NAME.to_bytes())
        && let Some(child_id @ 1..) = arguments.next().and_then(|id| id.to_str()?.parse().ok())
    {
        supervise_child(child_id);
    }
}

pub(super) fn is_available() -> bool {
    IS_ENTRY_POINT_INSTALLED.load(Relaxed) && Path::new("/proc/self/exe").exists()
}

/// Forks. The parent becomes the reaper, which acts when `control_socket` is closed; the call
/// returns in the child. It is async-signal-safe, for use between `fork` and `exec`.
pub(super) fn fork_reaper(control_socket: &UnixStream) -> io::Result<()> {
    // SAFETY: only system calls are made. The pointers refer to live, NUL-terminated values.
    unsafe {
        check_status(libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1_usize).into())?;
        let child_id = libc::syscall(
            libc::SYS_clone,
            libc::SIGCHLD as usize,
            0_usize,
            0_usize,
            0_usize,
            0_usize,
        );
        if child_id <= 0 {
            return check_status(child_id);
        }
        let mut child_id_text = *b"0000000000\0";
        for (power, digit) in (0..).zip(child_id_text[..10].iter_mut().rev()) {
            *digit += (child_id / libc::c_long::pow(10, power) % 10) as u8;
        }
        for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP] {
            libc::signal(signal, libc::SIG_IGN);
        }
        // The reaper must not keep the child's pipes open.
        for descriptor in 0..3 {
            libc::dup2(control_socket.as_raw_fd(), descriptor);
        }
        let arguments = [
            PROCESS_NAME.as_ptr(),
            child_id_text.as_ptr().cast(),
            ptr::null(),
        ];
        libc::execve(
            EXECUTABLE.as_ptr(),
            arguments.as_ptr(),
            [ptr::null()].as_ptr(),
        );
        let error = io::Error::last_os_error();
        libc::kill(child_id as libc::pid_t, libc::SIGKILL);
        Err(error)
    }
}

/// Waits for `child_id`, kills its descendants, and exits with its status.
fn supervise_child(child_id: libc::pid_t) -> ! {
    let _ = std::thread::Builder::new().spawn(move || {
        let _ = io::stdin().read(&mut [0]);
        kill_children();
    });
    let mut status = 0;
    // SAFETY: `status` is a live integer, and a null status is allowed.
    unsafe {
        libc::prctl(libc::PR_SET_NAME, PROCESS_NAME.as_ptr());
        libc::prctl(libc::PR_SET_DUMPABLE, 0_usize);
        while ![child_id, -1].contains(&libc::wait(&raw mut status)) {}
        while let reaped_id @ 0.. = libc::waitpid(-1, ptr::null_mut(), libc::WNOHANG) {
            if reaped_id == 0 {
                kill_children();
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        if libc::WIFSIGNALED(status) {
            libc::signal(libc::WTERMSIG(status), libc::SIG_DFL);
            libc::raise(libc::WTERMSIG(status));
        }
        libc::_exit(libc::WEXITSTATUS(status))
    }
}

fn kill_children() {
    let own_id = std::process::id().to_string();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let Ok(process_id @ 1..) = entry.file_name().to_string_lossy().parse() else {
            continue;
        };
        // The parent's id is the second field after the name, which may contain any bytes.
        let stat = fs::read(entry.path().join("stat")).unwrap_or_default();
        let stat = String::from_utf8_lossy(&stat);
        if stat
            .rsplit(") ")
            .next()
            .and_then(|fields| fields.split(' ').nth(1))
            == Some(&own_id)
        {
            // SAFETY: no memory is passed.
            unsafe { libc::kill(process_id, libc::SIGKILL) };
        }
    }
}
