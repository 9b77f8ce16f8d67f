//! The system calls that confine a child between `fork` and `exec`.

use super::check_status;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::ptr;

pub use libc::sock_filter as Instruction;

const LANDLOCK_CREATE_RULESET_VERSION: libc::c_uint = 1;
const LINUX_CAPABILITY_VERSION_3: u32 = 0x2008_0522;

/// `CAP_CHOWN`, `CAP_DAC_OVERRIDE` and `CAP_FOWNER`, so that root's servers can use the files that
/// they are granted, whoever owns them.
const RETAINED_CAPABILITIES: u32 = 0b1011;

pub struct Confinement {
    /// A Landlock ruleset.
    pub ruleset: OwnedFd,
    /// A seccomp program.
    pub filter: Vec<Instruction>,
}

impl Confinement {
    /// Confines the calling thread and its future children. It is async-signal-safe.
    pub(super) fn apply(&self) -> io::Result<()> {
        let program = libc::sock_fprog {
            len: self.filter.len() as u16,
            filter: self.filter.as_ptr().cast_mut(),
        };
        let mut header = [LINUX_CAPABILITY_VERSION_3, 0];
        // The effective, permitted and inheritable sets: capabilities 0 to 31, then 32 to 63.
        let mut sets = [[0_u32; 3]; 2];
        // SAFETY: each pointer refers to a live value with the layout that the call expects.
        unsafe {
            // This also keeps `exec` from giving root its capabilities back.
            check_status(libc::syscall(
                libc::SYS_prctl,
                libc::PR_SET_NO_NEW_PRIVS,
                1_usize,
                0_usize,
                0_usize,
                0_usize,
            ))?;
            check_status(libc::syscall(
                libc::SYS_capget,
                &raw mut header,
                &raw mut sets,
            ))?;
            let retained = [sets[0].map(|set| set & RETAINED_CAPABILITIES), [0; 3]];
            // systemd's `~@privileged` blocks `capset`, in a process that has nothing to drop.
            if retained != sets {
                check_status(libc::syscall(
                    libc::SYS_capset,
                    &raw mut header,
                    &raw const retained,
                ))?;
            }
            check_status(libc::syscall(
                libc::SYS_landlock_restrict_self,
                self.ruleset.as_raw_fd(),
                0,
            ))?;
            check_status(libc::syscall(
                libc::SYS_seccomp,
                libc::SECCOMP_SET_MODE_FILTER,
                0,
                &raw const program,
            ))
        }
    }
}

/// Returns the Landlock ABI version, or 0 if Landlock or seccomp is unavailable.
pub fn query_landlock_abi() -> i32 {
    let action = libc::SECCOMP_RET_ERRNO;
    // SAFETY: the first call reads one `u32`, and the version query takes a null pointer.
    unsafe {
        if libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_GET_ACTION_AVAIL,
            0,
            &raw const action,
        ) < 0
        {
            return 0;
        }
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            ptr::null::<u8>(),
            0_usize,
            LANDLOCK_CREATE_RULESET_VERSION,
        )
        .max(0) as i32
    }
}

/// Opens `path` with `O_PATH`. `None` if that fails, or if a component of `path` is a symlink.
pub fn open_resolved_path(path: &Path) -> Option<File> {
    let flags = libc::O_PATH | libc::O_NOFOLLOW;
    let file = OpenOptions::new()
        .read(true)
        .custom_flags(flags)
        .open(path)
        .ok()?;
    // `openat2` could check this, but systemd's `RestrictSUIDSGID` blocks it.
    let opened_path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()));
    (!opened_path.is_ok_and(|opened_path| opened_path != path)).then_some(file)
}
