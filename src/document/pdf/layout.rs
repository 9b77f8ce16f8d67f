//! Writes a page's words in reading order: columns of prose one after the other, and tables by row.

use super::rows::{Cell, Row, group_rows};
use super::table;
use super::words::Word;
use std::collections::BTreeMap;
use std::ops::Range;

const MAX_SPLIT_DEPTH: usize = 8;
const MAX_GUTTER_CANDIDATES: usize = 8;
const MIN_COLUMN_LINES: usize = 3;

/// The distance in points by which the left edges of aligned lines may differ.
const ALIGNMENT_TOLERANCE: f32 = 3.0;

/// A table continues across this many rows of one cell, such as wrapped descriptions.
const MAX_CONTINUATION_ROWS: usize = 3;

/// The vertical gap between two columns of prose, which extends over the rows `row_indices`.
struct Gutter {
    x: f32,
    row_indices: Range<usize>,
    line_count: usize,
}

pub fn write_page(words: &[Word], output: &mut String) {
    let (vertical, horizontal): (Vec<_>, _) = words.iter().partition(|word| word.is_vertical());
    write_region(horizontal, 0, output);
    if !vertical.is_empty() {
        *output += &Vec::from_iter(vertical.iter().map(|word| &*word.text)).join(" ");
        *output += "\n";
    }
}

fn write_region(words: Vec<&Word>, depth: usize, output: &mut String) {
    let rows = group_rows(words);
    let Some(gutter) = find_gutter(&rows).filter(|_| depth < MAX_SPLIT_DEPTH) else {
        return write_rows(&rows, output);
    };
    // Above, left, right and below. The lines of two columns need not be level, so each part is
    // grouped into rows again.
    let mut parts = [const { Vec::new() }; 4];
    for (index, row) in rows.into_iter().enumerate() {
        for cell in row.cells {
            let part_index = match index {
                _ if index < gutter.row_indices.start => 0,
                _ if index >= gutter.row_indices.end => 3,
                _ if cell.left < gutter.x => 1,
                _ => 2,
            };
            parts[part_index].extend(cell.words);
        }
    }
    for part in parts.into_iter().filter(|part| !part.is_empty()) {
        write_region(part, depth + 1, output);
    }
}

/// Returns the gutter that has the most lines of prose beside it.
fn find_gutter(rows: &[Row]) -> Option<Gutter> {
    let mut counts_by_edge = BTreeMap::<i32, usize>::new();
    for cell in rows
        .iter()
        .flat_map(|row| &row.cells)
        .filter(|cell| cell.is_prose())
    {
        *counts_by_edge
            .entry((cell.left / ALIGNMENT_TOLERANCE).floor() as i32)
            .or_default() += 1;
    }
    let mut edges = Vec::from_iter(counts_by_edge);
    edges.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let mut gutters = Vec::new();
    for (edge, _) in edges.into_iter().take(MAX_GUTTER_CANDIDATES) {
        let x = edge as f32 * ALIGNMENT_TOLERANCE - 1.0;
        let is_crossed = |row: &Row| row.cells.iter().any(|cell| cell.left < x && x < cell.right);
        let mut start = 0;
        for run in rows.split(is_crossed) {
            gutters.extend(evaluate_gutter(rows, start..start + run.len(), x));
            start += run.len() + 1;
        }
    }
    gutters.into_iter().max_by_key(|gutter| gutter.line_count)
}

/// Returns the gutter at `x`, if the rows `indices` are two columns of prose and not a table.
fn evaluate_gutter(rows: &[Row], mut indices: Range<usize>, x: f32) -> Option<Gutter> {
    // A table across the page may adjoin the columns.
    let is_table_row = |row: &&Row| {
        row.cells.len() > 2
            && !row
                .get_neighbors(x)
                .into_iter()
                .flatten()
                .any(Cell::is_prose)
    };
    indices.start += rows[indices.clone()]
        .iter()
        .take_while(is_table_row)
        .count();
    indices.end -= rows[indices.clone()]
        .iter()
        .rev()
        .take_while(is_table_row)
        .count();
    let rows = &rows[indices.clone()];
    let measure_side = |side: usize| {
        let cells = rows.iter().filter_map(|row| row.get_neighbors(x)[side]);
        let lines = Vec::from_iter(cells.filter(|cell| cell.is_prose()));
        let width = lines.iter().map(|line| line.get_width()).reduce(f32::max)?;
        let full_count = lines
            .iter()
            .filter(|line| line.get_width() > 0.8 * width)
            .count();
        // A sentence runs on from line to line, while each cell of a table begins anew.
        let begins_anew = |line: &&&Cell| line.words[0].text.starts_with(char::is_uppercase);
        let is_running_text = 5 * lines.iter().filter(begins_anew).count() < 4 * lines.len();
        let is_column = lines.len() >= MIN_COLUMN_LINES && 2 * full_count >= lines.len();
        (is_column && is_running_text).then_some((width, lines.len()))
    };
    let (left, right) = (measure_side(0)?, measure_side(1)?);
    let cells = || rows.iter().flat_map(|row| &row.cells);
    let word_count: usize = cells().map(|cell| cell.words.len()).sum();
    let prose_word_count: usize = cells()
        .filter(|cell| cell.is_prose())
        .map(|cell| cell.words.len())
        .sum();
    let is_prose = 2 * prose_word_count > word_count;
    (is_prose && (0.6..1.67).contains(&(left.0 / right.0))).then_some(Gutter {
        x,
        row_indices: indices,
        line_count: left.1 + right.1,
    })
}

