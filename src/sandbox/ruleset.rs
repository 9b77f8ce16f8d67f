//! Builds the Landlock ruleset and the seccomp filter of a child.

use super::kernel::{Kernel, Network, SCOPE_ABI, UNIX_SOCKET_ABI};
use super::rules::Access;
use super::seccomp::{self, Sockets};
use crate::os::confinement::{self, Confinement};
use crate::util::error::{Error, Result};
use landlock::{
    ABI, Access as _, AccessFs, AccessNet, CompatLevel, Compatible, NetPort, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreatedAttr, RulesetError, Scope,
};
use std::os::fd::OwnedFd;
use std::path::PathBuf;

impl Kernel {
    pub fn build_confinement(
        self,
        grants: &[(PathBuf, Access)],
        network: Network,
    ) -> Result<Confinement> {
        let unix = self.abi >= UNIX_SOCKET_ABI;
        let sockets = match network {
            Network::Open => Sockets::All,
            Network::None => Sockets::Only { tcp: false, unix },
            Network::Proxy(_) => Sockets::Only { tcp: true, unix },
        };
        let describe = |cause: &dyn std::fmt::Display| {
            Error::peer(format!("cannot create the Landlock ruleset: {cause}"))
        };
        let ruleset = self
            .build_ruleset(grants, network)
            .map_err(|error| describe(&error))?;
        Ok(Confinement {
            ruleset: ruleset.ok_or_else(|| describe(&"not supported"))?,
            filter: seccomp::build_filter(sockets),
        })
    }

    fn build_ruleset(
        self,
        grants: &[(PathBuf, Access)],
        network: Network,
    ) -> Result<Option<OwnedFd>, RulesetError> {
        let abi = ABI::from(self.abi);
        let mut ruleset = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(abi))?;
        if self.abi >= SCOPE_ABI {
            ruleset = ruleset.scope(Scope::Signal | Scope::AbstractUnixSocket)?;
        }
        if let Network::Proxy(_) = network {
            ruleset = ruleset.handle_access(AccessNet::BindTcp | AccessNet::ConnectTcp)?;
        }
        let mut ruleset = ruleset.create()?;
        if let Network::Proxy(port) = network {
            ruleset = ruleset.add_rule(NetPort::new(port, AccessNet::ConnectTcp))?;
        }
        for (path, access) in grants {
            // The path may have been removed, or replaced by a symlink, since it was listed.
            let Some(file) = confinement::open_resolved_path(path) else {
                continue;
            };
            let mut rights = match access {
                Access::None | Access::List => AccessFs::ReadDir.into(),
                Access::Read => AccessFs::from_read(abi),
                Access::Write => {
                    AccessFs::from_all(abi) & !(AccessFs::MakeChar | AccessFs::MakeBlock)
                }
            };
            if !file.metadata().is_ok_and(|metadata| metadata.is_dir()) {
                rights &= AccessFs::from_file(abi);
            }
            if !rights.is_empty() {
                ruleset = ruleset.add_rule(PathBeneath::new(file, rights))?;
            }
        }
        Ok(ruleset.into())
    }
}
