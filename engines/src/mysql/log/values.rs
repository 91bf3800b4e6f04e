//! Turns a value in a row event into the text that a query would give.

use qrep_common::Result;

use super::cursor::{Cursor, inflate, malformed};
use super::json;
use super::table_map::Logged;
use crate::mysql::types::{NO_LABEL, Type, put_float, put_integer};
use crate::portable::charset;

/// How many bytes hold so many decimal digits.
const DIGIT_BYTES: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

/// With zeros in front, up to `width` digits.
fn put_padded(number: u64, width: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number);
    out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits.as_bytes());
}

/// Groups of nine digits, with the odd ones at the outer ends. A negative number has every bit flipped.
pub fn put_decimal(input: &mut Cursor<'_>, digits: u8, scale: u8, out: &mut Vec<u8>) -> Result<()> {
    let (whole, scale) = (usize::from(digits.saturating_sub(scale)), usize::from(scale));
    let is_negative = input.0.first().ok_or_else(malformed)? & 0x80 == 0;
    out.extend(is_negative.then_some(b'-'));
    let (start, mut sign_bit) = (out.len(), 0x80);
    let mut put_group = |width: usize, out: &mut Vec<u8>| {
        let flipped = |&byte: &u8| u64::from(byte ^ std::mem::take(&mut sign_bit) ^ if is_negative { 0xff } else { 0 });
        let group = input.take(DIGIT_BYTES[width])?.iter().map(flipped).fold(0, |number, byte| number << 8 | byte);
        if width > 0 {
            put_padded(group, width, out);
        }
        Ok::<_, qrep_common::Error>(())
    };
    [whole % 9].into_iter().chain(std::iter::repeat_n(9, whole / 9)).try_for_each(|width| put_group(width, out))?;
    let zeros = out[start..].iter().take_while(|digit| **digit == b'0').count();
    out.drain(start..start + zeros);
    out.extend((out.len() == start).then_some(b'0'));
    out.extend((scale > 0).then_some(b'.'));
    std::iter::repeat_n(9, scale / 9).chain([scale % 9]).try_for_each(|width| put_group(width, out))
}

fn put_date([year, month, day]: [u64; 3], out: &mut Vec<u8>) {
    put_padded(year, 4, out);
    for part in [month, day] {
        out.push(b'-');
        put_padded(part, 2, out);
    }
}

fn put_clock([hours, minutes, seconds, micros]: [u64; 4], scale: u8, out: &mut Vec<u8>) {
    put_padded(hours, 2, out);
    for part in [minutes, seconds] {
        out.push(b':');
        put_padded(part, 2, out);
    }
    if scale > 0 {
        out.push(b'.');
        put_padded(micros / 10u64.pow(6 - u32::from(scale)), scale.into(), out);
    }
}

/// A time as the server holds it in memory: fields of bits, of which the last 24 are microseconds.
pub fn put_packed(kind: Type, packed: i64, out: &mut Vec<u8>) {
    out.extend((packed < 0).then_some(b'-'));
    let (fields, micros) = (packed.unsigned_abs() >> 24, packed.unsigned_abs() & 0xff_ffff);
    let clock = |hours| [hours, fields >> 6 & 63, fields & 63, micros];
    let date = [(fields >> 22) / 13, (fields >> 22) % 13, fields >> 17 & 31];
    match kind {
        Type::Time(scale) => put_clock(clock(fields >> 12), scale, out),
        Type::DateTime(scale) => {
            put_date(date, out);
            out.push(b' ');
            put_clock(clock(fields >> 12 & 31), scale, out);
        }
        _ => put_date(date, out),
    }
}

/// The whole part of `bytes` bytes and the fraction after it are one number, offset by half its range.
fn packed(input: &mut Cursor<'_>, bytes: usize, scale: u8) -> Result<i64> {
    let fraction_bytes = usize::from(scale.div_ceil(2));
    let number = input.big(bytes + fraction_bytes)?.wrapping_sub(1 << (8 * (bytes + fraction_bytes) - 1)) as i64;
    let (whole, fraction) =
        (number.unsigned_abs() >> (8 * fraction_bytes), number.unsigned_abs() % (1 << (8 * fraction_bytes)));
    Ok(number.signum().wrapping_mul(((whole << 24) | (fraction * 100u64.pow(3 - fraction_bytes as u32))) as i64))
}

