//! Converts an attached file to text for the model. The pages of a PDF that text does not describe
//! are handled as images.

use super::capabilities::ModelCapabilities;
use crate::document::{self, FileFormat, Page, PageKind};
use crate::image::Detail;
use crate::types::Document;
use crate::types::context::RequestContext;
use crate::util::error::Result;
use crate::vision;
use crate::vision::{Attachment, AttachmentFormat, Conversion, VisionTool};

/// A vision model can take a minute per page. The chat model can call `see` for other pages.
const MAX_RENDERED_PAGES: usize = 4;

/// Returns the document with its untruncated text, and its handle.
pub fn build_document(
    (attachment, conversion): (&Attachment, &Conversion),
    name: &str,
    capabilities: ModelCapabilities,
    vision_tool: &VisionTool,
    context: &RequestContext,
) -> Result<(Document, String)> {
    let mut document = Document::default();
    let mut notes = conversion.notes.clone();
    let handle;
    if conversion.format == FileFormat::Pdf {
        handle = vision::format_handle("pdf", &conversion.digest);
        let page_count = document::parse_pages(conversion.get_text()).count();
        context
            .memory
            .grow(page_count * size_of::<Page>(), &context.cancel)?;
        let pages = Vec::from_iter(document::parse_pages(conversion.get_text()));
        document.heading = format!("PDF {name:?}, pages: {page_count}.");
        if capabilities.tools.has_see {
            document.heading += &format!(
                " To look at a page, call {} with the source {handle} and its page.",
                vision::NAME
            );
        }
        let form = if capabilities.has_vision {
            AttachmentFormat::DataUrl(Detail::Auto)
        } else {
            AttachmentFormat::Description
        };
        let render_page = |page: &Page| {
            let page = Some((page.number, page.kind));
            Attachment {
                page,
                ..*attachment
            }
            .convert_to_format(form, vision_tool, context)
        };
        notes.extend(write_pages(&pages, form, render_page, &mut document)?);
    } else {
        handle = vision::format_handle("file", &conversion.digest);
        document.heading = format!("File {name:?}.");
        document.text = format!("\n{}", conversion.get_text().trim_end());
    }
    document.heading += &capabilities.format_handle_hint(&handle);
    document.heading += &attachment.report_notes(name, &notes, context);
    Ok((document, handle))
}

/// Writes `pages` to `document`. Returns a note for each kind of page that was not rendered.
fn write_pages(
    pages: &[Page],
    form: AttachmentFormat,
    render_page: impl Fn(&Page) -> Result<Conversion>,
    document: &mut Document,
) -> Result<Vec<String>> {
    let is_blank = |page: &Page| page.text.is_empty();
    let has_text = pages
        .iter()
        .any(|page| !is_blank(page) && page.kind != PageKind::Scan);
    let needs_rendering = |page: &&Page| matches!(page.kind, PageKind::Scan | PageKind::Marked);
    let mut remaining_count = MAX_RENDERED_PAGES;
    let (mut notes, mut skipped, mut illustrated) = (Vec::new(), Vec::new(), Vec::new());
    for page in pages {
        let is_selected = needs_rendering(&page) && remaining_count > 0;
        if is_selected || !is_blank(page) {
            document.text += format!("\n[page {}]\n{}", page.number, page.text).trim_end();
        }
        if !is_selected {
            skipped.extend(needs_rendering(&page).then_some(page.number));
            illustrated.extend((page.kind == PageKind::Illustrated).then_some(page.number));
            continue;
        }
        remaining_count -= 1;
        let image_note = match render_page(page) {
            Ok(image) if form != AttachmentFormat::Description => {
                document.images.extend(image.texts);
                "follows".into()
            }
            Ok(description) => format!("shows: {}", description.get_text()),
            Err(error) if error.is_cancellation() => return Err(error),
            Err(error) if !has_text && is_blank(page) => {
                return Err(error.with_context("it is a scan"));
            }
            Err(error) => {
                // The remaining pages would probably also fail, after the same delay.
                remaining_count = 0;
                notes.push(format!(
                    "The image of page {} was not looked at.",
                    page.number
                ));
                format!("cannot be shown: {error}")
            }
        };
        document.text += &format!("\n[an image, which {image_note}]");
    }
    for (numbers, label) in [
        (skipped, "Scans or check marks"),
        (illustrated, "Images or drawings"),
    ] {
        if let Some(first) = numbers.first() {
            let count = numbers.len();
            notes.push(format!(
                "{label} were not looked at on {count} of the pages, from page {first} on."
            ));
        }
    }
    Ok(notes)
}
