//! Messages about a place in a script, and how they are shown.

use super::lexer::BOM;
use super::secrets::Secrets;

/// How much of a long line is shown on either side of the place.
const CONTEXT_BYTES: usize = 160;

/// A range of bytes in the script's text.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    /// From the start of this span to the end of `last`.
    pub fn to(self, last: Span) -> Span {
        Span { start: self.start, end: last.end }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Diagnostic {
    pub message: String,
    pub span: Span,
}

impl Diagnostic {
    pub fn new(message: impl Into<String>, span: Span) -> Self {
        Self { message: message.into(), span }
    }
}

/// A script's text, indexed once so that showing many diagnostics does not rescan it for each.
pub struct Source<'a> {
    file: &'a str,
    text: &'a str,
    line_starts: Vec<usize>,
    secrets: Secrets,
}

impl<'a> Source<'a> {
    pub fn new(file: &'a str, text: &'a str) -> Self {
        let first = if text.starts_with(BOM) { BOM.len_utf8() } else { 0 };
        let line_starts = [first].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { file, text, line_starts, secrets: Secrets::find(text) }
    }

    /// `file:line:column: message`, then the line, cut before any password, with carets under the place.
    pub fn render(&self, diagnostic: &Diagnostic) -> String {
        let at = self.text.floor_char_boundary(diagnostic.span.start).max(self.line_starts[0]);
        let number = self.line_starts.partition_point(|&start| start <= at);
        let line = Span {
            start: self.line_starts[number - 1],
            end: self.line_starts.get(number).map_or(self.text.len(), |next| next - 1),
        };
        let column = self.text[line.start..at].chars().count() + 1;
        let heading = format!("{}:{number}:{column}: {}", self.file, diagnostic.message);
        match self.excerpt(line, Span { start: at, end: diagnostic.span.end }) {
            Some(excerpt) => format!("{heading}\n{excerpt}"),
            None => heading,
        }
    }

    /// `None` if the place itself may be a password.
    fn excerpt(&self, line: Span, place: Span) -> Option<String> {
        let public_end = self.secrets.first_in(line).unwrap_or(line.end);
        if public_end < place.start {
            return None;
        }
        let start = self.text.floor_char_boundary(place.start.saturating_sub(CONTEXT_BYTES)).max(line.start);
        let end = self.text.floor_char_boundary(place.start + CONTEXT_BYTES).min(public_end);
        let opening = if start > line.start { "... " } else { "" };
        let closing = if end < line.end { " ..." } else { "" };

        let shown = self.text[start..end].replace(char::is_control, " ");
        let indent = " ".repeat(opening.len() + self.text[start..place.start].chars().count());
        let marked = &self.text[place.start..self.text.floor_char_boundary(place.end).clamp(place.start, end)];
        let carets = "^".repeat(marked.trim_end().chars().count().max(1));
        Some(format!("    {opening}{}{closing}\n    {indent}{carets}", shown.trim_end()))
    }
}
