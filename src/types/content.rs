//! Message content: text, images, and opaque parts that are forwarded to the model.

use crate::codec::json::{Json, Raw, ToJson};
use crate::object;
use crate::util::error::{Error, Result};
use crate::util::text::{filter_non_empty, truncate};
use std::borrow::Cow;
use std::sync::Arc;

#[derive(Debug, Clone, PartialEq)]
pub enum Content<'a> {
    /// No content, as in an assistant message that has only tool calls.
    Null,
    /// A JSON string, still escaped.
    Text(Json<'a>),
    Parts(Vec<Part<'a>>),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Part<'a> {
    /// The complete part, since it may have fields other than `text`, such as `cache_control`.
    Text(Json<'a>),
    Image(Image<'a>),
    /// Audio, a provider's own file, or an unknown part type.
    Other(Json<'a>),
}

/// An image or an attached file.
#[derive(Debug, Clone, PartialEq)]
pub struct Image<'a> {
    /// The value from the client or the tool: a data URL, a URL to download, or an upload's id.
    pub url: Cow<'a, str>,
    pub detail: Option<String>,
    /// `Some` for a file, whose format is detected from its bytes.
    pub file_name: Option<String>,
    pub representation: ImageRepresentation,
    /// The identifier that the model can pass to a tool. Set after the image is loaded.
    pub handle: Option<String>,
}

/// The representation of an image that is sent to the model. `context::attachments` selects it
/// before each round.
#[derive(Debug, Clone, PartialEq)]
pub enum ImageRepresentation {
    Unresolved,
    /// The image, converted to a format that every vision model supports.
    DataUrl(Arc<str>),
    /// Replacement text: a description, or the reason that the image is omitted.
    Text(String),
    /// An unmodified PDF, for a provider that supports PDF input.
    File,
    /// The content of a file, or an image with a heading.
    Document(Box<Document>),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Document {
    pub heading: String,
    pub text: String,
    /// True if `text` has been truncated to fit the context window.
    pub is_truncated: bool,
    /// The data URLs of rendered pages or of tiles, for a vision model.
    pub images: Vec<Arc<str>>,
}

impl Document {
    /// Escapes the closing tag in `text`, so that a document cannot inject text as the user.
    pub fn wrap_in_tags(text: &str) -> String {
        let escaped = text.replace("</document", r"<\/document");
        format!("<document>\n{escaped}\n</document>")
    }
}

impl ImageRepresentation {
    /// Returns the data URLs that are sent to the model as image input.
    pub fn get_data_urls(&self) -> &[Arc<str>] {
        match self {
            ImageRepresentation::DataUrl(url) => std::slice::from_ref(url),
            ImageRepresentation::Document(document) => &document.images,
            ImageRepresentation::Unresolved
            | ImageRepresentation::Text(_)
            | ImageRepresentation::File => &[],
        }
    }

    pub fn count_text_bytes(&self) -> usize {
        match self {
            ImageRepresentation::Text(text) => text.len(),
            ImageRepresentation::Document(document) => document.heading.len() + document.text.len(),
            ImageRepresentation::Unresolved
            | ImageRepresentation::DataUrl(_)
            | ImageRepresentation::File => 0,
        }
    }
}

impl Image<'_> {
    /// Returns the base64 payload if `url` is a data URL.
    pub fn get_base64(&self) -> Option<&str> {
        Some(self.url.strip_prefix("data:")?.split_once(',')?.1)
    }

    pub fn is_pdf_data(&self) -> bool {
        self.get_base64()
            .is_some_and(|data| data.starts_with(PDF_BASE64_PREFIX))
    }

    fn with_url<'b>(&self, url: Cow<'b, str>, form: ImageRepresentation) -> Part<'b> {
        Part::Image(Image {
            url,
            detail: self.detail.clone(),
            file_name: self.file_name.clone(),
            handle: self
                .handle
                .clone()
                .filter(|_| form != ImageRepresentation::Unresolved),
            representation: form,
        })
    }
}

/// The base64 prefix of the `%PDF` signature.
const PDF_BASE64_PREFIX: &str = "JVBER";
const DEFAULT_PDF_NAME: &str = "document.pdf";

/// Distinguishes the ids of `/v1/files` from those of a provider's own files.
pub const UPLOAD_ID_PREFIX: &str = "file-fly";

/// Builds a text block, which has the same format in chat completions, Anthropic's API and MCP.
pub fn build_text_block(text: impl ToJson) -> Json<'static> {
    object! {"type": "text", "text": text}
}

impl<'a> Content<'a> {
    pub fn from_text(text: &str) -> Content<'a> {
        Content::Text(Json::from_value(text))
    }

    /// Parses `content`: `null`, a string or an array. `parse_part` returns `None` to skip an item.
    pub fn from_raw(
        content: Raw<'a>,
        mut parse_part: impl FnMut(Raw<'a>) -> Result<Option<Part<'a>>>,
    ) -> Result<Content<'a>> {
        if content.is_null() {
            return Ok(Content::Null);
        }
        if content.is_string() {
            return Ok(Content::Text(content.into()));
        }
        if !content.is_array() {
            return Err(Error::invalid(
                "a message's `content` must be a string or an array of parts",
            ));
        }
        let mut parts = Vec::new();
        for item in content.iter_items() {
            parts.extend(parse_part(item)?);
        }
        Ok(Content::Parts(parts))
    }

    pub fn as_parts(&self) -> &[Part<'a>] {
        match self {
            Content::Parts(parts) => parts,
            Content::Null | Content::Text(_) => &[],
        }
    }

    pub fn as_parts_mut(&mut self) -> &mut [Part<'a>] {
        match self {
            Content::Parts(parts) => parts,
            Content::Null | Content::Text(_) => &mut [],
        }
    }

    /// Returns true if any part is not text.
    pub fn has_attachment(&self) -> bool {
        self.as_parts()
            .iter()
            .any(|part| !matches!(part, Part::Text(_)))
    }

    /// Iterates over the text parts, as JSON strings.
    pub fn iter_texts(&self) -> impl Iterator<Item = Raw<'_>> {
        let string_content = match self {
            Content::Text(text) => Some(text.as_raw()),
            Content::Null | Content::Parts(_) => None,
        };
        string_content
            .into_iter()
            .chain(self.as_parts().iter().filter_map(Part::as_text))
    }

    /// Joins all text parts with newlines into one JSON string.
    pub fn join_text(&self) -> Json<'_> {
        match self {
            Content::Text(text) => text.as_raw().into(),
            Content::Null | Content::Parts(_) => Json::join_strings(self.iter_texts()),
        }
    }

    /// Converts text-only content to a string, which every provider accepts for every role.
    pub fn into_simplified(self) -> Content<'a> {
        if !self.has_attachment() && !matches!(self, Content::Text(_)) {
            return Content::Text(self.join_text().into_owned());
        }
        self
    }

    /// Returns a copy that borrows this content's long strings.
    pub fn as_borrowed(&self) -> Content<'_> {
        match self {
            Content::Null => Content::Null,
            Content::Text(text) => Content::Text(text.as_raw().into()),
            Content::Parts(parts) => Content::Parts(parts.iter().map(Part::as_borrowed).collect()),
        }
    }

    /// Returns an owned copy. Images keep their original URL, and their conversion is discarded.
    pub fn to_stored(&self) -> Content<'static> {
        match self {
            Content::Null => Content::Null,
            Content::Text(text) => Content::Text(Json::from_value(text)),
            Content::Parts(parts) => Content::Parts(parts.iter().map(Part::to_stored).collect()),
        }
    }
}

