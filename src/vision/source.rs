//! Loads an image from a path, URL or handle, subject to the requester's permissions.
//!
//! Invariant: access rules apply to the resolved target: the canonical path, and the IP address of
//! each connection, including redirects. `docs/see.md` lists the rules.

use super::download::{DownloadScope, Downloader};
use super::{data_url, path_matching};
use crate::config::settings::VisionSettings;
use crate::image::LoadedSource;
use crate::image::{Source, check_file_size};
use crate::memory::IncrementalReservation;
use crate::net::HttpClient;
use crate::tool::{ArgumentSource, CallContext};
use crate::types::context::Access;
use crate::types::{Message, Role};
use crate::util::cancel::Cancel;
use crate::util::error::{Error, Result};
use crate::util::ids::{Digest, encode_hex};
use crate::util::text::truncate;
use percent_encoding::percent_decode_str;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Formats the handle by which a model passes an attachment to `see`, such as `img_3fa9c1`.
pub fn format_handle(kind: &str, digest: &Digest) -> String {
    format!("{kind}_{}", encode_hex(&digest[..3]))
}

/// In a longer source, a match with a handle's hex digits is coincidental.
const MAX_HANDLE_MENTION_BYTES: usize = 39;

/// Quote characters that users and models put around a path or a URL.
const QUOTE_CHARS: [char; 7] = ['"', '\'', '`', '<', '>', '“', '”'];

/// The length of `https`, the longest supported scheme.
const MAX_SCHEME_BYTES: usize = 5;

/// The party that supplied the source.
#[derive(Clone, Copy)]
pub enum Requester<'a> {
    LocalUser,
    RemoteClient,
    /// A model, with the messages in its context.
    Model(&'a [Message<'a>]),
}

impl<'a> Requester<'a> {
    pub(super) fn from_context(context: &CallContext<'a>) -> Requester<'a> {
        match (context.argument_source, context.request.caller.access) {
            (ArgumentSource::Model(messages), _) => Requester::Model(messages),
            (ArgumentSource::Caller, Access::Local) => Requester::LocalUser,
            (ArgumentSource::Caller, Access::Remote) => Requester::RemoteClient,
        }
    }

    /// Returns the handle and the URL of each attachment in the conversation.
    fn list_attachments(self) -> Vec<(&'a str, &'a str)> {
        let Requester::Model(messages) = self else {
            return Vec::new();
        };
        let images = messages.iter().flat_map(Message::iter_images);
        images
            .filter_map(|image| Some((image.handle.as_deref()?, &*image.url)))
            .collect()
    }

    fn get_download_scope(self, url: &str) -> DownloadScope {
        match self {
            Requester::LocalUser => DownloadScope::AnyHost,
            Requester::RemoteClient => DownloadScope::Public,
            Requester::Model(messages)
                if messages.iter().any(|message| has_user_url(message, url)) =>
            {
                DownloadScope::Public
            }
            Requester::Model(_) => DownloadScope::ListedHosts,
        }
    }
}

pub struct SourceLoader {
    downloader: Downloader,
    allowed_directories: Vec<PathBuf>,
}

impl SourceLoader {
    pub(super) fn new(http: &Arc<HttpClient>, settings: &VisionSettings) -> SourceLoader {
        SourceLoader {
            downloader: Downloader::new(http, settings),
            allowed_directories: settings.allowed_directories.clone(),
        }
    }

    /// Loads `source`: a path, a URL, a data URL, or the handle of an attachment.
    pub fn load_source(
        &self,
        source: &str,
        requester: Requester,
        cancel: &Cancel,
    ) -> Result<LoadedSource> {
        let mut source = source.trim().trim_matches(QUOTE_CHARS);
        let attachments = requester.list_attachments();
        if let Some((_, url)) = attachments
            .iter()
            .find(|(handle, _)| matches_handle(source, handle))
        {
            source = url;
        }
        let mut reservation = IncrementalReservation::default();
        match self.read_source(source, requester, &mut reservation, cancel) {
            Ok(bytes) => Ok(LoadedSource {
                source: Source::new(bytes),
                reservation,
            }),
            Err(error) if attachments.is_empty() => Err(error),
            Err(error) => {
                let handles: Vec<_> = attachments.iter().map(|(handle, _)| *handle).collect();
                Err(error.with_hint(format!(
                    "the attachments in this chat are {}",
                    handles.join(", ")
                )))
            }
        }
    }

