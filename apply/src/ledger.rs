//! Tracks the messages that have been taken from the inbox, and moves the floor past them.
//!
//! Invariant: the floor passes a message only when all its transactions are applied. It passes a part only when the
//! part's transaction is over, or the same checkpoint puts the part in the spill table. So a huge transaction is never
//! left unacknowledged, and a medium one, whose end comes soon, is applied from memory and never spilled.

use std::collections::VecDeque;

use hashbrown::HashMap;
use qrep_common::position::{Commit, MessageId};
use qrep_common::wire::{Message, Note, StreamEnd, StreamId};
use qrep_engines::control::progress::{Checkpoint, Floor};

/// Numbers the ledger's entries.
pub type Ticket = u64;

pub enum Role {
    Plain,
    Part(StreamId, Box<Message>),
    Ends(Vec<StreamId>),
}

pub struct Entry {
    pub id: MessageId,
    pub through: Commit,
    pub notes: Vec<Note>,
    pub unapplied: usize,
    pub role: Role,
}

#[derive(Default)]
struct Stream {
    /// Its parts, for as long as they all fit in memory.
    cached: Vec<Message>,
    cached_bytes: usize,
    overflowed: bool,
    end: Option<Ticket>,
}

pub struct Ledger {
    /// Past every entry that has left, whether or not its checkpoint has been stored yet.
    floor: Floor,
    entries: VecDeque<Entry>,
    first: Ticket,
    streams: HashMap<StreamId, Stream>,
    cache_room: usize,
    part_bytes: usize,
}

impl Ledger {
    pub fn new(floor: Floor, cache_bytes: usize) -> Self {
        Self {
            floor,
            entries: VecDeque::new(),
            first: 0,
            streams: HashMap::new(),
            cache_room: cache_bytes,
            part_bytes: 0,
        }
    }

    pub fn next_ticket(&self) -> Ticket {
        self.first + self.entries.len() as Ticket
    }

    /// The memory of the parts that wait for the floor.
    pub fn part_bytes(&self) -> usize {
        self.part_bytes
    }

    pub fn push(&mut self, entry: Entry) {
        let ticket = self.next_ticket();
        match &entry.role {
            Role::Plain => {}
            Role::Part(stream, part) => {
                self.part_bytes += part.frame.len();
                self.cache(*stream, part);
            }
            Role::Ends(streams) => {
                for &stream in streams {
                    self.uncache(stream);
                    self.streams.entry(stream).or_default().end = Some(ticket);
                }
            }
        }
        self.entries.push_back(entry);
    }

    fn cache(&mut self, id: StreamId, part: &Message) {
        let stream = self.streams.entry(id).or_default();
        match self.cache_room.checked_sub(part.payload_len()) {
            Some(room) if !stream.overflowed => {
                self.cache_room = room;
                stream.cached_bytes += part.payload_len();
                stream.cached.push(part.clone());
            }
            _ => self.uncache(id),
        }
    }

    fn uncache(&mut self, id: StreamId) {
        if let Some(stream) = self.streams.get_mut(&id) {
            self.cache_room += stream.cached_bytes;
            *stream = Stream { overflowed: true, ..Stream::default() };
        }
    }

    /// The parts of these streams in order, if all are in memory.
    pub fn cached(&self, ends: &[StreamEnd]) -> Option<Vec<&Message>> {
        let whole =
            |end: &StreamEnd| self.streams.get(&end.id).filter(|stream| stream.cached_bytes as u64 == end.bytes);
        let streams: Vec<&Stream> = ends.iter().map(whole).collect::<Option<_>>()?;
        Some(streams.into_iter().flat_map(|stream| &stream.cached).collect())
    }

    /// The streams that have no end yet and are too large for memory.
    pub fn huge_streams(&self) -> impl Iterator<Item = StreamId> {
        self.streams.iter().filter(|(_, stream)| stream.overflowed && stream.end.is_none()).map(|(id, _)| *id)
    }

    /// Whether the floor has yet to pass the stream's end.
    pub fn has_stream(&self, id: StreamId) -> bool {
        self.streams.contains_key(&id)
    }

    pub fn applied(&mut self, ticket: Ticket) {
        self.entries[(ticket - self.first) as usize].unapplied -= 1;
    }

    /// `None` while the stream is open, else whether its transaction is over.
    fn is_over(&self, stream: StreamId) -> Option<bool> {
        let end = self.streams.get(&stream)?.end?;
        Some(self.entries[(end - self.first) as usize].unapplied == 0)
    }

    /// The entries that the floor could pass now.
    pub fn passable(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().take_while(|entry| match entry.role {
            Role::Part(stream, _) => self.is_over(stream) != Some(false),
            Role::Plain | Role::Ends(_) => entry.unapplied == 0,
        })
    }

    pub fn advance(&mut self) -> Checkpoint {
        let mut checkpoint = Checkpoint::default();
        for _ in 0..self.passable().count() {
            let Some(entry) = self.entries.pop_front() else { break };
            self.first += 1;
            match entry.role {
                Role::Plain => {}
                Role::Part(stream, part) => {
                    self.part_bytes -= part.frame.len();
                    if self.is_over(stream).is_none() {
                        checkpoint.parts.push((stream, *part));
                    }
                }
                Role::Ends(streams) => {
                    streams.iter().for_each(|stream| drop(self.streams.remove(stream)));
                    checkpoint.finished.extend(streams);
                }
            }
            // A new run voids the streams of the old one, whose end may never come.
            if entry.id.opens_run() {
                self.cache_room += self.streams.drain().map(|(_, stream)| stream.cached_bytes).sum::<usize>();
                checkpoint.parts.clear();
                checkpoint.sweep = true;
            }
            (self.floor.message, self.floor.through) = (entry.id, entry.through);
            for note in entry.notes {
                match note {
                    Note::Marker(id) => self.floor.marker = self.floor.marker.max(id),
                    Note::Loading { .. } | Note::Active { .. } => checkpoint.notes.push(note),
                }
            }
        }
        Checkpoint { floor: self.floor, ..checkpoint }
    }
}
