//! An agent's connection to the target. It sees what is committed, and every call is a place to pause, fail or die.

use async_trait::async_trait;
use qrep_common::change::Op;
use qrep_common::position::MessageId;
use qrep_common::wire::{Done, Message, StreamId};
use qrep_common::{Kind, Result, row};
use qrep_engines::target::{Edit, Evicted, Exception, Hop, Step, TargetTable, Writer};

use crate::catalog::{self, KEY};
use crate::tables::{Change, Locks, Resource, Row, Table, Tables};
use crate::target::{Session, Target, Transaction};
use crate::tasks::{Shared, pause};
use crate::trace::{self, Path};

const NO_CASCADES: &str = "the simulated source logs every change";

pub struct Agent {
    target: Shared<Target>,
    session: Session,
    id: usize,
    /// The done record of a transaction that has not been sent yet.
    unopened: Option<Done>,
    /// How many changes and exceptions came before the part.
    savepoint: (usize, usize),
    /// The size of the last group, if it did not commit.
    uncommitted: usize,
}

/// One call's work within a transaction.
struct Statement<'a> {
    target: &'a mut Target,
    agent: usize,
    view: Tables,
}

impl Statement<'_> {
    fn make(&mut self, change: Change) -> Result<()> {
        // Where a database would wait for a lock, this one gives up. It checks no foreign keys, so locks no parents.
        let wanted = Locks::of([&change]);
        let others = self.target.open.iter().filter(|(agent, _)| **agent != self.agent);
        if others.flat_map(|(_, other)| wanted.clashes(&other.locks)).any(|on| !matches!(on, Resource::ParentKey(_))) {
            return Err(Kind::Contention.because("another agent holds a lock"));
        }
        self.view.apply(&change);
        let transaction = self.transaction();
        transaction.locks.add(&change);
        transaction.changes.push(change);
        Ok(())
    }

    fn transaction(&mut self) -> &mut Transaction {
        self.target.open.get_mut(&self.agent).expect("a transaction is open")
    }

    /// Each edit as a change, or `None` if its row is missing. Rows are found as they were before the step.
    fn changes(&self, step: &Step<'_>) -> Vec<Option<Change>> {
        let table = table_of(step);
        let mut unnamed = self.view[table].clone();
        let change = |Edit { mut old, new }: Edit<'_>| {
            let before = match step.op {
                Op::Truncate => return Some(Change::truncate(table)),
                Op::Cascade => panic!("{NO_CASCADES}"),
                Op::Insert => None,
                Op::Update | Op::Delete if table == Table::Keyless => {
                    Some(unnamed.remove(unnamed.binary_search(&catalog::decode(old, None)).ok()?))
                }
                Op::Update | Op::Delete => {
                    let key = catalog::number(old.nth(KEY));
                    let found: Vec<Row> = self.view[table].iter().copied().filter(|row| Some(row.key) == key).collect();
                    assert!(found.len() < 2, "several rows have one key: {found:?}");
                    let place = unnamed.binary_search(found.first()?).ok();
                    // A rehearsal also writes changes that the source has undone and then made again. It never commits those.
                    assert!(
                        place.is_some() || self.target.open[&self.agent].done.0.is_empty(),
                        "a step names a row twice"
                    );
                    unnamed.remove(place?);
                    Some(found[0])
                }
            };
            Some(Change { table, before, after: (step.op != Op::Delete).then(|| catalog::decode(new, before)) })
        };
        step.edits.iter().copied().map(change).collect()
    }

    fn write(&mut self, step: &Step<'_>) -> Result<Vec<usize>> {
        let mut missing = Vec::new();
        for (at, change) in self.changes(step).into_iter().enumerate() {
            match change {
                None => missing.push(at),
                // Of the keyed tables, only one without a unique value may leave its key unenforced.
                Some(change) if step.table.key_is_enforced && self.view.in_the_way(change).next().is_some() => {
                    return Err(Kind::Mismatch.because(format_args!("{change:?} repeats a unique value")));
                }
                Some(change) => self.make(change)?,
            }
        }
        Ok(missing)
    }

    fn evict(&mut self, step: &Step<'_>) -> Result<Vec<Evicted>> {
        let (table, mut evicted) = (table_of(step), Vec::new());
        for (at, change) in self.changes(step).into_iter().enumerate() {
            // An update clears its way even if it will find no row.
            let change = change.unwrap_or_else(|| Change {
                table,
                before: None,
                after: Some(catalog::decode(step.edits[at].new, Some(Row::default()))),
            });
            for row in self.view.in_the_way(change).collect::<Vec<_>>() {
                self.make(Change { table, before: Some(row), after: None })?;
                let identical = Some(row) == change.after;
                evicted.push(Evicted { edit: Some(at), json: format!("{row:?}"), identical });
            }
        }
        Ok(evicted)
    }
}

