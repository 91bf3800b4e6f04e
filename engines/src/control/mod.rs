//! Reading and writing the control tables, in SQL that every engine runs. Each engine creates them itself.

pub mod capture;
pub mod progress;
pub mod receive;

use qrep_common::wire::Note;
use qrep_common::{Kind, Result};

use crate::session::{Record, Side, Sql, Value};

/// Of the control tables' columns and their meaning.
pub const FORMAT_VERSION: u32 = 1;

/// The tables that every engine has. The first is the one whose presence marks the side.
pub(crate) fn tables(side: Side) -> &'static [&'static str] {
    match side {
        Side::Capture => &["ibmqrep_capparms", "ibmqrep_subs", "ibmqrep_sendqueues", SIGNAL_TABLE],
        // The exceptions stay: they may hold the only copy of a row.
        Side::Apply => {
            &["ibmqrep_applyparms", "ibmqrep_recvqueues", "ibmqrep_targets", "ibmqrep_donemsg", "ibmqrep_spill"]
        }
    }
}

pub(crate) const SIGNAL_TABLE: &str = "ibmqrep_signal";

fn check_version(version: u32) -> Result<()> {
    if version == FORMAT_VERSION {
        return Ok(());
    }
    Err(Kind::Damaged.because(format_args!(
        "the control tables have format version {version}, and this program reads {FORMAT_VERSION}. Upgrade it"
    )))
}

async fn all<T>(
    db: &dyn Sql,
    sql: &str,
    parameters: &[Value],
    read: impl Fn(&mut Record) -> Result<T>,
) -> Result<Vec<T>> {
    db.query(sql, parameters).await?.iter_mut().map(read).collect()
}

async fn run(db: &dyn Sql, sql: &str, parameters: &[Value]) -> Result<()> {
    db.query(sql, parameters).await.map(drop)
}

/// Runs `work` in one transaction of `db`.
pub async fn atomically<T>(db: &dyn Sql, work: impl Future<Output = Result<T>>) -> Result<T> {
    run(db, "begin", &[]).await?;
    let result = work.await;
    let ended = run(db, if result.is_ok() { "commit" } else { "rollback" }, &[]).await;
    result.and_then(|value| ended.map(|()| value))
}

/// Of capture, or of one receive queue. Anything but `Active` comes with a cause.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// `asnclp` has not finished creating it.
    New,
    Active,
    /// Held up by something that may pass by itself.
    Waiting,
    Stopped,
    /// An operator has asked for another try.
    Resuming,
}

impl State {
    const LETTERS: [(State, &str); 5] =
        [(State::New, "N"), (State::Active, "A"), (State::Waiting, "W"), (State::Stopped, "I"), (State::Resuming, "R")];

    fn letter(self) -> Value {
        Self::LETTERS.iter().find(|(state, _)| *state == self).map(|(_, letter)| *letter).into()
    }

    fn read(record: &mut Record) -> Result<Self> {
        let text = record.text()?;
        let found = Self::LETTERS.iter().find(|(_, letter)| *letter == text);
        found.map(|(state, _)| *state).ok_or_else(|| Kind::Damaged.because("a control table holds an unknown state"))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SubscriptionState {
    New,
    Loading,
    Active,
}

impl SubscriptionState {
    /// The subscription that a note speaks of, and its new state.
    fn of(note: &Note) -> Option<(&str, Self)> {
        match note {
            Note::Loading { subscription } => Some((subscription, Self::Loading)),
            Note::Active { subscription } => Some((subscription, Self::Active)),
            Note::Marker(_) => None,
        }
    }
    fn letter(self) -> Value {
        match self {
            Self::New => "N",
            Self::Loading => "L",
            Self::Active => "A",
        }
        .into()
    }

    fn read(record: &mut Record) -> Result<Self> {
        Ok(match record.text()?.as_str() {
            "A" => Self::Active,
            "L" => Self::Loading,
            _ => Self::New,
        })
    }
}
