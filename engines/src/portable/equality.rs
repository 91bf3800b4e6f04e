//! Hashes of values in their source's encoding, for a target of any engine.
//!
//! Invariant: values that the target holds equal get the same hash, or none. Others may get the same one too.

use qrep_common::portable::{Class, Encoding, Portable};
use xxhash_rust::xxh3::xxh3_64;

use super::{charset, without_end};
use crate::target::Equality;

pub fn same_bytes(value: &[u8]) -> Option<u64> {
    Some(xxh3_64(value))
}

/// For numbers and times, however many zeros follow their point.
pub fn same_digits(value: &[u8]) -> Option<u64> {
    Some(xxh3_64(without_end(value, b"0.")))
}

/// Blind to letter case even where the target is not: a child may spell its parent's key in another case.
fn same_letters(value: &[u8]) -> Option<u64> {
    let folded = without_end(value, b" ").iter().map(|byte| u64::from(byte | 0x20));
    Some(folded.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ byte).wrapping_mul(0x100_0000_01b3)))
}

/// Any other character may equal letters of ASCII, or count for nothing.
fn same_plain_letters(value: &[u8]) -> Option<u64> {
    value.iter().all(|byte| matches!(byte, b' '..=b'~')).then(|| same_letters(value))?
}

/// `by_bytes` says that the target tells all texts apart but for spaces at their end. Otherwise it must tell the
/// printable characters of ASCII apart but for their case.
pub fn equality(source: &Portable, target: Class, by_bytes: bool) -> Option<Equality> {
    if matches!(&source.encoding, Encoding::Charset(name) if charset::is_wide(name)) {
        return None;
    }
    // Values are stored exactly or not at all, so those of one source column differ if their digits do.
    Some(Equality::by(match (source.class, target) {
        (Class::Float | Class::Double, _) | (_, Class::Json | Class::Other) => return None,
        (Class::Bytes, _) | (Class::Integer(_) | Class::Bool, Class::Integer(_) | Class::Bool) => same_bytes,
        (Class::Text, Class::Uuid) => return None,
        (_, Class::Text | Class::Uuid) if by_bytes => same_letters,
        (_, Class::Text | Class::Uuid) => same_plain_letters,
        (Class::Bits, _) => return None,
        _ => same_digits,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texts_that_a_collation_may_hold_equal_never_get_different_hashes() {
        let text = Portable { class: Class::Text, encoding: Encoding::Plain, ..Portable::default() };
        let lax = equality(&text, Class::Text, false).unwrap();
        assert_eq!(lax.of(b"ann"), lax.of(b"ANN  "));
        assert_ne!(lax.of(b"ann"), lax.of(b"anne"));
        assert_eq!((lax.of("änn".as_bytes()), lax.of(b"an\x01n")), (None, None));
        let prefixed = Equality { prefix: 3, ..lax };
        assert_eq!(prefixed.of(b"Anne"), prefixed.of(b"anna"));
        assert_eq!(same_digits(b"10.50"), same_digits(b"10.5"));
    }
}
