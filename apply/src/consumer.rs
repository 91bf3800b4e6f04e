//! Receives from the broker, and reconnects by itself.
//!
//! Losing the broker does not disturb the transactions under way: their messages come again as duplicates. That also
//! covers RabbitMQ ending a consumer whose message has been unacknowledged for half an hour.

use std::convert::Infallible;

use bytes::Bytes;
use qrep_common::broker::{Broker, Receipt};
use qrep_common::program::Retry;
use qrep_common::site::QManager;
use qrep_common::{Error, Result, fault};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

use crate::inbox::Acknowledgements;

pub enum Intake {
    /// Numbers the connection. Receipts of earlier ones are void.
    Connected(u64),
    Message(Receipt, Bytes),
    /// The answer to `Request::Depth`, when no message waits to be delivered.
    Drained,
    Lost(Error),
}

pub enum Request {
    Acknowledge { connection: u64, what: Acknowledgements },
    Depth,
}

pub struct Consumer {
    pub qmanager: QManager,
    pub queue: String,
    pub prefetch: u16,
    pub intake: UnboundedSender<Intake>,
    pub requests: UnboundedReceiver<Request>,
}

impl Consumer {
    pub async fn run(mut self) {
        let mut retry = Retry::default();
        for connection in 1.. {
            let Err(error) = self.consume(connection).await;
            let _ = self.intake.send(Intake::Lost(error.clone()));
            retry.after(&error).await;
        }
    }

    async fn consume(&mut self, current: u64) -> Result<Infallible> {
        let broker = Broker::connect(&self.qmanager, "qapply").await?;
        let mut deliveries = broker.consume(&self.queue, self.prefetch).await?;
        let _ = self.intake.send(Intake::Connected(current));
        loop {
            tokio::select! {
                delivery = deliveries.next() => {
                    let (receipt, frame) = delivery?;
                    let _ = self.intake.send(Intake::Message(receipt, frame));
                }
                Some(request) = self.requests.recv() => match request {
                    Request::Acknowledge { connection, what } if connection == current => acknowledge(&broker, what).await?,
                    Request::Acknowledge { .. } => {}
                    Request::Depth => {
                        if broker.depth(&self.queue).await? == Some(0) {
                            let _ = self.intake.send(Intake::Drained);
                        }
                    }
                },
            }
        }
    }
}

async fn acknowledge(broker: &Broker, Acknowledgements { receipts, is_prefix }: Acknowledgements) -> Result<()> {
    fault::point("before-ack");
    let first = if is_prefix { receipts.len().saturating_sub(1) } else { 0 };
    for &receipt in &receipts[first..] {
        broker.acknowledge(receipt, is_prefix).await?;
    }
    fault::point("after-ack");
    Ok(())
}
