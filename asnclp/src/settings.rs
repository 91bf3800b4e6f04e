//! Follows the `SET` statements, to learn where each of the others takes effect.

use std::fmt;

use qrep_common::definition::DEFAULT_CONTROL_SCHEMA;
use qrep_common::site::{Server, Site};

use crate::failure::{Located, refusal, refuse};
use crate::names;
use crate::syntax::{ControlQueues, Name, QueueMapOptions, Script, Side, Span, StatementKind, Subscription};

/// One control schema at one server.
#[derive(Debug, Clone)]
pub struct Place {
    pub server: Server,
    pub schema: String,
}

/// The server's name and the schema.
pub type PlaceKey = (String, String);

impl Place {
    pub fn key(&self) -> PlaceKey {
        (self.server.name.clone(), self.schema.clone())
    }

    pub fn is(&self, server: &str, schema: &str) -> bool {
        self.server.name == server && self.schema == schema
    }

    /// A site file may list one database under two names.
    pub fn shares_database(&self, other: &Place) -> bool {
        self.server.url.expose().ok() == other.server.url.expose().ok()
    }

    pub fn shares_broker(&self, other: &Place) -> bool {
        self.server.qmanager.name == other.server.qmanager.name
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "server {} (schema {})", self.server.name, self.schema)
    }
}

#[derive(Debug, Clone)]
pub struct Ends {
    pub capture: Place,
    pub apply: Place,
}

/// A statement that changes something.
pub struct Task<'a> {
    pub work: Work<'a>,
    pub span: Span,
}

pub enum Work<'a> {
    CreateControlTables(Place, Side, &'a ControlQueues),
    DropControlTables(Place, Side),
    CreateQueueMap(Box<Ends>, &'a Name, &'a QueueMapOptions),
    CreateSubscriptions(Box<Ends>, &'a [Subscription]),
}

impl Task<'_> {
    pub fn places(&self) -> Vec<&Place> {
        match &self.work {
            Work::CreateControlTables(place, ..) | Work::DropControlTables(place, _) => vec![place],
            Work::CreateQueueMap(ends, ..) | Work::CreateSubscriptions(ends, _) => vec![&ends.capture, &ends.apply],
        }
    }
}

#[derive(Default)]
pub struct Settings {
    capture: SideSettings,
    apply: SideSettings,
}

#[derive(Default)]
struct SideSettings {
    server: Option<Server>,
    schema: Option<String>,
    /// Named before any server was, and still to be compared with that server's.
    qmanager: Option<String>,
}

impl SideSettings {
    fn compare_qmanager(&mut self, span: Span) -> Located<()> {
        if let Some(Server { name, qmanager, .. }) = &self.server
            && let Some(named) = self.qmanager.take().filter(|named| *named != qmanager.name)
        {
            let actual = &qmanager.name;
            let remedy = "Correct one of them, or remove SET QMANAGER";
            return refuse(span, format!("the site file gives server {name} qmanager {actual}, not {named}. {remedy}"));
        }
        Ok(())
    }
}

impl Settings {
    pub fn follow<'a>(&mut self, site: &Site, script: &'a Script) -> Located<Vec<Task<'a>>> {
        let mut tasks = Vec::new();
        for statement in &script.statements {
            let span = statement.span;
            tasks.extend(self.follow_one(site, &statement.kind, span)?.map(|work| Task { work, span }));
        }
        Ok(tasks)
    }

    fn follow_one<'a>(&mut self, site: &Site, kind: &'a StatementKind, span: Span) -> Located<Option<Work<'a>>> {
        Ok(match kind {
            StatementKind::Session | StatementKind::SetRunScriptNow | StatementKind::Quit => None,
            StatementKind::SetServer { side, server } => {
                let found = site.server(&server.text).map_err(|error| refusal(server.span, error))?;
                self.side(*side).server = Some(found.clone());
                self.side(*side).compare_qmanager(server.span)?;
                None
            }
            StatementKind::SetSchema { side, schema } => {
                let checked = |name: &Name| names::control_schema(&name.text).map_err(|why| refusal(name.span, why));
                self.side(*side).schema = schema.as_ref().map(checked).transpose()?;
                None
            }
            StatementKind::SetQManager { side, qmanager } => {
                let found = site.qmanager(&qmanager.text).map_err(|error| refusal(qmanager.span, error))?;
                self.side(*side).qmanager = Some(found.name.clone());
                self.side(*side).compare_qmanager(qmanager.span)?;
                None
            }
            StatementKind::CreateControlTables { side, queues } => {
                Some(Work::CreateControlTables(self.place(*side, span)?, *side, queues))
            }
            StatementKind::DropControlTables { side } => Some(Work::DropControlTables(self.place(*side, span)?, *side)),
            StatementKind::CreateQueueMap { name, options } => {
                Some(Work::CreateQueueMap(self.ends(span)?, name, options))
            }
            StatementKind::CreateSubscriptions(list) => Some(Work::CreateSubscriptions(self.ends(span)?, list)),
        })
    }

    fn side(&mut self, side: Side) -> &mut SideSettings {
        match side {
            Side::Capture => &mut self.capture,
            Side::Apply => &mut self.apply,
        }
    }

    fn place(&mut self, side: Side, span: Span) -> Located<Place> {
        let SideSettings { server, schema, .. } = self.side(side);
        let Some(server) = server.clone() else {
            let role = if side == Side::Capture { "CAPTURE" } else { "TARGET" };
            return refuse(span, format!("this needs a server; put SET SERVER {role} TO DB name before it"));
        };
        Ok(Place { server, schema: schema.as_deref().unwrap_or(DEFAULT_CONTROL_SCHEMA).to_owned() })
    }

    fn ends(&mut self, span: Span) -> Located<Box<Ends>> {
        Ok(Box::new(Ends { capture: self.place(Side::Capture, span)?, apply: self.place(Side::Apply, span)? }))
    }
}
