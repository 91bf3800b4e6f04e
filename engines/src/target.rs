//! Writing to a target, in sets of rows.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use qrep_common::cascade::{Onward, Reference};
use qrep_common::change::Op;
use qrep_common::position::{Commit, MessageId};
use qrep_common::row::Row;
use qrep_common::shape::{Column, Layout, Link, Shape, TableName};
use qrep_common::wire::{Done, Message, StreamId};
use qrep_common::{Kind, Result};

use crate::session::Session;

/// Gives values that the target holds equal the same hash.
#[derive(Debug, Clone, Copy)]
pub struct Equality {
    /// `None` for a value of which only the database can tell what it equals.
    pub hash: fn(&[u8]) -> Option<u64>,
    /// An index may see only this many bytes.
    pub prefix: usize,
}

impl Equality {
    pub fn by(hash: fn(&[u8]) -> Option<u64>) -> Self {
        Self { hash, prefix: usize::MAX }
    }

    pub fn of(self, value: &[u8]) -> Option<u64> {
        (self.hash)(&value[..value.len().min(self.prefix)])
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Unique {
    pub id: u64,
    /// Those of its columns that arrive from the source. Expressions are left out.
    pub columns: Vec<usize>,
    pub nulls_clash: bool,
    /// Checked only by `Writer::settle`.
    pub deferred: bool,
}

/// A target table as seen through one shape. Columns are numbered as in the shape.
pub struct TargetTable {
    /// The same for every shape that writes this table.
    pub id: u64,
    pub shape: Shape,
    /// `None` where only the database can tell whether two values are equal.
    pub equality: Vec<Option<Equality>>,
    pub uniques: Vec<Unique>,
    /// The target's foreign keys, and the source's.
    pub links: Vec<Link>,
    /// False if something at the target, such as a trigger, must see every change.
    pub folds: bool,
    /// Whether inserting a key that exists fails.
    pub key_is_enforced: bool,
    /// The target's columns that it does not compute itself.
    pub stored_columns: Vec<String>,
    /// Where a cascade goes on from here.
    pub onward: Vec<Hop>,
    /// The engine's own notes.
    pub detail: Arc<dyn Any + Send + Sync>,
}

/// Where the named columns are, if all are there.
pub(crate) fn positions(columns: &[Column], names: &[String]) -> Option<Vec<usize>> {
    names.iter().map(|name| columns.iter().position(|column| column.name == *name)).collect()
}

/// Gives a layout's columns the target's spelling, where only letter case tells the two apart.
pub(crate) fn respell<'a>(layout: &mut Layout, names: impl Iterator<Item = &'a String> + Clone) {
    let sent: Vec<String> = layout.columns.iter().map(|column| column.name.clone()).collect();
    for column in layout.columns.iter_mut().filter(|column| !names.clone().any(|name| *name == column.name)) {
        let wanted = column.name.to_lowercase();
        let is_only = sent.iter().filter(|name| name.to_lowercase() == wanted).count() == 1;
        if let [only] = names.clone().filter(|name| is_only && name.to_lowercase() == wanted).collect::<Vec<_>>()[..] {
            column.name.clone_from(only);
        }
    }
}

/// The layout of those of a table's columns that the source calls `names`.
pub(crate) fn pick_columns(family: &str, table: &TableName, own: &[Column], names: &[String]) -> Result<Layout> {
    let columns = names.iter().map(|name| Column { name: name.clone(), ..Column::default() }).collect();
    let mut layout = Layout { family: family.into(), columns, ..Layout::default() };
    respell(&mut layout, own.iter().map(|column| &column.name));
    for column in &mut layout.columns {
        let lacking =
            || Kind::Refused.because(format_args!("target table {table} has no column {}. Add it", column.name));
        *column = own.iter().find(|own| own.name == column.name).ok_or_else(lacking)?.clone();
    }
    Ok(layout)
}

/// One foreign key of the source's, between two of the target's tables.
pub struct Hop {
    /// The parent's columns are spelled as at the target.
    pub reference: Reference<TableName>,
    /// The child's columns, with the types of the parent's.
    pub child: TargetTable,
}

/// Describes a shape's target, and every table that its cascade can reach.
pub async fn describe(db: &dyn Session, shape: Shape) -> Result<TargetTable> {
    let mut onward = Vec::new();
    let Onward { references, loading } = shape.onward.clone().unwrap_or_default();
    for reference in &references {
        let mut layout = db.own_layout(&reference.parent, &reference.parent_columns).await?;
        let mut parent_columns = Vec::new();
        for (at, (column, name)) in layout.columns.iter_mut().zip(&reference.child_columns).enumerate() {
            parent_columns.push(std::mem::replace(&mut column.name, name.clone()));
            // The source's collation decides which rows are children, and not the parent's at the target.
            column.kind.portable.likeness = reference.likeness.get(at).copied().unwrap_or_default();
        }
        let (target, loading) = (reference.child.clone(), loading.contains(&reference.child));
        let child = db
            .describe_target(Shape { target, layout, loading, onward: Some(Onward::default()), ..shape.clone() })
            .await?;
        onward.push(Hop { reference: Reference { parent_columns, ..reference.clone() }, child });
    }
    Ok(TargetTable { onward, ..db.describe_target(shape).await? })
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Edit<'a> {
    /// Holds the key of the row to change, or the whole row of a keyless table. Empty for an insert.
    pub old: Row<'a>,
    /// Empty for a delete. Absent cells keep their values.
    pub new: Row<'a>,
}

/// One operation on a set of rows. No row is named twice, except in a keyless table, which is never updated.
/// A cascade does not go on to other tables here, and either all its edits have new values or none has.
pub struct Step<'a> {
    pub table: &'a TargetTable,
    pub op: Op,
    pub edits: Vec<Edit<'a>>,
}

