//! One life of apply: the real receiver and agents, driven as `apply/src/pipeline.rs` drives them.

use std::collections::VecDeque;
use std::rc::Rc;
use std::task::Poll;

use fastrand::Rng;
use qrep_apply::{Acknowledgements, Director, Failure, Job, Need, Receiver, apply_job, perform};
use qrep_common::Result;
use qrep_common::definition::Origin;
use qrep_common::position::MessageId;
use qrep_engines::control::progress::Checkpoint;

use crate::catalog;
use crate::queue::Queue;
use crate::settings::{Settings, one_in};
use crate::target::{Session, Target};
use crate::tasks::{Shared, Task, pause};
use crate::trace;
use crate::writer::Agent;

#[derive(Debug, Clone, Copy)]
pub enum Step {
    Receive,
    RunAgent,
    CheckpointTimer,
    RunCheckpoint,
    Acknowledge,
}

/// Apply can die before the target has a checkpoint, or before it hears that the target has it.
enum Storing {
    Sent(Checkpoint),
    Committed(Checkpoint),
}

pub struct Apply {
    settings: Settings,
    target: Shared<Target>,
    session: Session,
    receiver: Receiver,
    agents: Vec<Task<Result<Option<Job>, Failure>>>,
    director: Director,
    jobs_started: usize,
    /// Each job that is no rehearsal holds a copy.
    running: Rc<()>,
    storing: Option<Storing>,
    unsent: VecDeque<Acknowledgements>,
}

impl Apply {
    pub fn start(settings: &Settings, target: Shared<Target>) -> Self {
        let session = target.get().new_session();
        let stored = target.get().load();
        trace::event("apply starts", (stored.floor.message, &stored.done, stored.last_parked));
        let receiver = Receiver::new(Origin::default(), stored, settings.apply);
        let (agents, director, unsent) = Default::default();
        Self {
            settings: settings.clone(),
            target,
            session,
            receiver,
            agents,
            director,
            jobs_started: 0,
            running: Rc::default(),
            storing: None,
            unsent,
        }
    }

    pub fn hole(&self) -> Option<MessageId> {
        self.receiver.hole()
    }

    pub fn consumer_lost(&mut self) {
        self.receiver.consumer_lost();
        self.unsent.clear();
    }

    /// After an error, it must be started afresh.
    pub fn step(&mut self, step: Step, queue: &mut Queue, rng: &mut Rng) -> Result<()> {
        match step {
            Step::Receive => {
                let deliveries = std::iter::from_fn(|| queue.deliver(self.settings.apply.prefetch));
                for (receipt, frame) in deliveries.take(rng.usize(1..8)) {
                    self.receiver.receive(receipt, frame)?;
                }
            }
            Step::RunAgent => {
                // Favouring the newest lets it overtake.
                if let Some(at) = (0..self.agents.len()).rfind(|&at| at == 0 || !one_in(rng, 3))
                    && let Poll::Ready(finished) = self.agents[at].step()
                {
                    self.agents.remove(at);
                    finished.map_err(|failure| failure.error)?.into_iter().for_each(|job| self.receiver.finish(job));
                }
            }
            Step::CheckpointTimer => {}
            Step::RunCheckpoint => self.run_checkpoint()?,
            Step::Acknowledge => self.unsent.pop_front().into_iter().for_each(|what| queue.acknowledge(what)),
        }
        self.advance()?;
        let is_due = matches!(step, Step::CheckpointTimer) || self.receiver.needs_checkpoint();
        if self.storing.is_none() && is_due && self.receiver.has_progress() {
            self.storing = Some(Storing::Sent(self.receiver.checkpoint()));
        }
        Ok(())
    }

    fn advance(&mut self) -> Result<()> {
        while let Some(need) = self.receiver.advance()? {
            while self.storing.is_some() {
                self.run_checkpoint()?;
            }
            let target = self.target.get();
            target.check(self.session)?;
            match need {
                Need::Table(id, shape) | Need::TableIfPossible(id, shape) => {
                    self.receiver.learn(id, catalog::describe(&self.settings, shape))
                }
                Need::Parked(after) => self.receiver.found_parked(target.next_parked(after)),
            }
        }
        while let Some(job) = self.receiver.next_job() {
            if let Some(job) = self.director.offer(job) {
                let (mut writer, running) = (self.writer(), self.running.clone());
                self.agents.push(Task::new(async move {
                    let _counted = running;
                    apply_job(&mut writer, &job).await.map(|()| Some(job))
                }));
            }
        }
        assert!(Rc::strong_count(&self.running) - 1 <= self.settings.apply.agents, "there are more jobs than agents");
        if let Some(directions) = self.director.direct(&self.receiver) {
            let mut writer = self.writer();
            let turns = [3, 30, 300][self.jobs_started % 3];
            let patience = move || async move {
                for _ in 0..turns {
                    pause().await;
                }
            };
            self.agents.push(Task::new(async move { perform(&mut writer, directions, patience).await }));
        }
        Ok(())
    }

    fn writer(&mut self) -> Agent {
        self.jobs_started += 1;
        Agent::new(self.target.clone(), self.session, self.jobs_started)
    }

    fn run_checkpoint(&mut self) -> Result<()> {
        match self.storing.take() {
            Some(Storing::Sent(checkpoint)) => {
                let mut target = self.target.get();
                target.check(self.session)?;
                target.store(&checkpoint);
                self.storing = Some(Storing::Committed(checkpoint));
            }
            Some(Storing::Committed(checkpoint)) => self.unsent.push_back(self.receiver.checkpointed(&checkpoint)),
            None => {}
        }
        Ok(())
    }
}