fn table_of(step: &Step<'_>) -> Table {
    Table::ALL[step.table.id as usize]
}

impl Agent {
    pub fn new(target: Shared<Target>, session: Session, id: usize) -> Self {
        Self { target, session, id, unopened: None, savepoint: (0, 0), uncommitted: 0 }
    }

    async fn call<T>(&mut self, work: impl FnOnce(&mut Statement<'_>) -> Result<T>) -> Result<T> {
        pause().await;
        let target = &mut *self.target.get();
        target.check(self.session)?;
        if let Some(done) = self.unopened.take() {
            target.begin(self.id, done);
        }
        if let Some(kind) = target.next_error.take() {
            return Err(kind.because("a simulated fault"));
        }
        let view = target.data.tables.with(target.open.get(&self.id).into_iter().flat_map(|open| &open.changes));
        work(&mut Statement { target, agent: self.id, view }).inspect_err(|error| trace::remark("agent fails", error))
    }
}

#[async_trait]
impl Writer for Agent {
    fn begin(&mut self, done: &Done) {
        trace::reach_if(done.0.len() < self.uncommitted, Path::Halving);
        (self.unopened, self.uncommitted) = (Some(done.clone()), done.0.len());
    }

    async fn amend(&mut self, done: &Done) -> Result<()> {
        self.call(|statement| {
            trace::reach_if(!statement.transaction().changes.is_empty(), Path::Rehearsed);
            statement.transaction().done = done.clone();
            statement.target.just_begun = Some(done.clone());
            Ok(())
        })
        .await
    }

    async fn write(&mut self, steps: &[Step<'_>]) -> Result<Vec<Vec<usize>>> {
        self.call(|statement| steps.iter().map(|step| statement.write(step)).collect()).await
    }

    async fn evict(&mut self, step: &Step<'_>) -> Result<Vec<Evicted>> {
        self.call(|statement| statement.evict(step)).await
    }

    async fn settle(&mut self, _: &TargetTable, _: Option<&[Edit<'_>]>) -> Result<Vec<Evicted>> {
        unreachable!("no simulated constraint is deferred")
    }

    async fn select(&mut self, _: &Step<'_>, _: &[String]) -> Result<Vec<bytes::Bytes>> {
        panic!("{NO_CASCADES}")
    }

    async fn remove_orphans(&mut self, _: &Hop) -> Result<bool> {
        panic!("{NO_CASCADES}")
    }

    async fn record(&mut self, exception: &Exception) -> Result<()> {
        self.call(|statement| {
            assert!(exception.error.is_none(), "the queue stops: {exception:?}");
            statement.transaction().exceptions.push(exception.clone());
            Ok(())
        })
        .await
    }

    async fn begin_part(&mut self) -> Result<()> {
        let lengths = |open: &Transaction| (open.changes.len(), open.exceptions.len());
        self.savepoint = self.call(|statement| Ok(lengths(statement.transaction()))).await?;
        Ok(())
    }

    async fn undo_part(&mut self) -> Result<()> {
        trace::reach(Path::PartUndone);
        let (changes, exceptions) = self.savepoint;
        self.call(|statement| {
            let open = statement.transaction();
            open.changes.truncate(changes);
            open.exceptions.truncate(exceptions);
            open.locks = Locks::of(&open.changes);
            Ok(())
        })
        .await
    }

    async fn commit(&mut self) -> Result<()> {
        let commit = |statement: &mut Statement<'_>| {
            statement.target.commit(statement.agent);
            Ok(std::mem::take(&mut statement.target.loses_next_commit_reply))
        };
        let is_reply_lost = self.call(commit).await?;
        self.uncommitted = 0;
        pause().await;
        if is_reply_lost { Err(Kind::Unreachable.because("the connection broke during a commit")) } else { Ok(()) }
    }

    async fn rollback(&mut self) -> Result<()> {
        self.unopened = None;
        self.call(|statement| Ok(statement.target.open.remove(&statement.agent))).await.map(drop)
    }

    async fn render(&mut self, _: &TargetTable, row: row::Row<'_>, _: &[usize]) -> Result<String> {
        Ok(format!("{:?}", catalog::decode(row, Some(Row::default()))))
    }

    async fn diagnose(&mut self, _: &TargetTable, _: row::Row<'_>) -> Result<Option<usize>> {
        Ok(None)
    }

    async fn parts(&mut self, stream: StreamId, after: MessageId, limit: u32) -> Result<Vec<Message>> {
        self.call(|statement| Ok(statement.target.parts(stream, after, limit))).await
    }
}
