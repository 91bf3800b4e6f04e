//! PostgreSQL 14 and later, with no extension and no superuser.

mod catalog;
mod connection;
mod definition;
mod locks;
mod log;
mod partitions;
mod publication;
mod quoting;
mod raw;
mod session;
mod slot;
mod table_reader;
mod types;
mod write;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use qrep_common::site::Server;
use qrep_common::wire::RestartRecord;
use qrep_common::{Error, Kind, Result};

use crate::Engine;
use crate::session::{Session, SessionId};
use crate::source::{Log, TableReader};
use crate::target::Writer;
use connection::{Address, Connection};

const FAMILY: &str = "postgres";

/// The log counts microseconds from 2000.
const EPOCH_MICROS: i64 = 946_684_800_000_000;

pub struct Postgres {
    address: Arc<Address>,
    needs_text: Arc<AtomicBool>,
}

/// Whether one reading of the log, and the loads beside it, use binary or text.
///
/// Binary is faster, but some types have no binary form that means the same at another server, and the log cannot
/// mix the two. Meeting such a type, or a queue to another family of engines, ends the reading, and the next uses text.
#[derive(Clone)]
struct Format {
    binary: bool,
    needs_text: Arc<AtomicBool>,
}

impl Format {
    fn switch_to_text(&self, why: impl std::fmt::Display) -> Error {
        self.needs_text.store(true, Ordering::Relaxed);
        Kind::Outdated.because(format_args!("{why}, so the log is read as text"))
    }
}

impl Postgres {
    pub fn new(server: &Server, control_schema: &str) -> Result<Self> {
        Ok(Self { address: Arc::new(Address::new(server, control_schema)?), needs_text: Arc::default() })
    }
}

#[async_trait]
impl Engine for Postgres {
    async fn session(&self) -> Result<Box<dyn Session>> {
        Ok(Box::new(Connection::open(&self.address).await?))
    }

    async fn read_log(&self, from: &RestartRecord) -> Result<(Log, Box<dyn TableReader>)> {
        let needs_text =
            self.needs_text.load(Ordering::Relaxed) || from.queues.iter().any(|queue| queue.map.is_portable);
        let format = Format { binary: !needs_text, needs_text: self.needs_text.clone() };
        let log = log::open(Connection::open(&self.address).await?, from.position, format.clone()).await?;
        Ok((log, Box::new(table_reader::Reader::new(self.address.clone(), format))))
    }

    async fn writer(&self, queue: &str, owner: SessionId) -> Result<Box<dyn Writer>> {
        Ok(Box::new(write::Agent::new(Connection::open(&self.address).await?, queue, owner).await?))
    }
}
