//! The `Session` of a MySQL or MariaDB server.
//!
//! A control schema is a database, which the whole server shares. So its first table's comment names the database that
//! it serves, and it is hidden from a URL that names another.

use std::collections::BTreeSet;

use async_trait::async_trait;
use bytes::Bytes;
use qrep_common::definition::{START_OVER, Signal, SourceTable};
use qrep_common::position::{Micros, Position};
use qrep_common::shape::{Layout, Shape, TableName};
use qrep_common::{Kind, Result};

use super::catalog::Attribute;
use super::connection::Connection;
use super::quoting::{self, identifier, literal};
use super::{FAMILY, log, write};
use crate::control::{self, capture};
use crate::definition::TableDefinition;
use crate::session::{Examined, Lock, LogHealth, Session, SessionId, Side, Spelling};
use crate::sql_text::joined;
use crate::target::{self, TargetTable};

/// The names that a spelling may mean. Among those that differ only in case, it means the one that it spells.
fn meant(spelling: Spelling<'_>, ignores_case: bool, mut names: Vec<String>) -> Vec<String> {
    if names.iter().any(|name| name == spelling.text) {
        return vec![spelling.text.to_owned()];
    }
    let wanted = spelling.text.to_lowercase();
    names.retain(|name| (ignores_case || !spelling.exact) && name.to_lowercase() == wanted);
    names
}

impl Connection {
    async fn names(&self, sql: &str, parameters: &[&str]) -> Result<Vec<String>> {
        self.records(sql, parameters).await?.iter_mut().map(|row| row.text()).collect()
    }

    pub async fn schemas(&self) -> Result<Vec<String>> {
        self.names("select schema_name from information_schema.schemata", &[]).await
    }

    async fn tables_in(&self, schema: &str) -> Result<Vec<String>> {
        self.names("select table_name from information_schema.tables where table_schema = ?", &[schema]).await
    }

    /// The database that this side of our control schema serves, if it exists.
    async fn served_database(&self, side: Side) -> Result<Option<String>> {
        let sql = "select table_comment from information_schema.tables where table_schema = ? and table_name = ?";
        Ok(self.names(sql, &[&self.address.control_schema, control::tables(side)[0]]).await?.pop())
    }

    /// A table that is dropped or renamed while capture is down would otherwise show no fault.
    async fn missing_table_faults(&self) -> Result<Vec<String>> {
        let mut missing: BTreeSet<_> =
            capture::subscriptions(self).await?.into_iter().map(|found| found.source.name).collect();
        for schema in missing.iter().map(|table| table.schema.clone()).collect::<BTreeSet<_>>() {
            for name in self.tables_in(&schema).await? {
                missing.remove(&TableName { schema: schema.clone(), name });
            }
        }
        let server = &self.address.server;
        Ok(missing
            .iter()
            .map(|table| format!("server {server}: table {table} has been dropped or renamed. {START_OVER}"))
            .collect())
    }
}

#[async_trait]
impl Session for Connection {
    fn id(&self) -> SessionId {
        self.id.into()
    }

