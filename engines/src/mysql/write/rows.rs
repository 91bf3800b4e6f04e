//! Writes sets of rows that have a key, with multi-row statements.
//!
//! A set goes in batches whose sizes are powers of two, so that a few prepared statements serve all.

use qrep_common::row::{Cell, Row};
use qrep_common::{Kind, Result};

use super::describe::Detail;
use super::statement::Statement;
use crate::mysql::connection::{Answer, Connection};
use crate::sql_text::joined;
use crate::target::{Edit, Step};

const MOST_ROWS: usize = 512;
/// Each parameter of a prepared statement takes the server several hundred bytes.
const MOST_PARAMETERS: usize = 4096;
const MOST_BYTES: usize = 1 << 20;

/// Runs the statement that `write` makes of each batch, and gives each batch with its answer.
pub async fn in_batches<'e, 'a>(
    db: &Connection,
    mut edits: &'e [Edit<'a>],
    write: impl Fn(&[Edit<'a>]) -> Result<Statement>,
) -> Result<Vec<(&'e [Edit<'a>], Answer)>> {
    let (mut answers, mut most_rows) = (Vec::new(), MOST_ROWS);
    let size = |batch: &[Edit<'_>]| batch.iter().map(|edit| edit.old.0.len().max(edit.new.0.len())).sum::<usize>();
    while !edits.is_empty() {
        let mut count = 1 << edits.len().min(most_rows).ilog2();
        while count > 1 && size(&edits[..count]) > MOST_BYTES {
            count /= 2;
        }
        let sql = write(&edits[..count])?;
        if count > 1 && sql.parameters.len() > MOST_PARAMETERS {
            most_rows = (count * MOST_PARAMETERS / sql.parameters.len()).max(1);
            continue;
        }
        answers.push((&edits[..count], sql.run(db).await?));
        edits = &edits[count..];
    }
    Ok(answers)
}

/// `step` names rows of which the target lacks some.
pub fn missing(step: &Step<'_>) -> Result<Vec<usize>> {
    match step.edits.len() {
        1 => Ok(vec![0]),
        _ if step.table.shape.loading => Ok(Vec::new()),
        _ => Err(Kind::Mismatch.because("a row is missing")),
    }
}

fn is_twice(db: &Connection) -> qrep_common::Error {
    db.refuse("several rows at the target have this key")
}

impl Detail {
    pub fn names(&self, columns: &[usize]) -> String {
        joined(columns.iter().map(|&at| self.columns[at].name.clone()), ", ")
    }

    /// `columns` must ascend.
    pub fn has_values(&self, sql: &mut Statement, columns: &[usize], row: Row<'_>) -> Result<()> {
        sql.each(columns.iter().zip(row.pick(columns)), " and ", |sql, (&at, cell)| {
            self.columns[at].compare(sql, "=", cell)
        })
    }

    pub fn has_row(&self, sql: &mut Statement, row: Row<'_>) -> Result<()> {
        let cells = self.writable.iter().zip(row.pick(&self.writable));
        sql.push("true and ").each(cells, " and ", |sql, (&at, cell)| self.columns[at].is_identical(sql, cell))
    }

    pub fn insertion<'a>(&self, into: &str, rows: impl Iterator<Item = Row<'a>>) -> Result<Statement> {
        let mut sql = Statement::new(&format!("insert into {into} ({}) values (", self.names(&self.writable)));
        sql.each(rows, "),(", |sql, row| {
            sql.each(self.writable.iter().zip(row.pick(&self.writable)), ",", |sql, (&at, cell)| {
                self.columns[at].store(sql, cell)
            })
        })?;
        sql.push(")");
        Ok(sql)
    }

    pub async fn insert(&self, db: &Connection, step: &Step<'_>) -> Result<Vec<usize>> {
        let insertion = |batch: &[Edit<'_>]| {
            let sql = self.insertion(&self.name, batch.iter().map(|edit| edit.new))?;
            if !db.facts.is_mariadb || batch.len() == 1 || sql.is_singular || self.writable.is_empty() {
                return Ok(sql);
            }
            // MariaDB's bulk command takes it an eighth less time than a multi-row statement.
            Ok(Statement {
                text: self.insertion(&self.name, [batch[0].new].into_iter())?.text,
                sets: batch.len(),
                ..sql
            })
        };
        in_batches(db, &step.edits, insertion).await?;
        Ok(Vec::new())
    }

    pub async fn delete(&self, db: &Connection, step: &Step<'_>) -> Result<Vec<usize>> {
        let key = &step.table.shape.layout.key;
        let deletion = |batch: &[Edit<'_>]| {
            let mut sql = Statement::new(&format!("delete {} from {} where ", self.name, self.by_key));
            if let [only] = key[..] {
                let column = &self.columns[only];
                sql.push(&column.name).push(" in (");
                sql.each(batch.iter().flat_map(|edit| edit.old.pick(key)), ",", |sql, cell| column.value(sql, cell))?;
                sql.push(")");
            } else {
                sql.each(batch, " or ", |sql, edit| self.has_values(sql, key, edit.old))?;
            }
            Ok(sql)
        };
        let mut deleted = 0;
        // Where a key may recur, one row too many could hide one that is missing.
        for edits in step.edits.chunks(if step.table.key_is_enforced { usize::MAX } else { 1 }) {
            for (batch, answer) in in_batches(db, edits, deletion).await? {
                deleted +=
                    Some(answer.affected as usize).filter(|count| *count <= batch.len()).ok_or_else(|| is_twice(db))?;
            }
        }
        if deleted < step.edits.len() { missing(step) } else { Ok(Vec::new()) }
    }

    /// Assigns the cells of `row` that are not absent.
    pub fn assign(&self, sql: &mut Statement, row: Row<'_>) -> Result<()> {
        let cells = self.writable.iter().map(|&at| &self.columns[at]).zip(row.pick(&self.writable));
        let present: Vec<_> = cells.filter(|(_, cell)| *cell != Cell::Absent).collect();
        let kept = self.stamped.iter().filter(|name| present.iter().all(|(column, _)| column.name != **name));
        let any = self.writable.first().map(|&at| &self.columns[at].name).filter(|_| present.is_empty());
        sql.push(&joined(kept.chain(any).map(|name| format!("{name} = {name}")), ", "));
        for (column, cell) in present {
            let separator = if sql.text.ends_with(" set ") { "" } else { ", " };
            column.store(sql.push(separator).push(&column.name).push(" = "), cell)?;
        }
        Ok(())
    }

    /// What turns an insert of whole rows into their update. `has_other_uniques` makes it fail, by an overflow, where
    /// a row is missing and the insert clashes with another.
    fn upsert_clause(&self, key: &[usize], has_other_uniques: bool) -> String {
        let name = |at: &usize| &self.columns[*at].name;
        let first = key.first().map(name).cloned().unwrap_or_default();
        let is_same = joined(key.iter().map(name).map(|name| format!("{name} = values({name})")), " and ");
        let guard =
            if has_other_uniques { format!("if(~0 + (not ({is_same})), {first}, {first})") } else { first.clone() };
        let assigned = self.writable.iter().filter(|at| !key.contains(at) || self.stamped.contains(name(at))).map(name);
        let assignments = assigned.map(|name| format!("{name} = values({name})"));
        format!(
            " on duplicate key update {}",
            joined([format!("{first} = {guard}")].into_iter().chain(assignments), ", ")
        )
    }

    pub async fn update(&self, db: &Connection, step: &Step<'_>) -> Result<Vec<usize>> {
        let (key, is_loading) = (&step.table.shape.layout.key, step.table.shape.loading);
        let may_insert = self.key_is_primary && key.iter().all(|at| self.writable.contains(at));
        let is_plain =
            |edit: &Edit<'_>| may_insert && edit.new.is_complete() && edit.old.pick(key).eq(edit.new.pick(key));
        let clause = self.upsert_clause(key, !step.table.uniques.is_empty());
        let statement = |batch: &[Edit<'_>]| {
            if let [edit] = batch {
                let mut sql = Statement::new(&format!("update {} set ", self.by_key));
                self.assign(&mut sql, edit.new)?;
                return self.has_values(sql.push(" where "), key, edit.old).map(|()| sql);
            }
            let mut sql = self.insertion(&self.name, batch.iter().map(|edit| edit.new))?;
            sql.push(&clause);
            Ok(sql)
        };
        let (mut lacking, mut next) = (Vec::new(), 0);
        for edits in step.edits.chunk_by(|a, b| is_plain(a) && is_plain(b)).collect::<Vec<_>>() {
            for (batch, answer) in in_batches(db, edits, statement).await? {
                match (batch.len(), answer.affected) {
                    (1, 0) => lacking.push(next),
                    (1, 1) => {}
                    (1, _) => return Err(is_twice(db)),
                    (count, _) if is_loading || answer.info.contains(&format!("Duplicates: {count} ")) => {}
                    _ => return Err(Kind::Mismatch.because("a row is missing")),
                }
                next += batch.len();
            }
        }
        Ok(lacking)
    }
}
