//! An ordinary connection: the control tables, locks, the catalog, and setting replication up.

use async_trait::async_trait;
use bytes::Bytes;
use qrep_common::definition::SourceTable;
use qrep_common::position::{Micros, Position};
use qrep_common::shape::{Layout, Shape, TableName};
use qrep_common::{Kind, Result};

use crate::definition::TableDefinition;
use crate::target::TargetTable;

#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    Null,
    Int(i64),
    Time(Micros),
    Text(String),
    Bytes(Bytes),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Value::Text(text.to_owned())
    }
}

impl From<&String> for Value {
    fn from(text: &String) -> Self {
        Value::Text(text.clone())
    }
}

impl From<u64> for Value {
    fn from(number: u64) -> Self {
        Value::Int(number as i64)
    }
}

impl From<u32> for Value {
    fn from(number: u32) -> Self {
        Value::Int(number.into())
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Value::Int(number)
    }
}

impl From<Bytes> for Value {
    fn from(bytes: Bytes) -> Self {
        Value::Bytes(bytes)
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Value::Null, Into::into)
    }
}

/// A result row, read from left to right. NULL reads as zero or empty, and bytes as the text that they hold.
pub struct Record(pub std::vec::IntoIter<Value>);

impl Record {
    fn unexpected<T>() -> Result<T> {
        Err(Kind::Damaged.because("a control table or the catalog has a column of an unexpected type"))
    }

    pub fn int<T: TryFrom<i64>>(&mut self) -> Result<T> {
        match self.0.next() {
            Some(Value::Int(number)) => T::try_from(number).or_else(|_| Self::unexpected()),
            Some(Value::Null) => T::try_from(0).or_else(|_| Self::unexpected()),
            Some(Value::Bytes(digits)) => {
                let number = str::from_utf8(&digits).ok().and_then(|digits| digits.parse::<i64>().ok());
                number.and_then(|number| T::try_from(number).ok()).map_or_else(Self::unexpected, Ok)
            }
            _ => Self::unexpected(),
        }
    }

    pub fn text(&mut self) -> Result<String> {
        match self.0.next() {
            Some(Value::Text(text)) => Ok(text),
            Some(Value::Bytes(bytes)) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
            Some(Value::Null) => Ok(String::new()),
            _ => Self::unexpected(),
        }
    }

    pub fn bytes(&mut self) -> Result<Bytes> {
        match self.0.next() {
            Some(Value::Bytes(bytes)) => Ok(bytes),
            _ => Self::unexpected(),
        }
    }
}

/// Portable SQL on the control tables, so that `control` is written once for every engine.
#[async_trait]
pub trait Sql: Send + Sync {
    /// Parameters are `$1`, `$2`, …, and `{asn}` stands for the control schema. `{unless present}` ends an insert
    /// that leaves an existing row of a queue alone.
    async fn query(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Record>>;
    /// Runs an insert of one row, and returns the number that the server drew for `column`.
    async fn insert_numbered(&self, sql: &str, parameters: &[Value], column: &str) -> Result<u64>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Capture,
    Apply,
}

/// Held by a session until it ends, within one control schema.
#[derive(Debug, Clone, Copy)]
pub enum Lock<'a> {
    Script,
    Capture,
    /// Taken by capture once the state in its control table is its own.
    CaptureReporting,
    Queue(&'a str),
    /// Taken by apply once the state of this receive queue is its own.
    QueueReporting(&'a str),
}

impl<'a> Lock<'a> {
    /// Its purpose, and the queue that it is for.
    pub(crate) fn label(self) -> (&'static str, &'a str) {
        match self {
            Lock::Script => ("script", ""),
            Lock::Capture => ("capture", ""),
            Lock::CaptureReporting => ("capture reporting", ""),
            Lock::Queue(queue) => ("queue", queue),
            Lock::QueueReporting(queue) => ("queue reporting", queue),
        }
    }
}

pub type SessionId = i64;

/// One part of a name in a script.
#[derive(Debug, Clone, Copy)]
pub struct Spelling<'a> {
    pub text: &'a str,
    pub exact: bool,
}

/// What subscribing to a source table involves.
#[derive(Debug, Clone)]
pub struct Examined {
    pub table: SourceTable,
    pub layout: Layout,
    /// Columns that the log leaves out, and that the target must therefore compute itself.
    pub computed: Vec<String>,
    /// What `publish` will do, with the lock that each step takes.
    pub steps: Vec<String>,
    /// The tables through which a cascade reaches this one. Apply follows it through their rows at the target.
    pub cascades_through: Vec<TableName>,
    /// For `create_table`.
    pub definition: TableDefinition,
}

#[derive(Debug, Clone, Default)]
pub struct LogHealth {
    /// How much log the source keeps because capture has not finished with it, if it keeps any for that.
    pub retained_bytes: Option<u64>,
    /// Each names a cause of lost changes, and what to do.
    pub faults: Vec<String>,
}

#[async_trait]
pub trait Session: Sql {
    fn id(&self) -> SessionId;
    /// Engines of one family share their types and their encodings.
    fn family(&self) -> &'static str;
    async fn now(&self) -> Result<Micros>;

