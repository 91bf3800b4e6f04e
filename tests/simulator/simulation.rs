//! One run from one seed: a storm of writes and faults, then a calm in which everything must drain.

use fastrand::Rng;
use qrep_common::definition::{Load, Signal};
use qrep_common::wire::RestartRecord;
use qrep_common::{Kind, Outcome};

use crate::apply::{self, Apply};
use crate::capture::{self, Capture};
use crate::oracle::Oracle;
use crate::queue::Queue;
use crate::settings::{Settings, one_in, pick};
use crate::source::Source;
use crate::tables::{Row, STALE, Table};
use crate::target::Target;
use crate::tasks::Shared;
use crate::workload::Workload;
use crate::{catalog, trace};

const PHASES: usize = 10;
const STEPS_IN_A_PHASE: usize = 600;
const MOST_STEPS_TO_DRAIN: usize = 300_000;

#[derive(Debug, Clone, Copy)]
enum Action {
    Write,
    Subscribe,
    Heartbeat,
    Marker,
    RevealCommit,
    Capture(capture::Step),
    Apply(apply::Step),
    Fault(Fault),
}

#[derive(Debug, Clone, Copy, Hash)]
enum Fault {
    CaptureCrash,
    ApplyCrash,
    TargetCrash,
    ConsumerLoss,
    Duplicate,
    Reorder,
    Deadlock,
    BrokenConnection,
    LostCommitReply,
}

/// Each with its usual weight. These alone must be enough to drain, so no heartbeat can hide a stall.
const PROGRESS: &[(Action, u32)] = &[
    (Action::RevealCommit, 300),
    (Action::Capture(capture::Step::ReadLog), 1500),
    (Action::Capture(capture::Step::Flush), 400),
    (Action::Capture(capture::Step::Record), 30),
    (Action::Capture(capture::Step::Confirm), 1000),
    (Action::Capture(capture::Step::BeginChunk), 60),
    (Action::Capture(capture::Step::ReadTable), 500),
    (Action::Capture(capture::Step::TakeChunkEvent), 400),
    (Action::Capture(capture::Step::WriteWatermark), 200),
    (Action::Apply(apply::Step::Receive), 500),
    (Action::Apply(apply::Step::RunAgent), 700),
    (Action::Apply(apply::Step::CheckpointTimer), 80),
    (Action::Apply(apply::Step::RunCheckpoint), 600),
    (Action::Apply(apply::Step::Acknowledge), 400),
];

const WORK: &[(Action, u32)] =
    &[(Action::Write, 1200), (Action::Subscribe, 30), (Action::Heartbeat, 8), (Action::Marker, 8)];

/// Behind a backlog, every transaction waits for some other, which hides a dependency that was missed.
const KEEPING_UP: &[(Action, u32)] = &[
    (Action::Capture(capture::Step::ReadLog), 1500),
    (Action::Capture(capture::Step::Flush), 800),
    (Action::Apply(apply::Step::Receive), 800),
    (Action::Apply(apply::Step::RunAgent), 1000),
];

const FAULTS: &[(Action, u32)] = &[
    (Action::Fault(Fault::CaptureCrash), 4),
    (Action::Fault(Fault::ApplyCrash), 4),
    (Action::Fault(Fault::TargetCrash), 2),
    (Action::Fault(Fault::ConsumerLoss), 4),
    (Action::Fault(Fault::Duplicate), 10),
    (Action::Fault(Fault::Reorder), 10),
    (Action::Fault(Fault::Deadlock), 6),
    (Action::Fault(Fault::BrokenConnection), 1),
    (Action::Fault(Fault::LostCommitReply), 1),
];

/// Each action with the sum of the weights up to its own.
struct Odds(Vec<(Action, u32)>);

impl Odds {
    fn new(weights: &[(Action, u32)]) -> Self {
        let mut sums = weights.to_vec();
        (1..sums.len()).for_each(|at| sums[at].1 += sums[at - 1].1);
        Self(sums)
    }

    fn draw(&self, rng: &mut Rng) -> Action {
        let drawn = rng.u32(..self.0[self.0.len() - 1].1);
        self.0[self.0.partition_point(|(_, sum)| *sum <= drawn)].0
    }
}

struct Simulation {
    rng: Rng,
    settings: Settings,
    source: Shared<Source>,
    workload: Workload,
    unsubscribed: Vec<Table>,
    capture: Capture,
    queue: Queue,
    apply: Apply,
    target: Shared<Target>,
    oracle: Oracle,
}

/// Panics if a promise is broken.
pub fn run(seed: u64) {
    let mut simulation = Simulation::new(Rng::with_seed(seed));
    simulation.storm();
    simulation.drain();
}

impl Simulation {
    fn new(mut rng: Rng) -> Self {
        let settings = Settings::draw(&mut rng);
        trace::remark("settings", &settings);
        let (source, target) = (Shared::new(Source::default()), Shared::new(Target::default()));
        let mut workload = Workload::new(rng.fork(), settings.clone());
        workload.populate(&mut source.get());
        let first_record = RestartRecord { position: source.get().end_of_log(), ..RestartRecord::default() };
        source.get().signal([Signal::StartQueue(catalog::queue_map(&settings))]);
        Self {
            workload,
            unsubscribed: settings.tables.clone(),
            capture: Capture::start(&settings, source.clone(), first_record),
            queue: Queue::default(),
            apply: Apply::start(&settings, target.clone()),
            oracle: Oracle::default(),
            rng,
            settings,
            source,
            target,
        }
    }

