//! How a source column's values become a target column's.
//!
//! Invariant: a value arrives exactly or not at all. PostgreSQL rounds and cuts without a word, so wherever the
//! target's type may hold less than the source's, each value must survive being converted and converted back.

use qrep_common::Result;
use qrep_common::portable::{Class, Encoding, Likeness, Portable};
use qrep_common::shape::ColumnType;
use xxhash_rust::xxh3::xxh3_64;

use crate::portable;
use crate::postgres::catalog::Attribute;
use crate::postgres::connection::Connection;
use crate::postgres::definition;
use crate::postgres::quoting::{self, identifier};
use crate::postgres::types::{TypeInfo, Types};
use crate::target::Equality;

/// Pairs of structures where the second, without a modifier, holds every value of the first.
const WIDENINGS: [(&str, &str); 6] = [
    ("int2", "int4"),
    ("int2", "int8"),
    ("int4", "int8"),
    ("int2", "numeric"),
    ("int4", "numeric"),
    ("int8", "numeric"),
];

/// Structures whose values are equal exactly when their bytes are.
const EQUAL_AS_BYTES: [&str; 16] = [
    "bool",
    "bytea",
    "char",
    "name",
    "oid",
    "date",
    "time",
    "timestamp",
    "timestamptz",
    "uuid",
    "macaddr",
    "macaddr8",
    "money",
    "bit",
    "varbit",
    "text",
];

/// Letters that every collation which ignores accents holds equal to the ones below them.
const ACCENTED: &str = "àáâãäåçèéêëìíîïñòóôõöùúûüýÿāăąćčďēėęěğīįńňōőŕřśşšţťūůűųźżž";
const UNACCENTED: &str = "aaaaaaceeeeiiiinooooouuuuyyaaaccdeeeegiinnoorrsssttuuuuzzz";

pub struct Binding {
    /// Quoted.
    pub name: String,
    /// The type of the parameter that carries a value.
    pub parameter_type: String,
    /// Whether many values can be one array parameter. Arrays of arrays do not exist.
    pub fits_array: bool,
    /// The casts that turn the parameter into the source's type, and those that turn that into the target's.
    to_source: String,
    to_target: String,
    /// With its modifier, and without any domain.
    sized_type: String,
    pub declared_type: String,
    /// Where values can be lost, the casts back to the source's type.
    back: Option<String>,
    /// Padding and trailing zeros change the text of a value, but not the value.
    may_differ_in_text: bool,
    is_text: bool,
    /// What follows the column in a comparison, so that its index applies.
    as_indexed: String,
    operator_schema: String,
    /// The source's bytes can be stored as they are.
    pub is_direct: bool,
    pub is_generated: bool,
    pub is_identity_always: bool,
    pub not_null: bool,
    pub equality: Option<Equality>,
    /// Set where the values are another engine's, and must be put into their portable form.
    pub foreign: Option<Portable>,
    pub sequence: Option<u32>,
    source: ColumnType,
}

fn is_integer(structure: &str) -> bool {
    matches!(structure, "int2" | "int4" | "int8")
}

fn binary_integer(value: &[u8]) -> i64 {
    let sign = if value.first().is_some_and(|&byte| byte >= 0x80) { -1 } else { 0 };
    value.iter().fold(sign, |number, &byte| number << 8 | i64::from(byte))
}

fn equality(source: &ColumnType, target: &str) -> Option<Equality> {
    Some(Equality::by(match (source.structure.as_str(), source.as_text) {
        (from, false) if is_integer(from) && is_integer(target) => {
            |value| Some(xxh3_64(&binary_integer(value).to_le_bytes()))
        }
        (from, true) if is_integer(from) && is_integer(target) => portable::same_bytes,
        (from, _) if from != target => return None,
        ("bpchar", _) => |value| Some(xxh3_64(value.trim_ascii_end())),
        // Only the digits: the header holds the display scale, and zeros at the end are left out.
        ("numeric", false) => |value| Some(xxh3_64(value.get(8..).unwrap_or_default())),
        ("numeric", true) => portable::same_digits,
        (from, _) if EQUAL_AS_BYTES.contains(&from) => portable::same_bytes,
        _ => return None,
    }))
}

/// The casts from one type to another: through text, unless the database has a cast of its own.
async fn casts(db: &Connection, from: &str, to: &str, sized: &str) -> Result<String> {
    let sql = "select $1 = $2 or exists (select from pg_cast where castsource = to_regtype($1) and casttarget = to_regtype($2))";
    // The cast from a float keeps only the digits that are sure, and its text has them all.
    let drops_digits = matches!(from, "real" | "double precision") && to == "numeric";
    Ok(if !drops_digits && db.value(sql, &[&from, &to]).await? {
        format!("::{sized}")
    } else {
        format!("::text::{sized}")
    })
}

/// A type of the target's that can read the source's values, and whether arrays of it exist.
async fn carrier(db: &Connection, source: &ColumnType, same: Option<&TypeInfo>) -> Result<Option<(String, bool)>> {
    if let Some(base) = same {
        return Ok(Some((base.name.clone(), base.has_array)));
    }
    let name = match source.structure.as_str() {
        plain @ ("text" | "text[]") => plain,
        _ => &source.name,
    };
    let sql = "select oid from pg_type where oid = to_regtype($1)";
    let found = db.column::<u32>(sql, &[&name]).await?;
    let types = Types::load(db, found.clone()).await?;
    let readable = found.into_iter().find(|&oid| types.structure(oid) == source.structure);
    Ok(readable.and_then(|oid| types.base(oid, -1)).map(|(info, _)| (info.name.clone(), info.has_array)))
}

