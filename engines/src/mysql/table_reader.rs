//! Reads a table's rows for a load, encoded as the log would send them.
//!
//! A snapshot cannot be asked which transactions it sees. But commits become visible in the order of the log, so once
//! one of ours has returned, everything logged before it began is visible. That is enough for a table with a key. For
//! one without, the snapshot must be exact, and is taken while a lock keeps its writers out.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use mysql_async::prelude::Queryable;
use qrep_common::cascade::Match;
use qrep_common::definition::{START_OVER, Signal, SourceTable};
use qrep_common::row::{Cell, Row};
use qrep_common::shape::Layout;
use qrep_common::{Kind, Result};
use tokio::sync::mpsc;

use super::catalog::Table;
use super::connection::{Address, Connection};
use super::types::Type;
use super::write::{Binding, Statement};
use super::{log, quoting};
use crate::control::capture;
use crate::source::{Selection, Snapshot, TableReader, TransactionId};
use crate::sql_text::joined;

const BATCH_BYTES: usize = 256 << 10;
/// MariaDB makes an XA transaction visible a moment after logging its commit, out of turn.
const XA_COMMIT_TIME: Duration = Duration::from_millis(100);

/// Sees the transactions that were logged up to here.
struct LoggedUpTo(TransactionId);

impl Snapshot for LoggedUpTo {
    fn sees(&self, transaction: TransactionId) -> bool {
        transaction <= self.0
    }
}

/// The table of the open snapshot.
struct Scan {
    table: Table,
    select: String,
    types: Vec<Type>,
    /// In the order of its index, each with its cell within an encoded key.
    key: Vec<(usize, Binding)>,
}

impl Scan {
    /// Its first parts equal those of `key`, and the one after them is `last` that.
    fn compare(&self, sql: &mut Statement, key: &Bytes, parts: usize, last: &str) -> Result<()> {
        sql.each(self.key[..parts].iter().enumerate(), " and ", |sql, (at, (cell, binding))| {
            let operator = if at + 1 == parts { last } else { "=" };
            binding.compare(sql, operator, Row(key).nth(*cell).unwrap_or(Cell::Null))
        })
    }

    /// A column that has been renamed since matches every row.
    fn matches(&self, sql: &mut Statement, wanted: &Match) -> Result<()> {
        sql.each(wanted.columns.iter().zip(Row(&wanted.values)), " and ", |sql, (name, cell)| {
            match self.table.attribute(name) {
                Some(attribute) => Binding::new(attribute.column().kind, attribute).compare(sql, "=", cell),
                None => {
                    sql.push("true");
                    Ok(())
                }
            }
        })
    }

    fn statement(&self, selection: &Selection) -> Result<Statement> {
        let mut sql = Statement::new(&self.select);
        match selection {
            Selection::All => {}
            Selection::Next { after, limit, only } => {
                sql.push(" where true");
                if let Some(key) = after {
                    sql.push(" and (")
                        .each(1..=self.key.len(), " or ", |sql, parts| self.compare(sql, key, parts, ">"))?;
                    sql.push(")");
                }
                if !only.is_empty() {
                    sql.push(" and (").each(only, " or ", |sql, wanted| self.matches(sql, wanted))?;
                    sql.push(")");
                }
                let order = joined(self.key.iter().map(|(_, binding)| binding.name.clone()), ", ");
                sql.push(&format!(" order by {order} limit {limit}"));
            }
            Selection::Keys(keys) => {
                sql.push(" where ").each(keys, " or ", |sql, key| self.compare(sql, key, self.key.len(), "="))?;
            }
        }
        Ok(sql)
    }
}

/// A query whose rows are being read.
struct Reading {
    batch: std::vec::IntoIter<Bytes>,
    batches: mpsc::Receiver<Vec<Bytes>>,
    ended: BoxFuture<'static, Result<()>>,
}

pub struct Reader {
    address: Arc<Address>,
    /// Opened by the first load.
    connection: Option<Arc<Connection>>,
    scan: Option<Scan>,
    reading: Option<Reading>,
}

/// A prepared statement's result row, whose columns are `Attribute::selected` of these types.
pub fn encode(types: &[Type], found: &mysql_async::Row) -> Bytes {
    let (mut row, mut value) = (Vec::new(), Vec::new());
    for (at, kind) in types.iter().enumerate() {
        value.clear();
        let is_value = found.as_ref(at).is_some_and(|found| kind.put_selected(found, &mut value));
        if is_value { Cell::Value(&value) } else { Cell::Null }.write(&mut row);
    }
    row.into()
}

impl Reader {
    pub fn new(address: Arc<Address>) -> Self {
        Self { address, connection: None, scan: None, reading: None }
    }

