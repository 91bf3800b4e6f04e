//! Loads one table at a time through the queue, while its changes keep flowing.
//!
//! Invariant: a chunk is a transaction like any other, and holds its rows exactly as they were at its own place in
//! the log. So apply needs no special order for it, and sending it again after a restart is harmless.
//!
//! A chunk is read under a snapshot, and then a *watermark* is written to the log, which is that place. Whatever the
//! snapshot sees committed before the watermark. Whatever else committed before it was held here as it passed, and
//! is folded in. Transactions that passed earlier must be visible, or the snapshot is taken again: a commit can be
//! read from the log before any snapshot sees it. When something cannot be folded, the chunk is simply read again.
//!
//! A cascade cannot be folded, as it names no rows. So the log waits at the watermark while the chunk is read once more:
//! a row that is the same before and after that place is right, and the keys of the others are read again later.
//!
//! A keyless table is one chunk, too large to hold. It goes out as a large transaction that empties the target,
//! inserts the snapshot's rows, and then replays the changes that the snapshot missed.

use std::collections::BTreeSet;
use std::mem::take;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use hashbrown::HashSet;
use qrep_common::change::{Change, Op};
use qrep_common::definition::{SourceTable, Subscription};
use qrep_common::row::Row;
use qrep_common::shape::{Column, Layout};
use qrep_common::wire::LoadCursor;
use qrep_engines::source::{Selection, Snapshot, TransactionId};

use crate::chunk::{bring_forward, key_of};
use crate::moves;
use crate::open_transaction::{Touch, is_blind_move};
use crate::packer::{Lane, Packer};
use crate::router::Limits;
use crate::routes::{Route, Routes};

/// Rows can be huge, so chunks start small and grow.
const FIRST_CHUNK_ROWS: usize = 16;
const KEYS_IN_A_CHUNK: usize = 200;
/// With more, reading the chunk again is cheaper than keeping their keys.
const MOST_DOUBTFUL_ROWS: usize = 1000;

#[derive(Debug, Clone)]
pub struct ChunkRequest {
    pub id: u64,
    pub table: SourceTable,
    pub selection: Selection,
    /// The encoding of the selection's keys, or empty. If the table's differs, only the snapshot is wanted.
    pub key_columns: Vec<Column>,
    /// The transactions that the snapshot must see; `None` for all that have written the table so far.
    pub must_see: Option<Vec<TransactionId>>,
    pub bytes: usize,
}

pub enum ChunkEvent {
    Snapshot(Layout, Arc<dyn Snapshot>),
    Rows(Vec<Bytes>),
    End { is_last: bool },
}

#[derive(Default)]
struct Attempt {
    id: u64,
    request: Option<ChunkRequest>,
    /// The rows of a reading after the watermark.
    later_rows: HashSet<Bytes>,
    snapshot: Option<(Rc<Route>, Arc<dyn Snapshot>)>,
    /// Committed since the attempt began, and not known to be visible.
    held: Vec<(TransactionId, Touch)>,
    held_bytes: usize,
    rows: Vec<Bytes>,
    /// The keys that this chunk reads again, if it is not part of the scan.
    asked: Option<BTreeSet<Bytes>>,
    is_last: bool,
    /// For a keyless table: its rows, then the changes that they miss.
    lanes: [Lane; 2],
}

impl Attempt {
    fn has_met_cascade(&self) -> bool {
        self.held.iter().any(|(_, touch)| touch.has_cascaded)
    }
}

pub struct Load {
    pub definition: Subscription,
    pub queue: usize,
    limits: Limits,
    chunk_rows: usize,
    /// Sent since the last verified snapshot was asked for.
    sent: Option<Vec<TransactionId>>,
    attempt: Option<Attempt>,
}

pub fn push_whole(packer: &mut Packer, lane: &mut Lane, route: &Route, op: Op, after: &[u8]) {
    let change = Change { op, shape: route.encoded.id, scope: 0, before: Row::default(), after: Row(after) };
    packer.push(lane, &route.encoded, &change);
}

