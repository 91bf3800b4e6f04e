//! Finds the parts of a script that no message may repeat.
//!
//! Scripts written for IBM's product hold passwords. This reads raw text, not tokens, so that it still finds one
//! in a comment, or after a stray quote has turned every string inside out.

use super::Span;
use super::lexer::is_word_char;

/// In order; each runs to the end of a line.
pub struct Secrets(Vec<Span>);

impl Secrets {
    pub fn find(text: &str) -> Self {
        let mut secrets: Vec<Span> = Vec::new();
        let mut words_since_db = None;
        let mut offset = 0;
        for piece in text.split_inclusive(|c| !is_word_char(c)) {
            let word = piece.trim_end_matches(|c| !is_word_char(c));
            let start = offset + word.len();
            let rest = &text[start..];
            offset += piece.len();

            if rest.starts_with(';') {
                words_since_db = None;
            } else if !word.is_empty() {
                let names_server = word.eq_ignore_ascii_case("DB") || word.eq_ignore_ascii_case("DBALIAS");
                words_since_db = words_since_db.map(|words| words + 1).or(names_server.then_some(0));
            }
            // As in `DB name PASWORD "..."`.
            let follows_misspelling = words_since_db >= Some(2) && rest.starts_with(['"', '\'']);
            if word.eq_ignore_ascii_case("PASSWORD") || follows_misspelling || rest.starts_with("://") {
                let value = text.len() - rest.trim_start().len();
                if secrets.last().is_none_or(|last| last.end <= value) {
                    let end = text[value..].find('\n').map_or(text.len(), |length| value + length);
                    secrets.push(Span { start, end });
                }
            }
        }
        Self(secrets)
    }

    /// The first offset within `span` that must not be shown.
    pub fn first_in(&self, span: Span) -> Option<usize> {
        let secret = self.0.get(self.0.partition_point(|secret| secret.end <= span.start))?;
        (secret.start < span.end).then_some(secret.start.max(span.start))
    }
}
