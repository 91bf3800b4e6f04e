//! Compiles a run of changes to its net change for each row, as a few steps on sets of rows.
//!
//! Invariant: on a target that holds what the changes expect, the steps end in the same rows as the changes would one
//! by one. Where they might not, the table's changes so far become steps and folding starts afresh:
//! at a truncate, a cascade or another shape; when a row moves to a key that another has left; and, while the table is loading,
//! when an inserted row is deleted or moved, since the target may have had it already.
//!
//! A unique value that changes hands cannot be seen here, as the log lacks its before-value. Updates keep the order of
//! their last change, which is usually enough; otherwise the write fails, and the agent applies less at a time.

use std::borrow::Cow;
use std::hash::{BuildHasher, Hash, Hasher};

use hashbrown::{DefaultHashBuilder, HashMap, HashSet, HashTable};
use qrep_common::change::{Change, Op};
use qrep_common::row::Row;
use qrep_engines::target::{Edit, Step, TargetTable};

/// One row, from what the target has to what it should have.
struct Net<'a> {
    /// Empty if the row is new.
    old: Row<'a>,
    /// Empty if the row is gone.
    new: Cow<'a, [u8]>,
    /// When it last changed.
    turn: usize,
}

impl Net<'_> {
    fn edit(&self) -> Edit<'_> {
        Edit { old: self.old, new: Row(&self.new) }
    }

    fn op(&self) -> Option<Op> {
        match (self.old.is_empty(), self.new.is_empty()) {
            (true, true) => None,
            (true, false) => Some(Op::Insert),
            (false, true) => Some(Op::Delete),
            (false, false) => Some(Op::Update),
        }
    }
}

/// The changes to one table that fold together.
struct Segment<'a> {
    table: &'a TargetTable,
    /// `Truncate` or `Cascade`, which are kept as they come.
    unfolded: Option<Op>,
    nets: Vec<Net<'a>>,
    turns: usize,
    /// The nets whose rows exist, by key. Built only once something other than an insert comes.
    live: HashTable<usize>,
    indexed: usize,
    is_searched: bool,
    /// Hashes of the keys that rows have moved away from.
    vacated: HashSet<u64>,
    hasher: DefaultHashBuilder,
}

fn key_hash(hasher: &DefaultHashBuilder, key: &[usize], row: Row<'_>) -> u64 {
    let mut state = hasher.build_hasher();
    if key.is_empty() {
        row.0.hash(&mut state)
    } else {
        row.pick(key).for_each(|cell| cell.hash(&mut state))
    }
    state.finish()
}

impl<'a> Segment<'a> {
    fn new(table: &'a TargetTable) -> Self {
        let (nets, live, vacated, hasher) = Default::default();
        Self { table, unfolded: None, nets, turns: 0, live, indexed: 0, is_searched: false, vacated, hasher }
    }

