//! Everything that apply decides about one queue: what is next, what was done before, and what is safe to acknowledge.
//!
//! Invariant: a source transaction is scheduled once. It is dropped if its position is at or below one already taken
//! from the chain, or if a done record names it. Positions decide, never messages: a new run packs differently.
//!
//! Nothing of a new run is scheduled until its first message is below the stored floor. Runs differ in their chunks,
//! so a restarted apply must never go back to the old run after it has applied something from the new one.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use hashbrown::{HashMap, HashSet};
use qrep_common::broker::Receipt;
use qrep_common::change::Scope;
use qrep_common::definition::{Origin, START_OVER};
use qrep_common::position::{Commit, MessageId, Position};
use qrep_common::shape::{Shape, ShapeId};
use qrep_common::wire::{self, Changes, Content, Message, StreamId, Transactions};
use qrep_common::{Kind, Result};
use qrep_engines::control::progress::{Checkpoint, Stored};
use qrep_engines::target::TargetTable;

use crate::footprint::Footprint;
use crate::inbox::{Acknowledgements, Inbox};
use crate::ledger::{Entry, Ledger, Role};
use crate::rehearsal::{Cue, Stream};
use crate::scheduler::{GroupId, Scheduler};
use crate::transaction::{Body, Spilled, Tables, Transaction};

/// What planning and folding add to each change and each transaction, in bytes.
const OVERHEAD: usize = 64;
/// Larger groups were measured to be no faster, and their statements take several times their size in memory.
const MOST_GROUP_BYTES: usize = 2 << 20;

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub agents: usize,
    /// For the transactions that are waiting or being applied. Half as much again holds the parts of open ones.
    pub window_bytes: usize,
    pub least_group_bytes: usize,
    /// How many unacknowledged messages the broker will deliver.
    pub prefetch: u16,
}

/// What the receiver must be told before it can go on.
pub enum Need {
    /// Answer with `learn`.
    Table(ShapeId, Shape),
    /// The same for a transaction that may yet roll back, so a failure is no error: answer it with `forgo`.
    TableIfPossible(ShapeId, Shape),
    /// The first parked message that may come after this one. Answer with `found_parked`.
    Parked(MessageId),
}

pub struct Job {
    id: GroupId,
    pub(crate) tables: Arc<Tables>,
    pub(crate) transactions: Vec<Transaction>,
}

impl Job {
    /// The stream that its first transaction starts with, if a rehearsal of that stream was right to write all of it.
    pub fn continues(&self) -> Option<Stream> {
        match &self.transactions.first()?.body {
            Body::Spilled(spilled) if spilled.undone.is_empty() => Some((spilled.run, spilled.streams.first()?.id)),
            Body::Spilled(_) | Body::Changes(_) => None,
        }
    }

    /// Whether it needs the rows that a rehearsal of `stream` has locked.
    pub fn ends(&self, (run, id): Stream) -> bool {
        self.transactions.iter().any(|transaction| {
        matches!(&transaction.body, Body::Spilled(spilled) if spilled.run == run && spilled.streams.iter().any(|end| end.id == id))
    })
    }

    pub fn transaction_count(&self) -> usize {
        self.transactions.len()
    }
}

pub struct Receiver {
    origin: Origin,
    limits: Limits,
    inbox: Inbox,
    ledger: Ledger,
    scheduler: Scheduler,
    tables: Arc<Tables>,
    /// The shape in which each target table was last written.
    shapes: HashMap<u64, ShapeId>,
    footprint: Footprint,
    /// The newest transaction that the chain has covered so far.
    seen: Commit,
    /// Applied before the restart, above the floor.
    done: HashSet<Position>,
    stored_floor: MessageId,
    /// Nothing more is taken from the inbox until the stored floor is here.
    gate: MessageId,
    forgone: HashSet<ShapeId>,
    /// The last part that a checkpoint has stored of each stream.
    spilled_to: HashMap<StreamId, MessageId>,
}

impl Receiver {
    pub fn new(origin: Origin, stored: Stored, limits: Limits) -> Self {
        Self {
            origin,
            limits,
            inbox: Inbox::new(stored.floor.message, stored.last_parked),
            ledger: Ledger::new(stored.floor, limits.window_bytes / 2),
            scheduler: Scheduler::new(
                limits.agents,
                limits.least_group_bytes,
                limits.window_bytes.div_ceil(limits.agents).min(MOST_GROUP_BYTES),
            ),
            tables: Arc::default(),
            shapes: HashMap::new(),
            footprint: Footprint::default(),
            seen: stored.floor.through,
            done: stored.done.into_iter().collect(),
            stored_floor: stored.floor.message,
            gate: stored.floor.message,
            forgone: HashSet::new(),
            spilled_to: HashMap::new(),
        }
    }

