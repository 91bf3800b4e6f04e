//! Keeps the restart record in its queue.
//!
//! Invariant: the queue always holds the newest record. A new one is confirmed before any older one is removed, so an
//! empty queue is a loss and never a fresh start.

use std::time::{Duration, Instant};

use qrep_common::broker::{Broker, Destination};
use qrep_common::definition::START_OVER;
use qrep_common::wire::RestartRecord;
use qrep_common::{Kind, Result, fault};
use qrep_engines::control::capture::Parameters;

/// A record that a dead reader still holds comes back when the broker notices.
const EMPTY_FOR: Duration = Duration::from_secs(10);

pub struct RestartQueue {
    broker: Broker,
    name: String,
}

impl RestartQueue {
    /// Returns the newest record, which stays in the queue until `store` replaces it.
    pub async fn open(broker: Broker, parameters: &Parameters) -> Result<(Self, RestartRecord)> {
        let name = parameters.restart_queue.clone();
        let damaged = |why: &str| Kind::Damaged.because(format_args!("restart queue {name} {why}. {START_OVER}"));
        let began = Instant::now();
        let mut newest: Option<RestartRecord> = None;
        let record = loop {
            match (broker.get(&name).await?, newest.take()) {
                (Some((_, bytes)), known) => {
                    let found =
                        RestartRecord::open(&bytes).map_err(|error| damaged(&format!("is unreadable: {error}")))?;
                    if found.origin != parameters.origin {
                        return Err(damaged("holds the record of other control tables"));
                    }
                    newest = known.into_iter().chain([found]).max_by_key(|record| (record.run, record.serial));
                }
                (None, Some(record)) => break record,
                (None, None) if began.elapsed() > EMPTY_FOR => return Err(damaged("is empty")),
                (None, None) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        };
        Ok((Self { broker, name }, record))
    }

    /// For the first record of a run, while `open` still holds all the others.
    pub async fn store_first(&self, record: &RestartRecord) -> Result<()> {
        self.publish(record).await?;
        self.broker.acknowledge(0, true).await
    }

    pub async fn store(&self, record: &RestartRecord) -> Result<()> {
        let older = self.broker.get(&self.name).await?;
        self.publish(record).await?;
        match older {
            Some((receipt, _)) => self.broker.acknowledge(receipt, false).await,
            None => Ok(()),
        }
    }

    async fn publish(&self, record: &RestartRecord) -> Result<()> {
        fault::point("before-restart-record");
        self.broker.publish(Destination::Queue(&self.name), &record.seal()).await?.await?;
        fault::point("after-restart-record");
        Ok(())
    }
}
