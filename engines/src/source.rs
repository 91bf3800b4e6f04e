//! Reading a source: its log, and its tables for a load.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use qrep_common::Result;
use qrep_common::cascade::{Match, Reference};
use qrep_common::change::{Op, Scope};
use qrep_common::definition::{Signal, SourceTable, TableId};
use qrep_common::position::{Commit, Position};
use qrep_common::shape::Layout;
use tokio::sync::mpsc;

/// Names a transaction while it is open, or to a snapshot.
pub type TransactionId = u64;

/// A table, or one partition of it, as the log describes it.
#[derive(Debug, PartialEq)]
pub struct Relation {
    /// Unique within one reading of the log; a relation that is described again gets another.
    pub serial: u64,
    /// The published tables that its rows belong to: itself, or those of which it is a partition.
    pub tables: Vec<TableId>,
    /// Its own name, if it is a partition of one of them.
    pub partition: Option<String>,
    /// Its key is empty where before-images are whole, and the subscription's key then applies.
    pub layout: Layout,
    /// For the relation of a cascade: the foreign keys that it may go on through.
    pub onward: Vec<Reference<TableId>>,
}

#[derive(Debug, Clone)]
pub struct RowChange {
    pub relation: Arc<Relation>,
    pub op: Op,
    pub scope: Scope,
    pub before: Bytes,
    pub after: Bytes,
}

/// The events of large transactions come before it is known whether they commit, and interleave with others.
#[derive(Debug, Clone)]
pub enum Event {
    Change(TransactionId, RowChange),
    /// Removes the rows of `table` that `part` describes, or all if it is empty.
    Truncate {
        transaction: TransactionId,
        scope: Scope,
        table: TableId,
        part: Bytes,
    },
    Signal {
        transaction: TransactionId,
        scope: Scope,
        id: u64,
        signal: Box<Signal>,
    },
    Commit {
        transaction: TransactionId,
        /// What a snapshot knows it as.
        seen_as: TransactionId,
        commit: Commit,
        undone: Vec<Scope>,
    },
    Abort(TransactionId),
    /// Every commit up to here has been reported.
    Reached(Position),
    /// With this, the log can be read again from any position reported so far or later.
    Bookmark(Bytes),
    /// The open transactions were read under definitions that no longer hold.
    ReadAgain,
}

/// Dropping it ends the reading.
pub struct Log {
    pub events: mpsc::Receiver<Result<Vec<Event>>>,
    /// Tells the source that nothing up to a position will be read again.
    pub release: Arc<dyn Fn(Position) + Send + Sync>,
}

pub trait Snapshot: Send + Sync {
    /// For a table with a key, it may also say no of a transaction that committed just before it was taken.
    fn sees(&self, transaction: TransactionId) -> bool;
}

/// Keys are rows of the key's cells alone, in the layout's order.
#[derive(Debug, Clone, PartialEq)]
pub enum Selection {
    All,
    /// The next rows in the order of the key's index.
    Next {
        after: Option<Bytes>,
        limit: usize,
        /// If there are any, the rows must match one of them. Only a log that has cascades gives rise to these.
        only: Vec<Match>,
    },
    Keys(Vec<Bytes>),
}

#[async_trait]
pub trait TableReader: Send {
    /// Returns once every transaction that has written the table so far is visible or gone.
    async fn outwait_writers(&mut self, table: &SourceTable) -> Result<()>;
    /// Takes a snapshot of the table, ending any earlier one.
    async fn begin(&mut self, table: &SourceTable) -> Result<(Layout, Arc<dyn Snapshot>)>;
    async fn select(&mut self, selection: &Selection) -> Result<()>;
    /// The next selected rows, stopping at the first that passes `bytes`. Empty at the end.
    async fn rows(&mut self, bytes: usize) -> Result<Vec<Bytes>>;
    async fn end(&mut self) -> Result<()>;
}
