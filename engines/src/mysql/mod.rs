//! MySQL 8 and MariaDB 10.6 and later, with no plug-in.
//!
//! Values travel as the text that the server would print, strings in their column's own character set. That is the
//! one encoding that both the binary log and a query can be made to give exactly.

mod catalog;
mod connection;
mod definition;
mod foreign_keys;
mod grants;
mod locks;
mod log;
mod quoting;
mod session;
mod settings;
mod table_reader;
mod tokens;
mod triggers;
mod types;
mod write;

use std::sync::Arc;

use async_trait::async_trait;
use qrep_common::Result;
use qrep_common::site::Server;
use qrep_common::wire::RestartRecord;

use crate::Engine;
use crate::session::{Session, SessionId};
use crate::source::{Log, TableReader};
use crate::target::Writer;
use connection::{Address, Connection};

const FAMILY: &str = "mysql";

pub struct Mysql {
    address: Arc<Address>,
}

impl Mysql {
    pub fn new(server: &Server, control_schema: &str) -> Result<Self> {
        Ok(Self { address: Arc::new(Address::new(server, control_schema)?) })
    }
}

#[async_trait]
impl Engine for Mysql {
    async fn session(&self) -> Result<Box<dyn Session>> {
        Ok(Box::new(Connection::open(&self.address).await?))
    }

    async fn read_log(&self, from: &RestartRecord) -> Result<(Log, Box<dyn TableReader>)> {
        let log = log::open(Connection::open(&self.address).await?, from).await?;
        Ok((log, Box::new(table_reader::Reader::new(self.address.clone()))))
    }

    async fn writer(&self, queue: &str, owner: SessionId) -> Result<Box<dyn Writer>> {
        Ok(Box::new(write::Agent::new(Connection::open(&self.address).await?, queue, owner).await?))
    }
}
