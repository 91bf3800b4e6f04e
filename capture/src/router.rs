//! Turns the log's events into messages, and keeps the state that the restart record stores.
//!
//! Invariant: that state changes only at a commit, and depends only on the log and on chunks that have been sent.
//! Definitions come from signals in the log and never from the control tables, which are ahead of it. So reading
//! again from a restart record sends the same transactions at the same positions.

use std::mem::take;
use std::rc::Rc;

use bytes::Bytes;
use hashbrown::HashMap;
use qrep_common::change::{Change, Op, Scope};
use qrep_common::definition::{self, Origin, QueueMap, Signal, Subscription, TableId};
use qrep_common::position::{Commit, Position};
use qrep_common::row::{Cell, Row};
use qrep_common::shape::Layout;
use qrep_common::wire::{LoadCursor, Note, QueueRecord, RestartRecord, SubscriptionRecord};
use qrep_engines::source::{Event, RowChange, TransactionId};

use crate::load::{self, ChunkEvent, ChunkRequest, Load};
use crate::open_transaction::OpenTransaction;
use crate::packer::Packer;
use crate::routes::{Route, Routes};
use crate::{moves, orphans};

/// What a load may hold. Past any of these, it reads a chunk or the table again.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub chunk_bytes: usize,
    /// Of changes to a loading table: for each open transaction, and for the committed ones together.
    pub held_bytes: usize,
    pub tracked_transactions: usize,
    pub keys_to_read_again: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { chunk_bytes: 4 << 20, held_bytes: 32 << 20, tracked_transactions: 200_000, keys_to_read_again: 20_000 }
    }
}

/// What must happen before the router is given another event.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Demand {
    /// Read `second_reading`, and give its rows to `chunk_read_again`.
    SecondReading,
    /// Store a restart record. A keyless load must not be repeated once later changes to its table have been sent, and
    /// a run that repeats any load must know it from its first message, or apply would still call the table active.
    Record,
    /// Store one and start a new run: an open transaction's earlier changes were routed by rules that no longer hold.
    NewRun,
}

pub struct Outgoing {
    pub queue: usize,
    pub frame: Bytes,
}

pub struct Router {
    origin: Origin,
    run: u64,
    records: u64,
    position: Position,
    bookmark: Bytes,
    last_commit: Commit,
    limits: Limits,
    routes: Routes,
    packers: Vec<Packer>,
    /// Most transactions end before the next begins, so the latest one stays here and its buffers are reused.
    current: (Option<TransactionId>, OpenTransaction),
    others: HashMap<TransactionId, OpenTransaction>,
    load: Option<Load>,
    /// No load can go on.
    is_loaded: bool,
    chunks: u64,
    demand: Option<Demand>,
    /// The subscriptions whose state has changed, for the control tables.
    changed: Vec<Note>,
}

impl Router {
    /// `record.run` must be new, and stored, before any message is published.
    pub fn new(record: RestartRecord, limits: Limits) -> Self {
        let mut router = Self {
            origin: record.origin,
            run: record.run,
            records: record.serial,
            position: record.position,
            bookmark: record.bookmark,
            last_commit: record.last_commit,
            limits,
            routes: Routes::default(),
            packers: Vec::new(),
            current: Default::default(),
            others: HashMap::new(),
            load: None,
            is_loaded: false,
            chunks: 0,
            demand: None,
            changed: Vec::new(),
        };
        for queue in record.queues {
            // Apply may have heard that a load was over which this run will do again.
            let ours = record.subscriptions.values().filter(|found| found.definition.queue_map == queue.map.name);
            let loading = ours.filter(|found| found.load.is_some());
            let notes = loading.map(|found| Note::Loading { subscription: found.definition.name.clone() }).collect();
            router.open_queue(queue, notes);
        }
        for (subscription, found) in record.subscriptions {
            let is_loading = found.load.is_some();
            router.changed.push(if is_loading {
                Note::Loading { subscription }
            } else {
                Note::Active { subscription }
            });
            router.routes.add(found);
        }
        router
    }

    fn open_queue(&mut self, queue: QueueRecord, notes: Vec<Note>) {
        self.routes.add_queue(&queue.map);
        self.packers.push(Packer::open(queue, self.origin, self.run, self.last_commit, notes));
    }

