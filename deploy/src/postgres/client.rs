//! Sends SQL text to PostgreSQL.

use std::error::Error as _;

use ::postgres::{NoTls, SimpleQueryMessage};

use crate::connection::Row;

pub(crate) struct Client(::postgres::Client);

impl Client {
    pub fn open(url: &str) -> Result<Self, String> {
        ::postgres::Client::connect(url, NoTls).map(Self).map_err(cause)
    }

    pub fn query(&mut self, sql: &str) -> Result<Vec<Row>, String> {
        let messages = self.0.simple_query(sql).map_err(cause)?;
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some((0..row.len()).map(|n| row.get(n).map(str::to_owned)).collect()),
            _ => None,
        });
        Ok(rows.collect())
    }
}

/// The driver's own text gives only the category. The server's message is in the source.
fn cause(error: ::postgres::Error) -> String {
    error.source().map_or_else(|| error.to_string(), ToString::to_string)
}
