//! An agent's connection to the target.
//!
//! Invariant: nothing commits that was written under a stale description. After its first write to a table, which
//! locks out any `ALTER`, each transaction compares the table's fingerprint with the one it was described under.

mod binding;
mod cascade;
mod describe;
mod feed;
mod pipeline;
mod sequences;
mod statements;
mod truncate;

use async_trait::async_trait;
use bytes::{BufMut, Bytes};
use futures_util::SinkExt;
use hashbrown::HashSet;
use qrep_common::change::Op;
use qrep_common::position::MessageId;
use qrep_common::row::{self, Cell, Row};
use qrep_common::wire::{Done, Message, StreamId};
use qrep_common::{Kind, Outcome, Result};

pub use describe::describe;
use describe::{Detail, FINGERPRINT};
use feed::Feed;
use pipeline::Pipeline;
use sequences::Sequences;
pub use sequences::pass_existing_rows;
use statements::{Gives, Planned};

use super::connection::{Connection, Raw};
use crate::control::{progress, receive};
use crate::session::{SessionId, Value};
use crate::target::{Edit, Evicted, Exception, Hop, Step, TargetTable, Writer};

/// Rows are found by index whatever the statistics say: a plan made while a table was empty would scan it for ever.
const AGENT_SETTINGS: &str = "set session_replication_role = replica; set synchronous_commit = off;
    set plan_cache_mode = force_generic_plan; set enable_seqscan = off; set enable_bitmapscan = off;
    set enable_hashjoin = off; set enable_mergejoin = off; set enable_memoize = off; set enable_material = off;
    set max_parallel_workers_per_gather = 0; set work_mem = '32MB'";
const ALLOW_SCANS: &str = "set local plan_cache_mode = force_custom_plan; set local enable_seqscan = on;
    set local enable_hashjoin = on";
const FORBID_SCANS: &str = "set local plan_cache_mode = force_generic_plan; set local enable_seqscan = off;
    set local enable_hashjoin = off";

/// Fewer rows do not repay the round trips of a `COPY`.
const COPY_FROM_ROWS: usize = 200;
const COPY_BUFFER_BYTES: usize = 128 << 10;

#[derive(Clone, Copy)]
enum Label {
    Other,
    Step(usize, Gives),
    Fingerprint(usize),
}

pub struct Agent {
    db: Connection,
    queue: String,
    /// The done record of a transaction that has not been sent yet.
    unopened: Option<[Value; 3]>,
    /// The tables and fingerprints that this transaction has checked.
    checked: HashSet<(u32, i64)>,
    has_part: bool,
    sequences: Sequences,
}

fn fingerprint_sql() -> String {
    format!("select {} from (select to_regclass($1)::oid offset 0) t(id)", FINGERPRINT.replace("{oid}", "t.id"))
}

fn check_fingerprint(table: &TargetTable, now: i64) -> Result<()> {
    if table.postgres()?.fingerprint == now {
        return Ok(());
    }
    Err(Kind::Outdated.because(format_args!("target table {} has been altered", table.shape.target)))
}