    async fn connection(&mut self) -> Result<Arc<Connection>> {
        match &self.connection {
            Some(open) => Ok(open.clone()),
            None => Ok(self.connection.insert(Arc::new(Connection::open(&self.address).await?)).clone()),
        }
    }
}

async fn take_snapshot(db: &Connection, table: &SourceTable) -> Result<LoggedUpTo> {
    let mut locker = None;
    if table.key.is_empty() {
        locker.insert(Connection::open(&db.address).await?).lock_table(&table.name, "read", db).await?;
    }
    let end = db.log_end().await?;
    capture::signal(db, &Signal::Heartbeat).await?;
    if db.facts.is_mariadb {
        tokio::time::timeout(XA_COMMIT_TIME, db.outwait_prepared()).await.unwrap_or(Ok(()))?;
    }
    db.run("set transaction isolation level repeatable read").await?;
    db.run("start transaction with consistent snapshot, read only").await?;
    if let Some(locker) = locker {
        locker.run("unlock tables").await?;
    }
    let file = log::file_number(end.file.as_bytes())
        .ok_or_else(|| db.refuse(format_args!("its log {} has no number", end.file)))?;
    Ok(LoggedUpTo(log::place(file, end.offset)))
}

#[async_trait]
impl TableReader for Reader {
    /// Every snapshot sees all that has been read from the log.
    async fn outwait_writers(&mut self, _: &SourceTable) -> Result<()> {
        Ok(())
    }

    async fn begin(&mut self, source: &SourceTable) -> Result<(Layout, Arc<dyn Snapshot>)> {
        self.end().await?;
        let db = self.connection().await?;
        let (snapshot, name) = (take_snapshot(&db, source).await?, quoting::table(&source.name));
        // This keeps any ALTER out, and fails if the table has been rebuilt since the snapshot.
        db.run(format!("select 1 from {name} limit 1")).await?;
        let table = db.table_named(&source.name).await?;
        let lost = || db.refuse(format_args!("table {} has lost a column of its key. {START_OVER}", source.name));
        let layout = table.layout(&source.key).ok_or_else(lost)?;
        let attributes: Vec<_> = layout.columns.iter().filter_map(|column| table.attribute(&column.name)).collect();
        let key = source.key.iter().filter_map(|name| {
            let cell = layout.key.iter().position(|&at| layout.columns[at].name == *name)?;
            let attribute = attributes.get(layout.key[cell])?;
            Some((cell, Binding::new(attribute.column().kind, attribute)))
        });
        self.scan = Some(Scan {
            select: format!("select {} from {name}", joined(attributes.iter().map(|found| found.selected()), ", ")),
            types: attributes.iter().map(|attribute| attribute.typed()).collect(),
            key: key.collect(),
            table,
        });
        Ok((layout, Arc::new(snapshot)))
    }

    async fn select(&mut self, selection: &Selection) -> Result<()> {
        let db = self.connection().await?;
        let scan = self.scan.as_ref().ok_or_else(|| Kind::Outdated.because("no snapshot is open"))?;
        let (sql, types, (sender, batches)) = (scan.statement(selection)?, scan.types.clone(), mpsc::channel(1));
        let started = db.start(move |driver| {
            async move {
                let statement = driver.prep(sql.text).await?;
                let mut result = driver.exec_iter(&statement, sql.parameters).await?;
                let (mut batch, mut size) = (Vec::new(), 0);
                while let Some(found) = result.next().await? {
                    let row = encode(&types, &found);
                    size += row.len();
                    batch.push(row);
                    if size >= BATCH_BYTES {
                        size = 0;
                        let _ = sender.send(std::mem::take(&mut batch)).await;
                    }
                }
                let _ = sender.send(batch).await;
                driver.close(statement).await
            }
            .boxed()
        });
        self.reading = Some(Reading { batch: Default::default(), batches, ended: started.await });
        Ok(())
    }

    async fn rows(&mut self, bytes: usize) -> Result<Vec<Bytes>> {
        let (mut rows, mut size) = (Vec::new(), 0);
        while size < bytes
            && let Some(reading) = &mut self.reading
        {
            if let Some(row) = reading.batch.next() {
                size += row.len() + size_of::<Bytes>();
                rows.push(row);
            } else if let Some(batch) = reading.batches.recv().await {
                reading.batch = batch.into_iter();
            } else if let Some(reading) = self.reading.take() {
                reading.ended.await?;
            }
        }
        Ok(rows)
    }

    async fn end(&mut self) -> Result<()> {
        // A result can only be read to its end, or its connection dropped.
        if self.reading.take().is_some() {
            self.connection = None;
        }
        match (self.scan.take(), &self.connection) {
            (Some(_), Some(db)) => db.run("rollback").await.map(drop),
            _ => Ok(()),
        }
    }
}