/// Notes where rows have moved that the target may lack: their changes cannot make them whole.
/// Returns false if the load has had to start over.
pub fn note_blind_moves(
    cursor: &mut LoadCursor,
    touch: &Touch,
    limits: &Limits,
    mut noted: impl FnMut(&Bytes),
) -> bool {
    if !moves::note(cursor, &touch.moves, limits) {
        return false;
    }
    if !touch.moves_blindly {
        return true;
    }
    let mut is_tracked = !touch.is_too_large;
    for (route, change) in touch.changes().filter(|(route, change)| is_blind_move(route, change)) {
        let layout = &route.shape.layout;
        if cursor.key_columns.is_empty() {
            cursor.key_columns = layout.key_columns();
        }
        is_tracked &= cursor.key_columns == layout.key_columns();
        if !cursor.scanned || cursor.read_again.contains(&key_of(change.before, layout)) {
            let key = key_of(change.after, layout);
            noted(&key);
            cursor.read_again.insert(key);
        }
    }
    is_tracked &= cursor.read_again.len() <= limits.keys_to_read_again;
    if !is_tracked {
        cursor.start_over();
    }
    is_tracked
}

impl Load {
    pub fn new(definition: Subscription, queue: usize, limits: Limits) -> Self {
        Self { definition, queue, limits, chunk_rows: FIRST_CHUNK_ROWS, sent: None, attempt: None }
    }

    pub fn is_keyless(&self) -> bool {
        self.definition.source.key.is_empty()
    }

    pub fn attempt_id(&self) -> Option<u64> {
        self.attempt.as_ref().map(|attempt| attempt.id)
    }

    pub fn begin(&mut self, id: u64, cursor: &LoadCursor) -> ChunkRequest {
        let asked = (cursor.scanned || cursor.read_again.len() > self.limits.keys_to_read_again / 2)
            .then(|| cursor.read_again.iter().take(KEYS_IN_A_CHUNK).cloned().collect::<BTreeSet<_>>());
        let selection = match &asked {
            _ if self.is_keyless() => Selection::All,
            Some(keys) => Selection::Keys(keys.iter().cloned().collect()),
            None => Selection::Next {
                after: cursor.after.clone(),
                limit: self.chunk_rows,
                only: cursor.only.iter().cloned().collect(),
            },
        };
        let request = ChunkRequest {
            id,
            table: self.definition.source.clone(),
            selection,
            key_columns: cursor.key_columns.clone(),
            must_see: self.sent.replace(Vec::new()),
            bytes: self.limits.chunk_bytes,
        };
        self.attempt = Some(Attempt { id, asked, request: Some(request.clone()), ..Attempt::default() });
        request
    }

    /// At the chunk's watermark: what to read before `finish`, if a cascade may have changed its rows.
    pub fn second_reading(&self) -> Option<ChunkRequest> {
        let attempt = self.attempt.as_ref().filter(|attempt| attempt.has_met_cascade() && !attempt.rows.is_empty())?;
        Some(ChunkRequest { must_see: None, ..attempt.request.clone()? })
    }

    pub fn read_again(&mut self, rows: Vec<Bytes>) {
        if let Some(attempt) = &mut self.attempt {
            attempt.later_rows.extend(rows);
        }
    }

    pub fn abandon(&mut self, packer: &mut Packer) {
        if let Some(mut attempt) = self.attempt.take() {
            attempt.lanes.iter_mut().for_each(|lane| packer.abort(lane));
            if attempt.snapshot.is_none() {
                self.sent = None;
            }
        }
    }

    pub fn committed(
        &mut self,
        transaction: TransactionId,
        touch: Touch,
        cursor: &mut LoadCursor,
        packer: &mut Packer,
    ) {
        self.sent.iter_mut().for_each(|sent| sent.push(transaction));
        self.sent.take_if(|sent| sent.len() > self.limits.tracked_transactions);
        let mut asked = self.attempt.as_mut().and_then(|attempt| attempt.asked.as_mut());
        let is_tracked = self.definition.source.key.is_empty()
            || note_blind_moves(cursor, &touch, &self.limits, |key| {
                asked.iter_mut().for_each(|asked| drop(asked.take(key)))
            });
        if !is_tracked || !self.hold(transaction, touch, packer) {
            self.abandon(packer);
        }
    }

