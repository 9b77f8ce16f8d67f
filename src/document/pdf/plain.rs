//! Reads a page of `pdftotext -layout` that has a single column.

/// A line that is indented further may belong to a second column.
const MAX_INDENT: usize = 24;

/// Two rows of a table have at most this many lines between them.
const MAX_LINES_BETWEEN_ROWS: usize = 3;

/// Returns true if two nearby lines have gaps. A page's header and its footer are further apart.
pub fn has_columns(page: &str) -> bool {
    let has_gap = |line: &str| {
        line.trim_ascii().contains("  ") || line.len() - line.trim_ascii_start().len() > MAX_INDENT
    };
    let lines = page.lines().filter(|line| !line.trim_ascii().is_empty());
    let indices = Vec::from_iter(
        lines
            .enumerate()
            .filter_map(|(index, line)| has_gap(line).then_some(index)),
    );
    indices
        .array_windows()
        .any(|[a, b]| b - a <= MAX_LINES_BETWEEN_ROWS + 1)
}

/// Keeps one empty line between paragraphs.
pub fn remove_padding(page: &str) -> String {
    let mut text = String::with_capacity(page.len());
    for line in page.lines() {
        let parts = line
            .split("  ")
            .map(str::trim_ascii)
            .filter(|part| !part.is_empty());
        for (index, part) in parts.enumerate() {
            text.extend([if index == 0 { "" } else { " " }, part]);
        }
        if !text.is_empty() && !text.ends_with("\n\n") {
            text.push('\n');
        }
    }
    text
}

#[test]
fn header_and_footer_are_no_columns() {
    let page = format!(
        "Lease     2027\n\n{}      Page   1\n",
        "  Text.\n".repeat(4)
    );
    assert!(!has_columns(&page));
    assert_eq!(
        remove_padding(&page),
        format!("Lease 2027\n\n{}Page 1\n", "Text.\n".repeat(4))
    );
    assert!(has_columns("Date   Debit   Credit\n\nMay            250"));
}