    pub fn receive(&mut self, receipt: Receipt, frame: Bytes) -> Result<()> {
        let message = Message::open(frame).map_err(|error| error.within("a message in the queue cannot be read"))?;
        if message.head.origin != self.origin {
            return Err(Kind::Damaged.because(format_args!("the queue holds another capture's messages. {START_OVER}")));
        }
        self.inbox.receive(receipt, message);
        Ok(())
    }

    pub fn consumer_lost(&mut self) {
        self.inbox.forget_receipts();
    }

    pub fn learn(&mut self, shape: ShapeId, table: TargetTable) {
        Arc::make_mut(&mut self.tables).0.insert(shape, Arc::new(table));
    }

    pub fn forgo(&mut self, shape: ShapeId) {
        self.forgone.insert(shape);
    }

    /// For the oldest huge open transaction, from stream `first` on.
    pub fn cue(&self, first: Stream) -> Option<Cue> {
        let spilled =
            self.ledger.huge_streams().filter_map(|id| self.spilled_to.get(&id).map(|&up_to| ((up_to.run, id), up_to)));
        let (stream, up_to) = spilled.filter(|(stream, _)| *stream >= first).min()?;
        Some(Cue { stream, up_to, tables: self.tables.clone() })
    }

    /// Whether the stream's transaction may still have to be applied.
    pub fn awaits(&self, (run, id): Stream) -> bool {
        self.spilled_to.get(&id).is_some_and(|last| last.run == run)
    }

    pub fn found_parked(&mut self, message: Option<Message>) {
        self.inbox.found_parked(message);
    }

    /// The message after which one is missing, if any is.
    pub fn hole(&self) -> Option<MessageId> {
        self.inbox.has_hole().then(|| self.inbox.last())
    }

    /// A position that the floor cannot reach without passing the next message.
    pub fn next_position(&self) -> Position {
        let next = self.inbox.peek().map(|message| message.head.through.position);
        next.unwrap_or_default().max(Position(self.seen.position.0 + 1))
    }

    fn is_new(&self, commit: Commit) -> bool {
        commit.position > self.seen.position && !self.done.contains(&commit.position)
    }

    /// Takes in every message that is next and that there is room for.
    pub fn advance(&mut self) -> Result<Option<Need>> {
        while self.stored_floor >= self.gate
            && self.scheduler.weight() + self.ledger.part_bytes() < self.limits.window_bytes
        {
            let Some(Message { head, .. }) = self.inbox.peek() else {
                return Ok(self.inbox.should_search_parked().then(|| Need::Parked(self.inbox.last())));
            };
            let is_part = matches!(head.content, Content::Part(_));
            let is_settled = |id| self.tables.0.contains_key(id) || is_part && self.forgone.contains(id);
            if let Some(unknown) = head.shapes.iter().find(|shape| !is_settled(&shape.id)) {
                let need = if is_part { Need::TableIfPossible } else { Need::Table };
                return Ok(Some(need(unknown.id, unknown.decode()?)));
            }
            // An agent will read this transaction from the spill table, so all its parts must be there.
            if let Content::Commit { streams, .. } = &head.content
                && self.stored_floor < self.inbox.last()
                && self.is_new(head.through)
                && self.ledger.cached(streams).is_none()
            {
                self.gate = self.inbox.last();
            } else if let Some(message) = self.inbox.take() {
                self.admit(message)?;
            }
        }
        Ok(None)
    }

    fn admit(&mut self, mut message: Message) -> Result<()> {
        let (id, through, notes) = (message.head.id, message.head.through, std::mem::take(&mut message.head.notes));
        let mut unapplied = 0;
        let role = match &message.head.content {
            Content::Transactions => {
                for transaction in Transactions(message.payload()?) {
                    let (commit, changes) = transaction?;
                    if self.is_new(commit) {
                        self.schedule(commit, Body::Changes(changes))?;
                        unapplied += 1;
                    }
                }
                Role::Plain
            }
            &Content::Part(stream) => Role::Part(stream, Box::new(message)),
            &Content::Abort(stream) => Role::Ends(vec![stream]),
            Content::Commit { streams, undone } => {
                if self.is_new(through) {
                    let body = match self.ledger.cached(streams) {
                        Some(parts) => Body::Changes(assemble(&parts, undone)?),
                        None => Body::Spilled(Box::new(Spilled {
                            run: id.run,
                            streams: streams.clone(),
                            undone: undone.clone(),
                            shapes: message.head.shapes.iter().map(|shape| shape.id).collect(),
                        })),
                    };
                    self.schedule(through, body)?;
                    unapplied = 1;
                }
                Role::Ends(streams.iter().map(|stream| stream.id).collect())
            }
        };
        if through.position > self.seen.position {
            self.seen = through;
        }
        if id.opens_run() {
            self.gate = id;
        }
        self.ledger.push(Entry { id, through: self.seen, notes, unapplied, role });
        Ok(())
    }

