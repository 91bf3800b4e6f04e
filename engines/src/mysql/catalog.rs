//! What the catalog says about a table now.

use hashbrown::HashMap;
use qrep_common::Result;
use qrep_common::definition::TableId;
use qrep_common::portable::Likeness;
use qrep_common::shape::{Column, Layout, TableName};
use xxhash_rust::xxh3::xxh3_64;

use super::connection::Connection;
use super::tokens::{Token, Tokens};
use super::types::{NO_LABEL, Type};
use super::{FAMILY, quoting};
use crate::target::positions;

#[derive(Debug, Clone, PartialEq)]
pub struct Collation {
    pub name: String,
    pub charset: String,
}

impl Collation {
    /// It follows no language's own alphabet.
    pub fn is_neutral(&self) -> bool {
        let family = self.name.split_once('_').map_or("", |(_, family)| family);
        ["general", "unicode", "0900", "uca1400_a", "uca1400_nopad"].iter().any(|neutral| family.starts_with(neutral))
    }

    pub fn likeness(&self) -> Likeness {
        let (name, ignores_case) = (&self.name, self.name.ends_with("_ci"));
        let may_ignore_accents = name.contains("_ai_") || ignores_case && !name.contains("_as_");
        Likeness {
            ignores_case,
            ignores_accents: may_ignore_accents && self.is_neutral() && self.charset.starts_with('u'),
            ignores_padding: !name.contains("nopad") && !name.contains("0900"),
        }
    }
}

/// By id, and without `binary`.
pub type Collations = HashMap<u64, Collation>;

/// MariaDB's newer collations have ids of their own only from this version on, and only in another view.
const HAS_FULL_COLLATION_NAMES: [u32; 3] = [10, 10, 0];

pub struct Table {
    pub name: TableName,
    pub engine: String,
    /// As in `information_schema.tables`.
    pub class: String,
    pub attributes: Vec<Attribute>,
}

#[derive(Debug, Clone)]
pub struct Attribute {
    pub name: String,
    /// `None` for a type that is not supported.
    pub kind: Option<Type>,
    pub declared_type: String,
    pub collation: Option<Collation>,
    /// Of a string, in characters.
    pub length: u64,
    /// Of a float that is declared with one, and so rounds its values.
    pub scale: Option<u64>,
    /// Of an enum or a set. The catalog shows `?` for any character outside the basic plane.
    pub labels: Vec<String>,
    pub not_null: bool,
    pub has_default: bool,
    pub is_generated: bool,
    pub is_numbered: bool,
    /// `ON UPDATE CURRENT_TIMESTAMP`.
    pub is_stamped: bool,
}

pub struct Index {
    pub name: String,
    pub is_unique: bool,
    /// It can find rows, and give them in order.
    pub is_tree: bool,
    /// Each column, empty for an expression, with how many characters of it count if not all do.
    pub parts: Vec<(String, Option<usize>)>,
}

impl Index {
    pub fn columns(&self) -> Vec<String> {
        self.parts.iter().map(|(name, _)| name.clone()).collect()
    }
}

const COLUMNS: &str = "
    select column_name, data_type, column_type, collation_name, character_set_name, character_maximum_length,
        character_octet_length, numeric_precision, numeric_scale, datetime_precision, is_nullable = 'NO',
        column_default is not null, lower(extra)
    from information_schema.columns where table_schema = ? and table_name = ? order by ordinal_position";

fn parse_type(name: &str, declared: &str, [bytes, digits, scale, fraction]: [u64; 4]) -> Option<Type> {
    let integer = |bytes| Type::Integer { bytes, is_unsigned: declared.contains(" unsigned") };
    Some(match name {
        // Times in the formats of before MySQL 5.6 and MariaDB 10.1.
        "time" | "datetime" | "timestamp" if declared.contains("/*") => return None,
        "tinyint" => integer(1),
        "smallint" => integer(2),
        "mediumint" => integer(3),
        "int" => integer(4),
        "bigint" => integer(8),
        "year" => Type::Year,
        "decimal" => Type::Decimal { digits: digits as u8, scale: scale as u8 },
        "float" => Type::Float,
        "double" => Type::Double(declared.contains(',').then_some(scale as u8)),
        "bit" => Type::Bit(digits as u8),
        "date" => Type::Date,
        "time" => Type::Time(fraction as u8),
        "datetime" => Type::DateTime(fraction as u8),
        "timestamp" => Type::Timestamp(fraction as u8),
        "char" | "binary" => Type::Fixed(bytes as u32),
        "varchar" | "varbinary" => Type::Varying,
        _ if name.ends_with("text") || name.ends_with("blob") => Type::Varying,
        "enum" => Type::Enum,
        "set" => Type::Set,
        "json" => Type::Json,
        _ if name.starts_with("geom") || ["point", "linestring", "polygon"].iter().any(|end| name.ends_with(end)) => {
            Type::Geometry
        }
        "uuid" => Type::Uuid,
        "inet4" => Type::Inet4,
        "inet6" => Type::Inet6,
        _ => return None,
    })
}

impl Attribute {
    pub fn typed(&self) -> Type {
        self.kind.unwrap_or(Type::Varying)
    }

    pub fn column(&self) -> Column {
        self.typed().column(&self.name, self.collation.as_ref())
    }

    /// Its value, in a form that `Type::put_selected` takes.
    pub fn selected(&self) -> String {
        let name = quoting::identifier(&self.name);
        match self.typed() {
            Type::Enum if self.labels.iter().any(String::is_empty) => {
                format!("if({name} + 0 = 0, x'{}', cast({name} as binary))", hex::encode(NO_LABEL))
            }
            kind => kind.selected(&name),
        }
    }
}

