//! Turns pgoutput's messages into the events that every engine's log gives.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use hashbrown::{HashMap, HashSet};
use qrep_common::Result;
use qrep_common::change::{Op, Scope};
use qrep_common::definition::Signal;
use qrep_common::position::{Commit, Micros};
use qrep_common::row::Cell;
use tokio::runtime::Handle;

use super::pgoutput::{self, Description, Message, Rows, malformed};
use super::relations::{self, Known};
use crate::control::capture::read_signal;
use crate::postgres::Format;
use crate::postgres::connection::Connection;
use crate::source::{Event, RowChange};

/// A transaction sent this long after its commit belongs to a backlog.
const BEHIND_MICROS: Micros = 20_000;
const ROW_BUFFER_BYTES: usize = 256 << 10;

/// A transaction that is being sent before its end is known.
#[derive(Default)]
struct Streamed {
    /// It may have altered them, which nobody else sees until it commits.
    relations: HashMap<u32, Arc<Known>>,
    scopes: HashSet<Scope>,
    undone: Vec<Scope>,
}

pub struct Decoder {
    db: Connection,
    runtime: Handle,
    format: Format,
    relations: HashMap<u32, Arc<Known>>,
    described: u64,
    streamed: HashMap<u32, Streamed>,
    /// The stray relations that each open transaction has written.
    strays: HashMap<u32, Vec<Arc<Known>>>,
    /// The transaction whose changes are arriving, and whether it is a streamed one.
    current: Option<(u32, bool)>,
    rows: BytesMut,
    is_behind: bool,
}

impl Decoder {
    pub fn new(db: Connection, format: Format) -> Self {
        Self {
            db,
            runtime: Handle::current(),
            format,
            relations: HashMap::new(),
            described: 0,
            streamed: HashMap::new(),
            strays: HashMap::new(),
            current: None,
            rows: BytesMut::new(),
            is_behind: false,
        }
    }

    pub fn is_between_transactions(&self) -> bool {
        self.current.is_none()
    }

    pub fn is_behind(&self) -> bool {
        self.is_behind
    }

    pub fn caught_up(&mut self) {
        self.is_behind = false;
    }

    pub fn decode(&mut self, bytes: &[u8], sent: Micros, events: &mut Vec<Event>) -> Result<()> {
        match pgoutput::message(bytes, matches!(self.current, Some((_, true))))? {
            Message::Begin { xid, time } => {
                self.current = Some((xid, false));
                self.is_behind = sent.saturating_sub(time) > BEHIND_MICROS;
            }
            Message::Commit(commit) => {
                let (xid, _) = self.current.take().ok_or_else(malformed)?;
                events.push(self.commit(xid, commit, Vec::new())?);
            }
            Message::Relation(description) => self.describe(description)?,
            Message::Rows(rows) => self.change(rows, events)?,
            Message::Truncate { scope, relations } => {
                let transaction = self.enter(scope)?.into();
                let leaves: Vec<_> = relations.iter().map(|&oid| self.known(oid)).collect::<Result<_>>()?;
                let removed = self.runtime.block_on(relations::truncated(&self.db, &leaves))?;
                events.extend(removed.into_iter().map(|(table, part)| Event::Truncate {
                    transaction,
                    scope,
                    table,
                    part,
                }));
            }
            Message::StreamStart { xid } => {
                self.current = Some((xid, true));
                self.streamed.entry(xid).or_default();
                self.is_behind = true;
            }
            Message::StreamStop => self.current = None,
            Message::StreamCommit { xid, commit } => {
                let streamed = self.streamed.remove(&xid).unwrap_or_default();
                let undone = self.undone(xid, &streamed)?;
                self.relations.extend(streamed.relations);
                events.push(self.commit(xid, commit, undone)?);
            }
            Message::StreamAbort { xid, scope } if xid == scope => {
                self.streamed.remove(&xid);
                self.strays.remove(&xid);
                events.push(Event::Abort(xid.into()));
            }
            Message::StreamAbort { xid, scope } => {
                if let Some(streamed) = self.streamed.get_mut(&xid)
                    && streamed.scopes.remove(&scope)
                {
                    streamed.undone.push(scope);
                }
            }
            Message::Other => {}
        }
        Ok(())
    }

    fn commit(&mut self, xid: u32, commit: Commit, undone: Vec<Scope>) -> Result<Event> {
        if let Some(strays) = self.strays.remove(&xid) {
            self.runtime.block_on(relations::recheck_strays(&self.db, xid, &strays))?;
        }
        Ok(Event::Commit { transaction: xid.into(), seen_as: xid.into(), commit, undone })
    }