async fn copy(db: &Connection, table: &Detail, edits: &[Edit<'_>]) -> Result<()> {
    let columns = table.insertable();
    let sql = format!("copy {} ({}) from stdin (format binary)", table.name, table.names(&columns));
    let mut sink = std::pin::pin!(db.checked(db.client.copy_in::<_, Bytes>(&db.prepare(&sql).await?).await)?);
    let mut buffer = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0".to_vec();
    for edit in edits {
        buffer.put_i16(columns.len() as i16);
        // COPY lays out a row's fields as our cells are.
        if columns.len() == table.columns.len() {
            buffer.put_slice(edit.new.0);
        } else {
            edit.new.pick(&columns).for_each(|cell| cell.write(&mut buffer));
        }
        if buffer.len() >= COPY_BUFFER_BYTES {
            let full = std::mem::replace(&mut buffer, Vec::with_capacity(2 * COPY_BUFFER_BYTES));
            db.checked(sink.send(full.into()).await)?;
        }
    }
    buffer.put_i16(-1);
    db.checked(sink.send(buffer.into()).await)?;
    db.checked(sink.finish().await).map(drop)
}

/// Runs what is queued, and marks in `found` the edits that met their row.
async fn drain(
    pipeline: &mut Pipeline<'_, Label>,
    db: &Connection,
    steps: &[Step<'_>],
    found: &mut [Vec<bool>],
) -> Result<()> {
    for (label, rows) in pipeline.run().await {
        match (label, rows?.first()) {
            (Label::Fingerprint(step), Some(row)) => check_fingerprint(steps[step].table, db.checked(row.try_get(0))?)?,
            (Label::Step(_, Gives::Loss), Some(_)) => return Err(db.refuse("a value would be rounded or cut")),
            (Label::Step(step, Gives::Found), Some(row)) => {
                for number in db.checked(row.try_get::<_, Vec<i32>>(0))? {
                    if found[step].get_mut(number as usize).is_none_or(|seen| std::mem::replace(seen, true)) {
                        return Err(db.refuse("several rows at the target have this key"));
                    }
                }
            }
            _ => {}
        }
    }
    Ok(())
}

impl Agent {
    pub async fn new(db: Connection, queue: &str, owner: SessionId) -> Result<Self> {
        db.run(AGENT_SETTINGS).await?;
        db.enlist_agent(queue, owner).await?;
        let (checked, sequences) = Default::default();
        Ok(Self { db, queue: queue.to_owned(), unopened: None, checked, has_part: false, sequences })
    }

    /// Sends the start of the transaction, if that is still due.
    async fn open(&mut self) -> Result<()> {
        if self.unopened.is_some() { self.write(&[]).await.map(drop) } else { Ok(()) }
    }

    async fn fed_rows(&self, table: &Detail, sql: &str, feed: &Feed<'_>) -> Result<Vec<tokio_postgres::Row>> {
        let mut pipeline = Pipeline::new(&self.db);
        pipeline.push_fed((), sql, feed, &table.columns).await?;
        pipeline.rows().await
    }

    fn evicted(&self, rows: &[tokio_postgres::Row]) -> Result<Vec<Evicted>> {
        let read = |row: &tokio_postgres::Row| {
            let edit = row.try_get::<_, Option<i32>>(0)?.map(|number| number as usize);
            Ok(Evicted { edit, json: row.try_get(1)?, identical: row.try_get(2)? })
        };
        rows.iter().map(|row| self.db.checked(read(row))).collect()
    }
}

#[async_trait]
impl Writer for Agent {
    fn begin(&mut self, done: &Done) {
        self.unopened = Some(progress::done_values(&self.queue, done));
        self.checked.clear();
        self.has_part = false;
        self.sequences.forget_written();
    }

    async fn amend(&mut self, done: &Done) -> Result<()> {
        self.open().await?;
        progress::amend_done(&self.db, &self.queue, done).await
    }

    async fn write(&mut self, steps: &[Step<'_>]) -> Result<Vec<Vec<usize>>> {
        let tables: Vec<&Detail> = steps.iter().map(|step| step.table.postgres()).collect::<Result<_>>()?;
        let copies = |step: &Step<'_>, table: &Detail| {
            let is_large = step.op == Op::Insert && step.edits.len() >= COPY_FROM_ROWS;
            is_large && table.columns.iter().all(|column| column.is_direct || column.is_generated)
        };
        let plans: Vec<Vec<Planned<'_>>> = steps
            .iter()
            .zip(&tables)
            .map(|(step, table)| if copies(step, table) { Vec::new() } else { table.plan(step) })
            .collect();
        let searches = |step: &Step<'_>| if matches!(step.op, Op::Update | Op::Delete) { step.edits.len() } else { 0 };
        let mut found: Vec<_> = steps.iter().map(|step| vec![false; searches(step)]).collect();

        let db = &self.db;
        let mut pipeline = Pipeline::new(db);
        if let Some(done) = self.unopened.take() {
            pipeline.push_unprepared(Label::Other, "begin");
            pipeline.push(Label::Other, &db.in_control_schema(progress::INSERT_DONE), done.into()).await?;
        }
        for (at, (step, table)) in steps.iter().zip(&tables).enumerate() {
            if step.op == Op::Truncate {
                drain(&mut pipeline, db, steps, &mut found).await?;
                for edit in &step.edits {
                    truncate::truncate(db, table, edit.new).await?;
                }
                continue;
            } else if copies(step, table) {
                drain(&mut pipeline, db, steps, &mut found).await?;
                copy(db, table, &step.edits).await?;
            }
            for planned in &plans[at] {
                if planned.scans {
                    pipeline.push_unprepared(Label::Other, ALLOW_SCANS);
                }
                for (sql, gives) in &planned.statements {
                    pipeline.push_fed(Label::Step(at, *gives), sql, &planned.feed, &table.columns).await?;
                }
                if planned.scans {
                    pipeline.push_unprepared(Label::Other, FORBID_SCANS);
                }
            }
            self.sequences.note(table, step);
        }
        for (at, table) in tables.iter().enumerate() {
            if self.checked.insert((table.oid, table.fingerprint)) {
                pipeline.push(Label::Fingerprint(at), &fingerprint_sql(), vec![table.name.as_str()]).await?;
            }
        }
        drain(&mut pipeline, db, steps, &mut found).await?;
        Ok(found.iter().map(|found| (0..found.len()).filter(|&edit| !found[edit]).collect()).collect())
    }

    async fn evict(&mut self, step: &Step<'_>) -> Result<Vec<Evicted>> {
        self.open().await?;
        let table = step.table.postgres()?;
        // Several edits come only as inserts, which all have every column.
        let Some((sql, mut feed)) = step.edits.first().and_then(|first| table.eviction(step, *first)) else {
            return Ok(Vec::new());
        };
        step.edits.iter().enumerate().for_each(|(number, edit)| feed.push(number, *edit));
        self.evicted(&self.fed_rows(table, &sql, &feed).await?)
    }

    async fn settle(&mut self, table: &TargetTable, written: Option<&[Edit<'_>]>) -> Result<Vec<Evicted>> {
        let table = table.postgres()?;
        let mut evicted = Vec::new();
        for clash in table.clashes.iter().filter(|clash| clash.is_deferred) {
            let mut reads = clash.reads.clone().unwrap_or_default();
            reads.sort_unstable();
            reads.dedup();
            let is_known = |edit: &Edit<'_>| edit.new.pick(&reads).all(|cell| cell != Cell::Absent);
            let rows = match written.filter(|edits| clash.reads.is_some() && edits.iter().all(is_known)) {
                Some(edits) => {
                    let mut feed = Feed::new(Vec::new(), reads.clone());
                    edits.iter().for_each(|edit| feed.push(0, *edit));
                    self.fed_rows(table, &table.settlement(clash, Some(&reads)), &feed).await?
                }
                None => self.db.rows(&table.settlement(clash, None), &[]).await?,
            };
            evicted.extend(self.evicted(&rows)?);
        }
        Ok(evicted)
    }

    async fn select(&mut self, step: &Step<'_>, columns: &[String]) -> Result<Vec<Bytes>> {
        self.open().await?;
        let table = step.table.postgres()?;
        let (sql, feed) = table.selection(step, columns);
        let encoded = |found: &tokio_postgres::Row| {
            let cells =
                (0..found.len()).map(|at| Ok(found.try_get::<_, Raw<'_>>(at)?.0.map_or(Cell::Null, Cell::Value)));
            Ok(row::encode(self.db.checked(cells.collect::<Result<Vec<_>, _>>())?).into())
        };
        self.fed_rows(table, &sql, &feed).await?.iter().map(encoded).collect()
    }

    async fn remove_orphans(&mut self, hop: &Hop) -> Result<bool> {
        self.open().await?;
        self.db.run(ALLOW_SCANS).await?;
        let removed = self.db.client.execute(&hop.child.postgres()?.orphan_removal(&hop.reference), &[]).await;
        let removed = self.db.checked(removed)?;
        self.db.run(FORBID_SCANS).await.map(|()| removed > 0)
    }

    async fn record(&mut self, exception: &Exception) -> Result<()> {
        self.open().await?;
        receive::insert_exception(&self.db, &self.queue, exception).await
    }

    async fn begin_part(&mut self) -> Result<()> {
        self.open().await?;
        let had_part = std::mem::replace(&mut self.has_part, true);
        self.db.run(if had_part { "release savepoint part; savepoint part" } else { "savepoint part" }).await
    }

    async fn undo_part(&mut self) -> Result<()> {
        self.checked.clear();
        self.db.run("rollback to savepoint part").await
    }

    async fn commit(&mut self) -> Result<()> {
        self.open().await?;
        self.sequences.advance(&self.db).await?;
        self.db.run("commit").await
    }

    async fn rollback(&mut self) -> Result<()> {
        self.unopened = None;
        self.db.run("rollback").await
    }

    async fn render(&mut self, table: &TargetTable, row: Row<'_>, columns: &[usize]) -> Result<String> {
        let table = table.postgres()?;
        let (sql, feed) = table.rendering(row, columns);
        let rows = self.fed_rows(table, &sql, &feed).await?;
        rows.first().map_or(Ok("{}".into()), |row| self.db.checked(row.try_get(0)))
    }

    async fn diagnose(&mut self, table: &TargetTable, row: Row<'_>) -> Result<Option<usize>> {
        let detail = table.postgres()?;
        check_fingerprint(table, self.db.value(&fingerprint_sql(), &[&detail.name]).await?)?;
        for (at, cell) in row.enumerate().take(detail.columns.len()) {
            if cell != Cell::Absent && !detail.columns[at].is_generated {
                match self.fed_rows(detail, &detail.trial(at), &Feed::of(row, vec![at])).await {
                    Ok(rows) if rows.is_empty() => {}
                    Err(error) if error.outcome() == Outcome::Retry => return Err(error),
                    _ => return Ok(Some(at)),
                }
            }
        }
        Ok(None)
    }

    async fn parts(&mut self, stream: StreamId, after: MessageId, limit: u32) -> Result<Vec<Message>> {
        progress::parts(&self.db, &self.queue, stream, after, limit).await
    }
}
