//! Text in the character sets that a source may keep it in.

use std::borrow::Cow;

use encoding_rs::Encoding;

/// Only those whose every character `encoding_rs` reads as the servers do.
fn encoding(charset: &str) -> Option<&'static Encoding> {
    Some(match charset {
        "ascii" | "utf8mb4" | "utf8mb3" | "utf8" => encoding_rs::UTF_8,
        "latin1" => encoding_rs::WINDOWS_1252,
        "latin2" => encoding_rs::ISO_8859_2,
        "latin7" => encoding_rs::ISO_8859_13,
        "cp1250" => encoding_rs::WINDOWS_1250,
        "cp1251" => encoding_rs::WINDOWS_1251,

        "cp1257" => encoding_rs::WINDOWS_1257,
        "koi8r" => encoding_rs::KOI8_R,
        "cp932" => encoding_rs::SHIFT_JIS,
        "euckr" => encoding_rs::EUC_KR,
        "gbk" => encoding_rs::GBK,
        "ucs2" | "utf16" => encoding_rs::UTF_16BE,
        "utf16le" => encoding_rs::UTF_16LE,
        _ => return None,
    })
}

pub fn is_known(charset: &str) -> bool {
    charset == "utf32" || encoding(charset).is_some()
}

pub fn space(charset: &str) -> &'static [u8] {
    match charset {
        "ucs2" | "utf16" => b"\0 ",
        "utf16le" => b" \0",
        "utf32" => b"\0\0\0 ",
        _ => b" ",
    }
}

/// Whether a letter of ASCII takes more than its one byte.
pub fn is_wide(charset: &str) -> bool {
    space(charset).len() > 1
}

/// In a character set that is not known, only ASCII is read.
pub fn decode<'a>(charset: &str, text: &'a [u8]) -> Option<Cow<'a, str>> {
    if charset == "utf32" {
        return text.as_chunks().0.iter().map(|bytes| char::from_u32(u32::from_be_bytes(*bytes))).collect();
    }
    let encoding = encoding(charset).or(text.is_ascii().then_some(encoding_rs::UTF_8))?;
    let decoded = encoding.decode_without_bom_handling_and_without_replacement(text)?;
    // The library reads the bytes that these leave undefined as control characters.
    let is_undefined = charset.starts_with("cp125") && decoded.contains(|c| matches!(c, '\u{80}'..='\u{9f}'));
    (!is_undefined).then_some(decoded)
}
