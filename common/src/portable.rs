//! A column's type in terms that every engine shares, so that no engine needs to know another.
//!
//! A value's *portable form* is its bytes for `Class::Bytes`, and otherwise UTF-8 text: decimal numbers, `0` and `1`
//! for a truth value and for bits, and `2020-01-31 23:59:59.5` for times, with instants in UTC.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Class {
    Bool,
    /// With the number of bits that a signed integer needs to hold it.
    Integer(u8),
    Decimal,
    Float,
    Double,
    Text,
    Bytes,
    Bits,
    Date,
    /// May be negative, or longer than a day.
    Time,
    DateTime,
    Instant,
    Json,
    Uuid,
    /// Only its own engine has such a type. Elsewhere it is text.
    #[default]
    Other,
}

/// How the values that the source sends differ from their portable form.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Encoding {
    /// Only their own engine can read them.
    #[default]
    Private,
    Plain,
    /// Text in this character set.
    Charset(String),
    /// Followed by spaces that mean nothing.
    Padded,
    /// `\x` and hexadecimal digits.
    Hex,
    /// `t` or `f`.
    Letter,
    /// Followed by `+00`.
    Offset,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Portable {
    pub class: Class,
    pub encoding: Encoding,
    pub likeness: Likeness,
}

/// The differences between two texts that a collation passes over.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Likeness {
    pub ignores_case: bool,
    pub ignores_accents: bool,
    /// Spaces at the end.
    pub ignores_padding: bool,
}

impl Likeness {
    /// Whether it passes over all that `other` does.
    pub fn includes(self, other: Self) -> bool {
        self.ignores_case >= other.ignores_case
            && self.ignores_accents >= other.ignores_accents
            && self.ignores_padding >= other.ignores_padding
    }
}

impl Class {
    pub fn is_number(self) -> bool {
        matches!(self, Class::Bool | Class::Integer(_) | Class::Decimal | Class::Float | Class::Double)
    }

    pub fn is_calendar(self) -> bool {
        matches!(self, Class::Date | Class::DateTime | Class::Instant)
    }

    /// Whether a column of class `target` may take such values. Each value must still fit.
    pub fn converts_to(self, target: Class) -> bool {
        match (self, target) {
            _ if self.is_number() && target.is_number() || self.is_calendar() && target.is_calendar() => true,
            (Class::Bytes, _) | (_, Class::Bytes) => self == target,
            (_, Class::Text) | (Class::Text, Class::Json | Class::Uuid | Class::Other) => true,
            (Class::Bool, Class::Bits) | (Class::Bits, Class::Bool) => true,
            _ => self == target,
        }
    }
}
