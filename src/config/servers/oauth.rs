//! Parses a remote server's optional `oauth` object, in the formats of Claude Code, Cursor, Gemini
//! CLI, opencode and LibreChat.

use super::section::Section;
use crate::codec::url::Url;
use crate::config::dotenv::Assignments;
use crate::config::spelling::normalize_key;
use crate::config::values;
use crate::util::error::Result;
use crate::util::redaction;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct OAuthSettings {
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    /// The URL of a client ID metadata document, used if the issuer supports one.
    pub client_metadata_url: Option<String>,
    /// Selects the client credentials grant, which needs no user interaction.
    pub uses_client_credentials: bool,
    /// Each key and user logs in separately.
    pub is_per_user: bool,
    pub scopes: Vec<String>,
    /// Replaces the server's resource identifier. Empty to send none.
    pub resource: Option<String>,
    pub redirect_uri: Option<Url>,
    pub authorization_params: Assignments,
    /// `issuer` and the three URLs below override missing or incorrect server metadata.
    pub issuer: Option<String>,
    pub metadata_url: Option<Url>,
    pub authorization_url: Option<Url>,
    pub token_url: Option<Url>,
}

impl OAuthSettings {
    /// Returns `None` if `entry` disables OAuth.
    pub(super) fn from_server_entry(entry: &Section) -> Result<Option<OAuthSettings>> {
        let value = entry.get(&["oauth", "auth"]);
        if value.is_false() {
            return Ok(None);
        }
        if !value.is_object() {
            return Ok(Some(OAuthSettings::default()));
        }
        let oauth = Section::new(value, entry.vars)?;
        let parse_settings = || {
            let is_enabled = !oauth.get_booleans("enabled")?.contains(&false);
            is_enabled
                .then(|| OAuthSettings::from_section(&oauth))
                .transpose()
        };
        parse_settings().map_err(|error| error.with_context("oauth"))
    }

    fn from_section(oauth: &Section) -> Result<OAuthSettings> {
        let client_secret = oauth.get_string(&["clientSecret"])?;
        if let Some(secret) = &client_secret {
            redaction::register_secret(secret);
        }
        let build_callback_url = |port: &str| {
            Url::parse(&format!(
                "http://localhost:{}/callback",
                values::parse_port(port)?
            ))
        };
        let grant = oauth
            .get_string(&["grantType", "grant"])?
            .unwrap_or_default();
        Ok(OAuthSettings {
            client_id: oauth.get_string(&["clientId"])?,
            client_secret,
            client_metadata_url: oauth.get_string(&["clientMetadataUrl"])?,
            uses_client_credentials: normalize_key(&grant) == "clientcredentials",
            is_per_user: oauth.get_booleans("perUser")?.contains(&true),
            scopes: oauth.get_strings(&["scopes", "scope"])?.unwrap_or_default(),
            resource: match oauth.get(&["resource"]).as_bool() {
                Some(is_sent) => (!is_sent).then(String::new),
                None => oauth.get_string(&["resource"])?,
            },
            redirect_uri: oauth
                .parse(&["redirectUri"], values::parse_url)?
                .or(oauth.parse(&["callbackPort"], build_callback_url)?),
            authorization_params: oauth.get_string_map(&["authorizationParams"])?,
            issuer: oauth.get_string(&["issuer"])?,
            metadata_url: oauth.parse(&["authServerMetadataUrl"], values::parse_url)?,
            authorization_url: oauth.parse(&["authorizationUrl"], values::parse_url)?,
            token_url: oauth.parse(&["tokenUrl"], values::parse_url)?,
        })
    }
}
