//! Completes the log's description of a relation from the catalog, which may be newer than the log.

use std::sync::Arc;

use bytes::Bytes;
use qrep_common::definition::TableId;
use qrep_common::row::{self, Cell};
use qrep_common::shape::Layout;
use qrep_common::{Kind, Result};

use super::pgoutput::Description;
use crate::control::SIGNAL_TABLE;
use crate::patience::Patience;
use crate::postgres::connection::Connection;
use crate::postgres::partitions::Partition;
use crate::postgres::types::Types;
use crate::postgres::{FAMILY, Format};
use crate::source::Relation;

pub struct Known {
    pub description: Description,
    pub relation: Arc<Relation>,
    /// For each column of the layout, its place in the log's tuples.
    pub order: Vec<usize>,
    pub is_signal_table: bool,
    /// The catalog shows no published table that it belongs to: it has been dropped, or is not visible yet.
    pub is_stray: bool,
}

async fn published_tables(db: &Connection, relation: u32) -> Result<Vec<TableId>> {
    let sql = "select prrelid from pg_publication_rel join pg_publication p on p.oid = prpubid where pubname = $2
               and (prrelid = $1 or prrelid in (select relid from pg_partition_ancestors($1::oid))) order by 1";
    Ok(db.column::<u32>(sql, &[&relation, &db.publication_name()]).await?.into_iter().map(TableId::from).collect())
}

/// Transaction `xid` has committed, with changes to relations that seemed to belong to nothing. If it made them
/// itself, the catalog now shows it, and the log must be read again.
pub async fn recheck_strays(db: &Connection, xid: u32, strays: &[Arc<Known>]) -> Result<()> {
    let mut patience = Patience::default();
    let sql = "select from pg_locks where locktype = 'transactionid' and transactionid::text = $1::oid::text";
    while !db.rows(sql, &[&xid]).await?.is_empty() {
        patience.pause("a committed transaction to become visible").await;
    }
    for stray in strays {
        let relation = stray.description.oid;
        if !published_tables(db, relation).await?.is_empty() {
            return Err(Kind::Outdated.because("a transaction wrote a partition that it had just made"));
        }
        if stray.relation.tables.is_empty() {
            tracing::warn!(
                "relation {relation} has left the publication's tables; changes to it since it was last seen are not sent"
            );
        }
    }
    Ok(())
}

/// `earlier` is what was known of the same relation until now.
pub async fn learn(
    db: &Connection,
    description: Description,
    earlier: Option<&Known>,
    serial: u64,
    format: &Format,
) -> Result<Known> {
    let logged = &description.columns;
    let mut order: Vec<usize> = (0..logged.len()).collect();
    order.sort_by_key(|&at| &logged[at].name);
    let types = Types::load(db, logged.iter().map(|column| column.type_oid).collect()).await?;
    let columns: Vec<_> = order
        .iter()
        .map(|&at| types.column(&logged[at].name, logged[at].type_oid, logged[at].modifier, Some(format)))
        .collect::<Result<_>>()?;
    let key = (0..order.len()).filter(|&at| logged[order[at]].in_identity && !description.identity_is_full).collect();
    let layout = Layout { family: FAMILY.into(), links: db.links(description.oid, &columns).await?, columns, key };
    let mut tables = published_tables(db, description.oid).await?;
    let is_stray = tables.is_empty();
    if is_stray {
        tables.extend(db.former_tables(description.oid).await?.into_iter().map(TableId::from));
    }
    if tables.is_empty() {
        tables.extend(earlier.iter().flat_map(|earlier| &earlier.relation.tables));
    }
    let partition =
        tables.iter().any(|&table| table != TableId::from(description.oid)).then(|| description.name.clone());
    let relation = Relation { serial, tables, partition, layout, onward: Vec::new() };
    let relation = match earlier.map(|earlier| &earlier.relation) {
        Some(old)
            if (&old.layout, &old.tables, &old.partition)
                == (&relation.layout, &relation.tables, &relation.partition) =>
        {
            old.clone()
        }
        _ => Arc::new(relation),
    };
    let is_signal_table = description.schema == db.address.control_schema && description.name == SIGNAL_TABLE;
    Ok(Known { is_signal_table, is_stray, relation, order, description })
}

/// What truncating `leaves` removes from each table that they belong to: all of it, or one partition at a time.
pub async fn truncated(db: &Connection, leaves: &[Arc<Known>]) -> Result<Vec<(TableId, Bytes)>> {
    let mut tables: Vec<TableId> = leaves.iter().flat_map(|leaf| leaf.relation.tables.iter().copied()).collect();
    tables.sort_unstable();
    tables.dedup();
    let mut removed = Vec::new();
    for table in tables {
        let own = leaves.iter().filter(|leaf| leaf.relation.tables.contains(&table));
        let own: Vec<u32> = own.map(|leaf| leaf.description.oid).collect();
        let root = table as u32;
        if own.contains(&root) || db.partitions_of(root).await?.iter().all(|member| own.contains(member)) {
            removed.push((table, Bytes::new()));
            continue;
        }
        for oid in own {
            let Some(Partition { name, bound, condition }) = db.partition(oid).await? else { continue };
            let part = [name, bound, condition];
            removed.push((table, row::encode(part.iter().map(|text| Cell::Value(text.as_bytes()))).into()));
        }
    }
    Ok(removed)
}
