//! What a verb has to say, as text or as JSON.

use std::fmt;

use serde::Serialize;

pub trait Report: Serialize + fmt::Display {
    fn is_fine(&self) -> bool;
}

#[derive(Serialize)]
pub struct Verdict {
    ok: bool,
    summary: String,
    /// Each with its cause and the next command.
    problems: Vec<String>,
}

impl Verdict {
    /// It is fine if there are no problems.
    pub fn of(problems: Vec<String>, if_fine: impl Into<String>, if_not: impl Into<String>) -> Self {
        if problems.is_empty() { Self::fine(if_fine) } else { Self::failed(if_not, problems) }
    }

    pub fn fine(summary: impl Into<String>) -> Self {
        Self { ok: true, summary: summary.into(), problems: Vec::new() }
    }

    pub fn failed(summary: impl Into<String>, problems: Vec<String>) -> Self {
        Self { ok: false, summary: summary.into(), problems }
    }
}

impl Report for Verdict {
    fn is_fine(&self) -> bool {
        self.ok
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.summary, if self.problems.is_empty() { "." } else { ":" })?;
        self.problems.iter().try_for_each(|problem| write!(f, "\n  - {problem}"))
    }
}
