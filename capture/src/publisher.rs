//! Publishes messages, and stores each restart record once everything before it has been confirmed.

use std::sync::{Arc, LazyLock};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use prometheus::IntCounterVec;
use qrep_common::broker::{Broker, Destination};
use qrep_common::definition::QueueMap;
use qrep_common::position::Position;
use qrep_common::wire::RestartRecord;
use qrep_common::{Error, Kind, Result, fault, program};
use tokio::sync::{mpsc, watch};

use crate::restart_queue::RestartQueue;

const MOST_UNCONFIRMED_BYTES: usize = 16 << 20;

static MESSAGES: LazyLock<IntCounterVec> =
    LazyLock::new(|| program::counter("qrep_capture_messages_total", "Messages published"));
static BYTES: LazyLock<IntCounterVec> =
    LazyLock::new(|| program::counter("qrep_capture_bytes_total", "Bytes published, after compression"));

/// Of what has been sent and is not yet safe.
#[derive(Clone, Copy, Default)]
struct Unconfirmed {
    messages: usize,
    bytes: usize,
    records: usize,
}

pub struct Publisher<'a> {
    broker: &'a Broker,
    confirms: mpsc::UnboundedSender<Pending>,
    unconfirmed: watch::Sender<Unconfirmed>,
}

enum Pending {
    Message(usize, BoxFuture<'static, Result<()>>),
    Record(Box<RestartRecord>),
}

impl<'a> Publisher<'a> {
    /// The future must be polled beside the publisher. It ends only with an error.
    pub fn new(
        broker: &'a Broker,
        restart: RestartQueue,
        release: Arc<dyn Fn(Position) + Send + Sync>,
    ) -> (Self, impl Future<Output = Error>) {
        let (confirms, mut pending) = mpsc::unbounded_channel();
        let unconfirmed = watch::Sender::new(Unconfirmed::default());
        let (records, mut confirmed_records) = mpsc::unbounded_channel::<Box<RestartRecord>>();
        let (of_messages, of_records) = (unconfirmed.clone(), unconfirmed.clone());
        let confirm = async move {
            while let Some(next) = pending.recv().await {
                match next {
                    Pending::Message(bytes, confirmed) => {
                        confirmed.await?;
                        fault::point("after-publish");
                        of_messages
                            .send_modify(|left| (left.messages, left.bytes) = (left.messages - 1, left.bytes - bytes));
                    }
                    Pending::Record(record) => drop(records.send(record)),
                }
            }
            Ok(())
        };
        let store = async move {
            while let Some(record) = confirmed_records.recv().await {
                restart.store(&record).await?;
                release(record.position);
                of_records.send_modify(|left| left.records -= 1);
            }
            Ok(())
        };
        let ended = futures_util::future::try_join(confirm, store)
            .map(|result| result.err().unwrap_or_else(|| Kind::Outdated.because("the run has ended")));
        (Self { broker, confirms, unconfirmed }, ended)
    }

    async fn until(&self, holds: impl Fn(&Unconfirmed) -> bool) {
        // We hold the sender, so this cannot fail.
        let _ = self.unconfirmed.subscribe().wait_for(holds).await;
    }

    pub async fn publish(&self, map: &QueueMap, frame: &[u8]) -> Result<()> {
        self.until(|left| left.bytes < MOST_UNCONFIRMED_BYTES).await;
        fault::point("before-publish");
        let confirmed = self.broker.publish(Destination::SendQueue(&map.send_queue), frame).await?;
        self.unconfirmed
            .send_modify(|left| (left.messages, left.bytes) = (left.messages + 1, left.bytes + frame.len()));
        let _ = self.confirms.send(Pending::Message(frame.len(), confirmed.boxed()));
        MESSAGES.with_label_values(&[&map.name]).inc();
        BYTES.with_label_values(&[&map.name]).inc_by(frame.len() as u64);
        Ok(())
    }

    /// Returns when the broker is ready for a message that is not full. Until then that message keeps filling, so
    /// the load sets the size of a batch and no timer does.
    pub async fn has_room(&self) {
        self.until(|left| left.messages == 0).await;
    }

    pub fn store(&self, record: RestartRecord) {
        self.unconfirmed.send_modify(|left| left.records += 1);
        let _ = self.confirms.send(Pending::Record(Box::new(record)));
    }

    pub fn is_storing(&self) -> bool {
        self.unconfirmed.borrow().records > 0
    }

    pub async fn stored(&self) {
        self.until(|left| left.records == 0).await;
    }
}
