//! Streams the binary log. The driver only carries its events: its own decoder gets some values wrong, checks no
//! checksum, and passes over MariaDB's events in silence.

mod bookmark;
mod cursor;
mod decoder;
mod events;
pub mod json;
mod key_changes;
mod rows;
mod statement;
mod table_map;
mod tables;
mod values;

use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest};
use qrep_common::definition::START_OVER;
use qrep_common::wire::RestartRecord;
use qrep_common::{Error, Kind, Result};
use tokio::sync::mpsc;

pub use bookmark::bookmark_now;
use bookmark::{Bookmark, Gtids};
use decoder::Decoder;

use super::connection::{Address, Connection};
use crate::source::{Event, Log, TransactionId};

const BATCHES_IN_FLIGHT: usize = 4;
const BATCH_BYTES: usize = 256 << 10;
/// The server sends a heartbeat every second.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
const CANNOT_READ_LOG: u16 = 1236;

/// From a name such as `binlog.000042`.
pub fn file_number(name: &[u8]) -> Option<u64> {
    let digits = name.rsplit(|byte| *byte == b'.').next().filter(|digits| digits.len() >= 6)?;
    str::from_utf8(digits).ok()?.parse().ok()
}

/// Orders transactions by where they begin in the log.
pub fn place(file: u64, offset: u64) -> TransactionId {
    file << 32 | offset.min(u32::MAX.into())
}

fn gap(address: &Address, why: impl std::fmt::Display) -> Error {
    address.error(Kind::Damaged, format_args!("there is a gap: {why}. {START_OVER}"))
}

async fn request(address: &Address, gtids: &Gtids, reader_id: u32) -> Result<BinlogStream> {
    let mut driver = address.connect().await?;
    let mut settings = "set net_write_timeout = 86400, @master_heartbeat_period = 1000000000".to_owned();
    let mut request = BinlogStreamRequest::new(reader_id);
    match gtids {
        Gtids::Sets(_) => request = request.with_gtid().with_gtid_set(gtids.sids()?),
        Gtids::Domains(_) => settings += &format!(", @mariadb_slave_capability = 4, @slave_connect_state = '{gtids}'"),
    }
    driver.query_drop(settings).await.map_err(|error| address.failure(&error))?;
    driver.get_binlog_stream(request).await.map_err(|error| address.failure(&error))
}

pub async fn open(db: Connection, from: &RestartRecord) -> Result<Log> {
    db.check_log_settings().await?;
    let (bookmark, foreign_keys) = Bookmark::open(&from.bookmark)?;
    if bookmark.server != bookmark::server_identity(&db).await? {
        // Positions count transactions, and another server may have logged fewer or in another order.
        return Err(gap(&db.address, "this is not the server whose log was read until now"));
    }
    // Each reader of a server's log needs an id that none of its replicas has.
    let stream = request(&db.address, &bookmark.gtids, from.origin as u32 | 1 << 31).await?;
    let (sender, events) = mpsc::channel(BATCHES_IN_FLIGHT);
    let address = db.address.clone();
    let decoder = Decoder::new(db, from, bookmark, foreign_keys).await?;
    tokio::spawn(async move {
        tokio::select! {
            Err(error) = read(stream, decoder, &address, &sender) => drop(sender.send(Err(error)).await),
            () = sender.closed() => {}
        }
    });
    // The server keeps its log for as long as it is set to, whoever reads it.
    Ok(Log { events, release: Arc::new(|_| {}) })
}

async fn read(
    mut stream: BinlogStream,
    mut decoder: Decoder,
    address: &Address,
    sender: &mpsc::Sender<Result<Vec<Event>>>,
) -> Result<std::convert::Infallible> {
    loop {
        let first = tokio::time::timeout(LONGEST_SILENCE, stream.next()).await;
        let mut next = Some(first.map_err(|_| address.error(Kind::Unreachable, "its log has gone silent"))?);
        let (mut bytes, mut decoded) = (0, Ok(()));
        while let Some(received) = next.take() {
            decoded = match received {
                Some(Ok(event)) => {
                    bytes += event.data().len();
                    decoder.decode(&event).await
                }
                // It gives this code for a second reader with our id too, which is our own successor.
                Some(Err(mysql_async::Error::Server(why)))
                    if why.code == CANNOT_READ_LOG && !why.message.contains("same server_") =>
                {
                    Err(gap(
                        address,
                        format_args!("its binary log no longer holds the changes that are next ({})", why.message),
                    ))
                }
                Some(Err(error)) => Err(Error { kind: Kind::Unreachable, ..address.failure(&error) }),
                None => Err(address.error(Kind::Unreachable, "it has ended the stream of its log")),
            };
            if decoded.is_ok() && bytes < BATCH_BYTES {
                next = stream.next().now_or_never();
            }
        }
        let events = decoder.take_events()?;
        if !events.is_empty() {
            let _ = sender.send(Ok(events)).await;
        }
        decoded?;
    }
}
