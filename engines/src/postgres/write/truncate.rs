//! Empties a target table, or the rows of it that were one partition at the source.

use qrep_common::Result;
use qrep_common::row::Row;

use super::describe::Detail;
use crate::postgres::catalog::TREE;
use crate::postgres::connection::Connection;

/// `part` is empty, or holds the source partition's name, bound and condition.
pub async fn truncate(db: &Connection, table: &Detail, part: Row<'_>) -> Result<()> {
    let empty = |rows: &str| format!("{} {rows}", if table.can_truncate { "truncate" } else { "delete from" });
    let texts: Vec<_> = part.map(|cell| String::from_utf8_lossy(cell.value().unwrap_or_default())).collect();
    let [name, bound, condition] = &texts[..] else { return db.run(&empty(&table.rows)).await };

    // The same partition is the surest answer: the condition of a default partition may be newer than the log.
    let sql = format!(
        "select oid::regclass::text from pg_class where oid = any({TREE}) and relname = $2::text
         and pg_get_expr(relpartbound, 0) = $3"
    );
    if let [partition] = &db.column::<String>(&sql, &[&table.oid, name, bound]).await?[..] {
        return db.run(&empty(partition)).await;
    }
    // A hash partition's condition names the source's table by its OID.
    if condition.contains("satisfies_hash_partition(") {
        return Err(db.refuse(format_args!("the source truncated partition {name} ({bound}), which the target lacks")));
    }
    // Prepared, so that it cannot be more than one statement.
    db.checked(db.client.execute(&format!("delete from {} where {condition}", table.rows), &[]).await).map(drop)
}
