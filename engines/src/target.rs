//! Writing to a target, in sets of rows.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use qrep_common::Result;
use qrep_common::change::Op;
use qrep_common::position::{Commit, MessageId};
use qrep_common::row::Row;
use qrep_common::shape::{Link, Shape};
use qrep_common::wire::{Done, Message, StreamId};

/// Gives values that the target holds equal the same hash.
pub type EqualityHash = fn(&[u8]) -> u64;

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
    pub equality: Vec<Option<EqualityHash>>,
    pub uniques: Vec<Unique>,
    /// The target's foreign keys, and the source's.
    pub links: Vec<Link>,
    /// False if something at the target, such as a trigger, must see every change.
    pub folds: bool,
    /// Whether inserting a key that exists fails.
    pub key_is_enforced: bool,
    /// The target's columns that it does not compute itself.
    pub stored_columns: Vec<String>,
    /// The engine's own notes.
    pub detail: Arc<dyn Any + Send + Sync>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Edit<'a> {
    /// Holds the key of the row to change, or the whole row of a keyless table. Empty for an insert.
    pub old: Row<'a>,
    /// Empty for a delete. Absent cells keep their values.
    pub new: Row<'a>,
}

/// One operation on a set of rows. No row is named twice, except in a keyless table, which is never updated.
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
    /// Runs the steps in order, and returns for each the edits that found no row.
    async fn write(&mut self, steps: &[Step<'_>]) -> Result<Vec<Vec<usize>>>;
    /// Removes the rows that would make an insert or update fail on its key or a unique value.
    async fn evict(&mut self, step: &Step<'_>) -> Result<Vec<Evicted>>;
    /// Removes the rows that clash, on a deferred unique value, with rows that this transaction wrote.
    /// `written` narrows the search.
    async fn settle(&mut self, table: &TargetTable, written: Option<&[Edit<'_>]>) -> Result<Vec<Evicted>>;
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
