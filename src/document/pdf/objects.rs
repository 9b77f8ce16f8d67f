//! Finds a PDF's objects and pages, for what poppler's programs do not report.
//!
//! The file is scanned from its start, so a damaged cross-reference table does not matter, and the
//! latest revision of an object wins. Memory and work are bounded by the file's size.

use super::syntax::{Tokens, Value};
use flate2::read::ZlibDecoder;
use memchr::memmem;
use std::borrow::Cow;
use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::io::Read;

/// The bytes that may be inflated or read again, as a multiple of the memory limit.
const WORK_FACTOR: usize = 16;

/// An upper bound on the memory of one entry in `locations`.
const LOCATION_BYTES: usize = 96;

pub struct Objects<'a> {
    /// The file, then each inflated object stream.
    buffers: Vec<Cow<'a, [u8]>>,
    locations: HashMap<u32, Location>,
    free_bytes: usize,
    remaining_work: Cell<usize>,
}

/// The value is at `start..value_end` in its buffer, and a stream ends at `end`.
#[derive(Clone, Copy)]
struct Location {
    buffer_index: usize,
    start: usize,
    value_end: usize,
    end: usize,
}

/// A page's dictionary, and the entries that it can inherit.
#[derive(Clone, Copy, Default)]
pub struct PageObject<'a> {
    pub dictionary: Value<'a>,
    pub resources: Value<'a>,
    pub media_box: Value<'a>,
    pub rotation: Value<'a>,
}

/// Returns the memory that reading a file of `file_bytes` may take.
pub fn get_memory_limit(file_bytes: usize) -> usize {
    (8 * file_bytes).clamp(1 << 20, 32 << 20)
}

impl<'a> Objects<'a> {
    /// Returns `None` if `file` is encrypted, or exceeds its memory limit.
    pub fn parse(file: &'a [u8]) -> Option<Objects<'a>> {
        if find_trailer_entry(file, b"/Encrypt").is_some() {
            return None;
        }
        let free_bytes = get_memory_limit(file.len());
        let mut objects = Objects {
            buffers: vec![file.into()],
            locations: HashMap::new(),
            free_bytes,
            remaining_work: Cell::new(WORK_FACTOR * free_bytes),
        };
        let (finder, mut offset) = (memmem::Finder::new("obj"), 0);
        while let Some(index) = finder.find(&file[offset..]) {
            let header = &file[offset..offset + index];
            offset += index + "obj".len();
            let Some(number) = parse_object_number(header) else {
                continue;
            };
            let mut tokens = Tokens(&file[offset..]);
            let value = tokens.take_value().unwrap_or_default();
            let value_end = file.len() - tokens.0.len();
            offset = value_end;
            if tokens.0.trim_ascii_start().starts_with(b"stream") {
                offset += memmem::find(tokens.0, b"endstream")?;
            }
            let location = Location {
                buffer_index: 0,
                start: value_end - value.0.len(),
                value_end,
                end: offset,
            };
            objects.insert_location(number, location)?;
            if value.get_entry(b"/Type").0 == b"/ObjStm" {
                objects.add_object_stream(number, value.get_entry(b"/First").as_number()?)?;
            }
        }
        Some(objects)
    }

    fn insert_location(&mut self, number: u32, location: Location) -> Option<()> {
        self.free_bytes = self.free_bytes.checked_sub(LOCATION_BYTES)?;
        self.locations.insert(number, location);
        Some(())
    }

    /// Adds the objects in the stream `number`. Their index precedes `first_offset`.
    fn add_object_stream(&mut self, number: u32, first_offset: usize) -> Option<()> {
        let data = self.decode_stream(number)?;
        self.free_bytes = self.free_bytes.checked_sub(data.len())?;
        let mut index = Tokens(data.get(..first_offset)?).map(Value);
        while let Some((number, offset)) = index.next().zip(index.next()) {
            let mut tokens = Tokens(data[first_offset..].get(offset.as_number::<usize>()?..)?);
            let length = tokens.take_value()?.0.len();
            let end = data.len() - tokens.0.len();
            self.charge_work(length)?;
            let location = Location {
                buffer_index: self.buffers.len(),
                start: end - length,
                value_end: end,
                end,
            };
            self.insert_location(number.as_number()?, location)?;
        }
        self.buffers.push(data.into());
        Some(())
    }

    fn charge_work(&self, bytes: usize) -> Option<()> {
        self.remaining_work
            .update(|remaining| remaining.saturating_sub(bytes + 1));
        (!self.is_exhausted()).then_some(())
    }

    /// Returns true if the work limit was reached, after which every lookup finds nothing.
    pub fn is_exhausted(&self) -> bool {
        self.remaining_work.get() == 0
    }

    fn get_object(&self, number: u32) -> Option<Value<'_>> {
        let location = self.locations.get(&number)?;
        let buffer = &self.buffers[location.buffer_index];
        Some(Value(&buffer[location.start..location.value_end]))
    }

    /// Returns the object that `value` refers to, or else `value` itself.
    pub fn resolve_reference<'v>(&'v self, value: Value<'v>) -> Value<'v> {
        let resolved = match value.as_reference() {
            Some(number) => self.get_object(number),
            None => Some(value),
        };
        resolved
            .filter(|value| self.charge_work(value.0.len()).is_some())
            .unwrap_or_default()
    }

