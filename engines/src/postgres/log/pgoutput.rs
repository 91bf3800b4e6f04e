//! Parses the walsender's frames and pgoutput's messages (protocol version 2).

use bytes::Buf;
use qrep_common::change::{Op, Scope};
use qrep_common::position::{Commit, Micros, Position};
use qrep_common::row::Cell;
use qrep_common::{Error, Kind, Result};

use crate::postgres::EPOCH_MICROS;

pub fn malformed() -> Error {
    Kind::Damaged.because("the source server sent a log message that is malformed or of an unknown kind")
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn u8(&mut self) -> Result<u8> {
        self.0.try_get_u8().map_err(|_| malformed())
    }

    fn u16(&mut self) -> Result<u16> {
        self.0.try_get_u16().map_err(|_| malformed())
    }

    fn u32(&mut self) -> Result<u32> {
        self.0.try_get_u32().map_err(|_| malformed())
    }

    fn u64(&mut self) -> Result<u64> {
        self.0.try_get_u64().map_err(|_| malformed())
    }

    fn time(&mut self) -> Result<Micros> {
        Ok((self.u64()? as i64).saturating_add(EPOCH_MICROS))
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(malformed)
    }

    fn text(&mut self) -> Result<String> {
        let text = std::ffi::CStr::from_bytes_until_nul(self.0).map_err(|_| malformed())?;
        self.take(text.count_bytes() + 1)?;
        Ok(text.to_string_lossy().into_owned())
    }

    fn commit(&mut self) -> Result<Commit> {
        let _flags_and_start = self.take(9)?;
        Ok(Commit { position: Position(self.u64()?), time: self.time()? })
    }

    fn tuple(&mut self, cells: &mut Vec<Cell<'a>>) -> Result<()> {
        let count = self.u16()?;
        cells.reserve(count.into());
        for _ in 0..count {
            cells.push(match self.u8()? {
                b'n' => Cell::Null,
                b'u' => Cell::Absent,
                b'b' | b't' => {
                    let length = self.u32()?;
                    Cell::Value(self.take(length as usize)?)
                }
                _ => return Err(malformed()),
            });
        }
        Ok(())
    }
}

pub enum Frame<'a> {
    Data { sent: Micros, message: &'a [u8] },
    Keepalive { position: Position, wants_reply: bool },
}

pub fn frame(bytes: &[u8]) -> Result<Frame<'_>> {
    let mut input = Cursor(bytes);
    match input.u8()? {
        b'w' => {
            let _positions = input.take(16)?;
            Ok(Frame::Data { sent: input.time()?, message: input.0 })
        }
        b'k' => {
            let (position, _time) = (Position(input.u64()?), input.time()?);
            Ok(Frame::Keepalive { position, wants_reply: input.u8()? != 0 })
        }
        _ => Err(malformed()),
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct LoggedColumn {
    pub name: String,
    pub type_oid: u32,
    pub modifier: i32,
    pub in_identity: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Description {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    pub identity_is_full: bool,
    pub columns: Vec<LoggedColumn>,
}

#[derive(Debug, PartialEq)]
pub struct Rows<'a> {
    pub op: Op,
    pub relation: u32,
    pub scope: Scope,
    /// The before-image holds only the replica identity; its other cells read as NULL.
    pub key_only: bool,
    pub before: Vec<Cell<'a>>,
    pub after: Vec<Cell<'a>>,
}

#[derive(Debug, PartialEq)]
pub enum Message<'a> {
    Begin {
        xid: u32,
        time: Micros,
    },
    Commit(Commit),
    Relation(Description),
    Rows(Rows<'a>),
    Truncate {
        scope: Scope,
        relations: Vec<u32>,
    },
    StreamStart {
        xid: u32,
    },
    StreamStop,
    StreamCommit {
        xid: u32,
        commit: Commit,
    },
    StreamAbort {
        xid: u32,
        scope: Scope,
    },
    /// Origins and type names.
    Other,
}

/// Between a stream's start and stop, messages name their subtransaction.
pub fn message(bytes: &[u8], in_stream: bool) -> Result<Message<'_>> {
    let mut input = Cursor(bytes);
    let tag = input.u8()?;
    let scope = if in_stream && b"RIUDT".contains(&tag) { input.u32()? } else { 0 };
    Ok(match tag {
        b'B' => {
            let (_final_position, time) = (input.u64()?, input.time()?);
            Message::Begin { xid: input.u32()?, time }
        }
        b'C' => Message::Commit(input.commit()?),
        b'I' => Message::Rows(rows(input, Op::Insert, scope)?),
        b'U' => Message::Rows(rows(input, Op::Update, scope)?),
        b'D' => Message::Rows(rows(input, Op::Delete, scope)?),
        b'R' => Message::Relation(description(input)?),
        b'T' => {
            let (count, _options) = (input.u32()?, input.u8()?);
            Message::Truncate { scope, relations: (0..count).map(|_| input.u32()).collect::<Result<_>>()? }
        }
        b'S' => Message::StreamStart { xid: input.u32()? },
        b'E' => Message::StreamStop,
        b'c' => Message::StreamCommit { xid: input.u32()?, commit: input.commit()? },
        b'A' => Message::StreamAbort { xid: input.u32()?, scope: input.u32()? },
        b'O' | b'Y' => Message::Other,
        _ => return Err(malformed()),
    })
}

fn rows(mut input: Cursor<'_>, op: Op, scope: Scope) -> Result<Rows<'_>> {
    let mut rows = Rows { op, relation: input.u32()?, scope, key_only: false, before: Vec::new(), after: Vec::new() };
    while !input.0.is_empty() {
        match input.u8()? {
            b'N' => input.tuple(&mut rows.after)?,
            kind @ (b'K' | b'O') => {
                rows.key_only = kind == b'K';
                input.tuple(&mut rows.before)?;
            }
            _ => return Err(malformed()),
        }
    }
    Ok(rows)
}

fn description(mut input: Cursor<'_>) -> Result<Description> {
    let (oid, schema, name, identity) = (input.u32()?, input.text()?, input.text()?, input.u8()?);
    let columns = (0..input.u16()?).map(|_| {
        let in_identity = input.u8()? & 1 != 0;
        Ok(LoggedColumn { in_identity, name: input.text()?, type_oid: input.u32()?, modifier: input.u32()? as i32 })
    });
    Ok(Description { oid, schema, name, identity_is_full: identity == b'f', columns: columns.collect::<Result<_>>()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    const UPDATE: &[u8] = b"U\0\0\0\x07\0\0\x40\0K\0\x02b\0\0\0\x011nN\0\x02t\0\0\0\x012u";

    #[test]
    fn a_streamed_update_has_its_scope_and_both_images() {
        let (before, after) = (vec![Cell::Value(b"1"), Cell::Null], vec![Cell::Value(b"2"), Cell::Absent]);
        let expected = Rows { op: Op::Update, relation: 16384, scope: 7, key_only: true, before, after };
        assert_eq!(message(UPDATE, true).unwrap(), Message::Rows(expected));
    }

    #[test]
    fn a_message_cut_inside_a_field_is_an_error() {
        let ends_of_images = [9, 19];
        for length in (0..UPDATE.len()).filter(|length| !ends_of_images.contains(length)) {
            assert!(message(&UPDATE[..length], true).is_err(), "{length} bytes");
        }
    }
}