impl<'a> Part<'a> {
    pub fn from_text(text: impl ToJson) -> Part<'a> {
        Part::Text(build_text_block(text))
    }

    pub fn from_image_url(url: impl Into<Cow<'a, str>>, detail: Option<String>) -> Part<'a> {
        let mut image = Image {
            url: url.into(),
            detail,
            file_name: None,
            representation: ImageRepresentation::Unresolved,
            handle: None,
        };
        // Some clients can send a PDF only as an image part.
        if image.is_pdf_data() {
            image.file_name = Some(DEFAULT_PDF_NAME.into());
        }
        Part::Image(image)
    }

    /// Creates a part from an image that is already converted for a model.
    pub fn from_converted_image(data_url: Arc<str>, detail: Option<String>) -> Part<'a> {
        Part::Image(Image {
            url: "".into(),
            detail,
            file_name: None,
            representation: ImageRepresentation::DataUrl(data_url),
            handle: None,
        })
    }

    /// Creates an image part from raw base64. The MIME type is omitted, since the format is
    /// detected from the bytes.
    pub fn from_base64_image(data: Raw<'_>) -> Part<'a> {
        Part::from_image_url(as_data_url(data.as_string_or_empty()).into_owned(), None)
    }

    /// Creates a file part from `data`, which is raw base64 or a data URL.
    pub fn from_file_data(data: Raw<'a>, name: &str) -> Part<'a> {
        Part::from_file_url(as_data_url(data.as_string_or_empty()), name)
    }

    /// Returns `None` unless `id` is from `/v1/files`.
    pub fn from_upload_id(id: Raw<'a>) -> Option<Part<'a>> {
        let id = id
            .as_string()
            .filter(|id| id.starts_with(UPLOAD_ID_PREFIX))?;
        Some(Part::from_file_url(id, ""))
    }

    pub fn from_file_url(url: Cow<'a, str>, name: &str) -> Part<'a> {
        let mut part = Part::from_image_url(url, None);
        if let Part::Image(Image { file_name, .. }) = &mut part {
            let name = filter_non_empty(truncate(name, 200)).or(file_name.as_deref());
            *file_name = Some(name.unwrap_or("attachment").into());
        }
        part
    }

    /// Returns the `text` of a text part, as a JSON string.
    pub fn as_text(&self) -> Option<Raw<'_>> {
        match self {
            Part::Text(part) => Some(part.as_raw().get("text")),
            Part::Image(_) | Part::Other(_) => None,
        }
    }

    fn as_borrowed(&self) -> Part<'_> {
        match self {
            Part::Text(part) => Part::Text(part.as_raw().into()),
            Part::Other(part) => Part::Other(part.as_raw().into()),
            Part::Image(image) => {
                image.with_url(Cow::Borrowed(&image.url), image.representation.clone())
            }
        }
    }

    /// Returns an owned copy that preserves an image's converted representation.
    pub(super) fn to_owned_part(&self) -> Part<'static> {
        match self {
            Part::Image(image) if image.representation == ImageRepresentation::File => {
                image.with_url(image.url.to_string().into(), ImageRepresentation::File)
            }
            Part::Image(image) => image.with_url("".into(), image.representation.clone()),
            Part::Text(_) | Part::Other(_) => self.to_stored(),
        }
    }

    pub fn to_stored(&self) -> Part<'static> {
        match self {
            Part::Text(part) => Part::Text(Json::from_value(part)),
            Part::Other(part) => Part::Other(Json::from_value(part)),
            Part::Image(image) => image.with_url(
                image.url.to_string().into(),
                ImageRepresentation::Unresolved,
            ),
        }
    }
}

fn as_data_url(data: Cow<str>) -> Cow<str> {
    if data.starts_with("data:") {
        data
    } else {
        format!("data:;base64,{data}").into()
    }
}
