//! Replaces the Linux-only modules on macOS, which has neither Landlock nor child subreapers.

pub mod confinement {
    /// Has no values, so no child can be reported as confined.
    pub enum Confinement {}

    impl Confinement {
        pub fn apply(&self) -> std::io::Result<()> {
            match *self {}
        }
    }
}

pub mod reaper {
    use std::io;
    use std::os::unix::net::UnixStream;

    pub fn run_if_requested() {}

    pub fn is_available() -> bool {
        false
    }

    pub fn fork_reaper(_: &UnixStream) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
