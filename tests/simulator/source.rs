//! The source database: transactions with locks, and their log.
//!
//! As in PostgreSQL, a commit is in the log before any snapshot sees it, and keeps its locks until then.

use std::collections::{BTreeMap, BTreeSet};

use qrep_common::change::Scope;
use qrep_common::definition::Signal;
use qrep_common::position::Position;
use qrep_engines::source::TransactionId;

use crate::tables::{Change, Locks, Row, Table, Tables};
use crate::trace;

pub enum Record {
    Change(Scope, Change),
    Signal(Box<Signal>),
    Commit { undone: Vec<Scope> },
    Abort,
}

/// A transaction that snapshots do not see yet.
#[derive(Default)]
pub struct Running {
    pub changes: Vec<Change>,
    locks: Locks,
    scope: Scope,
    /// How many of the changes came before the scope.
    savepoint: usize,
    undone: Vec<Scope>,
    pub is_committed: bool,
}

pub struct Committed {
    pub position: Position,
    pub changes: Vec<Change>,
    /// What applying every transaction so far, one after the other, gives.
    pub serial_result: Tables,
}

#[derive(Default)]
pub struct Source {
    /// A record's position is the length of the log up to its end.
    pub log: Vec<(TransactionId, Record)>,
    pub history: Vec<Committed>,
    pub visible: Tables,
    pub running: BTreeMap<TransactionId, Running>,
    pub last_id: TransactionId,
    /// A snapshot of this table is open, which keeps out a truncate.
    pub being_read: Option<Table>,
    pub rows_read: BTreeSet<Row>,
}

impl Source {
    pub fn end_of_log(&self) -> Position {
        Position(self.log.len() as u64)
    }

    pub fn latest(&self) -> Tables {
        self.history.last().map(|last| last.serial_result.clone()).unwrap_or_default()
    }

    pub fn begin(&mut self) -> TransactionId {
        self.last_id += 1;
        self.running.insert(self.last_id, Running::default());
        self.last_id
    }

    fn transaction(&mut self, id: TransactionId) -> &mut Running {
        self.running.get_mut(&id).expect("it is running")
    }

    pub fn view(&self, id: TransactionId) -> Tables {
        self.visible.with(&self.running[&id].changes)
    }

    /// Makes all the changes, or none if one would break a constraint or have to wait for a lock.
    pub fn try_write(&mut self, id: TransactionId, mut view: Tables, changes: &[Change]) -> bool {
        let wanted = Locks::of(changes);
        let is_locked =
            self.running.iter().any(|(other, running)| *other != id && wanted.clashes(&running.locks).next().is_some());
        let is_allowed = |change: &Change| {
            let is_free = view.in_the_way(*change).next().is_none();
            view.apply(change);
            is_free && view.orphan().is_none() && !(change.is_truncate() && self.being_read == Some(change.table))
        };
        if is_locked || !changes.iter().all(is_allowed) {
            return false;
        }
        for change in changes {
            let running = self.transaction(id);
            running.locks.add(change);
            running.changes.push(*change);
            let record = Record::Change(running.scope, *change);
            self.log.push((id, record));
        }
        true
    }

    pub fn savepoint(&mut self, id: TransactionId) {
        let running = self.transaction(id);
        (running.scope, running.savepoint) = (running.scope + 1, running.changes.len());
    }

    pub fn roll_back_to_savepoint(&mut self, id: TransactionId) {
        let running = self.transaction(id);
        running.changes.truncate(running.savepoint);
        running.locks = Locks::of(&running.changes);
        running.undone.push(running.scope);
        self.savepoint(id);
    }

    pub fn abort(&mut self, id: TransactionId) {
        self.running.remove(&id);
        self.log.push((id, Record::Abort));
    }

    pub fn commit(&mut self, id: TransactionId) {
        let running = self.transaction(id);
        running.is_committed = true;
        let (changes, undone) = (running.changes.clone(), running.undone.clone());
        self.log.push((id, Record::Commit { undone }));
        let position = self.end_of_log();
        trace::event("source commits", (position, id, &changes));
        self.history.push(Committed { position, serial_result: self.latest().with(&changes), changes });
    }

    pub fn make_visible(&mut self, id: TransactionId) {
        let running = self.running.remove(&id).expect("it is running");
        running.changes.iter().for_each(|change| self.visible.apply(change));
    }

    /// Commits the signals together, and returns the id of the last, which is its position.
    pub fn signal(&mut self, signals: impl IntoIterator<Item = Signal>) -> u64 {
        let id = self.begin();
        for signal in signals {
            trace::remark("signal", &signal);
            self.log.push((id, Record::Signal(Box::new(signal))));
        }
        let last = self.end_of_log().0;
        self.commit(id);
        self.make_visible(id);
        last
    }
}
