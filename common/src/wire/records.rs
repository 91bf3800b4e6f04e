//! What capture and apply each store to carry on after a crash.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::frame;
use crate::Result;
use crate::cascade::{Match, Reference};
use crate::definition::{Origin, QueueMap, Subscription, TableId};
use crate::position::{Commit, MessageId, Position};
use crate::shape::Column;

/// Capture's whole state at one place in the log. The broker has confirmed every message up to there.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RestartRecord {
    pub origin: Origin,
    pub run: u64,
    /// Orders the records of one run.
    pub serial: u64,
    /// Where to go on reading.
    pub position: Position,
    /// What the engine needs to find that place, if the position is not enough.
    pub bookmark: Bytes,
    pub last_commit: Commit,
    pub queues: Vec<QueueRecord>,
    pub subscriptions: BTreeMap<String, SubscriptionRecord>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct QueueRecord {
    pub map: QueueMap,
    pub last_sent: MessageId,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SubscriptionRecord {
    pub definition: Subscription,
    /// `None` once it has loaded.
    pub load: Option<LoadCursor>,
}

/// Keys are rows of the key's cells alone.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LoadCursor {
    /// The columns in which the keys below are encoded.
    pub key_columns: Vec<Column>,
    /// The last key sent.
    pub after: Option<Bytes>,
    /// The scan has reached the end of the table.
    pub scanned: bool,
    /// Keys to which rows have moved that the target may lack and that the log does not hold whole.
    pub read_again: BTreeSet<Bytes>,
    /// If there are any, the scan is only for the rows that match one of them.
    pub only: BTreeSet<Match>,
    /// The rows to which a cascade has given other keys, for a later scan.
    pub moved: BTreeSet<Match>,
    /// Foreign keys under which the target may hold rows that a cascade could not reach.
    pub orphans: Vec<Reference<TableId>>,
    /// The target has every row already, and the scan is only a check.
    pub is_whole: bool,
}

impl LoadCursor {
    pub fn start_over(&mut self) {
        *self = Self { orphans: std::mem::take(&mut self.orphans), is_whole: self.is_whole, ..Self::default() };
    }

    pub fn has_read_all(&self) -> bool {
        self.scanned && self.read_again.is_empty()
    }
}

impl RestartRecord {
    pub fn seal(&self) -> Bytes {
        frame::seal(&[&frame::encode(self)])
    }

    pub fn open(bytes: &Bytes) -> Result<Self> {
        let [record] = frame::open(bytes)?;
        frame::decode(&record.unpack()?)
    }
}

/// Exactly the source transactions that one target transaction applied.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Done(pub Vec<Position>);

impl Done {
    pub fn highest(&self) -> Position {
        self.0.iter().copied().max().unwrap_or_default()
    }

    /// Stores each position as its distance from the one before, which takes a byte or three.
    pub fn seal(&self) -> Bytes {
        let steps = self.0.iter().scan(0, |last, at| Some(at.0.wrapping_sub(std::mem::replace(last, at.0))));
        frame::seal(&[&frame::encode(&steps.collect::<Vec<u64>>())])
    }

    pub fn open(bytes: &Bytes) -> Result<Self> {
        let [steps] = frame::open(bytes)?;
        let positions = frame::decode::<Vec<u64>>(&steps.unpack()?)?.into_iter().scan(0u64, |last, step| {
            *last = last.wrapping_add(step);
            Some(Position(*last))
        });
        Ok(Self(positions.collect()))
    }
}
