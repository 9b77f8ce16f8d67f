//! What this kernel can enforce.

use crate::util::error::{Error, Result};
use std::sync::LazyLock;

/// The Landlock ABI versions that add a feature. ABI 1 rejects every rename across directories.
const MIN_ABI: i32 = 2;
const TRUNCATE_ABI: i32 = 3;
const TCP_ABI: i32 = 4;
pub const SCOPE_ABI: i32 = 6;
pub const UNIX_SOCKET_ABI: i32 = 9;

#[derive(Clone, Copy)]
pub struct Kernel {
    /// 0 if Landlock or seccomp is unavailable.
    pub abi: i32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Network {
    Open,
    None,
    /// Only TCP connections to this port.
    Proxy(u16),
}

impl Kernel {
    /// In a debug build, `FLYBRIDGE_TEST_LANDLOCK_ABI` lowers the version.
    pub fn detect() -> Kernel {
        static ABI_VERSION: LazyLock<i32> = LazyLock::new(|| {
            let limit = std::env::var("FLYBRIDGE_TEST_LANDLOCK_ABI")
                .ok()
                .filter(|_| cfg!(debug_assertions));
            let abi = cfg_select! {
                target_os = "linux" => super::seccomp::ARCHITECTURE
                    .map_or(0, |_| crate::os::confinement::query_landlock_abi()),
                _ => 0_i32,
            };
            abi.min(limit.and_then(|limit| limit.parse().ok()).unwrap_or(abi))
        });
        Kernel { abi: *ABI_VERSION }
    }

    /// Returns an error if servers cannot be confined at all.
    pub fn check_support(self) -> Result<()> {
        self.require_abi(MIN_ABI, "the sandbox", "5.19")
    }

    pub fn check_read_only_support(self) -> Result<()> {
        self.require_abi(TRUNCATE_ABI, "a read-only or denied path", "6.2")
    }

    pub fn check_host_list_support(self) -> Result<()> {
        self.require_abi(TCP_ABI, "a list of domains", "6.7")
    }

    fn require_abi(self, min_abi: i32, feature: &str, linux_version: &str) -> Result<()> {
        let found = match self.abi {
            abi if abi >= min_abi => return Ok(()),
            0 => {
                "Landlock or seccomp is missing, disabled or blocked by a system call filter".into()
            }
            abi => format!("this kernel has ABI {abi}"),
        };
        Err(Error::invalid(format!(
            "{feature} requires Landlock ABI {min_abi} (Linux {linux_version}), but {found}"
        )))
    }

    /// Returns the operations that a newer kernel would deny, and this one allows.
    pub fn list_gaps(self) -> Vec<&'static str> {
        let gaps = [
            (TRUNCATE_ABI, "truncating any file of this user"),
            (
                SCOPE_ABI,
                "signals and abstract Unix sockets to other processes",
            ),
            (
                UNIX_SOCKET_ABI,
                "connections to named Unix sockets, such as D-Bus and Docker",
            ),
        ];
        let open_gaps = gaps.into_iter().filter(|(abi, _)| self.abi < *abi);
        open_gaps.map(|(_, gap)| gap).collect()
    }

    #[cfg(not(target_os = "linux"))]
    #[expect(clippy::unused_self)]
    pub fn build_confinement(
        self,
        _: &[(std::path::PathBuf, super::rules::Access)],
        _: Network,
    ) -> Result<crate::os::confinement::Confinement> {
        Err(Error::invalid("the sandbox requires Linux"))
    }
}
