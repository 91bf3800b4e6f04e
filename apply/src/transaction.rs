//! A source transaction on its way to the target, and the tables that it writes.

use std::sync::Arc;

use bytes::Bytes;
use hashbrown::HashMap;
use qrep_common::change::{Change, Op, Scope};
use qrep_common::position::Commit;
use qrep_common::row::Row;
use qrep_common::shape::ShapeId;
use qrep_common::wire::StreamEnd;
use qrep_common::{Kind, Result};
use qrep_engines::target::TargetTable;

use crate::ledger::Ticket;

pub struct Transaction {
    pub commit: Commit,
    /// Its message in the ledger.
    pub ticket: Ticket,
    pub body: Body,
    /// The memory that it takes until it is applied, roughly.
    pub weight: usize,
}

pub enum Body {
    Changes(Bytes),
    Spilled(Box<Spilled>),
}

/// Too large to hold, or begun before a restart: its parts are in the spill table.
pub struct Spilled {
    pub run: u64,
    pub streams: Vec<StreamEnd>,
    pub undone: Vec<Scope>,
    pub shapes: Vec<ShapeId>,
}

#[derive(Clone, Default)]
pub struct Tables(pub HashMap<ShapeId, Arc<TargetTable>>);

impl Tables {
    pub fn get(&self, shape: ShapeId) -> Result<&TargetTable> {
        let found = self.0.get(&shape).map(Arc::as_ref);
        found.ok_or_else(|| Kind::Damaged.because("a message holds a change without its table's shape"))
    }

    /// The change's table, once it is certain that the change fits it.
    pub fn checked(&self, change: &Change<'_>) -> Result<&TargetTable> {
        let table = self.get(change.shape)?;
        let layout = &table.shape.layout;
        let fits = |row: Row<'_>| row.has_width(layout.columns.len());
        let is_whole = |row: Row<'_>| fits(row) && row.is_complete();
        let is_sound = match (change.op, layout.key.is_empty()) {
            (Op::Insert, _) => is_whole(change.after),
            (Op::Update, true) => is_whole(change.before) && is_whole(change.after),
            (Op::Update, false) => fits(change.after) && (change.before.is_empty() || fits(change.before)),
            (Op::Delete, true) => is_whole(change.before),
            (Op::Delete, false) => fits(change.before),
            (Op::Truncate, _) => true,
            (Op::Cascade, _) => is_whole(change.before) && (change.after.is_empty() || is_whole(change.after)),
        };
        if is_sound {
            return Ok(table);
        }
        Err(Kind::Damaged.because(format_args!("a change to {} lacks some of its columns", table.shape.target)))
    }
}