/// In the Gregorian calendar, whose years here begin in March so that a leap day ends them.
fn civil_date(days_since_1970: u64) -> [u64; 3] {
    let (era, day_of_era) = ((days_since_1970 + 719_468) / 146_097, (days_since_1970 + 719_468) % 146_097);
    let year = (day_of_era - day_of_era / 1460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
    let day_of_year = day_of_era - (365 * year + year / 4 - year / 100);
    let month = (5 * day_of_year + 2) / 153;
    [400 * era + year + u64::from(month >= 10), (month + 2) % 12 + 1, day_of_year - (153 * month + 2) / 5 + 1]
}

fn put_timestamp(input: &mut Cursor<'_>, scale: u8, out: &mut Vec<u8>) -> Result<()> {
    let fraction_bytes = scale.div_ceil(2);
    let (seconds, micros) =
        (input.big(4)?, input.big(fraction_bytes.into())? * 100u64.pow(3 - u32::from(fraction_bytes)));
    put_date(if (seconds, micros) == (0, 0) { [0; 3] } else { civil_date(seconds / 86_400) }, out);
    out.push(b' ');
    put_clock([seconds / 3600 % 24, seconds / 60 % 60, seconds % 60, micros], scale, out);
    Ok(())
}

/// A comma in the character set of a set's labels.
fn comma(column: &Logged) -> impl Iterator<Item = u8> {
    let space = charset::space(column.collation.as_ref().map_or("", |collation| &collation.charset));
    space.iter().map(|&byte| if byte == b' ' { b',' } else { byte })
}

pub fn put(column: &Logged, input: &mut Cursor<'_>, out: &mut Vec<u8>) -> Result<()> {
    let (kind, width) = (column.kind.ok_or_else(malformed)?, usize::from(column.width));
    match kind {
        Type::Integer { bytes, is_unsigned: true } => put_integer(input.little(bytes.into())?, out),
        Type::Integer { bytes, is_unsigned: false } => {
            let unused = 64 - 8 * bytes;
            put_integer((input.little(bytes.into())? << unused) as i64 >> unused, out);
        }
        Type::Year => put_integer(Some(input.little(1)?).filter(|year| *year > 0).map_or(0, |year| 1900 + year), out),
        Type::Decimal { digits, scale } => put_decimal(input, digits, scale, out)?,
        Type::Float => put_float(f32::from_bits(input.little(4)? as u32), out),
        Type::Double(_) => kind.put_double(f64::from_bits(input.little(8)?), out),
        Type::Bit(bits) => {
            let number = input.big(bits.div_ceil(8).into())?;
            out.extend((0..bits).rev().map(|at| b'0' + (number >> at & 1) as u8));
        }
        Type::Date => {
            let fields = input.little(3)?;
            put_date([fields >> 9, fields >> 5 & 15, fields & 31], out);
        }
        Type::Time(scale) => put_packed(kind, packed(input, 3, scale)?, out),
        Type::DateTime(scale) => put_packed(kind, packed(input, 5, scale)?, out),
        Type::Timestamp(scale) => put_timestamp(input, scale, out)?,
        // The log leaves out the padding, which counts in a binary string.
        Type::Fixed(bytes) if column.collation.is_none() => {
            let end = out.len() + bytes as usize;
            out.extend_from_slice(input.string(width)?);
            out.resize(end, 0);
        }
        Type::Varying if column.is_compressed => match input.string(width)? {
            [] => {}
            [0, plain @ ..] => out.extend_from_slice(plain),
            compressed => inflate(compressed, out)?,
        },
        Type::Fixed(_) | Type::Varying | Type::Geometry => out.extend_from_slice(input.string(width)?),
        Type::Uuid | Type::Inet4 | Type::Inet6 => kind.put_bytes(input.string(width)?, out),
        Type::Enum => {
            // Number 0 is the empty string that stands for a value that was none of the labels.
            match (input.little(width)? as usize).checked_sub(1) {
                Some(at) => out.extend_from_slice(column.labels.get(at).ok_or_else(malformed)?),
                None if column.labels.iter().any(Vec::is_empty) => out.extend_from_slice(NO_LABEL.as_bytes()),
                None => {}
            }
        }
        Type::Set => {
            let (members, start) = (input.little(width)?, out.len());
            for (_, label) in column.labels.iter().enumerate().take(64).filter(|(at, _)| members >> at & 1 == 1) {
                if out.len() > start {
                    out.extend(comma(column));
                }
                out.extend_from_slice(label);
            }
        }
        Type::Json => json::Json::parse(input.string(width)?)?.put(out),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(kind: Type, bytes: &[u8]) -> Result<String> {
        let column = Logged {
            name: String::new(),
            kind: Some(kind),
            width: 1,
            is_compressed: false,
            collation: None,
            labels: vec![],
        };
        let mut out = Vec::new();
        put(&column, &mut Cursor(bytes), &mut out).map(|()| String::from_utf8_lossy(&out).into_owned())
    }

    #[test]
    fn values_read_as_the_server_prints_them() {
        for (kind, bytes, expected) in [
            (Type::Integer { bytes: 3, is_unsigned: false }, &[0, 0, 0x80][..], "-8388608"),
            (Type::Decimal { digits: 14, scale: 4 }, &[0x7e, 0xf2, 0x04, 0xc7, 0x2d, 0xfb, 0x2d], "-1234567890.1234"),
            (Type::Decimal { digits: 2, scale: 2 }, &[0x85], "0.05"),
            (Type::Time(2), &[0x7f, 0xff, 0xff, 0xf9], "-00:00:00.07"),
            (Type::Timestamp(0), &951_782_400u32.to_be_bytes(), "2000-02-29 00:00:00"),
            (Type::Timestamp(0), &[0; 4], "0000-00-00 00:00:00"),
            (Type::Year, &[0], "0"),
        ] {
            assert_eq!(text(kind, bytes).unwrap(), expected);
        }
    }

    #[test]
    fn no_bytes_make_the_reader_panic() {
        let mut dice = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let bytes: Vec<u8> =
                (0..dice.usize(..40)).map(|_| if dice.bool() { dice.u8(..) } else { dice.u8(..16) }).collect();
            let (scale, digits) = (dice.u8(..=6), dice.u8(..));
            let kinds =
                [Type::Json, Type::Set, Type::Decimal { digits, scale }, Type::Time(scale), Type::DateTime(scale)];
            for kind in kinds.into_iter().chain([Type::Timestamp(scale)]) {
                assert!(text(kind, &bytes).is_err() || !bytes.is_empty());
            }
        }
    }
}