    pub fn handle(&mut self, event: Event) {
        match event {
            Event::Change(transaction, change) => self.change(transaction, &change),
            Event::Truncate { transaction, scope, table, part } => {
                self.enter(transaction).tables.insert(table);
                for route in &self.routes.of_truncate(table) {
                    // Another engine cannot tell which rows a partition held, so it loses all and gets the rest again.
                    let must_reload = !part.is_empty() && self.queue(route.queue).is_portable;
                    self.current.1.reloads.extend(must_reload.then(|| route.shape.subscription.clone()));
                    let (shape, before, after) =
                        (route.encoded.id, Row::default(), Row(if must_reload { &[] } else { &part }));
                    self.send(route, &Change { op: Op::Truncate, shape, scope, before, after });
                }
            }
            Event::Signal { transaction, scope, id, signal } => {
                if self.chunk().is_some_and(|chunk| *signal == Signal::Watermark { run: self.run, chunk }) {
                    self.demand = self.demand.max(self.second_reading().map(|_| Demand::SecondReading));
                }
                self.enter(transaction).signals.push((scope, id, *signal))
            }
            Event::Commit { transaction, seen_as, commit, undone } => {
                self.enter(transaction);
                self.commit(seen_as, commit, &undone);
            }
            Event::Abort(transaction) => {
                self.enter(transaction);
                let (_, mut open) = take(&mut self.current);
                self.packers.iter_mut().zip(&mut open.lanes).for_each(|(packer, lane)| packer.abort(lane));
            }
            Event::Reached(position) => self.position = self.position.max(position),
            Event::Bookmark(bookmark) => self.bookmark = bookmark,
            Event::ReadAgain => self.demand = Some(Demand::NewRun),
        }
    }

    fn enter(&mut self, transaction: TransactionId) -> &mut OpenTransaction {
        if let Some(other) = self.current.0.replace(transaction).filter(|other| *other != transaction) {
            self.others.insert(other, take(&mut self.current.1));
        }
        if !self.others.is_empty()
            && let Some(resumed) = self.others.remove(&transaction)
        {
            self.current.1 = resumed;
        }
        &mut self.current.1
    }

    fn change(&mut self, transaction: TransactionId, change: &RowChange) {
        let (open, relation) = (self.enter(transaction), &change.relation);
        open.tables.extend(&relation.tables);
        if !relation.onward.is_empty() && !open.cascades.iter().any(|known| known.serial == relation.serial) {
            open.cascades.push(relation.clone());
        }
        if change.op == Op::Cascade && !self.is_loaded {
            moves::keep(&self.routes, change, &mut self.current.1, &self.limits);
        }
        let (op, scope, before, after) = (change.op, change.scope, Row(&change.before), Row(&change.after));
        for route in self.routes.of(&change.relation, op).iter() {
            // The new row must name its own key, which for a keyless table is all of it.
            let key = &route.shape.layout.key;
            let lacks_key =
                || if key.is_empty() { !after.is_complete() } else { after.pick(key).any(|cell| cell == Cell::Absent) };
            let filled = (op == Op::Update && !before.is_empty() && lacks_key()).then(|| after.over(before));
            let after = filled.as_deref().map_or(after, Row);
            self.send(route, &Change { op, shape: route.encoded.id, scope, before, after });
        }
    }

    fn send(&mut self, route: &Rc<Route>, change: &Change<'_>) {
        let open = &mut self.current.1;
        if route.is_watched {
            open.keep(route, change, self.limits.held_bytes);
        }
        if !route.is_withheld {
            self.packers[route.queue].push(open.lane(route.queue), &route.encoded, change);
        }
    }

