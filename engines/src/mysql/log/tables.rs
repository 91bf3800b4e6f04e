//! The tables whose changes matter: the subscribed ones, and those from which a cascade can reach them.
//!
//! The catalog is newer than the log. So a table's foreign keys come from a signal, are kept with the bookmark, and
//! follow the log's own `ALTER` statements. The catalog is asked only about a table that is new to them.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;
use qrep_common::cascade::Action;
use qrep_common::definition::{START_OVER, SourceTable, TableId};
use qrep_common::shape::{Column, Layout, TableName};
use qrep_common::{Error, Kind, Result};
use serde_json::value::RawValue;

use super::bookmark::KnownKeys;
use super::cursor::{Cursor, malformed};
use super::key_changes::KeyChange;
use super::table_map::{self, Logged};
use crate::control::SIGNAL_TABLE;
use crate::mysql::FAMILY;
use crate::mysql::connection::Connection;
use crate::mysql::foreign_keys::{self, ForeignKey};
use crate::mysql::types::Type;
use crate::source::Relation;
use crate::target::positions;

/// The server numbers a table afresh each time that it opens it.
const MOST_NUMBERS: usize = 10_000;

/// One foreign key of which a table is the parent.
pub struct Cascade {
    /// It may come round to the parent's own table.
    pub returns: bool,
    /// The parent's, in the order of the log.
    pub columns: Vec<usize>,
    /// How many bytes each new value has at least. A `VARCHAR` child gets the spaces that fill its `CHAR` parent.
    pub widths: Vec<usize>,
    pub on_delete: Option<(Action, Arc<Relation>)>,
    pub on_update: Option<(Action, Arc<Relation>)>,
}

pub struct Mapped {
    pub name: TableName,
    pub columns: Vec<Logged>,
    pub is_signal_table: bool,
    /// If it is subscribed.
    pub relation: Option<Arc<Relation>>,
    /// For each column of the layout, its place in the log's images.
    pub order: Vec<usize>,
    /// The subscription's, within the layout.
    pub key: Vec<usize>,
    pub cascades: Vec<Cascade>,
}

pub struct Tables {
    pub db: Connection,
    subscribed: HashMap<TableId, SourceTable>,
    keys: BTreeMap<TableName, Vec<ForeignKey>>,
    /// The same, for the bookmark.
    pub sealed_keys: Box<RawValue>,
    /// The description that each number was last given, and what it means if it matters.
    numbered: HashMap<u64, (Vec<u8>, Option<Arc<Mapped>>)>,
    /// So that a table that is numbered afresh keeps its relation.
    described: HashMap<TableId, (Vec<u8>, Arc<Mapped>)>,
    relations: u64,
}

impl Tables {
    pub async fn new(db: Connection, subscribed: Vec<SourceTable>, keys: KnownKeys) -> Result<Self> {
        let (subscribed, keys) =
            (subscribed.into_iter().map(|table| (table.id, table)).collect(), keys.into_iter().collect());
        let (sealed_keys, numbered, described) = Default::default();
        let mut tables = Self { db, subscribed, keys, sealed_keys, numbered, described, relations: 0 };
        let known = tables.keys.clone();
        tables.learn().await?;
        // Some may be those of a subscription that is about to start.
        tables.adopt(known.into_iter().collect()).map(|()| tables)
    }

    async fn learn(&mut self) -> Result<()> {
        let subscribed = self.subscribed.values().map(|table| table.name.clone()).collect();
        self.db.learn_foreign_keys(&mut self.keys, subscribed).await?;
        self.adopt(Vec::new())
    }

    pub fn adopt(&mut self, keys: KnownKeys) -> Result<()> {
        self.keys.extend(keys);
        self.sealed_keys = serde_json::value::to_raw_value(&Vec::from_iter(&self.keys))
            .map_err(|error| Kind::Damaged.because(error))?;
        self.numbered.clear();
        self.described.clear();
        Ok(())
    }

    pub async fn alter(&mut self, name: &TableName, changes: Vec<KeyChange>) -> Result<()> {
        let id = self.db.table_id(name);
        let Some(table) = self.keys.keys().find(|known| self.db.table_id(known) == id).cloned() else { return Ok(()) };
        if !changes.into_iter().all(|change| change.apply(&table, &mut self.keys, self.db.facts.ignores_case_of_tables))
        {
            self.keys.remove(&table);
        }
        if let Some(keys) = self.keys.get_mut(&table) {
            self.db.add_likeness(&table, keys).await?;
        }
        self.learn().await
    }

