//! Changes the children of given parents, in one table.

use bytes::Bytes;
use qrep_common::Result;
use qrep_common::cascade::Reference;
use qrep_common::shape::TableName;

use super::describe::Detail;
use super::rows::in_batches;
use super::statement::Statement;
use crate::mysql::connection::Connection;
use crate::mysql::quoting::{self, identifier};
use crate::mysql::table_reader::encode;
use crate::sql_text::joined;
use crate::target::{Edit, Step};

impl Detail {
    fn of_parents(&self, mut sql: Statement, batch: &[Edit<'_>]) -> Result<Statement> {
        sql.push(" where ").each(batch, " or ", |sql, edit| {
            sql.each(self.columns.iter().zip(edit.old), " and ", |sql, (column, cell)| column.refers_to(sql, cell))
        })?;
        Ok(sql)
    }

    pub async fn cascade(&self, db: &Connection, step: &Step<'_>) -> Result<Vec<usize>> {
        for edits in step.edits.chunk_by(|a, b| a.new == b.new).collect::<Vec<_>>() {
            let statement = |batch: &[Edit<'_>]| {
                let mut sql = Statement::default();
                match batch[0].new {
                    new if new.is_empty() => drop(sql.push("delete from ").push(&self.name)),
                    new => self.assign(sql.push("update ").push(&self.name).push(" set "), new)?,
                }
                self.of_parents(sql, batch)
            };
            in_batches(db, edits, statement).await?;
        }
        Ok(Vec::new())
    }

    pub async fn select(&self, db: &Connection, step: &Step<'_>, columns: &[String]) -> Result<Vec<Bytes>> {
        let attributes = columns.iter().filter_map(|name| self.table.attribute(name));
        let (types, values): (Vec<_>, Vec<_>) = attributes.map(|found| (found.typed(), found.selected())).unzip();
        let select = format!("select distinct {} from {}", values.join(", "), self.name);
        let answers = in_batches(db, &step.edits, |batch| self.of_parents(Statement::new(&select), batch)).await?;
        Ok(answers.iter().flat_map(|(_, answer)| &answer.rows).map(|row| encode(&types, row)).collect())
    }

    pub async fn remove_orphans(&self, db: &Connection, reference: &Reference<TableName>) -> Result<bool> {
        let pairs = || {
            self.columns.iter().map(|own| &own.name).zip(reference.parent_columns.iter().map(|name| identifier(name)))
        };
        let is_parent = joined(pairs().map(|(own, theirs)| format!("c.{own} = p.{theirs}")), " and ");
        let is_orphan =
            joined(pairs().map(|(own, theirs)| format!("c.{own} is not null and p.{theirs} is null")), " and ");
        let (children, parents) = (&self.name, quoting::table(&reference.parent));
        let sql = format!("delete c from {children} c left join {parents} p on {is_parent} where {is_orphan}");
        Ok(Statement::new(&sql).run(db).await?.affected > 0)
    }
}
