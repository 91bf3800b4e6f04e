//! Tells the events of both dialects apart, and reads their fixed parts. An unknown event is an error.

use std::borrow::Cow;

use mysql_async::binlog::BinlogChecksumAlg::BINLOG_CHECKSUM_ALG_CRC32;
use mysql_async::binlog::events::{Event, GtidEvent};
use qrep_common::change::Op;
use qrep_common::position::{self, Micros};
use qrep_common::{Kind, Result};

use super::bookmark::Gtid;
use super::cursor::{Bits, Cursor, inflate, malformed};
use super::file_number;

const ARTIFICIAL: u16 = 0x20;
const IGNORABLE: u16 = 0x80;
const USES_TEMPORARY_TABLE: u16 = 0x04;
const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;
const SECOND: Micros = 1_000_000;

pub enum Entry<'a> {
    /// The events that follow are in the file of this number.
    Rotate(u64),
    /// The first event of a file, with its time.
    FileStart(u32),
    Begin(Begin),
    Query(Query<'a>),
    TableMap {
        id: u64,
        description: &'a [u8],
    },
    Rows(Rows<'a>),
    Commit,
    /// Of an XA transaction that is now to wait for its commit.
    Prepare,
    /// The server could not log something.
    Incident,
    Other,
}

pub struct Begin {
    pub gtid: Gtid,
    /// Where the event ends in its file.
    pub offset: u64,
    pub time: Micros,
    /// It has more than one statement. MySQL says so only with the next event.
    pub is_transaction: bool,
    pub is_xa: bool,
}

pub struct Query<'a> {
    pub schema: Cow<'a, str>,
    pub text: Cow<'a, [u8]>,
    pub uses_temporary_table: bool,
    variables: &'a [u8],
}

pub struct Rows<'a> {
    pub table: u64,
    pub op: Op,
    pub checks_foreign_keys: bool,
    /// A JSON value of an after-image may be a list of differences.
    pub is_partial: bool,
    pub columns: usize,
    /// The columns that the first image of each row has, and those of the second.
    pub present: [Bits<'a>; 2],
    pub images: Cow<'a, [u8]>,
}

impl Query<'_> {
    /// Whether a backslash escapes in its strings, and the id of a collation of its character set.
    pub fn dialect(&self) -> Result<(bool, u64)> {
        let (mut variables, mut has_escapes) = (Cursor(self.variables), true);
        // Both servers write these first, in this order.
        while !variables.is_empty() {
            match variables.byte()? {
                0 | 3 => drop(variables.take(4)?),
                1 => has_escapes = variables.little(8)? & NO_BACKSLASH_ESCAPES == 0,
                6 => drop(variables.string(1)?),
                4 => return Ok((has_escapes, variables.little(2)?)),
                _ => break,
            }
        }
        Ok((has_escapes, 0))
    }
}

fn inflated(bytes: &[u8], is_compressed: bool) -> Result<Cow<'_, [u8]>> {
    let mut out = Vec::new();
    Ok(if is_compressed { inflate(bytes, &mut out).map(|()| out.into())? } else { bytes.into() })
}

