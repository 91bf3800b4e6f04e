//! Applies one job.
//!
//! Invariant: each target transaction holds whole source transactions and the done record that names them.
//!
//! A job is first tried whole and folded. On any surprise it is rolled back and tried in halves, in source order, so
//! that one conflict does not slow the rest. A single transaction that still fails is replayed row by row.

use qrep_common::change::{Change, Op};
use qrep_common::definition::START_OVER;
use qrep_common::position::{Commit, Position};
use qrep_common::row::Row;
use qrep_common::shape::ShapeId;
use qrep_common::wire::{Changes, Done};
use qrep_common::{Error, Kind, Outcome, Result, fault};
use qrep_engines::target::{Edit, Exception, Reason, TargetTable, Writer};

use crate::fold::Fold;
use crate::receiver::Job;
use crate::rehearsal::Cue;
use crate::resolve::{Care, Resolver, all_columns};
use crate::spill_reader::SpillReader;
use crate::transaction::{Body, Spilled, Tables, Transaction};

const DEADLOCK_RETRIES: usize = 5;
const MOST_KEY_CHARACTERS: usize = 300;

#[derive(Debug)]
pub struct Failure {
    pub error: Error,
    /// The transaction that failed, or one before it.
    pub position: Position,
}

/// The change that was being written alone.
struct Suspect {
    shape: ShapeId,
    op: Op,
    old: Vec<u8>,
    new: Vec<u8>,
}

struct Agent<'a> {
    writer: &'a mut dyn Writer,
    tables: &'a Tables,
    suspect: Option<Suspect>,
    /// Carried on by the first attempt.
    rehearsed: Option<SpillReader>,
}

fn is_surprise(error: &Error) -> bool {
    matches!(error.outcome(), Outcome::Conflict | Outcome::Stop)
}

fn has_deferred(table: &TargetTable) -> bool {
    table.uniques.iter().any(|unique| unique.deferred)
}

/// Writes the parts that the cue allows, in a target transaction that stays open. After an error, roll it back.
pub async fn rehearse(writer: &mut dyn Writer, so_far: Option<SpillReader>, cue: &Cue) -> Result<SpillReader> {
    let mut reader = so_far.unwrap_or_else(|| {
        writer.begin(&Done(Vec::new()));
        SpillReader::new(cue.stream)
    });
    let mut agent = Agent { writer, tables: &cue.tables, suspect: None, rehearsed: None };
    // A load's chunks and a trigger's effects are not ordered by the source's locks, and a conflict needs the commit.
    let is_plain = |table: &TargetTable| {
        table.folds && !table.shape.loading && (table.key_is_enforced || table.shape.layout.key.is_empty())
    };
    while let Some(changes) = reader.next(agent.writer, Some(cue.up_to)).await? {
        if !changes.iter().all(|change| cue.tables.get(change.shape).is_ok_and(is_plain)) {
            return Err(Kind::Mismatch.because("this transaction can be written only once it has committed"));
        }
        agent.write(changes, Commit::default(), Care::Optimistic).await?;
    }
    Ok(reader)
}

pub async fn apply_job(writer: &mut dyn Writer, job: &Job) -> Result<(), Failure> {
    finish_job(writer, job, None).await
}

/// `rehearsed` is what this writer has already written of one of the job's transactions.
pub async fn finish_job(writer: &mut dyn Writer, job: &Job, mut rehearsed: Option<SpillReader>) -> Result<(), Failure> {
    if rehearsed.take_if(|reader| job.continues() != Some(reader.stream)).is_some() {
        writer.rollback().await.map_err(|error| Failure { error, position: Position::default() })?;
    }
    let mut agent = Agent { writer, tables: &job.tables, suspect: None, rehearsed };
    let in_memory = |transaction: &Transaction| matches!(transaction.body, Body::Changes(_));
    let mut to_do: Vec<&[Transaction]> = job.transactions.chunk_by(|a, b| in_memory(a) && in_memory(b)).rev().collect();
    while let Some(group) = to_do.pop() {
        let result = match (agent.attempt(group, Care::Optimistic).await, group) {
            (Err(error), [single]) if is_surprise(&error) => agent.replay(single).await,
            (Err(error), _) if is_surprise(&error) => {
                let (first, second) = group.split_at(group.len() / 2);
                to_do.extend([second, first]);
                Ok(())
            }
            (result, _) => result,
        };
        result.map_err(|error| Failure { error, position: group[0].commit.position })?;
    }
    Ok(())
}

