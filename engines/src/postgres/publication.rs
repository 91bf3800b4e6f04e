//! Getting a table's changes into the log, without ever failing or stalling the application's writes.

use qrep_common::Result;
use qrep_common::definition::{START_OVER, SourceTable};
use qrep_common::shape::TableName;
use serde::Deserialize;

use super::catalog::{Index, PUBLISHES_GENERATED, Table};
use super::connection::Connection;
use super::definition;
use super::quoting::{self, identifier};
use crate::patience::Patience;
use crate::session::Examined;

#[derive(Deserialize)]
struct Leaf {
    sql_name: String,
    is_logged: bool,
    is_full: bool,
    /// The columns of its replica identity's index, sorted; none if it has no such index.
    identity: Vec<String>,
}

/// The ordinary tables that hold the rows of the tables `$1`.
const LEAVES: &str = "
    select c.oid::regclass::text as sql_name, relpersistence = 'p' and relkind = 'r' as is_logged,
        relreplident = 'f' as is_full,
        array(select attname from pg_index join pg_attribute on attrelid = indrelid
                and attnum = any((indkey::int2[])[0:indnkeyatts - 1])
              where indrelid = c.oid and indimmediate and indisvalid
                and (relreplident = 'd' and indisprimary or relreplident = 'i' and indisreplident)
              order by attname::text collate \"C\") as identity
    from pg_class c where relkind <> 'p' and c.oid in (
        select unnest($1::oid[]) union select relid from unnest($1::oid[]) root, pg_partition_tree(root))";

/// The weaker lock comes first, because waiting for it holds up no writer and makes autovacuum give way.
pub fn set_identity_full(sql_name: &str, first_wait: &str) -> String {
    format!(
        "set local lock_timeout = '{first_wait}'; lock table only {0} in share update exclusive mode;
         set local lock_timeout = '50ms'; alter table only {0} replica identity full",
        sql_name
    )
}

impl Connection {
    pub async fn create_publication(&self) -> Result<()> {
        let name = self.publication_name();
        if self.rows("select from pg_publication where pubname = $1", &[&name]).await?.is_empty() {
            // Through the root, a partition's TRUNCATE would not be sent.
            let mut options = "publish_via_partition_root = false".to_owned();
            if self.version >= PUBLISHES_GENERATED {
                options += ", publish_generated_columns = stored";
            }
            let signals = self.in_control_schema("{asn}.ibmqrep_signal");
            self.run(&format!("create publication {} for table {signals} with ({options})", identifier(&name))).await?;
        }
        Ok(())
    }

    async fn published(&self) -> Result<Vec<u32>> {
        let sql = "select prrelid from pg_publication_rel join pg_publication p on p.oid = prpubid where pubname = $1";
        self.column(sql, &[&self.publication_name()]).await
    }

    async fn is_published(&self, table: u32) -> Result<bool> {
        let sql = "select from pg_publication_rel join pg_publication p on p.oid = prpubid
                   where pubname = $1 and prrelid = $2";
        Ok(!self.rows(sql, &[&self.publication_name(), &table]).await?.is_empty())
    }

    /// The leaves whose changes would not carry the table's key, or its whole rows if it has none.
    async fn leaves_lacking_key(&self, table: &SourceTable) -> Result<Vec<Leaf>> {
        let mut key = table.key.clone();
        key.sort();
        let leaves: Vec<Leaf> = self.structs(LEAVES, &[&vec![table.id as u32]]).await?;
        if let Some(leaf) = leaves.iter().find(|leaf| !leaf.is_logged) {
            let name = &leaf.sql_name;
            return Err(
                self.refuse(format_args!("{name} is not written to the log. Run: ALTER TABLE {name} SET LOGGED"))
            );
        }
        Ok(leaves.into_iter().filter(|leaf| !leaf.is_full && (key.is_empty() || leaf.identity != key)).collect())
    }

    /// The replica identity's index, else the primary key, else the shortest unique index without NULLs.
    fn choose_key(&self, table: &Table, indexes: &[Index]) -> Vec<String> {
        let usable = |name: &String| table.attribute(name).is_some_and(|found| found.not_null && self.is_in_log(found));
        let unique = || indexes.iter().filter(|index| index.is_unique && !index.is_deferrable);
        let candidates = unique().filter(|index| index.is_identity).chain(unique());
        candidates.filter_map(Index::plain_columns).find(|columns| columns.iter().all(usable)).unwrap_or_default()
    }

    pub async fn examine(&self, name: &TableName) -> Result<Examined> {
        let found = self.table_named(name).await?;
        let refuse = |why: &str| Err(self.refuse(format_args!("{name} {why}")));
        if !matches!(found.class, 'r' | 'p') || found.attributes.is_empty() {
            return refuse("is not a table with columns");
        } else if !found.is_logged {
            return refuse(&format!("is not written to the log. Run: ALTER TABLE {} SET LOGGED", quoting::table(name)));
        } else if !found.is_owned {
            return refuse("belongs to another role. Make the site file's user a member of that role");
        } else if found.hides_rows {
            return refuse("hides rows from the site file's user. Give that user BYPASSRLS");
        }
        let indexes = self.indexes(found.oid).await?;
        let table = SourceTable { id: found.oid.into(), name: name.clone(), key: self.choose_key(&found, &indexes) };
        let computed: Vec<_> = found
            .attributes
            .iter()
            .filter(|column| !self.is_in_log(column))
            .map(|column| column.name.clone())
            .collect();

        let lacking = self.leaves_lacking_key(&table).await?;
        let leaves: Vec<Leaf> = self.structs(LEAVES, &[&vec![found.oid]]).await?;
        let needs_whole_rows = !lacking.is_empty() || leaves.iter().any(|leaf| leaf.is_full);
        if let Some(column) = computed.first().filter(|_| needs_whole_rows && self.version >= PUBLISHES_GENERATED) {
            return refuse(&format!(
                "needs REPLICA IDENTITY FULL, under which virtual column {column} would make its updates fail. \
                 Give it a primary key and the default replica identity"
            ));
        }
        let mut steps: Vec<_> = lacking
            .iter()
            .map(|leaf| {
                let name = &leaf.sql_name;
                format!("set REPLICA IDENTITY FULL on {name}, which has no usable one (brief ACCESS EXCLUSIVE lock)")
            })
            .collect();
        if !self.is_published(found.oid).await? {
            steps.push(format!("publish {name} (SHARE UPDATE EXCLUSIVE lock), and wait for its open writers"));
        }
        let sql = "select inhrelid::regclass::text from pg_inherits where inhparent = $1 order by 1";
        if found.class == 'r' {
            let children: Vec<String> = self.column(sql, &[&found.oid]).await?;
            steps.extend(children.iter().map(|child| {
                format!("note: {child} inherits from {name}, and its rows need a subscription of their own")
            }));
        }
        let types = self.types_of(&found).await?;
        let layout = self.layout(&found, &types, &table.key, None).await?;
        let definition = definition::of(&found, &types, &indexes, &table.key);
        Ok(Examined { table, layout, computed, steps, cascades_through: Vec::new(), definition })
    }

    /// The identity comes first: PostgreSQL fails the updates of a published table that has none.
    pub async fn publish_table(&self, table: &SourceTable) -> Result<()> {
        let mut statements: Vec<_> =
            self.leaves_lacking_key(table).await?.iter().map(|leaf| set_identity_full(&leaf.sql_name, "5s")).collect();
        if !self.is_published(table.id as u32).await? {
            let (publication, name) = (identifier(&self.publication_name()), quoting::table(&table.name));
            statements
                .push(format!("set local lock_timeout = '5s'; alter publication {publication} add table only {name}"));
        }
        let mut patience = Patience::default();
        for statement in statements {
            while !self.try_ddl(&statement).await? {
                patience.pause(format!("a lock on {}", table.name)).await;
            }
        }
        self.tend_partitions().await?;
        // A transaction that wrote the table before it was published would be decoded only in part.
        self.outwait_writers(table).await
    }

    /// A table that is dropped and made again, or taken out of the publication, goes quiet without an error.
    pub async fn unpublished_faults(&self) -> Result<Vec<String>> {
        // In this order, because a table is published before it is subscribed.
        let subscriptions = crate::control::capture::subscriptions(self).await?.into_iter();
        let published: hashbrown::HashSet<_> = self.published().await?.into_iter().map(u64::from).collect();
        let faults = subscriptions.filter(|found| !published.contains(&found.source.id)).map(|found| {
            let (server, table) = (&self.address.server, found.source.name);
            format!("server {server}: table {table} has been dropped or is no longer published. {START_OVER}")
        });
        Ok(faults.chain(self.unlogged_partition_faults().await?).collect())
    }
}