    pub async fn subscribe(&mut self, table: &SourceTable) -> Result<()> {
        self.subscribed.insert(table.id, table.clone());
        self.learn().await
    }

    /// These have been created, dropped or renamed.
    pub async fn redefine(&mut self, names: &[TableName]) -> Result<()> {
        let (db, known) = (&self.db, self.keys.len());
        let ids: Vec<_> = names.iter().map(|name| db.table_id(name)).collect();
        let is_named = |table: &TableName| ids.contains(&db.table_id(table));
        self.keys.retain(|child, keys| !is_named(child) && !keys.iter().any(|key| is_named(&key.parent)));
        if self.keys.len() < known { self.learn().await } else { Ok(()) }
    }

    pub fn subscribed(&self, name: &TableName) -> Option<&SourceTable> {
        self.subscribed.get(&self.db.table_id(name))
    }

    pub fn subscribed_in(&self, schema: &str) -> Option<&SourceTable> {
        self.subscribed
            .values()
            .find(|table| self.db.table_id(&TableName { schema: schema.into(), ..table.name.clone() }) == table.id)
    }

    pub fn has_subscriptions(&self) -> bool {
        !self.subscribed.is_empty()
    }

    /// The first name through which a statement may change a subscribed table: that table, one that cascades to it, a
    /// view, a table with a trigger, or a stored function.
    pub async fn suspect(&self, written: &[TableName], called: &[TableName]) -> Result<Option<TableName>> {
        let db = &self.db;
        let matters = |name: &&TableName| self.keys.keys().any(|known| db.table_id(known) == db.table_id(name));
        if let Some(name) = written.iter().find(matters) {
            return Ok(Some(name.clone()));
        }
        // Managed services keep their heartbeats in this schema.
        for name in written.iter().filter(|name| name.schema != "mysql") {
            let is_hidden = !db.grants().await?.allow("TRIGGER", Some(name));
            let is_view = db.class_of(name).await?.is_some_and(|(class, _)| class == "VIEW");
            if is_hidden || is_view || !db.triggers(name).await?.is_empty() {
                return Ok(Some(name.clone()));
            }
        }
        let sql = "select 1 from information_schema.routines where routine_schema = ? and routine_name = convert(? using utf8mb4)";
        for name in called {
            if !db.records(sql, &[&name.schema, &name.name]).await?.is_empty() {
                return Ok(Some(name.clone()));
            }
        }
        Ok(None)
    }

    /// `None` if its changes do not matter.
    pub fn numbered(&self, number: u64) -> Result<Option<&Mapped>> {
        self.numbered.get(&number).map(|(_, mapped)| mapped.as_deref()).ok_or_else(malformed)
    }

    pub fn knows(&self, number: u64, description: &[u8]) -> bool {
        self.numbered.get(&number).is_some_and(|(known, _)| known == description)
    }

    /// Only between transactions.
    pub fn forget_old_numbers(&mut self) {
        if self.numbered.len() > MOST_NUMBERS {
            self.numbered.clear();
        }
    }

    pub async fn number(&mut self, number: u64, description: &[u8]) -> Result<()> {
        let mut columns = Cursor(description);
        let name = table_map::name(&mut columns)?;
        let (id, is_signal_table) =
            (self.db.table_id(&name), name.schema == self.db.address.control_schema && name.name == SIGNAL_TABLE);
        let mapped = match self.described.get(&id).filter(|(known, _)| known == description) {
            Some((_, mapped)) => Some(mapped.clone()),
            None if is_signal_table || self.keys.contains_key(&name) => {
                let mapped = Arc::new(self.map(name, columns, is_signal_table).await?);
                self.described.insert(id, (description.to_vec(), mapped.clone()));
                Some(mapped)
            }
            None => None,
        };
        self.numbered.insert(number, (description.to_vec(), mapped));
        Ok(())
    }

    fn unreadable(&self, table: &TableName, why: &str) -> Error {
        self.db.address.error(Kind::Damaged, format_args!("a change to table {table} {why}. {START_OVER}"))
    }