    /// Each run, and each phase of it, starves some actions and hurries others. Even odds would build no backlogs.
    fn storm(&mut self) {
        let of_run = match self.settings.is_race {
            true => [PROGRESS, WORK, KEEPING_UP].concat(),
            false => self.skewed(&[PROGRESS, WORK, FAULTS].concat(), &[1, 8, 8, 8, 8, 32]),
        };
        for _ in 0..PHASES {
            let of_phase = Odds::new(&self.skewed(&of_run, &[0, 1, 4, 4, 4, 4, 4, 12]));
            (0..STEPS_IN_A_PHASE).for_each(|_| self.step(&of_phase));
        }
    }

    fn skewed(&mut self, weights: &[(Action, u32)], factors: &[u32]) -> Vec<(Action, u32)> {
        weights.iter().map(|&(action, weight)| (action, weight * pick(&mut self.rng, factors))).collect()
    }

    fn drain(&mut self) {
        self.workload.finish(&mut self.source.get());
        self.subscribe(self.unsubscribed.len());
        let marker = self.source.get().signal([Signal::Marker]);
        let (odds, mut steps) = (Odds::new(PROGRESS), 0);
        while let Some(unfinished) = self.unfinished(marker) {
            steps += 1;
            assert!(steps < MOST_STEPS_TO_DRAIN, "it has stalled: {unfinished}");
            self.step(&odds);
        }
        assert_eq!(self.target.get().data.tables, self.source.get().latest(), "the target differs from the source");
    }

    fn unfinished(&self, marker: u64) -> Option<&'static str> {
        let target = self.target.get();
        let conditions = [
            (self.capture.is_settled(), "capture has not recorded the end of the log"),
            (self.apply.hole().is_none(), "there is a hole"),
            (target.floor.marker == marker, "the last marker is not below the floor"),
            (self.settings.tables.iter().all(|&table| target.is_active[table]), "a table is not active"),
            (self.queue.depth() == 0, "the queue is not empty"),
            (target.spill.is_empty(), "the spill table is not empty"),
            (target.data.done.is_empty(), "done records remain"),
        ];
        conditions.into_iter().find_map(|(holds, otherwise)| (!holds).then_some(otherwise))
    }

    fn step(&mut self, odds: &Odds) {
        let action = odds.draw(&mut self.rng);
        self.act(action);
        self.oracle.check(&self.settings, &self.source.get(), &mut self.target.get());
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Write => self.workload.step(&mut self.source.get()),
            Action::RevealCommit => self.workload.reveal_commit(&mut self.source.get()),
            Action::Subscribe => {
                let count = self.rng.usize(1..=4);
                self.subscribe(count.min(self.unsubscribed.len()));
            }
            Action::Heartbeat => _ = self.source.get().signal([Signal::Heartbeat]),
            Action::Marker => _ = self.source.get().signal([Signal::Marker]),
            Action::Capture(step) => {
                self.capture.step(step, &mut self.queue);
                if self.capture.wants_new_run() {
                    self.inject(Fault::CaptureCrash);
                }
            }
            Action::Apply(step) => {
                if let Err(error) = self.apply.step(step, &mut self.queue, &mut self.rng) {
                    assert_eq!(error.outcome(), Outcome::Retry, "the queue stops: {error}");
                    self.inject(Fault::ApplyCrash);
                }
            }
            Action::Fault(fault) => self.inject(fault),
        }
    }

    fn inject(&mut self, fault: Fault) {
        trace::event("fault", fault);
        match fault {
            Fault::CaptureCrash => self.capture.restart(&self.settings, &mut self.queue, &mut self.rng),
            Fault::ApplyCrash => {
                self.queue.lose_consumer(&mut self.rng);
                self.apply = Apply::start(&self.settings, self.target.clone());
            }
            Fault::TargetCrash => self.target.get().crash(&mut self.rng),
            Fault::ConsumerLoss => {
                self.queue.lose_consumer(&mut self.rng);
                self.apply.consumer_lost();
            }
            Fault::Duplicate => self.queue.duplicate(&mut self.rng),
            Fault::Reorder => self.queue.reorder(&mut self.rng),
            Fault::Deadlock => self.target.get().next_error = Some(Kind::Contention),
            Fault::BrokenConnection => self.target.get().next_error = Some(Kind::Unreachable),
            Fault::LostCommitReply => self.target.get().loses_next_commit_reply = true,
        }
    }

    /// Starts several subscriptions in one transaction, as a statement of a script does.
    fn subscribe(&mut self, count: usize) {
        let tables: Vec<Table> = self.unsubscribed.drain(..count).collect();
        let mut source = self.source.get();
        source.signal(tables.iter().map(|&table| Signal::Start(catalog::subscription(&self.settings, table))));
        for table in tables {
            self.oracle.subscribed_at[table] = Some(source.end_of_log());
            let mut rows = std::mem::take(&mut source.latest()[table]);
            match self.settings.loads[table] {
                Load::None => {}
                Load::Append => spoil(&mut rows, &mut self.rng),
                Load::Replace => rows = vec![Row { key: self.settings.keys, large: STALE, ..Row::default() }],
            }
            self.target.get().preload(table, &rows);
        }
    }
}

/// Drops some rows, and makes others stale, each with the tag of the stale one before it.
fn spoil(rows: &mut Vec<Row>, rng: &mut Rng) {
    rows.retain(|_| rng.bool());
    let mut tag = None;
    for row in rows.iter_mut().filter(|_| !one_in(rng, 3)) {
        row.large = STALE;
        std::mem::swap(&mut row.tag, &mut tag);
    }
    rows.sort_unstable();
}
