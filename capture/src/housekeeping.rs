//! Capture's writes to its own server: heartbeats, watermarks and the states that operators see.

use std::convert::Infallible;
use std::time::Duration;

use qrep_common::Result;
use qrep_common::broker::Broker;
use qrep_common::definition::Signal;
use qrep_common::wire::Note;
use qrep_engines::control::{State, capture};
use qrep_engines::session::Session;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, MissedTickBehavior};

const PROBATION: Duration = Duration::from_secs(2);
const BLOCKED: &str = "the broker has a memory or disk alarm and takes no messages. See: rabbitmq-diagnostics alarms";

pub enum Chore {
    Signal(Signal),
    State(Note),
    HeartbeatEvery(Option<u32>),
    Obstacle(Option<String>),
}

/// Ends only with an error.
pub async fn keep_house(
    db: &dyn Session,
    broker: &Broker,
    before: State,
    mut chores: UnboundedReceiver<Chore>,
) -> Result<Infallible> {
    let mut tick = tokio::time::interval(Duration::from_secs(1));
    tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut interval, mut last_beat) = (None, None::<Instant>);
    let (mut obstacle, mut reported) = (None, None);
    // A run that follows a stop may meet the same fault at once, and must not show green meanwhile.
    let trust_at = Instant::now() + if before == State::Stopped { PROBATION } else { Duration::ZERO };
    loop {
        tokio::select! {
            Some(chore) = chores.recv() => match chore {
                Chore::Signal(signal) => drop(capture::signal(db, &signal).await?),
                Chore::State(note) => capture::note_subscription_state(db, &note).await?,
                Chore::Obstacle(cause) => obstacle = cause,
                Chore::HeartbeatEvery(seconds) => {
                    interval = seconds.map(|seconds| Duration::from_secs(seconds.into()));
                    tick.reset_immediately();
                }
            },
            now = tick.tick() => {
                let cause = if broker.is_blocked() { BLOCKED } else { obstacle.as_deref().unwrap_or_default() };
                if Instant::now() >= trust_at && reported.as_deref() != Some(cause) {
                    reported = Some(cause.to_owned());
                    capture::set_state(db, if cause.is_empty() { State::Active } else { State::Waiting }, cause).await?;
                }
                db.tend_published().await?;
                if interval.is_some_and(|interval| last_beat.is_none_or(|last| now - last >= interval)) {
                    last_beat = Some(now);
                    capture::signal(db, &Signal::Heartbeat).await?;
                }
            }
        }
    }
}