    /// False if the attempt can no longer succeed.
    fn hold(&mut self, transaction: TransactionId, mut touch: Touch, packer: &mut Packer) -> bool {
        let is_keyless = self.is_keyless();
        let Some(attempt) = &mut self.attempt else { return true };
        match &attempt.snapshot {
            Some((_, snapshot)) if snapshot.sees(transaction) => return true,
            Some(_) if touch.is_too_large => return false,
            Some(_) if is_keyless => {
                touch.changes().for_each(|(route, change)| packer.push(&mut attempt.lanes[1], &route.encoded, &change));
                return true;
            }
            _ => {}
        }
        if attempt.held_bytes + touch.bytes() > self.limits.held_bytes {
            touch.forget_changes();
        }
        attempt.held_bytes += touch.bytes();
        attempt.held.push((transaction, touch));
        attempt.held.len() <= self.limits.tracked_transactions
    }

    /// Returns true when the chunk is ready for its watermark.
    pub fn read(&mut self, event: ChunkEvent, routes: &mut Routes, packer: &mut Packer) -> bool {
        let (name, is_keyless) = (&self.definition.name, self.is_keyless());
        let Some(attempt) = &mut self.attempt else { return false };
        match event {
            ChunkEvent::Snapshot(layout, snapshot) => {
                attempt.snapshot = routes.route(name, &layout).map(|route| (route, snapshot));
                if is_keyless && let Some(route) = routes.route(name, &Layout::default()) {
                    push_whole(packer, &mut attempt.lanes[0], &route, Op::Truncate, &[]);
                }
                let mut is_sound = true;
                if let Some(cursor) = routes.cursor(name).filter(|cursor| cursor.key_columns != layout.key_columns()) {
                    is_sound = cursor.key_columns.is_empty();
                    // Before the first chunk, the cursor may hold moves that this snapshot does not see.
                    if !is_sound {
                        cursor.start_over();
                    }
                    cursor.key_columns = layout.key_columns();
                }
                attempt.held_bytes = 0;
                for (transaction, touch) in take(&mut attempt.held) {
                    is_sound &= self.hold(transaction, touch, packer);
                }
                if !is_sound {
                    self.abandon(packer);
                }
            }
            ChunkEvent::Rows(rows) => match &attempt.snapshot {
                Some((route, _)) if is_keyless => {
                    rows.iter().for_each(|row| push_whole(packer, &mut attempt.lanes[0], route, Op::Insert, row));
                }
                _ => attempt.rows.extend(rows),
            },
            ChunkEvent::End { is_last } => {
                attempt.is_last = is_last;
                return true;
            }
        }
        false
    }

    /// At the chunk's watermark: its lanes, and whether all its rows have now been read. `None` if it must be read again.
    pub fn finish(&mut self, cursor: &mut LoadCursor, packer: &mut Packer) -> Option<(Vec<Lane>, bool)> {
        let mut attempt = self.attempt.take()?;
        if self.is_keyless() {
            return Some((attempt.lanes.into(), true));
        }
        let has_met_cascade = attempt.has_met_cascade();
        let (route, _) = attempt.snapshot?;
        let layout = &route.shape.layout;
        let (count, bytes) =
            (attempt.rows.len(), attempt.rows.iter().map(|row| row.len() + size_of::<Bytes>()).sum::<usize>());
        let last_key = attempt.rows.last().map(|row| key_of(Row(row), layout));
        let unseen: Vec<&Touch> = attempt.held.iter().map(|(_, touch)| touch).collect();
        let mut rows = bring_forward(attempt.rows, layout, &unseen)?;
        let doubtful: Vec<_> =
            rows.extract_if(.., |row| has_met_cascade && !attempt.later_rows.contains(row)).collect();
        if doubtful.len() > MOST_DOUBTFUL_ROWS {
            self.chunk_rows = count.div_ceil(2);
            return None;
        }

        match attempt.asked {
            Some(asked) => cursor.read_again.retain(|key| !asked.contains(key)),
            None => {
                (cursor.after, cursor.scanned) = (last_key.or(cursor.after.take()), attempt.is_last);
                self.chunk_rows = (count * self.limits.chunk_bytes / bytes.max(1)).clamp(1, 16 * count.max(1));
            }
        }
        for row in &rows {
            if !cursor.read_again.is_empty() {
                cursor.read_again.remove(&key_of(Row(row), layout));
            }
            push_whole(packer, &mut attempt.lanes[0], &route, Op::Insert, row);
        }
        cursor.read_again.extend(doubtful.iter().map(|row| key_of(Row(row), layout)));
        moves::scan_again(cursor);
        let [lane, _] = attempt.lanes;
        Some((vec![lane], cursor.has_read_all()))
    }
}
