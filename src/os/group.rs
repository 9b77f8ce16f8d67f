//! A child's process tree. Launchers such as `npx` start the server as a grandchild process, which
//! would keep running if only the direct child were killed.

use super::confinement::Confinement;
use super::reaper;
use std::io::{self, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

/// The time for which a drop waits until the reaper has killed every descendant.
const REAPER_TIMEOUT: Duration = Duration::from_secs(2);

/// A command, and the confinement that is applied just before it is executed.
pub struct ChildCommand {
    pub command: Command,
    pub confinement: Option<Arc<Confinement>>,
}

/// A child process and its descendants. Dropping the group kills all of them.
pub struct ProcessGroup {
    id: libc::pid_t,
    /// The reaper acts on EOF, so cleanup also occurs after SIGKILL. `None` without `/proc`.
    reaper_socket: Option<UnixStream>,
}

impl ProcessGroup {
    pub fn spawn(child: &mut ChildCommand) -> io::Result<(Child, ProcessGroup)> {
        let sockets = reaper::is_available().then(UnixStream::pair).transpose()?;
        let (reaper_socket, control_socket) = sockets.unzip();
        let confinement = child.confinement.clone();
        // SAFETY: `fork_reaper` and `apply` are async-signal-safe.
        unsafe {
            child.command.pre_exec(move || {
                control_socket
                    .as_ref()
                    .map_or(Ok(()), reaper::fork_reaper)?;
                confinement.as_deref().map_or(Ok(()), Confinement::apply)
            });
        }
        let child = child.command.process_group(0).spawn()?;
        let id = child.id() as libc::pid_t;
        Ok((child, ProcessGroup { id, reaper_socket }))
    }

    pub fn terminate(&self) {
        self.send_signal(libc::SIGTERM);
    }

    fn send_signal(&self, signal: libc::c_int) {
        // SAFETY: no memory is passed.
        unsafe { libc::kill(-self.id, signal) };
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(mut socket) = self.reaper_socket.take() {
            let _ = socket.shutdown(Shutdown::Write);
            let _ = socket.set_read_timeout(Some(REAPER_TIMEOUT));
            // Returns EOF when the reaper has exited.
            let _ = socket.read(&mut [0]);
        }
        self.send_signal(libc::SIGKILL);
        // PID 1 inherits the group's orphans, which remain zombies until they are reaped.
        // SAFETY: a null status is allowed.
        while unsafe { libc::waitpid(-self.id, ptr::null_mut(), 0) } > 0 {}
    }
}