fn write_rows(mut rows: &[Row], output: &mut String) {
    let mut previous: Option<&Row> = None;
    while let Some(row) = rows.first() {
        let starts_paragraph = previous.is_none_or(|previous| row.get_gap_below(previous) > 0.6);
        if starts_paragraph && output.ends_with('\n') {
            output.push('\n');
        }
        let (block, rest) = rows.split_at(count_table_rows(rows));
        if !table::write_table(block, output) {
            for row in block {
                *output += &Vec::from_iter(row.cells.iter().map(Cell::join_words)).join("  ");
                output.push('\n');
            }
        }
        (previous, rows) = (block.last(), rest);
    }
}

/// Returns the row count of the table that begins with `rows`, or 1 if none does.
fn count_table_rows(rows: &[Row]) -> usize {
    let mut count = 1;
    if let [first, .., last] = &rows[0].cells[..] {
        for (index, [previous, row]) in (1..).zip(rows.array_windows()) {
            let is_paragraph =
                row.cells.len() == 1 && row.cells[0].get_width() > 0.8 * (last.right - first.left);
            if is_paragraph
                || row.get_gap_below(previous) > 4.0
                || index > count + MAX_CONTINUATION_ROWS
            {
                break;
            }
            if row.cells.len() > 1 {
                count = index + 1;
            }
        }
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the text of a page that is given in a fixed-width font.
    fn extract_text(page: &str) -> String {
        let mut words = Vec::new();
        for (row, line) in page.lines().enumerate() {
            let mut column = 0;
            for text in line.split(' ') {
                let (left, top) = (5.0 * column as f32, 12.0 * row as f32);
                let (right, bottom) = (left + 5.0 * text.len() as f32, top + 10.0);
                let word = Word {
                    text: text.into(),
                    left,
                    top,
                    right,
                    bottom,
                };
                words.extend((!text.is_empty()).then_some(word));
                column += text.len() + 1;
            }
        }
        let mut output = String::new();
        write_page(&words, &mut output);
        output
    }

    #[test]
    fn amount_stays_under_its_heading() {
        let heading = "Date    Text     Debit          Credit\n";
        for (row, expected) in [
            (
                "1 May   Rent            250.00",
                "| 1 May | Rent | Debit: 250.00 | |\n",
            ),
            (
                "1 May   Rent     250.00",
                "| 1 May | Rent | Debit: 250.00 | |\n",
            ),
            (
                "1 May   Rent                    250.00",
                "| 1 May | Rent | | Credit: 250.00 |\n",
            ),
        ] {
            let expected = format!("| Date | Text | Debit | Credit |\n{expected}");
            assert_eq!(extract_text(&format!("{heading}{row}")), expected);
        }
    }

    #[test]
    fn amount_is_no_heading() {
        let page = "1 May   Rent   250.00\n2 May   Wage            900.00";
        assert!(extract_text(page).ends_with("| 2 May | Wage | | 900.00 |\n"));
    }

    #[test]
    fn prose_is_read_by_column_and_long_cells_by_row() {
        let page = "The first column begins here    and the second one goes on\n\
                    and it runs down the page in    with what the first one has\n\
                    lines of about equal length,    left unsaid, until it ends.";
        assert!(extract_text(page).starts_with("The first column begins here\nand it runs"));
        let page = "Payment to the water company    Standing order of the month\n\
                    Payment to the power company    Direct debit of the quarter\n\
                    Payment to the phone company    Transfer made at the branch";
        assert!(extract_text(page).starts_with("| Payment to the water company | Standing"));
    }

    #[test]
    fn every_word_is_written_once() {
        crate::util::seeded::check_property(|random| {
            let fragments = [
                "x ",
                "xx xxx xxxx xxx xxxx xx ",
                "    ",
                "\n",
                "\n\n",
                "1. ",
            ];
            let page = random.join_fragments(&fragments, 120);
            let text = extract_text(&page);
            let without_labels = text.split('|').flat_map(|cell| cell.rsplit(": ").next());
            assert_eq!(
                String::from_iter(without_labels).matches('x').count(),
                page.matches('x').count()
            );
        });
    }
}
