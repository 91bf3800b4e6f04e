//! What a checked script will do, and how that is told.

use qrep_common::definition::{Load, Subscription};
use qrep_common::shape::TableName;
use qrep_engines::control::capture::{Parameters, SendQueue};
use qrep_engines::control::receive::ReceiveQueue;
use qrep_engines::definition::TableDefinition;
use qrep_engines::session::Side;

use crate::settings::{Ends, Place};
use crate::syntax::Span;

pub struct Step {
    pub action: Action,
    pub span: Span,
}

pub enum Action {
    /// Says why there is nothing to do.
    Nothing(String),
    CreateCapture {
        place: Place,
        parameters: Parameters,
        /// An interrupted script has stored the parameters.
        is_begun: bool,
    },
    CreateApply(Place),
    DropControlTables(Removal),
    CreateQueueMap(Box<NewQueueMap>),
    CreateTable {
        place: Place,
        name: TableName,
        definition: TableDefinition,
    },
    /// For a table that is subscribed already.
    PrepareTarget {
        place: Place,
        name: TableName,
        steps: Vec<String>,
    },
    Subscribe(Box<NewSubscription>),
}

pub struct Removal {
    pub place: Place,
    pub side: Side,
    pub send_queues: Vec<String>,
    pub queues: Vec<String>,
}

pub struct NewQueueMap {
    pub ends: Ends,
    pub send: SendQueue,
    pub receive: ReceiveQueue,
    pub admin_queue: String,
    pub description: Option<String>,
    /// An interrupted script has stored the receive queue.
    pub is_begun: bool,
}

pub struct NewSubscription {
    pub ends: Ends,
    pub definition: Subscription,
    pub receive_queue: String,
    pub description: Option<String>,
    /// What is done to the two tables, with the locks that it takes.
    pub steps: Vec<String>,
}

pub fn control_tables(side: Side, place: &Place) -> String {
    format!("the {} control tables at {place}", if side == Side::Capture { "capture" } else { "apply" })
}

impl Action {
    pub fn report(&self, dry_run: bool) -> String {
        let (summary, details) = match self {
            Action::Nothing(why) => return format!("skip: {why}"),
            Action::CreateCapture { place, parameters, .. } => (
                format!("create {}", control_tables(Side::Capture, place)),
                vec![
                    format!("create restart queue {}", parameters.restart_queue),
                    format!("create admin queue {}", parameters.admin_queue),
                    "make the server keep its log, once the transactions now open have ended".into(),
                ],
            ),
            Action::CreateApply(place) => (format!("create {}", control_tables(Side::Apply, place)), Vec::new()),
            Action::DropControlTables(Removal { place, side, send_queues, queues }) => {
                let senders = send_queues.iter().map(|name| format!("delete send queue {name}"));
                let queues = queues.iter().map(|name| format!("delete queue {name} and its messages"));
                (format!("drop {}", control_tables(*side, place)), senders.chain(queues).collect())
            }
            Action::CreateQueueMap(new) => {
                let (map, Ends { capture, apply }) = (&new.send.map, &new.ends);
                (
                    format!("create queue map {} from {} to {}", map.name, capture.server.name, apply.server.name),
                    vec![format!("create send queue {} and receive queue {}", map.send_queue, map.receive_queue)],
                )
            }
            Action::CreateTable { place, name, .. } => {
                (format!("create table {name} at server {}", place.server.name), Vec::new())
            }
            Action::PrepareTarget { place, name, steps } => {
                (format!("prepare table {name} at server {} again", place.server.name), steps.clone())
            }
            Action::Subscribe(new) => {
                let Subscription { name, queue_map, source, target, load } = &new.definition;
                let load = match load {
                    Load::None => "with no load",
                    Load::Append => "with a load",
                    Load::Replace => "with a load that replaces the target's rows",
                };
                let summary =
                    format!("create subscription {name}: {} to {target} over {queue_map}, {load}", source.name);
                (summary, new.steps.clone())
            }
        };
        let heading = format!("{}: {summary}", if dry_run { "plan" } else { "done" });
        details.iter().fold(heading, |text, detail| format!("{text}\n        {detail}"))
    }
}
