//! Decodes the source's log as PostgreSQL does: a small transaction whole at its commit, a large one as it grows.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use qrep_common::change::{Op, Scope};
use qrep_common::position::{Commit, Position};
use qrep_engines::source::{Event, Relation, RowChange, TransactionId};

use crate::catalog::{self, KEY, LARGE};
use crate::settings::Settings;
use crate::source::{Record, Source};
use crate::tables::{Change, PerTable};

#[derive(Default)]
struct Undecided {
    /// The indexes of its records that have not been sent.
    unsent: Vec<usize>,
    is_streamed: bool,
}

pub struct LogReader {
    from: Position,
    stream_from: usize,
    relations: PerTable<Arc<Relation>>,
    next: usize,
    open: BTreeMap<TransactionId, Undecided>,
    events: VecDeque<Event>,
}

impl LogReader {
    /// Transactions that were open at `from` come again from their start.
    pub fn new(settings: &Settings, from: Position) -> Self {
        let relations = PerTable::from_fn(|table| catalog::relation(settings, table));
        let (open, events) = Default::default();
        Self { from, stream_from: settings.stream_from, relations, next: 0, open, events }
    }

    pub fn next(&mut self, source: &Source) -> Option<Event> {
        while self.events.is_empty() && self.next < source.log.len() {
            self.read_record(source);
            if self.next == source.log.len() {
                self.events.push_back(Event::Reached(source.end_of_log()));
            }
        }
        self.events.pop_front()
    }

    fn read_record(&mut self, source: &Source) {
        let (id, ref record) = source.log[self.next];
        let mut open = self.open.remove(&id).unwrap_or_default();
        self.next += 1;
        let position = Position(self.next as u64);
        let is_wanted = position > self.from;
        match record {
            Record::Change(..) | Record::Signal(_) => {
                open.unsent.push(self.next - 1);
                if is_wanted && open.unsent.len() >= self.stream_from {
                    open.is_streamed = true;
                    self.send(source, &mut open, &[]);
                }
                self.open.insert(id, open);
            }
            Record::Commit { undone } if is_wanted => {
                self.send(source, &mut open, undone);
                let undone = if open.is_streamed { undone.clone() } else { Vec::new() };
                let commit = Commit { position, time: position.0 as i64 };
                self.events.push_back(Event::Commit { transaction: id, seen_as: id, commit, undone });
            }
            Record::Abort if open.is_streamed => self.events.push_back(Event::Abort(id)),
            Record::Commit { .. } | Record::Abort => {}
        }
    }

    fn send(&mut self, source: &Source, open: &mut Undecided, undone: &[Scope]) {
        for at in open.unsent.drain(..) {
            self.events.push_back(match source.log[at] {
                (transaction, Record::Change(scope, change)) if !undone.contains(&scope) => {
                    self.change(transaction, if open.is_streamed { scope } else { 0 }, change)
                }
                (transaction, Record::Signal(ref signal)) => {
                    Event::Signal { transaction, scope: 0, id: at as u64 + 1, signal: signal.clone() }
                }
                _ => continue,
            });
        }
    }

    fn change(&self, transaction: TransactionId, scope: Scope, Change { table, before, after }: Change) -> Event {
        let op = match (before, after) {
            (None, None) => {
                return Event::Truncate { transaction, scope, table: table as u64, part: Default::default() };
            }
            (None, Some(_)) => Op::Insert,
            (Some(_), Some(_)) => Op::Update,
            (Some(_), None) => Op::Delete,
        };
        let relation = self.relations[table].clone();
        let is_whole = relation.layout.key.is_empty();
        let keeps_large = before.zip(after).is_some_and(|(old, new)| old.large == new.large);
        let before = before.filter(|old| is_whole || after.is_none_or(|new| new.key != old.key));
        let before = before.map(|row| catalog::encode(row, |at| is_whole || at == KEY)).unwrap_or_default();
        let after = after.map(|row| catalog::encode(row, |at| at != LARGE || !keeps_large)).unwrap_or_default();
        Event::Change(transaction, RowChange { relation, op, scope, before, after })
    }
}
