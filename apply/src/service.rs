//! Finds the receive queues, and keeps each one running, or stopped with its cause on record.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use qrep_common::program::Retry;
use qrep_common::site::{QManager, Server};
use qrep_common::{Error, Kind, Outcome, Result};
use qrep_engines::Engine;
use qrep_engines::control::State;
use qrep_engines::control::receive::{self, QueueState, ReceiveQueue};
use qrep_engines::session::{Lock, Session};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::agent::Failure;
use crate::pipeline;

const LOOK_AGAIN: Duration = Duration::from_millis(100);
const LIST_AGAIN: Duration = Duration::from_millis(500);

/// Each queue with its task, which ends when its set is dropped.
type Running = Vec<(ReceiveQueue, JoinSet<()>)>;

/// Ends only with an error that no wait can mend.
pub async fn serve(server: Server, schema: String) -> Error {
    let engine = match qrep_engines::engine(&server, &schema) {
        Ok(engine) => engine,
        Err(error) => return error,
    };
    let (mut retry, mut running) = (Retry::default(), Running::new());
    loop {
        let Err(error) = follow_definitions(&engine, &server.qmanager, &mut running).await;
        retry.after(&error).await;
    }
}

async fn follow_definitions(
    engine: &Arc<dyn Engine>,
    qmanager: &QManager,
    running: &mut Running,
) -> Result<Infallible> {
    let db = engine.session().await?;
    let mut has_said = false;
    loop {
        let queues = receive::queues(&*db).await?.unwrap_or_default();
        if queues.is_empty() && !std::mem::replace(&mut has_said, true) {
            tracing::info!("waiting for asnclp to create a queue map");
        }
        running.retain_mut(|(queue, task)| queues.contains(queue) && task.try_join_next().is_none());
        for queue in queues {
            if !running.iter().any(|(other, _)| *other == queue) {
                let mut task = JoinSet::new();
                task.spawn(keep_applying(engine.clone(), qmanager.clone(), queue.clone()));
                running.push((queue, task));
            }
        }
        sleep(if running.is_empty() { LOOK_AGAIN } else { LIST_AGAIN }).await;
    }
}

async fn keep_applying(engine: Arc<dyn Engine>, qmanager: QManager, queue: ReceiveQueue) {
    let mut retry = Retry::default();
    loop {
        let Err(error) = lead(&engine, &qmanager, &queue, &mut retry).await;
        retry.after(&error.within(format!("queue {}", queue.name))).await;
    }
}

async fn state(db: &dyn Session, queue: &ReceiveQueue) -> Result<QueueState> {
    receive::state(db, &queue.name).await?.ok_or_else(|| Kind::Outdated.because("it is no longer defined"))
}

/// Becomes the queue's one apply, for as long as its session lasts.
async fn lead(
    engine: &Arc<dyn Engine>,
    qmanager: &QManager,
    queue: &ReceiveQueue,
    retry: &mut Retry,
) -> Result<Infallible> {
    let (db, name) = (engine.session().await?, &queue.name);
    let mut has_said = false;
    while !db.try_lock(Lock::Queue(name)).await? {
        if !std::mem::replace(&mut has_said, true) {
            tracing::info!("another qapply has queue {name}; standing by");
        }
        sleep(LOOK_AGAIN).await;
    }
    loop {
        let trying = QueueState { state: State::Active, ..state(&*db, queue).await? };
        receive::set_state(&*db, name, &trying).await?;
        db.try_lock(Lock::QueueReporting(name)).await?;
        tracing::info!("applying queue {name}");
        let Failure { error, position } = pipeline::run(engine, &*db, qmanager, queue, trying.clone()).await;
        // The pipeline may have been cut off inside a checkpoint.
        db.query("rollback", &[]).await.map_err(|_| error.clone())?;
        if error.outcome() == Outcome::Retry {
            receive::set_state(
                &*db,
                name,
                &QueueState { state: State::Waiting, cause: error.message.clone(), ..trying },
            )
            .await?;
            retry.after(&error.within(format!("queue {name}"))).await;
            continue;
        }
        let cause = match error.kind {
            Kind::Refused => format!("{error}. Once that is mended, run: qrep resume --qmap {}", queue.map),
            _ => error.message,
        };
        tracing::error!("queue {name} has stopped: {cause}");
        db.end_agents(name).await?;
        receive::set_state(&*db, name, &QueueState { state: State::Stopped, cause, stopped_at: position }).await?;
        while state(&*db, queue).await?.state == State::Stopped {
            sleep(LOOK_AGAIN).await;
        }
    }
}
