//! A connection to any engine that takes SQL text and answers in text, as `psql -At` would.

use crate::{Error, mysql, postgres};

/// A value for each column, or `None` for a null.
pub(crate) type Row = Vec<Option<String>>;

pub struct Connection(Client);

enum Client {
    Postgres(Box<postgres::Client>),
    Mysql(mysql::Client),
}

impl Connection {
    pub(crate) fn open(url: &str) -> Result<Self, Error> {
        let client = if url.starts_with("mysql:") {
            mysql::Client::open(url).map(Client::Mysql)
        } else {
            postgres::Client::open(url).map(|client| Client::Postgres(Box::new(client)))
        };
        client.map(Self).map_err(|cause| Error::Sql { statement: "connect".to_owned(), cause })
    }

    /// Unless several statements say `begin` and `commit` themselves, they make one transaction on PostgreSQL, and
    /// one each on MySQL and MariaDB.
    pub fn run(&mut self, sql: &str) -> Result<(), Error> {
        self.query(sql).map(drop)
    }

    /// A string for each row, with `|` between the values and `NULL` for a null.
    pub fn query(&mut self, sql: &str) -> Result<Vec<String>, Error> {
        let rows = match &mut self.0 {
            Client::Postgres(client) => client.query(sql),
            Client::Mysql(client) => client.query(sql),
        };
        let rows = rows.map_err(|cause| Error::Sql { statement: sql.to_owned(), cause })?;
        let text = |row: &Row| row.iter().map(|cell| cell.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join("|");
        Ok(rows.iter().map(text).collect())
    }

    /// The answer to a query that has one row.
    pub fn value(&mut self, sql: &str) -> Result<String, Error> {
        Ok(self.query(sql)?.join("\n"))
    }

    /// Whether a boolean expression is true.
    pub fn holds(&mut self, condition: &str) -> Result<bool, Error> {
        Ok(matches!(self.value(&format!("select {condition}"))?.as_str(), "t" | "1"))
    }

    /// Commits `count` transactions of `statements` in the engine's procedural language, in which `n` counts from 1.
    /// The loop runs in the server and flushes only at the end, which makes it the quick way to build a backlog.
    ///
    /// MySQL and MariaDB can put off flushing only for the whole server, so stop the programs first.
    pub fn commit_many(&mut self, count: u64, statements: &str) -> Result<(), Error> {
        self.run(&match self.0 {
            Client::Postgres(_) => postgres::commit_loop(count, statements),
            Client::Mysql(_) => mysql::commit_loop(count, statements),
        })
    }
}