/// `extra` is the length of the fields that only `LOAD DATA` has.
fn query(mut body: Cursor<'_>, flags: u16, extra: usize, is_compressed: bool) -> Result<Entry<'_>> {
    body.take(8)?;
    let (schema_length, _, variables_length) = (body.byte()?, body.take(2)?, body.little(2)?);
    body.take(extra)?;
    let (variables, schema, _) =
        (body.take(variables_length as usize)?, body.take(schema_length.into())?, body.byte()?);
    let (schema, text) = (String::from_utf8_lossy(schema), inflated(body.0, is_compressed)?);
    Ok(Entry::Query(Query { schema, text, uses_temporary_table: flags & USES_TEMPORARY_TABLE != 0, variables }))
}

fn rows(mut body: Cursor<'_>, code: u8) -> Result<Entry<'_>> {
    let op = match code {
        23 | 30 | 166 | 169 => Op::Insert,
        25 | 32 | 168 | 171 => Op::Delete,
        _ => Op::Update,
    };
    let (table, flags) = (body.little(6)?, body.little(2)?);
    if matches!(code, 30..=39 | 169..) {
        let extra = body.little(2)?;
        body.take((extra as usize).saturating_sub(2))?;
    }
    let columns = body.packed()?;
    let present = [body.bits(columns)?, if op == Op::Update { body.bits(columns)? } else { Bits::default() }];
    let images = inflated(body.0, code >= 166)?;
    Ok(Entry::Rows(Rows {
        table,
        op,
        checks_foreign_keys: flags & 2 == 0,
        is_partial: code == 39,
        columns,
        present,
        images,
    }))
}

pub fn parse(event: &Event) -> Result<Entry<'_>> {
    let (header, mut body) = (event.header(), Cursor(event.data()));
    let (code, flags, offset) = (header.event_type_raw(), header.flags_raw(), header.log_pos().into());
    // The events inside a compressed transaction have none of their own.
    let checksum = event.checksum().filter(|_| event.footer().get_checksum_enabled() && flags & ARTIFICIAL == 0);
    let has_crc = event.footer().get_checksum_alg() == Ok(Some(BINLOG_CHECKSUM_ALG_CRC32));
    if checksum.is_some_and(|sum| has_crc && u32::from_le_bytes(sum) != event.calc_checksum(BINLOG_CHECKSUM_ALG_CRC32))
    {
        return Err(Kind::Damaged.because(format_args!("the binary log's event at offset {offset} fails its checksum")));
    }
    Ok(match code {
        2 => query(body, flags, 0, false)?,
        18 => query(body, flags, 13, false)?,
        165 => query(body, flags, 0, true)?,
        4 => {
            // The first of a stream comes before the driver knows whether events end in a checksum.
            let name = body.0.get(8..).ok_or_else(malformed)?;
            Entry::Rotate(
                file_number(&name[..name.len().saturating_sub(4)]).or(file_number(name)).ok_or_else(malformed)?,
            )
        }
        15 => Entry::FileStart(header.timestamp()),
        16 => Entry::Commit,
        19 => Entry::TableMap { id: body.little(6)?, description: body.0.get(2..).ok_or_else(malformed)? },
        23..=25 | 30..=32 | 39 | 166..=171 => rows(body, code)?,
        26 => Entry::Incident,
        33 | 42 => {
            let found: GtidEvent = event.read_event().map_err(|_| malformed())?;
            let (source, tag) =
                (u128::from_be_bytes(found.sid()), found.tag().map(ToString::to_string).unwrap_or_default());
            let (gtid, time) =
                (Gtid::Mysql { source, tag, number: found.gno() }, found.immediate_commit_timestamp() as Micros);
            Entry::Begin(Begin { gtid, offset, time, is_transaction: false, is_xa: false })
        }
        162 => {
            let (number, domain, kind) = (body.little(8)?, body.little(4)? as u32, body.byte()?);
            // Its time is in whole seconds. Within that second, our clock is the better guess.
            let second = Micros::from(header.timestamp()) * SECOND;
            let (gtid, time) = (
                Gtid::Mariadb { domain, server: header.server_id(), number },
                position::now().clamp(second, second + SECOND - 1),
            );
            Entry::Begin(Begin { gtid, offset, time, is_transaction: kind & 1 == 0, is_xa: kind & 64 != 0 })
        }
        38 if body.byte()? == 1 => Entry::Commit,
        38 => Entry::Prepare,
        // A statement's variables and files, heartbeats, notes on the log itself, and a compressed transaction, whose
        // events the driver gives next.
        3 | 5 | 9 | 11 | 13 | 14 | 17 | 27..=29 | 35..=37 | 40 | 41 | 160 | 161 | 163 | 164 => Entry::Other,
        _ if flags & IGNORABLE != 0 => Entry::Other,
        _ => {
            return Err(Kind::Damaged
                .because(format_args!("the binary log holds an event of unknown type {code}. Upgrade qrep")));
        }
    })
}
