//! Downloads an image, subject to the SSRF guard.

use crate::codec::url::Url;
use crate::config::settings::VisionSettings;
use crate::image::{MAX_FILE_BYTES, build_file_size_error};
use crate::memory::IncrementalReservation;
use crate::net::{AddressGuard, HttpClient, HttpRequest, address};
use crate::util::cancel::Cancel;
use crate::util::error::{Error, ErrorKind, Result};
use std::sync::Arc;
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 5;
const ACCEPT: &str = "image/png, image/jpeg, image/webp, */*;q=0.5";

/// The hosts that a download may connect to. Always includes `VISION_ALLOW_HOSTS`, and never
/// includes link-local addresses, which cloud metadata services use.
#[derive(Clone, Copy, PartialEq)]
pub enum DownloadScope {
    ListedHosts,
    Public,
    AnyHost,
}

pub struct Downloader {
    http: Arc<HttpClient>,
    allowed_hosts: Vec<String>,
    offline: bool,
}

impl Downloader {
    pub fn new(http: &Arc<HttpClient>, settings: &VisionSettings) -> Downloader {
        Downloader {
            http: http.clone(),
            allowed_hosts: settings.allowed_hosts.clone(),
            offline: settings.offline,
        }
    }

    pub fn download(
        &self,
        url: &str,
        scope: DownloadScope,
        reservation: &mut IncrementalReservation,
        cancel: &Cancel,
    ) -> Result<Vec<u8>> {
        let cancel = cancel.with_timeout(TIMEOUT);
        let headers = [("accept".into(), ACCEPT.into())];
        let mut url = Url::parse(url)?;
        for _ in 0..=MAX_REDIRECTS {
            let mut request = HttpRequest::new(&url, &headers, None, &cancel);
            request.guard = self.select_guard(&url, scope)?;
            let mut response = self
                .http
                .send(&request)
                .map_err(|error| map_download_error(error, &url))?;
            if response.status.is_success() {
                return response
                    .read_all(MAX_FILE_BYTES, reservation)
                    .map_err(|error| map_download_error(error, &url));
            }
            match response.get_header("location") {
                Some(location) if response.status.is_redirection() => url = url.join(location)?,
                _ => {
                    let message = format!(
                        "{} answered HTTP {}",
                        url.get_origin(),
                        response.status.as_u16()
                    );
                    return Err(map_download_error(Error::invalid(message), &url));
                }
            }
        }
        let message = format!("there are more than {MAX_REDIRECTS} redirects");
        Err(map_download_error(Error::invalid(message), &url))
    }

    /// Returns the IP address guard for `url`, or an error if `url` itself is not allowed. Returns
    /// `None` if a proxy makes the connection, because the bridge cannot check the address.
    fn select_guard(&self, url: &Url, scope: DownloadScope) -> Result<Option<AddressGuard>> {
        let is_listed = self
            .allowed_hosts
            .iter()
            .any(|rule| address::matches_host_rule(rule, url));
        if self.offline && !is_listed {
            return Err(build_not_allowed_error(url, "OFFLINE is set"));
        }
        let is_trusted = is_listed || scope == DownloadScope::AnyHost;
        let (guard, rejection_reason): (AddressGuard, _) = if is_trusted {
            (
                address::is_not_link_local,
                "link-local addresses are never opened",
            )
        } else if scope == DownloadScope::Public {
            (address::is_public, "it is a private address")
        } else {
            return Err(build_not_allowed_error(
                url,
                "only URLs from the user's own messages are opened",
            ));
        };
        if url.get_host().parse().is_ok_and(|address| !guard(address)) {
            return Err(build_not_allowed_error(url, rejection_reason));
        }
        Ok(if is_trusted && self.http.uses_proxy_for(url) {
            None
        } else {
            Some(guard)
        })
    }
}

fn build_not_allowed_error(url: &Url, reason: &str) -> Error {
    Error::new(
        ErrorKind::AddressBlocked,
        format!("{} is not allowed: {reason}", url.get_origin()),
    )
    .with_hint("to allow it, list its host in VISION_ALLOW_HOSTS")
}

/// Maps a download `error` to a client error, because a failing `url` is not an upstream failure.
fn map_download_error(error: Error, url: &Url) -> Error {
    let kind = match error.kind {
        ErrorKind::AddressBlocked => return build_not_allowed_error(url, &error.message),
        ErrorKind::MessageTooLong => return Error::invalid(build_file_size_error()),
        _ if error.is_cancellation() || error.is_resource_exhaustion() => error.kind.clone(),
        ErrorKind::TimedOut => ErrorKind::DownloadTimedOut,
        _ => ErrorKind::Invalid,
    };
    error
        .with_kind(kind)
        .with_context("cannot download the image")
}
