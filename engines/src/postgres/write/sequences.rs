//! Keeps the target's sequences ahead of the rows that replication writes, so that it can take over at any moment.

use hashbrown::HashMap;
use qrep_common::Result;

use super::describe::Detail;
use crate::control::atomically;
use crate::postgres::connection::Connection;
use crate::postgres::quoting::identifier;
use crate::target::Step;
use qrep_common::change::Op;
use qrep_common::shape::TableName;

/// Moves sequence `$1` past the values from `$2` to `$3`, in its own direction and within its limits.
const ADVANCE: &str = "
    select setval(seqrelid, wanted) from pg_sequence,
        lateral (select case when seqincrement > 0 then least($3, seqmax) else greatest($2, seqmin) end) w(wanted),
        lateral (select last_value, is_called from {sequence}) now
    where seqrelid = $1 and (sign(wanted::numeric - last_value) = sign(seqincrement) or wanted = last_value and not is_called)";

type Span = (i64, i64);

fn widen(spans: &mut HashMap<u32, Span>, sequence: u32, (low, high): Span) {
    let span = spans.entry(sequence).or_insert((low, high));
    *span = (span.0.min(low), span.1.max(high));
}

/// For rows that the table had before it was subscribed.
pub async fn pass_existing_rows(db: &Connection, name: &TableName) -> Result<()> {
    let (table, mut sequences) = (db.table_named(name).await?, Sequences::default());
    let types = db.types_of(&table).await?;
    for attribute in &table.attributes {
        let is_number = matches!(&*types.structure(attribute.type_oid), "int2" | "int4" | "int8" | "numeric");
        let Some(sequence) = attribute.sequence.filter(|_| is_number) else { continue };
        let (column, rows) = (identifier(&attribute.name), table.rows_sql());
        let sql =
            format!("select min({column})::int8, max({column})::int8 from {rows} having min({column}) is not null");
        for row in db.rows(&sql, &[]).await? {
            let (low, high) = (db.checked(row.try_get(0))?, db.checked(row.try_get(1))?);
            widen(&mut sequences.written, sequence, (low, high));
        }
    }
    atomically(db, sequences.advance(db)).await
}

#[derive(Default)]
pub struct Sequences {
    /// The values that each sequence is known to be past.
    passed: HashMap<u32, Span>,
    written: HashMap<u32, Span>,
    statements: HashMap<u32, String>,
}

impl Sequences {
    pub fn note(&mut self, table: &Detail, Step { op, edits, .. }: &Step<'_>) {
        for (at, column) in table.columns.iter().enumerate() {
            let Some(sequence) = column.sequence else { continue };
            // Someone may have restarted the sequence. Only updates, which mostly repeat old values, trust our memory.
            if *op == Op::Insert {
                self.passed.remove(&sequence);
            }
            let values = edits.iter().filter_map(|edit| column.integer({ edit.new }.nth(at)?.value()?));
            if let Some(span) = values.map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))) {
                widen(&mut self.written, sequence, span);
            }
        }
    }

    pub fn forget_written(&mut self) {
        self.written.clear();
    }

    /// Must be the last step before the commit, which releases the lock that keeps agents from racing each other.
    pub async fn advance(&mut self, db: &Connection) -> Result<()> {
        let is_new = |sequence: &u32, span: &mut Span| {
            self.passed.get(sequence).is_none_or(|passed| span.0 < passed.0 || span.1 > passed.1)
        };
        self.written.retain(is_new);
        if self.written.is_empty() {
            return Ok(());
        }
        db.rows("select pg_advisory_xact_lock($1)", &[&db.advisory_key("sequences", "")]).await?;
        for (sequence, span) in std::mem::take(&mut self.written) {
            if !self.statements.contains_key(&sequence) {
                let name: String = db.value("select $1::oid::regclass::text", &[&sequence]).await?;
                self.statements.insert(sequence, ADVANCE.replace("{sequence}", &name));
            }
            db.rows(&self.statements[&sequence], &[&sequence, &span.0, &span.1]).await?;
            widen(&mut self.passed, sequence, span);
        }
        Ok(())
    }
}