    fn read_source(
        &self,
        source: &str,
        requester: Requester,
        reservation: &mut IncrementalReservation,
        cancel: &Cancel,
    ) -> Result<Vec<u8>> {
        if source.is_empty() {
            return Err(Error::invalid(
                "`source` is empty; give a path, a URL or a data URL",
            ));
        }
        let (scheme, rest) = match source.split_once(':') {
            Some((scheme, rest)) if scheme.len() <= MAX_SCHEME_BYTES => {
                (scheme.to_lowercase(), rest)
            }
            _ => return self.read_file(source, requester, reservation, cancel),
        };
        match scheme.as_str() {
            "data" => data_url::decode(rest, reservation, cancel),
            "http" | "https" => self.downloader.download(
                source,
                requester.get_download_scope(source),
                reservation,
                cancel,
            ),
            "file" => {
                let path = percent_decode_str(rest.trim_start_matches("//localhost"));
                self.read_file(&path.decode_utf8_lossy(), requester, reservation, cancel)
            }
            _ if rest.starts_with("//") => {
                Err(Error::invalid(format!("{scheme} URLs are not supported"))
                    .with_hint("use http, https, data or a path"))
            }
            _ => self.read_file(source, requester, reservation, cancel),
        }
    }

    fn read_file(
        &self,
        raw_path: &str,
        requester: Requester,
        reservation: &mut IncrementalReservation,
        cancel: &Cancel,
    ) -> Result<Vec<u8>> {
        let name = truncate(raw_path, 200);
        let path = path_matching::resolve_path(raw_path);

        // Missing and forbidden files return the same error, to avoid revealing which files exist.
        let is_allowed = matches!(requester, Requester::LocalUser)
            || path
                .as_ref()
                .is_ok_and(|path| self.is_in_allowed_directory(path));
        if !is_allowed {
            return Err(Error::invalid(format!(
                "{name:?} is not allowed, or not found: \
                 only files in the directories of VISION_ALLOW_PATHS may be opened here"
            )));
        }

        let to_read_error = |error| Error::invalid(format!("cannot read {name:?}: {error}"));
        let path = path.map_err(to_read_error)?;
        let metadata = fs::metadata(&path).map_err(to_read_error)?;
        if !metadata.is_file() {
            return Err(Error::invalid(format!(
                "{name:?} is not a regular file, but a directory, a device or a pipe"
            )));
        }
        check_file_size(metadata.len() as usize).map_err(Error::invalid)?;
        reservation.ensure_total_reserved(metadata.len() as usize, cancel)?;
        let mut bytes = Vec::with_capacity(metadata.len() as usize);
        // Limit the read, because the file may be growing.
        let mut file = File::open(&path)
            .map_err(to_read_error)?
            .take(metadata.len());
        file.read_to_end(&mut bytes).map_err(to_read_error)?;
        Ok(bytes)
    }

    fn is_in_allowed_directory(&self, canonical_path: &Path) -> bool {
        let mut directories = self
            .allowed_directories
            .iter()
            .filter_map(|directory| directory.canonicalize().ok());
        directories.any(|directory| canonical_path.starts_with(directory))
    }
}

/// Returns true if `source` contains the digits of `handle`. Small models drop the prefix or add a
/// suffix such as `.png`.
fn matches_handle(source: &str, handle: &str) -> bool {
    source.len() <= MAX_HANDLE_MENTION_BYTES
        && handle
            .split_once('_')
            .is_some_and(|(_, digits)| source.contains(digits))
}

/// Returns true if `message` is a user message that contains the complete `url`. A model that
/// controls any part of a URL can exfiltrate data through it.
fn has_user_url(message: &Message, url: &str) -> bool {
    if message.role != Role::User {
        return false;
    }
    if message.iter_images().any(|image| image.url.trim() == url) {
        return true;
    }
    let text = message.get_text();
    text.match_indices(url)
        .any(|(index, _)| is_end_of_url(&text[index + url.len()..]))
}

/// Returns true if a URL ends at the start of `rest`, ignoring sentence and Markdown punctuation.
fn is_end_of_url(rest: &str) -> bool {
    match rest
        .trim_start_matches(['.', ',', ';', ':', '!', '?'])
        .chars()
        .next()
    {
        Some(c) => !c.is_ascii_graphic() || ")]>\"'`*".contains(c),
        None => true,
    }
}

#[test]
fn has_user_url_requires_complete_url_in_user_message() {
    let url = "https://a.example/x.png";
    for (role, text, expected) in [
        (Role::User, "See https://a.example/x.png.", true),
        (Role::User, "![x](https://a.example/x.png)", true),
        (Role::User, "看https://a.example/x.png，好吗", true),
        (Role::User, "https://a.example/x.png?secret=1", false),
        (Role::User, "https://a.example/x.png.gz", false),
        (Role::Tool, "https://a.example/x.png", false),
        (Role::Assistant, "https://a.example/x.png", false),
    ] {
        let message = Message::from_text(role, text);
        assert_eq!(has_user_url(&message, url), expected, "{message:?}");
    }
}
