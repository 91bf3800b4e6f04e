//! Connects one queue's receiver to the broker, the agents and the control tables, until the first error.
//!
//! Invariant: no database connection is ever replaced while the pipeline runs. Agents commit without waiting for the
//! disk, so a crash of the target can take back their commits. It also ends the session that stores checkpoints, so no
//! floor is stored above a commit that was lost.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, OptionFuture};
use prometheus::IntCounterVec;
use qrep_common::definition::START_OVER;
use qrep_common::position::{self, MessageId};
use qrep_common::site::QManager;
use qrep_common::{Kind, Outcome, Result, fault, program};
use qrep_engines::Engine;
use qrep_engines::control::State;
use qrep_engines::control::progress::{self, Checkpoint};
use qrep_engines::control::receive::{self, QueueState, ReceiveQueue};
use qrep_engines::session::Session;
use qrep_engines::target::{self, Writer};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior};

use crate::agent::{Failure, apply_job};
use crate::consumer::{Consumer, Intake, Request};
use crate::receiver::{Job, Limits, Need, Receiver};
use crate::rehearsal::{self, Director};

const CHECKPOINT_EVERY: Duration = Duration::from_millis(100);
const REVIEW_EVERY: Duration = Duration::from_millis(500);
const GAP_AFTER: Duration = Duration::from_secs(5);
const REHEARSAL_PATIENCE: Duration = Duration::from_secs(5);
const PREFETCH_BYTES: usize = 64 << 20;
const LEAST_GROUP_BYTES: usize = 256 << 10;

static TRANSACTIONS: LazyLock<IntCounterVec> =
    LazyLock::new(|| program::counter("qrep_apply_transactions_total", "Source transactions applied"));
static GROUPS: LazyLock<IntCounterVec> =
    LazyLock::new(|| program::counter("qrep_apply_groups_total", "Groups of transactions that agents applied"));

/// A rehearsal that gave up has no job.
type Finished = Result<(Option<Job>, Box<dyn Writer>), Failure>;

struct Hole {
    after: MessageId,
    drained_at: Option<Instant>,
}

struct Pipeline<'a> {
    engine: &'a Arc<dyn Engine>,
    db: &'a dyn Session,
    queue: &'a ReceiveQueue,
    receiver: Receiver,
    idle_writers: Vec<Box<dyn Writer>>,
    agents: JoinSet<Finished>,
    storing: Option<BoxFuture<'a, Result<Checkpoint>>>,
    stored_at: Instant,
    requests: mpsc::UnboundedSender<Request>,
    /// The broker's connection, or why there is none.
    connection: Result<u64, String>,
    hole: Option<Hole>,
    director: Director,
    reported: QueueState,
}

fn limits(queue: &ReceiveQueue) -> Limits {
    Limits {
        agents: queue.agents.max(1) as usize,
        window_bytes: (queue.memory_limit_mb.max(1) as usize) << 20,
        least_group_bytes: LEAST_GROUP_BYTES,
        prefetch: (PREFETCH_BYTES / ((queue.max_message_kb.max(1) as usize) << 10)).clamp(8, 1000) as u16,
    }
}

