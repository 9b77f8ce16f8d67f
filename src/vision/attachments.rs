//! Converts an attachment to the format that the chat model requires.

use super::cache::{AttachmentFormat, Conversion, Job};
use super::convert::{Tiling, convert_image};
use super::source::Requester;
use super::tool::{DEFAULT_PROMPT, VisionTool};
use crate::codec::json::Json;
use crate::document::{self, FileFormat, PageKind};
use crate::image::LoadedSource;
use crate::image::{Detail, View};
use crate::store::Namespace;
use crate::store::parse_record;
use crate::types::Message;
use crate::types::context::RequestContext;
use crate::util::error::{Error, ErrorKind, Result};
use crate::util::ids::{Digest, Sha256, encode_hex};

/// With the default prompt, a model only reports that the image is a page.
const PAGE_PROMPT: &str = "Transcribe the text in this image. If there is none, describe it.";
const CHECK_MARKS_PROMPT: &str =
    "Which boxes or items on this page are checked, and which are not?";

/// A stored format, version 1: a JSON string for each cache key. A description that is generated
/// again would differ from the one that the conversation is based on.
const DESCRIPTIONS: Namespace = Namespace("descriptions.1");

pub struct Attachment<'a> {
    pub url: &'a str,
    pub message: &'a Message<'a>,
    /// True if `message` already has a response. The cached conversion is then reused, without
    /// another download. In a new message, the same URL can have new content.
    pub is_from_earlier_turn: bool,
    /// The number and the kind of a page, to convert only that page of a PDF.
    pub page: Option<(u32, PageKind)>,
}

