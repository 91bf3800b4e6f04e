//! Reads the clauses of a statement, in any order and each at most once, as a table directs.

use super::lexer::TokenKind;
use super::parser::{Parsed, Parser, unsupported};
use super::statements::at_statement;
use super::{Diagnostic, Span};

/// A clause's opening phrase and what to do about it. The first row that matches wins.
pub type Clause<T> = (&'static str, Rule<T>);

pub enum Rule<T> {
    /// Takes effect: reads the value into the tree.
    Read(fn(&mut Parser, &mut T) -> Parsed<()>),
    /// Only introduces other clauses.
    Introduction,
    /// The first value spells out what we always do; the others are not supported yet.
    Always(&'static str, &'static [&'static str]),
    /// Accepted with a notice.
    PlatformOnly(Operand),
    Unsupported,
    /// Will never be supported, for this reason.
    Refused(&'static str),
}

/// What follows a platform-only clause.
pub enum Operand {
    Nothing,
    Name,
    Text,
    NumberUpTo(u32),
    OneOf(&'static [&'static str]),
    /// Db2 storage parameters, of which there is no closed list.
    Storage,
}

pub struct Clauses<T: 'static> {
    tables: &'static [&'static [Clause<T>]],
    seen: Vec<&'static str>,
    pub value: T,
}

impl<T: Default> Clauses<T> {
    pub fn new(tables: &'static [&'static [Clause<T>]]) -> Self {
        Self { tables, seen: Vec::new(), value: T::default() }
    }

    pub fn read_all(mut self, parser: &mut Parser) -> Parsed<T> {
        while self.read_one(parser)? {}
        Ok(self.value)
    }

    /// False if no clause comes next.
    pub fn read_one(&mut self, parser: &mut Parser) -> Parsed<bool> {
        let start = parser.current.span;
        let found = self.rows().find(|(phrase, rule)| {
            // Errors offer only the clauses that are of use.
            let offered = matches!(rule, Rule::Read(_) | Rule::Introduction | Rule::Always(..));
            (offered && !self.seen.contains(phrase) || parser.at(phrase)) && parser.eat(phrase)
        });
        let Some((phrase, rule)) = found else { return Ok(false) };
        if self.seen.contains(phrase) {
            return Err(repeated(phrase, parser.since(start)));
        }
        self.seen.push(phrase);

        match rule {
            Rule::Read(read) => read(parser, &mut self.value)?,
            Rule::Introduction => {}
            Rule::Always(ours, others) => {
                parser.refuse(phrase, others)?;
                parser.expect(ours)?;
            }
            Rule::PlatformOnly(operand) => {
                self.skip(parser, operand)?;
                let message = format!("{phrase} has no effect: it applies only to IBM's platforms");
                parser.notices.push(Diagnostic::new(message, parser.since(start)));
            }
            Rule::Unsupported => return Err(unsupported(phrase, parser.since(start))),
            Rule::Refused(reason) => return Err(Diagnostic::new(*reason, parser.since(start))),
        }
        Ok(true)
    }

    pub fn rows(&self) -> impl Iterator<Item = &'static Clause<T>> + use<T> {
        self.tables.iter().copied().flatten()
    }

    fn skip(&self, parser: &mut Parser, operand: &Operand) -> Parsed<()> {
        match operand {
            Operand::Nothing => Ok(()),
            Operand::Name => parser.name("a name").map(drop),
            Operand::Text => parser.string().map(drop),
            Operand::NumberUpTo(most) => parser.number(0..=*most).map(drop),
            Operand::OneOf(values) if values.iter().any(|value| parser.eat(value)) => Ok(()),
            Operand::OneOf(_) => Err(parser.unexpected()),
            Operand::Storage => {
                while self.at_storage_parameter(parser) {
                    parser.advance();
                }
                Ok(())
            }
        }
    }

    /// Stops at the first word of any clause that matters, so that one with a mistake further on is not swallowed,
    /// and at a statement, in case a `;` is missing.
    fn at_storage_parameter(&self, parser: &Parser) -> bool {
        let at_clause = |(phrase, rule): &Clause<T>| match rule {
            Rule::PlatformOnly(_) => parser.at(phrase),
            _ => parser.at(first_word(phrase)),
        };
        match parser.current.kind {
            TokenKind::Word => !self.rows().any(at_clause) && !at_statement(parser),
            kind => kind == TokenKind::DoubleQuoted || parser.at("."),
        }
    }
}

pub fn first_word(phrase: &str) -> &str {
    phrase.split_once(' ').map_or(phrase, |(first, _)| first)
}

pub fn repeated(clause: &str, span: Span) -> Diagnostic {
    Diagnostic::new(format!("{clause} is given twice; remove one"), span)
}

/// Stores what was read, which keeps a table's rows to one line each.
pub fn set<V>(field: &mut Option<V>, value: Parsed<V>) -> Parsed<()> {
    *field = Some(value?);
    Ok(())
}
