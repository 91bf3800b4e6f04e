//! How a source column's values become a target column's.
//!
//! Invariant: a value arrives exactly or not at all. Even in strict mode the server rounds numbers and times, pads
//! and trims strings and guesses labels, so each value is checked here. What it does refuse is left to it.

use qrep_common::portable::{Class, Encoding};
use qrep_common::row::Cell;
use qrep_common::shape::ColumnType;
use qrep_common::{Error, Kind, Result};

use super::json_numbers;
use super::statement::Statement;
use crate::mysql::catalog::{Attribute, Collation};
use crate::mysql::connection::Parameter;
use crate::mysql::quoting::identifier;
use crate::mysql::types::{self, Type};
use crate::portable::number::Number;
use crate::portable::{self, charset};
use crate::target::Equality;

pub struct Binding {
    /// Quoted.
    pub name: String,
    pub target: Attribute,
    source: ColumnType,
    kind: Type,
    /// The placeholder of a value that is to be stored, and of one that is to be compared.
    stored: String,
    compared: String,
}

/// The number that a value stands for, as text.
fn exact_number(source: Class, text: &str) -> Option<Number> {
    match source {
        // Its shortest text is not its value, but is the only one that anybody meant.
        Class::Float => Number::shortest(text.parse::<f32>().ok()?),
        _ => Number::parse(text),
    }
}

/// `clock` is `HH:MM:SS` with any fraction.
fn has_scale(clock: &str, scale: u8) -> bool {
    let fraction = clock.split_once('.').map_or("", |(_, fraction)| fraction.trim_end_matches('0'));
    fraction.len() <= scale.into() && clock.bytes().all(|byte| byte.is_ascii_digit() || b"-:.".contains(&byte))
}

/// The date and the clock of a time whose year has four digits.
fn split_time(text: &str) -> Option<(&str, &str)> {
    let (date, clock) = text.split_once(' ').unwrap_or((text, ""));
    (date.len() == 10 && date.as_bytes()[4] == b'-' && !clock.ends_with("BC")).then_some((date, clock))
}

impl Binding {
    pub fn new(source: ColumnType, target: &Attribute) -> Self {
        let kind = target.typed();
        let charset = if let Encoding::Charset(name) = &source.portable.encoding { name } else { "utf8mb4" };
        let as_sent = format!("convert(? using {})", identifier(charset));
        let (stored, compared) = match (kind, &target.collation) {
            (Type::Fixed(_) | Type::Varying, Some(Collation { name, charset: own })) => {
                let compared = format!("convert({as_sent} using {own}) collate {name}");
                (if own == charset { "?".into() } else { as_sent }, compared)
            }
            (Type::Json, _) => (format!("cast({as_sent} as json)"), format!("cast({as_sent} as json)")),
            (Type::Uuid | Type::Inet4 | Type::Inet6, _) => (as_sent.clone(), as_sent),
            (Type::Decimal { digits, scale }, _) => ("?".into(), format!("cast(? as decimal({digits}, {scale}))")),
            _ => ("?".into(), "?".into()),
        };
        Self { name: identifier(&target.name), target: target.clone(), source, kind, stored, compared }
    }

    pub fn class(&self) -> Class {
        self.kind.class(self.target.collation.as_ref())
    }

    fn is_text(&self) -> bool {
        matches!(self.kind, Type::Fixed(_) | Type::Varying) && self.target.collation.is_some()
    }

    /// Its labels are in the source's character set, which only the server can read.
    pub fn has_own_labels(&self) -> bool {
        let is_own = |name: &String| self.target.collation.as_ref().is_some_and(|own| own.charset == *name);
        let is_unknown = matches!(&self.source.portable.encoding, Encoding::Charset(name) if is_own(name) && !charset::is_known(name));
        is_unknown && matches!(self.kind, Type::Enum | Type::Set)
    }

    fn compares_bytes(&self) -> bool {
        !self.is_text() || self.target.collation.as_ref().is_some_and(|collation| collation.name.ends_with("_bin"))
    }

    /// The target may hold two texts equal that differ at the source.
    pub fn has_other_collation(&self) -> bool {
        self.is_text() && self.target.collation.as_ref().is_some_and(|own| own.name != self.source.structure)
    }

