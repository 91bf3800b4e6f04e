//! The `Session` of a PostgreSQL server.

use async_trait::async_trait;
use bytes::Bytes;
use qrep_common::definition::SourceTable;
use qrep_common::position::{Micros, Position};
use qrep_common::shape::{Layout, Shape, TableName};
use qrep_common::{Kind, Result};
use serde::Deserialize;

use super::connection::Connection;
use super::quoting::{self, identifier};
use super::raw::{self, RawConnection};
use super::{FAMILY, definition, write};
use crate::control;
use crate::definition::TableDefinition;
use crate::session::{Examined, Lock, LogHealth, Session, SessionId, Side, Spelling};
use crate::target::{self, TargetTable};

const OLDEST_VERSION: i32 = 140_000;
const DEFAULT_SCHEMA: Spelling<'static> = Spelling { text: "public", exact: true };

#[derive(Deserialize)]
struct Settings {
    role: String,
    database: String,
    is_standby: bool,
    may_create: bool,
    wal_level: String,
    has_slot_to_spare: bool,
}

#[async_trait]
impl Session for Connection {
    fn id(&self) -> SessionId {
        self.pid.into()
    }

    fn family(&self) -> &'static str {
        FAMILY
    }

    async fn now(&self) -> Result<Micros> {
        self.value("select (extract(epoch from clock_timestamp()) * 1000000)::int8", &[]).await
    }

    async fn try_lock(&self, lock: Lock<'_>) -> Result<bool> {
        self.value("select pg_try_advisory_lock($1)", &[&self.lock_key(lock)]).await
    }

    async fn is_locked(&self, lock: Lock<'_>) -> Result<bool> {
        Ok(!self.holders(self.lock_key(lock)).await?.is_empty())
    }

    async fn end_agents(&self, queue: &str) -> Result<()> {
        self.terminate_agents(queue).await
    }

    async fn control_schemas(&self) -> Result<Vec<(String, Side)>> {
        let sql = "select nspname::text from pg_class join pg_namespace n on n.oid = relnamespace
                   where relname = $1 and relkind = 'r' order by 1";
        let mut found = Vec::new();
        for side in [Side::Capture, Side::Apply] {
            let schemas: Vec<String> = self.column(sql, &[&control::tables(side)[0]]).await?;
            found.extend(schemas.into_iter().map(|schema| (schema, side)));
        }
        Ok(found)
    }

    async fn has_control_tables(&self, side: Side) -> Result<bool> {
        let name = format!("{}.{}", identifier(&self.address.control_schema), control::tables(side)[0]);
        self.value("select to_regclass($1) is not null", &[&name]).await
    }

    async fn check_server(&self, side: Side) -> Result<()> {
        if self.version < OLDEST_VERSION {
            return Err(self.refuse("it is older than PostgreSQL 14"));
        }
        let address = self.address.clone();
        if raw::aside(move || RawConnection::open(&address, false)?.is_pooled()).await? {
            return Err(self.refuse("the URL leads to a connection pooler. Name the server itself in the site file"));
        }
        let sql = "select quote_ident(current_user) as role, quote_ident(current_database()) as database,
            pg_is_in_recovery() as is_standby, has_database_privilege(current_database(), 'create') as may_create,
            current_setting('wal_level') as wal_level,
            (select count(*) from pg_replication_slots where slot_name <> $1)
                < current_setting('max_replication_slots')::int as has_slot_to_spare";
        let settings = self.structs(sql, &[&self.slot_name().await?]).await?.pop();
        let Settings { role, database, is_standby, may_create, wal_level, has_slot_to_spare } =
            settings.ok_or_else(|| self.refuse("its settings cannot be read"))?;
        let problem = match side {
            _ if is_standby => "it is a standby. Name the primary in the site file".into(),
            _ if !may_create => {
                format!("{role} may not create a schema. Run: GRANT CREATE ON DATABASE {database} TO {role}")
            }
            Side::Capture if wal_level != "logical" => {
                format!("wal_level is {wal_level}. Run: ALTER SYSTEM SET wal_level = logical; then restart it")
            }
            Side::Capture if !has_slot_to_spare => {
                "it has no replication slot to spare. Raise max_replication_slots".into()
            }
            // Trying, unlike reading the role's attributes, also accepts a provider's own replication role.
            Side::Capture => {
                let address = self.address.clone();
                let tried = raw::aside(move || RawConnection::open(&address, true).map(drop)).await;
                return tried.map_err(|error| match error.kind {
                    Kind::Refused => error.kind.because(format_args!("{error}. Run: ALTER ROLE {role} REPLICATION")),
                    _ => error,
                });
            }
            Side::Apply => {
                match self.run("set session_replication_role = replica; reset session_replication_role").await {
                    Err(error) if error.kind == Kind::Refused => format!(
                        "{role} may not turn triggers off. Run: GRANT SET ON PARAMETER session_replication_role TO {role}"
                    ),
                    other => return other,
                }
            }
        };
        Err(self.refuse(problem))
    }

    async fn create_control_tables(&self, side: Side) -> Result<()> {
        match side {
            Side::Capture => {
                self.run(&self.in_control_schema(include_str!("control_capture.sql"))).await?;
                self.create_publication().await
            }
            Side::Apply => self.run(&self.in_control_schema(include_str!("control_apply.sql"))).await,
        }
    }

    async fn drop_control_tables(&self, side: Side) -> Result<()> {
        if side == Side::Capture {
            self.drop_slot().await?;
            self.run(&format!("drop publication if exists {}", identifier(&self.publication_name()))).await?;
        }
        let own = (side == Side::Capture).then_some(&"ibmqrep_partitions");
        let tables =
            quoting::joined(control::tables(side).iter().chain(own).map(|table| format!("{{asn}}.{table}")), ", ");
        self.run(&self.in_control_schema(&format!("drop table if exists {tables}"))).await
    }

    async fn retain_log(&self) -> Result<(Position, Bytes)> {
        Ok((self.create_slot().await?, Bytes::new()))
    }

    async fn log_health(&self) -> Result<LogHealth> {
        let mut health = LogHealth { retained_bytes: None, faults: self.unpublished_faults().await? };
        match self.slot().await {
            Ok(slot) => health.retained_bytes = Some(slot.retained_bytes),
            Err(error) if error.kind == Kind::Damaged => health.faults.push(error.message),
            Err(error) => return Err(error),
        }
        Ok(health)
    }

    async fn find_tables(&self, schema: Option<Spelling<'_>>, name: Spelling<'_>) -> Result<Vec<TableName>> {
        let sql = "select nspname as schema, relname as name from pg_class join pg_namespace n on n.oid = relnamespace
                   where relkind in ('r', 'p', 'v', 'm', 'f')
                   and (nspname = $1::text or not $2 and lower(nspname collate \"default\") = lower($1))
                   and (relname = $3::text or not $4 and lower(relname collate \"default\") = lower($3)) order by 1, 2";
        let part = schema.unwrap_or(DEFAULT_SCHEMA);
        let found: Vec<TableName> = self.structs(sql, &[&part.text, &part.exact, &name.text, &name.exact]).await?;
        // Among names that differ only in case, it means what it would in SQL.
        let as_in_sql = self.new_table_name(schema, name);
        Ok(if found.contains(&as_in_sql) { vec![as_in_sql] } else { found })
    }

    fn new_table_name(&self, schema: Option<Spelling<'_>>, name: Spelling<'_>) -> TableName {
        let folded =
            |part: Spelling<'_>| if part.exact { part.text.to_owned() } else { part.text.to_ascii_lowercase() };
        TableName { schema: folded(schema.unwrap_or(DEFAULT_SCHEMA)), name: folded(name) }
    }

    async fn has_rows(&self, table: &TableName) -> Result<bool> {
        self.value(&format!("select exists (select from {})", self.table_named(table).await?.rows_sql()), &[]).await
    }

    async fn create_table(&self, name: &TableName, definition: &TableDefinition, trial: bool) -> Result<()> {
        let mut names =
            [&name.schema, &name.name].into_iter().chain(definition.columns.iter().map(|column| &column.name));
        if let Some(name) = names.find(|name| name.len() > 63) {
            return Err(self.refuse(format_args!("the name {name} is longer than 63 bytes")));
        }
        let schema = identifier(&name.schema);
        let mut sql = "begin;".to_owned();
        if self.value("select to_regnamespace($1) is null", &[&schema]).await? {
            sql += &format!("create schema {schema};");
        }
        sql += &format!("create table {} ({})", quoting::table(name), definition::parts(definition).join(", "));
        for columns in &definition.indexes {
            let columns = quoting::joined(columns.iter().map(|name| identifier(name)), ", ");
            sql += &format!("; create index on {} ({columns})", quoting::table(name));
        }
        let created = self.run(&sql).await;
        self.run(if trial || created.is_err() { "rollback" } else { "commit" }).await?;
        created
    }

    async fn examine_source(&self, table: &TableName) -> Result<Examined> {
        self.examine(table).await
    }

    async fn publish(&self, table: &SourceTable) -> Result<()> {
        self.publish_table(table).await
    }

    async fn tend_published(&self) -> Result<()> {
        self.tend_partitions().await
    }

    async fn target_steps(&self, _: &TableName) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn prepare_target(&self, table: &TableName) -> Result<()> {
        write::pass_existing_rows(self, table).await
    }

    async fn own_layout(&self, table: &TableName, columns: &[String]) -> Result<Layout> {
        let table = self.table_named(table).await?;
        let types = self.types_of(&table).await?;
        let own = table.attributes.iter().map(|own| types.column(&own.name, own.type_oid, own.modifier, None));
        target::pick_columns(FAMILY, &table.table_name(), &own.collect::<Result<Vec<_>>>()?, columns)
    }

    async fn describe_target(&self, shape: Shape) -> Result<TargetTable> {
        write::describe(self, shape).await
    }
}
