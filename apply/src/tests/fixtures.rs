//! Tables and changes for the unit tests, written as text.

use std::sync::Arc;

use qrep_common::change::{Change, Op};
use qrep_common::row::{self, Cell, Row};
use qrep_common::shape::{Column, Layout, Shape};
use qrep_engines::target::{Equality, TargetTable, Unique};

/// Two columns, of which the first is the key. Letters are equal whatever their case, and `?` may equal any.
pub fn table(id: u64) -> TargetTable {
    let equality = Equality::by(|value| Some(value[0].to_ascii_lowercase().into()).filter(|_| value != b"?"));
    let layout = Layout { columns: vec![Column::default(); 2], key: vec![0], ..Layout::default() };
    TargetTable {
        id,
        shape: Shape { layout, ..Shape::default() },
        equality: vec![Some(equality); 2],
        uniques: Vec::new(),
        links: Vec::new(),
        folds: true,
        key_is_enforced: true,
        stored_columns: Vec::new(),
        onward: Vec::new(),
        detail: Arc::new(()),
    }
}

pub fn altered(mut table: TargetTable, alter: impl FnOnce(&mut TargetTable)) -> TargetTable {
    alter(&mut table);
    table
}

pub fn keyless(id: u64) -> TargetTable {
    altered(table(id), |table| table.shape.layout.key.clear())
}

pub fn with_unique_value(id: u64) -> TargetTable {
    let unique = Unique { id, columns: vec![1], nulls_clash: false, deferred: false };
    altered(table(id), |table| table.uniques.push(unique))
}

/// A character for each cell: `?` is absent and `-` is NULL.
fn parse_row(text: &str) -> Row<'static> {
    let cells = text.as_bytes().chunks(1).map(|value| match value {
        b"?" => Cell::Absent,
        b"-" => Cell::Null,
        value => Cell::Value(value),
    });
    Row(row::encode(cells).leak())
}

pub fn show_row(row: Row<'_>) -> String {
    let show = |cell| match cell {
        Cell::Absent => '?',
        Cell::Null => '-',
        Cell::Value(value) => char::from(value[0]),
    };
    row.map(show).collect()
}

/// `insert 1a`, `update 1b`, `update 1? 2b` with a before-image, `delete 2?` or `truncate`.
pub fn change(text: &str) -> Change<'static> {
    let (op, before, after) = match text.split(' ').collect::<Vec<_>>()[..] {
        ["insert", after] => (Op::Insert, "", after),
        ["update", after] => (Op::Update, "", after),
        ["update", before, after] => (Op::Update, before, after),
        ["delete", before] => (Op::Delete, before, ""),
        ["truncate"] => (Op::Truncate, "", ""),
        _ => panic!("{text:?} is not a change"),
    };
    Change { op, shape: 0, scope: 0, before: parse_row(before), after: parse_row(after) }
}
