//! The cursor that the grammar is written with: keywords, names, numbers, and "expected X, found Y".
//!
//! A *phrase* is one or more keywords or symbols separated by spaces, and matches whole or not at all. Each failed
//! match is remembered, so an error lists everything that would have fitted at the furthest token reached.

use std::ops::RangeInclusive;

use super::lexer::{Lexer, Token, TokenKind};
use super::secrets::Secrets;
use super::{Diagnostic, Name, Span, TableName};

pub type Parsed<T> = Result<T, Diagnostic>;

const LONGEST_WORD_SHOWN: usize = 64;

pub struct Parser<'a> {
    text: &'a str,
    lexer: Lexer<'a>,
    pub current: Token<'a>,
    /// Of the last token consumed.
    pub previous: Span,
    pub notices: Vec<Diagnostic>,
    furthest: Token<'a>,
    expected_at_furthest: Vec<&'static str>,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut lexer = Lexer::new(text);
        let current = lexer.next_token();
        Self {
            text,
            lexer,
            current,
            previous: Span::default(),
            notices: Vec::new(),
            furthest: current,
            expected_at_furthest: Vec::new(),
        }
    }

    pub fn advance(&mut self) -> Token<'a> {
        self.previous = self.current.span;
        std::mem::replace(&mut self.current, self.lexer.next_token())
    }

    /// The token after the current one.
    pub fn peek(&self) -> Token<'a> {
        { self.lexer }.next_token()
    }

    pub fn at_end(&self) -> bool {
        self.current.kind == TokenKind::End
    }

    /// From `start` to the last token consumed.
    pub fn since(&self, start: Span) -> Span {
        start.to(self.previous)
    }

    /// The first token that departs from `phrase`, and the part of the phrase that is left.
    fn mismatch(&self, mut phrase: &'static str) -> Option<(Token<'a>, &'static str)> {
        let (mut token, mut lexer) = (self.current, self.lexer);
        loop {
            match phrase.split_at_checked(token.text.len()) {
                Some((word, "")) if word.eq_ignore_ascii_case(token.text) => return None,
                Some((word, rest)) if rest.starts_with(' ') && word.eq_ignore_ascii_case(token.text) => {
                    phrase = &rest[1..];
                    token = lexer.next_token();
                }
                _ => return Some((token, phrase)),
            }
        }
    }

    /// Unlike `eat`, this does not offer `phrase` in a later error.
    pub fn at(&self, phrase: &'static str) -> bool {
        self.mismatch(phrase).is_none()
    }

    pub fn eat(&mut self, phrase: &'static str) -> bool {
        if let Some((token, rest)) = self.mismatch(phrase) {
            self.note_expected(rest, token);
            return false;
        }
        for _ in phrase.split(' ') {
            self.advance();
        }
        true
    }

    pub fn expect(&mut self, phrase: &'static str) -> Parsed<()> {
        if self.eat(phrase) { Ok(()) } else { Err(self.unexpected()) }
    }

    pub fn one_of<T: Copy>(&mut self, choices: &[(&'static str, T)]) -> Parsed<T> {
        let chosen = choices.iter().find(|(phrase, _)| self.eat(phrase));
        chosen.map(|&(_, value)| value).ok_or_else(|| self.unexpected())
    }

    /// Fails if one of `values` comes next, calling it a value of `clause`.
    pub fn refuse(&mut self, clause: &str, values: &[&'static str]) -> Parsed<()> {
        let start = self.current.span;
        match values.iter().find(|value| self.at(value) && self.eat(value)) {
            Some(value) => Err(unsupported(&format!("{clause} {value}"), self.since(start))),
            None => Ok(()),
        }
    }

    pub fn name(&mut self, what: &'static str) -> Parsed<Name> {
        if !self.current.is_name() {
            return Err(self.expected(what));
        }
        let token = self.advance();
        let text = token.unquoted();
        if text.is_empty() {
            return Err(Diagnostic::new(format!("{what} cannot be empty"), token.span));
        }
        if text.contains(char::is_control) {
            let message = format!("{what} cannot hold a line break or control character; is a closing quote missing?");
            return Err(Diagnostic::new(message, token.span));
        }
        Ok(Name { text, quoted: token.kind == TokenKind::DoubleQuoted, span: token.span })
    }

    pub fn queue_name(&mut self) -> Parsed<Name> {
        match self.current.kind {
            TokenKind::DoubleQuoted => self.name("a queue name"),
            _ => Err(self.expected("a queue name in double quotes")),
        }
    }

    pub fn table_name(&mut self) -> Parsed<TableName> {
        let first = self.name("a table name")?;
        if !self.at(".") {
            return Ok(TableName { schema: None, name: first });
        }
        self.advance();
        let table = TableName { schema: Some(first), name: self.name("a table name")? };
        if self.at(".") {
            return Err(Diagnostic::new("too many parts in this name; write schema.table or table", table.span()));
        }
        Ok(table)
    }

    pub fn string(&mut self) -> Parsed<String> {
        match self.current.kind {
            TokenKind::DoubleQuoted => Ok(self.advance().unquoted()),
            _ => Err(self.expected("text in double quotes")),
        }
    }

    pub fn number(&mut self, range: RangeInclusive<u32>) -> Parsed<u32> {
        match self.current.text.parse() {
            Ok(number) if range.contains(&number) => {
                self.advance();
                Ok(number)
            }
            _ => Err(self.misfit(&format!("a whole number from {} to {}", range.start(), range.end()), self.current)),
        }
    }

    fn note_expected(&mut self, what: &'static str, token: Token<'a>) {
        // Ends are compared as well because the end of the text has an empty span.
        let position = |token: Token| (token.span.start, token.span.end);
        if position(token) > position(self.furthest) {
            self.furthest = token;
            self.expected_at_furthest.clear();
        }
        if token.span == self.furthest.span {
            self.expected_at_furthest.push(what);
        }
    }

    /// The error for a current token that is neither `what` nor anything tried before.
    pub fn expected(&mut self, what: &'static str) -> Diagnostic {
        self.note_expected(what, self.current);
        self.unexpected()
    }

    /// The error for when nothing that was tried has matched.
    pub fn unexpected(&self) -> Diagnostic {
        let mut choices = Vec::new();
        for what in &self.expected_at_furthest {
            let choice = if what.starts_with(char::is_alphabetic) { what.to_string() } else { format!("'{what}'") };
            if !choices.contains(&choice) {
                choices.push(choice);
            }
        }
        let last = choices.pop().unwrap_or_default();
        let wanted = if choices.is_empty() { last } else { format!("{} or {last}", choices.join(", ")) };
        self.misfit(&wanted, self.furthest)
    }

    fn misfit(&self, wanted: &str, token: Token) -> Diagnostic {
        let found = match token.kind {
            TokenKind::UnclosedQuote => return Diagnostic::new("this quote is never closed", token.span),
            TokenKind::UnclosedComment => return Diagnostic::new("this comment is never closed with */", token.span),
            TokenKind::End => "the end of the input".to_owned(),
            TokenKind::DoubleQuoted => "text in double quotes".to_owned(),
            TokenKind::SingleQuoted => "text in single quotes".to_owned(),
            _ if Secrets::find(self.text).first_in(token.span).is_some() => "what may be a password".to_owned(),
            TokenKind::Symbol if token.text == "#" => "'#', which starts a comment only at the start of a line".into(),
            TokenKind::Symbol => format!("'{}'", token.text.escape_debug()),
            TokenKind::Word => token.text.chars().take(LONGEST_WORD_SHOWN).collect(),
        };
        Diagnostic::new(format!("expected {wanted}, found {found}"), token.span)
    }
}

pub fn unsupported(what: &str, span: Span) -> Diagnostic {
    Diagnostic::new(format!("{what} is not supported yet"), span)
}
