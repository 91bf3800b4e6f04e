//! What a transaction touches, as hashes. Two transactions must keep their order if their accesses to a hash clash.
//!
//! Invariant: every pair that shares a row, a unique value, or a parent and its child, clashes somewhere. A false
//! clash costs only time, so wherever a value is unknown (the log leaves out before-values beyond the key) or cannot
//! be compared here, the access widens to the whole index or foreign key.

use qrep_common::change::{Change, Op};
use qrep_common::row::{Cell, Row};
use qrep_common::shape::Link;
use qrep_engines::target::{TargetTable, Unique};

/// Accesses clash when, together, they have both bits. So `LEFT`s commute with each other, and so do `RIGHT`s.
pub type Mode = u8;
const LEFT: Mode = 1;
const RIGHT: Mode = 2;
pub const ALONE: Mode = LEFT | RIGHT;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Access {
    pub key: u64,
    pub mode: Mode,
}

/// Keeps the hashes of different kinds of things apart.
#[derive(Clone, Copy)]
enum Space {
    Table = 1,
    Row,
    UniqueValue,
    AnyUniqueValue,
    Parent,
    UnknownChild,
    UnknownParent,
}

fn mix(hash: u64, next: u64) -> u64 {
    let product = u128::from(hash ^ 0x9e37_79b9_7f4a_7c15) * u128::from(next ^ 0xd1b5_4a32_d192_ed03);
    product as u64 ^ (product >> 64) as u64
}

fn place(space: Space, id: u64) -> u64 {
    mix(space as u64, id)
}

/// The values of some columns in one image of a row.
enum Values {
    Known(u64),
    HasNull(u64),
    Unknown,
}

/// Columns that cannot be compared here add nothing to the hash.
fn values(table: &TargetTable, row: Row<'_>, columns: impl IntoIterator<Item = usize>, mut hash: u64) -> Values {
    let (mut rest, mut next, mut has_null) = (row, 0, false);
    for at in columns {
        if at < next {
            (rest, next) = (row, 0);
        }
        match (rest.nth(at - next).unwrap_or(Cell::Absent), table.equality[at]) {
            (Cell::Absent, _) => return Values::Unknown,
            (Cell::Null, _) => has_null = true,
            (Cell::Value(value), Some(equality)) => match equality.of(value) {
                Some(next) => hash = mix(hash, next),
                None => return Values::Unknown,
            },
            (Cell::Value(_), None) => {}
        }
        next = at + 1;
    }
    if has_null { Values::HasNull(hash) } else { Values::Known(hash) }
}

#[derive(Default)]
pub struct Footprint {
    accesses: Vec<Access>,
    /// Accesses to whole tables, indexes and foreign keys, which most changes of a transaction repeat.
    broad: Vec<Access>,
}

impl Footprint {
    fn touch(&mut self, key: u64, mode: Mode) {
        if self.accesses.last() != Some(&Access { key, mode }) {
            self.accesses.push(Access { key, mode });
        }
    }

    fn touch_all(&mut self, space: Space, id: u64, mode: Mode) {
        let key = place(space, id);
        match self.broad.iter_mut().rev().take(32).find(|access| access.key == key) {
            Some(access) => access.mode |= mode,
            None => self.broad.push(Access { key, mode }),
        }
    }

    /// The transaction may do anything to the table, and to those that its cascade reaches.
    pub fn add_table(&mut self, table: &TargetTable) {
        table.onward.iter().for_each(|hop| self.add_table(&hop.child));
        self.touch_all(Space::Table, table.id, ALONE);
        // Every access of the other end includes this hash.
        for link in &table.links {
            self.touch_all(if link.is_parent { Space::UnknownParent } else { Space::UnknownChild }, link.id, ALONE);
        }
    }

    pub fn add(&mut self, table: &TargetTable, change: &Change<'_>) {
        let images = match change.op {
            Op::Insert => [None, Some(change.after)],
            Op::Update => [Some(change.before), Some(change.after)],
            Op::Delete => [Some(change.before), None],
            Op::Truncate | Op::Cascade => return self.add_table(table),
        };
        self.touch_all(Space::Table, table.id, if table.folds { LEFT } else { ALONE });
        let layout = &table.shape.layout;
        for image in images.into_iter().flatten() {
            // An update without a before-image kept its key, and may have changed anything else.
            let known = |columns: &[usize]| match image.is_empty() && columns.iter().all(|at| layout.key.contains(at)) {
                true => change.after,
                false => image,
            };
            if !image.is_empty() {
                self.add_row(table, image);
            }
            table.uniques.iter().for_each(|unique| self.add_unique(table, unique, known(&unique.columns)));
            table.links.iter().for_each(|link| self.add_link(table, link, known(&link.columns)));
        }
    }

    fn add_row(&mut self, table: &TargetTable, row: Row<'_>) {
        let (layout, start) = (&table.shape.layout, place(Space::Row, table.id));
        let found = match layout.key.is_empty() {
            true => values(table, row, 0..layout.columns.len(), start),
            false => values(table, row, layout.key.iter().copied(), start),
        };
        match found {
            Values::Known(key) | Values::HasNull(key) => self.touch(key, ALONE),
            Values::Unknown => self.touch_all(Space::Table, table.id, ALONE),
        }
    }

    fn add_unique(&mut self, table: &TargetTable, unique: &Unique, row: Row<'_>) {
        match values(table, row, unique.columns.iter().copied(), place(Space::UniqueValue, unique.id)) {
            Values::HasNull(_) if !unique.nulls_clash => {}
            Values::Known(key) | Values::HasNull(key) => {
                self.touch(key, ALONE);
                self.touch_all(Space::AnyUniqueValue, unique.id, LEFT);
            }
            Values::Unknown => self.touch_all(Space::AnyUniqueValue, unique.id, ALONE),
        }
    }

    /// Children share their parent's key, which the parent holds alone. On the two "unknown" hashes, children take
    /// one side and parents the other.
    fn add_link(&mut self, table: &TargetTable, link: &Link, row: Row<'_>) {
        let is_comparable = !link.columns.is_empty() && link.columns.iter().all(|&at| table.equality[at].is_some());
        let found = match is_comparable {
            true => values(table, row, link.columns.iter().copied(), place(Space::Parent, link.id)),
            false => Values::Unknown,
        };
        match (found, link.is_parent) {
            (Values::HasNull(_), _) => {}
            (Values::Known(key), false) => {
                self.touch(key, LEFT);
                self.touch_all(Space::UnknownParent, link.id, LEFT);
            }
            (Values::Unknown, false) => {
                self.touch_all(Space::UnknownChild, link.id, LEFT);
                self.touch_all(Space::UnknownParent, link.id, LEFT);
            }
            (found, true) => {
                match found {
                    Values::Known(key) => self.touch(key, ALONE),
                    _ => self.touch_all(Space::UnknownParent, link.id, RIGHT),
                }

                self.touch_all(Space::UnknownChild, link.id, RIGHT);
            }
        }
    }

    /// Moves the accesses to the end of `out`, and returns how many there were.
    pub fn drain_into(&mut self, out: &mut impl Extend<Access>) -> usize {
        let count = self.accesses.len() + self.broad.len();
        out.extend(self.accesses.drain(..).chain(self.broad.drain(..)));
        count
    }
}
