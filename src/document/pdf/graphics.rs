//! Classifies what a page draws besides its text, from its content streams (ISO 32000-1, 8.5).

use super::objects::{Objects, PageObject};
use super::syntax::{Tokens, Value};
use std::collections::HashMap;

const MAX_FORM_DEPTH: usize = 4;
const MAX_EXTERNAL_OBJECTS: usize = 1024;

/// More than any check mark has.
const MAX_PATH_SEGMENTS: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Graphics {
    /// At most horizontal and vertical lines.
    None,
    /// An image, a curve or a diagonal line. Also assumed for a stream that cannot be read.
    Illustration,
    CheckMark,
}

type Point = [f32; 2];
type Segment = [Point; 2];

pub struct GraphicsScanner<'a> {
    objects: &'a Objects<'a>,
    /// The result for each stream, which many pages may share.
    results: HashMap<u32, Graphics>,
}

impl<'a> GraphicsScanner<'a> {
    pub fn new(objects: &'a Objects<'a>) -> GraphicsScanner<'a> {
        let results = HashMap::new();
        GraphicsScanner { objects, results }
    }

    pub fn scan_page(&mut self, page: PageObject<'a>) -> Graphics {
        let contents = page.dictionary.get_entry(b"/Contents");
        let array = self.objects.resolve_reference(contents);
        let streams = if array.0.starts_with(b"[") {
            array
        } else {
            contents
        };
        let results = streams
            .iter_items()
            .map(|stream| self.scan_stream(stream, page.resources, 0));
        results.max().unwrap_or(Graphics::None)
    }

    fn scan_stream(&mut self, stream: Value<'a>, resources: Value<'a>, depth: usize) -> Graphics {
        let objects = self.objects;
        let Some(number) = stream.as_reference().filter(|_| depth <= MAX_FORM_DEPTH) else {
            return Graphics::Illustration;
        };
        if let Some(graphics) = self.results.get(&number) {
            return *graphics;
        }
        let is_image = objects.get(stream, "/Subtype").0 == b"/Image";
        let Some(content) = (!is_image).then(|| objects.decode_stream(number)).flatten() else {
            return Graphics::Illustration;
        };
        let resources = objects.get(stream, "/Resources").or(resources);
        let mut children = Vec::new();
        let external_objects = objects.get(resources, "/XObject");
        let mut graphics = scan_content(&content, |name| {
            let child = objects.resolve_reference(external_objects).get_entry(name);
            if children.len() < MAX_EXTERNAL_OBJECTS {
                children.push(child);
            }
        });
        drop(content);
        for child in children {
            graphics = graphics.max(self.scan_stream(child, resources, depth + 1));
        }
        self.results.insert(number, graphics);
        graphics
    }
}

/// Classifies the paths in `content`, and passes the name of each external object to `on_object`.
fn scan_content(content: &[u8], mut on_object: impl FnMut(&[u8])) -> Graphics {
    let mut graphics = Graphics::None;
    let mut operands = [Value::default(); 2];
    let mut position = Point::default();
    let mut path: Vec<Segment> = Vec::new();
    let mut previous_stroke: Option<Segment> = None;
    for token in Tokens(content) {
        let get_point = || operands.map(|operand| operand.as_number().unwrap_or(0.0));
        match token {
            b"m" => position = get_point(),
            b"l" if path.len() < MAX_PATH_SEGMENTS => {
                let end = get_point();
                path.push([std::mem::replace(&mut position, end), end]);
            }
            // A segment without length makes the path no check mark.
            b"c" | b"v" | b"y" => {
                graphics = graphics.max(Graphics::Illustration);
                path = vec![Segment::default(); MAX_PATH_SEGMENTS];
            }
            b"S" | b"s" | b"f" | b"f*" | b"F" | b"B" | b"B*" | b"b" | b"b*" => {
                // The two lines of a cross may be stroked separately.
                if let [stroke] = path[..] {
                    let previous = previous_stroke.replace(stroke);
                    path.extend(previous.filter(|previous| is_cross(*previous, stroke)));
                }
                graphics = graphics.max(classify_path(&path));
                path.clear();
            }
            b"n" => path.clear(),
            b"Do" => on_object(operands[1].0),
            // The binary data of an inline image cannot be tokenized.
            b"BI" => return graphics.max(Graphics::Illustration),
            _ => operands = [operands[1], Value(token)],
        }
    }
    graphics
}

fn classify_path(path: &[Segment]) -> Graphics {
    let is_diagonal = |[start, end]: &Segment| {
        let (width, height) = ((end[0] - start[0]).abs(), (end[1] - start[1]).abs());
        width.min(height) > 0.2 * width.max(height)
    };
    let is_check_mark = match *path {
        // The arms of a check mark differ in length, unlike those of an arrowhead.
        [first @ [start, corner], second @ [next, end]] => {
            let ratio = (end[0] - corner[0]) / (corner[0] - start[0]);
            let reverses = (end[1] - corner[1]) * (corner[1] - start[1]) < 0.0;
            is_cross(first, second) || (corner == next && reverses && (1.15..5.0).contains(&ratio))
        }
        // The outline of a filled one.
        _ => (5..=6).contains(&path.len()),
    };
    match path.iter().filter(|segment| is_diagonal(segment)).count() {
        0 => Graphics::None,
        count if count == path.len() && is_check_mark => Graphics::CheckMark,
        _ => Graphics::Illustration,
    }
}

fn is_cross(first: Segment, second: Segment) -> bool {
    let has_same_middle = |axis: usize| {
        let offset = first[0][axis] + first[1][axis] - second[0][axis] - second[1][axis];
        offset.abs() < 0.2 * (first[1][axis] - first[0][axis]).abs()
    };
    first != second && has_same_middle(0) && has_same_middle(1)
}

#[test]
fn check_marks_differ_from_rules_and_arrowheads() {
    for (content, expected) in [
        (
            "0 0 9 9 re S 0 0 m 90 0 l S (1 1 m 5 5 l S) Tj",
            Graphics::None,
        ),
        ("0 4 m 3 0 l 9 9 l S", Graphics::CheckMark),
        ("0 0 m 9 9 l S 0 9 m 9 0 l S", Graphics::CheckMark),
        ("0 4 m 4 0 l 8 4 l S", Graphics::Illustration),
        ("0 0 m 1 1 2 2 3 0 c f", Graphics::Illustration),
    ] {
        assert_eq!(
            scan_content(content.as_bytes(), |_| ()),
            expected,
            "{content}"
        );
    }
}