    /// Also says which columns are the table's own: MariaDB logs some that it keeps for itself.
    async fn columns(&self, name: &TableName, description: Cursor<'_>) -> Result<(Vec<Logged>, Vec<usize>)> {
        let mut columns = table_map::columns(description, self.db.facts.is_mariadb, self.db.collations().await?)?;
        if columns.iter().any(|column| column.name.is_empty()) {
            return Err(self.unreadable(name, "was logged while binlog_row_metadata was not FULL"));
        } else if let Some(column) = columns.iter().find(|column| column.kind.is_none()) {
            return Err(self.unreadable(name, &format!("has column {} in a type that cannot be read", column.name)));
        }
        // The log does not tell every type in full.
        let table = self.db.table(name).await?;
        let declared = |column: &Logged| table.as_ref()?.attribute(&column.name)?.kind;
        for column in columns.iter_mut().filter(|column| column.collation.is_none()) {
            if let (Some(Type::Fixed(16)), Some(Type::Uuid | Type::Inet6))
            | (Some(Type::Fixed(4)), Some(Type::Inet4))
            | (Some(Type::Double(_)), Some(Type::Double(_))) = (column.kind, declared(column))
            {
                column.kind = declared(column);
            }
        }
        let is_hidden = |column: &Logged| column.name.starts_with("DB_ROW_HASH_") && declared(column).is_none();
        let mut order: Vec<usize> = (0..columns.len()).filter(|&at| !is_hidden(&columns[at])).collect();
        order.sort_by_key(|&at| &columns[at].name);
        Ok((columns, order))
    }

    async fn map(&mut self, name: TableName, description: Cursor<'_>, is_signal_table: bool) -> Result<Mapped> {
        let (logged, order) = self.columns(&name, description).await?;
        let column = |at: usize, name: &str| {
            logged[at].kind.unwrap_or(Type::Varying).column(name, logged[at].collation.as_ref())
        };
        let (db, all) = (&self.db, Vec::from_iter(self.keys.values().flatten()));
        let mut serial = self.relations;
        let mut relation = |table: &TableName, columns: Vec<Column>, links, onward: Vec<&ForeignKey>| {
            serial += 1;
            Arc::new(Relation {
                serial,
                tables: vec![db.table_id(table)],
                partition: None,
                layout: Layout { family: FAMILY.into(), columns, key: Vec::new(), links },
                onward: onward
                    .iter()
                    .map(|key| key.between(db.table_id(&key.parent), db.table_id(&key.child)))
                    .collect(),
            })
        };

        let mut cascades = Vec::new();
        for &key in all.iter().filter(|key| key.parent == name && foreign_keys::cascades(key)) {
            let place = |wanted: &String| logged.iter().position(|column| column.name.eq_ignore_ascii_case(wanted));
            // If they are not there, the foreign key is newer than this place in the log.
            let Some(columns) = key.parent_columns.iter().map(place).collect::<Option<Vec<_>>>() else { continue };
            let [on_delete, on_update] = [(key.on_delete, true), (key.on_update, false)].map(|(action, is_delete)| {
                let own = columns.iter().zip(&key.child_columns).map(|(&at, name)| column(at, name)).collect();
                (action != Action::Nothing).then(|| {
                    (action, relation(&key.child, own, Vec::new(), foreign_keys::onward(&all, key, is_delete)))
                })
            });
            let below = [true, false].into_iter().flat_map(|is_delete| foreign_keys::onward(&all, key, is_delete));
            let returns = below.chain([key]).any(|key| key.child == name);
            let widths = db.cascaded_widths(key).await?;
            cascades.push(Cascade { returns, widths, columns, on_delete, on_update });
        }
        let (columns, subscribed) =
            (Vec::from_iter(order.iter().map(|&at| column(at, &logged[at].name))), self.subscribed(&name));
        let mut key = subscribed.and_then(|table| positions(&columns, &table.key)).unwrap_or_default();
        key.sort_unstable();
        let links = foreign_keys::links(all.iter().copied(), &name, &columns);
        let relation = subscribed.map(|_| relation(&name, columns, links, Vec::new()));
        self.relations = serial;
        Ok(Mapped { name, columns: logged, is_signal_table, relation, order, key, cascades })
    }
}
