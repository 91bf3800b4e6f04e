//! Packs transactions into the chain of messages of one send queue.
//!
//! Invariant: a message's `through` never names a transaction that is not in it or before it.

use std::mem::take;

use bytes::Bytes;
use hashbrown::HashMap;
use qrep_common::change::{Change, Scope};
use qrep_common::definition::{Origin, QueueMap};
use qrep_common::position::{Commit, MessageId, Micros};
use qrep_common::shape::ShapeId;
use qrep_common::wire::{self, Content, EncodedShape, Head, Message, Note, QueueRecord, StreamEnd, StreamId};

/// The changes of one transaction for one queue. Whatever outgrows a message leaves as parts of a stream.
#[derive(Default)]
pub struct Lane {
    unsent: Vec<u8>,
    shapes: HashMap<ShapeId, EncodedShape>,
    /// Those that no part has carried yet.
    new_shapes: Vec<EncodedShape>,
    stream: Option<StreamEnd>,
}

impl Lane {
    pub fn is_empty(&self) -> bool {
        self.unsent.is_empty() && self.stream.is_none()
    }

    fn clear(&mut self) {
        self.unsent.clear();
        self.shapes.clear();
        self.new_shapes.clear();
        self.stream = None;
    }
}

pub struct Packer {
    pub map: QueueMap,
    origin: Origin,
    next: MessageId,
    last_sent: MessageId,
    streams: StreamId,
    through: Commit,
    /// The time of the `through` that was sent last.
    told: Micros,
    /// The next message, so far.
    payload: Vec<u8>,
    shapes: HashMap<ShapeId, EncodedShape>,
    notes: Vec<Note>,
    must_speak: bool,
    pub sealed: Vec<Bytes>,
}

impl Packer {
    /// Starts a run with a message that holds nothing but `notes`.
    pub fn open(queue: QueueRecord, origin: Origin, run: u64, through: Commit, notes: Vec<Note>) -> Self {
        let mut packer = Self {
            map: queue.map,
            origin,
            next: MessageId { run, number: 0 },
            last_sent: queue.last_sent,
            streams: 0,
            through,
            told: 0,
            payload: Vec::new(),
            shapes: HashMap::new(),
            notes,
            must_speak: true,
            sealed: Vec::new(),
        };
        packer.flush();
        packer
    }

    fn limit(&self) -> usize {
        (self.map.max_message_bytes as usize).max(1)
    }

    fn seal(&mut self, content: Content, mut shapes: Vec<EncodedShape>, payload: &[u8]) {
        // The same log always gives the same bytes, whatever order the hash maps had.
        shapes.sort_unstable_by_key(|shape| shape.id);
        let (origin, id, follows, through) = (self.origin, self.next, self.last_sent, self.through);
        let head = Head { origin, id, follows, through, shapes, notes: take(&mut self.notes), content };
        self.sealed.push(Message::seal(&head, payload));
        (self.last_sent, self.told) = (id, through.time);
        self.next.number += 1;
    }

    pub fn has_pending(&self) -> bool {
        self.must_speak || !self.payload.is_empty()
    }

    pub fn flush(&mut self) {
        if self.has_pending() {
            let (mut payload, shapes) =
                (take(&mut self.payload), self.shapes.drain().map(|(_, shape)| shape).collect());
            self.seal(Content::Transactions, shapes, &payload);
            payload.clear();
            (self.payload, self.must_speak) = (payload, false);
        }
    }

    pub fn push(&mut self, lane: &mut Lane, shape: &EncodedShape, change: &Change<'_>) {
        lane.shapes.entry(shape.id).or_insert_with(|| {
            lane.new_shapes.push(shape.clone());
            shape.clone()
        });
        wire::put_change(&mut lane.unsent, change);
        if lane.unsent.len() > self.limit() {
            self.send_parts(lane, lane.unsent.len() / self.limit() * self.limit());
        }
    }

    fn send_parts(&mut self, lane: &mut Lane, bytes: usize) {
        self.flush();
        let stream = lane.stream.get_or_insert_with(|| {
            self.streams += 1;
            StreamEnd { id: self.streams, bytes: 0 }
        });
        for part in lane.unsent[..bytes].chunks(self.limit()) {
            self.seal(Content::Part(stream.id), take(&mut lane.new_shapes), part);
        }
        stream.bytes += bytes as u64;
        lane.unsent.drain(..bytes);
        lane.unsent.shrink_to(2 * self.limit());
    }

    /// Sends the lanes as one transaction, and leaves them empty.
    pub fn commit(&mut self, commit: Commit, lanes: &mut [Lane], undone: &[Scope]) {
        match lanes {
            _ if lanes.iter().all(Lane::is_empty) => self.through = commit,
            [lane] if lane.stream.is_none() && undone.is_empty() => {
                if self.payload.len() + lane.unsent.len() > self.limit() {
                    self.flush();
                }
                wire::put_transaction(&mut self.payload, commit, &lane.unsent);
                self.shapes.extend(lane.shapes.drain());
                self.through = commit;
            }
            _ => {
                let (mut streams, mut shapes) = (Vec::new(), HashMap::new());
                for lane in lanes.iter_mut().filter(|lane| !lane.is_empty()) {
                    self.send_parts(lane, lane.unsent.len());
                    streams.extend(lane.stream);
                    shapes.extend(lane.shapes.drain());
                }
                self.through = commit;
                self.seal(Content::Commit { streams, undone: undone.to_vec() }, shapes.into_values().collect(), &[]);
            }
        }
        lanes.iter_mut().for_each(Lane::clear);
    }

    pub fn abort(&mut self, lane: &mut Lane) {
        if let Some(stream) = lane.stream {
            self.flush();
            self.seal(Content::Abort(stream.id), Vec::new(), &[]);
        }
        lane.clear();
    }

    pub fn note(&mut self, note: Note) {
        self.notes.push(note);
        self.must_speak = true;
    }

    /// Speaks if staying silent until the next heartbeat, `seconds_to_next` away, would exceed the map's interval.
    pub fn heartbeat(&mut self, seconds_to_next: u32) {
        let slack = Micros::from(self.map.heartbeat_seconds.saturating_sub(seconds_to_next)) * 1_000_000;
        self.must_speak |= slack == 0 || self.through.time - self.told >= slack;
    }

    pub fn record(&mut self) -> QueueRecord {
        self.flush();
        QueueRecord { map: self.map.clone(), last_sent: self.last_sent }
    }
}
