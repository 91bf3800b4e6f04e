//! Decimal numbers of any length, compared by value.

/// `0.digits` times ten to the power `point`. Zero has no digits, and no other number has a zero at either end.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Number {
    pub is_negative: bool,
    digits: String,
    point: i64,
}

impl Number {
    /// `None` for anything else, such as `NaN`.
    pub fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let unsigned = mantissa.strip_prefix('-').unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all = [whole, fraction].concat();
        if all.is_empty() || !all.bytes().all(|digit| digit.is_ascii_digit()) {
            return None;
        }
        let significant = all.trim_start_matches('0');
        let point = significant.len() as i64 - fraction.len() as i64 + i64::from(exponent.parse::<i32>().ok()?);
        Some(match significant.trim_end_matches('0') {
            "" => Self::default(),
            digits => Self { is_negative: unsigned.len() < mantissa.len(), digits: digits.into(), point },
        })
    }

    /// The shortest number that reads back as `float`.
    pub fn shortest(float: impl std::fmt::LowerExp) -> Option<Self> {
        Self::parse(&format!("{float:e}"))
    }

    pub fn digits(&self) -> &str {
        &self.digits
    }

    pub fn point(&self) -> i64 {
        self.point
    }

    /// How many digits it needs before its point.
    pub fn whole_digits(&self) -> u64 {
        self.point.max(0) as u64
    }

    /// How many digits it needs after its point.
    pub fn scale(&self) -> u64 {
        (self.digits.len() as i64 - self.point).max(0) as u64
    }

    /// Without an exponent. Check its size first.
    pub fn plain(&self) -> String {
        let (sign, digits, whole) =
            (if self.is_negative { "-" } else { "" }, &self.digits, self.whole_digits() as usize);
        match self.scale() as usize {
            0 => format!("{sign}{digits:0<width$}", width = whole.max(1)),
            scale if whole == 0 => format!("{sign}0.{digits:0>scale$}"),
            _ => format!("{sign}{}.{}", &digits[..whole], &digits[whole..]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_their_value_however_they_are_written() {
        for (text, plain, whole, scale) in
            [("-0.00", "0", 0, 0), ("0120.50", "120.5", 3, 1), ("-1.5e+3", "-1500", 4, 0), ("12E-4", "0.0012", 0, 4)]
        {
            let number = Number::parse(text).unwrap();
            assert_eq!((number.plain().as_str(), number.whole_digits(), number.scale()), (plain, whole, scale));
        }
        for text in ["", "-", "NaN", "-Infinity", "1e", "1.2.3"] {
            assert_eq!(Number::parse(text), None, "{text}");
        }
    }
}
