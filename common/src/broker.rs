//! The queues, on RabbitMQ. A `Broker` is one connection and never reconnects: its owner starts again.
//!
//! A send queue is an exchange bound to its receive queue, so a map can give the two different names.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::StreamExt;
use lapin::options::{
    BasicAckOptions, BasicConsumeOptions, BasicGetOptions, BasicPublishOptions, ConfirmSelectOptions,
    ExchangeDeclareOptions, QueueDeclareOptions,
};
use lapin::protocol::{AMQPErrorKind, AMQPSoftError};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, ExchangeKind};

use crate::definition::START_OVER;
use crate::site::QManager;
use crate::{Error, Kind, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// RabbitMQ 3.10 saves its list of quorum queues up to a second after it changes. A queue that a crash takes off
/// that list comes back without a leader, and without the messages that it had confirmed.
const CREATION_IS_DURABLE_AFTER: Duration = Duration::from_millis(1250);
const PERSISTENT: u8 = 2;
/// RabbitMQ 4 drops a message after 20 redeliveries by default, and 3.10 reads "no limit" (-1) as "none".
const DELIVERY_LIMIT: i32 = 2_000_000_000;

/// Acknowledges a delivery on the connection that received it.
pub type Receipt = u64;

pub enum Destination<'a> {
    SendQueue(&'a str),
    Queue(&'a str),
}

pub struct Broker {
    name: String,
    connection: Connection,
    channel: Channel,
    created_at: Mutex<Option<Instant>>,
}

fn is_not_found(error: &lapin::Error) -> bool {
    matches!(error.kind(), lapin::ErrorKind::ProtocolError(e) if *e.kind() == AMQPErrorKind::Soft(AMQPSoftError::NOTFOUND))
}

fn failure(broker: &str, error: lapin::Error) -> Error {
    // A queue whose node is still starting is "not found" too, in other words.
    let text = error.to_string();
    if is_not_found(&error) && (text.contains("no queue") || text.contains("no exchange")) {
        Kind::Damaged.because(format_args!("broker {broker} has lost a queue ({text}). {START_OVER}"))
    } else {
        Kind::Unreachable.because(format_args!("broker {broker}: {text}"))
    }
}

fn short(name: &str) -> Result<ShortString> {
    ShortString::try_new(name).map_err(|_| Kind::Refused.because(format_args!("queue name {name} is over 255 bytes")))
}

impl Broker {
    pub async fn connect(qmanager: &QManager, purpose: &str) -> Result<Self> {
        let name = qmanager.name.clone();
        let url = qmanager.url.expose()?;
        if qmanager.url.scheme()? != "amqp" {
            return Err(
                Kind::Usage.because(format_args!("broker {name}: TLS is not supported yet; use an amqp:// URL"))
            );
        }
        // The parser's own message may quote the URL, password included.
        let uri = url.parse().map_err(|_| Kind::Usage.because(format_args!("broker {name}: bad AMQP URL")))?;
        let open = async {
            let properties = ConnectionProperties::default().with_connection_name(purpose.into());
            let connection = Connection::connect_uri(uri, properties).await?;
            let channel = connection.create_channel().await?;
            channel.confirm_select(ConfirmSelectOptions::default()).await?;
            Ok((connection, channel))
        };
        match tokio::time::timeout(CONNECT_TIMEOUT, open).await {
            Ok(Ok((connection, channel))) => Ok(Self { name, connection, channel, created_at: Mutex::default() }),
            Ok(Err(error)) => Err(failure(&name, error)),
            Err(_) => Err(Kind::Unreachable.because(format_args!("broker {name} does not answer"))),
        }
    }

    /// A queue that has no leader never answers. An alarm, though, is waited out.
    async fn answer<T>(&self, request: impl Future<Output = lapin::Result<T>>) -> Result<T> {
        let mut request = std::pin::pin!(request);
        loop {
            match tokio::time::timeout(ANSWER_TIMEOUT, &mut request).await {
                Ok(result) => return result.map_err(|error| failure(&self.name, error)),
                Err(_) if self.is_blocked() => {}
                Err(_) => return Err(Kind::Unreachable.because(format_args!("broker {} does not answer", self.name))),
            }
        }
    }

    /// Whether a memory or disk alarm holds up this connection's messages.
    pub fn is_blocked(&self) -> bool {
        self.connection.status().blocked()
    }

    pub async fn create_queue(&self, queue: &str) -> Result<()> {
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
        arguments.insert("x-delivery-limit".into(), AMQPValue::LongInt(DELIVERY_LIMIT));
        self.answer(self.channel.queue_declare(short(queue)?, QueueDeclareOptions::durable(), arguments)).await?;
        *self.created_at.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
        Ok(())
    }

    /// Returns once the queues that this connection has created would survive a crash of the broker.
    pub async fn outlast_creation(&self) {
        let created_at = *self.created_at.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(created_at) = created_at {
            tokio::time::sleep(CREATION_IS_DURABLE_AFTER.saturating_sub(created_at.elapsed())).await;
        }
    }

    pub async fn create_send_queue(&self, send_queue: &str, receive_queue: &str) -> Result<()> {
        let (exchange, queue) = (short(send_queue)?, short(receive_queue)?);
        let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
        let declared = self.channel.exchange_declare(exchange.clone(), ExchangeKind::Fanout, durable, <_>::default());
        self.answer(declared).await?;
        self.answer(self.channel.queue_bind(queue, exchange, "".into(), <_>::default(), <_>::default())).await
    }

    pub async fn delete(&self, what: Destination<'_>) -> Result<()> {
        match what {
            Destination::SendQueue(name) => {
                self.answer(self.channel.exchange_delete(short(name)?, <_>::default())).await
            }
            Destination::Queue(name) => {
                self.answer(self.channel.queue_delete(short(name)?, <_>::default())).await.map(drop)
            }
        }
    }

    /// How many messages wait to be delivered; `None` if there is no such queue.
    pub async fn depth(&self, queue: &str) -> Result<Option<u32>> {
        // Asking about a missing queue closes the channel.
        let channel = self.answer(self.connection.create_channel()).await?;
        let found = channel.queue_declare(short(queue)?, QueueDeclareOptions::default().passive(), <_>::default());
        match self.answer(found).await {
            Ok(found) => self.answer(channel.close(200, "".into())).await.map(|()| Some(found.message_count())),
            Err(error) if error.kind == Kind::Damaged => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Sends a message. The future that it returns succeeds once a queue has stored it.
    pub async fn publish(
        &self,
        to: Destination<'_>,
        body: &[u8],
    ) -> Result<impl Future<Output = Result<()>> + Send + use<>> {
        let (exchange, key, queue) = match to {
            Destination::SendQueue(name) => (short(name)?, short("")?, name.to_owned()),
            Destination::Queue(name) => (short("")?, short(name)?, name.to_owned()),
        };
        let mandatory = BasicPublishOptions { mandatory: true, ..Default::default() };
        let properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
        let confirm = self.answer(self.channel.basic_publish(exchange, key, mandatory, body, properties)).await?;
        let broker = self.name.clone();
        Ok(async move {
            match confirm.await.map_err(|error| failure(&broker, error))? {
                Confirmation::Ack(None) => Ok(()),
                Confirmation::Ack(Some(_)) => {
                    Err(Kind::Damaged.because(format_args!("broker {broker} has lost queue {queue}. {START_OVER}")))
                }
                Confirmation::Nack(_) | Confirmation::NotRequested => {
                    Err(Kind::Unreachable.because(format_args!("broker {broker} refused a message for {queue}")))
                }
            }
        })
    }

    /// The next message, which goes back to its queue unless it is acknowledged.
    pub async fn get(&self, queue: &str) -> Result<Option<(Receipt, Bytes)>> {
        let got = self.answer(self.channel.basic_get(short(queue)?, BasicGetOptions::default())).await?;
        Ok(got.map(|message| (message.delivery.delivery_tag, message.delivery.data.into())))
    }

    /// Receives from `queue`, with at most `prefetch` messages unacknowledged.
    pub async fn consume(&self, queue: &str, prefetch: u16) -> Result<Deliveries> {
        self.answer(self.channel.basic_qos(prefetch, <_>::default())).await?;
        let consumer =
            self.channel.basic_consume(short(queue)?, "".into(), BasicConsumeOptions::default(), <_>::default());
        Ok(Deliveries { broker: self.name.clone(), consumer: self.answer(consumer).await? })
    }

    pub async fn acknowledge(&self, receipt: Receipt, and_all_earlier: bool) -> Result<()> {
        self.answer(self.channel.basic_ack(receipt, BasicAckOptions { multiple: and_all_earlier })).await
    }

    /// Spares the broker's log a warning about a vanished client.
    pub async fn close(self) {
        let closed = tokio::time::timeout(Duration::from_secs(1), self.connection.close(200, "".into()));
        let _ = closed.await;
    }
}

pub struct Deliveries {
    broker: String,
    consumer: lapin::Consumer,
}

impl Deliveries {
    /// Safe to cancel.
    pub async fn next(&mut self) -> Result<(Receipt, Bytes)> {
        match self.consumer.next().await {
            Some(Ok(delivery)) => Ok((delivery.delivery_tag, delivery.data.into())),
            Some(Err(error)) => Err(failure(&self.broker, error)),
            None => Err(Kind::Unreachable.because(format_args!("broker {} ended the consumer", self.broker))),
        }
    }
}
