//! A child process that is killed on drop, and whose stderr is printed if the test fails.

use std::fs::{self, File};
use std::process::{Child, Command};

use super::{WAIT_TIMEOUT, poll_until};

pub struct Process {
    pub child: Child,
    log_path: String,
}

impl Process {
    pub fn spawn(command: &mut Command, log_path: String) -> Self {
        let child = command
            .stderr(File::create(&log_path).unwrap())
            .spawn()
            .unwrap();
        Self { child, log_path }
    }

    /// Returns everything that the process has written to stderr.
    pub fn read_log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log_path).unwrap_or_default()).into()
    }

    /// Returns the numeric field `name` of Linux's `/proc/PID/status`, such as `VmHWM` (peak RSS).
    #[cfg(target_os = "linux")]
    pub fn read_status_field(&self, name: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let (_, rest) = status.split_once(&format!("{name}:")).unwrap();
        rest.split_whitespace().next().unwrap().parse().unwrap()
    }

    /// A file size limit of 0 also applies to root, unlike a file mode.
    pub fn set_file_size_limit(&self, limit: &str) {
        let mut command = Command::new("prlimit");
        command.args([
            "--pid",
            &self.child.id().to_string(),
            &format!("--fsize={limit}:"),
        ]);
        assert!(command.status().unwrap().success());
    }

    pub fn send_signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(
            Command::new("sh")
                .args(["-c", &kill])
                .status()
                .unwrap()
                .success()
        );
    }

    /// Waits for the process to exit. Returns `None` if a signal terminated it.
    #[track_caller]
    pub fn wait_for_exit(&mut self) -> Option<i32> {
        let exited = poll_until(WAIT_TIMEOUT, || self.child.try_wait().unwrap().is_some());
        assert!(exited, "the program is still running");
        self.child.wait().unwrap().code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if std::thread::panicking() {
            eprintln!("--- the program's stderr ---\n{:.6000}", self.read_log());
        }
    }
}
