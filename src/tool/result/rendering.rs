//! Renders a tool result as text plus a separate list of images.

use super::structured::DuplicateDetector;
use crate::codec::json::{Raw, Token};
use crate::types::Part;
use crate::util::redaction;
use crate::util::text::split_words;
use base64::prelude::{BASE64_STANDARD, Engine};
use std::borrow::Cow;

/// Replaces base64 data, which costs thousands of tokens and is useless to a model.
const BINARY_PLACEHOLDER: &str = "(binary data)";

/// Block data shorter than this could occur in the text by coincidence.
const MIN_BINARY_BYTES: usize = 17;

/// The minimum length at which a string in a structured result is heuristically treated as base64.
const MIN_HEURISTIC_BASE64_BYTES: usize = 2001;

/// The maximum number of binary blocks, such as images, per result.
const MAX_BINARIES: usize = 64;

/// Parts of the media types whose text can be extracted.
const DOCUMENT_TYPES: [&str; 5] = [
    "/pdf",
    "officedocument",
    "opendocument.text",
    "/epub",
    "/rfc822",
];

/// The base64 of the signatures of PNG, JPEG and GIF.
const IMAGE_PREFIXES: [&str; 3] = ["iVBORw0KGgo", "/9j/", "R0lGOD"];

/// A shorter image is an icon, whose text costs fewer tokens than its description.
const MIN_EMBEDDED_IMAGE_BYTES: usize = 1000;

#[derive(Default)]
pub struct RenderedResult {
    pub text: String,
    pub images: Vec<Part<'static>>,
}

/// How a text block that consists of a JSON object or array is rendered.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum JsonLayout {
    #[default]
    Verbatim,
    Minified,
}

/// Words in the name of a tool whose result may be the exact text of a file.
const VERBATIM_WORDS: [&str; 12] = [
    "bash", "blob", "cat", "command", "content", "contents", "exec", "execute", "file", "files",
    "format", "shell",
];

impl JsonLayout {
    /// Preserves whitespace if the result of the call may be a file's text, because a later edit
    /// has to match it.
    pub fn for_call(tool_name: &str, arguments: Raw) -> JsonLayout {
        let words = split_words(tool_name);
        if words
            .iter()
            .any(|word| VERBATIM_WORDS.contains(&word.as_str()))
            || arguments.iter_tokens().any(is_path_argument)
        {
            JsonLayout::Verbatim
        } else {
            JsonLayout::Minified
        }
    }
}

fn is_path_argument(token: Token) -> bool {
    match token {
        Token::Name(name) => split_words(&name.decode_prefix(64))
            .iter()
            .any(|word| ["file", "filename", "filepath"].contains(&word.as_str())),
        Token::Scalar(value) => value.as_string().is_some_and(|text| {
            let file_name = text.rsplit('/').next().unwrap_or("");
            text.contains(".json")
                || (text.contains('/') && !text.contains("://") && file_name.contains('.'))
        }),
        Token::Punctuation(_) => false,
    }
}

pub fn render_result(result: Raw, layout: JsonLayout) -> RenderedResult {
    // `toolResult` is from a draft of the protocol, and some servers return a non-array `content`.
    let [content, structured, draft] =
        result.get_fields(["content", "structuredContent", "toolResult"]);
    let non_array_content = if content.is_array() {
        Raw::NULL
    } else {
        content
    };
    let values: Vec<_> = [non_array_content, draft, structured]
        .into_iter()
        .filter_map(Raw::as_non_null)
        .collect();

    let mut reader = BlockRenderer {
        duplicate_detector: (!values.is_empty()).then(DuplicateDetector::default),
        layout,
        ..BlockRenderer::default()
    };
    for block in content.iter_items() {
        reader.add_block(block);
    }
    for value in values {
        reader.add_structured(value);
    }
    reader.finish()
}

#[derive(Default)]
struct BlockRenderer<'a> {
    result: RenderedResult,
    has_text: bool,
    layout: JsonLayout,
    /// Present if there is a structured result to compare the text with.
    duplicate_detector: Option<DuplicateDetector>,
    /// The base64 data of the blocks. Servers often duplicate it in the text or the structured
    /// result.
    binaries: Vec<Cow<'a, str>>,
}

