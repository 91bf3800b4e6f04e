//! Reads a table's rows for a load, encoded as the log would send them.

use std::pin::Pin;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use futures_util::TryStreamExt;
use qrep_common::definition::{START_OVER, SourceTable};
use qrep_common::row::{Cell, Row};
use qrep_common::shape::Layout;
use qrep_common::{Kind, Result};
use tokio_postgres::RowStream;

use super::connection::{Address, Connection, Raw};
use super::quoting::{self, identifier, joined};
use super::{Format, catalog};
use crate::source::{Selection, Snapshot, TableReader, TransactionId};
use crate::target::positions;

/// The log has only the low 32 bits of an id, so ids are compared on the circle.
struct Visibility {
    first_unseen: u32,
    running: Vec<u32>,
}

impl Snapshot for Visibility {
    fn sees(&self, transaction: TransactionId) -> bool {
        let id = transaction as u32;
        (id.wrapping_sub(self.first_unseen) as i32) < 0 && !self.running.contains(&id)
    }
}

struct KeyPart {
    /// Its cell within an encoded key.
    cell: usize,
    column: String,
    /// Turns a parameter into the column's type.
    cast: String,
    operator_schema: String,
}

/// The table of the open snapshot. `key` is in the order of its index.
struct Scan {
    select: String,
    key: Vec<KeyPart>,
}

impl Scan {
    /// Compares one part of the key with the key whose parameters start after `offset`.
    fn compare(part: &KeyPart, symbol: &str, offset: usize) -> String {
        let operator = quoting::operator(&part.operator_schema, symbol);
        format!("{} {operator} ${}{}", part.column, offset + part.cell + 1, part.cast)
    }

    fn equal(parts: &[KeyPart], offset: usize) -> impl Iterator<Item = String> {
        parts.iter().map(move |part| Self::compare(part, "=", offset))
    }

    fn after_key(&self) -> String {
        let Some(first) = self.key.first() else { return "true".into() };
        if self.key.iter().all(|part| part.operator_schema == first.operator_schema) {
            let columns = joined(self.key.iter().map(|part| part.column.clone()), ", ");
            let values = joined(self.key.iter().map(|part| format!("${}{}", part.cell + 1, part.cast)), ", ");
            return format!("({columns}) {} ({values})", quoting::operator(&first.operator_schema, ">"));
        }
        // A comparison of rows takes one operator's name for all its columns.
        let cases =
            self.key.iter().enumerate().map(|(at, part)| {
                joined(Self::equal(&self.key[..at], 0).chain([Self::compare(part, ">", 0)]), " and ")
            });
        format!("{} and ({})", Self::compare(first, ">=", 0), joined(cases, " or "))
    }

    fn sql(&self, selection: &Selection) -> String {
        let select = &self.select;
        match selection {
            Selection::All => select.clone(),
            Selection::Next { after, limit, .. } => {
                let condition = if after.is_some() { self.after_key() } else { "true".into() };
                let order = joined(self.key.iter().map(|part| part.column.clone()), ", ");
                format!("{select} where {condition} order by {order} limit {limit}")
            }
            Selection::Keys(keys) => {
                let cases = (0..keys.len()).map(|at| joined(Self::equal(&self.key, at * self.key.len()), " and "));
                format!("{select} where {}", joined(cases, " or "))
            }
        }
    }
}

pub struct Reader {
    address: Arc<Address>,
    format: Format,
    /// Opened by the first load.
    connection: Option<Arc<Connection>>,
    scan: Option<Scan>,
    rows: Option<Pin<Box<RowStream>>>,
}

impl Reader {
    pub fn new(address: Arc<Address>, format: Format) -> Self {
        Self { address, format, connection: None, scan: None, rows: None }
    }

    async fn connection(&mut self) -> Result<Arc<Connection>> {
        match &self.connection {
            Some(open) => Ok(open.clone()),
            None => Ok(self.connection.insert(Arc::new(Connection::open(&self.address).await?)).clone()),
        }
    }
}

#[async_trait]
impl TableReader for Reader {
    async fn outwait_writers(&mut self, table: &SourceTable) -> Result<()> {
        self.connection().await?.outwait_writers(table).await
    }

