//! Turns ASNCLP text into a syntax tree.
//!
//! Every clause of the language takes effect, is accepted with a notice because it only concerns IBM's platforms,
//! or is refused by name. The tables in `statements`, `queues` and `subscriptions` say which; to support one more
//! clause, give its row a reader and the tree a field.

mod ast;
mod clauses;
mod diagnostic;
mod lexer;
mod parser;
mod queues;
mod secrets;
mod statements;
mod subscriptions;
#[cfg(test)]
mod tests;

pub use ast::*;
pub use diagnostic::{Diagnostic, Source, Span};
use statements::LastSemicolon;

pub const MAX_SCRIPT_BYTES: usize = 64 << 20;

/// Parses a whole script, stopping at the first error.
pub fn parse(text: &str) -> Result<Script, Diagnostic> {
    statements::script(text, LastSemicolon::Required)
}

/// Parses a line typed at the prompt, which needs no `;`. A blank line or a comment gives no statements.
pub fn parse_line(line: &str) -> Result<Script, Diagnostic> {
    statements::script(line, LastSemicolon::Optional)
}
