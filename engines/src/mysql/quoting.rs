//! Putting names into SQL. Values are bound instead, wherever a statement takes parameters.

use qrep_common::shape::TableName;

pub fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub fn table(name: &TableName) -> String {
    format!("{}.{}", identifier(&name.schema), identifier(&name.name))
}

pub fn literal(text: &str) -> String {
    mysql_async::Value::from(text).as_sql(false)
}

/// From `user@host`, as the server prints an account.
pub fn account(printed: &str) -> String {
    match printed.rsplit_once('@') {
        Some((user, host)) if !host.is_empty() => format!("{}@{}", identifier(user), identifier(host)),
        _ => identifier(printed.trim_end_matches('@')),
    }
}
