//! Examining a source table, and creating a target from any engine's definition.

use qrep_common::Result;
use qrep_common::definition::SourceTable;
use qrep_common::portable::Class;
use qrep_common::shape::TableName;

use super::catalog::{Attribute, Index, Table};
use super::connection::{Connection, RAW_STRINGS};
use super::foreign_keys;
use super::quoting::{self, identifier};
use super::types::Type;
use crate::definition::{ColumnDefinition, TableDefinition};
use crate::session::Examined;
use crate::sql_text::joined;

const LONGEST_KEY_BYTES: u32 = 3072;
/// The most that any other part of a key takes.
const OTHER_KEY_PART_BYTES: u32 = 144;
/// What the strings of a row may take together, short of being kept outside it. InnoDB allows some 8,000 bytes.
const MOST_INLINE_BYTES: u32 = 6000;
const LONGEST_INLINE: u32 = 255;

/// The type that holds the most values of a class.
pub fn type_for(class: Class) -> &'static str {
    match class {
        Class::Bool => "boolean",
        Class::Integer(..=16) => "smallint",
        Class::Integer(..=32) => "int",
        Class::Integer(..=64) => "bigint",
        Class::Integer(_) => "bigint unsigned",
        Class::Decimal => "decimal(65, 30)",
        Class::Float => "float",
        Class::Double => "double",
        Class::Text | Class::Other => "longtext",
        Class::Bytes => "longblob",
        Class::Bits => "bit(64)",
        Class::Date => "date",
        Class::Time => "time(6)",
        // TIMESTAMP ends in 2038.
        Class::DateTime | Class::Instant => "datetime(6)",
        Class::Json => "json",
        Class::Uuid => "char(36)",
    }
}

fn is_string(column: &ColumnDefinition) -> bool {
    matches!(column.class, Class::Text | Class::Other | Class::Bytes)
}

/// How many bytes each string in the key may take.
fn share_of_key(table: &TableDefinition, key: &[String]) -> u32 {
    let strings = table.columns.iter().filter(|own| is_string(own) && key.contains(&own.name)).count().max(1) as u32;
    LONGEST_KEY_BYTES.saturating_sub(OTHER_KEY_PART_BYTES * (key.len() as u32).saturating_sub(strings)) / strings
}

/// Whether an index on these columns leaves them wide enough for every value.
fn can_index(table: &TableDefinition, key: &[String]) -> bool {
    let fits = |column: &ColumnDefinition| column.length.is_some_and(|length| length <= share_of_key(table, key) / 4);
    let mut columns = table.columns.iter().filter(|column| key.contains(&column.name));
    columns.all(|column| column.class != Class::Json && (!is_string(column) || fits(column)))
}

fn declared(column: &ColumnDefinition, table: &TableDefinition) -> String {
    let keys = table.uniques.iter().chain(&table.indexes).chain([&table.key]).filter(|key| key.contains(&column.name));
    let (share, scale) = (keys.map(|key| share_of_key(table, key)).min(), column.scale);
    let lengths = table.columns.iter().filter(|own| is_string(own)).filter_map(|own| own.length);
    let has_room = 4 * lengths.filter(|length| *length <= LONGEST_INLINE).sum::<u32>() <= MOST_INLINE_BYTES;
    let string = |name: &str, bytes_each: u32| match (column.length.filter(|length| *length > 0), share) {
        (length, Some(share)) => format!("{name}({})", length.unwrap_or(u32::MAX).min(share / bytes_each)),
        (Some(length @ ..=LONGEST_INLINE), None) if has_room => format!("{name}({length})"),
        _ => type_for(column.class).into(),
    };
    match (column.class, column.length) {
        (Class::Integer(_), _) if column.is_numbered && table.key.first() == Some(&column.name) => {
            format!("{} auto_increment", type_for(column.class))
        }
        (Class::Decimal, Some(digits @ ..=65)) if scale <= digits.min(30) => format!("decimal({digits}, {scale})"),
        (Class::Text | Class::Other, _) => string("varchar", 4),
        (Class::Bytes, _) => string("varbinary", 1),
        (Class::Bits, Some(bits @ ..=64)) => format!("bit({bits})"),
        (Class::Bits, _) => type_for(Class::Text).into(),
        (Class::Time, _) => format!("time({scale})"),
        (Class::DateTime | Class::Instant, _) => format!("datetime({scale})"),
        (class, _) => type_for(class).into(),
    }
}

fn portable_column(attribute: &Attribute) -> ColumnDefinition {
    let (length, scale) = match attribute.typed() {
        Type::Decimal { digits, scale } => (Some(digits.into()), scale),
        Type::Bit(bits) => (Some(bits.into()), 0),
        Type::Time(scale) | Type::DateTime(scale) | Type::Timestamp(scale) => (None, scale),
        Type::Fixed(_) | Type::Varying if attribute.declared_type.contains('(') => {
            (attribute.length.try_into().ok(), 0)
        }
        _ => (None, 0),
    };
    let Attribute { name, not_null, is_numbered, .. } = attribute.clone();
    ColumnDefinition {
        name,
        class: attribute.column().kind.portable.class,
        length,
        scale: scale.into(),
        not_null,
        is_numbered,
    }
}

/// The primary key, else the shortest unique index without NULLs.
fn choose_key(table: &Table, indexes: &[Index]) -> Vec<String> {
    // A load orders labels by their number, which it cannot tell for a label that the catalog garbles.
    let is_usable = |found: &Attribute| found.not_null && !found.labels.iter().any(|label| label.contains('?'));
    let candidates = indexes.iter().filter(|index| index.is_unique && index.is_tree).map(Index::columns);
    candidates
        .into_iter()
        .find(|key| key.iter().all(|name| table.attribute(name).is_some_and(is_usable)))
        .unwrap_or_default()
}