    /// Returns the entry `key` of `dictionary`. Both may be references.
    pub fn get<'v>(&'v self, dictionary: Value<'v>, key: &str) -> Value<'v> {
        let entry = self.resolve_reference(dictionary).get_entry(key.as_bytes());
        self.resolve_reference(entry)
    }

    /// Returns the data of the stream `number`, or `None` if it is too large or has a rare filter.
    pub fn decode_stream(&self, number: u32) -> Option<Vec<u8>> {
        let location = self.locations.get(&number)?;
        let stored = &self.buffers[location.buffer_index][location.value_end..location.end];
        let stored = stored.trim_ascii_start().strip_prefix(b"stream")?;
        let mut data = Cow::from(stored.trim_ascii_start());
        let max_bytes = self.free_bytes / 3;
        for filter in self.get(self.get_object(number)?, "/Filter").iter_items() {
            let mut decoded = Vec::new();
            match filter.0 {
                b"/FlateDecode" => {
                    let mut decoder = ZlibDecoder::new(&*data).take(max_bytes as u64);
                    let result = decoder.read_to_end(&mut decoded);
                    self.charge_work(decoded.len())?;
                    result.ok()?;
                }
                b"/ASCII85Decode" if data.len() < max_bytes / 4 => decoded = decode_ascii85(&data),
                _ => return None,
            }
            data = decoded.into();
            if data.len() >= max_bytes {
                return None;
            }
        }
        self.charge_work(data.len())?;
        (data.len() < max_bytes).then(|| data.into())
    }

    pub fn list_pages(&self) -> Vec<PageObject<'_>> {
        let root = find_trailer_entry(&self.buffers[0], b"/Root").unwrap_or_default();
        let mut stack = vec![PageObject {
            dictionary: self.get(root, "/Pages"),
            ..PageObject::default()
        }];
        let (mut pages, mut visited) = (Vec::new(), HashSet::new());
        while let Some(inherited) = stack.pop() {
            let dictionary = self.resolve_reference(inherited.dictionary);
            let node = PageObject {
                dictionary,
                resources: self.get(dictionary, "/Resources").or(inherited.resources),
                media_box: self.get(dictionary, "/MediaBox").or(inherited.media_box),
                rotation: self.get(dictionary, "/Rotate").or(inherited.rotation),
            };
            let (children, start) = (self.get(dictionary, "/Kids"), stack.len());
            if children.0.is_empty() {
                pages.extend((!dictionary.0.is_empty()).then_some(node));
            }
            for dictionary in children.iter_items() {
                let number = dictionary.as_reference();
                if number.is_some_and(|n| self.locations.contains_key(&n) && visited.insert(n)) {
                    stack.push(PageObject { dictionary, ..node });
                }
            }
            stack[start..].reverse();
        }
        pages
    }
}

/// Returns the last value of `key` in `file` that is a reference or a dictionary.
fn find_trailer_entry<'a>(file: &'a [u8], key: &[u8]) -> Option<Value<'a>> {
    memmem::rfind_iter(file, key).find_map(|index| {
        let rest = &file[index + key.len()..];
        let value = Tokens(&rest[..rest.len().min(1024)]).take_value()?;
        (value.as_reference().is_some() || value.0.starts_with(b"<<")).then_some(value)
    })
}

/// Returns the object number if `header` ends with that and a generation, as in `12 0 `.
fn parse_object_number(header: &[u8]) -> Option<u32> {
    let mut numbers = header
        .trim_ascii_end()
        .rsplit(|byte| !byte.is_ascii_digit());
    Value(numbers.next()?).as_number::<u32>()?;
    Value(numbers.next()?).as_number()
}

fn decode_ascii85(text: &[u8]) -> Vec<u8> {
    let mut digits = Vec::new();
    for byte in text.iter().take_while(|byte| **byte != b'~') {
        match byte {
            b'z' => digits.extend([0; 5]),
            b'!'..=b'u' => digits.push(byte - b'!'),
            _ => {}
        }
    }
    let groups = digits.chunks(5).flat_map(|group| {
        let padded = group.iter().chain(&[84; 4]).take(5);
        let value = padded.fold(0, |value, digit| value * 85 + u64::from(*digit));
        (value as u32)
            .to_be_bytes()
            .into_iter()
            .take(group.len() - 1)
    });
    groups.collect()
}

#[test]
fn latest_revision_wins_and_a_cyclic_page_tree_ends() {
    let file = b"1 0 obj<</Pages 2 0 R>>endobj 2 0 obj<</Kids[3 0 R 2 0 R]/Rotate 90>>endobj\n\
        3 0 obj<</A 1>>endobj 3 0 obj<</A 2>>endobj trailer<</Root 1 0 R>>\n\
        4 0 obj<</Filter[/ASCII85Decode]>>stream\n87cURDZ~>endstream";
    let objects = Objects::parse(file).unwrap();
    let page = objects.list_pages()[0];
    assert_eq!(objects.get(page.dictionary, "/A").as_number(), Some(2));
    assert_eq!(page.rotation.as_number(), Some(90));
    assert_eq!(objects.decode_stream(4).unwrap(), b"Hello");
    crate::util::seeded::check_property(|random| {
        let mut damaged = file.to_vec();
        for _ in 0..4 {
            damaged[random.generate_below(file.len())] = file[random.generate_below(file.len())];
        }
        let page_count = Objects::parse(&damaged).map(|objects| objects.list_pages().len());
        assert!(page_count <= Some(4));
    });
}
