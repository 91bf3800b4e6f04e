//! Remembers the partitions of published tables, and prepares new ones.
//!
//! The log names only the partition. By the time that it is read, the partition may have been detached or dropped, and
//! the catalog no longer says where it belonged. So `ibmqrep_partitions` keeps that until the slot has passed its end.

use qrep_common::Result;
use serde::Deserialize;

use super::connection::Connection;
use super::publication::set_identity_full;

/// `leaves(root, oid)`: the partitions of each table in publication `$1`, found without taking their locks.
const LEAVES: &str = "
    with recursive tree(root, oid) as (
        select prrelid, prrelid from pg_publication_rel join pg_publication p on p.oid = prpubid
            join pg_class c on c.oid = prrelid where pubname = $1 and relkind = 'p'
        union all select root, inhrelid from tree join pg_inherits on inhparent = tree.oid),
    leaves as (select tree.* from tree join pg_class using (oid) where relkind <> 'p')";
const IS_NEW: &str = "not exists (select from {asn}.ibmqrep_partitions
    where (partition_id, source_id) = (leaves.oid, root) and gone_at is null)";

#[derive(Deserialize)]
struct NewLeaf {
    root: u32,
    oid: u32,
    sql_name: String,
    /// Its changes carry whole rows, or a key that is unique across its whole table.
    is_identified: bool,
}

#[derive(Deserialize)]
pub struct Partition {
    pub name: String,
    pub bound: String,
    pub condition: String,
}

impl Connection {
    fn over_leaves(&self, sql: &str) -> String {
        self.in_control_schema(&format!("{LEAVES} {sql}"))
    }

    /// Whatever needs a lock that is not to be had is left for the next call.
    pub async fn tend_partitions(&self) -> Result<()> {
        let publication = self.publication_name();
        let new = self.over_leaves(&format!(
            "select root::int8, oid::int8, oid::regclass::text as sql_name, relreplident = 'f' or exists (
                 select from pg_index join pg_inherits on inhrelid = indexrelid where indrelid = leaves.oid and indimmediate
                 and (relreplident = 'd' and indisprimary or relreplident = 'i' and indisreplident)
                 and exists (select from pg_partition_ancestors(indexrelid) join pg_index up on up.indexrelid = relid
                             where up.indrelid = root)) as is_identified
             from leaves join pg_class using (oid) where relkind = 'r' and {IS_NEW}"
        ));
        for leaf in self.structs::<NewLeaf>(&new, &[&publication]).await? {
            // A new partition does not inherit its replica identity.
            if !leaf.is_identified {
                if !self.try_ddl(&set_identity_full(&leaf.sql_name, "50ms")).await? {
                    continue;
                }
                tracing::info!("set REPLICA IDENTITY FULL on new partition {}", leaf.sql_name);
            }
            self.remember(&leaf).await?;
        }
        let forget = self.over_leaves(
            ", gone as (update {asn}.ibmqrep_partitions set gone_at = pg_current_wal_insert_lsn()
                 where gone_at is null and (partition_id, source_id) not in (select oid, root from leaves))
             delete from {asn}.ibmqrep_partitions
             where gone_at < (select confirmed_flush_lsn from pg_replication_slots where slot_name = $2)",
        );
        self.rows(&forget, &[&publication, &self.slot_name().await?]).await.map(drop)
    }

    async fn remember(&self, NewLeaf { oid, root, .. }: &NewLeaf) -> Result<()> {
        let sql = format!(
            "set local lock_timeout = '50ms';
             insert into {{asn}}.ibmqrep_partitions select oid, {root}, relname, pg_get_expr(relpartbound, 0),
                 coalesce(pg_get_partition_constraintdef(oid), 'true') from pg_class where oid = {oid} and relispartition
             on conflict (partition_id, source_id) do update
                 set name = excluded.name, bound = excluded.bound, condition = excluded.condition, gone_at = null"
        );
        self.try_ddl(&self.in_control_schema(&sql)).await.map(drop)
    }

    /// The published tables of which `relation` was a partition.
    pub async fn former_tables(&self, relation: u32) -> Result<Vec<u32>> {
        let sql = "select source_id from {asn}.ibmqrep_partitions where partition_id = $1 order by 1";
        self.column(&self.in_control_schema(sql), &[&relation]).await
    }

    /// The partitions that `table` has, or had in the part of the log that may still be read.
    pub async fn partitions_of(&self, table: u32) -> Result<Vec<u32>> {
        let sql = self.over_leaves(
            "select oid from leaves where root = $2 union select partition_id from {asn}.ibmqrep_partitions where source_id = $2",
        );
        self.column(&sql, &[&self.publication_name(), &table]).await
    }

    /// As it is now, or else as it was last known.
    pub async fn partition(&self, oid: u32) -> Result<Option<Partition>> {
        let sql = "select * from (
                select relname::text as name, pg_get_expr(relpartbound, 0) as bound,
                    coalesce(pg_get_partition_constraintdef(oid), 'true') as condition, 1 as rank
                from pg_class where oid = $1 and relispartition
                union all select name, bound, condition, 2 from {asn}.ibmqrep_partitions
                where partition_id = $1) known order by rank limit 1";
        Ok(self.structs(&self.in_control_schema(sql), &[&oid]).await?.pop())
    }

    pub async fn unlogged_partition_faults(&self) -> Result<Vec<String>> {
        let sql = self.over_leaves(
            "select distinct oid::regclass::text from leaves join pg_class using (oid) where relpersistence <> 'p' or relkind <> 'r'",
        );
        let names: Vec<String> = self.column(&sql, &[&self.publication_name()]).await?;
        let server = &self.address.server;
        let remedy = "Detach it, or run ALTER TABLE … SET LOGGED and copy its rows to the target";
        Ok(names
            .iter()
            .map(|name| format!("server {server}: partition {name} is not written to the log. {remedy}"))
            .collect())
    }
}