impl Agent<'_> {
    async fn replay(&mut self, transaction: &Transaction) -> Result<()> {
        let group = std::slice::from_ref(transaction);
        let is_loading = |change: Change<'_>| self.tables.get(change.shape).is_ok_and(|table| table.shape.loading);
        if matches!(&transaction.body, Body::Changes(bytes) if Changes(bytes).any(is_loading)) {
            match self.attempt(group, Care::Clearing).await {
                Err(error) if is_surprise(&error) => {}
                result => return result,
            }
        }
        match self.attempt(group, Care::OneByOne).await {
            Err(error) if is_surprise(&error) => Err(self.blame(transaction, error).await?),
            result => result,
        }
    }

    /// One target transaction.
    async fn attempt(&mut self, group: &[Transaction], care: Care) -> Result<()> {
        let done = Done(group.iter().map(|transaction| transaction.commit.position).collect());
        let mut deadlocks = 0;
        loop {
            match self.rehearsed {
                Some(_) => self.writer.amend(&done).await?,
                None => self.writer.begin(&done),
            }
            self.suspect = None;
            let mut result = match group {
                [Transaction { body: Body::Spilled(spilled), commit, .. }] => {
                    self.write_spilled(spilled, *commit, care).await
                }
                _ => self.write_group(group, care).await,
            };
            if result.is_ok() {
                fault::point("before-commit");
                result = self.writer.commit().await;
            }
            let Err(error) = result else {
                fault::point("after-commit");
                return Ok(());
            };
            // After a lost connection, nobody here can know whether the commit happened.
            if error.kind != Kind::Unreachable {
                self.writer.rollback().await?;
            }
            deadlocks += 1;
            if error.kind != Kind::Contention || deadlocks > DEADLOCK_RETRIES {
                return Err(error);
            }
        }
    }

    async fn write_group(&mut self, group: &[Transaction], care: Care) -> Result<()> {
        let commit = group.last().map(|transaction| transaction.commit).unwrap_or_default();
        let changes = || {
            group.iter().flat_map(|transaction| match &transaction.body {
                Body::Changes(bytes) => Changes(bytes),
                Body::Spilled(_) => Changes(&[]),
            })
        };
        let mut deferred: Vec<(&TargetTable, Vec<Edit<'_>>)> = Vec::new();
        if self.tables.0.values().any(|table| has_deferred(table)) {
            for change in changes().filter(|change| matches!(change.op, Op::Insert | Op::Update)) {
                let (table, edit) = (self.tables.get(change.shape)?, Edit { old: Row::default(), new: change.after });
                match deferred.iter_mut().find(|(other, _)| std::ptr::eq(*other, table)) {
                    Some((_, edits)) => edits.push(edit),
                    None if has_deferred(table) => deferred.push((table, vec![edit])),
                    None => {}
                }
            }
        }
        self.write(changes().collect(), commit, care).await?;
        for (table, edits) in deferred {
            Resolver { writer: self.writer, care, commit }.settle(table, Some(&edits)).await?;
        }
        Ok(())
    }

    async fn write(&mut self, changes: Vec<Change<'_>>, commit: Commit, care: Care) -> Result<()> {
        let mut resolver = Resolver { writer: self.writer, care, commit };
        for batch in changes.chunks(if care == Care::OneByOne { 1 } else { usize::MAX }) {
            let mut fold = Fold::default();
            for change in batch {
                fold.add(self.tables.checked(change)?, change);
            }
            if let Err(error) = resolver.write(&fold.steps()).await {
                if let [change] = batch {
                    let (old, new) = (change.old_key().0.to_vec(), change.after.0.to_vec());
                    self.suspect = Some(Suspect { shape: change.shape, op: change.op, old, new });
                }
                return Err(error);
            }
        }
        Ok(())
    }

    /// Reads the parts a few at a time. With care, only a batch that surprises is replayed row by row.
    async fn write_spilled(&mut self, spilled: &Spilled, commit: Commit, care: Care) -> Result<()> {
        for stream in &spilled.streams {
            let mut reader = self.rehearsed.take().unwrap_or_else(|| SpillReader::new((spilled.run, stream.id)));
            while reader.bytes < stream.bytes {
                let lost = || Kind::Damaged.because(format_args!("ibmqrep_spill has lost part of it. {START_OVER}"));
                let mut changes = reader.next(self.writer, None).await?.ok_or_else(lost)?;
                changes.retain(|change| spilled.undone.binary_search(&change.scope).is_err());
                self.write_batch(changes, commit, care).await?;
            }
            reader.expect_end()?;
        }
        for &shape in &spilled.shapes {
            let table = self.tables.get(shape)?;
            if has_deferred(table) {
                Resolver { writer: self.writer, care, commit }.settle(table, None).await?;
            }
        }
        Ok(())
    }

    async fn write_batch(&mut self, changes: Vec<Change<'_>>, commit: Commit, care: Care) -> Result<()> {
        if care != Care::Optimistic {
            self.writer.begin_part().await?;
            match self.write(changes.clone(), commit, Care::Clearing).await {
                Err(error) if is_surprise(&error) => self.writer.undo_part().await?,
                result => return result,
            }
            self.suspect = None;
        }
        self.write(changes, commit, care).await
    }

    /// Puts the table, key and column into the error, and keeps the row in the exceptions.
    async fn blame(&mut self, transaction: &Transaction, error: Error) -> Result<Error> {
        let stop = |place: String| Kind::Refused.because(format_args!("{place}: {error}"));
        let commit = transaction.commit;
        let Some(Suspect { shape, op, old, new }) = self.suspect.take() else {
            let mut shapes = match &transaction.body {
                Body::Changes(bytes) => Changes(bytes).map(|change| change.shape).collect(),
                Body::Spilled(spilled) => spilled.shapes.clone(),
            };
            shapes.sort_unstable();
            shapes.dedup();
            let mut names = Vec::new();
            for shape in shapes {
                let table = self.tables.get(shape)?;
                self.writer.diagnose(table, Row::default()).await?;
                names.push(table.shape.target.to_string());
            }
            return Ok(stop(format!("transaction {} on {}", commit.position, names.join(", "))));
        };
        let table = self.tables.get(shape)?;
        let layout = &table.shape.layout;
        let row = Row(if new.is_empty() { &old } else { &new });
        let mut place = format!("{} on table {}", op.name(), table.shape.target);
        let mut source_row = None;
        if op == Op::Truncate {
            self.writer.diagnose(table, Row::default()).await?;
        } else {
            let column = self.writer.diagnose(table, row).await?;
            // The value at fault may be one that the target cannot even read.
            let readable =
                |columns: &[usize]| columns.iter().copied().filter(|at| Some(*at) != column).collect::<Vec<_>>();
            let all = all_columns(table);
            let key = if layout.key.is_empty() { &all } else { &layout.key };
            let mut shown = [None, None];
            for (shown, (row, columns)) in shown.iter_mut().zip([(Row(&old), key), (row, &all)]) {
                *shown = match self.writer.render(table, row, columns).await {
                    Ok(json) => Some(json),
                    Err(_) => self.writer.render(table, row, &readable(columns)).await.ok(),
                };
            }
            let [key, whole] = shown;
            place +=
                &format!(", key {}", key.unwrap_or_default().chars().take(MOST_KEY_CHARACTERS).collect::<String>());
            place.extend(column.map(|at| format!(", column {}", layout.columns[at].name)));
            source_row = whole;
        }
        let (subscription, reason, why) =
            (table.shape.subscription.clone(), Reason::Error, Some(error.message.clone()));
        self.writer
            .record(&Exception { subscription, commit, reason, op, source_row, target_row: None, error: why })
            .await?;
        Ok(stop(place))
    }
}
