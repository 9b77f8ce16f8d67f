//! HTTP URLs. The `http` crate parses them, as in ureq, and `fluent-uri` resolves references.

use crate::util::error::{Error, Result};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use std::net::IpAddr;
use ureq::http::Uri;

/// Characters that users enter in URLs but are invalid in a request line. Non-ASCII is also
/// escaped.
const INVALID_IN_REQUEST_LINE: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'`')
    .add(b'\\');

/// Adds the characters that browsers and servers accept in a path or query but RFC 3986 forbids.
const NOT_IN_RFC_3986: &AsciiSet = &INVALID_IN_REQUEST_LINE
    .add(b'{')
    .add(b'}')
    .add(b'[')
    .add(b']')
    .add(b'|')
    .add(b'^');

/// An absolute `http` or `https` URL with a host.
#[derive(Debug, Clone, PartialEq)]
pub struct Url(Uri);

impl Url {
    /// Parses `text`, which may contain spaces, non-ASCII characters or a fragment.
    pub fn parse(text: &str) -> Result<Url> {
        let escaped =
            utf8_percent_encode(strip_fragment(text), INVALID_IN_REQUEST_LINE).to_string();
        match escaped.parse() {
            Ok(uri) if is_valid_http_uri(&uri) => Ok(Url(uri)),
            _ => Err(build_invalid_url_error()),
        }
    }

    /// Resolves `link` against this base URL (RFC 3986, section 5.2).
    pub fn join(&self, link: &str) -> Result<Url> {
        // An absolute URL is often signed, so it is escaped as little as possible.
        if let Ok(absolute) = Url::parse(link) {
            return Ok(absolute);
        }
        let escape = |text| utf8_percent_encode(text, NOT_IN_RFC_3986).to_string();
        let authority = self
            .0
            .authority()
            .map_or("", |authority| authority.as_str());
        let base = format!(
            "{}://{authority}{}",
            self.get_scheme(),
            escape(self.get_path())
        );
        let base = fluent_uri::Uri::parse(base).map_err(|_| build_invalid_url_error())?;
        let link = escape(strip_fragment(link));
        let link = fluent_uri::UriRef::parse(link).map_err(|_| build_invalid_url_error())?;
        let target = link
            .resolve_against(&base)
            .map_err(|_| build_invalid_url_error())?;
        Url::parse(target.as_str())
    }

    /// Replaces the path. Preserves the query, since it may contain an API version or an API key.
    pub fn with_path(&self, path: &str) -> Url {
        let mut path_and_query = format!("/{}", path.trim_start_matches('/'));
        if let Some(query) = self.0.query() {
            path_and_query.extend(["?", query]);
        }
        let mut parts = self.0.clone().into_parts();
        parts.path_and_query = path_and_query.parse().ok();
        Uri::from_parts(parts).map_or_else(|_| self.clone(), Url)
    }

    pub fn as_uri(&self) -> &Uri {
        &self.0
    }

    pub fn is_https(&self) -> bool {
        self.get_scheme() == "https"
    }

    /// Returns the host name, or the IP address without brackets.
    pub fn get_host(&self) -> &str {
        self.0.host().unwrap_or("").trim_matches(['[', ']'])
    }

    pub fn get_port(&self) -> u16 {
        let default = if self.is_https() { 443 } else { 80 };
        self.0.port_u16().unwrap_or(default)
    }

    pub fn get_path(&self) -> &str {
        self.0.path()
    }

    /// Returns scheme, host and port. Errors show only the origin, because the rest may contain a
    /// token.
    pub fn get_origin(&self) -> String {
        let host = self.0.host().unwrap_or("").to_lowercase();
        format!("{}://{host}:{}", self.get_scheme(), self.get_port())
    }

    fn get_scheme(&self) -> &str {
        self.0.scheme_str().unwrap_or("")
    }
}

pub fn is_loopback(host: &str) -> bool {
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback(),
        Err(_) => host.eq_ignore_ascii_case("localhost"),
    }
}

fn strip_fragment(text: &str) -> &str {
    text.trim().split('#').next().unwrap_or("")
}

fn is_valid_http_uri(uri: &Uri) -> bool {
    let (Some("http" | "https"), Some(authority)) = (uri.scheme_str(), uri.authority()) else {
        return false;
    };
    // `Uri` accepts any text after the colon, and then reports no port.
    let has_valid_port =
        authority.port().is_some() || authority.as_str().ends_with(authority.host());
    !authority.host().is_empty() && has_valid_port
}

fn build_invalid_url_error() -> Error {
    Error::invalid("this is not a URL such as http://host:port/path or https://host/path")
}

#[test]
fn join_resolves_relative_references_and_rejects_invalid_urls() {
    let base = Url::parse("http://h:1/a/b/c").unwrap();
    for (link, expected) in [
        ("d e?q", "http://h:1/a/b/d%20e?q"),
        ("../d", "http://h:1/a/d"),
        ("d/../../e", "http://h:1/a/e"),
        ("/d?u=http://x", "http://h:1/d?u=http://x"),
        ("/d?ids[]=1", "http://h:1/d?ids%5B%5D=1"),
        ("?s=1", "http://h:1/a/b/c?s=1"),
        ("//g/d#top", "http://g/d"),
        ("https://g/", "https://g/"),
        (&format!("{}d", "../".repeat(50_000)), "http://h:1/d"),
    ] {
        assert_eq!(base.join(link).unwrap().as_uri().to_string(), expected);
    }
    for invalid_url in [
        "file:///etc/passwd",
        "localhost:11434",
        "http://h:99999",
        "http://",
    ] {
        assert!(Url::parse(invalid_url).is_err(), "{invalid_url}");
        assert!(base.join(invalid_url).is_err(), "{invalid_url}");
    }
}