    /// The server is asked as well: it reports the rollback of a subtransaction only if it counted it as streamed,
    /// which it decides by the changes that it still had in memory.
    fn undone(&self, xid: u32, streamed: &Streamed) -> Result<Vec<Scope>> {
        let mut undone = streamed.undone.clone();
        let scopes: Vec<u32> = streamed.scopes.iter().copied().filter(|&scope| scope != xid).collect();
        if !scopes.is_empty() {
            let sql = "select id from unnest($1::oid[]) id,
                           (select pg_snapshot_xmax(pg_current_snapshot())::text::int8) now(next)
                       where pg_xact_status((next + (((id::int8 - next) << 32) >> 32))::text::xid8) = 'aborted'";
            undone.extend(self.runtime.block_on(self.db.column::<u32>(sql, &[&scopes]))?);
        }
        undone.sort_unstable();
        Ok(undone)
    }

    fn stream(&mut self) -> Option<&mut Streamed> {
        self.current.filter(|(_, is_streamed)| *is_streamed).and_then(|(xid, _)| self.streamed.get_mut(&xid))
    }

    /// Notes that the current transaction has a change in `scope`, and returns its id.
    fn enter(&mut self, scope: Scope) -> Result<u32> {
        if let Some(streamed) = self.stream() {
            streamed.scopes.insert(scope);
        }
        self.current.map(|(xid, _)| xid).ok_or_else(malformed)
    }

    fn known(&mut self, oid: u32) -> Result<Arc<Known>> {
        let own = self.stream().and_then(|streamed| streamed.relations.get(&oid)).cloned();
        own.or_else(|| self.relations.get(&oid).cloned()).ok_or_else(malformed)
    }

    fn describe(&mut self, description: Description) -> Result<()> {
        self.described += 1;
        let oid = description.oid;
        let earlier = self.known(oid).ok();
        let learnt = relations::learn(&self.db, description, earlier.as_deref(), self.described, &self.format);
        let known = Arc::new(self.runtime.block_on(learnt)?);
        if known.is_stray
            && let Some((xid, _)) = self.current
        {
            self.strays.entry(xid).or_default().push(known.clone());
        }
        match self.stream() {
            Some(streamed) => streamed.relations.insert(oid, known),
            None => self.relations.insert(oid, known),
        };
        Ok(())
    }

    fn change(&mut self, mut rows: Rows<'_>, events: &mut Vec<Event>) -> Result<()> {
        let (transaction, scope) = (self.enter(rows.scope)?.into(), rows.scope);
        let known = self.known(rows.relation)?;
        let columns = &known.description.columns;
        let fits = |image: &[Cell<'_>], may_be_empty| image.len() == columns.len() || may_be_empty && image.is_empty();
        if !fits(&rows.before, rows.op != Op::Delete) || !fits(&rows.after, rows.op == Op::Delete) {
            return Err(malformed());
        }
        if known.is_signal_table {
            if rows.op == Op::Insert
                && let Some((id, signal)) = self.signal(&known.description, &rows.after)
            {
                if self.format.binary && matches!(&*signal, Signal::StartQueue(map) if map.is_portable) {
                    return Err(self.format.switch_to_text("a queue map leads to another engine"));
                }
                events.push(Event::Signal { transaction, scope, id, signal });
            }
            return Ok(());
        }
        if rows.key_only {
            let outside_key = rows.before.iter_mut().zip(columns).filter(|(_, column)| !column.in_identity);
            outside_key.for_each(|(cell, _)| *cell = Cell::Absent);
        }
        let (before, after) = (self.row(&rows.before, &known.order), self.row(&rows.after, &known.order));
        let change = RowChange { relation: known.relation.clone(), op: rows.op, scope, before, after };
        events.push(Event::Change(transaction, change));
        Ok(())
    }

    fn row(&mut self, cells: &[Cell<'_>], order: &[usize]) -> Bytes {
        if cells.is_empty() {
            return Bytes::new();
        }
        let size = cells.iter().map(|cell| 4 + cell.value().map_or(0, <[u8]>::len)).sum();
        if self.rows.capacity() < size {
            self.rows = BytesMut::with_capacity(ROW_BUFFER_BYTES.max(size));
        }
        order.iter().for_each(|&at| cells[at].write(&mut self.rows));
        self.rows.split().freeze()
    }

    fn signal(&self, table: &Description, cells: &[Cell<'_>]) -> Option<(u64, Box<Signal>)> {
        let value = |name| cells[table.columns.iter().position(|column| column.name == name)?].value();
        let id = match value("signal_id")? {
            bytes if self.format.binary => u64::from_be_bytes(bytes.try_into().ok()?),
            text => str::from_utf8(text).ok()?.parse().ok()?,
        };
        Some((id, read_signal(value("signal_input_in")?)?))
    }
}
