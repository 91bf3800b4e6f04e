//! What a database must offer to be a source or a target. Nothing outside this crate names an engine.

pub mod control;
pub mod definition;
mod mysql;
mod patience;
mod portable;
mod postgres;
pub mod session;
pub mod source;
mod sql_text;
pub mod target;

use std::sync::Arc;

use async_trait::async_trait;
use qrep_common::site::Server;
use qrep_common::wire::RestartRecord;
use qrep_common::{Kind, Result};

use session::Session;
use source::{Log, TableReader};
use target::Writer;

/// One control schema at one server. Each method opens a connection, which never reconnects.
#[async_trait]
pub trait Engine: Send + Sync {
    async fn session(&self) -> Result<Box<dyn Session>>;

    /// Reads the transactions that commit after `from`, or fails if the log no longer holds them all.
    /// The table reader encodes values exactly as this log does.
    async fn read_log(&self, from: &RestartRecord) -> Result<(Log, Box<dyn TableReader>)>;

    /// An agent's connection, on behalf of the session `owner`, which must hold the queue's lock.
    async fn writer(&self, queue: &str, owner: session::SessionId) -> Result<Box<dyn Writer>>;
}

pub fn engine(server: &Server, control_schema: &str) -> Result<Arc<dyn Engine>> {
    match server.url.scheme()? {
        "postgres" | "postgresql" => Ok(Arc::new(postgres::Postgres::new(server, control_schema)?)),
        "mysql" | "mariadb" => Ok(Arc::new(mysql::Mysql::new(server, control_schema)?)),
        other => Err(Kind::Usage.because(format_args!(
            "server {}: {other}:// is not supported; the URL must start with postgres:// or mysql://",
            server.name
        ))),
    }
}