    fn commit(&mut self, seen_as: TransactionId, commit: Commit, undone: &[Scope]) {
        let (_, mut open) = take(&mut self.current);
        let mut notes = Vec::new();
        for cascade in take(&mut open.cascades) {
            orphans::warn_loads(&self.routes, &cascade, &mut open);
            for again in orphans::note(&mut self.routes, &cascade) {
                self.rerouted(again.source.id);
                notes.extend(self.loads(&again));
            }
        }
        for mut touch in open.touches.drain(..) {
            touch.undone = undone.to_vec();
            let Some(cursor) = self.routes.cursor(&touch.subscription) else { continue };
            match self.load.as_mut().filter(|load| load.definition.name == touch.subscription) {
                Some(load) => load.committed(seen_as, touch, cursor, &mut self.packers[load.queue]),
                None => drop(load::note_blind_moves(cursor, &touch, &self.limits, |_| {})),
            }
        }
        notes.extend(take(&mut open.reloads).iter().filter_map(|name| self.reload(name)));
        let mut signals = take(&mut open.signals);
        signals.retain(|(scope, ..)| undone.binary_search(scope).is_err());
        for (_, _, signal) in &signals {
            match signal {
                Signal::StartQueue(map) => self.start_queue(map),
                Signal::Start(subscription) => notes.extend(self.start(subscription, &mut open)),
                Signal::Watermark { run, chunk } if *run == self.run => notes.extend(self.watermark(*chunk, commit)),
                Signal::ForeignKeys(_) | Signal::Watermark { .. } | Signal::Heartbeat | Signal::Marker => {}
            }
        }
        for (queue, packer) in self.packers.iter_mut().enumerate() {
            packer.commit(commit, open.lanes.get_mut(queue..=queue).unwrap_or_default(), undone);
        }
        // These speak of the place after this transaction.
        for (queue, note) in notes {
            self.changed.push(note.clone());
            self.packers[queue].note(note);
        }
        for (_, id, signal) in signals {
            match (signal, self.heartbeat_seconds()) {
                (Signal::Marker, _) => self.packers.iter_mut().for_each(|packer| packer.note(Note::Marker(id))),
                (Signal::Heartbeat, Some(seconds)) => {
                    self.packers.iter_mut().for_each(|packer| packer.heartbeat(seconds))
                }
                _ => {}
            }
        }
        (self.position, self.last_commit) = (commit.position, commit);
        open.tables.clear();
        self.current = (None, open);
    }

    fn start_queue(&mut self, map: &QueueMap) {
        if self.routes.queue(&map.name).is_none() {
            self.open_queue(QueueRecord { map: map.clone(), last_sent: Default::default() }, Vec::new());
        }
    }

    fn start(&mut self, new: &Subscription, open: &mut OpenTransaction) -> Option<(usize, Note)> {
        let queue =
            self.routes.queue(&new.queue_map).filter(|_| !self.routes.subscriptions().contains_key(&new.name))?;
        let load = (new.load != definition::Load::None).then(LoadCursor::default);
        self.routes.add(SubscriptionRecord { definition: new.clone(), load });
        self.rerouted(new.source.id);
        self.is_loaded = false;
        let route = self.routes.route(&new.name, &Layout::default())?;
        if new.load == definition::Load::Replace && !route.is_withheld {
            load::push_whole(&mut self.packers[queue], open.lane(queue), &route, Op::Truncate, &[]);
        }
        if route.is_watched { self.loads(new) } else { Some((queue, Note::Active { subscription: new.name.clone() })) }
    }

    /// Its target has been emptied.
    fn reload(&mut self, name: &str) -> Option<(usize, Note)> {
        if let Some(mut load) = self.load.take_if(|load| load.definition.name == name) {
            load.abandon(&mut self.packers[load.queue]);
        }
        let subscription = self.routes.subscriptions().get(name)?.definition.clone();
        self.routes.set_load(name, Some(LoadCursor::default()));
        self.rerouted(subscription.source.id);
        self.loads(&subscription)
    }

    /// The subscription has begun to load.
    fn loads(&mut self, subscription: &Subscription) -> Option<(usize, Note)> {
        self.demand = self.demand.max(Some(Demand::Record));
        self.is_loaded = false;
        Some((self.routes.queue(&subscription.queue_map)?, Note::Loading { subscription: subscription.name.clone() }))
    }

    fn rerouted(&mut self, table: TableId) {
        if self.others.values().any(|open| open.tables.contains(&table)) {
            self.demand = Some(Demand::NewRun);
        }
    }

