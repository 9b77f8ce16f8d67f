//! Passes attachments to tools. The model writes a handle as an argument, and the tool receives the
//! file in the form that its schema describes.

use crate::codec::json::{Json, Object, Raw, Token};
use crate::document::FileFormat;
use crate::memory::IncrementalReservation;
use crate::tool::{CallContext, CatalogEntry};
use crate::types::{Image, Message};
use crate::util::error::{Error, Result};
use crate::util::text::split_words;
use crate::vision;
use base64::prelude::{BASE64_STANDARD, Engine};

/// The file, its encoding, the arguments, and the request to the server.
const FILE_COPIES: usize = 4;

const MAX_ARGUMENT_DEPTH: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
enum FileEncoding {
    Base64,
    DataUrl,
    /// A path on the server, which an attachment does not have.
    Path,
    /// The text of a text file, and otherwise base64.
    Unspecified,
}

/// Returns true if a parameter of `entry` takes the bytes of a file.
pub fn accepts_files(entry: &CatalogEntry) -> bool {
    let schema = entry.spec.schema.as_text();
    entry.server.is_some()
        && !vision::is_vision_tool(entry)
        && ["base64", "Base64", r#""byte""#, r#""binary""#]
            .iter()
            .any(|word| schema.contains(word))
}

/// Returns the attachments in `messages` whose handles are among the `arguments` of `entry`.
pub fn find_passed_files<'m>(
    entry: &CatalogEntry,
    arguments: Raw,
    messages: &'m [Message],
) -> Vec<&'m Image<'m>> {
    let is_passed = |handle: &String| {
        let mut tokens = arguments.iter_tokens();
        tokens.any(|token| matches!(token, Token::Scalar(value) if value.equals_str(handle)))
    };
    let attachments = messages.iter().flat_map(Message::iter_images);
    let mut files =
        Vec::from_iter(attachments.filter(|file| file.handle.as_ref().is_some_and(is_passed)));
    files.retain(|_| !vision::is_vision_tool(entry));
    files.dedup_by_key(|file| &file.handle);
    files
}

/// Returns an error if `arguments` seem to have the handle of an attachment that can no longer be
/// loaded. The tool would take the handle for the file's content.
pub fn check_lost_files(arguments: Raw, messages: &[Message]) -> Result<()> {
    let attachments = || messages.iter().flat_map(Message::iter_images);
    let is_lost = |text: &str| {
        let has_form = text.split_once('_').is_some_and(|(kind, digits)| {
            ["img", "pdf", "file"].contains(&kind) && digits.len() == 6
        });
        has_form && attachments().all(|file| file.handle.as_deref() != Some(text))
    };
    let is_lost_token =
        |token| matches!(token, Token::Scalar(value) if is_lost(&value.decode_prefix(16)));
    if attachments().any(|file| file.handle.is_none()) && arguments.iter_tokens().any(is_lost_token)
    {
        return Err(Error::invalid(
            "this attachment is no longer available; ask the user to attach it again",
        ));
    }
    Ok(())
}

/// Returns `value` with each handle of `files` replaced. `schema` is that of the parameter `name`.
pub fn substitute_files(
    value: Raw,
    (name, schema): (&str, Raw),
    files: &[&Image],
    context: &CallContext,
    depth: usize,
) -> Result<Json<'static>> {
    let has_handle = |file: &&&Image| {
        file.handle
            .as_ref()
            .is_some_and(|handle| value.equals_str(handle))
    };
    if let Some(file) = files.iter().find(has_handle) {
        return encode_file(file, choose_encoding(name, schema), context).map(Json::from_value);
    }
    let substitute = |child, name: &str, schema| {
        substitute_files(child, (name, schema), files, context, depth + 1)
    };
    if value.is_array() && depth < MAX_ARGUMENT_DEPTH {
        let items = value
            .iter_items()
            .map(|item| substitute(item, name, schema));
        Ok(Json::from_items(items.collect::<Result<Vec<_>>>()?))
    } else if value.is_object() && depth < MAX_ARGUMENT_DEPTH {
        let properties = schema.get("items").or(schema).get("properties");
        let mut object = Object::from_raw(value);
        for (name, member) in value.iter_members() {
            object.set(
                name.clone(),
                substitute(member, &name, properties.get(&name))?,
            );
        }
        Ok(Json::from_value(object))
    } else {
        Ok(Json::from_value(value))
    }
}

