//! Turns the binary log's events into those that every engine's log gives.
//!
//! Invariant: the bookmark is never after an XA transaction that is prepared and has not ended, because its rows are
//! logged at PREPARE. So a reading may begin before the position that it is to go on from. Up to that position it
//! reports only the changes of XA transactions, and takes them back if it finds that they had ended.

use qrep_common::change::Scope;
use qrep_common::definition::{START_OVER, Signal};
use qrep_common::position::{Commit, Micros, Position};
use qrep_common::shape::TableName;
use qrep_common::wire::RestartRecord;
use qrep_common::{Error, Kind, Result};

use super::bookmark::{Bookmark, Gtid, KnownKeys};
use super::cursor::malformed;
use super::events::{self, Begin, Entry, Query};
use super::rows::RowReader;
use super::statement::Statement;
use super::tables::Tables;
use super::{gap, place};
use crate::mysql::connection::Connection;
use crate::mysql::tokens::Tokens;
use crate::portable::charset;
use crate::source::{Event, TransactionId};

/// The events under one GTID.
struct Group {
    gtid: Gtid,
    id: TransactionId,
    time: Micros,
    is_transaction: bool,
    /// Its name, once that is known.
    xa: Option<String>,
    /// Each savepoint begins a scope, and so does going back to one.
    scope: Scope,
    savepoints: Vec<(String, Scope)>,
    undone: Vec<Scope>,
    has_events: bool,
    /// Those that concern the reading itself.
    signals: Vec<Signal>,
}

pub struct Decoder {
    tables: Tables,
    rows: RowReader,
    /// After the last group that has ended.
    read: Bookmark,
    /// What was reported before this reading began.
    reported: Position,
    told: Option<u64>,
    file: u64,
    group: Option<Group>,
    /// Oldest first, each with the bookmark before it.
    prepared: Vec<(Group, Bookmark)>,
    events: Vec<Event>,
}

impl Decoder {
    pub async fn new(db: Connection, from: &RestartRecord, read: Bookmark, keys: KnownKeys) -> Result<Self> {
        let subscribed = from.subscriptions.values().map(|record| record.definition.source.clone());
        let tables = Tables::new(db, subscribed.collect(), keys).await?;
        let (rows, group, prepared, events) = Default::default();
        Ok(Self { tables, rows, read, reported: from.position, told: None, file: 0, group, prepared, events })
    }

    fn tell(&mut self) -> Result<()> {
        if self.told.replace(self.read.position) != Some(self.read.position) {
            let oldest = self.prepared.first().map_or(&self.read, |(_, before)| before);
            let bookmark = oldest.seal(&self.tables.sealed_keys)?;
            self.events.extend([Event::Reached(Position(self.read.position)), Event::Bookmark(bookmark)]);
        }
        Ok(())
    }

    pub fn take_events(&mut self) -> Result<Vec<Event>> {
        self.tell()?;
        let room = self.events.len();
        Ok(std::mem::replace(&mut self.events, Vec::with_capacity(room)))
    }

    /// Whether the open group had been reported before.
    fn is_old(&self) -> bool {
        self.read.position < self.reported.0
    }

    fn is_skipped(&self) -> bool {
        self.is_old() && self.group.as_ref().is_some_and(|group| group.xa.is_none())
    }

    pub async fn decode(&mut self, event: &mysql_async::binlog::events::Event) -> Result<()> {
        match events::parse(event)? {
            Entry::Rotate(file) => self.file = file,
            Entry::FileStart(time) => self.enter_file(time)?,
            Entry::Begin(begin) => self.begin(begin)?,
            Entry::Query(query) if *query.text == *b"BEGIN" => self.group()?.is_transaction = true,
            Entry::Query(query) => self.query(&query).await?,
            Entry::TableMap { .. } | Entry::Rows(_) if self.is_skipped() => {}
            Entry::TableMap { id, description } => {
                if !self.tables.knows(id, description) {
                    self.tables.number(id, description).await?;
                }
            }
            // The event that only ends a statement names no table.
            Entry::Rows(rows) if rows.images.is_empty() => {}
            Entry::Rows(rows) => {
                let group = self.group.as_mut().ok_or_else(malformed)?;
                if let Some(table) = self.tables.numbered(rows.table)? {
                    let first = self.events.len();
                    self.rows.read(table, &rows, (group.id, group.scope), &mut self.events)?;
                    group.has_events |= self.events.len() > first;
                    for event in self.events[first..].iter().filter(|_| table.is_signal_table) {
                        if let Event::Signal { signal, .. } = event
                            && matches!(**signal, Signal::Start(_) | Signal::ForeignKeys(_))
                        {
                            group.signals.push((**signal).clone());
                        }
                    }
                }
            }
            Entry::Commit => self.end(None, true).await?,
            Entry::Prepare => self.prepare()?,
            Entry::Incident => {
                return Err(gap(&self.tables.db.address, "it could not write a change to its binary log"));
            }
            Entry::Other => {}
        }
        Ok(())
    }

    fn group(&mut self) -> Result<&mut Group> {
        self.group.as_mut().ok_or_else(malformed)
    }

    fn enter_file(&mut self, time: u32) -> Result<()> {
        // After a reset, the same GTIDs name other transactions.
        if self.read.file.is_some_and(|(number, begun)| self.file <= number && time > begun) {
            return Err(gap(&self.tables.db.address, "its binary log has been reset"));
        }
        self.read.file = Some((self.file, time));
        // A crash cut it short, and the server rolled it back.
        self.events.extend(self.group.take().filter(|group| group.has_events).map(|group| Event::Abort(group.id)));
        Ok(())
    }

