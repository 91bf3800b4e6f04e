//! Splits text into tokens on demand. No word is reserved: only the parser knows a keyword from a name.

use super::Span;

pub const BOM: char = '\u{feff}';

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TokenKind {
    /// A keyword, a bare name or a number.
    Word,
    DoubleQuoted,
    SingleQuoted,
    /// Any other single character.
    Symbol,
    UnclosedQuote,
    UnclosedComment,
    End,
}

#[derive(Debug, Clone, Copy)]
pub struct Token<'a> {
    pub kind: TokenKind,
    /// As written, quotes included, so that a quoted name never equals a keyword.
    pub text: &'a str,
    pub span: Span,
}

impl Token<'_> {
    pub fn is_name(&self) -> bool {
        matches!(self.kind, TokenKind::Word | TokenKind::DoubleQuoted)
    }

    pub fn unquoted(&self) -> String {
        match self.kind {
            TokenKind::DoubleQuoted => self.text[1..self.text.len() - 1].replace("\"\"", "\""),
            _ => self.text.to_owned(),
        }
    }
}

pub fn is_word_char(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '-' | '$' | '#' | '@')
}

/// Copy it to look ahead.
#[derive(Clone, Copy)]
pub struct Lexer<'a> {
    text: &'a str,
    offset: usize,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, offset: 0 }
    }

    pub fn next_token(&mut self) -> Token<'a> {
        let previous_end = self.offset;
        let rest = skip_blanks_and_comments(&self.text[self.offset..], self.offset == 0);
        let Some(first) = rest.chars().next() else {
            // Right after the last token, which is where something is missing.
            return Token { kind: TokenKind::End, text: "", span: Span { start: previous_end, end: previous_end } };
        };
        let (kind, length) = match first {
            '"' | '\'' => match quoted_length(rest, first) {
                Some(length) if first == '"' => (TokenKind::DoubleQuoted, length),
                Some(length) => (TokenKind::SingleQuoted, length),
                None => (TokenKind::UnclosedQuote, rest.len()),
            },
            '/' if rest.starts_with("/*") => (TokenKind::UnclosedComment, rest.len()),
            _ if is_word_char(first) && !matches!(first, '#' | '-') => {
                (TokenKind::Word, rest.find(|c| !is_word_char(c)).unwrap_or(rest.len()))
            }
            _ => (TokenKind::Symbol, first.len_utf8()),
        };
        let start = self.text.len() - rest.len();
        self.offset = start + length;
        Token { kind, text: &rest[..length], span: Span { start, end: self.offset } }
    }
}

fn skip_blanks_and_comments(mut rest: &str, mut at_line_start: bool) -> &str {
    const LINE_ENDS: [char; 2] = ['\n', '\r'];
    loop {
        // Concatenated files have byte order marks in the middle too.
        let trimmed = rest.trim_start_matches(|c: char| c.is_whitespace() || c == BOM);
        at_line_start |= rest[..rest.len() - trimmed.len()].contains(LINE_ENDS);
        if at_line_start && trimmed.starts_with('#') {
            rest = trimmed.trim_start_matches(|c| !LINE_ENDS.contains(&c));
        } else if let Some((_, after)) = trimmed.strip_prefix("/*").and_then(|comment| comment.split_once("*/")) {
            rest = after;
        } else {
            return trimmed;
        }
    }
}

/// A doubled quote stands for itself; backslash is no escape.
fn quoted_length(text: &str, quote: char) -> Option<usize> {
    let mut length = 0;
    while text[length..].starts_with(quote) {
        length += text[length + 1..].find(quote)? + 2;
    }
    Some(length)
}
