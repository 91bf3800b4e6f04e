//! Streams the log from a walsender, on a thread of its own.
//!
//! The thread keeps answering the server while capture is held up by the broker. Under a backlog it sleeps between
//! large reads: a reader that waits on the socket makes the walsender pay for a wake-up with every row.

mod decoder;
mod pgoutput;
mod relations;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytes::{BufMut, Bytes};
use postgres_protocol::message::frontend::CopyData;
use qrep_common::position::{self, Position};
use qrep_common::{Kind, Result};
use tokio::sync::mpsc::{self, error::TrySendError};

use super::connection::Connection;
use super::raw::{self, RawConnection};
use super::{EPOCH_MICROS, Format, quoting};
use crate::source::{Event, Log};
use decoder::Decoder;
use pgoutput::Frame;

const BATCHES_IN_FLIGHT: usize = 8;
const IDLE_WAKE: Duration = Duration::from_millis(100);
const REPORT_EVERY: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(8);
/// The pause adapts so that about this much piles up: far more would fill the walsender's buffer, and stall it.
const BURST_BYTES: usize = 448 << 10;
const BLOCKED_PAUSE: Duration = Duration::from_millis(2);
/// A shorter read means that we have caught up with what the walsender has sent.
const LONG_READ_BYTES: usize = 8 << 10;
const BATCH_BYTES: usize = 512 << 10;

pub async fn open(db: Connection, from: Position, format: Format) -> Result<Log> {
    let publication = quoting::identifier(&db.publication_name()).replace('\'', "''");
    let command = format!(
        "START_REPLICATION SLOT {} LOGICAL {from} \
         (proto_version '2', publication_names '{publication}', binary '{}', streaming 'on')",
        quoting::identifier(&db.slot_name().await?),
        format.binary,
    );
    let address = db.address.clone();
    let started = raw::aside(move || {
        let mut stream = RawConnection::open(&address, true)?;
        stream.query(&command)?;
        stream.set_patience(IDLE_WAKE)?;
        stream.narrow_window_if_local()?;
        Ok(stream)
    })
    .await;
    // Checked after starting, when nobody else can move or replace the slot; it also explains a failure to start.
    db.check_slot_holds(from).await?;

    let (sender, events) = mpsc::channel(BATCHES_IN_FLIGHT);
    let released = Arc::new(AtomicU64::new(0));
    let mut reader = Reader {
        stream: started?,
        decoder: Decoder::new(db, format),
        sender,
        released: released.clone(),
        received: from,
        reported: (0, Instant::now()),
    };
    let thread = std::thread::Builder::new().name("log".into()).spawn(move || {
        if let Err(error) = reader.run() {
            let Reader { stream, sender, .. } = reader;
            drop(stream);
            let _ = sender.blocking_send(Err(error));
        }
    });
    thread.map_err(|error| Kind::Unreachable.because(error))?;
    Ok(Log { events, release: Arc::new(move |position| released.store(position.0, Ordering::Relaxed)) })
}

struct Reader {
    stream: RawConnection,
    decoder: Decoder,
    sender: mpsc::Sender<Result<Vec<Event>>>,
    released: Arc<AtomicU64>,
    received: Position,
    reported: (u64, Instant),
}

impl Reader {
    fn run(&mut self) -> Result<()> {
        let (mut drained_at, mut pause) = (None::<Instant>, LONGEST_PAUSE);
        while !self.sender.is_closed() {
            let mut events = Vec::new();
            let mut decoded = Ok(());
            while decoded.is_ok() {
                decoded = match self.stream.next() {
                    Ok(Some((tag, body))) => self.handle(tag, body, &mut events),
                    Ok(None) => break,
                    Err(error) => Err(error),
                };
            }
            self.hand_over(events)?;
            decoded?;
            self.report_if_due()?;
            if let Some(drained_at) = drained_at.filter(|_| self.decoder.is_behind()) {
                std::thread::sleep(pause.saturating_sub(drained_at.elapsed()));
            }
            let bytes = self.read()?;
            drained_at = (bytes < BATCH_BYTES).then(Instant::now);
            pause =
                if bytes > BURST_BYTES { pause * 3 / 4 } else { pause * 9 / 8 }.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        }
        Ok(())
    }

    /// Reads a batch, or all there is for now, and returns its size.
    fn read(&mut self) -> Result<usize> {
        let mut count = self.stream.fill()?;
        if count == 0 {
            self.decoder.caught_up();
        }
        let mut total = count;
        while count >= LONG_READ_BYTES && total < BATCH_BYTES {
            count = self.stream.fill_without_waiting()?;
            total += count;
        }
        Ok(total)
    }

    fn handle(&mut self, tag: u8, body: Bytes, events: &mut Vec<Event>) -> Result<()> {
        match tag {
            b'd' => match pgoutput::frame(&body)? {
                Frame::Data { sent, message } => self.decoder.decode(message, sent, events),
                Frame::Keepalive { position, wants_reply } => {
                    if position > self.received && self.decoder.is_between_transactions() {
                        self.received = position;
                        events.push(Event::Reached(position));
                    }
                    // A server that is shutting down waits for our flush position, or for our write position if we
                    // give none. It must not wait for the broker.
                    if wants_reply { self.report(0) } else { Ok(()) }
                }
            },
            b'c' | b'C' => Err(Kind::Unreachable.because("the source server has ended the stream")),
            _ => Ok(()),
        }
    }

    fn hand_over(&mut self, events: Vec<Event>) -> Result<()> {
        if events.is_empty() {
            return Ok(());
        }
        let mut batch = Ok(events);
        while let Err(TrySendError::Full(unsent)) = self.sender.try_send(batch) {
            batch = unsent;
            std::thread::sleep(BLOCKED_PAUSE);
            self.report_if_due()?;
        }
        Ok(())
    }

    fn report_if_due(&mut self) -> Result<()> {
        let released = self.released.load(Ordering::Relaxed);
        if released != self.reported.0 || self.reported.1.elapsed() >= REPORT_EVERY {
            self.reported = (released, Instant::now());
            self.report(released)?;
        }
        Ok(())
    }

    fn report(&mut self, flushed: u64) -> Result<()> {
        let mut status = vec![b'r'];
        status.put_u64(self.received.0.max(flushed));
        status.put_u64(flushed);
        status.put_u64(flushed);
        status.put_i64(position::now() - EPOCH_MICROS);
        status.put_u8(0);
        self.stream.send(|out| CopyData::new(status.as_slice()).map(|data| data.write(out)))
    }
}
