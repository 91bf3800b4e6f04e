//! Column types, as far as the catalog and the log both tell them, and the text of their values.

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr};

use qrep_common::portable::{Class, Encoding, Portable};
use qrep_common::shape::{Column, ColumnType};

use super::catalog::Collation;
use super::connection::Parameter;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Integer {
        bytes: u8,
        is_unsigned: bool,
    },
    Year,
    Decimal {
        digits: u8,
        scale: u8,
    },
    Float,
    /// With its digits after the point, if it is declared with those.
    Double(Option<u8>),
    Bit(u8),
    Date,
    /// Each with its digits after the point of the seconds.
    Time(u8),
    DateTime(u8),
    Timestamp(u8),
    /// `CHAR` or `BINARY`, with its length in bytes.
    Fixed(u32),
    /// Any other string.
    Varying,
    Enum,
    Set,
    Json,
    Geometry,
    /// MariaDB logs these three as `BINARY`.
    Uuid,
    Inet4,
    Inet6,
}

impl Type {
    pub fn class(self, collation: Option<&Collation>) -> Class {
        match self {
            Type::Integer { bytes, is_unsigned } => Class::Integer(8 * bytes + u8::from(is_unsigned)),
            Type::Year => Class::Integer(16),
            Type::Decimal { .. } => Class::Decimal,
            Type::Float => Class::Float,
            Type::Double(_) => Class::Double,
            Type::Bit(_) => Class::Bits,
            Type::Date => Class::Date,
            Type::Time(_) => Class::Time,
            Type::DateTime(_) => Class::DateTime,
            Type::Timestamp(_) => Class::Instant,
            Type::Fixed(_) | Type::Varying if collation.is_none() => Class::Bytes,
            Type::Fixed(_) | Type::Varying | Type::Enum | Type::Set => Class::Text,
            Type::Json => Class::Json,
            Type::Geometry => Class::Bytes,
            Type::Uuid => Class::Uuid,
            Type::Inet4 | Type::Inet6 => Class::Other,
        }
    }

    /// Without lengths, so that a load and the log always agree. `collation` is `None` for a binary string.
    pub fn column(self, name: &str, collation: Option<&Collation>) -> Column {
        let class = self.class(collation);
        let collation = collation.filter(|_| class == Class::Text);
        let encoding = match collation.map(|collation| &collation.charset) {
            Some(charset) if !charset.starts_with("utf8") => Encoding::Charset(charset.clone()),
            _ => Encoding::Plain,
        };
        let likeness = collation.map(Collation::likeness).unwrap_or_default();
        let kind = ColumnType {
            name: if self == Type::Enum { ENUM } else { super::definition::type_for(class) }.into(),
            modifier: -1,
            structure: collation.map(|collation| collation.name.clone()).unwrap_or_default(),
            as_text: true,
            portable: Portable { class, encoding, likeness },
        };
        Column { name: name.into(), kind }
    }

    /// The expression that gives a column's value in a form that `put_selected` takes.
    pub fn selected(self, column: &str) -> String {
        match self {
            Type::Year => format!("cast({column} as signed)"),
            // The sum drops the zeros of ZEROFILL.
            Type::Decimal { .. } => format!("cast({column} + 0 as binary)"),
            Type::Bit(bits) => format!("lpad(bin({column} + 0), {bits}, '0')"),
            Type::Date | Type::Time(_) | Type::DateTime(_) | Type::Timestamp(_) => format!("cast({column} as binary)"),
            Type::Uuid | Type::Inet4 | Type::Inet6 => format!("unhex(hex({column}))"),
            _ => column.into(),
        }
    }

    /// Writes a value from a prepared statement's result as the log's reader would. False if it is NULL.
    pub fn put_selected(self, value: &Parameter, out: &mut Vec<u8>) -> bool {
        match value {
            Parameter::Int(number) => put_integer(*number, out),
            Parameter::UInt(number) => put_integer(*number, out),
            Parameter::Float(number) => put_float(*number, out),
            Parameter::Double(number) => self.put_double(*number, out),
            Parameter::Bytes(bytes) => self.put_bytes(bytes, out),
            _ => return false,
        }
        true
    }

    /// A column with a scale holds 1.14 as the double next to the nearest one, and prints it as 1.14 all the same.
    pub fn put_double(self, number: f64, out: &mut Vec<u8>) {
        match self {
            Type::Double(Some(scale)) => {
                put_float(format!("{number:.0$}", scale.into()).parse().unwrap_or(number), out)
            }
            _ => put_float(number, out),
        }
    }

    /// `bytes` may lack the zeros at their end.
    pub fn put_bytes(self, bytes: &[u8], out: &mut Vec<u8>) {
        let padded = || std::array::from_fn::<u8, 16, _>(|at| bytes.get(at).copied().unwrap_or_default());
        let _ = match self {
            Type::Uuid => {
                let digits = hex::encode(padded());
                write!(out, "{}", [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &digits[part]).join("-"))
            }
            Type::Inet4 => write!(out, "{}", Ipv4Addr::from((u128::from_be_bytes(padded()) >> 96) as u32)),
            Type::Inet6 => write!(out, "{}", Ipv6Addr::from(padded())),
            _ => out.write_all(bytes),
        };
    }
}

/// The name of the one type whose empty string may stand for a value that is none of its labels.
pub const ENUM: &str = "enum";
/// What stands for that value where the empty string is a label.
pub const NO_LABEL: &str = "\0";

pub fn put_integer(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// The shortest text that reads back as the same number.
pub fn put_float(number: impl std::fmt::Debug, out: &mut Vec<u8>) {
    let _ = write!(out, "{number:?}");
    if out.ends_with(b".0") {
        out.truncate(out.len() - 2);
    }
}