    async fn begin(&mut self, source: &SourceTable) -> Result<(Layout, Arc<dyn Snapshot>)> {
        self.end().await?;
        let db = self.connection().await?;
        let dropped = || db.refuse(format_args!("table {} was dropped during its load. {START_OVER}", source.name));
        let oid = source.id as u32;
        // The lock comes before the snapshot, to which a table truncated or rewritten later would look empty.
        let locked = db.table(oid).await?.ok_or_else(dropped)?.rows_sql();
        db.run(&format!("begin isolation level repeatable read, read only; lock {locked} in access share mode"))
            .await?;
        let sql = "select array[pg_snapshot_xmax(s)::text::int8] || array(select pg_snapshot_xip(s)::text::int8)
                   from pg_current_snapshot() s";
        let mut ids = db.value::<Vec<i64>>(sql, &[]).await?.into_iter().map(|id| id as u32);
        let visibility = Visibility { first_unseen: ids.next().unwrap_or_default(), running: ids.collect() };

        let table = db.table(oid).await?.ok_or_else(dropped)?;
        if table.rows_sql() != locked {
            return Err(Kind::Outdated.because(format_args!("table {} has just been renamed", source.name)));
        }
        let types = db.types_of(&table).await?;
        let layout = db.layout(&table, &types, &source.key, Some(&self.format)).await?;
        let values = layout.columns.iter().map(|column| match (identifier(&column.name), column.kind.as_text) {
            (name, true) => quoting::as_text(&format!("t.{name}")),
            (name, false) => format!("t.{name}"),
        });
        let (key_columns, indexes) = (layout.key_columns(), db.indexes(oid).await?);
        let key = positions(&key_columns, &source.key).unwrap_or_default().into_iter().filter_map(|cell| {
            let column = &key_columns[cell];
            let attribute = table.attribute(&column.name)?;
            let (base, _) = types.base(attribute.type_oid, -1)?;
            let collate = catalog::index_collation(&indexes, attribute);
            Some(KeyPart {
                cell,
                column: format!("t.{}::{}{collate}", identifier(&column.name), base.name),
                cast: format!("{}::{}", if column.kind.as_text { "::text" } else { "" }, base.name),
                operator_schema: base.operator_schema().to_owned(),
            })
        });
        self.scan =
            Some(Scan { select: format!("select {} from {locked} t", joined(values, ", ")), key: key.collect() });
        Ok((layout, Arc::new(visibility)))
    }

    async fn select(&mut self, selection: &Selection) -> Result<()> {
        let db = self.connection().await?;
        let scan = self.scan.as_ref().ok_or_else(|| Kind::Outdated.because("no snapshot is open"))?;
        let keys = match selection {
            Selection::All => &[],
            Selection::Next { after, .. } => after.as_slice(),
            Selection::Keys(keys) => keys.as_slice(),
        };
        let values: Vec<_> = keys.iter().flat_map(|key| Row(key)).map(|cell| Raw(cell.value())).collect();
        let rows = db.client.query_raw(scan.sql(selection).as_str(), values).await;
        self.rows = Some(Box::pin(db.checked(rows)?));
        Ok(())
    }

    async fn rows(&mut self, bytes: usize) -> Result<Vec<Bytes>> {
        let db = self.connection().await?;
        let (mut rows, mut buffer, mut size) = (Vec::new(), BytesMut::new(), 0);
        while size < bytes
            && let Some(stream) = &mut self.rows
        {
            let Some(row) = db.checked(stream.try_next().await)? else {
                self.rows = None;
                break;
            };
            if buffer.capacity() < row.raw_size_bytes() {
                buffer = BytesMut::with_capacity(row.raw_size_bytes().max(1 << 16));
            }
            for at in 0..row.len() {
                db.checked(row.try_get::<_, Raw<'_>>(at))?.0.map_or(Cell::Null, Cell::Value).write(&mut buffer);
            }
            size += buffer.len() + size_of::<Bytes>();
            rows.push(buffer.split().freeze());
        }
        Ok(rows)
    }

    async fn end(&mut self) -> Result<()> {
        self.rows = None;
        if self.scan.take().is_some() { self.connection().await?.run("rollback").await } else { Ok(()) }
    }
}