impl Binding {
    /// `None` if the target has no way to read the source's type.
    pub async fn new(
        db: &Connection,
        types: &Types,
        source: &ColumnType,
        is_foreign: bool,
        target: &Attribute,
        collate: &str,
    ) -> Result<Option<Self>> {
        let Some((base, modifier)) = types.base(target.type_oid, target.modifier) else { return Ok(None) };
        let structure = types.structure(target.type_oid);
        let reading = definition::reading(&source.portable, &structure);
        let Some(source) = (if is_foreign { reading.as_ref() } else { Some(source) }) else { return Ok(None) };
        let equality = match is_foreign {
            true => portable::equality(&source.portable, definition::portable(&structure, true).class, true),
            false => equality(source, &structure),
        };
        let is_same = source.structure == structure || source.structure.is_empty();
        let Some((source_type, has_array)) = carrier(db, source, is_same.then_some(base)).await? else {
            return Ok(None);
        };
        let holds_all = if is_same {
            let is_longer = matches!(&*structure, "text" | "varchar[]") && (0..=modifier).contains(&source.modifier);
            modifier < 0 || modifier == source.modifier || is_longer
        } else {
            modifier < 0 && WIDENINGS.contains(&(&source.structure, &structure))
        };
        let sized_type = match modifier {
            ..0 => base.name.clone(),
            _ => db.value("select format_type(to_regtype($1), $2)", &[&base.name, &modifier]).await?,
        };
        let to_target = if is_same { String::new() } else { casts(db, &source_type, &base.name, &base.name).await? };
        let back = if holds_all { None } else { Some(casts(db, &base.name, &source_type, &source_type).await?) };
        Ok(Some(Self {
            name: identifier(&target.name),
            fits_array: has_array || source.as_text,
            to_source: if source.as_text { format!("::{source_type}") } else { String::new() },
            parameter_type: if source.as_text { "text".into() } else { source_type },
            to_target,
            sized_type,
            declared_type: target.declared_type.clone(),
            back,
            may_differ_in_text: matches!(source.structure.trim_end_matches("[]"), "numeric" | "bpchar"),
            is_text: definition::portable(&structure, true).class == Class::Text,
            as_indexed: format!("::{}{collate}", base.name),
            operator_schema: base.operator_schema().to_owned(),
            is_direct: is_same
                && holds_all
                && !source.as_text
                && (!is_foreign || source.portable.encoding == Encoding::Plain),
            is_generated: !target.generated.is_empty(),
            is_identity_always: target.identity == "a",
            not_null: target.not_null,
            equality: equality.filter(|_| target.is_deterministic),
            foreign: is_foreign.then(|| source.portable.clone()),
            sequence: target.sequence,
            source: source.clone(),
        }))
    }

    pub fn as_source(&self, parameter: &str) -> String {
        format!("{parameter}{}", self.to_source)
    }

    /// Without the modifier, so that storing a value too long for the column is an error and not a cut.
    pub fn as_target(&self, parameter: &str) -> String {
        format!("{parameter}{}{}", self.to_source, self.to_target)
    }

    pub fn as_stored(&self, parameter: &str) -> String {
        format!("{}::{}", self.as_target(parameter), self.sized_type)
    }

    /// A domain over an enum has no operators of its own, hence the cast, which leaves an index usable.
    pub fn equals(&self, column: &str, value: &str) -> String {
        format!("{column}{} {} {value}", self.as_indexed, quoting::operator(&self.operator_schema, "="))
    }

    /// Like `equals`, under the collation of the source's foreign key.
    pub fn refers_to(&self, column: &str, value: &str) -> String {
        let likeness = self.source.portable.likeness;
        if !self.is_text || likeness == Likeness::default() {
            return self.equals(column, value);
        }
        let [column, value] = [column, value].map(|text| {
            let mut text = format!("{text}::text");
            text = if likeness.ignores_padding { format!("rtrim({text})") } else { text };
            text = if likeness.ignores_case { format!("lower({text})") } else { text };
            if likeness.ignores_accents { format!("translate({text}, '{ACCENTED}', '{UNACCENTED}')") } else { text }
        });
        format!("{column} = {value}")
    }

    /// The column as an expression, with the schema of the operators that compare it.
    pub fn comparable(&self) -> (String, String) {
        (format!("{}{}", self.name, self.as_indexed), self.operator_schema.clone())
    }

    /// A condition that holds if storing the value would change it.
    pub fn is_lost(&self, parameter: &str) -> Option<String> {
        let (value, returned) = (self.as_source(parameter), self.as_stored(parameter) + self.back.as_ref()?);
        Some(if self.may_differ_in_text {
            format!("{returned} <> {value}")
        } else {
            format!("format('%L', {returned}) <> format('%L', {value}) collate \"C\"")
        })
    }

    /// The whole part of a value, for keeping a sequence ahead of it.
    pub fn integer(&self, value: &[u8]) -> Option<i64> {
        match (self.source.structure.as_str(), self.source.as_text) {
            (_, true) => str::from_utf8(value).ok()?.split('.').next()?.parse().ok(),
            ("text", _) => str::from_utf8(value).ok()?.parse().ok(),
            ("numeric", _) => {
                let word = |at: usize| value.get(2 * at..2 * at + 2).map_or(0, binary_integer);
                let magnitude = (0..=word(1))
                    .try_fold(0i64, |sum, at| sum.checked_mul(10_000)?.checked_add(word(4 + at as usize)))?;
                Some(if word(2) == 0x4000 { -magnitude } else { magnitude })
            }
            (structure, _) => is_integer(structure).then(|| binary_integer(value)),
        }
    }
}
