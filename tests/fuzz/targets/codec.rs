//! Line, event and string decoding is independent of chunk boundaries, and raw JSON matches
//! serde_json's tree.
#![no_main]

use flybridge::codec::json;
use flybridge::codec::json::{Json, MAX_DEPTH, Raw, Unescaper};
use flybridge::codec::lines::LineSplitter;
use flybridge::codec::sse;
use flybridge::codec::sse::EventReader;
use flybridge_fuzz::{assert_valid_json, check_byte_chunking, check_text_chunking, split_chunks};
use serde_json::Value;

const MAX_LINE_BYTES: usize = 24;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let bytes = split_chunks(input).concat();
    assert_eq!(
        check_byte_chunking(input, read_lines),
        expected_lines(&bytes)
    );
    check_byte_chunking(input, read_events);
    check_string(input);
    check_json(&bytes);
});

/// Returns the lines in `chunks`. `None` represents a line over `MAX_LINE_BYTES`.
fn read_lines(chunks: &[&[u8]]) -> Vec<Option<Vec<u8>>> {
    let mut reader = LineSplitter::new(MAX_LINE_BYTES);
    let mut lines = Vec::new();
    for chunk in chunks {
        let result = reader.push_bytes(chunk, |line| {
            lines.push(line.ok().map(Vec::from));
            Ok(())
        });
        result.unwrap();
    }
    lines
}

fn expected_lines(bytes: &[u8]) -> Vec<Option<Vec<u8>>> {
    let latin: String = bytes.iter().map(|&byte| char::from(byte)).collect();
    let mut lines = Vec::new();
    for line in latin
        .replace("\r\n", "\n")
        .replace('\r', "\n")
        .split_inclusive('\n')
    {
        let content: Vec<_> = line
            .trim_end_matches('\n')
            .chars()
            .map(|c| c as u8)
            .collect();
        if content.len() > MAX_LINE_BYTES {
            lines.push(None);
        } else if line.ends_with('\n') {
            lines.push(Some(content));
        }
    }
    lines
}

/// Returns the name and data of each event, and the last event id.
fn read_events(chunks: &[&[u8]]) -> (Vec<(String, Vec<u8>)>, Option<String>) {
    let mut reader = EventReader::default();
    let mut events = Vec::new();
    for chunk in chunks {
        let result = reader.push_bytes(chunk, |name, data| {
            events.push((name.into(), data.into()));
            Ok(())
        });
        result.unwrap();
    }
    (events, reader.last_id)
}

fn check_string(input: &[u8]) {
    let (contents, decoded) = check_text_chunking(input, |chunks| {
        let mut unescaper = Unescaper::default();
        let chunks = chunks.iter().chain(&["."]);
        chunks
            .map(|chunk| unescaper.push(chunk))
            .collect::<String>()
    });
    if let Ok(string) = Raw::parse(&format!("\"{contents}.\"")) {
        assert_eq!(string.as_string_or_empty(), decoded);
        assert_eq!(
            string.decode_prefix(3),
            decoded.chars().take(3).collect::<String>()
        );
    }
}

fn check_json(bytes: &[u8]) {
    let text = json::repair_unicode(bytes);
    assert_eq!(text, json::repair_unicode_owned(bytes.into()));
    assert_eq!(
        assert_valid_json(Json::from_value(&text).as_text()).as_string_or_empty(),
        text
    );
    let is_shallow = json::check_limits(&text).is_ok();
    let Ok(raw) = Raw::parse(&text) else {
        return assert!(serde_json::from_slice::<Value>(bytes).is_err());
    };
    assert_eq!(is_shallow, measure_depth(raw) <= MAX_DEPTH);
    if is_shallow {
        match serde_json::from_str::<Value>(&text) {
            Ok(tree) => {
                assert_eq!(build_tree(raw), tree);
                assert_eq!(raw.first().to_tree().as_ref(), Some(&tree[0]));
            }
            Err(error) => assert!(error.to_string().contains("number out of range"), "{error}"),
        }
    }

    let mut stream = String::new();
    sse::write_event(&mut stream, Some("name"), &raw.into());
    let (events, _) = read_events(&[stream.as_bytes()]);
    let [(name, data)] = &events[..] else {
        panic!("{stream:?} is not one event")
    };
    assert_eq!(name, "name");
    assert_eq!(
        assert_valid_json(str::from_utf8(data).unwrap()).to_tree(),
        raw.to_tree()
    );
}

fn measure_depth(raw: Raw) -> usize {
    let children = raw
        .iter_items()
        .chain(raw.iter_members().map(|(_, value)| value));
    usize::from(raw.is_array() || raw.is_object()) + children.map(measure_depth).max().unwrap_or(0)
}

fn build_tree(raw: Raw) -> Value {
    match raw.as_string() {
        Some(text) => text.into(),
        None if raw.is_object() => raw
            .iter_members()
            .map(|(name, value)| (name, build_tree(value)))
            .collect(),
        None if raw.is_array() => raw.iter_items().map(build_tree).collect(),
        None => raw.to_tree().unwrap(),
    }
}