impl<'a> BlockRenderer<'a> {
    fn add_block(&mut self, block: Raw<'a>) {
        let [kind, resource] = block.get_fields(["type", "resource"]);
        let [text, data, blob, mime, uri] = resource
            .or(block)
            .get_fields(["text", "data", "blob", "mimeType", "uri"]);
        let data = data.or(blob);
        let mime = mime.as_string_or_empty();
        let uri = uri.as_string_or_empty();
        let is_image = kind.equals_str("image") || mime.starts_with("image/");
        let is_document = DOCUMENT_TYPES.iter().any(|name| mime.contains(name));
        if self.binaries.len() < MAX_BINARIES {
            self.binaries.extend(
                data.as_string()
                    .filter(|data| data.len() >= MIN_BINARY_BYTES),
            );
        }

        let mut text = text.as_string();
        if text.is_none() && !is_image && !is_document {
            text = decode_text_blob(blob).map(Cow::Owned);
        }
        match text {
            Some(text) if resource.is_null() => self.add_text(&text, self.layout),
            Some(text) => {
                self.add_line(&format!("[resource {uri}]"));
                self.add_text(&text, JsonLayout::Verbatim);
            }
            // A resource link or an unknown block type is rendered as JSON.
            None if !data.is_string() => self.add_line(&render_json(block, self.layout)),
            None if is_image && self.result.images.len() < MAX_BINARIES => {
                self.result.images.push(Part::from_base64_image(data));
            }
            None if is_document && self.result.images.len() < MAX_BINARIES => {
                let name = uri.rsplit('/').next().unwrap_or("");
                self.result
                    .images
                    .push(Part::from_file_data(data, name).to_stored());
            }
            None => {
                let kind = kind.as_string_or_empty();
                let bytes = data.as_text().len() / 4 * 3;
                self.add_line(&format!(
                    "[{kind} {uri} ({mime}, {bytes} bytes), which cannot be shown]"
                ));
            }
        }
    }

    fn add_structured(&mut self, value: Raw) {
        if !self
            .duplicate_detector
            .as_ref()
            .is_some_and(|text| text.is_duplicate_of(value))
        {
            self.add_text(&render_json(value, self.layout), JsonLayout::Verbatim);
        }
    }

    fn add_text(&mut self, text: &str, layout: JsonLayout) {
        if let Some(repetition) = &mut self.duplicate_detector {
            repetition.add_text(text);
        }
        let is_minified =
            layout == JsonLayout::Minified && text.trim_start().starts_with(['{', '[']);
        match is_minified.then(|| Raw::parse(text)) {
            Some(Ok(json)) => self.add_line(json.map_strings(redaction::redact_secrets).as_text()),
            _ => self.add_line(text),
        }
    }

    fn add_line(&mut self, line: &str) {
        if std::mem::replace(&mut self.has_text, true) {
            self.result.text.push('\n');
        }
        self.result.text += line;
    }

    fn finish(mut self) -> RenderedResult {
        for data in &self.binaries {
            if self.result.text.contains(&**data) {
                self.result.text = self.result.text.replace(&**data, BINARY_PLACEHOLDER);
            }
        }
        // The model may write a file's text back.
        if self.layout == JsonLayout::Minified {
            self.result.extract_embedded_images();
        }
        self.result
    }
}

impl RenderedResult {
    /// Moves the images that occur in `text` as base64, in a string or a data URL, to `images`.
    fn extract_embedded_images(&mut self) {
        let (mut text, mut copied_end) = (String::new(), 0);
        for index in memchr::memchr2_iter(b'"', b',', self.text.as_bytes()) {
            let rest = &self.text[index + 1..];
            if !is_image_base64(rest) || self.images.len() >= MAX_BINARIES {
                continue;
            }
            let length = rest
                .bytes()
                .take_while(|byte| is_base64_byte(*byte))
                .count();
            // Data that ends elsewhere is truncated or escaped.
            if length >= MIN_EMBEDDED_IMAGE_BYTES && rest[length..].starts_with(['"', ')', '\'']) {
                let part = Part::from_image_url(format!("data:;base64,{}", &rest[..length]), None);
                if !self.images.contains(&part) {
                    self.images.push(part);
                }
                text.extend([&self.text[copied_end..=index], BINARY_PLACEHOLDER]);
                copied_end = index + 1 + length;
            }
        }
        if copied_end > 0 {
            self.text = text + &self.text[copied_end..];
        }
    }
}

