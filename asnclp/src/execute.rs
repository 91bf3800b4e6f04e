//! Carries out one step of a plan.

use std::pin::pin;
use std::time::Duration;

use qrep_common::broker::{Broker, Destination};
use qrep_common::wire::RestartRecord;
use qrep_common::{Kind, Result};
use qrep_engines::control::capture::{self, Parameters};
use qrep_engines::control::{State, receive};
use qrep_engines::session::{Lock, Session, Side};

use crate::connections::Connections;
use crate::plan::{Action, NewQueueMap, NewSubscription, Removal};
use crate::settings::Place;

const SILENT_WAIT: Duration = Duration::from_secs(2);

pub async fn perform(connections: &mut Connections, action: &Action) -> Result<()> {
    match action {
        Action::Nothing(_) => Ok(()),
        Action::CreateCapture { place, parameters, is_begun } => {
            create_capture(connections, place, parameters, *is_begun).await
        }
        Action::CreateApply(place) => {
            let db = connections.db(place);
            db.create_control_tables(Side::Apply).await?;
            receive::insert_parameters(db).await
        }
        Action::DropControlTables(removal) => drop_control_tables(connections, removal).await,
        Action::CreateQueueMap(new) => create_queue_map(connections, new).await,
        Action::CreateTable { place, name, definition } => {
            connections.db(place).create_table(name, definition, false).await
        }
        Action::PrepareTarget { place, name, .. } => connections.db(place).prepare_target(name).await,
        Action::Subscribe(new) => subscribe(connections, new).await,
    }
}

async fn create_capture(
    connections: &mut Connections,
    place: &Place,
    parameters: &Parameters,
    is_begun: bool,
) -> Result<()> {
    let Parameters { origin, restart_queue, admin_queue, .. } = parameters;
    connections.db(place).create_control_tables(Side::Capture).await?;
    if !is_begun {
        capture::insert_parameters(connections.db(place), parameters).await?;
    }

    // An interrupted script may have left a record of a position that is about to be replaced.
    let broker = connections.broker(place).await?;
    broker.delete(Destination::Queue(restart_queue)).await?;
    broker.create_queue(restart_queue).await?;
    broker.create_queue(admin_queue).await?;

    let (position, bookmark) = connections.db(place).retain_log().await?;
    let record = RestartRecord { origin: *origin, position, bookmark, ..Default::default() }.seal();
    store(connections.broker(place).await?, restart_queue, &record).await?;
    capture::set_state(connections.db(place), State::Active, "").await
}

async fn store(broker: &Broker, queue: &str, message: &[u8]) -> Result<()> {
    let mut stored = pin!(async { broker.publish(Destination::Queue(queue), message).await?.await });
    if let Ok(outcome) = tokio::time::timeout(SILENT_WAIT, &mut stored).await {
        return outcome;
    }
    tracing::info!("waiting for the broker to store a message; a memory or disk alarm would hold it up");
    stored.await
}

/// Fails if the program that works from these control tables runs. With `keep_out`, it also cannot start until
/// the script has ended.
pub async fn ensure_unused(db: &dyn Session, removal: &Removal, keep_out: bool) -> Result<()> {
    let (program, locks) = match removal.side {
        Side::Capture => ("qcapture", vec![Lock::Capture]),
        Side::Apply => ("qapply", removal.queues.iter().map(|queue| Lock::Queue(queue)).collect()),
    };
    for lock in locks {
        let is_held = if keep_out { !db.try_lock(lock).await? } else { db.is_locked(lock).await? };
        if is_held {
            let place = &removal.place;
            return Err(Kind::Refused.because(format_args!("{program} is running at {place}. Stop it first")));
        }
    }
    Ok(())
}

async fn drop_control_tables(connections: &mut Connections, removal: &Removal) -> Result<()> {
    let Removal { place, side, send_queues, queues } = removal;
    ensure_unused(connections.db(place), removal, true).await?;
    let senders = send_queues.iter().map(|name| Destination::SendQueue(name));
    for destination in senders.chain(queues.iter().map(|name| Destination::Queue(name))) {
        connections.broker(place).await?.delete(destination).await?;
    }
    connections.db(place).drop_control_tables(*side).await
}

async fn create_queue_map(connections: &mut Connections, new: &NewQueueMap) -> Result<()> {
    let map = &new.send.map;
    let broker = connections.broker(&new.ends.capture).await?;
    broker.create_queue(&map.receive_queue).await?;
    broker.create_send_queue(&map.send_queue, &map.receive_queue).await?;
    broker.outlast_creation().await;
    if !new.is_begun {
        receive::insert_queue(connections.db(&new.ends.apply), &new.receive, &map.send_queue, &new.admin_queue).await?;
    }
    capture::start_send_queue(connections.db(&new.ends.capture), &new.send, new.description.as_deref()).await
}

async fn subscribe(connections: &Connections, new: &NewSubscription) -> Result<()> {
    let (source, target) = (connections.db(&new.ends.capture), connections.db(&new.ends.apply));
    target.prepare_target(&new.definition.target).await?;
    receive::put_target(target, &new.receive_queue, &new.definition).await?;
    source.publish(&new.definition.source).await?;
    capture::start_subscription(source, &new.definition, new.description.as_deref()).await
}
