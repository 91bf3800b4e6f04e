//! Transactions and changes in fixed-width fields, so that apply reads them where they lie.

use bytes::{Buf, BufMut, Bytes};

use super::frame::damaged;
use crate::Result;
use crate::change::{Change, Op};
use crate::position::{Commit, Position};
use crate::row::Row;

const CHANGE_HEADER: usize = 21;
const TRANSACTION_HEADER: usize = 20;

pub fn put_change(out: &mut impl BufMut, change: &Change<'_>) {
    out.put_u8(match change.op {
        Op::Insert => b'I',
        Op::Update => b'U',
        Op::Delete => b'D',
        Op::Truncate => b'T',
        Op::Cascade => b'C',
    });
    out.put_u64(change.shape);
    out.put_u32(change.scope);
    out.put_u32(change.before.0.len() as u32);
    out.put_u32(change.after.0.len() as u32);
    out.put_slice(change.before.0);
    out.put_slice(change.after.0);
}

/// Iterates over whole changes. What is left in `.0` afterwards is the start of another, or damage.
#[derive(Debug, Clone)]
pub struct Changes<'a>(pub &'a [u8]);

impl<'a> Iterator for Changes<'a> {
    type Item = Change<'a>;

    fn next(&mut self) -> Option<Change<'a>> {
        let (mut header, rest) = self.0.split_at_checked(CHANGE_HEADER)?;
        let op = match header.get_u8() {
            b'I' => Op::Insert,
            b'U' => Op::Update,
            b'D' => Op::Delete,
            b'T' => Op::Truncate,
            b'C' => Op::Cascade,
            _ => return None,
        };
        let (shape, scope) = (header.get_u64(), header.get_u32());
        let (before, rest) = rest.split_at_checked(header.get_u32() as usize)?;
        let (after, rest) = rest.split_at_checked(header.get_u32() as usize)?;
        self.0 = rest;
        Some(Change { op, shape, scope, before: Row(before), after: Row(after) })
    }
}

impl Changes<'_> {
    pub fn expect_end(&self) -> Result<()> {
        if self.0.is_empty() { Ok(()) } else { Err(damaged("a transaction ends inside a change")) }
    }
}

pub fn put_transaction(out: &mut impl BufMut, commit: Commit, changes: &[u8]) {
    out.put_u64(commit.position.0);
    out.put_i64(commit.time);
    out.put_u32(changes.len() as u32);
    out.put_slice(changes);
}

/// Iterates over a payload's transactions, each with its changes.
pub struct Transactions(pub Bytes);

impl Iterator for Transactions {
    type Item = Result<(Commit, Bytes)>;

    fn next(&mut self) -> Option<Self::Item> {
        let rest = &mut self.0;
        if rest.is_empty() {
            return None;
        }
        if rest.len() >= TRANSACTION_HEADER {
            let commit = Commit { position: Position(rest.get_u64()), time: rest.get_i64() };
            let length = rest.get_u32() as usize;
            if length <= rest.len() {
                return Some(Ok((commit, rest.split_to(length))));
            }
        }
        rest.clear();
        Some(Err(damaged("a message ends inside a transaction")))
    }
}