fn is_image_base64(text: &str) -> bool {
    let is_webp = text.starts_with("UklGR") && text.get(12..16) == Some("RUJQ");
    is_webp || IMAGE_PREFIXES.iter().any(|prefix| text.starts_with(prefix))
}

fn is_base64_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+/=".contains(&byte)
}

fn render_json(value: Raw, layout: JsonLayout) -> String {
    let json = value.map_strings(|text| {
        if is_likely_base64(text) && !(layout == JsonLayout::Minified && is_image_base64(text)) {
            BINARY_PLACEHOLDER.into()
        } else {
            text.into()
        }
    });
    match json.as_raw().as_string() {
        Some(text) => text.into(),
        None => json.into_text(),
    }
}

/// Requires a `+` or `/`, so that a long DNA or digit sequence is not classified as base64.
fn is_likely_base64(text: &str) -> bool {
    text.len() >= MIN_HEURISTIC_BASE64_BYTES
        && text.bytes().all(is_base64_byte)
        && text.contains(['+', '/'])
}

/// Decodes `blob` if it is text. Servers also send text files, such as CSV, as blobs.
fn decode_text_blob(blob: Raw) -> Option<String> {
    let bytes = BASE64_STANDARD.decode(&*blob.as_string()?).ok()?;
    let text = str::from_utf8(&bytes)
        .ok()
        .filter(|text| !text.contains('\0'))?;
    Some(redaction::redact_secrets(text).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_renders(result: &str, expected: &str) {
        assert_eq!(
            render_result(Raw::parse(result).unwrap(), JsonLayout::Verbatim).text,
            expected
        );
    }

    #[track_caller]
    fn assert_renders_structured(texts: &[&str], structured: &str, appended_text: Option<&str>) {
        let blocks: Vec<_> = texts.iter().map(crate::types::build_text_block).collect();
        let result = crate::object! {
            "content": blocks,
            "structuredContent": Raw::parse(structured).unwrap(),
        };
        let expected: Vec<_> = texts.iter().copied().chain(appended_text).collect();
        assert_renders(result.as_text(), &expected.join("\n"));
    }

    #[test]
    fn nonstandard_results_are_rendered_as_text() {
        assert_renders(r#"{"content": "hello"}"#, "hello");
        assert_renders(r#"{"toolResult": "hello"}"#, "hello");
        assert_renders(r#"{"content": ["a\"b", 1]}"#, "a\"b\n1");
        let csv = r#"{"uri": "u", "mimeType": "text/csv", "blob": "YSxi"}"#;
        assert_renders(
            &format!(r#"{{"content": [{{"type": "resource", "resource": {csv}}}]}}"#),
            "[resource u]\na,b",
        );
    }

    #[test]
    fn structured_content_is_omitted_only_if_text_duplicates_it() {
        assert_renders_structured(
            &[r#"{"b": [1, 2], "a": "北"}"#],
            r#"{"a":"\u5317","b":[1,2]}"#,
            None,
        );
        assert_renders_structured(&["hello"], r#"{"result": "hello"}"#, None);
        assert_renders_structured(&["1", "2"], r#"{"result": [1, 2]}"#, None);
        assert_renders_structured(&[r#"{"a": 1}"#], r#"{"content": "{\"a\": 1}"}"#, None);

        assert_renders_structured(
            &[r#"{"status":"ok"}"#],
            r#"{"rows": [1]}"#,
            Some(r#"{"rows":[1]}"#),
        );
        assert_renders_structured(
            &["Checked."],
            r#"{"passed": false}"#,
            Some(r#"{"passed":false}"#),
        );
        assert_renders_structured(&["1 2"], r#"{"a": 2, "b": 1}"#, Some(r#"{"a":2,"b":1}"#));
        assert_renders_structured(
            &[r#"{"a":1,"b":2}"#],
            r#"{"a": 2, "b": 1}"#,
            Some(r#"{"a":2,"b":1}"#),
        );
        assert_renders_structured(&[], r#"{"rows": []}"#, Some(r#"{"rows":[]}"#));
    }

    #[test]
    fn number_literals_are_preserved() {
        let numbers = "[123456789012345678901234,1e999,1.10]";
        assert_renders_structured(&[], numbers, Some(numbers));
    }
}
