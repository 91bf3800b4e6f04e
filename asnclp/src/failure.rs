//! An error, and the place in the script that led to it.

use std::fmt::Display;

use qrep_common::{Error, Kind};

use crate::syntax::{Diagnostic, Source, Span};

pub type Located<T> = Result<T, Failure>;

#[derive(Debug)]
pub struct Failure {
    kind: Kind,
    diagnostic: Diagnostic,
}

impl Failure {
    pub fn render(&self, source: &Source) -> Error {
        self.kind.because(source.render(&self.diagnostic))
    }
}

impl From<Diagnostic> for Failure {
    fn from(diagnostic: Diagnostic) -> Self {
        Self { kind: Kind::Refused, diagnostic }
    }
}

pub fn refusal(span: Span, why: impl Display) -> Failure {
    Diagnostic::new(why.to_string(), span).into()
}

pub fn refuse<T>(span: Span, why: impl Display) -> Located<T> {
    Err(refusal(span, why))
}

pub trait At<T> {
    fn at(self, span: Span) -> Located<T>;
}

impl<T> At<T> for qrep_common::Result<T> {
    fn at(self, span: Span) -> Located<T> {
        self.map_err(|error| Failure { kind: error.kind, diagnostic: Diagnostic::new(error.message, span) })
    }
}
