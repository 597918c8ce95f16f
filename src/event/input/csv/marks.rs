//! What a table's numbers show of their decimal mark, which settles whether `1,234` is about one or
//! over a thousand. A column goes by its own cells, or if those show nothing, by the table's.

use crate::event::input::DecimalMark;

const SHOWS_POINT: u8 = 1;
const SHOWS_COMMA: u8 = 2;
/// A cell like `1.234`, or like `1,234`, has been read, so its meaning must not change.
const READ_POINT: u8 = 4;
const READ_COMMA: u8 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    Fraction,
    /// As `1,234` is among decimal points, and in a table that commas delimit.
    Text,
    Ambiguous,
}

#[derive(Clone, Debug)]
pub struct Marks {
    /// The flags above, for each column.
    columns: Vec<u8>,
    /// What any column shows.
    of_table: u8,
    /// Semicolons part the cells where decimal commas are usual, so a point cannot be trusted.
    has_semicolons: bool,
}

impl Marks {
    pub fn new(delimiter: u8, columns: usize) -> Self {
        Self { columns: vec![0; columns], of_table: 0, has_semicolons: delimiter == b';' }
    }

    /// A cell of the column can only have this mark.
    pub fn note_shown(&mut self, column: usize, mark: DecimalMark) {
        let flag = if mark == DecimalMark::Point { SHOWS_POINT } else { SHOWS_COMMA };
        self.set(column, flag);
    }

    /// What a cell like `1,234`, with this mark, means in the column. Unless that is ambiguous, it
    /// counts as read.
    pub fn read(&mut self, column: usize, mark: DecimalMark) -> Meaning {
        let meaning = self.meaning(column, mark);
        if meaning != Meaning::Ambiguous {
            self.set(column, read_flag(mark));
        }
        meaning
    }

    /// A column in which cells that were read would mean something else by `later`.
    pub fn contradicted_by(&self, later: &Self) -> Option<usize> {
        (0..self.columns.len()).find(|&column| {
            [DecimalMark::Point, DecimalMark::Comma].into_iter().any(|mark| {
                self.columns[column] & read_flag(mark) != 0
                    && self.meaning(column, mark) != later.meaning(column, mark)
            })
        })
    }

    /// A hexadecimal digit for each column, up to the last that has a flag. Sources store it.
    pub fn to_digits(&self) -> String {
        let digits = self.columns.iter().filter_map(|&flags| char::from_digit(flags.into(), 16));
        String::from_iter(digits).trim_end_matches('0').to_owned()
    }

    pub fn add_digits(&mut self, digits: &str) {
        for (column, digit) in digits.chars().enumerate() {
            self.set(column, digit.to_digit(16).unwrap_or(0) as u8);
        }
    }

    fn set(&mut self, column: usize, flags: u8) {
        if let Some(own) = self.columns.get_mut(column) {
            *own |= flags;
            self.of_table |= flags;
        }
    }

    fn meaning(&self, column: usize, mark: DecimalMark) -> Meaning {
        let shown = |flags: u8| flags & (SHOWS_POINT | SHOWS_COMMA);
        let own = self.columns.get(column).copied().map_or(0, shown);
        match (if own == 0 { shown(self.of_table) } else { own }, mark) {
            (SHOWS_POINT, DecimalMark::Point) | (SHOWS_COMMA, DecimalMark::Comma) => {
                Meaning::Fraction
            }
            (SHOWS_POINT, DecimalMark::Comma) => Meaning::Text,
            (SHOWS_COMMA, DecimalMark::Point) => Meaning::Ambiguous,
            (_, DecimalMark::Point) if !self.has_semicolons => Meaning::Fraction,
            _ => Meaning::Ambiguous,
        }
    }
}

fn read_flag(mark: DecimalMark) -> u8 {
    if mark == DecimalMark::Point { READ_POINT } else { READ_COMMA }
}