impl Table {
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    /// Why its rows cannot be replicated whole and once, if they cannot.
    pub fn objection(&self) -> Option<String> {
        if !matches!(self.class.as_str(), "BASE TABLE" | "SYSTEM VERSIONED") {
            return Some("is not a table".into());
        }
        let name = quoting::table(&self.name);
        let remedy = format!("Run: ALTER TABLE {name} ENGINE = InnoDB");
        (self.engine != "InnoDB").then(|| format!("uses the engine {}, and only InnoDB will do. {remedy}", self.engine))
    }

    /// The layout in which the log would send its rows now, but for the links.
    pub fn layout(&self, key: &[String]) -> Option<Layout> {
        let mut columns: Vec<_> = self.attributes.iter().map(Attribute::column).collect();
        columns.sort_by(|a, b| a.name.cmp(&b.name));
        let mut key = positions(&columns, key)?;
        key.sort_unstable();
        Some(Layout { family: FAMILY.into(), columns, key, links: Vec::new() })
    }
}

impl Connection {
    /// A signed column must hold it.
    pub fn table_id(&self, table: &TableName) -> TableId {
        let name = format!("{}\0{}", table.schema, table.name);
        xxh3_64(if self.facts.ignores_case_of_tables { name.to_lowercase() } else { name }.as_bytes()) >> 1
    }

    pub async fn collations(&self) -> Result<&Collations> {
        let sql = match self.facts.is_mariadb && self.facts.version >= HAS_FULL_COLLATION_NAMES {
            true => {
                "select id, full_collation_name, character_set_name
                     from information_schema.collation_character_set_applicability"
            }
            false => "select id, collation_name, character_set_name from information_schema.collations",
        };
        let read = || async {
            let mut all = Collations::new();
            for mut row in self.run(sql).await? {
                all.insert(row.int()?, Collation { name: row.text()?, charset: row.text()? });
            }
            all.retain(|_, collation| collation.charset != "binary");
            Ok(all)
        };
        self.collations.get_or_try_init(read).await
    }

    /// Its class and its engine, if it exists.
    pub async fn class_of(&self, name: &TableName) -> Result<Option<(String, String)>> {
        let sql = "select table_type, engine from information_schema.tables where table_schema = ? and table_name = ?";
        let found = self.records(sql, &[&name.schema, &name.name]).await?.pop();
        found.map(|mut row| Ok((row.text()?, row.text()?))).transpose()
    }

    pub async fn table(&self, name: &TableName) -> Result<Option<Table>> {
        let Some((class, engine)) = self.class_of(name).await? else { return Ok(None) };
        let mut attributes = Vec::new();
        for mut row in self.records(COLUMNS, &[&name.schema, &name.name]).await? {
            let (name, data_type, declared_type) = (row.text()?, row.text()?, row.text()?);
            let collation = Collation { name: row.text()?, charset: row.text()? };
            let (length, sizes) = (row.int()?, [row.int()?, row.int()?, row.int()?, row.int()?]);
            let kind = parse_type(&data_type, &declared_type, sizes);
            let (not_null, has_default, extra) = (row.int::<u8>()? == 1, row.int::<u8>()? == 1, row.text()?);
            let label = |token| if let Token::Text(label) = token { Some(label) } else { None };
            attributes.push(Attribute {
                name,
                kind,
                collation: Some(collation).filter(|found| !matches!(found.charset.as_str(), "" | "binary")),
                length,
                scale: declared_type.contains(',').then_some(sizes[2]),
                labels: Tokens::new(&declared_type, true).filter_map(label).collect(),
                declared_type,
                not_null,
                has_default,
                is_generated: extra.contains("virtual generated") || extra.contains("stored generated"),
                is_numbered: extra.contains("auto_increment"),
                is_stamped: extra.contains("on update"),
            });
        }
        Ok(Some(Table { name: name.clone(), engine, class, attributes }))
    }

    pub async fn table_named(&self, name: &TableName) -> Result<Table> {
        self.table(name).await?.ok_or_else(|| self.refuse(format_args!("table {name} does not exist")))
    }

    /// The primary key first, then the shortest.
    pub async fn indexes(&self, table: &TableName) -> Result<Vec<Index>> {
        let is_used = if self.facts.is_mariadb { "ignored = 'NO'" } else { "is_visible = 'YES'" };
        let sql = format!(
            "select index_name, non_unique, index_type = 'BTREE' and {is_used}, column_name, sub_part
             from information_schema.statistics where table_schema = ? and table_name = ? order by 1, seq_in_index"
        );
        let mut indexes: Vec<Index> = Vec::new();
        for mut row in self.records(&sql, &[&table.schema, &table.name]).await? {
            let (name, is_unique, is_tree) = (row.text()?, row.int::<u8>()? == 0, row.int::<u8>()? == 1);
            let part = (row.text()?, Some(row.int()?).filter(|length| *length > 0));
            match indexes.last_mut().filter(|last| last.name == name) {
                Some(index) => index.parts.push(part),
                None => indexes.push(Index { name, is_unique, is_tree, parts: vec![part] }),
            }
        }
        indexes.sort_by_key(|index| (index.name != "PRIMARY", index.parts.len()));
        Ok(indexes)
    }

    /// The statement that would create the table, without its next `AUTO_INCREMENT` value.
    pub async fn create_statement(&self, table: &TableName) -> Result<String> {
        let mut found = self.one(format!("show create table {}", quoting::table(table))).await?;
        let (_, statement) = (found.text()?, found.text()?);
        let options = statement.rfind("\n)").unwrap_or_default();
        Ok(match statement[options..].split_once(" AUTO_INCREMENT=") {
            Some((before, after)) => {
                [&statement[..options], before, after.trim_start_matches(|c: char| c.is_ascii_digit())].concat()
            }
            None => statement,
        })
    }
}
