//! Keeps the numbers of a document exact on their way into MySQL's JSON type.
//!
//! Its parser reads every number with a point as a double, and not always the nearest one. So wherever that would
//! change a number, the number is bound by itself and set at its path.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::statement::Statement;
use crate::mysql::connection::Parameter;
use crate::mysql::log::json::double_text;
use crate::portable::number::Number;

/// The server refuses anything deeper.
const DEEPEST: usize = 100;

/// A number's path, its placeholder and its value.
type Pin = (String, String, Parameter);

/// `None` if no type holds the number.
fn pin(text: &str, path: &str, pins: &mut Vec<Pin>) -> Option<()> {
    if text.parse::<i64>().is_ok() || text.parse::<u64>().is_ok() {
        return Some(());
    }
    let (number, double) = (Number::parse(text)?, text.parse::<f64>().ok()?);
    let scale = text.split_once('.').map_or(0, |(_, fraction)| fraction.len() as u64);
    let digits = (number.whole_digits() + scale).max(1);
    if double_text(double) != text && !text.contains(['e', 'E']) && digits <= 65 && scale <= 30 {
        pins.push((path.into(), format!("cast(? as decimal({digits}, {scale}))"), text.into()));
    } else if Number::shortest(double)? != number {
        return None;
    } else if text.bytes().filter(u8::is_ascii_digit).count() > 15 || number.point().abs() > 7 {
        // Short of this, the parser needs one exact multiplication or division.
        pins.push((path.into(), "cast(? as double)".into(), double.into()));
    }
    Some(())
}

fn find(value: &RawValue, path: &mut String, depth: usize, pins: &mut Vec<Pin>) -> Option<()> {
    let (text, length) = (value.get(), path.len());
    let members: Vec<(String, &RawValue)> = match text.as_bytes().first()? {
        _ if depth > DEEPEST => return None,
        b'{' => {
            let members: BTreeMap<String, _> = serde_json::from_str(text).ok()?;
            members.into_iter().map(|(key, member)| (format!(".{}", serde_json::Value::from(key)), member)).collect()
        }
        b'[' => {
            let items: Vec<_> = serde_json::from_str(text).ok()?;
            items.into_iter().enumerate().map(|(at, item)| (format!("[{at}]"), item)).collect()
        }
        b'-' | b'0'..=b'9' => return pin(text, path, pins),
        _ => return Some(()),
    };
    members.into_iter().try_for_each(|(leg, member)| {
        path.replace_range(length.., &leg);
        find(member, path, depth + 1, pins)
    })
}

/// `None` if the document is not valid, or cannot be held exactly.
pub fn bind(sql: &mut Statement, placeholder: &str, parameter: Parameter, document: &[u8]) -> Option<()> {
    let mut pins = Vec::new();
    find(serde_json::from_slice(document).ok()?, &mut "$".into(), 0, &mut pins)?;
    if pins.is_empty() {
        sql.bind(placeholder, parameter);
        return Some(());
    }
    sql.is_singular = true;
    sql.push("json_set(").bind(placeholder, parameter);
    for (path, placeholder, number) in pins {
        sql.bind(", convert(? using utf8mb4), ", path).bind(&placeholder, number);
    }
    sql.push(")");
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbers_that_parsing_would_change_are_bound() {
        for (document, parameters) in [
            (r#"{"a": [1, 2.5, 3.0, 18446744073709551615], "b": "19.90"}"#, Some(1)),
            (r#"{"a\"": [19.90, 0.30000000000000004]}"#, Some(5)),
            ("123456789012345678901234567890", Some(3)),
            ("[1.0000000000000000000000000000000000001]", None),
            ("[1e999]", None),
            ("{", None),
        ] {
            let mut sql = Statement::default();
            let bound = bind(&mut sql, "?", document.into(), document.as_bytes());
            assert_eq!(bound.map(|()| sql.parameters.len()), parameters, "{document}");
        }
    }
}
