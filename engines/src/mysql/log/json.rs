//! MySQL's binary JSON, the differences that a partial update logs, and the text that the server prints.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use qrep_common::Result;

use super::cursor::{Cursor, malformed};
use super::values::{put_decimal, put_packed};
use crate::mysql::types::{Type, put_integer};
use crate::portable::number::Number;

/// The server allows 100.
const DEEPEST: usize = 128;
/// Up to this many zeros are written out, in place of an exponent.
const MOST_ZEROS: i64 = 15;

#[derive(Debug)]
pub enum Json {
    /// As printed.
    Scalar(Vec<u8>),
    Array(Vec<Json>),
    /// The shorter key comes first.
    Object(Vec<(Vec<u8>, Json)>),
}

/// A double as the server prints it in a document.
pub fn double_text(double: f64) -> String {
    let number = Number::shortest(double).unwrap_or_default();
    let (digits, point) = (number.digits().len() as i64, number.point());
    if point <= -MOST_ZEROS || point > MOST_ZEROS && digits <= point {
        return format!("{double:e}");
    }
    let sign = if double.is_sign_negative() && double == 0.0 { "-" } else { "" };
    format!("{sign}{}{}", number.plain(), if number.scale() == 0 { ".0" } else { "" })
}

fn put_string(text: &[u8], out: &mut Vec<u8>) {
    let _ = serde_json::to_writer(out, &String::from_utf8_lossy(text));
}

/// After its length, which has seven bits to the byte.
fn string<'a>(input: &mut Cursor<'a>) -> Result<&'a [u8]> {
    let mut length = 0;
    for shift in (0..35).step_by(7) {
        let byte = input.byte()?;
        length |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
    }
    input.take(length)
}

/// A value of one of the server's column types.
fn put_opaque(input: &mut Cursor<'_>, out: &mut Vec<u8>) -> Result<()> {
    let (code, mut value) = (input.byte()?, Cursor(string(input)?));
    let mut text = Vec::new();
    match code {
        246 => {
            let (digits, scale) = (value.byte()?, value.byte()?);
            return put_decimal(&mut value, digits, scale, out);
        }
        10 => put_packed(Type::Date, value.little(8)? as i64, &mut text),
        11 => put_packed(Type::Time(6), value.little(8)? as i64, &mut text),
        7 | 12 => put_packed(Type::DateTime(6), value.little(8)? as i64, &mut text),
        253 => text.extend_from_slice(value.0),
        _ => {
            let encoded = BASE64_STANDARD.encode(value.0);
            let lines: Vec<_> = encoded.as_bytes().chunks(76).collect();
            text = [format!("base64:type{code}:").into_bytes(), lines.join(&b'\n')].concat();
        }
    }
    put_string(&text, out);
    Ok(())
}

fn scalar(code: u8, mut input: Cursor<'_>) -> Result<Json> {
    let mut out = Vec::new();
    match code {
        4 => out.extend_from_slice(
            [&b"null"[..], b"true", b"false"].get(usize::from(input.byte()?)).ok_or_else(malformed)?,
        ),
        5 => put_integer(input.little(2)? as i16, &mut out),
        6 => put_integer(input.little(2)?, &mut out),
        7 => put_integer(input.little(4)? as i32, &mut out),
        8 => put_integer(input.little(4)?, &mut out),
        9 => put_integer(input.little(8)? as i64, &mut out),
        10 => put_integer(input.little(8)?, &mut out),
        11 => out = double_text(f64::from_bits(input.little(8)?)).into_bytes(),
        12 => put_string(string(&mut input)?, &mut out),
        15 => put_opaque(&mut input, &mut out)?,
        _ => return Err(malformed()),
    }
    Ok(Json::Scalar(out))
}

fn value(code: u8, data: &[u8], depth: usize) -> Result<Json> {
    let (is_object, width) = match code {
        _ if depth > DEEPEST => return Err(malformed()),
        0..=3 => (code < 2, if code.is_multiple_of(2) { 2 } else { 4 }),
        _ => return scalar(code, Cursor(data)),
    };
    let at = |offset: u64| data.get(offset as usize..).filter(|_| offset > 0).ok_or_else(malformed);
    let mut entries = Cursor(data);
    let (count, _) = (entries.little(width)?, entries.take(width)?);
    let keys = (0..if is_object { count } else { 0 }).map(|_| {
        let (key, length) = (at(entries.little(width)?)?, entries.little(2)?);
        Ok(Cursor(key).take(length as usize)?.to_vec())
    });
    let keys: Vec<_> = keys.collect::<Result<_>>()?;
    let values = (0..count).map(|_| match (entries.byte()?, entries.take(width)?) {
        (code @ 4..=6, inline) | (code @ 7..=8, inline @ [_, _, _, _]) => scalar(code, Cursor(inline)),
        (code, offset) => value(code, at(Cursor(offset).little(width)?)?, depth + 1),
    });
    let values: Vec<_> = values.collect::<Result<_>>()?;
    Ok(if is_object { Json::Object(keys.into_iter().zip(values).collect()) } else { Json::Array(values) })
}

