//! Converts office files, e-books and web pages to text, with pandoc.

use super::converters::{PANDOC, Program};
use super::text::{ExtractedText, decode_text};
use super::xml::{decode_entities, iter_tags};
use super::zip::{has_entry, read_entry};
use crate::memory::IncrementalReservation;
use crate::util::cancel::Cancel;
use crate::util::error::Result;
use crate::util::text::decode_utf8_lossy;
use std::collections::HashSet;

/// Markdown without the markup that costs tokens and tells a model nothing. A table that pipes
/// cannot express becomes a grid table.
const MARKDOWN: &str = "markdown-simple_tables-multiline_tables-raw_html-raw_attribute-native_divs\
                        -native_spans-fenced_divs-header_attributes-link_attributes-smart\
                        -tex_math_dollars-citations-escaped_line_breaks";

/// These limit the part of a Word document's XML that is searched for text boxes.
const MAX_BODY_BYTES: usize = 8 << 20;
const MAX_COMPRESSION_RATIO: usize = 50;

/// The parts of an archive that its converter skips, by their entry names.
const SKIPPED_PARTS: [(&[&str], &str); 5] = [
    (
        &["word/media/", "xl/media/", "ppt/media/", "Pictures/"],
        "images",
    ),
    (&["/charts/"], "charts"),
    (&["word/header", "word/footer"], "page headers and footers"),
    (&["xl/comments", "ppt/comments"], "comments"),
    (&["ppt/notesSlides"], "speaker notes"),
];

pub fn extract_markdown(
    file: &[u8],
    format: &'static str,
    reservation: &mut IncrementalReservation,
    cancel: &Cancel,
) -> Result<ExtractedText> {
    // pandoc writes a comment as a span, and only together with the tracked changes.
    let (changes, spans) = if has_entry(file, "word/comments") {
        ("all", "")
    } else {
        ("accept", "-bracketed_spans")
    };
    let output_format = format!("{MARKDOWN}{spans}");
    let args = [
        "-f",
        format,
        "-t",
        &output_format,
        "--track-changes",
        changes,
    ];
    // `--sandbox` forbids reading the files and URLs that the input names.
    let args = [
        &args[..],
        &["--wrap=none", "--columns=1000", "--standalone", "--sandbox"],
    ]
    .concat();
    let program = PANDOC.with_format(format);
    let mut extracted = convert_file(program, file, &args, reservation, cancel)?;
    extracted.text = extracted
        .text
        .split_inclusive('\n')
        .map(remove_table_padding)
        .collect();
    if format == "docx" {
        let max_bytes = MAX_BODY_BYTES.min(MAX_COMPRESSION_RATIO * file.len());
        reservation.ensure_reserved(file.len() + extracted.text.len() + 2 * max_bytes, cancel)?;
        let body = read_entry(file, "word/document.xml", max_bytes);
        for text in list_text_boxes(&decode_utf8_lossy(&body.unwrap_or_default())) {
            extracted.text += &format!("\n[Text box: {text}]\n");
        }
    }
    Ok(extracted)
}

/// Returns the distinct texts of the text boxes in `xml`, which is a Word document's body. Word
/// writes each box twice, and pandoc skips them.
fn list_text_boxes(xml: &str) -> Vec<String> {
    let mut seen = HashSet::new();
    let boxes = xml.split("<w:txbxContent").skip(1).map(|rest| {
        let content = rest.split("</w:txbxContent>").next().unwrap_or("");
        let texts = iter_tags(content).map(|(name, _, text)| match name {
            "t" => text,
            "p" | "br" | "tab" => " ",
            _ => "",
        });
        decode_entities(String::from_iter(texts).trim())
    });
    boxes
        .filter(|text| !text.is_empty() && seen.insert(text.clone()))
        .collect()
}

pub fn convert_file(
    program: Program,
    file: &[u8],
    args: &[&str],
    reservation: &mut IncrementalReservation,
    cancel: &Cancel,
) -> Result<ExtractedText> {
    let output = program.run(file, args, reservation, cancel)?;
    reservation.ensure_reserved(file.len() + 4 * output.len(), cancel)?;
    let mut extracted = decode_text(&output);
    let skipped = SKIPPED_PARTS
        .iter()
        .filter(|(names, _)| names.iter().any(|name| has_entry(file, name)));
    let skipped = Vec::from_iter(skipped.map(|(_, label)| *label)).join(", ");
    if !skipped.is_empty() {
        extracted
            .notes
            .push(format!("These parts of it were not read: {skipped}."));
    }
    Ok(extracted)
}

/// Shortens the runs of spaces and rules that align the cells of a table.
fn remove_table_padding(line: &str) -> String {
    let mut chars = Vec::from_iter(line.chars());
    if line.starts_with(['|', '+']) {
        let is_rule = !line.contains(char::is_alphanumeric);
        chars.dedup_by(|a, b| a == b && (*a == ' ' || (is_rule && matches!(a, '-' | '='))));
    }
    String::from_iter(chars)
}

#[test]
fn text_box_is_listed_once() {
    let text_box =
        "<w:txbxContent><w:p><w:t>A &amp;</w:t></w:p><w:p><w:t>B</w:t></w:p></w:txbxContent>";
    assert_eq!(
        list_text_boxes(&format!(
            "<w:t>Body</w:t>{text_box}{text_box}<w:t>End</w:t>"
        )),
        ["A & B"]
    );
}
