//! Holds the target to the promises, at each of its commits and checkpoints. A table's rows count while it is active.

use qrep_common::position::Position;
use qrep_common::wire::Done;
use qrep_engines::control::progress::Floor;
use qrep_engines::target::Reason;

use crate::settings::Settings;
use crate::source::{Committed, Source};
use crate::tables::{Change, Locks, PerTable, STALE, Table};
use crate::target::{Target, Transaction};
use crate::trace::{self, Path};

#[derive(Default)]
pub struct Oracle {
    pub subscribed_at: PerTable<Option<Position>>,
    checked_floor: Floor,
}

/// The source's transactions after `from`, up to and including `to`.
fn between(source: &Source, from: Position, to: Position) -> &[Committed] {
    let count_through = |position| source.history.partition_point(|committed| committed.position <= position);
    &source.history[count_through(from)..count_through(to.max(from))]
}

fn active_changes<'a>(committed: &'a Committed, target: &'a Target) -> impl Iterator<Item = &'a Change> {
    committed.changes.iter().filter(|change| target.is_active[change.table])
}

impl Oracle {
    pub fn check(&mut self, settings: &Settings, source: &Source, target: &mut Target) {
        if let Some(done) = target.just_begun.take() {
            self.check_order(settings, source, target, &done);
        }
        let commit = target.just_committed.take();
        if commit.is_none() && target.floor == self.checked_floor {
            return;
        }
        self.check_floor(source, target);
        if let Some(commit) = commit {
            check_exceptions(&commit);
            check_trigger(source, target, &commit);
            trace::reach_if(is_folded_chunk(source, &commit), Path::ChunkFolded);
        }
        check_rows(source, target);
    }

    /// The changes that travel as they are, even during a load. A keyless table's may come as part of its load instead.
    fn keyed<'a>(&'a self, committed: &'a Committed) -> impl Iterator<Item = &'a Change> {
        let is_subscribed = |table| self.subscribed_at[table].is_some_and(|at| at < committed.position);
        committed.changes.iter().filter(move |change| change.table != Table::Keyless && is_subscribed(change.table))
    }

    fn sent<'a>(&'a self, committed: &'a Committed, target: &'a Target) -> impl Iterator<Item = &'a Change> {
        self.keyed(committed).chain(active_changes(committed, target).filter(|change| change.table == Table::Keyless))
    }

    /// No transaction begins before those that it shares a row, a unique value or a parent with have committed. Checking
    /// at its commit would catch only the races that go the wrong way.
    fn check_order(&self, settings: &Settings, source: &Source, target: &Target, group: &Done) {
        let (done, floor) = (&group.0, target.floor.through.position);
        assert!(done.is_sorted() && done[0] > floor, "{done:?} is out of order or below the floor");
        // A group that folds to nothing has begun and committed in one call.
        let is_in_order = target.data.applied.range(done[0]..).all(|later| done.contains(later));
        trace::reach_if(!is_in_order, Path::Overtaking);
        assert!(is_in_order || settings.apply.agents > 1, "one agent applies {done:?} after a later transaction");

        let mut waiting = Locks::default();
        for committed in between(source, floor, group.highest()) {
            if done.contains(&committed.position) {
                let shared = Locks::of(self.sent(committed, target)).clashes(&waiting).next();
                assert_eq!(shared, None, "{:?} overtakes a transaction that it depends on", committed.position);
            } else if !target.data.applied.contains(&committed.position) {
                self.sent(committed, target).for_each(|change| waiting.add(change));
            }
        }
    }

    /// With `check_rows`, this makes a marker below the floor mean that everything before it is there.
    fn check_floor(&mut self, source: &Source, target: &Target) {
        let (old, new) = (std::mem::replace(&mut self.checked_floor, target.floor), target.floor);
        assert!(old.message <= new.message && old.through.position <= new.through.position, "the floor sinks");
        assert!(new.marker <= new.through.position.0, "a marker is reported early: {new:?}");
        for committed @ Committed { position, .. } in between(source, old.through.position, new.through.position) {
            let is_lost = self.keyed(committed).next().is_some() && !target.data.applied.contains(position);
            assert!(!is_lost, "the floor passes {position:?}, which is not applied");
        }
    }
}

/// The tables hold what applying the done transactions, whole and one after the other, would give.
fn check_rows(source: &Source, target: &Target) {
    let (floor, Target { data, is_active, .. }) = (target.floor.through.position, target);
    let Some(at_floor) = between(source, Position(0), floor).last() else { return };
    let above = between(source, floor, data.applied.last().copied().unwrap_or_default());
    let done = above.iter().filter(|committed| data.applied.contains(&committed.position));
    let expected = at_floor.serial_result.with(done.flat_map(|committed| active_changes(committed, target)));
    for table in Table::ALL.into_iter().filter(|&table| is_active[table]) {
        assert_eq!(data.tables[table], expected[table], "{table:?} (left) is not as serial apply leaves it (right)");
    }
    if is_active[Table::Parent] && is_active[Table::Child] {
        assert_eq!(data.tables.orphan(), None, "a child lacks its parent");
    }
}

fn check_exceptions(commit: &Transaction) {
    for exception in &commit.exceptions {
        let is_stale = exception.target_row.as_ref().is_some_and(|row| row.contains(&STALE.to_string()));
        assert!(exception.reason == Reason::Duplicate && is_stale, "there was no conflict: {exception:?}");
        trace::reach(Path::StaleRowEvicted);
    }
}

fn source_changes<'a>(source: &'a Source, commit: &'a Transaction) -> impl Iterator<Item = &'a Change> {
    let span = between(source, Position(commit.done.0[0].0 - 1), commit.done.highest());
    span.iter().filter(|committed| commit.done.0.contains(&committed.position)).flat_map(|committed| &committed.changes)
}

fn check_trigger(source: &Source, target: &Target, commit: &Transaction) {
    let is_watched = |change: &&Change| change.table == Table::Audited && target.is_active[Table::Audited];
    let seen: Vec<_> = commit.changes.iter().filter(is_watched).collect();
    let made: Vec<_> = source_changes(source, commit).filter(is_watched).collect();
    assert_eq!(seen, made, "a trigger (left) does not see the source's changes (right)");
}

/// The commit holds nothing but chunks, and in them a row in a state that no snapshot had.
fn is_folded_chunk(source: &Source, commit: &Transaction) -> bool {
    let mut written =
        commit.changes.iter().filter(|change| change.table != Table::Keyless).flat_map(|change| change.after);
    source_changes(source, commit).next().is_none() && written.any(|row| !source.rows_read.contains(&row))
}