    fn family(&self) -> &'static str {
        FAMILY
    }

    async fn now(&self) -> Result<Micros> {
        self.one("select timestampdiff(microsecond, '1970-01-01', utc_timestamp(6))").await?.int()
    }

    async fn try_lock(&self, lock: Lock<'_>) -> Result<bool> {
        self.take_lock(lock).await
    }

    async fn is_locked(&self, lock: Lock<'_>) -> Result<bool> {
        Ok(self.holder(lock).await? != 0)
    }

    async fn end_agents(&self, queue: &str) -> Result<()> {
        self.terminate_agents(queue).await
    }

    async fn control_schemas(&self) -> Result<Vec<(String, Side)>> {
        let sql = "select table_schema, table_comment from information_schema.tables where table_name = ? order by 1";
        let mut found = Vec::new();
        for side in [Side::Capture, Side::Apply] {
            for mut row in self.records(sql, &[control::tables(side)[0]]).await? {
                let schema = row.text()?;
                found.extend((row.text()? == self.address.database).then_some((schema, side)));
            }
        }
        Ok(found)
    }

    async fn has_control_tables(&self, side: Side) -> Result<bool> {
        Ok(self.served_database(side).await?.is_some_and(|database| database == self.address.database))
    }

    async fn check_server(&self, side: Side) -> Result<()> {
        self.check_settings(side).await?;
        let schema = &self.address.control_schema;
        match self.served_database(side).await?.filter(|database| *database != self.address.database) {
            Some(other) => Err(self.refuse(format_args!(
                "control schema {schema} already serves database {other}. Name another with SET CAPTURE SCHEMA or SET \
                 APPLY SCHEMA"
            ))),
            None => Ok(()),
        }
    }

    async fn create_control_tables(&self, side: Side) -> Result<()> {
        let sql =
            if side == Side::Capture { include_str!("control_capture.sql") } else { include_str!("control_apply.sql") };
        // The table that marks the side comes last, since these statements cannot be one transaction.
        for statement in self.in_control_schema(sql).split_inclusive(";\n") {
            let statement = statement.replace("{options}", "engine = InnoDB row_format = dynamic collate utf8mb4_bin");
            self.run(statement.replace("{database}", &literal(&self.address.database))).await?;
        }
        Ok(())
    }

    async fn drop_control_tables(&self, side: Side) -> Result<()> {
        let tables = joined(control::tables(side).iter().map(|table| format!("{{asn}}.{table}")), ", ");
        self.run(self.in_control_schema(&format!("drop table if exists {tables}"))).await.map(drop)
    }

    async fn retain_log(&self) -> Result<(Position, Bytes)> {
        let bookmark = log::bookmark_now(self).await?;
        // Their rows are in the log before the bookmark.
        self.outwait_prepared().await?;
        Ok((Position::default(), bookmark))
    }

    async fn log_health(&self) -> Result<LogHealth> {
        let mut faults = self.missing_table_faults().await?;
        match self.check_log_settings().await {
            Err(error) if error.kind == Kind::Refused => faults.push(error.message),
            other => other?,
        }
        Ok(LogHealth { retained_bytes: None, faults })
    }

    async fn find_tables(&self, schema: Option<Spelling<'_>>, name: Spelling<'_>) -> Result<Vec<TableName>> {
        let (as_spelled, ignores_case) = (self.new_table_name(schema, name), self.facts.ignores_case_of_tables);
        if !ignores_case && self.class_of(&as_spelled).await?.is_some() {
            return Ok(vec![as_spelled]);
        }
        let schema = schema.unwrap_or(Spelling { text: &self.address.database, exact: true });
        let mut found = Vec::new();
        for schema in meant(schema, ignores_case, self.schemas().await?) {
            let names = meant(name, ignores_case, self.tables_in(&schema).await?);
            found.extend(names.into_iter().map(|name| TableName { schema: schema.clone(), name }));
        }
        Ok(found)
    }

    fn new_table_name(&self, schema: Option<Spelling<'_>>, name: Spelling<'_>) -> TableName {
        let stored = |text: &str| if self.facts.ignores_case_of_tables { text.to_lowercase() } else { text.to_owned() };
        TableName {
            schema: stored(schema.map_or(&self.address.database, |schema| schema.text)),
            name: stored(name.text),
        }
    }

    async fn has_rows(&self, table: &TableName) -> Result<bool> {
        Ok(!self.run(format!("select 1 from {} limit 1", quoting::table(table))).await?.is_empty())
    }

    async fn create_table(&self, name: &TableName, definition: &TableDefinition, trial: bool) -> Result<()> {
        self.create(name, definition, trial).await
    }

    async fn examine_source(&self, table: &TableName) -> Result<Examined> {
        self.examine(table).await
    }

    /// The log holds every table, and each transaction in one piece. It lacks only the foreign keys.
    async fn publish(&self, table: &SourceTable) -> Result<()> {
        self.check_log_settings().await?;
        let mut keys = Default::default();
        self.learn_foreign_keys(&mut keys, vec![table.name.clone()]).await?;
        capture::signal(self, &Signal::ForeignKeys(keys.into_iter().collect())).await.map(drop)
    }

    /// A partition's changes are logged as its table's.
    async fn tend_published(&self) -> Result<()> {
        Ok(())
    }

    async fn target_steps(&self, table: &TableName) -> Result<Vec<String>> {
        let unguarded = self.triggers(table).await?.into_iter().filter(|trigger| !trigger.is_guarded);
        let step = |name| {
            format!("guard trigger {name} of {table}, so that replicated rows do not fire it (brief WRITE lock)")
        };
        let steps: Vec<_> = unguarded.map(|trigger| step(identifier(&trigger.name))).collect();
        if !steps.is_empty() {
            self.check_may_guard(table).await?;
        }
        Ok(steps)
    }

    /// `AUTO_INCREMENT` stays ahead of a table's rows by itself.
    async fn prepare_target(&self, table: &TableName) -> Result<()> {
        self.guard_triggers(table).await
    }

    async fn own_layout(&self, table: &TableName, columns: &[String]) -> Result<Layout> {
        let own: Vec<_> = self.table_named(table).await?.attributes.iter().map(Attribute::column).collect();
        target::pick_columns(FAMILY, table, &own, columns)
    }

    async fn describe_target(&self, shape: Shape) -> Result<TargetTable> {
        write::describe(self, shape).await
    }
}
