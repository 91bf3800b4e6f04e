//! One error type, and the one function that decides what to do about it.

use std::fmt::Display;

use crate::site::SiteError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: Kind,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A server or broker is down, refuses the login, or is short of resources.
    Unreachable,
    /// The database broke a deadlock or gave up on a lock.
    Contention,
    /// What we knew of a table or of the log no longer holds, and must be read again.
    Outdated,
    /// The target's rows are not what a change expects.
    Mismatch,
    /// A server rejects a value or a statement, and will do so again.
    Refused,
    /// Stored or queued data is damaged, or something that replication needs is gone.
    Damaged,
    /// The command line or the site file is wrong.
    Usage,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// Go back to the last durable state and try again.
    Retry,
    /// Find the rows concerned and apply the conflict rules.
    Conflict,
    /// Keep everything, say why, and wait for a person.
    Stop,
    Exit,
}

impl Kind {
    pub fn because(self, message: impl Display) -> Error {
        Error { kind: self, message: message.to_string() }
    }
}

impl Error {
    pub fn outcome(&self) -> Outcome {
        match self.kind {
            Kind::Unreachable | Kind::Contention | Kind::Outdated => Outcome::Retry,
            Kind::Mismatch => Outcome::Conflict,
            Kind::Refused | Kind::Damaged => Outcome::Stop,
            Kind::Usage => Outcome::Exit,
        }
    }

    /// Says where it happened, keeping the kind.
    pub fn within(self, place: impl Display) -> Self {
        self.kind.because(format_args!("{place}: {}", self.message))
    }
}

impl From<SiteError> for Error {
    fn from(error: SiteError) -> Self {
        Kind::Usage.because(error)
    }
}