    fn key(&self) -> &'a [usize] {
        &self.table.shape.layout.key
    }

    fn hash(&self, row: Row<'_>) -> u64 {
        key_hash(&self.hasher, self.key(), row)
    }

    fn index(&mut self, at: usize) {
        let (key, nets, hasher) = (self.key(), &self.nets, &self.hasher);
        let hash = |&at: &usize| key_hash(hasher, key, Row(&nets[at].new));
        if !nets[at].new.is_empty() {
            self.live.insert_unique(hash(&at), at, hash);
        }
    }

    fn find(&mut self, row: Row<'_>) -> Option<usize> {
        self.is_searched = true;
        while self.indexed < self.nets.len() {
            self.index(self.indexed);
            self.indexed += 1;
        }
        let key = self.key();
        let is_same = |held: Row<'_>| if key.is_empty() { held == row } else { held.pick(key).eq(row.pick(key)) };
        self.live.find(self.hash(row), |&at| is_same(Row(&self.nets[at].new))).copied()
    }

    fn unindex(&mut self, at: usize) {
        if let Ok(entry) = self.live.find_entry(self.hash(Row(&self.nets[at].new)), |&other| other == at) {
            entry.remove();
        }
    }

    fn push(&mut self, old: Row<'a>, new: Row<'a>) {
        self.nets.push(Net { old, new: Cow::Borrowed(new.0), turn: self.turns });
    }

    /// Returns false, having changed nothing, if the change must start a new segment.
    fn add(&mut self, change: &Change<'a>) -> bool {
        self.turns += 1;
        if matches!(change.op, Op::Truncate | Op::Cascade) || self.unfolded.is_some() {
            let is_alike = |first: &Net<'_>| first.new.is_empty() == change.after.is_empty();
            let is_another_cascade = change.op == Op::Cascade && self.unfolded == Some(Op::Cascade);
            let joins = self.nets.first().is_none_or(|first| is_another_cascade && is_alike(first));
            if joins {
                self.unfolded = Some(change.op);
                self.push(change.before, change.after);
            }
            return joins;
        }
        let is_keyless = self.key().is_empty();
        if change.op == Op::Insert {
            // Where the key is enforced, inserting it twice fails by itself. Inserting it after an update does not, if
            // the updated row then leaves the key; and a load's chunk repeats rows that the stream has just updated.
            let must_look = !is_keyless && (self.is_searched || !self.table.key_is_enforced);
            let is_free = !must_look || self.find(change.after).is_none();
            if is_free {
                self.push(Row::default(), change.after);
            }
            return is_free;
        }
        let found = self.find(change.old_key());
        if is_keyless {
            match found {
                Some(at) => self.remove(at),
                None => self.push(change.before, Row::default()),
            }
            self.push(Row::default(), change.after);
            return true;
        }
        let moves = change.moves_key(self.key());
        let leaves_key = moves || change.op == Op::Delete;
        if leaves_key && self.table.shape.loading && found.is_some_and(|at| self.nets[at].old.is_empty())
            || moves && (self.vacated.contains(&self.hash(change.after)) || self.find(change.after).is_some())
        {
            return false;
        }
        if moves {
            self.vacated.insert(self.hash(change.before));
        }
        match found {
            None => self.push(change.old_key(), change.after),
            Some(at) if change.op == Op::Delete => self.remove(at),
            Some(at) => {
                if moves {
                    self.unindex(at);
                }
                let net = &mut self.nets[at];
                net.new = if change.after.is_complete() {
                    change.after.0.into()
                } else {
                    change.after.over(Row(&net.new)).into()
                };
                net.turn = self.turns;
                if moves {
                    self.index(at);
                }
            }
        }
        true
    }

    fn remove(&mut self, at: usize) {
        self.unindex(at);
        self.nets[at].new = Cow::default();
    }

    /// Deletes free keys and unique values, so they come first; inserts take them, so they come last.
    fn steps<'s>(&'s self, steps: &mut Vec<Step<'s>>) {
        let table = self.table;
        if let Some(op) = self.unfolded {
            return steps.push(Step { table, op, edits: self.nets.iter().map(Net::edit).collect() });
        }
        for op in [Op::Delete, Op::Update, Op::Insert] {
            let mut nets: Vec<&Net<'_>> = self.nets.iter().filter(|net| net.op() == Some(op)).collect();
            match op {
                Op::Update if !table.uniques.is_empty() => nets.sort_unstable_by_key(|net| net.turn),
                // Roughly the order of the key's index, and often of the table's pages.
                Op::Update | Op::Delete => nets.sort_by_cached_key(|net| {
                    let first = net.old.pick(self.key()).next().and_then(|cell| cell.value());
                    first.map(|value| (value.len(), value))
                }),
                Op::Insert | Op::Truncate | Op::Cascade => {}
            }
            if !nets.is_empty() {
                steps.push(Step { table, op, edits: nets.into_iter().map(Net::edit).collect() });
            }
        }
    }
}

#[derive(Default)]
pub struct Fold<'a> {
    /// In the order in which they began.
    segments: Vec<Segment<'a>>,
    /// The segment that each table's next change may join.
    open: HashMap<u64, usize>,
}

impl<'a> Fold<'a> {
    pub fn add(&mut self, table: &'a TargetTable, change: &Change<'a>) {
        if table.folds && change.op == Op::Cascade {
            // It sees everything before it in the tables that it reaches, and nothing after it.
            let reached = table.onward.iter().map(|hop| &hop.child).chain([table]);
            let is_open = reached.filter_map(|reached| self.open.remove(&reached.id)).count() > 0;
            let last = self.segments.last_mut().filter(|last| !is_open && std::ptr::eq(last.table, table));
            if last.is_some_and(|last| last.add(change)) {
                return;
            }
        } else if table.folds {
            let segment = self.open.get(&table.id).map(|&at| &mut self.segments[at]);
            if segment.is_some_and(|segment| std::ptr::eq(segment.table, table) && segment.add(change)) {
                return;
            }
            self.open.insert(table.id, self.segments.len());
        } else {
            // A trigger sees this change alone, after everything before it and before everything after it.
            self.open.clear();
        }
        let mut segment = Segment::new(table);
        segment.add(change);
        self.segments.push(segment);
    }

    pub fn steps(&self) -> Vec<Step<'_>> {
        let mut steps = Vec::new();
        self.segments.iter().for_each(|segment| segment.steps(&mut steps));
        steps
    }
}