impl Connection {
    fn dialect(&self) -> &'static str {
        if self.facts.is_mariadb { "mariadb" } else { "mysql" }
    }

    async fn definition(&self, table: &Table, indexes: &[Index], key: &[String]) -> Result<TableDefinition> {
        let statement = self.create_statement(&table.name).await?;
        let lines = statement.split_once("(\n").and_then(|(_, rest)| rest.split_once("\n)")).unwrap_or_default();
        // Constraints have names that must not recur in a database, and other tables to refer to.
        let parts = lines.0.split(",\n").map(str::trim).filter(|part| !part.starts_with("CONSTRAINT "));
        let options = lines.1.split_whitespace().take_while(|option| !option.starts_with("COMMENT="));
        let options = options.filter(|option| ["CHARSET=", "COLLATE="].iter().any(|name| option.starts_with(name)));
        let uniques = indexes.iter().filter(|index| index.is_unique).map(Index::columns);
        let cascading = self
            .foreign_keys(&table.name)
            .await?
            .into_iter()
            .filter(foreign_keys::cascades)
            .map(|key| key.child_columns);
        // The server garbles some labels and binary defaults when it prints them.
        let has_binary_default = lines.0.lines().any(|part| part.contains("binary(") && part.contains(" DEFAULT '"));
        let is_garbled =
            has_binary_default || table.attributes.iter().flat_map(|own| &own.labels).any(|label| label.contains('?'));
        Ok(TableDefinition {
            dialect: if is_garbled { "" } else { self.dialect() },
            parts: parts.map(str::to_owned).collect(),
            options: options.collect::<Vec<_>>().join(" "),
            columns: table.attributes.iter().map(portable_column).collect(),
            key: key.to_vec(),
            uniques: uniques.filter(|columns| columns != key && !columns.contains(&String::new())).collect(),
            indexes: cascading.filter(|columns| !key.starts_with(columns)).collect(),
        })
    }

    pub async fn examine(&self, name: &TableName) -> Result<Examined> {
        let found = self.table_named(name).await?;
        let refuse = |why: &str| self.refuse(format_args!("{name} {why}"));
        if let Some(why) = found.objection() {
            return Err(refuse(&why));
        } else if found.class == "SYSTEM VERSIONED" {
            return Err(refuse("is system-versioned, and the log mixes its history with its rows"));
        } else if let Some(Attribute { name, declared_type, .. }) =
            found.attributes.iter().find(|found| found.kind.is_none())
        {
            let remedy = "If it is a time in an old format, rebuild the table with ALTER TABLE … FORCE";
            return Err(refuse(&format!("has column {name} of type {declared_type}, which cannot be read. {remedy}")));
        }
        let indexes = self.indexes(name).await?;
        let table = SourceTable { id: self.table_id(name), name: name.clone(), key: choose_key(&found, &indexes) };
        self.require(if table.key.is_empty() { &["SELECT", "LOCK TABLES"] } else { &["SELECT"] }, Some(name)).await?;

        let mut above = Default::default();
        self.learn_foreign_keys(&mut above, vec![name.clone()]).await?;
        let keys: Vec<_> = above.values().flatten().collect();
        let keyless = format!("note: {name} has no key, so a load starts under a brief READ lock");
        Ok(Examined {
            layout: found.layout(&table.key).unwrap_or_default(),
            computed: Vec::new(),
            steps: Vec::from_iter(table.key.is_empty().then_some(keyless)),
            cascades_through: foreign_keys::middle_tables(&keys, name),
            definition: self.definition(&found, &indexes, &table.key).await?,
            table,
        })
    }

    pub async fn create(&self, name: &TableName, definition: &TableDefinition, trial: bool) -> Result<()> {
        if name.name.chars().count().max(name.schema.chars().count()) > 64 {
            return Err(self.refuse(format_args!("the name {name} is longer than 64 characters")));
        }
        self.require(&["CREATE"], Some(name)).await?;
        let own = TableName { schema: self.address.database.clone(), name: String::new() };
        self.require(&["CREATE TEMPORARY TABLES"], Some(&own)).await?;
        let uniques = definition.uniques.iter().filter(|key| can_index(definition, key)).cloned().collect();
        let definition = &TableDefinition { uniques, ..definition.clone() };
        let mut parts = definition.parts_for(self.dialect(), identifier, |column| declared(column, definition));
        for columns in definition.indexes.iter().filter(|_| definition.dialect != self.dialect()) {
            parts.push(format!("index ({})", joined(columns.iter().map(|name| identifier(name)), ", ")));
        }
        let options = match (definition.dialect == self.dialect(), self.facts.is_mariadb) {
            (true, _) => &definition.options,
            // Texts that differ at the source must differ here.
            (false, true) => "collate utf8mb4_nopad_bin",
            (false, false) => "collate utf8mb4_0900_bin",
        };
        let table = if trial {
            // A temporary table can have no full-text index.
            parts.retain(|part| !part.starts_with("FULLTEXT "));
            format!("temporary table {}.qrep_trial", identifier(&self.address.database))
        } else {
            if self.schemas().await?.iter().all(|schema| *schema != name.schema) {
                self.run(format!("create database {}", identifier(&name.schema))).await?;
            }
            format!("table {}", quoting::table(name))
        };
        self.run("set names utf8mb4").await?;
        let created = self.run(format!("create {table} ({}) engine = InnoDB {options}", parts.join(", "))).await;
        self.run(RAW_STRINGS).await?;
        if trial && created.is_ok() {
            self.run(format!("drop {table}")).await?;
        }
        created.map(drop)
    }
}
