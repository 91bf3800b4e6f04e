//! The envelope: version, CRC-32 of the rest, then sections, each compressed where that pays.

use std::cell::RefCell;

use bytes::{BufMut, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;
use zstd::bulk::{Compressor, Decompressor};

use crate::{Error, Kind, Result};

pub const VERSION: u8 = 1;

const MAX_SECTION_BYTES: usize = 64 << 20;
const COMPRESS_FROM_BYTES: usize = 1024;
/// Level 1 keeps the entropy coding, without which hexadecimal and digits do not shrink.
const LEVEL: i32 = 1;

thread_local! {
    static COMPRESSOR: RefCell<Option<Compressor<'static>>> = RefCell::new(Compressor::new(LEVEL).ok());
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

pub(super) fn damaged(why: impl std::fmt::Display) -> Error {
    Kind::Damaged.because(format_args!("the data is damaged or was not written by qrep ({why})"))
}

fn config() -> impl bincode::config::Config {
    bincode::config::standard().with_limit::<MAX_SECTION_BYTES>()
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    bincode::serde::encode_to_vec(value, config()).expect("wire types hold nothing that bincode rejects")
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    match bincode::serde::decode_from_slice(bytes, config()).map_err(damaged)? {
        (value, used) if used == bytes.len() => Ok(value),
        _ => Err(damaged("bytes are left over")),
    }
}

pub(super) fn seal(sections: &[&[u8]]) -> Bytes {
    let mut out = vec![VERSION, 0, 0, 0, 0];
    for &section in sections {
        let packed = (section.len() >= COMPRESS_FROM_BYTES)
            .then(|| COMPRESSOR.with_borrow_mut(|zstd| zstd.as_mut()?.compress(section).ok()))
            .flatten();
        let stored = packed.as_deref().filter(|packed| packed.len() < section.len()).unwrap_or(section);
        out.put_u32(section.len() as u32);
        out.put_u32(stored.len() as u32);
        out.put_slice(stored);
    }
    let checksum = crc32fast::hash(&out[5..]);
    out[1..5].copy_from_slice(&checksum.to_be_bytes());
    out.into()
}

/// Compressed exactly when it is shorter than its `length`.
#[derive(Debug, Clone)]
pub(super) struct Section {
    pub length: usize,
    stored: Bytes,
}

impl Section {
    pub fn unpack(&self) -> Result<Bytes> {
        if self.stored.len() == self.length {
            return Ok(self.stored.clone());
        }
        let bytes = DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress(&self.stored, self.length)).map_err(damaged)?;
        if bytes.len() == self.length { Ok(bytes.into()) } else { Err(damaged("a section has the wrong length")) }
    }
}

pub(super) fn open<const SECTIONS: usize>(frame: &Bytes) -> Result<[Section; SECTIONS]> {
    let cut_short = || damaged("it is cut short");
    let ([version, checksum @ ..], mut rest) = frame.split_first_chunk::<5>().ok_or_else(cut_short)?;
    if u32::from_be_bytes(*checksum) != crc32fast::hash(rest) {
        return Err(damaged("its checksum is wrong"));
    }
    if *version != VERSION {
        let why = format!("the data has format version {version}, and this program reads {VERSION}. Upgrade it");
        return Err(Kind::Damaged.because(why));
    }
    let mut sections = Vec::with_capacity(SECTIONS);
    while let Some((length, tail)) = rest.split_first_chunk() {
        let length = u32::from_be_bytes(*length) as usize;
        let (stored, tail) = tail.split_first_chunk().ok_or_else(cut_short)?;
        let (stored, tail) = tail.split_at_checked(u32::from_be_bytes(*stored) as usize).ok_or_else(cut_short)?;
        if length > MAX_SECTION_BYTES || sections.len() == SECTIONS {
            return Err(damaged("it is too large"));
        }
        sections.push(Section { length, stored: frame.slice_ref(stored) });
        rest = tail;
    }
    sections.try_into().map_err(|_| cut_short())
}