impl Attachment<'_> {
    /// Returns the file's data URLs, description or text, depending on `form`.
    pub fn convert_to_format(
        &self,
        form: AttachmentFormat,
        vision_tool: &VisionTool,
        context: &RequestContext,
    ) -> Result<Conversion> {
        if !context.caller.may_use_see && !self.url.trim_start().starts_with("data:") {
            let cause = "this key may send a file only as data, and not as a path or a URL";
            return Err(Error::new(ErrorKind::PermissionDenied, cause)
                .with_hint("list `see` in its `servers`"));
        }
        let download_key = self.compute_download_key(context);
        if self.is_from_earlier_turn
            && let Some(digest) =
                download_key.and_then(|key| vision_tool.cache.get_download_digest(&key))
            && let key = self.compute_cache_key(digest, form, context)
            && let Some(conversion) = vision_tool.cache.get_conversion(&key, form)
        {
            return reserve_memory(conversion, context);
        }

        // A URL is downloaded only if it occurs in a user message.
        let requester = Requester::Model(std::slice::from_ref(self.message));
        let loaded = vision_tool
            .sources
            .load_source(self.url, requester, &context.cancel)?;
        let digest = *loaded.source.digest();
        if let Some(key) = download_key {
            vision_tool.cache.record_download(key, digest);
        }
        let key = self.compute_cache_key(digest, form, context);
        let conversion = match vision_tool.cache.get_conversion(&key, form) {
            Some(conversion) => conversion,
            None => self.convert_with_failure_cache(loaded, (key, form), vision_tool, context)?,
        };
        reserve_memory(conversion, context)
    }

    /// Returns `notes` as text for the model. For a new attachment, also records them.
    pub fn report_notes(&self, name: &str, notes: &[String], context: &RequestContext) -> String {
        let text = String::from_iter(notes.iter().flat_map(|note| [" ", note]));
        if !self.is_from_earlier_turn && !text.is_empty() {
            context.record.add_note(format!("{name}:{text}"));
        }
        text
    }

    /// Converts `loaded` and caches a failure, so that a converter timeout does not recur in every
    /// later turn.
    fn convert_with_failure_cache(
        &self,
        loaded: LoadedSource,
        (key, form): (Digest, AttachmentFormat),
        vision_tool: &VisionTool,
        context: &RequestContext,
    ) -> Result<Conversion> {
        if self.is_from_earlier_turn
            && let Some(cause) = vision_tool.cache.get_failure(&key)
        {
            return Err(Error::invalid(cause));
        }
        self.convert_and_cache(loaded, (key, form), vision_tool, context)
            .inspect_err(|error| {
                if error.kind == ErrorKind::Invalid {
                    vision_tool.cache.insert_failure(key, error.to_string());
                }
            })
    }

    /// Converts `loaded` and caches the result under `key`.
    fn convert_and_cache(
        &self,
        mut loaded: LoadedSource,
        (key, form): (Digest, AttachmentFormat),
        vision_tool: &VisionTool,
        context: &RequestContext,
    ) -> Result<Conversion> {
        let RequestContext { memory, cancel, .. } = context;
        let (digest, cache) = (*loaded.source.digest(), &vision_tool.cache);
        let store_result = |format, texts, notes| {
            let conversion = Conversion {
                digest,
                format,
                texts,
                notes,
            };
            cache.insert_conversion(key, form, conversion.clone());
            Ok(conversion)
        };
        let (detail, tiling) = match form {
            AttachmentFormat::DocumentText => {
                let file = loaded.source.bytes();
                let format = FileFormat::detect(file)?;
                let extracted =
                    document::extract_text(file, format, &mut loaded.reservation, cancel)?;
                return store_result(format, vec![extracted.text.into()], extracted.notes);
            }
            AttachmentFormat::DataUrl(detail) => (detail, Tiling::IfLong),
            AttachmentFormat::Description => (Detail::Auto, Tiling::IfLong),
            AttachmentFormat::Preview => (Detail::Auto, Tiling::Never),
        };
        let is_description = form == AttachmentFormat::Description;
        if is_description
            && self.is_from_earlier_turn
            && let Ok(Some(json)) = context.store.get_content(DESCRIPTIONS, &encode_hex(&key))
        {
            let description = parse_record(&json)?.as_string_or_empty();
            return store_result(FileFormat::Image, vec![description.into()], Vec::new());
        }
        let view = View {
            page: self.page.map_or(1, |(number, _)| number),
            ..View::from_detail(detail)
        };
        let converted = convert_image(loaded, (view, tiling), cache, memory, cancel)?;
        let notes = Vec::from_iter(converted.note.map(String::from));
        if !is_description {
            return store_result(FileFormat::Image, converted.data_urls, notes);
        }
        let _job = cache.start_job(Job::Describing(key), cancel)?;
        if let Some(description) = cache.get_conversion(&key, form) {
            return Ok(description);
        }
        let prompt = match self.page {
            Some((_, PageKind::Marked)) => CHECK_MARKS_PROMPT,
            Some(_) => PAGE_PROMPT,
            None => DEFAULT_PROMPT,
        };
        let description = vision_tool.describe_image(converted, prompt, context)?;
        let json = Json::from_value(&description);
        let _ = context
            .store
            .put_content(DESCRIPTIONS, &encode_hex(&key), json);
        store_result(FileFormat::Image, vec![description.into()], notes)
    }

    /// Returns the cache key of the download, or `None` for a data URL or a file.
    fn compute_download_key(&self, context: &RequestContext) -> Option<Digest> {
        if !self.url.trim_start().get(..4)?.eq_ignore_ascii_case("http") {
            return None;
        }
        let mut key = Sha256::default();
        key.update(&context.caller.compute_digest());
        key.add_field(self.url);
        key.add_field(self.message.role.as_str());
        key.add_field(&self.message.get_text_prefix(200));
        Some(key.finish())
    }

    /// Returns `digest` for conversions that depend only on the bytes. Keys of descriptions and
    /// pages also include the page number and the caller.
    fn compute_cache_key(
        &self,
        digest: Digest,
        form: AttachmentFormat,
        context: &RequestContext,
    ) -> Digest {
        if form != AttachmentFormat::Description && self.page.is_none() {
            return digest;
        }
        let mut key = Sha256::default();
        key.update(&digest);
        key.update(&self.page.map_or(0, |(number, _)| number).to_le_bytes());
        key.add_field(&context.caller.get_safe_name());
        key.finish()
    }
}

/// Reserves memory for `conversion`, which the request retains even after eviction, and for its
/// copy in the upstream request.
fn reserve_memory(conversion: Conversion, context: &RequestContext) -> Result<Conversion> {
    context
        .memory
        .grow(2 * conversion.count_bytes(), &context.cancel)?;
    Ok(conversion)
}