    fn schedule(&mut self, commit: Commit, body: Body) -> Result<()> {
        let mut weight = OVERHEAD;
        match &body {
            Body::Changes(bytes) => {
                let mut changes = Changes(bytes);
                for change in &mut changes {
                    let table = self.tables.get(change.shape)?;
                    // Hashes of values in two shapes cannot be compared.
                    if self.shapes.insert(table.id, change.shape).is_some_and(|last| last != change.shape) {
                        self.footprint.add_table(table);
                    }
                    self.footprint.add(table, &change);
                    weight += OVERHEAD;
                }
                changes.expect_end()?;
                weight += bytes.len();
            }
            Body::Spilled(spilled) => {
                for &shape in &spilled.shapes {
                    self.footprint.add_table(self.tables.get(shape)?);
                }
                weight += self.limits.least_group_bytes;
            }
        }
        self.scheduler
            .push(Transaction { commit, ticket: self.ledger.next_ticket(), body, weight }, &mut self.footprint);
        Ok(())
    }

    pub fn next_job(&mut self) -> Option<Job> {
        self.scheduler.next().map(|(id, transactions)| Job { id, tables: self.tables.clone(), transactions })
    }

    /// All of the job's transactions have been committed.
    pub fn finish(&mut self, job: Job) {
        job.transactions.iter().for_each(|transaction| self.ledger.applied(transaction.ticket));
        self.scheduler.finish(job.id);
    }

    /// Whether a checkpoint would do anything.
    pub fn has_progress(&self) -> bool {
        self.ledger.passable().next().is_some() || self.inbox.has_early() || self.inbox.holds_up_to(self.stored_floor)
    }

    /// Whether something is waiting for the next checkpoint.
    pub fn needs_checkpoint(&self) -> bool {
        let quarter = usize::from(self.limits.prefetch / 4);
        let mut passable = self.ledger.passable().enumerate();
        let is_crowded =
            self.inbox.unacknowledged() >= 3 * quarter || self.ledger.part_bytes() >= self.limits.window_bytes / 2;
        passable.any(|(count, entry)| count >= quarter || !entry.notes.is_empty() || entry.id == self.gate)
            || is_crowded && self.has_progress()
    }

    /// One at a time: store it, then call `checkpointed`. If storing fails, this receiver is of no further use.
    pub fn checkpoint(&mut self) -> Checkpoint {
        let mut checkpoint = self.ledger.advance();
        checkpoint.parked = self.inbox.take_early();
        checkpoint.sweep |= self.inbox.has_parked_after(self.stored_floor);
        checkpoint
    }

    pub fn checkpointed(&mut self, checkpoint: &Checkpoint) -> Acknowledgements {
        self.stored_floor = checkpoint.floor.message;
        self.spilled_to.extend(checkpoint.parts.iter().map(|(stream, part)| (*stream, part.head.id)));
        self.spilled_to.retain(|&stream, _| self.ledger.has_stream(stream));
        let parked: BTreeSet<MessageId> = checkpoint.parked.iter().map(|message| message.head.id).collect();
        self.inbox.release(self.stored_floor, &parked)
    }
}

fn assemble(parts: &[&Message], undone: &[Scope]) -> Result<Bytes> {
    let mut bytes = Vec::with_capacity(parts.iter().map(|part| part.payload_len()).sum());
    for part in parts {
        bytes.extend_from_slice(&part.payload()?);
    }
    if undone.is_empty() {
        return Ok(bytes.into());
    }
    let (mut changes, mut kept) = (Changes(&bytes), Vec::new());
    for change in changes.by_ref().filter(|change| undone.binary_search(&change.scope).is_err()) {
        wire::put_change(&mut kept, &change);
    }
    changes.expect_end().map(|()| kept.into())
}
