//! Putting names into SQL. Values are always bound instead.

pub use postgres_protocol::escape::escape_identifier as identifier;
use qrep_common::shape::TableName;

pub use crate::sql_text::joined;

pub fn table(name: &TableName) -> String {
    format!("{}.{}", identifier(&name.schema), identifier(&name.name))
}

/// An operator from a type's own schema, which the pinned `search_path` would not find.
pub fn operator(schema: &str, symbol: &str) -> String {
    format!("operator({}.{symbol})", identifier(schema))
}

/// A value as the log would write it in text. A cast to text is not always the type's output function.
pub fn as_text(value: &str) -> String {
    format!("case when num_nulls({value}) = 0 then format('%s', {value}) end")
}
