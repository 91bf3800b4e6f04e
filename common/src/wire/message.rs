//! A message on a data queue. Each one carries the shapes that it needs, so apply stores none.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::frame::{self, Section};
use crate::Result;
use crate::change::Scope;
use crate::definition::Origin;
use crate::position::{Commit, MessageId};
use crate::shape::{Shape, ShapeId};

/// Names the parts of one large transaction within a run.
pub type StreamId = u64;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub origin: Origin,
    pub id: MessageId,
    /// The message before it. For the first of a run, that is the last one that the restart record covers.
    pub follows: MessageId,
    /// Everything that the source committed up to here is in this message or an earlier one.
    pub through: Commit,
    pub shapes: Vec<EncodedShape>,
    /// They hold once this message and all before it are applied.
    pub notes: Vec<Note>,
    pub content: Content,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Content {
    /// The payload is whole transactions; a heartbeat has none.
    Transactions,
    /// The payload is the next bytes of a large transaction's changes, cut anywhere. Its shapes are those that
    /// are new to the stream.
    Part(StreamId),
    /// The transaction at `through` is these streams, one after the other, less the changes in undone scopes.
    Commit {
        streams: Vec<StreamEnd>,
        undone: Vec<Scope>,
    },
    Abort(StreamId),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamEnd {
    pub id: StreamId,
    /// The length of all its parts together, before compression.
    pub bytes: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Note {
    Loading { subscription: String },
    Active { subscription: String },
    Marker(u64),
}

/// Encoded once by capture, and decoded only the first time that apply meets its id.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EncodedShape {
    pub id: ShapeId,
    bytes: Bytes,
}

impl EncodedShape {
    pub fn new(shape: &Shape) -> Self {
        let bytes = frame::encode(shape);
        Self { id: xxhash_rust::xxh3::xxh3_64(&bytes), bytes: bytes.into() }
    }

    pub fn decode(&self) -> Result<Shape> {
        let shape: Shape = frame::decode(&self.bytes)?;
        if shape.layout.is_well_formed() { Ok(shape) } else { Err(frame::damaged("a shape names no such column")) }
    }
}

#[derive(Debug, Clone)]
pub struct Message {
    pub head: Head,
    /// The whole message as it travelled.
    pub frame: Bytes,
    payload: Section,
}

impl Message {
    pub fn seal(head: &Head, payload: &[u8]) -> Bytes {
        frame::seal(&[&frame::encode(head), payload])
    }

    /// Leaves the payload compressed.
    pub fn open(frame: Bytes) -> Result<Self> {
        let [head, payload] = frame::open(&frame)?;
        Ok(Self { head: frame::decode(&head.unpack()?)?, frame, payload })
    }

    pub fn payload_len(&self) -> usize {
        self.payload.length
    }

    pub fn payload(&self) -> Result<Bytes> {
        self.payload.unpack()
    }
}
