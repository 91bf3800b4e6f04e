//! Putting names into SQL. Values are always bound instead.

pub use postgres_protocol::escape::escape_identifier as identifier;
use qrep_common::shape::TableName;

pub fn table(name: &TableName) -> String {
    format!("{}.{}", identifier(&name.schema), identifier(&name.name))
}

pub fn joined(items: impl IntoIterator<Item = String>, separator: &str) -> String {
    items.into_iter().collect::<Vec<_>>().join(separator)
}

/// An operator from a type's own schema, which the pinned `search_path` would not find.
pub fn operator(schema: &str, symbol: &str) -> String {
    format!("operator({}.{symbol})", identifier(schema))
}
