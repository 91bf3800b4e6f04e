//! A connection that takes SQL text and answers in text, as `psql -At` would.

use std::error::Error as _;

use ::postgres::{Client, NoTls, SimpleQueryMessage, SimpleQueryRow};

use crate::Error;

pub struct Connection {
    client: Client,
}

impl Connection {
    pub(super) fn open(url: &str) -> Result<Self, Error> {
        Ok(Self { client: Client::connect(url, NoTls).map_err(|error| failure("connect", &error))? })
    }

    /// Several statements make one transaction, unless they say `begin` and `commit` themselves.
    pub fn run(&mut self, sql: &str) -> Result<(), Error> {
        self.query(sql).map(drop)
    }

    /// A string for each row, with `|` between the values and `NULL` for a null.
    pub fn query(&mut self, sql: &str) -> Result<Vec<String>, Error> {
        let messages = self.client.simple_query(sql).map_err(|error| failure(sql, &error))?;
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(row_text(row)),
            _ => None,
        });
        Ok(rows.collect())
    }

    /// The answer to a query that has one row.
    pub fn value(&mut self, sql: &str) -> Result<String, Error> {
        Ok(self.query(sql)?.join("\n"))
    }

    /// Whether a boolean expression is true.
    pub fn holds(&mut self, condition: &str) -> Result<bool, Error> {
        Ok(self.value(&format!("select {condition}"))? == "t")
    }

    /// Commits `count` transactions of PL/pgSQL `statements`, in which `n` counts from 1. The loop runs in the
    /// server and flushes only at the end, which makes it the quick way to build a backlog.
    pub fn commit_many(&mut self, count: u64, statements: &str) -> Result<(), Error> {
        self.run(&format!(
            "do $loop$ declare n bigint := 0; begin
                 while n < {count} loop
                     n := n + 1;
                     if n < {count} then set local synchronous_commit = off; end if;
                     {statements};
                     commit;
                 end loop;
             end $loop$"
        ))
    }
}

fn row_text(row: &SimpleQueryRow) -> String {
    (0..row.len()).map(|column| row.get(column).unwrap_or("NULL")).collect::<Vec<_>>().join("|")
}

fn failure(statement: &str, error: &::postgres::Error) -> Error {
    // The driver's own text gives only the category. The server's message is in the source.
    let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
    Error::Sql { statement: statement.to_owned(), cause }
}