enum Leg {
    Key(Vec<u8>),
    Index(usize),
    /// So many before the last.
    FromEnd(usize),
}

/// The legs of a path such as `$.a."b c"[2][last-1]`.
fn legs(path: &[u8]) -> Option<Vec<Leg>> {
    let (mut rest, mut legs) = (str::from_utf8(path).ok()?.strip_prefix('$')?, Vec::new());
    while !rest.is_empty() {
        let (leg, after) = match rest.strip_prefix('.') {
            Some(quoted) if quoted.starts_with('"') => {
                let mut strings = serde_json::Deserializer::from_str(quoted).into_iter::<String>();
                (Leg::Key(strings.next()?.ok()?.into_bytes()), &quoted[strings.byte_offset()..])
            }
            Some(bare) => {
                let (key, after) = bare.split_at(bare.find(['.', '[']).unwrap_or(bare.len()));
                (Leg::Key(key.into()), after)
            }
            None => match rest.strip_prefix('[')?.split_once(']')? {
                ("last", after) => (Leg::FromEnd(0), after),
                (index, after) => match index.strip_prefix("last-") {
                    Some(back) => (Leg::FromEnd(back.parse().ok()?), after),
                    None => (Leg::Index(index.parse().ok()?), after),
                },
            },
        };
        legs.push(leg);
        rest = after;
    }
    Some(legs)
}

impl Json {
    pub fn parse(binary: &[u8]) -> Result<Self> {
        match binary.split_first() {
            Some((&code, data)) => value(code, data, 0),
            // What a column without a default holds after INSERT IGNORE.
            None => Ok(Json::Scalar(b"null".into())),
        }
    }

    pub fn put(&self, out: &mut Vec<u8>) {
        let comma = |at: usize, out: &mut Vec<u8>| drop(out.write_all(if at > 0 { b", " } else { b"" }));
        match self {
            Json::Scalar(text) => out.extend_from_slice(text),
            Json::Array(items) => {
                out.push(b'[');
                for (at, item) in items.iter().enumerate() {
                    comma(at, out);
                    item.put(out);
                }
                out.push(b']');
            }
            Json::Object(members) => {
                out.push(b'{');
                for (at, (key, member)) in members.iter().enumerate() {
                    comma(at, out);
                    put_string(key, out);
                    out.extend_from_slice(b": ");
                    member.put(out);
                }
                out.push(b'}');
            }
        }
    }

    /// Where the leg leads among this value's members, or else where a new one would go.
    fn find(&self, leg: &Leg) -> Option<Result<usize, usize>> {
        Some(match (self, leg) {
            (Json::Object(members), Leg::Key(key)) => {
                members.binary_search_by_key(&(key.len(), key), |(own, _)| (own.len(), own))
            }
            (Json::Array(items), Leg::Index(at)) => {
                if *at < items.len() {
                    Ok(*at)
                } else {
                    Err(items.len())
                }
            }
            (Json::Array(items), Leg::FromEnd(back)) => items.len().checked_sub(back.saturating_add(1)).ok_or(0),
            _ => return None,
        })
    }

    fn follow(&mut self, legs: &[Leg]) -> Option<&mut Json> {
        legs.iter().try_fold(self, |found, leg| match (found.find(leg), found) {
            (Some(Ok(at)), Json::Object(members)) => Some(&mut members[at].1),
            (Some(Ok(at)), Json::Array(items)) => Some(&mut items[at]),
            // Any other value stands for an array that holds only itself.
            (None, other) if matches!(leg, Leg::Index(0) | Leg::FromEnd(0)) => Some(other),
            _ => None,
        })
    }

    /// Operation 0 replaces, 1 inserts and 2 removes.
    fn change(&mut self, operation: u8, legs: &[Leg], new: Option<Json>) -> Option<()> {
        if operation == 0 {
            *self.follow(legs)? = new?;
            return Some(());
        }
        let (last, above) = legs.split_last()?;
        let parent = self.follow(above)?;
        match (parent.find(last)?, parent, last, new) {
            (Ok(at), Json::Object(members), _, None) => drop(members.remove(at)),
            (Ok(at), Json::Array(items), _, None) => drop(items.remove(at)),
            (Err(at), Json::Object(members), Leg::Key(key), Some(new)) => members.insert(at, (key.clone(), new)),
            (Ok(at) | Err(at), Json::Array(items), _, Some(new)) => items.insert(at, new),
            _ => return None,
        }
        Some(())
    }

    pub fn apply(&mut self, differences: &[u8]) -> Result<()> {
        let mut rest = Cursor(differences);
        while !rest.is_empty() {
            let (operation, path) = (rest.byte()?, rest.packed_string()?);
            let new = if operation == 2 { None } else { Some(Json::parse(rest.packed_string()?)?) };
            legs(path).and_then(|legs| self.change(operation, &legs, new)).ok_or_else(malformed)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_print_as_the_server_prints_them() {
        for text in
            ["3.0", "-0.0", "100000000000000.0", "1e15", "0.000000000000001", "1e-16", "1234567890123456.8", "-1.5e300"]
        {
            assert_eq!(double_text(text.parse().unwrap()), text);
        }
    }
}
