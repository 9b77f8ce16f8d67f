//! Groups words into rows, and the words of a row into cells.

use super::words::Word;

/// A gap of more than this many line heights separates two cells.
const CELL_GAP: f32 = 0.8;

pub struct Row<'a> {
    /// From left to right. Never empty.
    pub cells: Vec<Cell<'a>>,
    top: f32,
    bottom: f32,
}

pub struct Cell<'a> {
    /// From left to right. Never empty.
    pub words: Vec<&'a Word>,
    pub left: f32,
    pub right: f32,
}

/// Returns the rows from top to bottom.
pub fn group_rows(mut words: Vec<&Word>) -> Vec<Row<'_>> {
    words.sort_unstable_by(|a, b| a.get_middle().total_cmp(&b.get_middle()));
    let mut rows = Vec::new();
    let mut rest = &mut words[..];
    while let Some(first) = rest.first().copied() {
        let is_level = |word: &&&Word| {
            let offset = word.get_middle() - first.get_middle();
            offset <= 0.5 * word.get_height().min(1.5 * first.get_height())
        };
        let count = 1 + rest[1..].iter().take_while(is_level).count();
        let (row, later) = rest.split_at_mut(count);
        rows.push(Row::from_words(row));
        rest = later;
    }
    rows
}

impl<'a> Row<'a> {
    fn from_words(words: &mut [&'a Word]) -> Row<'a> {
        let Word { top, bottom, .. } = *words[words.len() / 2];
        words.sort_unstable_by(|a, b| a.left.total_cmp(&b.left));
        let mut cells: Vec<Cell> = Vec::new();
        for word in words {
            let is_first_cell = cells.len() == 1;
            match cells.last_mut() {
                Some(cell)
                    if word.left - cell.right <= CELL_GAP * word.get_height()
                        || (is_first_cell && cell.is_bullet()) =>
                {
                    cell.words.push(word);
                    cell.right = cell.right.max(word.right);
                }
                _ => cells.push(Cell {
                    words: vec![word],
                    left: word.left,
                    right: word.right,
                }),
            }
        }
        Row { cells, top, bottom }
    }

    /// Returns the distance from `previous`, in line heights.
    pub fn get_gap_below(&self, previous: &Row) -> f32 {
        (self.top - previous.bottom) / (self.bottom - self.top)
    }

    /// Returns true if a gap between its cells is wider than justified text has.
    pub fn has_wide_gap(&self) -> bool {
        let mut pairs = self.cells.array_windows();
        pairs.any(|[left, right]| right.left - left.right > 1.5 * (self.bottom - self.top))
    }

    /// Returns the cells directly left and right of `x`.
    pub fn get_neighbors(&self, x: f32) -> [Option<&Cell<'a>>; 2] {
        let (left, right) = self
            .cells
            .split_at(self.cells.partition_point(|cell| cell.left < x));
        [left.last(), right.first()]
    }
}

impl Cell<'_> {
    pub fn get_width(&self) -> f32 {
        self.right - self.left
    }

    /// Returns true if the cell is long enough to be a line of prose.
    pub fn is_prose(&self) -> bool {
        self.get_width() > 9.0 * self.words[0].get_height()
    }

    fn is_bullet(&self) -> bool {
        matches!(self.words[..], [word] if ["•", "◦", "▪", "●", "\u{f0b7}"].contains(&&*word.text))
    }

    pub fn join_words(&self) -> String {
        let mut text = self.words[0].text.clone();
        for [previous, word] in self.words.array_windows() {
            // poppler also ends a word where the font changes.
            let is_attached = (word.left - previous.right).abs() < 0.08 * previous.get_height();
            let is_exponent = word.get_height() < previous.get_height()
                && previous.text.ends_with(char::is_numeric);
            text.extend([
                if is_attached && !is_exponent { "" } else { " " },
                &word.text,
            ]);
        }
        text
    }
}
