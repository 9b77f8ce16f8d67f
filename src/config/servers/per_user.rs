//! An entry with `perUser`, which is parsed once per user with `${user}` set to the user name.

use super::oauth::OAuthSettings;
use super::sandbox::SandboxConfig;
use super::section::Section;
use super::transport::TransportConfig;
use crate::codec::json::Json;
use crate::config::values;
use crate::config::vars::Vars;
use crate::object;
use crate::util::error::Result;

const DEFAULT_MAX_USERS: usize = 16;

#[derive(Clone)]
pub struct PerUser {
    /// The maximum number of concurrent per-user processes or connections.
    pub max_users: usize,
    entry: Json<'static>,
    /// The top-level `sandbox` key, in an object of its own.
    shared_sandbox: Json<'static>,
    vars: Vars,
}

impl PerUser {
    pub(super) fn from_section(entry: &Section, root: &Section) -> Result<Option<PerUser>> {
        let has_own_logins = OAuthSettings::from_server_entry(entry)
            .is_ok_and(|oauth| oauth.is_some_and(|oauth| oauth.is_per_user));
        if !entry.get_booleans("perUser")?.contains(&true) && !has_own_logins {
            return Ok(None);
        }
        let shared_sandbox = root.get(&["mcp"]).get("sandbox").or(root.get(&["sandbox"]));
        Ok(Some(PerUser {
            max_users: entry
                .parse(&["maxUsers"], values::parse_count)?
                .unwrap_or(DEFAULT_MAX_USERS),
            entry: Json::from_value(entry.object),
            shared_sandbox: object! {"sandbox": shared_sandbox},
            vars: entry.vars.clone(),
        }))
    }

    /// Builds the transport config for `user`, which must be safe in a path, a header and an
    /// argument.
    pub fn build_transport_config(&self, user: &str) -> Result<TransportConfig> {
        let vars = self.vars.with_user(user);
        let entry = Section::new(self.entry.as_raw(), &vars)?;
        let root = Section::new(self.shared_sandbox.as_raw(), &vars)?;
        TransportConfig::from_section(&entry, SandboxConfig::parse(&entry, &root)?)
    }
}

/// Compares only `max_users`. `ServerConfig::transport` reflects changes to the other fields.
impl PartialEq for PerUser {
    fn eq(&self, other: &PerUser) -> bool {
        self.max_users == other.max_users
    }
}