    fn watermark(&mut self, chunk: u64, commit: Commit) -> Option<(usize, Note)> {
        let load = self.load.as_mut().filter(|load| load.attempt_id() == Some(chunk))?;
        let packer = &mut self.packers[load.queue];
        let cursor = self.routes.cursor(&load.definition.name)?;
        let (mut lanes, has_read_all) = load.finish(cursor, packer)?;
        let has_orphans = !cursor.orphans.is_empty();
        if has_read_all
            && has_orphans
            && let (Some(sweep), Some(lane)) = (orphans::sweep(&mut self.routes, &load.definition), lanes.last_mut())
        {
            load::push_whole(packer, lane, &sweep, Op::Cascade, &[]);
        }
        packer.commit(commit, &mut lanes, &[]);
        let load = self.load.take_if(|_| has_read_all).filter(|_| !has_orphans)?;
        self.routes.set_load(&load.definition.name, None);
        if load.is_keyless() {
            self.demand = self.demand.max(Some(Demand::Record));
            self.rerouted(load.definition.source.id);
        }
        Some((load.queue, Note::Active { subscription: load.definition.name }))
    }

    /// The queue that a chunk would go to, if one is wanted now.
    pub fn chunk_queue(&mut self) -> Option<usize> {
        if self.load.is_none() && !self.is_loaded {
            let is_due = |record: &&SubscriptionRecord| {
                record.load.as_ref().is_some_and(|cursor| !orphans::waits(&self.routes, &record.definition, cursor))
            };
            let waiting = self.routes.subscriptions().values().find(is_due);
            self.load = waiting.and_then(|SubscriptionRecord { definition, .. }| {
                Some(Load::new(definition.clone(), self.routes.queue(&definition.queue_map)?, self.limits))
            });
            self.is_loaded = self.load.is_none();
        }
        self.load.as_ref().filter(|load| load.attempt_id().is_none()).map(|load| load.queue)
    }

    pub fn begin_chunk(&mut self) -> Option<ChunkRequest> {
        self.chunk_queue()?;
        self.chunks += 1;
        let load = self.load.as_mut()?;
        Some(load.begin(self.chunks, self.routes.cursor(&load.definition.name)?))
    }

    /// The chunk under way. Once it is another or none, the reading of the old one can stop.
    pub fn chunk(&self) -> Option<u64> {
        self.load.as_ref()?.attempt_id()
    }

    /// Returns the watermark to write to the log, once the chunk has been read.
    pub fn chunk_read(&mut self, chunk: u64, event: ChunkEvent) -> Option<Signal> {
        let load = self.load.as_mut().filter(|load| load.attempt_id() == Some(chunk))?;
        let is_read = load.read(event, &mut self.routes, &mut self.packers[load.queue]);
        is_read.then_some(Signal::Watermark { run: self.run, chunk })
    }

    /// What holds up a load until a person acts.
    pub fn obstacle(&self) -> Option<String> {
        orphans::obstacle(&self.routes)
    }

    pub fn second_reading(&self) -> Option<ChunkRequest> {
        self.load.as_ref()?.second_reading()
    }

    pub fn chunk_read_again(&mut self, event: ChunkEvent) {
        if let (Some(load), ChunkEvent::Rows(rows)) = (&mut self.load, event) {
            load.read_again(rows);
        }
    }

    pub fn queue(&self, queue: usize) -> &QueueMap {
        &self.packers[queue].map
    }

    pub fn heartbeat_seconds(&self) -> Option<u32> {
        self.packers.iter().map(|packer| packer.map.heartbeat_seconds).min()
    }

    pub fn position(&self) -> Position {
        self.position
    }

    pub fn has_pending(&self) -> bool {
        self.packers.iter().any(Packer::has_pending)
    }

    /// Seals the messages that are not full yet.
    pub fn flush(&mut self) {
        self.packers.iter_mut().for_each(Packer::flush);
    }

    pub fn take_outgoing(&mut self) -> Vec<Outgoing> {
        let queues = self.packers.iter_mut().enumerate();
        queues.flat_map(|(queue, packer)| packer.sealed.drain(..).map(move |frame| Outgoing { queue, frame })).collect()
    }

    pub fn take_demand(&mut self) -> Option<Demand> {
        self.demand.take()
    }

    pub fn take_changed(&mut self) -> Vec<Note> {
        take(&mut self.changed)
    }

    /// Flushes. It may be stored once everything that `take_outgoing` then gives has been confirmed.
    pub fn record(&mut self) -> RestartRecord {
        self.records += 1;
        RestartRecord {
            origin: self.origin,
            run: self.run,
            serial: self.records,
            position: self.position,
            bookmark: self.bookmark.clone(),
            last_commit: self.last_commit,
            queues: self.packers.iter_mut().map(Packer::record).collect(),
            subscriptions: self.routes.subscriptions().clone(),
        }
    }
}
