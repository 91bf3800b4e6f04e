//! Deletes rows of a table that has no key: for each edit, exactly one of the rows that hold its values.

use qrep_common::Result;

use super::describe::Detail;
use super::rows::{in_batches, missing};
use super::statement::Statement;
use crate::mysql::connection::Connection;
use crate::mysql::types::Type;
use crate::sql_text::joined;
use crate::target::Step;

/// Each edit alone may scan the table. From this many on, they share a few scans.
const SHARED_SCAN_FROM: usize = 16;

impl Detail {
    /// The same for two rows exactly when they hold the same values.
    fn digest(&self) -> String {
        let cells = self.writable.iter().map(|&at| &self.columns[at]).map(|column| {
            let name = &column.name;
            // A float prints with fewer digits than it has, and so may a double that needs room for its sign.
            let is_float = matches!(column.target.typed(), Type::Float | Type::Double(_));
            let value = if is_float { format!("concat(sign({name}), abs({name} + 0e0))") } else { name.clone() };
            format!("ifnull(sha2(cast({value} as binary), 256), '')")
        });
        format!("unhex(sha2(concat_ws(',', {}), 256))", joined(cells, ", "))
    }

    pub async fn delete_keyless(&self, db: &Connection, step: &Step<'_>) -> Result<Vec<usize>> {
        if step.edits.len() >= SHARED_SCAN_FROM {
            return if self.delete_by_digest(db, step).await? < step.edits.len() {
                missing(step)
            } else {
                Ok(Vec::new())
            };
        }
        let mut lacking = Vec::new();
        for (at, edit) in step.edits.iter().enumerate() {
            let mut sql = Statement::new(&format!("delete from {} where ", self.name));
            self.has_row(&mut sql, edit.old)?;
            sql.push(" limit 1");
            lacking.extend((sql.run(db).await?.affected == 0).then_some(at));
        }
        Ok(lacking)
    }

    /// The edits go into a temporary table of the same types, so that the server computes both digests alike.
    /// No statement can single out some of several equal rows, so all go and the surplus is put back.
    async fn delete_by_digest(&self, db: &Connection, step: &Step<'_>) -> Result<usize> {
        let [edits, wanted, held] =
            ["edits", "wanted", "held"].map(|name| db.in_control_schema(&format!("{{asn}}.qrep_{name}")));
        let (table, digest) = (&self.name, self.digest());
        let stored = self.table.attributes.iter().filter(|column| !column.is_generated);
        let stored = joined(stored.map(|column| crate::mysql::quoting::identifier(&column.name)), ", ");
        let run = async |sql: String| Statement { is_singular: true, ..Statement::new(&sql) }.run(db).await;

        db.run(format!("drop temporary table if exists {edits}, {wanted}, {held}")).await?;
        db.run(format!("create temporary table {edits} select {} from {table} limit 0", self.names(&self.writable)))
            .await?;
        in_batches(db, &step.edits, |batch| {
            let sql = self.insertion(&edits, batch.iter().map(|edit| edit.old))?;
            Ok(Statement { is_singular: true, ..sql })
        })
        .await?;
        db.run(format!(
            "create temporary table {wanted} (qrep_digest binary(32) primary key)
             select {digest} as qrep_digest, count(*) as qrep_count from {edits} group by 1"
        ))
        .await?;
        db.run(format!(
            "create temporary table {held} select {stored} from (
                 select {stored}, qrep_count, row_number() over (partition by qrep_digest) as qrep_turn
                 from {table} straight_join {wanted} on qrep_digest = {digest}) alike where qrep_turn > qrep_count"
        ))
        .await?;
        let deleted =
            run(format!("delete {table} from {table} straight_join {wanted} on qrep_digest = {digest}")).await?;
        let restored = run(format!("insert into {table} ({stored}) select {stored} from {held}")).await?;
        db.run(format!("drop temporary table {edits}, {wanted}, {held}")).await?;
        Ok(deleted.affected.saturating_sub(restored.affected) as usize)
    }
}