    pub fn equality(&self) -> Option<Equality> {
        // Some languages hold two letters of ASCII equal.
        let tells_letters_apart =
            |collation: &Collation| collation.is_neutral() || collation.name.contains("_swedish_");
        let is_known = self.compares_bytes() || self.target.collation.as_ref().is_some_and(tells_letters_apart);
        portable::equality(&self.source.portable, self.class(), self.compares_bytes()).filter(|_| is_known)
    }

    fn cannot_hold(&self) -> Error {
        let Attribute { name, declared_type, .. } = &self.target;
        Kind::Refused.because(format_args!("column {name} is {declared_type}, and cannot hold the value exactly"))
    }

    fn integer(&self, text: &str) -> Option<i128> {
        let whole = |number: &Number| number.scale() == 0 && number.whole_digits() <= 20;
        text.parse().ok().or_else(|| exact_number(self.source.portable.class, text).filter(whole)?.plain().parse().ok())
    }

    fn float(&self, text: &str) -> Option<f64> {
        let source = self.source.portable.class;
        let wide: f64 = if source == Class::Float { text.parse::<f32>().ok()?.into() } else { text.parse().ok()? };
        let value = if self.kind == Type::Float { f64::from(wide as f32) } else { wide };
        let shortest =
            || if self.kind == Type::Float { Number::shortest(value as f32) } else { Number::shortest(value) };
        let is_exact = match source {
            Class::Float | Class::Double => value == wide,
            _ => shortest() == Number::parse(text),
        };
        let keeps_scale =
            self.target.scale.is_none_or(|scale| shortest().is_some_and(|number| number.scale() <= scale));
        (value.is_finite() && is_exact && keeps_scale).then_some(value)
    }

    /// The number of an enum's label, or the bits of a set's. The server would match them loosely, or take one
    /// that looks like a number for that number.
    fn labels(&self, text: &str, sql: &mut Statement) -> Option<Parameter> {
        let labels = &self.target.labels;
        let place = |label: &str| labels.iter().position(|own| own == label).map(|at| at as u64);
        let number = match self.kind {
            Type::Enum => place(text).map(|at| at + 1),
            _ if text.is_empty() => Some(0),
            _ => text.split(',').try_fold(0, |members, label| Some(members | 1 << place(label)?)),
        };
        if number.is_none() && matches!(text, "" | types::NO_LABEL) && self.source.name == types::ENUM {
            sql.invalid_labels += 1;
            return Some(Parameter::UInt(0));
        }
        let garbled: String = text.chars().map(|c| if c > '\u{ffff}' { '?' } else { c }).collect();
        let is_garbled =
            || garbled != text && garbled.split(',').chain([&*garbled]).any(|label| place(label).is_some());
        sql.is_singular |= number.is_none();
        number.map(Parameter::UInt).or_else(|| is_garbled().then(|| text.into()))
    }

    fn parameter(&self, value: &[u8], sql: &mut Statement) -> Option<Parameter> {
        let encoding = &self.source.portable.encoding;
        if let Encoding::Charset(name) = encoding {
            if self.is_text() {
                return (!matches!(self.kind, Type::Fixed(_)) || !value.ends_with(charset::space(name)))
                    .then(|| value.into());
            } else if self.has_own_labels() && !value.is_ascii() {
                sql.is_singular = true;
                return Some(value.into());
            }
        }
        let bytes = portable::form(encoding, value)?;
        let text = || str::from_utf8(&bytes).ok();
        let is_exact = match self.kind {
            Type::Integer { bytes, is_unsigned } => {
                let (number, bits) = (self.integer(text()?)?, 8 * u32::from(bytes));
                let is_signed = !is_unsigned && (-1 << (bits - 1)..1 << (bits - 1)).contains(&number);
                let fits = is_signed || is_unsigned && (0..1 << bits).contains(&number);
                return fits.then_some(if is_unsigned {
                    Parameter::UInt(number as u64)
                } else {
                    Parameter::Int(number as i64)
                });
            }
            Type::Year => {
                return self
                    .integer(text()?)
                    .filter(|year| matches!(year, 0 | 1901..=2155))
                    .map(|year| Parameter::Int(year as i64));
            }
            Type::Decimal { digits, scale } => {
                let number = exact_number(self.source.portable.class, text()?)?;
                let fits =
                    number.scale() <= scale.into() && number.whole_digits() <= digits.saturating_sub(scale).into();
                return fits.then(|| number.plain().into());
            }
            Type::Float | Type::Double(_) => return self.float(text()?).map(Parameter::Double),
            Type::Bit(bits) => {
                return u64::from_str_radix(text()?, 2)
                    .ok()
                    .filter(|_| bytes.len() <= bits.into())
                    .map(Parameter::UInt);
            }
            Type::Enum | Type::Set => return self.labels(text()?, sql),
            Type::Date => {
                let (date, clock) = split_time(text()?)?;
                return clock.bytes().all(|byte| b"0:.".contains(&byte)).then(|| date.into());
            }
            Type::Time(scale) => has_scale(text()?, scale),
            Type::DateTime(scale) | Type::Timestamp(scale) => has_scale(split_time(text()?)?.1, scale),
            Type::Fixed(length) if !self.is_text() => bytes.len() == length as usize,
            Type::Fixed(_) => !bytes.ends_with(b" "),
            Type::Varying | Type::Geometry => true,
            Type::Json | Type::Uuid | Type::Inet4 | Type::Inet6 => {
                return Some(if matches!(encoding, Encoding::Charset(_)) {
                    value.into()
                } else {
                    bytes.into_owned().into()
                });
            }
        };
        is_exact.then(|| bytes.into_owned().into())
    }

