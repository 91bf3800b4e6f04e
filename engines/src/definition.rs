//! A source table's definition, from which any engine can create a target.

use qrep_common::portable::Class;

use crate::sql_text::joined;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct TableDefinition {
    /// The servers that understand `parts` and `options`.
    pub(crate) dialect: &'static str,
    /// Columns and keys in SQL.
    pub(crate) parts: Vec<String>,
    pub(crate) options: String,
    /// The same for all other servers.
    pub(crate) columns: Vec<ColumnDefinition>,
    pub(crate) key: Vec<String>,
    pub(crate) uniques: Vec<Vec<String>>,
    /// Those by which a cascade finds its rows.
    pub(crate) indexes: Vec<Vec<String>>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ColumnDefinition {
    pub name: String,
    pub class: Class,
    /// In characters, bytes, bits or digits.
    pub length: Option<u32>,
    /// Digits after the point, of a number or of seconds.
    pub scale: u32,
    pub not_null: bool,
    /// The server draws its values.
    pub is_numbered: bool,
}

impl TableDefinition {
    /// The columns and keys for a server of `dialect`, which quotes names and declares types in its own way.
    pub(crate) fn parts_for(
        &self,
        dialect: &str,
        quoted: fn(&str) -> String,
        declared: impl Fn(&ColumnDefinition) -> String,
    ) -> Vec<String> {
        if self.dialect == dialect {
            return self.parts.clone();
        }
        let columns = self.columns.iter().map(|column| {
            format!(
                "{} {} {}",
                quoted(&column.name),
                declared(column),
                if column.not_null { "not null" } else { "null" }
            )
        });
        let key = (!self.key.is_empty()).then_some(("primary key", &self.key));
        let keys = key.into_iter().chain(self.uniques.iter().map(|names| ("unique", names)));
        let keys =
            keys.map(|(kind, names)| format!("{kind} ({})", joined(names.iter().map(|name| quoted(name)), ", ")));
        columns.chain(keys).collect()
    }
}
