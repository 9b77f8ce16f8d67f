//! Adds the states of a page's check boxes to its words, and lists its comments (ISO 32000-1,
//! 12.5).

use super::objects::{Objects, PageObject};
use super::syntax::Value;
use super::words::Word;
use crate::util::text::truncate;

const MAX_ANNOTATIONS: usize = 1000;
const MAX_QUOTE_BYTES: usize = 300;
const PUSH_BUTTON_FLAG: u32 = 1 << 16;

/// Returns a line for each annotation that has no position among `words`.
pub fn merge_annotations(objects: &Objects, page: PageObject, words: &mut Vec<Word>) -> String {
    let mut lines = String::new();
    let mut annotations = objects.get(page.dictionary, "/Annots").iter_items();
    for annotation in annotations.by_ref().take(MAX_ANNOTATIONS) {
        let get = |key| objects.get(annotation, key);
        let get_inherited = |key| get(key).or(objects.get(get("/Parent"), key));
        let get_area = || locate_rectangle(get("/QuadPoints").or(get("/Rect")), page);
        match get("/Subtype").0 {
            // poppler extracts the text of `FreeText` and of text fields.
            b"/Link" | b"/Popup" | b"/FreeText" | b"" => {}
            b"/Widget" => {
                let flags: u32 = get_inherited("/Ff").as_number().unwrap_or(0);
                if get_inherited("/FT").0 != b"/Btn" || flags & PUSH_BUTTON_FLAG != 0 {
                    continue;
                }
                let mark = match get("/AS").or(get_inherited("/V")).0 {
                    b"" | b"/Off" => "[ ]",
                    _ => "[x]",
                };
                if let Some(area) = get_area() {
                    words.retain(|word| !area.contains_center_of(word));
                    words.push(Word {
                        text: mark.into(),
                        ..area
                    });
                } else {
                    let name = get_inherited("/TU").or(get_inherited("/T")).decode_text();
                    lines += &format!("{mark} {name:?}\n");
                }
            }
            [_, kind @ ..] => {
                lines += &match kind {
                    b"Text" => "[Comment".into(),
                    _ => format!("[{}", String::from_utf8_lossy(kind)),
                };
                let covered = get_area().map_or_default(|area| {
                    let covered = words.iter().filter(|word| area.contains_center_of(word));
                    Vec::from_iter(covered.map(|word| &*word.text)).join(" ")
                });
                let [author, comment] = ["/T", "/Contents"].map(|key| get(key).decode_text());
                let quote = truncate(&covered, MAX_QUOTE_BYTES);
                for (label, text) in [(" by", &*author), (" on", quote), (":", &comment)] {
                    if !text.is_empty() {
                        lines += &format!("{label} {text:?}");
                    }
                }
                lines += "]\n";
            }
        }
    }
    if annotations.next().is_some() {
        lines += "[further annotations were not read]\n";
    }
    lines
}

/// Converts the bounds of `points` to the coordinates of poppler's words. Returns `None` on a
/// rotated page.
fn locate_rectangle(points: Value, page: PageObject) -> Option<Word> {
    let parse = |array: Value| {
        let numbers = Vec::from_iter(
            array
                .iter_items()
                .take(800)
                .map_while(Value::as_number::<f32>),
        );
        let corners = numbers.as_chunks().0.iter().map(|&[x, y]| [x, y, x, y]);
        corners.reduce(|a, b| {
            [
                a[0].min(b[0]),
                a[1].min(b[1]),
                a[2].max(b[2]),
                a[3].max(b[3]),
            ]
        })
    };
    let [left, bottom, right, top] = parse(points)?;
    let [page_left, _, _, page_top] = parse(page.media_box)?;
    (page.rotation.as_number().unwrap_or(0) % 360 == 0).then(|| Word {
        text: String::new(),
        left: left - page_left,
        right: right - page_left,
        top: page_top - top,
        bottom: page_top - bottom,
    })
}
