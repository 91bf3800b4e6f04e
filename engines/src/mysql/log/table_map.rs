//! A table as the log describes it before each statement. With full metadata, that needs no catalog.

use qrep_common::Result;
use qrep_common::shape::TableName;

use super::cursor::{Cursor, malformed};
use crate::mysql::catalog::{Collation, Collations};
use crate::mysql::types::Type;

#[derive(Debug, Clone)]
pub struct Logged {
    pub name: String,
    /// `None` for a type that is not supported.
    pub kind: Option<Type>,
    /// The size of a string's length, or of an enum's or a set's value.
    pub width: u8,
    pub is_compressed: bool,
    pub collation: Option<Collation>,
    pub labels: Vec<Vec<u8>>,
}

/// Leaves the cursor at the columns.
pub fn name(description: &mut Cursor<'_>) -> Result<TableName> {
    let mut part = || -> Result<String> {
        let (text, _) = (description.string(1)?, description.byte()?);
        Ok(String::from_utf8_lossy(text).into_owned())
    };
    Ok(TableName { schema: part()?, name: part()? })
}

fn column(code: u8, sizes: &mut Cursor<'_>) -> Result<Logged> {
    let integer = |bytes| Type::Integer { bytes, is_unsigned: false };
    let width_for = |longest| if longest > 255 { 2 } else { 1 };
    let (kind, width) = match code {
        1 => (integer(1), 0),
        2 => (integer(2), 0),
        9 => (integer(3), 0),
        3 => (integer(4), 0),
        8 => (integer(8), 0),
        13 => (Type::Year, 0),
        4 => (Type::Float, sizes.byte()?),
        5 => (Type::Double(None), sizes.byte()?),
        246 => (Type::Decimal { digits: sizes.byte()?, scale: sizes.byte()? }, 0),
        16 => (Type::Bit((sizes.little(1)? + 8 * sizes.little(1)?).min(64) as u8), 0),
        10 => (Type::Date, 0),
        17 => (Type::Timestamp(sizes.byte()?.min(6)), 0),
        18 => (Type::DateTime(sizes.byte()?.min(6)), 0),
        19 => (Type::Time(sizes.byte()?.min(6)), 0),
        15 | 141 => (Type::Varying, width_for(sizes.little(2)?)),
        140 | 252 => (Type::Varying, sizes.byte()?),
        245 => (Type::Json, sizes.byte()?),
        255 => (Type::Geometry, sizes.byte()?),
        254 => match (sizes.byte()?, sizes.byte()?) {
            (247, width) => (Type::Enum, width),
            (248, width) => (Type::Set, width),
            // Two bits of the length are hidden in the type.
            (hidden, low) => {
                let bytes = u32::from(!hidden & 0x30) << 4 | u32::from(low);
                (Type::Fixed(bytes), width_for(bytes.into()))
            }
        },
        _ => return Ok(Logged { kind: None, ..column(1, sizes)? }),
    };
    let is_compressed = matches!(code, 140 | 141);
    Ok(Logged { name: String::new(), kind: Some(kind), width, is_compressed, collation: None, labels: Vec::new() })
}

/// `field` lists every collation, or else a default and its exceptions.
fn set_collations(
    mut columns: Vec<&mut Logged>,
    mut field: Cursor<'_>,
    lists_all: bool,
    known: &Collations,
) -> Result<()> {
    let next = |field: &mut Cursor<'_>| field.packed().map(|id| known.get(&(id as u64)).cloned());
    if lists_all {
        return columns.into_iter().try_for_each(|column| next(&mut field).map(|found| column.collation = found));
    }
    let default = next(&mut field)?;
    columns.iter_mut().for_each(|column| column.collation.clone_from(&default));
    while !field.is_empty() {
        let at = field.packed()?;
        columns.get_mut(at).ok_or_else(malformed)?.collation = next(&mut field)?;
    }
    Ok(())
}

/// Their names are empty unless the metadata is full.
pub fn columns(mut description: Cursor<'_>, is_mariadb: bool, collations: &Collations) -> Result<Vec<Logged>> {
    let (codes, mut sizes) = (description.packed_string()?, Cursor(description.packed_string()?));
    let mut columns: Vec<Logged> = codes.iter().map(|&code| column(code, &mut sizes)).collect::<Result<_>>()?;
    description.bits(columns.len())?;
    while !description.is_empty() {
        let (code, mut field) = (description.byte()?, Cursor(description.packed_string()?));
        // Each field speaks of the columns of some types only.
        let is_meant = |kind: Type| match (code, kind) {
            (1, Type::Integer { .. } | Type::Year | Type::Decimal { .. } | Type::Float | Type::Double(_)) => true,
            (2 | 3, Type::Fixed(_) | Type::Varying) | (5 | 10 | 11, Type::Set) | (6 | 10 | 11, Type::Enum) => true,
            (2 | 3, Type::Geometry) => is_mariadb,
            _ => false,
        };
        let meant: Vec<_> =
            columns.iter_mut().filter(|column| code == 4 || column.kind.is_some_and(is_meant)).collect();
        match code {
            1 => {
                for (at, column) in meant.into_iter().enumerate() {
                    if let Some(Type::Integer { is_unsigned, .. }) = &mut column.kind {
                        *is_unsigned = field.0.get(at / 8).ok_or_else(malformed)? & 0x80 >> (at % 8) != 0;
                    }
                }
            }
            2 | 3 | 10 | 11 => set_collations(meant, field, code % 2 == 1, collations)?,
            4 => {
                for column in meant {
                    column.name = String::from_utf8_lossy(field.packed_string()?).into_owned();
                }
            }
            5 | 6 => {
                for column in meant {
                    column.labels = (0..field.packed()?)
                        .map(|_| field.packed_string().map(<[u8]>::to_vec))
                        .collect::<Result<_>>()?;
                }
            }
            _ => {}
        }
    }
    Ok(columns)
}
