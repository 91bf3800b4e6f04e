//! Sends SQL text to MySQL or MariaDB, blocking on the same driver that the programs use.

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Opts, OptsBuilder, Value};
use tokio::runtime::{Builder, Runtime};

use crate::connection::Row;

/// The same whatever a test has done to the server's defaults.
const SESSION: &str = "set names utf8mb4, time_zone = '+00:00', group_concat_max_len = 1000000";

pub(crate) struct Client {
    /// `None` only while being dropped.
    connection: Option<Conn>,
    runtime: Runtime,
}

impl Client {
    pub fn open(url: &str) -> Result<Self, String> {
        let options = Opts::from_url(url).map_err(|error| error.to_string())?;
        let options = OptsBuilder::from_opts(options).prefer_socket(false).init(vec![SESSION]);
        let runtime = Builder::new_current_thread().enable_all().build().map_err(|error| error.to_string())?;
        let connection = runtime.block_on(Conn::new(options)).map_err(|error| error.to_string())?;
        Ok(Self { connection: Some(connection), runtime })
    }

    pub fn query(&mut self, sql: &str) -> Result<Vec<Row>, String> {
        // The server would call this an error, where PostgreSQL does nothing.
        let Some(connection) = self.connection.as_mut().filter(|_| !sql.trim().is_empty()) else {
            return Ok(Vec::new());
        };
        self.runtime.block_on(all_rows(connection, sql)).map_err(|error| error.to_string())
    }
}

async fn all_rows(connection: &mut Conn, sql: &str) -> mysql_async::Result<Vec<Row>> {
    let (mut results, mut rows) = (connection.query_iter(sql).await?, Vec::new());
    while !results.is_empty() {
        results.for_each(|row| rows.push(row.unwrap().into_iter().map(text).collect())).await?;
    }
    // A later statement's error may still be pending.
    results.drop_result().await?;
    Ok(rows)
}

fn text(value: Value) -> Option<String> {
    match value {
        Value::Bytes(bytes) => Some(String::from_utf8_lossy(&bytes).into_owned()),
        // The text protocol has no other kind but null.
        _ => None,
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take() {
            // This fails if the server has gone, which closes the connection as well.
            let _ = self.runtime.block_on(connection.disconnect());
        }
    }
}
