//! Extracts the text of a PDF with its structure, and marks the pages that text does not describe.
//!
//! poppler supplies the `words`, which `layout`, `rows` and `table` arrange. It reports neither
//! `annotations` nor `graphics`, so those are read from the file through `objects` and `syntax`.

mod annotations;
mod graphics;
mod layout;
mod objects;
mod plain;
mod rows;
mod syntax;
mod table;
mod words;

use super::converters::PDFTOTEXT;
use super::text::ExtractedText;
use crate::memory::IncrementalReservation;
use crate::os::subprocess::Workspace;
use crate::util::cancel::Cancel;
use crate::util::error::{Error, Result};
use crate::util::text::decode_utf8_lossy;
use graphics::{Graphics, GraphicsScanner};
use objects::{Objects, PageObject};
use std::io::BufReader;
use words::Word;

/// The form feed that ends each page, both in pdftotext's output and in ours.
const PAGE_END: char = '\x0c';

/// A page with an image and at most this much text, such as a stamp or a footer, is a scan.
const MAX_STAMP_BYTES: usize = 200;

/// The memory for the words and rows of one page.
const PAGE_WORK_BYTES: usize = 1 << 20;

/// For this many pages, starting poppler again costs more than their word boxes.
const MAX_SHORT_FILE_PAGES: usize = 8;

/// The number of page ranges for which poppler is started, at most.
const MAX_WORD_RUNS: usize = 8;

const UNREAD_OBJECTS_NOTE: &str =
    "Its comments, check boxes and drawings were not read: it is encrypted, or too complex.";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PageKind {
    Text,
    /// Text, with an image or a drawing.
    Illustrated,
    /// Text, with check marks that are drawn.
    Marked,
    /// Little or no reliable text.
    Scan,
}

/// Each page's text begins with the index of its kind in this array.
const PAGE_KINDS: [PageKind; 4] = [
    PageKind::Text,
    PageKind::Illustrated,
    PageKind::Marked,
    PageKind::Scan,
];

pub struct Page<'a> {
    pub number: u32,
    pub text: &'a str,
    pub kind: PageKind,
}

/// Converts the pages of one file, in order.
struct Extractor<'a> {
    file: &'a [u8],
    objects: Option<&'a Objects<'a>>,
    page_objects: Vec<PageObject<'a>>,
    scanner: Option<GraphicsScanner<'a>>,
    /// The pages of `pdftotext -layout`, once they are needed.
    laid_out_pages: Vec<String>,
    output: String,
    page_count: usize,
    /// The reserved memory, apart from that for `output`.
    work_bytes: usize,
    reservation: &'a mut IncrementalReservation,
    cancel: &'a Cancel,
}

/// Returns the text of `file` in the format that [`parse_pages`] reads.
pub fn extract_text(
    file: &[u8],
    reservation: &mut IncrementalReservation,
    cancel: &Cancel,
) -> Result<ExtractedText> {
    let work_bytes = file.len() + objects::get_memory_limit(file.len()) + PAGE_WORK_BYTES;
    reservation.ensure_total_reserved(work_bytes, cancel)?;
    let objects = Objects::parse(file);
    let mut extractor = Extractor {
        file,
        objects: objects.as_ref(),
        page_objects: objects.as_ref().map_or_default(Objects::list_pages),
        scanner: objects.as_ref().map(GraphicsScanner::new),
        laid_out_pages: Vec::new(),
        output: String::new(),
        page_count: 0,
        work_bytes,
        reservation,
        cancel,
    };
    extractor.write_pages()?;
    let is_complete = extractor.page_objects.len() == extractor.page_count
        && objects
            .as_ref()
            .is_some_and(|objects| !objects.is_exhausted());
    Ok(ExtractedText {
        text: extractor.output,
        notes: Vec::from_iter((!is_complete).then(|| UNREAD_OBJECTS_NOTE.into())),
    })
}

