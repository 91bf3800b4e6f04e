//! How names are spelled, compared, defaulted and limited.

use crate::syntax::Name;

const LONGEST_SCHEMA: usize = 40;
const LONGEST_QUEUE: usize = 255;

/// A queue map's or subscription's name as it is stored.
pub fn stored(name: &Name) -> String {
    if name.quoted { name.text.clone() } else { name.text.to_uppercase() }
}

pub fn same(one: &str, other: &str) -> bool {
    one.chars().flat_map(char::to_uppercase).eq(other.chars().flat_map(char::to_uppercase))
}

/// It becomes part of other names at the server, which allow little.
pub fn control_schema(text: &str) -> Result<String, String> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_plain && (1..=LONGEST_SCHEMA).contains(&text.len()) {
        Ok(text.to_ascii_lowercase())
    } else {
        Err(format!("a control schema's name must be 1 to {LONGEST_SCHEMA} of the characters a-z, 0-9 and _"))
    }
}

pub fn control_queue(server: &str, schema: &str, purpose: &str) -> String {
    format!("qrep.{server}.{schema}.{purpose}")
}

/// The send queue and the receive queue.
pub fn data_queues(map: &str, send: Option<&str>, receive: Option<&str>) -> (String, String) {
    let or_default = |name: Option<&str>| name.map_or_else(|| format!("qrep.{map}.data"), str::to_owned);
    (or_default(send.or(receive)), or_default(receive.or(send)))
}

pub fn check_queue(name: &str) -> Result<(), String> {
    if !(1..=LONGEST_QUEUE).contains(&name.len()) {
        Err(format!("a queue's name must be 1 to {LONGEST_QUEUE} bytes long, and this one would be {}", name.len()))
    } else if name.starts_with("amq.") {
        Err(format!("queue {name}: the broker keeps names that start with amq. for itself. Choose another"))
    } else {
        Ok(())
    }
}

/// The table's name and the first number that makes it new.
pub fn default_subscription(table: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let stem = table.to_uppercase();
    (1u64..).map(|number| format!("{stem}{number:04}")).find(|name| !is_taken(name)).unwrap_or(stem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_quotes_keep_letter_case_and_matching_ignores_it() {
        for (text, quoted, expected) in [("a_to_b", false, "A_TO_B"), ("aB", true, "aB"), ("größe", false, "GRÖSSE")]
        {
            assert_eq!(stored(&Name { text: text.into(), quoted, span: Default::default() }), expected);
            assert!(same(text, expected));
        }
        assert!(!same("a", "ab"));
    }

    #[test]
    fn control_schemas_are_short_plain_and_lower_case() {
        let (longest, too_long) = ("x".repeat(40), "x".repeat(41));
        let cases =
            [("ASN_1", Some("asn_1")), (&longest, Some(&longest)), (&too_long, None), ("a-b", None), ("é", None)];
        for (text, expected) in cases {
            assert_eq!(control_schema(text).ok().as_deref(), expected, "{text}");
        }
    }

    #[test]
    fn one_data_queue_lends_its_name_to_the_other() {
        for (send, receive, expected) in [
            (None, None, ("qrep.M.data", "qrep.M.data")),
            (Some("s"), None, ("s", "s")),
            (None, Some("r"), ("r", "r")),
            (Some("s"), Some("r"), ("s", "r")),
        ] {
            assert_eq!(data_queues("M", send, receive), (expected.0.into(), expected.1.into()));
        }
    }

    #[test]
    fn queue_names_must_suit_the_broker() {
        let (longest, too_long) = ("q".repeat(255), "é".repeat(128));
        for (name, fits) in
            [("q", true), ("amqp", true), (&longest, true), (&too_long, false), ("amq.x", false), ("", false)]
        {
            assert_eq!(check_queue(name).is_ok(), fits, "{name}");
        }
    }

    #[test]
    fn subscriptions_take_the_first_free_number() {
        for (taken, expected) in [(&[][..], "T0001"), (&["T0001", "T0003"], "T0002")] {
            assert_eq!(default_subscription("t", |name| taken.contains(&name)), expected);
        }
    }
}
