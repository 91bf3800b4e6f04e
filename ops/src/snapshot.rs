//! What the control tables and locks say at one moment.

use std::collections::BTreeMap;
use std::fmt;

use qrep_common::definition::{DEFAULT_CONTROL_SCHEMA, Subscription};
use qrep_common::position::{self, Micros};
use qrep_common::{Error, Result};
use qrep_engines::control::State;
use qrep_engines::control::capture::{self, Parameters, SendQueue};
use qrep_engines::control::progress::{self, Floor};
use qrep_engines::control::receive::{self, QueueState, ReceiveQueue, Target};
use qrep_engines::session::{Lock, LogHealth, Session};

#[derive(Default)]
pub struct Snapshot {
    pub captures: Vec<Capture>,
    pub receivers: Vec<Receiver>,
    /// Of every server that was asked, by name: why it could not be read, if it could not.
    pub servers: BTreeMap<String, Option<Error>>,
}

/// One control schema at one server.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub server: String,
    pub schema: String,
}

impl Place {
    pub fn new(server: &str, schema: &str) -> Self {
        Self { server: server.to_owned(), schema: schema.to_owned() }
    }

    /// The command line that runs `program` here.
    pub fn command(&self, program: &str) -> String {
        match self.schema.as_str() {
            DEFAULT_CONTROL_SCHEMA => format!("{program} --server {}", self.server),
            schema => format!("{program} --server {} --schema {schema}", self.server),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.schema.as_str() {
            DEFAULT_CONTROL_SCHEMA => f.write_str(&self.server),
            schema => write!(f, "{}.{schema}", self.server),
        }
    }
}

/// Of a program, by the locks that it holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Presence {
    Down,
    /// The recorded state is still its predecessor's.
    Starting,
    Running,
}

impl Presence {
    /// Must be read before the state that it vouches for.
    async fn read(db: &dyn Session, running: Lock<'_>, reporting: Lock<'_>) -> Result<Self> {
        Ok(if db.is_locked(reporting).await? {
            Self::Running
        } else if db.is_locked(running).await? {
            Self::Starting
        } else {
            Self::Down
        })
    }
}

pub struct Capture {
    pub place: Place,
    pub presence: Presence,
    pub parameters: Parameters,
    pub log: LogHealth,
    /// How far the server's clock is ahead of ours.
    pub clock_lead: Micros,
    pub queues: Vec<SendQueue>,
    pub subscriptions: Vec<Subscription>,
}

impl Capture {
    pub async fn read(db: &dyn Session, place: Place) -> Result<Option<Self>> {
        let presence = Presence::read(db, Lock::Capture, Lock::CaptureReporting).await?;
        let Some(parameters) = capture::parameters(db).await? else { return Ok(None) };
        // Until its creation is finished, the server is not meant to be keeping its log.
        let log = if parameters.state == State::New { LogHealth::default() } else { db.log_health().await? };
        let clock_lead = db.now().await?.saturating_sub(position::now());
        let (queues, subscriptions) = (capture::send_queues(db).await?, capture::subscriptions(db).await?);
        Ok(Some(Self { place, presence, parameters, log, clock_lead, queues, subscriptions }))
    }
}

/// One receive queue at its apply server.
pub struct Receiver {
    pub place: Place,
    pub queue: ReceiveQueue,
    pub presence: Presence,
    pub state: QueueState,
    pub floor: Floor,
    pub latency: Micros,
    /// When the floor was read, by our clock.
    pub read_at: Micros,
    pub targets: Vec<Target>,
}

impl Receiver {
    pub async fn read_all(db: &dyn Session, place: Place) -> Result<Vec<Self>> {
        let Some(queues) = receive::queues(db).await? else { return Ok(Vec::new()) };
        let mut all_targets = receive::targets(db).await?;
        let mut receivers = Vec::new();
        for queue in queues {
            let name = &queue.name;
            let presence = Presence::read(db, Lock::Queue(name), Lock::QueueReporting(name)).await?;
            let Some(state) = receive::state(db, name).await? else { continue };
            let (floor, latency) = progress::floor(db, name).await?;
            let targets = all_targets.extract_if(.., |target| target.queue == *name).collect();
            let (place, read_at) = (place.clone(), position::now());
            receivers.push(Self { place, queue, presence, state, floor, latency, read_at, targets });
        }
        Ok(receivers)
    }

    /// It has stopped, and has not yet got past what stopped it.
    pub fn has_uncleared_stop(&self) -> bool {
        matches!(self.state.state, State::Stopped | State::Resuming)
            || self.floor.through.position < self.state.stopped_at
    }
}