    async fn try_lock(&self, lock: Lock<'_>) -> Result<bool>;
    async fn is_locked(&self, lock: Lock<'_>) -> Result<bool>;
    /// Ends every agent session of this queue, and returns once none of them can commit.
    async fn end_agents(&self, queue: &str) -> Result<()>;

    /// Every schema of this database that holds control tables.
    async fn control_schemas(&self) -> Result<Vec<(String, Side)>>;
    async fn has_control_tables(&self, side: Side) -> Result<bool>;
    /// Fails, with the remedy, unless the server's settings and this role's rights will do.
    async fn check_server(&self, side: Side) -> Result<()>;
    async fn create_control_tables(&self, side: Side) -> Result<()>;
    /// On the capture side this lets go of the log too.
    async fn drop_control_tables(&self, side: Side) -> Result<()>;
    /// Makes the server keep its log from now on, and returns that position with its bookmark.
    async fn retain_log(&self) -> Result<(Position, Bytes)>;
    async fn log_health(&self) -> Result<LogHealth>;

    /// The tables that a name may mean. Without a schema, the engine's default applies.
    async fn find_tables(&self, schema: Option<Spelling<'_>>, name: Spelling<'_>) -> Result<Vec<TableName>>;
    /// The name that a table created under this spelling would get.
    fn new_table_name(&self, schema: Option<Spelling<'_>>, name: Spelling<'_>) -> TableName;
    async fn has_rows(&self, table: &TableName) -> Result<bool>;
    /// With `trial`, finds out whether it would work and leaves nothing behind.
    async fn create_table(&self, name: &TableName, definition: &TableDefinition, trial: bool) -> Result<()>;

    async fn examine_source(&self, table: &TableName) -> Result<Examined>;
    /// Returns once the log holds, whole, every transaction on the table that is still to commit.
    async fn publish(&self, table: &SourceTable) -> Result<()>;
    /// Prepares partitions made since `publish`. Never waits for a lock.
    async fn tend_published(&self) -> Result<()>;

    /// What `prepare_target` will do that the user must know of, with the lock that each step takes.
    async fn target_steps(&self, table: &TableName) -> Result<Vec<String>>;
    /// Moves a target table's sequences past the rows that it holds, and keeps its triggers from replicated rows.
    async fn prepare_target(&self, table: &TableName) -> Result<()>;
    /// Some columns of a target table, as `Writer::select` gives them.
    async fn own_layout(&self, table: &TableName, columns: &[String]) -> Result<Layout>;
    /// Fails, with the remedy, unless the shape's rows can be written to its target. See `target::describe`.
    async fn describe_target(&self, shape: Shape) -> Result<TargetTable>;
}
