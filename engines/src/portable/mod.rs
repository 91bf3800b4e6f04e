//! Values in the form that every engine shares. See `qrep_common::portable`.

pub mod charset;
mod equality;
pub mod number;

use std::borrow::Cow;

use qrep_common::portable::{Class, Encoding};
use qrep_common::row::Cell;
use qrep_common::shape::Column;
use serde_json::value::RawValue;

pub use equality::{equality, same_bytes, same_digits};

use crate::sql_text::joined;

/// Fails, with the remedy, unless the column's values can be put into their portable form.
pub fn check_readable(column: &Column) -> Result<(), String> {
    let name = &column.name;
    match &column.kind.portable.encoding {
        Encoding::Private => Err(format!("column {name} arrives in a form that only its own engine reads")),
        Encoding::Charset(charset) if !charset::is_known(charset) => Err(format!(
            "column {name} is in character set {charset}, which cannot be converted exactly. Convert it to utf8mb4"
        )),
        _ => Ok(()),
    }
}

/// `None` if the value is not valid in its encoding.
pub fn form<'a>(encoding: &Encoding, value: &'a [u8]) -> Option<Cow<'a, [u8]>> {
    Some(match encoding {
        Encoding::Private => return None,
        Encoding::Plain => value.into(),
        Encoding::Charset(charset) => match charset::decode(charset, value)? {
            Cow::Borrowed(text) => text.as_bytes().into(),
            Cow::Owned(text) => text.into_bytes().into(),
        },
        Encoding::Padded => without_end(value, b" ").into(),
        Encoding::Hex => hex::decode(value.strip_prefix(b"\\x")?).ok()?.into(),
        Encoding::Letter => if value == b"t" { b"1" } else { b"0" }.into(),
        Encoding::Offset => value.strip_suffix(b"+00").unwrap_or(value).into(),
    })
}

pub fn without_end<'a>(value: &'a [u8], padding: &[u8]) -> &'a [u8] {
    &value[..value.iter().rposition(|byte| !padding.contains(byte)).map_or(0, |last| last + 1)]
}

/// A JSON object of the cells that are not absent. What is not valid text is shown in hexadecimal.
pub fn render<'a>(cells: impl Iterator<Item = (&'a Column, Cell<'a>)>) -> String {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let members = cells.filter(|(_, cell)| *cell != Cell::Absent).map(|(column, cell)| {
        let kind = &column.kind.portable;
        let shown = cell.value().map_or("null".into(), |value| {
            let bytes = form(&kind.encoding, value);
            match bytes.as_deref().filter(|_| kind.class != Class::Bytes).and_then(|bytes| str::from_utf8(bytes).ok()) {
                None => quoted(&format!("\\x{}", hex::encode(bytes.as_deref().unwrap_or(value)))),
                Some(text) if kind.class.is_number() || kind.class == Class::Json => {
                    serde_json::from_str::<&RawValue>(text).map_or_else(|_| quoted(text), RawValue::to_string)
                }
                Some(text) => quoted(text),
            }
        });
        format!("{}:{shown}", quoted(&column.name))
    });
    format!("{{{}}}", joined(members, ","))
}
