//! What scripts define, and the signals that carry it through the source's log to capture.

use serde::{Deserialize, Serialize};

use crate::cascade::Reference;
use crate::shape::TableName;

pub const DEFAULT_CONTROL_SCHEMA: &str = "asn";
pub const DEFAULT_HEARTBEAT_SECONDS: u32 = 5;

/// How to start afresh when the stream has a hole that nothing will fill.
pub const START_OVER: &str = "To start over, run DROP CONTROL TABLES ON CAPTURE SERVER and DROP CONTROL TABLES ON APPLY \
     SERVER in asnclp, then the set-up script with EXIST DATA REPLACE";

/// Drawn at random with a capture server's control tables. Positions and runs count within one origin.
pub type Origin = u64;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueMap {
    pub name: String,
    pub send_queue: String,
    pub receive_queue: String,
    pub heartbeat_seconds: u32,
    /// Before compression.
    pub max_message_bytes: u32,
    /// The target is of another family of engines, so no value may be in a private encoding.
    pub is_portable: bool,
}

/// The engine's own identifier of a table. Where it has none, a hash of the name.
pub type TableId = u64;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceTable {
    pub id: TableId,
    pub name: TableName,
    /// In the order of its index; empty for a keyless table.
    pub key: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Load {
    /// The target already has the rows.
    None,
    /// Adds the source's rows to the target's. A keyless target must have none, and is emptied like any other.
    Append,
    /// Empties the target first.
    Replace,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subscription {
    pub name: String,
    pub queue_map: String,
    pub source: SourceTable,
    pub target: TableName,
    pub load: Load,
}

/// Takes effect where its row commits in the log.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Signal {
    StartQueue(QueueMap),
    /// The foreign keys of a table that is about to start, and of those above it, as they are here in the log.
    ForeignKeys(Vec<(TableName, Vec<Reference<TableName>>)>),
    Start(Subscription),
    /// Proves the whole path from the log to the target while tables are idle.
    Heartbeat,
    /// Apply reports the signal's id once everything before it is applied.
    Marker,
    /// The place in the log of a load's chunk.
    Watermark {
        run: u64,
        chunk: u64,
    },
}

impl Signal {
    pub fn subtype(&self) -> &'static str {
        match self {
            Signal::StartQueue(_) => "STARTQ",
            Signal::ForeignKeys(_) => "FOREIGNKEYS",
            Signal::Start(_) => "CAPSTART",
            Signal::Heartbeat => "HEARTBEAT",
            Signal::Marker => "MARKER",
            Signal::Watermark { .. } => "WATERMARK",
        }
    }
}
