//! Converts a workbook to CSV with xlsx2csv.
//!
//! xlsx2csv misreads many number formats: it takes a unit for a date, truncates times, and rounds
//! numbers. So it gets a copy in which each style is a plain number or a timestamp, and this module
//! formats the timestamps.

use super::converters::XLSX2CSV;
use super::office::convert_file;
use super::text::ExtractedText;
use super::xml::{get_attribute, iter_tags};
use super::zip::{read_entry, replace_entry};
use crate::memory::IncrementalReservation;
use crate::os::subprocess::Workspace;
use crate::util::cancel::Cancel;
use crate::util::error::Result;
use crate::util::text::decode_utf8_lossy;
use std::collections::HashMap;

const STYLES_ENTRY: &str = "xl/styles.xml";
const WORKBOOK_ENTRY: &str = "xl/workbook.xml";
const MAX_ENTRY_BYTES: usize = 4 << 20;

/// The start of this many sheets is searched for formulas without a value.
const MAX_SEARCHED_SHEETS: usize = 16;

/// Encloses a timestamp in the output. XML cannot contain this character.
const MARKER: char = '\u{1}';
const TIMESTAMP_FORMAT: &str = "\u{1}%Y-%m-%d %Y %j %H %M %S %f\u{1}";

const SECONDS_PER_DAY: i64 = 86_400;

#[derive(Clone, Copy, Debug, PartialEq)]
enum StyleKind {
    Number,
    /// A number with leading zeros, such as a postal code.
    PaddedNumber,
    Timestamp,
    Duration,
}

#[derive(Clone, Copy)]
struct TimeSystem {
    /// The year and the day of the year that the number 0 stands for.
    epoch: (i64, i64),
    has_durations: bool,
}

