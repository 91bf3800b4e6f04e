//! Writes steps, and applies the conflict rule where the target is not as they expect: the source wins, and whatever
//! it displaces is recorded whole, in the same transaction.

use qrep_common::change::Op;
use qrep_common::position::Commit;
use qrep_common::row::Row;
use qrep_common::{Kind, Result};
use qrep_engines::target::{Edit, Evicted, Exception, Reason, Step, TargetTable, Writer};

use crate::cascade;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Care {
    /// Folded. Any surprise is an error.
    Optimistic,
    /// The same, but a loading table's inserts first remove what is in their way: a chunk overlaps the stream.
    Clearing,
    /// One change at a time, in source order. Only here can a row be blamed for a conflict or an error.
    OneByOne,
}

pub struct Resolver<'w> {
    pub writer: &'w mut dyn Writer,
    pub care: Care,
    pub commit: Commit,
}

pub fn all_columns(table: &TargetTable) -> Vec<usize> {
    (0..table.shape.layout.columns.len()).collect()
}

impl Resolver<'_> {
    fn must_clear(&self, table: &TargetTable, op: Op) -> bool {
        let is_keyed = !table.shape.layout.key.is_empty();
        match (op, self.care) {
            (Op::Insert | Op::Update, Care::OneByOne) => true,
            (Op::Insert, Care::Clearing) if table.shape.loading => true,
            (Op::Insert, _) => is_keyed && !table.key_is_enforced,
            (Op::Update | Op::Delete | Op::Truncate | Op::Cascade, _) => false,
        }
    }

    /// Steps go to the writer together, except where one needs the answer to another.
    pub async fn write(&mut self, steps: &[Step<'_>]) -> Result<()> {
        let mut start = 0;
        for (at, step) in steps.iter().enumerate() {
            if self.must_clear(step.table, step.op) {
                self.send(&steps[start..at]).await?;
                start = at;
                self.clear(step).await?;
            }
            if step.op == Op::Cascade {
                self.send(&steps[start..at]).await?;
                start = at + 1;
                cascade::repeat(self.writer, step, self.care != Care::Optimistic).await?;
            }
            if step.op == Op::Update && step.table.shape.loading {
                self.send(&steps[start..=at]).await?;
                start = at + 1;
            }
        }
        self.send(&steps[start..]).await
    }

    async fn send(&mut self, steps: &[Step<'_>]) -> Result<()> {
        if steps.is_empty() {
            return Ok(());
        }
        for (step, missing) in steps.iter().zip(self.writer.write(steps).await?) {
            if !missing.is_empty() {
                self.missed(step, missing.into_iter().map(|at| step.edits[at]).collect()).await?;
            }
        }
        Ok(())
    }

    /// A missing row's delete has nothing to do, and its update becomes an insert.
    async fn missed(&mut self, step: &Step<'_>, edits: Vec<Edit<'_>>) -> Result<()> {
        let (table, is_loading) = (step.table, step.table.shape.loading);
        if !is_loading && self.care != Care::OneByOne {
            return Err(Kind::Mismatch.because("a row is missing"));
        }
        let mut rows = Vec::new();
        for edit in edits {
            let row = edit.new.over(edit.old);
            if !Row(&row).is_complete() {
                // The load will bring the row.
                if is_loading {
                    continue;
                }
                let why = "the target lacks the row, and the log lacks a large value of it that did not change";
                return Err(Kind::Refused.because(format_args!("{why}. Copy the row from the source")));
            }
            if !is_loading {
                let shown = if step.op == Op::Update { Row(&row) } else { edit.old };
                self.record(table, Reason::NotFound, step.op, Some(shown), None).await?;
            }
            rows.push(row);
        }
        if step.op == Op::Update && !rows.is_empty() {
            let edits = rows.iter().map(|row| Edit { old: Row::default(), new: Row(row) }).collect();
            let insert = Step { table, op: Op::Insert, edits };
            if self.must_clear(table, Op::Insert) {
                self.clear(&insert).await?;
            }
            self.writer.write(&[insert]).await?;
        }
        Ok(())
    }

    async fn clear(&mut self, step: &Step<'_>) -> Result<()> {
        for Evicted { edit, json, identical } in self.writer.evict(step).await? {
            if identical && step.table.shape.loading {
                continue;
            }
            // Folded with a later update, a chunk's row differs from the target's although nothing is wrong.
            if self.care == Care::Optimistic {
                return Err(Kind::Mismatch.because("a row is in the way"));
            }
            let winner = edit.and_then(|at| step.edits.get(at)).map(|edit| edit.new);
            self.record(step.table, Reason::Duplicate, step.op, winner, Some(json)).await?;
        }
        Ok(())
    }

    /// The database does not check deferrable unique keys for us.
    pub async fn settle(&mut self, table: &TargetTable, written: Option<&[Edit<'_>]>) -> Result<()> {
        for evicted in self.writer.settle(table, written).await? {
            self.record(table, Reason::Duplicate, Op::Insert, None, Some(evicted.json)).await?;
        }
        Ok(())
    }

    async fn record(
        &mut self,
        table: &TargetTable,
        reason: Reason,
        op: Op,
        row: Option<Row<'_>>,
        target_row: Option<String>,
    ) -> Result<()> {
        let source_row = match row {
            Some(row) => Some(self.writer.render(table, row, &all_columns(table)).await?),
            None => None,
        };
        let (subscription, commit) = (table.shape.subscription.clone(), self.commit);
        self.writer.record(&Exception { subscription, commit, reason, op, source_row, target_row, error: None }).await
    }
}