    fn begin(&mut self, Begin { gtid, offset, time, is_transaction, is_xa }: Begin) -> Result<()> {
        self.tables.forget_old_numbers();
        let (id, xa, (savepoints, undone, signals)) =
            (place(self.file, offset), is_xa.then(String::new), Default::default());
        let group =
            Group { gtid, id, time, is_transaction, xa, scope: 0, savepoints, undone, has_events: false, signals };
        self.group.replace(group).map_or(Ok(()), |_| Err(malformed()))
    }

    fn prepare(&mut self) -> Result<()> {
        let (group, before) = (self.group.take().ok_or_else(malformed)?, self.read.clone());
        self.read.gtids.add(group.gtid.clone())?;
        self.read.position += 1;
        self.prepared.push((group, before));
        Ok(())
    }

    /// Ends the open group, and with it its own changes or those of the XA transaction `prepared`.
    async fn end(&mut self, prepared: Option<&str>, commits: bool) -> Result<()> {
        let (group, is_new) = (self.group.take().ok_or_else(malformed)?, !self.is_old());
        let (seen_as, time) = (group.id, group.time);
        self.read.gtids.add(group.gtid.clone())?;
        self.read.position += 1;
        let at = self.prepared.iter().position(|(group, _)| prepared.is_some() && group.xa.as_deref() == prepared);
        let Group { id: transaction, mut undone, has_events, signals, .. } =
            at.map_or(group, |at| self.prepared.remove(at).0);
        if !has_events {
            return Ok(());
        } else if !(commits && is_new) {
            self.events.push(Event::Abort(transaction));
            return Ok(());
        }
        undone.sort_unstable();
        let commit = Commit { position: Position(self.read.position), time };
        self.events.push(Event::Commit { transaction, seen_as, commit, undone });
        for signal in signals {
            match signal {
                Signal::ForeignKeys(keys) => {
                    self.tables.adopt(keys)?;
                    // The restart record of the subscription that follows must have them.
                    self.tell()?;
                }
                Signal::Start(subscription) => {
                    self.tables.subscribe(&subscription.source).await?;
                    self.events.extend((!self.prepared.is_empty()).then_some(Event::ReadAgain));
                }
                _ => {}
            }
        }
        Ok(())
    }

    async fn query(&mut self, query: &Query<'_>) -> Result<()> {
        let (has_escapes, collation) = query.dialect()?;
        let charset = self.tables.db.collations().await?.get(&collation).map_or("utf8", |found| &found.charset);
        // A string in it may be any bytes.
        let text = charset::decode(charset, &query.text).unwrap_or_else(|| String::from_utf8_lossy(&query.text));
        let statement = Statement::parse(Tokens::new(&text, has_escapes), &query.schema);
        if !self.is_skipped() {
            self.check(&statement, query.uses_temporary_table).await?;
        }
        let (is_skipped, group) = (self.is_skipped(), self.group.as_mut().ok_or_else(malformed)?);
        match statement {
            Statement::Begin => group.is_transaction = true,
            Statement::XaStart => (group.is_transaction, group.xa) = (true, Some(String::new())),
            Statement::XaEnd(name) => group.xa = Some(name),
            Statement::Commit => return self.end(None, true).await,
            Statement::Rollback => return self.end(None, false).await,
            Statement::XaCommit(name) => return self.end(Some(&name), true).await,
            Statement::XaRollback(name) => return self.end(Some(&name), false).await,
            Statement::Savepoint(name) => {
                group.scope += 1;
                group.savepoints.push((name, group.scope));
            }
            Statement::RollbackTo(name) => {
                // A savepoint set before the first change is not logged.
                let at = group.savepoints.iter().rposition(|(own, _)| *own == name);
                group.undone.extend(at.map_or(0, |at| group.savepoints[at].1)..=group.scope);
                group.scope += 1;
                group.savepoints.truncate(at.unwrap_or_default());
                group.savepoints.push((name, group.scope));
            }
            Statement::Truncate(name) => {
                if let Some(table) = self.tables.subscribed(&name).filter(|_| !is_skipped) {
                    let (transaction, scope) = (group.id, group.scope);
                    self.events.push(Event::Truncate { transaction, scope, table: table.id, part: Default::default() });
                    group.has_events = true;
                }
            }
            Statement::Creates(names) | Statement::Replaces(names) => self.tables.redefine(&names).await?,
            Statement::Alters(name, changes) => self.tables.alter(&name, changes).await?,
            Statement::Writes { .. } | Statement::DropsSchema(_) | Statement::Other => {}
        }
        if self.group()?.is_transaction { Ok(()) } else { self.end(None, true).await }
    }

    /// Fails if the statement may change subscribed rows, since the log does not say which.
    async fn check(&self, statement: &Statement, uses_temporary_table: bool) -> Result<()> {
        let stop = |what: String| -> Error {
            self.tables.db.address.error(Kind::Damaged, format_args!("{what}. {START_OVER}"))
        };
        let replaced = match statement {
            Statement::Writes { tables, calls } if self.tables.has_subscriptions() => {
                let Some(name) = self.tables.suspect(tables, calls).await? else { return Ok(()) };
                let remedy = "Every session that writes must have binlog_format = ROW";
                return Err(stop(format!(
                    "a change through {name} was logged as a statement, without its rows. {remedy}"
                )));
            }
            Statement::Truncate(name) if uses_temporary_table => self.tables.subscribed(name),
            Statement::Replaces(names) => names.iter().find_map(|name: &TableName| self.tables.subscribed(name)),
            Statement::DropsSchema(schema) => self.tables.subscribed_in(schema),
            _ => None,
        };
        let what = "or some of its rows, has been dropped, renamed or replaced by a statement that logs no rows";
        replaced.map_or(Ok(()), |table| Err(stop(format!("table {}, {what}", table.name))))
    }
}
