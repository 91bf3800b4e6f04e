//! One run after another: each connects the log, the loader and the broker to a router, and ends at the first error.

use std::convert::Infallible;
use std::time::Duration;

use qrep_common::broker::Broker;
use qrep_common::program::Retry;
use qrep_common::site::Server;
use qrep_common::{Error, Kind, Outcome, Result};
use qrep_engines::Engine;
use qrep_engines::control::State;
use qrep_engines::control::capture::{self, Parameters};
use qrep_engines::session::{Lock, Session};
use qrep_engines::source::{Log, TableReader};
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, sleep};

use crate::housekeeping::{self, Chore};
use crate::load::{ChunkEvent, ChunkRequest};
use crate::loader;
use crate::publisher::Publisher;
use crate::restart_queue::RestartQueue;
use crate::router::{Demand, Limits, Router};

const LOOK_AGAIN: Duration = Duration::from_millis(100);
const RECORD_EVERY: Duration = Duration::from_secs(1);
/// A load pauses while this many messages wait in its queue.
const LOAD_UP_TO_DEPTH: u32 = 1000;

/// Ends only with an error that no wait can mend.
pub async fn serve(server: Server, schema: String) -> Error {
    let engine = match qrep_engines::engine(&server, &schema) {
        Ok(engine) => engine,
        Err(error) => return error,
    };
    let mut retry = Retry::default();
    loop {
        let Err(error) = lead(&server, &*engine, &mut retry).await;
        if error.outcome() == Outcome::Exit {
            return error;
        }
        retry.after(&error).await;
    }
}

/// Becomes this schema's one capture, and keeps starting runs for as long as its session lasts.
async fn lead(server: &Server, engine: &dyn Engine, retry: &mut Retry) -> Result<Infallible> {
    let db = engine.session().await?;
    let mut said = "";
    loop {
        let awaited = match capture::parameters(&*db).await? {
            Some(found) if found.state != State::New => match db.try_lock(Lock::Capture).await? {
                true => break,
                false => "another qcapture is running; standing by",
            },
            _ => "waiting for asnclp to create the control tables",
        };
        if std::mem::replace(&mut said, awaited) != awaited {
            tracing::info!("{awaited}");
        }
        sleep(LOOK_AGAIN).await;
    }
    capture::set_state(&*db, State::Waiting, "qcapture is starting").await?;
    db.try_lock(Lock::CaptureReporting).await?;
    loop {
        let parameters = capture::parameters(&*db).await?;
        let parameters = parameters.ok_or_else(|| Kind::Outdated.because("the control tables have been dropped"))?;
        let Err(error) = run(server, engine, &*db, &parameters).await;
        // The run may have been cut off inside a transaction.
        db.query("rollback", &[]).await.map_err(|_| error.clone())?;
        let state = match error.outcome() {
            Outcome::Retry => State::Waiting,
            Outcome::Conflict | Outcome::Stop => State::Stopped,
            Outcome::Exit => return Err(error),
        };
        capture::set_state(&*db, state, &error.message).await?;
        retry.after(&error).await;
    }
}

async fn run(server: &Server, engine: &dyn Engine, db: &dyn Session, parameters: &Parameters) -> Result<Infallible> {
    let connect = |purpose| Broker::connect(&server.qmanager, purpose);
    let (broker, for_restart) = tokio::try_join!(connect("qcapture"), connect("qcapture restart"))?;
    let (restart, mut record) = RestartQueue::open(for_restart, parameters).await?;
    let (log, tables) = engine.read_log(&record).await?;
    // The database counts too, in case a reader that is not quite dead still holds the newest record.
    record.run = record.run.max(parameters.run) + 1;
    capture::set_run(db, record.run).await?;
    restart.store_first(&record).await?;
    tracing::info!("run {} reads the log of {} from {}", record.run, server.name, record.position);

    let (publisher, confirming) = Publisher::new(&broker, restart, log.release.clone());
    let (chores, to_do) = mpsc::unbounded_channel();
    let (requests, to_read) = mpsc::unbounded_channel();
    let router = Router::new(record, Limits::default());
    let mut pump = Pump { router, publisher, broker: &broker, chores, requests, heartbeat_seconds: None };
    tokio::select! {
        error = confirming => Err(error),
        failed = housekeeping::keep_house(db, &broker, parameters.state, to_do) => failed,
        failed = read_chunks(tables, to_read) => failed,
        failed = pump.run(log) => failed,
    }
}

type Reading = (ChunkRequest, mpsc::Sender<ChunkEvent>);