/// A row that was removed because it was in the way of another.
#[derive(Debug, Clone, PartialEq)]
pub struct Evicted {
    /// The edit that it gave way to, if known.
    pub edit: Option<usize>,
    pub json: String,
    /// It held the same values as that edit.
    pub identical: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// A row at the target had the same key or unique value.
    Duplicate,
    NotFound,
    /// The change could not be applied, and stopped its queue.
    Error,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Exception {
    pub subscription: String,
    pub commit: Commit,
    pub reason: Reason,
    pub op: Op,
    pub source_row: Option<String>,
    pub target_row: Option<String>,
    pub error: Option<String>,
}

/// One agent's connection. An error of kind `Mismatch` means that a unique value is taken; after any error, roll back.
#[async_trait]
pub trait Writer: Send {
    /// Starts a transaction whose first write is its done record.
    fn begin(&mut self, done: &Done);
    /// Fills in the done record of a transaction that began with an empty one.
    async fn amend(&mut self, done: &Done) -> Result<()>;
    /// Runs the steps in order, and returns for each the edits that found no row. For a step of several
    /// edits it may fail as `Mismatch` instead or, while the table is loading, insert the rows that updates lack.
    async fn write(&mut self, steps: &[Step<'_>]) -> Result<Vec<Vec<usize>>>;
    /// Removes the rows that would make an insert or update fail on its key or a unique value.
    async fn evict(&mut self, step: &Step<'_>) -> Result<Vec<Evicted>>;
    /// Removes the rows that clash, on a deferred unique value, with rows that this transaction wrote.
    /// `written` narrows the search.
    async fn settle(&mut self, table: &TargetTable, written: Option<&[Edit<'_>]>) -> Result<Vec<Evicted>>;
    /// The distinct values of `columns` in the rows that a cascade's step would change.
    async fn select(&mut self, step: &Step<'_>, columns: &[String]) -> Result<Vec<Bytes>>;
    /// Deletes the children that have no parent, and says whether there were any.
    async fn remove_orphans(&mut self, hop: &Hop) -> Result<bool>;
    /// Outside a transaction, it is stored at once.
    async fn record(&mut self, exception: &Exception) -> Result<()>;
    /// Starts a part of the transaction that `undo_part` can take back, and keeps the part before.
    async fn begin_part(&mut self) -> Result<()>;
    async fn undo_part(&mut self) -> Result<()>;
    /// Need not be durable until a later durable commit on the same server.
    async fn commit(&mut self) -> Result<()>;
    async fn rollback(&mut self) -> Result<()>;

    /// The cells of `row` at `columns` that are not absent, as a JSON object.
    async fn render(&mut self, table: &TargetTable, row: Row<'_>, columns: &[usize]) -> Result<String>;
    /// Outside a transaction: the column whose value the target cannot hold, if any. Fails as `Outdated` if the
    /// table has been altered since it was described.
    async fn diagnose(&mut self, table: &TargetTable, row: Row<'_>) -> Result<Option<usize>>;

    /// The next spilled parts of a stream, at most `limit` of them.
    async fn parts(&mut self, stream: StreamId, after: MessageId, limit: u32) -> Result<Vec<Message>>;
}