impl Extractor<'_> {
    /// Word boxes take poppler over twice as long as text. So in a long file, only the pages with
    /// columns, tables or annotations are read that way.
    fn write_pages(&mut self) -> Result<()> {
        if self.page_objects.len() <= MAX_SHORT_FILE_PAGES {
            return self.write_word_pages(&[]);
        }
        self.load_laid_out_pages()?;
        let page_count = self.laid_out_pages.len();
        let indices = Vec::from_iter((0..page_count).filter(|index| self.needs_words(*index)));
        let max_gap = MAX_SHORT_FILE_PAGES.max(page_count / MAX_WORD_RUNS);
        for run in indices.chunk_by(|a, b| b - a <= max_gap) {
            self.write_plain_pages(run[0])?;
            let [first, last] = [run[0], run[run.len() - 1]].map(|index| (index + 1).to_string());
            self.write_word_pages(&["-f", &first, "-l", &last])?;
        }
        self.write_plain_pages(page_count)
    }

    fn needs_words(&self, index: usize) -> bool {
        let mut marks = Vec::new();
        !self.merge_annotations(index, &mut marks).is_empty()
            || !marks.is_empty()
            || plain::has_columns(&self.laid_out_pages[index])
    }

    fn merge_annotations(&self, index: usize, words: &mut Vec<Word>) -> String {
        let page = self.objects.zip(self.page_objects.get(index));
        page.map_or_default(|(objects, page)| annotations::merge_annotations(objects, *page, words))
    }

    /// Writes the pages before `end_index` from poppler's own layout.
    fn write_plain_pages(&mut self, end_index: usize) -> Result<()> {
        while self.page_count < end_index {
            let text = plain::remove_padding(&self.laid_out_pages[self.page_count]);
            self.write_page(
                (!is_garbled(text.split_ascii_whitespace())).then_some(&text),
                "",
            )?;
        }
        Ok(())
    }

    fn write_word_pages(&mut self, range_args: &[&str]) -> Result<()> {
        let args = [
            range_args,
            &["-bbox", "-enc", "UTF-8", Workspace::INPUT, "-"],
        ]
        .concat();
        let mut boxes = BufReader::new(PDFTOTEXT.run_to_file(self.file, &args, self.cancel)?);
        let to_error = |error| Error::invalid(format!("cannot read the PDF's text: {error}"));
        while let Some(mut words) = words::read_page(&mut boxes).map_err(to_error)? {
            let is_garbled = is_garbled(words.iter().map(|word| &*word.text));
            words.retain(|_| !is_garbled);
            let annotations = self.merge_annotations(self.page_count, &mut words);
            let mut text = String::new();
            if words
                .iter()
                .any(|word| word.text.contains(is_right_to_left))
            {
                // Word boxes have such text in visual order, which only poppler's layout undoes.
                self.load_laid_out_pages()?;
                text.extend(self.laid_out_pages.get(self.page_count).cloned());
            } else {
                words::rotate_upright(&mut words);
                layout::write_page(&words, &mut text);
            }
            self.write_page((!is_garbled).then_some(&text), &annotations)?;
        }
        Ok(())
    }

    /// `text` is `None` if the page's text is garbled.
    fn write_page(&mut self, text: Option<&str>, annotations: &str) -> Result<()> {
        self.cancel.check()?;
        let page = self
            .scanner
            .as_mut()
            .zip(self.page_objects.get(self.page_count));
        let kind = match (text, page.map(|(scanner, page)| scanner.scan_page(*page))) {
            (None, _) => PageKind::Scan,
            (_, Some(Graphics::CheckMark)) => PageKind::Marked,
            (_, Some(Graphics::None)) => PageKind::Text,
            (Some(text), _) if text.len() <= MAX_STAMP_BYTES => PageKind::Scan,
            (_, Some(Graphics::Illustration)) => PageKind::Illustrated,
            (_, None) => PageKind::Text,
        };
        let text = [text.unwrap_or(""), annotations]
            .concat()
            .replace(PAGE_END, " ");
        self.output += &format!("{}{}{PAGE_END}", kind as u8, text.trim_end());
        self.page_count += 1;
        self.reservation
            .ensure_reserved(self.work_bytes + 3 * self.output.len(), self.cancel)
    }

    fn load_laid_out_pages(&mut self) -> Result<()> {
        if self.laid_out_pages.is_empty() {
            let args = ["-layout", "-enc", "UTF-8", Workspace::INPUT, "-"];
            let bytes = PDFTOTEXT.run(self.file, &args, self.reservation, self.cancel)?;
            self.work_bytes += 2 * bytes.len();
            self.reservation
                .ensure_reserved(self.work_bytes, self.cancel)?;
            self.laid_out_pages.extend(
                decode_utf8_lossy(&bytes)
                    .split_terminator(PAGE_END)
                    .map(String::from),
            );
        }
        Ok(())
    }
}

pub fn parse_pages(pdf_text: &str) -> impl Iterator<Item = Page<'_>> {
    let pages = (1..).zip(pdf_text.split_terminator(PAGE_END));
    pages.map(|(number, text)| Page {
        number,
        text: &text[1..],
        kind: PAGE_KINDS[usize::from(text.as_bytes()[0] - b'0')],
    })
}

fn is_right_to_left(c: char) -> bool {
    matches!(c, '\u{590}'..='\u{8ff}' | '\u{fb1d}'..='\u{fdff}' | '\u{fe70}'..='\u{fefc}')
}

/// Returns true if over a fifth of the characters are codes that the font maps to no text.
fn is_garbled<'a>(words: impl Iterator<Item = &'a str>) -> bool {
    let (mut unmapped_count, mut count) = (0, 0);
    for c in words.flat_map(str::chars) {
        unmapped_count +=
            usize::from(c.is_control() || matches!(c, '\u{e000}'..='\u{f8ff}' | '\u{fffd}'));
        count += 1;
    }
    5 * unmapped_count > count
}