fn choose_encoding(name: &str, schema: Raw) -> FileEncoding {
    let (schema, words) = (schema.as_text().to_lowercase(), split_words(name));
    let mentions = |terms: &[&str]| terms.iter().any(|term| schema.contains(term));
    let is_named = |names: &[&str]| words.iter().any(|word| names.contains(&word.as_str()));
    if mentions(&["contentencoding", r#""byte""#, r#""binary""#]) {
        FileEncoding::Base64
    } else if mentions(&["data url", "data uri", "data-url", ";base64,"]) {
        FileEncoding::DataUrl
    } else if mentions(&["base64"]) || name.contains("64") {
        FileEncoding::Base64
    } else if mentions(&[r#""uri""#]) || is_named(&["uri", "url", "uris", "urls"]) {
        FileEncoding::DataUrl
    } else if is_named(&["path", "paths", "filepath", "filename", "name"]) {
        FileEncoding::Path
    } else {
        FileEncoding::Unspecified
    }
}

fn encode_file(file: &Image, encoding: FileEncoding, context: &CallContext) -> Result<String> {
    let url = file.url.trim();
    let data_url = match (url.strip_prefix("data:"), encoding) {
        (_, FileEncoding::Path) => {
            return Err(Error::invalid(
                "an attachment has no path; pass its handle as a file's content",
            ));
        }
        (Some(data_url), _) => data_url,
        (None, FileEncoding::DataUrl) => return Ok(url.into()),
        (None, _) => {
            return Err(Error::invalid(format!(
                "this attachment is only a link: {url}"
            )));
        }
    };
    context
        .memory
        .grow(FILE_COPIES * url.len(), &context.cancel)?;
    let bytes = vision::decode_data_url(
        data_url,
        &mut IncrementalReservation::default(),
        &context.cancel,
    )?;
    let is_text = || FileFormat::detect(&bytes).is_ok_and(|format| format == FileFormat::Text);
    let (text, _, has_errors) =
        encoding_rs::UTF_8.decode(if encoding == FileEncoding::Unspecified {
            &bytes
        } else {
            &[]
        });
    Ok(match encoding {
        FileEncoding::Unspecified if !has_errors => text.into(),
        FileEncoding::Unspecified if is_text() => {
            return Err(Error::invalid(
                "this text file is not UTF-8; ask the user to save it as UTF-8",
            ));
        }
        FileEncoding::DataUrl => {
            let declared_type = data_url
                .split([';', ','])
                .next()
                .filter(|name| !name.is_empty());
            let detected_type = ::image::guess_format(&bytes).map(|format| format.to_mime_type());
            let media_type = detected_type
                .ok()
                .or(declared_type)
                .unwrap_or("application/octet-stream");
            format!(
                "data:{media_type};base64,{}",
                BASE64_STANDARD.encode(&bytes)
            )
        }
        _ => BASE64_STANDARD.encode(&bytes),
    })
}

#[test]
fn encoding_follows_the_parameter() {
    for (name, schema, expected) in [
        (
            "url",
            r#"{"contentEncoding": "base64"}"#,
            FileEncoding::Base64,
        ),
        (
            "image",
            r#"{"description": "Image data: base64"}"#,
            FileEncoding::Base64,
        ),
        ("imageBase64", "{}", FileEncoding::Base64),
        (
            "image",
            r#"{"description": "A base64 data URI"}"#,
            FileEncoding::DataUrl,
        ),
        ("source", r#"{"format": "uri"}"#, FileEncoding::DataUrl),
        ("file_path", "{}", FileEncoding::Path),
        ("content", "{}", FileEncoding::Unspecified),
    ] {
        assert_eq!(
            choose_encoding(name, Raw::parse(schema).unwrap()),
            expected,
            "{name}"
        );
    }
}
