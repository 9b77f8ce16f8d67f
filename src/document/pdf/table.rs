//! Finds the columns of a table, and writes each row with its empty cells.

use super::rows::{Cell, Row};
use std::cmp::Reverse;

const MAX_COLUMNS: usize = 100;

const MAX_HEADING_BYTES: usize = 40;

struct Column<'a> {
    left: f32,
    right: f32,
    /// Each cell with the index of its row.
    cells: Vec<(usize, &'a Cell<'a>)>,
}

/// Returns false, and writes nothing, if `rows` are no table.
pub fn write_table(rows: &[Row], output: &mut String) -> bool {
    let split_count = rows.iter().filter(|row| row.cells.len() > 1).count();
    let is_table = split_count > 3 || (split_count > 1 && rows.iter().any(Row::has_wide_gap));
    let Some(columns) = is_table.then(|| find_columns(rows)).flatten() else {
        return false;
    };
    let mut grid = vec![vec![String::new(); columns.len()]; rows.len()];
    for (column_index, column) in columns.iter().enumerate() {
        for (row_index, cell) in &column.cells {
            let text = &mut grid[*row_index][column_index];
            text.extend([&*cell.join_words().replace('|', "\\|"), " "]);
        }
    }
    label_sparse_cells(&mut grid);
    for row in grid {
        output.extend(["| ", &row.join("| "), "|\n"]);
    }
    true
}

/// Writes its heading before each number that is next to an empty cell, such as a debit. A small
/// model cannot count columns, and a passage of a long table has no headings.
fn label_sparse_cells(grid: &mut [Vec<String>]) {
    let is_heading = |cell: &String| {
        (1..=MAX_HEADING_BYTES).contains(&cell.len()) && !cell.contains(char::is_numeric)
    };
    let Some(index) = grid.iter().position(|row| row.iter().all(is_heading)) else {
        return;
    };
    let (above, below) = grid.split_at_mut(index + 1);
    for row in below {
        for (column, heading) in above[index].iter().enumerate() {
            let neighbors = &row[column.saturating_sub(1)..row.len().min(column + 2)];
            if is_number(&row[column]) && neighbors.iter().any(String::is_empty) {
                row[column] = format!("{}: {}", heading.trim_end(), row[column]);
            }
        }
    }
}

fn is_number(text: &str) -> bool {
    text.matches(char::is_numeric).count() >= text.matches(char::is_alphabetic).count().max(1)
}

fn find_columns<'a>(rows: &'a [Row]) -> Option<Vec<Column<'a>>> {
    // The fullest rows define the columns, so that a cell that spans several does not merge them.
    let mut ordered_rows = Vec::from_iter(rows.iter().enumerate());
    ordered_rows.sort_by_key(|(_, row)| Reverse(row.cells.len()));
    let mut columns: Vec<Column> = Vec::new();
    for (row_index, row) in ordered_rows {
        for cell in &row.cells {
            let start = columns.partition_point(|column| column.right <= cell.left);
            let overlapped = columns[start..]
                .iter()
                .take_while(|column| column.left < cell.right);
            let (left, right) = (cell.left, cell.right);
            match overlapped.count() {
                0 if columns.len() == MAX_COLUMNS => return None,
                0 => columns.insert(
                    start,
                    Column {
                        left,
                        right,
                        cells: Vec::new(),
                    },
                ),
                1 => {
                    let column = &mut columns[start];
                    (column.left, column.right) = (column.left.min(left), column.right.max(right));
                }
                _ => {}
            }
            columns[start].cells.push((row_index, cell));
        }
    }
    // Amounts are aligned to the right, and so may lie beside their heading instead of under it.
    // Text may lie to the left of a centered heading.
    columns.dedup_by(|right, left| {
        let is_one_column = (left.is_heading_of(right) && right.is_numeric())
            || (right.is_heading_of(left) && !left.is_numeric());
        if is_one_column {
            left.cells.append(&mut right.cells);
        }
        is_one_column
    });
    Some(columns)
}

impl Column<'_> {
    /// Returns true if this has a single cell of text, which is above every cell of `other`.
    fn is_heading_of(&self, other: &Column) -> bool {
        let [(heading_index, _)] = self.cells[..] else {
            return false;
        };
        !self.is_numeric() && other.cells.iter().all(|(index, _)| *index > heading_index)
    }

    fn is_numeric(&self) -> bool {
        self.cells.iter().all(|(_, cell)| {
            let text = cell.join_words();
            text.matches(char::is_numeric).count() >= text.matches(char::is_alphabetic).count()
        })
    }
}
