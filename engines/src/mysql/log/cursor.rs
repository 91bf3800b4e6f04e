//! Reads the fields of an event. Running past its end is an error, never a panic.

use std::io::Read;

use qrep_common::{Error, Kind, Result};

pub fn malformed() -> Error {
    Kind::Damaged.because("the binary log holds an event that cannot be read")
}

#[derive(Debug, Clone, Copy)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(malformed)
    }

    pub fn byte(&mut self) -> Result<u8> {
        self.0.split_off_first().copied().ok_or_else(malformed)
    }

    pub fn little(&mut self, length: usize) -> Result<u64> {
        Ok(self.take(length)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    pub fn big(&mut self, length: usize) -> Result<u64> {
        Ok(self.take(length)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// A number of one, three, four or nine bytes.
    pub fn packed(&mut self) -> Result<usize> {
        Ok(match self.byte()? {
            252 => self.little(2)?,
            253 => self.little(3)?,
            254 => self.little(8)?,
            small => small.into(),
        } as usize)
    }

    pub fn packed_string(&mut self) -> Result<&'a [u8]> {
        let length = self.packed()?;
        self.take(length)
    }

    /// A string after its length, which has `width` bytes.
    pub fn string(&mut self, width: usize) -> Result<&'a [u8]> {
        let length = self.little(width)?;
        self.take(length as usize)
    }

    pub fn bits(&mut self, count: usize) -> Result<Bits<'a>> {
        self.take(count.div_ceil(8)).map(Bits)
    }
}

/// The lowest bit of each byte comes first.
#[derive(Debug, Clone, Copy, Default)]
pub struct Bits<'a>(&'a [u8]);

impl Bits<'_> {
    pub fn get(self, at: usize) -> bool {
        self.0.get(at / 8).is_some_and(|byte| byte >> (at % 8) & 1 == 1)
    }
}

/// MariaDB's compressed events and columns: a byte of flags, the length, and the stream of zlib.
pub fn inflate(compressed: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let mut rest = Cursor(compressed);
    let flags = rest.byte()?;
    let length = rest.big(usize::from(flags & 7))?;
    let written = match flags & 8 {
        0 => flate2::read::ZlibDecoder::new(rest.0).take(length).read_to_end(out),
        _ => flate2::read::DeflateDecoder::new(rest.0).take(length).read_to_end(out),
    };
    written.ok().filter(|written| *written as u64 == length).map(drop).ok_or_else(malformed)
}
