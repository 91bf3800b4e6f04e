//! What a script says. Whatever it leaves out is `None`: defaults belong to the checker.

use std::fmt;

pub use qrep_engines::session::Side;

use super::{Diagnostic, Span};

#[derive(Debug, Clone, PartialEq)]
pub struct Script {
    pub statements: Vec<Statement>,
    /// Text that was accepted but has no effect, for the user to see.
    pub notices: Vec<Diagnostic>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Statement {
    pub kind: StatementKind,
    pub span: Span,
}

#[derive(Debug, Clone, PartialEq)]
pub enum StatementKind {
    /// `ASNCLP SESSION SET TO Q REPLICATION`
    Session,
    SetServer {
        side: Side,
        server: Name,
    },
    /// The schema is `None` for `TO DEFAULT`.
    SetSchema {
        side: Side,
        schema: Option<Name>,
    },
    SetQManager {
        side: Side,
        qmanager: Name,
    },
    SetRunScriptNow,
    CreateControlTables {
        side: Side,
        queues: ControlQueues,
    },
    DropControlTables {
        side: Side,
    },
    CreateQueueMap {
        name: Name,
        options: Box<QueueMapOptions>,
    },
    CreateSubscriptions(Vec<Subscription>),
    /// Always the last statement of its script.
    Quit,
}

/// Only the capture side names any.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ControlQueues {
    pub restart_queue: Option<Name>,
    pub admin_queue: Option<Name>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct QueueMapOptions {
    pub description: Option<String>,
    pub admin_queue: Option<Name>,
    pub receive_queue: Option<Name>,
    pub send_queue: Option<Name>,
    pub apply_agents: Option<u32>,
    pub memory_limit_mb: Option<u32>,
    pub heartbeat_seconds: Option<u32>,
    pub max_message_kb: Option<u32>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Subscription {
    pub source: TableName,
    pub options: SubscriptionOptions,
    pub span: Span,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct SubscriptionOptions {
    pub name: Option<Name>,
    pub description: Option<String>,
    /// The subscription's own `REPLQMAP`, or else that of its statement.
    pub queue_map: Option<Name>,
    pub load_phase: Option<LoadPhase>,
    pub target: Option<Target>,
    pub existing_data: Option<ExistingData>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Target {
    pub table: Option<TableName>,
    /// The script says `EXIST TARGET`.
    pub must_exist: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LoadPhase {
    /// `HAS LOAD PHASE I`
    Internal,
    /// `HAS LOAD PHASE N`
    NoLoad,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExistingData {
    Replace,
    Append,
}

/// Displays as it was written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Name {
    /// In its original letter case, without quotes; never empty.
    pub text: String,
    pub quoted: bool,
    pub span: Span,
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.quoted { write!(f, "\"{}\"", self.text.replace('"', "\"\"")) } else { f.write_str(&self.text) }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TableName {
    pub schema: Option<Name>,
    pub name: Name,
}

impl TableName {
    pub fn span(&self) -> Span {
        self.schema.as_ref().unwrap_or(&self.name).span.to(self.name.span)
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.schema {
            Some(schema) => write!(f, "{schema}.{}", self.name),
            None => self.name.fmt(f),
        }
    }
}
