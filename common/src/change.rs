//! One row change, as capture packs it and apply reads it in place.

use crate::row::Row;
use crate::shape::ShapeId;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Op {
    Insert,
    Update,
    Delete,
    Truncate,
    /// Gives every row that holds the values `before` the values `after`, or deletes it if there are none, and does
    /// the same to their children in turn. With no `before` either, it deletes the children that have no parent.
    Cascade,
}

impl Op {
    pub fn name(self) -> &'static str {
        match self {
            Op::Insert => "INSERT",
            Op::Update => "UPDATE",
            Op::Delete => "DELETE",
            Op::Truncate => "TRUNCATE",
            Op::Cascade => "CASCADE",
        }
    }
}

/// A part of a source transaction that can be rolled back alone; 0 where the log has already settled that.
pub type Scope = u32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Change<'a> {
    pub op: Op,
    pub shape: ShapeId,
    pub scope: Scope,
    /// Empty for an insert, and may be for an update that keeps its key.
    pub before: Row<'a>,
    /// Empty for a delete. A truncate of only some rows describes them here, in the engine's own terms.
    pub after: Row<'a>,
}

impl<'a> Change<'a> {
    /// An image that holds the key under which the row was known until now.
    pub fn old_key(&self) -> Row<'a> {
        if self.before.is_empty() { self.after } else { self.before }
    }

    pub fn moves_key(&self, key: &[usize]) -> bool {
        self.op == Op::Update && !self.before.is_empty() && !self.before.pick(key).eq(self.after.pick(key))
    }
}
