//! Removes the rows that are in the way of a write, and hands them over whole.

use qrep_common::Result;
use qrep_common::change::Op;
use qrep_common::row::{Cell, Row};

use super::describe::{Clash, Detail};
use super::rows::in_batches;
use super::statement::Statement;
use crate::mysql::catalog::Attribute;
use crate::mysql::connection::{Connection, Parameter};
use crate::mysql::table_reader::encode;
use crate::portable;
use crate::sql_text::joined;
use crate::target::{Edit, Evicted, Step};

fn cell(row: Row<'_>, at: usize) -> Cell<'_> {
    { row }.nth(at).unwrap_or(Cell::Absent)
}

impl Detail {
    /// With `exactly`, a text under another collation than the source's must have the same bytes too.
    fn clashes_with(&self, sql: &mut Statement, clash: &Clash, row: Row<'_>, exactly: bool) -> Result<()> {
        sql.each(clash, " and ", |sql, &(at, prefix)| {
            let (column, value) = (&self.columns[at], cell(row, at));
            let Some(length) = prefix else {
                let is_exact = exactly && column.has_other_collation();
                return if is_exact { column.is_identical(sql, value) } else { column.compare(sql, "=", value) };
            };
            // The pattern lets the index be used. Wildcards in the value only widen it, and a backslash becomes one.
            column.value(sql.push(&format!("{} like concat(replace(rtrim(left(", column.name)), value)?;
            column.value(
                sql.push(&format!(", {length})), '\\\\', '_'), '%') and left({}, {length}) = left(", column.name)),
                value,
            )?;
            sql.push(&format!(", {length})"));
            Ok(())
        })
    }

    /// The table, and the condition on the rows that one edit would clash with.
    fn in_the_way(&self, sql: &mut Statement, step: &Step<'_>, clash: &Clash, edit: &Edit<'_>) -> Result<()> {
        self.clashes_with(sql.push(" where "), clash, edit.new, false)?;
        if step.op == Op::Update {
            self.has_values(sql.push(" and not ("), &step.table.shape.layout.key, edit.old)?;
            sql.push(")");
        }
        Ok(())
    }

    async fn evict_one(&self, db: &Connection, step: &Step<'_>, clash: &Clash, edit: &Edit<'_>) -> Result<Vec<String>> {
        let attributes = &self.table.attributes;
        let mut sql = Statement::new(&format!("select {}, ", joined(attributes.iter().map(Attribute::selected), ", ")));
        self.clashes_with(&mut sql, clash, edit.new, true)?;
        self.in_the_way(sql.push(" from ").push(&self.name), step, clash, edit)?;
        let found = sql.run(db).await?.rows;
        if found.is_empty() {
            return Ok(Vec::new());
        }
        if found.iter().any(|row| row.as_ref(attributes.len()) != Some(&Parameter::Int(1))) {
            let names = self.names(
                &clash
                    .iter()
                    .map(|(at, _)| *at)
                    .filter(|&at| self.columns[at].has_other_collation())
                    .collect::<Vec<_>>(),
            );
            let remedy = "Give it a collation that tells them apart, such as utf8mb4_0900_bin or utf8mb4_nopad_bin";
            return Err(db.refuse(format_args!(
                "the collation of column {names} holds this value equal to another row's. {remedy}"
            )));
        }
        let mut sql = Statement::new(&format!("delete from {}", self.name));
        self.in_the_way(&mut sql, step, clash, edit)?;
        if sql.run(db).await?.affected != found.len() as u64 {
            return Err(db
                .address
                .error(qrep_common::Kind::Contention, "a row has changed while it was being removed"));
        }
        let (types, columns): (Vec<_>, Vec<_>) = attributes.iter().map(|found| (found.typed(), found.column())).unzip();
        Ok(found.iter().map(|row| portable::render(columns.iter().zip(Row(&encode(&types, row))))).collect())
    }

    pub async fn evict(&self, db: &Connection, step: &Step<'_>) -> Result<Vec<Evicted>> {
        // A load repeats rows that the stream has brought, and these need no record.
        if step.op == Op::Insert && step.table.shape.loading {
            let removal = |batch: &[Edit<'_>]| {
                let mut sql = Statement::new(&format!("delete {} from {} where ", self.name, self.by_key));
                sql.each(batch, " or ", |sql, edit| self.has_row(sql, edit.new)).map(|()| sql)
            };
            in_batches(db, &step.edits, removal).await?;
        }
        let mut evicted = Vec::new();
        for clash in &self.clashes {
            let probe = |batch: &[Edit<'_>]| {
                let mut sql = Statement::new(&format!("select 1 from {} where ", self.name));
                sql.each(batch, " or ", |sql, edit| self.clashes_with(sql, clash, edit.new, false))?;
                sql.push(" limit 1");
                Ok(sql)
            };
            // An absent value is bound as NULL, which clashes with nothing.
            let mut next = 0;
            for (batch, answer) in in_batches(db, &step.edits, probe).await? {
                for (at, edit) in batch.iter().enumerate().filter(|_| !answer.rows.is_empty()) {
                    let rows = self.evict_one(db, step, clash, edit).await?;
                    evicted.extend(rows.into_iter().map(|json| Evicted {
                        edit: Some(next + at),
                        json,
                        identical: false,
                    }));
                }
                next += batch.len();
            }
        }
        Ok(evicted)
    }
}
