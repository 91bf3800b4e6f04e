//! The rows and constraints of both simulated databases. None of it uses the code under test.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Table {
    Plain,
    /// No two rows have the same tag.
    Unique,
    Parent,
    /// Its tag is a parent's key.
    Child,
    Keyless,
    /// A trigger at the target must see every change.
    Audited,
}

impl Table {
    pub const ALL: [Table; 6] =
        [Table::Plain, Table::Unique, Table::Parent, Table::Child, Table::Keyless, Table::Audited];

    pub fn name(self) -> String {
        format!("{self:?}")
    }

    pub fn named(name: &str) -> Self {
        Self::ALL.into_iter().find(|table| table.name() == name).expect("a known table")
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct PerTable<T>([T; Table::ALL.len()]);

impl<T> PerTable<T> {
    pub fn from_fn(value: impl FnMut(Table) -> T) -> Self {
        Self(Table::ALL.map(value))
    }
}

impl<T> Index<Table> for PerTable<T> {
    type Output = T;

    fn index(&self, table: Table) -> &T {
        &self.0[table as usize]
    }
}

impl<T> IndexMut<Table> for PerTable<T> {
    fn index_mut(&mut self, table: Table) -> &mut T {
        &mut self.0[table as usize]
    }
}

/// A large value that the source never had.
pub const STALE: u32 = u32::MAX;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Row {
    pub key: u32,
    pub tag: Option<u32>,
    /// New with every write to a keyed table, so that no state of a row can pass for another.
    pub version: u32,
    /// The log leaves it out of an update that keeps it.
    pub large: u32,
}

impl Row {
    pub fn shares_unique_value(&self, table: Table, other: &Row) -> bool {
        table == Table::Unique && self.tag.is_some() && self.tag == other.tag
    }

    pub fn clashes(&self, table: Table, other: &Row) -> bool {
        table != Table::Keyless && self.key == other.key || self.shares_unique_value(table, other)
    }
}

/// With neither row, it is a truncate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Change {
    pub table: Table,
    pub before: Option<Row>,
    pub after: Option<Row>,
}

impl Change {
    pub fn truncate(table: Table) -> Self {
        Self { table, before: None, after: None }
    }

    pub fn is_truncate(&self) -> bool {
        self.before.is_none() && self.after.is_none()
    }

    fn alters<T: PartialEq>(&self, column: impl Fn(Row) -> T) -> bool {
        self.before.map(&column) != self.after.map(&column)
    }
}

/// Each table's rows, sorted.
pub type Tables = PerTable<Vec<Row>>;

impl Tables {
    pub fn apply(&mut self, change: &Change) {
        let rows = &mut self[change.table];
        if change.is_truncate() {
            rows.clear();
        }
        if let Some(before) = change.before {
            rows.remove(rows.binary_search(&before).unwrap_or_else(|_| panic!("{change:?} finds no row in {rows:?}")));
        }
        if let Some(after) = change.after {
            rows.insert(rows.partition_point(|row| *row < after), after);
        }
    }

    pub fn with<'a>(&self, changes: impl IntoIterator<Item = &'a Change>) -> Self {
        let mut tables = self.clone();
        changes.into_iter().for_each(|change| tables.apply(change));
        tables
    }

    /// The rows, other than the one that it changes, that `change` would clash with.
    pub fn in_the_way(&self, change: Change) -> impl Iterator<Item = Row> {
        self[change.table].iter().copied().filter(move |row| {
            Some(*row) != change.before && change.after.is_some_and(|after| after.clashes(change.table, row))
        })
    }

    pub fn orphan(&self) -> Option<&Row> {
        let is_missing = |key| self[Table::Parent].binary_search_by_key(&key, |parent| parent.key).is_err();
        self[Table::Child].iter().find(|child| child.tag.is_some_and(is_missing))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Table(Table),
    Key(Table, u32),
    KeylessRow(Row),
    UniqueValue(u32),
    ParentKey(u32),
}

/// What changes lock, and whether exclusively. Two sets clash exactly when the order of their changes matters.
#[derive(Debug, Default)]
pub struct Locks(BTreeMap<Resource, bool>);

impl Locks {
    pub fn of<'a>(changes: impl IntoIterator<Item = &'a Change>) -> Self {
        let mut locks = Self::default();
        changes.into_iter().for_each(|change| locks.add(change));
        locks
    }

    pub fn add(&mut self, change: &Change) {
        let mut take = |resource, is_exclusive| *self.0.entry(resource).or_default() |= is_exclusive;
        take(Resource::Table(change.table), change.is_truncate());
        for row in change.before.into_iter().chain(change.after) {
            match change.table {
                Table::Keyless => take(Resource::KeylessRow(row), Some(row) == change.before),
                table => take(Resource::Key(table, row.key), true),
            }
            match (change.table, row.tag) {
                (Table::Unique, Some(tag)) if change.alters(|row| row.tag) => take(Resource::UniqueValue(tag), true),
                (Table::Child, Some(tag)) => take(Resource::ParentKey(tag), false),
                (Table::Parent, _) if change.alters(|row| row.key) => take(Resource::ParentKey(row.key), true),
                _ => {}
            }
        }
    }

    pub fn clashes<'a>(&'a self, other: &'a Locks) -> impl Iterator<Item = Resource> + 'a {
        let clashing =
            self.0.iter().filter(|(resource, ours)| other.0.get(resource).is_some_and(|theirs| *ours | theirs));
        clashing.map(|(resource, _)| *resource)
    }
}
