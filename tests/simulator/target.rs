//! The target database: its tables, and the control tables of `engines/src/control/progress.rs`.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use qrep_common::position::{MessageId, Position};
use qrep_common::wire::{Done, Message, Note, StreamId};
use qrep_common::{Kind, Result};
use qrep_engines::control::progress::{Checkpoint, Floor, Stored};
use qrep_engines::target::Exception;

use crate::tables::{Change, Locks, PerTable, Row, Table, Tables};
use crate::trace::{self, Path};

const PARKED: StreamId = 0;
const PARTS_AT_A_TIME: usize = 3;

/// What agents write. They do not wait for the disk.
#[derive(Clone, Default)]
pub struct Data {
    pub tables: Tables,
    pub done: Vec<Done>,
    /// Every position that a done record has ever named.
    pub applied: BTreeSet<Position>,
}

pub struct Transaction {
    pub done: Done,
    pub changes: Vec<Change>,
    pub locks: Locks,
    pub exceptions: Vec<Exception>,
}

/// Apply's hold on the queue. A crash of either side ends it, and every connection with it.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Session(u64);

#[derive(Default)]
pub struct Target {
    pub data: Data,
    /// The states that a crash may go back to: the one before each commit since the last checkpoint.
    unflushed: Vec<Data>,
    pub floor: Floor,
    pub is_active: PerTable<bool>,
    pub spill: BTreeMap<(StreamId, MessageId), Message>,
    session: Session,
    /// By agent.
    pub open: BTreeMap<usize, Transaction>,
    /// What has just happened, for the oracle to take.
    pub just_begun: Option<Done>,
    pub just_committed: Option<Transaction>,
    /// The error that the next call of an agent meets, and one for the next commit after it has happened.
    pub next_error: Option<Kind>,
    pub loses_next_commit_reply: bool,
}

impl Target {
    /// What the table held before it was subscribed.
    pub fn preload(&mut self, table: Table, rows: &[Row]) {
        self.unflushed.iter_mut().chain([&mut self.data]).for_each(|data| data.tables[table] = rows.to_vec());
    }

    /// Ends the one before, and its agents.
    pub fn new_session(&mut self) -> Session {
        self.open.clear();
        self.session.0 += 1;
        self.session
    }

    pub fn check(&self, session: Session) -> Result<()> {
        if session == self.session { Ok(()) } else { Err(Kind::Unreachable.because("the target has restarted")) }
    }

    pub fn crash(&mut self, rng: &mut Rng) {
        self.new_session();
        let kept = rng.usize(..=self.unflushed.len());
        trace::event("target crashes, losing commits", self.unflushed.len() - kept);
        if let Some(earlier) = self.unflushed.drain(..).nth(kept) {
            trace::reach(Path::CommitsTakenBack);
            self.data = earlier;
        }
    }

    pub fn begin(&mut self, agent: usize, done: Done) {
        // A rehearsal's order is checked once its done record is known.
        self.just_begun = Some(done.clone()).filter(|done| !done.0.is_empty());
        let (changes, locks, exceptions) = Default::default();
        let earlier = self.open.insert(agent, Transaction { done, changes, locks, exceptions });
        assert!(earlier.is_none(), "a transaction begins inside another");
        trace::reach_if(self.open.len() > 1, Path::ParallelJobs);
    }

    pub fn commit(&mut self, agent: usize) {
        let transaction = self.open.remove(&agent).expect("a transaction is open");
        trace::event("target commits", (&transaction.done.0, &transaction.changes));
        self.unflushed.push(self.data.clone());
        transaction.changes.iter().for_each(|change| self.data.tables.apply(change));
        for &position in &transaction.done.0 {
            assert!(self.data.applied.insert(position), "{position:?} is applied twice");
        }
        self.data.done.push(transaction.done.clone());
        assert!(self.just_committed.replace(transaction).is_none(), "a commit went unchecked");
    }

    fn spilled(&self, stream: StreamId, after: MessageId) -> impl Iterator<Item = &Message> {
        let later = self.spill.range((stream, after)..(stream + 1, MessageId::default()));
        later.map(|(_, message)| message).filter(move |message| message.head.id > after)
    }

    pub fn load(&self) -> Stored {
        let done: Vec<Position> = self.data.done.iter().flat_map(|done| done.0.clone()).collect();
        trace::reach_if(!done.is_empty(), Path::DoneRecordsRead);
        let last_parked = self.spilled(PARKED, MessageId::default()).last().map(|message| message.head.id);
        Stored { floor: self.floor, done, last_parked: last_parked.unwrap_or_default() }
    }

    pub fn next_parked(&self, last: MessageId) -> Option<Message> {
        let found = self.spilled(PARKED, last).find(|message| message.head.follows <= last).cloned();
        trace::reach_if(found.is_some(), Path::Unparked);
        found
    }

    pub fn parts(&self, stream: StreamId, after: MessageId, limit: u32) -> Vec<Message> {
        trace::reach(Path::AppliedFromSpill);
        let of_run = self.spilled(stream, after).filter(|part| part.head.id.run == after.run);
        of_run.take(PARTS_AT_A_TIME.min(limit as usize)).cloned().collect()
    }

    pub fn store(&mut self, checkpoint: &Checkpoint) {
        let (old, new) = (self.floor, checkpoint.floor);
        trace::event("target stores the floor", (new.message, new.through.position));
        trace::reach_if(old.message.run != 0 && old.message.run != new.message.run, Path::RunSwitch);
        let parts = checkpoint.parts.iter().map(|(stream, part)| (*stream, part));
        for (stream, message) in parts.chain(checkpoint.parked.iter().map(|early| (PARKED, early))) {
            self.spill.entry((stream, message.head.id)).or_insert_with(|| message.clone());
        }
        self.spill.retain(|&(stream, id), _| {
            let is_finished = id.run == new.message.run && checkpoint.finished.contains(&stream);
            let is_passed = id.run < new.message.run || stream == PARKED && id <= new.message;
            !(is_finished || checkpoint.sweep && is_passed)
        });
        for note in &checkpoint.notes {
            if let Note::Loading { subscription } | Note::Active { subscription } = note {
                self.is_active[Table::named(subscription)] = matches!(note, Note::Active { .. });
            }
        }
        self.data.done.retain(|done| done.highest() > new.through.position || done.highest() <= old.through.position);
        self.floor = new;
        self.unflushed.clear();
    }
}