pub fn extract_sheets(
    file: &[u8],
    reservation: &mut IncrementalReservation,
    cancel: &Cancel,
) -> Result<ExtractedText> {
    reservation.ensure_reserved(3 * (file.len() + MAX_ENTRY_BYTES), cancel)?;
    let read_text = |name: &str| {
        decode_utf8_lossy(&read_entry(file, name, MAX_ENTRY_BYTES).unwrap_or_default()).into_owned()
    };
    let styles = list_styles(&read_text(STYLES_ENTRY));
    let mut copy =
        replace_entry(file, STYLES_ENTRY, &encode_styles(&styles)).unwrap_or_else(|| file.into());
    let workbook = read_text(WORKBOOK_ENTRY);
    // xlsx2csv takes any value but `false` for true.
    if workbook.contains(r#"date1904="0""#) {
        copy = replace_entry(
            &copy,
            WORKBOOK_ENTRY,
            &workbook.replace(r#"date1904="0""#, ""),
        )
        .unwrap_or(copy);
    }
    let is_1904 = [r#"date1904="1""#, r#"date1904="true""#]
        .iter()
        .any(|setting| workbook.contains(setting));
    let time_system = TimeSystem {
        epoch: if is_1904 { (1904, 1) } else { (1899, 364) },
        has_durations: styles.contains(&StyleKind::Duration),
    };
    let lacks_values = (1..=MAX_SEARCHED_SHEETS).any(|number| {
        let sheet = read_text(&format!("xl/worksheets/sheet{number}.xml"));
        has_formula_without_value(&sheet)
    });

    let args = [
        "--all",
        "--ignoreempty",
        "--ignore-formats",
        "float",
        "--dateformat",
        TIMESTAMP_FORMAT,
        Workspace::INPUT,
    ];
    let mut extracted = convert_file(XLSX2CSV, &copy, &args, reservation, cancel)?;
    extracted.text = format_rows(&extracted.text, time_system);
    for (applies, note) in [
        (
            lacks_values,
            "Some formulas have no saved value, so their cells are empty.",
        ),
        (
            styles.contains(&StyleKind::PaddedNumber),
            "Numbers lack the leading zeros that their format adds.",
        ),
    ] {
        extracted.notes.extend(applies.then(|| note.into()));
    }
    Ok(extracted)
}

/// A formula whose result is the empty string has the type `str`.
fn has_formula_without_value(sheet: &str) -> bool {
    let has_empty_value = |cell: &str| {
        cell.contains("</f>")
            && !cell.contains(r#"t="str""#)
            && !iter_tags(cell).any(|(name, _, text)| name == "v" && !text.is_empty())
    };
    sheet
        .split_inclusive("</c>")
        .any(|cell| cell.ends_with("</c>") && has_empty_value(cell))
}

/// Returns the kind of each cell style in `xml`, in order.
fn list_styles(xml: &str) -> Vec<StyleKind> {
    let mut custom_kinds = HashMap::new();
    let mut styles = Vec::new();
    let mut is_in_list = false;
    for (name, attributes, _) in iter_tags(xml) {
        let get_id = || {
            get_attribute(attributes, "numFmtId")
                .and_then(|id| id.parse().ok())
                .unwrap_or(0_u32)
        };
        match name {
            "numFmt" => {
                let code = get_attribute(attributes, "formatCode").unwrap_or_default();
                custom_kinds.insert(get_id(), classify_format(&code));
            }
            "cellXfs" => is_in_list = true,
            // The built-in ids are in ECMA-376, part 1, 18.8.30.
            "xf" if is_in_list => styles.push(match get_id() {
                id if let Some(kind) = custom_kinds.get(&id) => *kind,
                46 => StyleKind::Duration,
                14..=22 | 27..=36 | 45 | 47 | 50..=58 => StyleKind::Timestamp,
                _ => StyleKind::Number,
            }),
            _ if is_in_list && name.ends_with("cellXfs") => break,
            _ => {}
        }
    }
    styles
}

fn classify_format(code: &str) -> StyleKind {
    let code = code.to_lowercase().replace("general", "");
    let mut characters = code.chars();
    let mut kind = StyleKind::Number;
    while let Some(character) = characters.next() {
        let mut read_until =
            |end| String::from_iter(characters.by_ref().take_while(|next| *next != end));
        match character {
            '"' => drop(read_until('"')),
            '[' if matches!(&*read_until(']'), "h" | "hh" | "m" | "mm" | "s" | "ss") => {
                return StyleKind::Duration;
            }
            '\\' | '_' | '*' => drop(characters.next()),
            'd' | 'h' | 'm' | 's' | 'y' => kind = StyleKind::Timestamp,
            _ => {}
        }
    }
    if kind == StyleKind::Number && code.starts_with("00") {
        StyleKind::PaddedNumber
    } else {
        kind
    }
}

fn encode_styles(styles: &[StyleKind]) -> String {
    let elements = styles.iter().map(|kind| match kind {
        StyleKind::Number | StyleKind::PaddedNumber => r#"<xf numFmtId="0"/>"#,
        StyleKind::Timestamp | StyleKind::Duration => r#"<xf numFmtId="22"/>"#,
    });
    format!(
        "<styleSheet><cellXfs>{}</cellXfs></styleSheet>",
        String::from_iter(elements)
    )
}

/// Formats the timestamps in `csv`, and removes the empty cells at the end of each row.
fn format_rows(csv: &str, time_system: TimeSystem) -> String {
    let mut text = String::new();
    let mut is_quoted = false;
    for line in csv.lines() {
        is_quoted ^= line.matches('"').count() % 2 == 1;
        let line = if is_quoted {
            line
        } else {
            line.trim_end_matches(',')
        };
        for (index, part) in line.split(MARKER).enumerate() {
            let timestamp = (index % 2 == 1)
                .then(|| format_timestamp(part, time_system))
                .flatten();
            text += timestamp.as_deref().unwrap_or(part);
        }
        text.push('\n');
    }
    text
}

/// Formats `fields`, which follow `TIMESTAMP_FORMAT`, as a date, a time, both, or a duration.
fn format_timestamp(fields: &str, time_system: TimeSystem) -> Option<String> {
    let (date, numbers) = fields.split_once(' ')?;
    let numbers = Vec::from_iter(numbers.split(' ').flat_map(str::parse::<i64>));
    let [year, day, hour, minute, second, microsecond] = numbers[..] else {
        return None;
    };
    // A time is a fraction of a day in floating point, so it may be slightly too early.
    let seconds = 3600 * hour + 60 * minute + second + i64::from(microsecond >= 999_000);
    let (epoch_year, epoch_day) = time_system.epoch;
    let days = 365 * (year - epoch_year) + day - epoch_day;
    Some(match seconds {
        _ if days == 0 || (time_system.has_durations && days.abs() < 365) => {
            format_time(days * SECONDS_PER_DAY + seconds)
        }
        0 => date.into(),
        _ => format!("{date} {}", format_time(seconds)),
    })
}

fn format_time(seconds: i64) -> String {
    let (sign, seconds) = (if seconds < 0 { "-" } else { "" }, seconds.abs());
    format!(
        "{sign}{:02}:{:02}:{:02}",
        seconds / 3600,
        seconds / 60 % 60,
        seconds % 60
    )
}

#[test]
fn units_and_colors_are_not_dates() {
    for (code, expected) in [
        ("dd/mm/yyyy", StyleKind::Timestamp),
        ("[$-x-sysdate]dddd, mmmm dd, yyyy", StyleKind::Timestamp),
        ("0.00;[Red]-0.00", StyleKind::Number),
        ("#,##0.00 \"USD\"", StyleKind::Number),
        (r"General\ \k\m", StyleKind::Number),
        ("[h]:mm:ss", StyleKind::Duration),
        ("00000", StyleKind::PaddedNumber),
    ] {
        assert_eq!(classify_format(code), expected, "{code}");
    }
}

#[test]
fn only_timestamps_and_trailing_cells_change() {
    let time_system = TimeSystem {
        epoch: (1899, 364),
        has_durations: true,
    };
    for (row, expected) in [
        ("|2027-03-04 2027 063 00 00 00 000000|,,", "2027-03-04"),
        (
            "|2027-03-04 2027 063 09 29 59 999997|",
            "2027-03-04 09:30:00",
        ),
        ("|1899-12-30 1899 364 00 03 25 000000|", "00:03:25"),
        ("|1900-01-01 1900 001 02 00 00 000000|", "50:00:00"),
        (
            "\"a,\nb\",2027-01-01 00:00:00",
            "\"a,\nb\",2027-01-01 00:00:00",
        ),
    ] {
        let csv = row.replace('|', &MARKER.to_string());
        assert_eq!(format_rows(&csv, time_system).trim_end(), expected);
    }
}