    fn bind(&self, sql: &mut Statement, placeholder: &str, cell: Cell<'_>) -> Result<()> {
        let Some(value) = cell.value() else {
            sql.bind(placeholder, Parameter::NULL);
            return Ok(());
        };
        let parameter = self.parameter(value, sql).ok_or_else(|| self.cannot_hold())?;
        if self.kind == Type::Json {
            let document = portable::form(&self.source.portable.encoding, value).ok_or_else(|| self.cannot_hold())?;
            return json_numbers::bind(sql, placeholder, parameter, &document).ok_or_else(|| self.cannot_hold());
        }
        sql.bind(placeholder, parameter);
        Ok(())
    }

    /// The value, for storing.
    pub fn store(&self, sql: &mut Statement, cell: Cell<'_>) -> Result<()> {
        // The server would draw a number or read its clock instead.
        if self.target.not_null && cell.value().is_none() {
            return Err(Kind::Refused.because(format_args!("column {} cannot be NULL", self.target.name)));
        }
        let may_end_in_space = cell.value().is_some_and(|value| value.ends_with(b" ") || value.ends_with(b" \0"));
        if may_end_in_space && !sql.padded.contains(&self.target.name) {
            sql.padded.push(self.target.name.clone());
        }
        self.bind(sql, &self.stored, cell)
    }

    /// The value, under the column's own collation.
    pub fn value(&self, sql: &mut Statement, cell: Cell<'_>) -> Result<()> {
        let invalid_labels = sql.invalid_labels;
        self.bind(sql, &self.compared, cell).map(|()| sql.invalid_labels = invalid_labels)
    }

    pub fn compare(&self, sql: &mut Statement, operator: &str, cell: Cell<'_>) -> Result<()> {
        self.value(sql.push(&self.name).push(" ").push(operator).push(" "), cell)
    }

    /// A condition that the column holds this very value, and not just an equal one.
    pub fn is_identical(&self, sql: &mut Statement, cell: Cell<'_>) -> Result<()> {
        self.compare(sql, "<=>", cell)?;
        if self.is_text() || self.kind == Type::Json {
            self.value(sql.push(&format!(" and cast({} as binary) <=> cast(", self.name)), cell)?;
            sql.push(" as binary)");
        }
        Ok(())
    }

    /// A condition that the column refers to this value, as the source's foreign key would see it.
    pub fn refers_to(&self, sql: &mut Statement, cell: Cell<'_>) -> Result<()> {
        let (theirs, own) = (self.source.portable.likeness, self.target.column().kind.portable.likeness);
        if !self.is_text() || own == theirs {
            return self.compare(sql, "=", cell);
        } else if own.includes(theirs) {
            // This finds too many, but by the index.
            self.compare(sql, "=", cell)?;
            sql.push(" and ");
        }
        let trim = if theirs.ignores_padding { "rtrim" } else { "" };
        let lower = if theirs.ignores_case { "lower" } else { "" };
        let collation = if theirs.ignores_accents { "utf8mb4_unicode_520_ci" } else { "utf8mb4_bin" };
        // Both of these ignore spaces at the end, unless something follows them.
        let (open, close) =
            (format!("concat({lower}({trim}(convert("), format!(" using utf8mb4))), _utf8mb4'|') collate {collation}"));
        self.value(sql.push(&format!("{open}{}{close} = {open}", self.name)), cell)?;
        sql.push(&close);
        Ok(())
    }
}
