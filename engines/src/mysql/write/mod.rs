//! An agent's connection to the target.
//!
//! Invariant: nothing commits that was written under a stale description, or that fired a trigger. After its first
//! write to a table, which locks out any `ALTER`, each transaction compares the table with its description.

mod binding;
mod cascade;
mod describe;
mod evict;
mod json_numbers;
mod keyless;
mod rows;
mod statement;

use async_trait::async_trait;
use bytes::Bytes;
use hashbrown::HashSet;
use qrep_common::change::Op;
use qrep_common::position::MessageId;
use qrep_common::row::{Cell, Row};
use qrep_common::wire::{Done, Message, StreamId};
use qrep_common::{Kind, Result};

pub use binding::Binding;
pub use describe::describe;
pub use statement::Statement;

use super::connection::Connection;
use super::quoting::identifier;
use super::triggers::MARK_AS_AGENT;
use crate::control::{progress, receive};
use crate::portable;
use crate::session::{SessionId, Sql, Value};
use crate::target::{Edit, Evicted, Exception, Hop, Step, TargetTable, Writer};

pub struct Agent {
    db: Connection,
    queue: String,
    /// The done record of a transaction that has not been sent yet.
    unopened: Option<[Value; 3]>,
    /// The tables and fingerprints that this transaction has checked.
    checked: HashSet<(u64, u64)>,
}

impl Agent {
    pub async fn new(db: Connection, queue: &str, owner: SessionId) -> Result<Self> {
        // The source has checked its foreign keys, and what they cascade to comes from there.
        db.run(format!("set foreign_key_checks = 0, unique_checks = 1, {MARK_AS_AGENT}")).await?;
        if db.facts.is_mariadb {
            // The text of each statement would double the size of the target's log. Not every user may turn that off.
            let _ = db.run("set binlog_annotate_row_events = 0").await;
        }
        db.enlist_agent(queue, owner).await?;
        Ok(Self { db, queue: queue.to_owned(), unopened: None, checked: HashSet::new() })
    }

    /// Sends the start of the transaction, if that is still due.
    async fn open(&mut self) -> Result<()> {
        if let Some(done) = self.unopened.take() {
            self.db.run("begin").await?;
            self.db.query(progress::INSERT_DONE, &done).await?;
        }
        Ok(())
    }

    async fn check(&self, table: &TargetTable) -> Result<()> {
        let name = &table.shape.target;
        if describe::fingerprint(&self.db, name).await? != table.mysql()?.fingerprint {
            return Err(Kind::Outdated.because(format_args!("target table {name} has been altered")));
        }
        match self.db.triggers(name).await?.iter().find(|trigger| !trigger.is_guarded) {
            Some(trigger) => Err(self.db.refuse(format_args!(
                "trigger {} of {name} would fire for replicated rows. Run the subscription's script again to guard it",
                identifier(&trigger.name)
            ))),
            None => Ok(()),
        }
    }

    async fn check_once(&mut self, table: &TargetTable) -> Result<()> {
        if self.checked.insert((table.id, table.mysql()?.fingerprint)) { self.check(table).await } else { Ok(()) }
    }
}

#[async_trait]
impl Writer for Agent {
    fn begin(&mut self, done: &Done) {
        self.unopened = Some(progress::done_values(&self.queue, done));
        self.checked.clear();
    }

    async fn amend(&mut self, done: &Done) -> Result<()> {
        self.open().await?;
        progress::amend_done(&self.db, &self.queue, done).await
    }

    async fn write(&mut self, steps: &[Step<'_>]) -> Result<Vec<Vec<usize>>> {
        self.open().await?;
        let mut missing = Vec::new();
        for step in steps {
            let (db, table) = (&self.db, step.table.mysql()?);
            missing.push(match step.op {
                Op::Insert => table.insert(db, step).await?,
                Op::Update => table.update(db, step).await?,
                Op::Delete if step.table.shape.layout.key.is_empty() => table.delete_keyless(db, step).await?,
                Op::Delete => table.delete(db, step).await?,
                Op::Cascade => table.cascade(db, step).await?,
                // TRUNCATE would commit by itself.
                Op::Truncate => db.run(format!("delete from {}", table.name)).await.map(|_| Vec::new())?,
            });
            self.check_once(step.table).await?;
        }
        Ok(missing)
    }

    async fn evict(&mut self, step: &Step<'_>) -> Result<Vec<Evicted>> {
        self.open().await?;
        step.table.mysql()?.evict(&self.db, step).await
    }

    /// No unique key can be deferred.
    async fn settle(&mut self, _: &TargetTable, _: Option<&[Edit<'_>]>) -> Result<Vec<Evicted>> {
        Ok(Vec::new())
    }

    async fn select(&mut self, step: &Step<'_>, columns: &[String]) -> Result<Vec<Bytes>> {
        self.open().await?;
        step.table.mysql()?.select(&self.db, step, columns).await
    }

    async fn remove_orphans(&mut self, hop: &Hop) -> Result<bool> {
        self.open().await?;
        let has_removed = hop.child.mysql()?.remove_orphans(&self.db, &hop.reference).await?;
        self.check_once(&hop.child).await.map(|()| has_removed)
    }

    async fn record(&mut self, exception: &Exception) -> Result<()> {
        self.open().await?;
        receive::insert_exception(&self.db, &self.queue, exception).await
    }

    async fn begin_part(&mut self) -> Result<()> {
        self.open().await?;
        self.db.run("savepoint part").await.map(drop)
    }

    async fn undo_part(&mut self) -> Result<()> {
        self.checked.clear();
        self.db.run("rollback to savepoint part").await.map(drop)
    }

    async fn commit(&mut self) -> Result<()> {
        self.open().await?;
        self.db.run("commit").await.map(drop)
    }

    async fn rollback(&mut self) -> Result<()> {
        self.unopened = None;
        self.db.run("rollback").await.map(drop)
    }

    async fn render(&mut self, table: &TargetTable, row: Row<'_>, columns: &[usize]) -> Result<String> {
        let cells = table.shape.layout.columns.iter().zip(row).enumerate();
        Ok(portable::render(cells.filter(|(at, _)| columns.contains(at)).map(|(_, cell)| cell)))
    }

    async fn diagnose(&mut self, table: &TargetTable, row: Row<'_>) -> Result<Option<usize>> {
        self.check(table).await?;
        let is_refused = |(column, cell): (&Binding, Cell<'_>)| {
            cell != Cell::Absent
                && !column.target.is_generated
                && column.store(&mut Statement::default(), cell).is_err()
        };
        Ok(table.mysql()?.columns.iter().zip(row).position(is_refused))
    }

    async fn parts(&mut self, stream: StreamId, after: MessageId, limit: u32) -> Result<Vec<Message>> {
        progress::parts(&self.db, &self.queue, stream, after, limit).await
    }
}