async fn read_chunks(
    mut tables: Box<dyn TableReader>,
    mut requests: mpsc::UnboundedReceiver<Reading>,
) -> Result<Infallible> {
    while let Some((request, events)) = requests.recv().await {
        let (table, events) = (request.table.name.clone(), &events);
        let deliver = |event| async move { events.send(event).await.is_ok() };
        let read = loader::read_chunk(&mut *tables, request, deliver, || sleep(loader::RETAKE_PAUSE)).await;
        read.map_err(|error| error.within(format_args!("loading {table}")))?;
    }
    std::future::pending().await
}

struct Pump<'a> {
    router: Router,
    publisher: Publisher<'a>,
    broker: &'a Broker,
    chores: mpsc::UnboundedSender<Chore>,
    requests: mpsc::UnboundedSender<Reading>,
    heartbeat_seconds: Option<u32>,
}

impl Pump<'_> {
    async fn run(&mut self, mut log: Log) -> Result<Infallible> {
        let mut tick = tokio::time::interval_at(Instant::now() + RECORD_EVERY, RECORD_EVERY);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut recorded = self.router.position();
        let mut reading: Option<(u64, mpsc::Receiver<ChunkEvent>)> = None;
        let mut load_after = Instant::now();
        loop {
            self.publish().await?;
            reading.take_if(|(chunk, _)| self.router.chunk() != Some(*chunk));
            let chunk_queue = self.router.chunk_queue();
            tokio::select! {
                biased;
                _ = tick.tick() => {
                    let _ = self.chores.send(Chore::Obstacle(self.router.obstacle()));
                    if self.router.position() != recorded && !self.publisher.is_storing() {
                        recorded = self.router.position();
                        self.store_record().await?;
                    }
                }
                () = tokio::time::sleep_until(load_after), if chunk_queue.is_some() => {
                    let queue = &self.router.queue(chunk_queue.unwrap_or_default()).receive_queue;
                    if self.broker.depth(queue).await?.is_some_and(|depth| depth > LOAD_UP_TO_DEPTH) {
                        load_after = Instant::now() + LOOK_AGAIN;
                    } else if let Some(request) = self.router.begin_chunk() {
                        reading = Some((request.id, self.read(request)));
                    }
                }
                Some((chunk, event)) = async { Some((reading.as_ref()?.0, reading.as_mut()?.1.recv().await?)) } => {
                    if let Some(watermark) = self.router.chunk_read(chunk, event) {
                        let _ = self.chores.send(Chore::Signal(watermark));
                    }
                }
                events = log.events.recv() => {
                    for event in events.ok_or_else(|| Kind::Unreachable.because("the log reader has ended"))?? {
                        self.router.handle(event);
                        if let Some(demand) = self.router.take_demand() {
                            self.meet(demand).await?;
                        }
                    }
                }
                () = self.publisher.has_room(), if self.router.has_pending() => self.router.flush(),
            }
        }
    }

    async fn publish(&mut self) -> Result<()> {
        for outgoing in self.router.take_outgoing() {
            self.publisher.publish(self.router.queue(outgoing.queue), &outgoing.frame).await?;
        }
        for note in self.router.take_changed() {
            let _ = self.chores.send(Chore::State(note));
        }
        if self.heartbeat_seconds != self.router.heartbeat_seconds() {
            self.heartbeat_seconds = self.router.heartbeat_seconds();
            let _ = self.chores.send(Chore::HeartbeatEvery(self.heartbeat_seconds));
        }
        Ok(())
    }

    async fn store_record(&mut self) -> Result<()> {
        let record = self.router.record();
        self.publish().await?;
        self.publisher.store(record);
        Ok(())
    }

    fn read(&self, request: ChunkRequest) -> mpsc::Receiver<ChunkEvent> {
        let (sender, receiver) = mpsc::channel(2);
        let _ = self.requests.send((request, sender));
        receiver
    }

    async fn meet(&mut self, demand: Demand) -> Result<()> {
        if let Some(request) = self.router.second_reading().filter(|_| demand == Demand::SecondReading) {
            let mut events = self.read(request);
            while let Some(event) = events.recv().await {
                self.router.chunk_read_again(event);
            }
            return Ok(());
        }
        self.store_record().await?;
        self.publisher.stored().await;
        match demand {
            Demand::Record | Demand::SecondReading => Ok(()),
            Demand::NewRun => Err(Kind::Outdated.because("a subscription has changed under an open transaction")),
        }
    }
}
