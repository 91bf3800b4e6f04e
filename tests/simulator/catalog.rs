//! The simulated tables as an engine describes and encodes them.

use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use bytes::Bytes;
use qrep_common::definition::{QueueMap, SourceTable, Subscription};
use qrep_common::row::{self, Cell};
use qrep_common::shape::{Column, Layout, Link, Shape, TableName};
use qrep_engines::source::Relation;
use qrep_engines::target::{Equality, TargetTable, Unique};

use crate::settings::Settings;
use crate::tables::{Row, Table};

/// Sorted, as in a layout. The key is not first, so that a row cannot pass for its key.
const COLUMNS: [&str; 4] = ["blob", "key", "tag", "version"];
pub const LARGE: usize = 0;
pub const KEY: usize = 1;
const TAG: usize = 2;
const QUEUE: &str = "queue";

pub fn queue_map(settings: &Settings) -> QueueMap {
    QueueMap {
        name: QUEUE.into(),
        send_queue: QUEUE.into(),
        receive_queue: QUEUE.into(),
        heartbeat_seconds: 1,
        max_message_bytes: settings.message_bytes,
        is_portable: false,
    }
}

pub fn subscription(settings: &Settings, table: Table) -> Subscription {
    let name = TableName { schema: "public".into(), name: table.name() };
    let key = layout(table).key.iter().map(|&at| COLUMNS[at].into()).collect();
    let source = SourceTable { id: table as u64, name: name.clone(), key };
    Subscription { name: table.name(), queue_map: QUEUE.into(), source, target: name, load: settings.loads[table] }
}

pub fn layout(table: Table) -> Layout {
    let links = match table {
        Table::Parent => vec![Link { id: 1, is_parent: true, columns: vec![KEY] }],
        Table::Child => vec![Link { id: 1, is_parent: false, columns: vec![TAG] }],
        _ => Vec::new(),
    };
    let columns = COLUMNS.iter().map(|&name| Column { name: name.into(), ..Column::default() }).collect();
    Layout { columns, key: if table == Table::Keyless { Vec::new() } else { vec![KEY] }, links, ..Layout::default() }
}

pub fn relation(settings: &Settings, table: Table) -> Arc<Relation> {
    let mut layout = layout(table);
    if settings.has_whole_images[table] {
        layout.key.clear();
    }
    Arc::new(Relation { serial: table as u64, tables: vec![table as u64], partition: None, layout, onward: Vec::new() })
}

fn hash(value: &[u8]) -> Option<u64> {
    let mut hasher = DefaultHasher::new();
    hasher.write(value);
    Some(hasher.finish())
}

pub fn describe(settings: &Settings, shape: Shape) -> TargetTable {
    let table = Table::named(&shape.target.name);
    // A truncate's shape has no columns.
    let sent = |columns: &[usize]| columns.iter().copied().filter(|&at| at < shape.layout.columns.len()).collect();
    let unique = Unique { id: 1, columns: sent(&[TAG]), nulls_clash: false, deferred: false };
    let equality = |at| (at != TAG || settings.tags_compare).then_some(Equality::by(hash));
    TargetTable {
        id: table as u64,
        equality: (0..shape.layout.columns.len()).map(equality).collect(),
        uniques: if table == Table::Unique { vec![unique] } else { Vec::new() },
        links: layout(table).links.into_iter().map(|link| Link { columns: sent(&link.columns), ..link }).collect(),
        folds: table != Table::Audited,
        key_is_enforced: settings.key_is_enforced(table),
        stored_columns: COLUMNS.map(String::from).into(),
        onward: Vec::new(),
        detail: Arc::new(()),
        shape,
    }
}

/// Columns for which `is_present` is false are absent.
pub fn encode(row: Row, is_present: impl Fn(usize) -> bool) -> Bytes {
    let values = [Some(row.large), Some(row.key), row.tag, Some(row.version)].map(|value| value.map(u32::to_be_bytes));
    let cells = values.iter().enumerate().map(|(at, value)| match value {
        _ if !is_present(at) => Cell::Absent,
        Some(bytes) => Cell::Value(bytes),
        None => Cell::Null,
    });
    row::encode(cells).into()
}

pub fn number(cell: Option<Cell<'_>>) -> Option<u32> {
    match cell.expect("the row has this column") {
        Cell::Value(bytes) => Some(u32::from_be_bytes(bytes.try_into().expect("a value is four bytes"))),
        Cell::Null => None,
        Cell::Absent => panic!("a value that is needed is absent"),
    }
}

/// Absent cells are taken from `earlier`.
pub fn decode(cells: row::Row<'_>, earlier: Option<Row>) -> Row {
    let earlier = earlier.map(|row| encode(row, |_| true)).unwrap_or_default();
    let mut earlier = row::Row(&earlier);
    let mut cells = cells.map(|cell| cell.or(earlier.next().unwrap_or(Cell::Absent)));
    let [large, key, tag, version] = COLUMNS.map(|_| number(cells.next()));
    let required = |value: Option<u32>| value.expect("only a tag is ever null");
    Row { key: required(key), tag, version: required(version), large: required(large) }
}
