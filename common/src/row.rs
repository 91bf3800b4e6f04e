//! Rows as flat bytes. Values stay in the source engine's encoding, and reading one allocates nothing.
//!
//! Each cell is a big-endian `i32` length and that many bytes; -1 is NULL and -2 is an absent value.

use bytes::BufMut;

const NULL: i32 = -1;
const ABSENT: i32 = -2;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cell<'a> {
    Null,
    /// The log does not hold it: a large value that did not change, or a before-value outside the key.
    Absent,
    Value(&'a [u8]),
}

impl<'a> Cell<'a> {
    pub fn write(self, out: &mut impl BufMut) {
        match self {
            Cell::Null => out.put_i32(NULL),
            Cell::Absent => out.put_i32(ABSENT),
            Cell::Value(bytes) => {
                out.put_i32(bytes.len() as i32);
                out.put_slice(bytes);
            }
        }
    }

    pub fn value(self) -> Option<&'a [u8]> {
        match self {
            Cell::Value(bytes) => Some(bytes),
            Cell::Null | Cell::Absent => None,
        }
    }

    /// This cell, or `earlier` where this one is absent.
    pub fn or(self, earlier: Cell<'a>) -> Cell<'a> {
        if self == Cell::Absent { earlier } else { self }
    }
}

/// Iterates over its cells.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Row<'a>(pub &'a [u8]);

impl<'a> Iterator for Row<'a> {
    type Item = Cell<'a>;

    fn next(&mut self) -> Option<Cell<'a>> {
        let (length, rest) = self.0.split_first_chunk()?;
        let (cell, rest) = match i32::from_be_bytes(*length) {
            NULL => (Cell::Null, rest),
            ABSENT => (Cell::Absent, rest),
            length => {
                let (value, rest) = rest.split_at_checked(usize::try_from(length).ok()?)?;
                (Cell::Value(value), rest)
            }
        };
        self.0 = rest;
        Some(cell)
    }
}

impl<'a> Row<'a> {
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub fn is_complete(mut self) -> bool {
        !self.any(|cell| cell == Cell::Absent)
    }

    /// Whether the bytes are exactly `columns` cells.
    pub fn has_width(mut self, columns: usize) -> bool {
        self.by_ref().count() == columns && self.is_empty()
    }

    /// The cells at `columns`, which must ascend.
    pub fn pick(mut self, columns: &[usize]) -> impl Iterator<Item = Cell<'a>> {
        let mut next = 0;
        columns.iter().map(move |&column| {
            let cell = self.nth(column.saturating_sub(next));
            next = column + 1;
            cell.unwrap_or(Cell::Absent)
        })
    }

    /// This row with its absent cells taken from `earlier`.
    pub fn over(self, earlier: Row<'a>) -> Vec<u8> {
        encode(self.zip(earlier).map(|(cell, earlier)| cell.or(earlier)))
    }
}

pub fn encode<'a>(cells: impl IntoIterator<Item = Cell<'a>>) -> Vec<u8> {
    let mut out = Vec::new();
    cells.into_iter().for_each(|cell| cell.write(&mut out));
    out
}

#[cfg(test)]
mod tests {
    use super::Cell::*;
    use super::*;

    #[test]
    fn cells_come_back_as_written() {
        let cells = [Value(b"a"), Null, Absent, Value(b"")];
        let bytes = encode(cells);
        assert_eq!(Row(&bytes).collect::<Vec<_>>(), cells);
        assert_eq!(Row(&bytes).pick(&[1, 3, 9]).collect::<Vec<_>>(), [Null, Value(b""), Absent]);
        assert!(Row(&bytes).has_width(4));
        assert!(!Row(&bytes[..bytes.len() - 1]).has_width(3));
    }

    #[test]
    fn only_absent_cells_take_the_earlier_value() {
        let (later, earlier) = (encode([Absent, Null]), encode([Value(b"x"), Value(b"y")]));
        assert_eq!(Row(&later).over(Row(&earlier)), encode([Value(b"x"), Null]));
    }
}