pub async fn run(
    engine: &Arc<dyn Engine>,
    db: &dyn Session,
    qmanager: &QManager,
    queue: &ReceiveQueue,
    reported: QueueState,
) -> Failure {
    // A commit that an earlier agent had already sent must land before the done records are read, or never.
    let stored = async {
        db.end_agents(&queue.name).await?;
        progress::load(db, &queue.name).await
    };
    let stored = match stored.await {
        Ok(stored) => stored,
        Err(error) => return Failure { error, position: reported.stopped_at },
    };
    let (limits, (requests, to_do), (sender, mut intake)) =
        (limits(queue), mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let (qmanager, prefetch) = (qmanager.clone(), limits.prefetch);
    let mut consumer = JoinSet::new();
    consumer.spawn(Consumer { qmanager, queue: queue.name.clone(), prefetch, intake: sender, requests: to_do }.run());
    let mut pipeline = Pipeline {
        engine,
        db,
        queue,
        receiver: Receiver::new(queue.origin, stored, limits),
        idle_writers: Vec::new(),
        agents: JoinSet::new(),
        storing: None,
        stored_at: Instant::now(),
        requests,
        connection: Ok(0),
        hole: None,
        director: Director::default(),
        reported,
    };
    let mut failed_at = None;
    let Err(error) = pipeline.pump(&mut intake, &mut failed_at).await;
    Failure { error, position: failed_at.unwrap_or_else(|| pipeline.receiver.next_position()) }
}

impl Pipeline<'_> {
    async fn pump(
        &mut self,
        intake: &mut mpsc::UnboundedReceiver<Intake>,
        failed_at: &mut Option<position::Position>,
    ) -> Result<Infallible> {
        let mut review = tokio::time::interval(REVIEW_EVERY);
        review.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            self.advance().await?;
            let may_store = self.storing.is_none() && self.receiver.has_progress();
            if may_store && (self.receiver.needs_checkpoint() || self.stored_at.elapsed() >= CHECKPOINT_EVERY) {
                // Whoever sees the floor move must not then read a cause that has passed.
                if self.reported.state != State::Active {
                    self.review().await?;
                }
                self.start_checkpoint();
            }
            let is_storing = self.storing.is_some();
            tokio::select! {
                biased;
                Some(stored) = OptionFuture::from(self.storing.as_mut()) => self.checkpointed(stored)?,
                Some(finished) = self.agents.join_next() => {
                    let finished = finished.map_err(|panic| Kind::Damaged.because(format_args!("an agent failed: {panic}")))?;
                    let (job, writer) = finished.map_err(|Failure { error, position }| {
                        *failed_at = Some(position);
                        error
                    })?;
                    if let Some(job) = job {
                        TRANSACTIONS.with_label_values(&[&self.queue.map]).inc_by(job.transaction_count() as u64);
                        GROUPS.with_label_values(&[&self.queue.map]).inc();
                        self.receiver.finish(job);
                    }
                    self.idle_writers.push(writer);
                }
                _ = review.tick() => self.review().await?,
                Some(first) = intake.recv() => {
                    self.take_in(first)?;
                    while let Ok(next) = intake.try_recv() {
                        self.take_in(next)?;
                    }
                }
                () = tokio::time::sleep_until(self.stored_at + CHECKPOINT_EVERY), if may_store && !is_storing => {}
            }
        }
    }

    fn take_in(&mut self, intake: Intake) -> Result<()> {
        match intake {
            Intake::Connected(connection) => self.connection = Ok(connection),
            Intake::Message(receipt, frame) => self.receiver.receive(receipt, frame)?,
            Intake::Drained => {
                self.hole.iter_mut().for_each(|hole| _ = hole.drained_at.get_or_insert_with(Instant::now))
            }
            Intake::Lost(error) if error.outcome() == Outcome::Retry => {
                self.receiver.consumer_lost();
                (self.connection, self.hole) = (Err(error.message), None);
            }
            Intake::Lost(error) => return Err(error),
        }
        Ok(())
    }

    async fn advance(&mut self) -> Result<()> {
        while let Some(need) = self.receiver.advance()? {
            self.finish_checkpoint().await?;
            match need {
                Need::Table(id, shape) => self.receiver.learn(id, target::describe(self.db, shape).await?),
                Need::TableIfPossible(id, shape) => match target::describe(self.db, shape).await {
                    Ok(table) => self.receiver.learn(id, table),
                    Err(error) if error.outcome() == Outcome::Retry => return Err(error),
                    Err(_) => self.receiver.forgo(id),
                },
                Need::Parked(after) => {
                    self.receiver.found_parked(progress::next_parked(self.db, &self.queue.name, after).await?)
                }
            }
        }
        while let Some(job) = self.receiver.next_job() {
            if let Some(job) = self.director.offer(job) {
                let writer = self.writer();
                self.agents.spawn(async move {
                    let mut writer = writer.await?;
                    apply_job(&mut *writer, &job).await.map(|()| (Some(job), writer))
                });
            }
        }
        if let Some(directions) = self.director.direct(&self.receiver) {
            let writer = self.writer();
            self.agents.spawn(async move {
                let (mut writer, patience) = (writer.await?, || tokio::time::sleep(REHEARSAL_PATIENCE));
                rehearsal::perform(&mut *writer, directions, patience).await.map(|job| (job, writer))
            });
        }
        Ok(())
    }

    fn writer(&mut self) -> impl Future<Output = Result<Box<dyn Writer>, Failure>> + use<> {
        let (idle, engine, position) = (self.idle_writers.pop(), self.engine.clone(), self.reported.stopped_at);
        let (queue, owner) = (self.queue.name.clone(), self.db.id());
        async move {
            match idle {
                Some(writer) => Ok(writer),
                None => engine.writer(&queue, owner).await.map_err(|error| Failure { error, position }),
            }
        }
    }

    fn start_checkpoint(&mut self) {
        let (db, queue, checkpoint) = (self.db, &self.queue.name, self.receiver.checkpoint());
        let latency = (position::now() - checkpoint.floor.through.time).max(0);
        self.storing =
            Some(async move { progress::store(db, queue, &checkpoint, latency).await.map(|()| checkpoint) }.boxed());
    }

    /// The session is free for other statements afterwards.
    async fn finish_checkpoint(&mut self) -> Result<()> {
        match self.storing.take() {
            Some(storing) => self.checkpointed(storing.await),
            None => Ok(()),
        }
    }

    fn checkpointed(&mut self, stored: Result<Checkpoint>) -> Result<()> {
        (self.storing, self.stored_at) = (None, Instant::now());
        let checkpoint = stored?;
        if !checkpoint.parts.is_empty() {
            fault::point("after-spill");
        }
        let what = self.receiver.checkpointed(&checkpoint);
        if let (Ok(connection), false) = (&self.connection, what.receipts.is_empty()) {
            let _ = self.requests.send(Request::Acknowledge { connection: *connection, what });
        }
        Ok(())
    }

    /// Tells operators what holds the queue up, if anything does.
    async fn review(&mut self) -> Result<()> {
        let missing = self.receiver.hole().filter(|_| self.connection.is_ok());
        let lasting = self.hole.take().filter(|hole| Some(hole.after) == missing);
        let (state, cause) = match (&self.connection, &lasting) {
            (Err(cause), _) => (State::Waiting, cause.clone()),
            (Ok(_), Some(Hole { after, drained_at: Some(at) })) if at.elapsed() >= GAP_AFTER => {
                (State::Stopped, gap(*after))
            }
            (Ok(_), Some(hole)) => (State::Waiting, format!("the message after {} is late", hole.after)),
            (Ok(_), None) => (State::Active, String::new()),
        };
        self.hole = lasting.or(missing.map(|after| Hole { after, drained_at: None }));
        if self.hole.as_ref().is_some_and(|hole| hole.drained_at.is_none()) {
            let _ = self.requests.send(Request::Depth);
        }
        let is_news = state != self.reported.state || state != State::Active && cause != self.reported.cause;
        if is_news && state == State::Stopped {
            tracing::error!("queue {}: {cause}", self.queue.name);
            self.reported.stopped_at = self.receiver.next_position();
        }
        // A gap is stored again and again, as the answer to any `qrep resume`.
        if is_news || state == State::Stopped {
            (self.reported.state, self.reported.cause) = (state, cause);
            self.finish_checkpoint().await?;
            receive::set_state(self.db, &self.queue.name, &self.reported).await?;
        }
        Ok(())
    }
}

fn gap(after: MessageId) -> String {
    format!(
        "there is a gap: the message after {after} is gone from the queue, and nothing later is applied. {START_OVER}"
    )
}
