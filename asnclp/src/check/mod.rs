//! Checks a whole script against the servers, changing nothing, and turns it into a plan.

mod control_tables;
mod outlook;
mod queue_map;
mod subscription;
mod tables;

use crate::connections::Connections;
use crate::failure::{At, Located, refusal, refuse};
use crate::names;
use crate::plan::{Action, Step};
use crate::settings::{Ends, Place, Task, Work};
use crate::syntax::{Side, Span};
use outlook::Outlook;
use subscription::MiddleTable;

struct Checker<'a> {
    connections: &'a mut Connections,
    outlook: Outlook,
    steps: Vec<Step>,
    /// Checked at the end, since a script may subscribe its tables in any order.
    middle_tables: Vec<MiddleTable>,
}

pub async fn plan(connections: &mut Connections, tasks: &[Task<'_>]) -> Located<Vec<Step>> {
    let mut outlook = Outlook::default();
    for task in tasks {
        for place in task.places() {
            outlook.read(connections.db(place), place).await.at(task.span)?;
        }
    }
    let mut checker = Checker { connections, outlook, steps: Vec::new(), middle_tables: Vec::new() };
    for Task { work, span } in tasks {
        match work {
            Work::CreateControlTables(place, Side::Capture, queues) => {
                checker.create_capture(place, queues, *span).await?;
            }
            Work::CreateControlTables(place, Side::Apply, _) => checker.create_apply(place, *span).await?,
            Work::DropControlTables(place, side) => checker.drop_control_tables(place, *side, *span).await?,
            Work::CreateQueueMap(ends, name, options) => checker.create_queue_map(ends, name, options, *span).await?,
            Work::CreateSubscriptions(ends, subscriptions) => {
                for subscription in *subscriptions {
                    checker.create_subscription(ends, subscription).await?;
                }
            }
        }
    }
    checker.check_middle_tables()?;
    Ok(checker.steps)
}

impl Checker<'_> {
    fn add(&mut self, action: Action, span: Span) {
        self.outlook.foresee(&action);
        self.steps.push(Step { action, span });
    }

    fn crosses_families(&self, ends: &Ends) -> bool {
        self.connections.db(&ends.capture).family() != self.connections.db(&ends.apply).family()
    }

    fn skip(&mut self, why: String, span: Span) -> Located<()> {
        self.add(Action::Nothing(why), span);
        Ok(())
    }

    /// `map` is the queue map that may have the name already.
    fn check_queue_name(&self, place: &Place, queue: &str, map: Option<&str>, span: Span) -> Located<()> {
        names::check_queue(queue).map_err(|why| refusal(span, why))?;
        match self.outlook.user_of_queue(place, queue, map) {
            Some(user) => refuse(span, format!("queue {queue} is already used by {user}. Choose another name")),
            None => Ok(()),
        }
    }

    /// Messages in a queue that no control table here knows of are somebody else's. `clause` names the queue.
    async fn check_queue_is_empty(&mut self, place: &Place, queue: &str, clause: &str, span: Span) -> Located<()> {
        let depth = self.connections.broker(place).await.at(span)?.depth(queue).await.at(span)?;
        if depth.unwrap_or(0) == 0 || self.outlook.deletes_queue(place, queue) {
            return Ok(());
        }
        let remedy = format!("Name another with {clause}, or, if that one is gone: rabbitmqctl delete_queue {queue}");
        refuse(span, format!("queue {queue} holds messages of another installation. {remedy}"))
    }
}

/// The first setting, of `(name, stored, wanted)`, that keeps a definition from being the one that exists.
fn check_unchanged(what: &str, settings: &[(&str, String, String)], span: Span) -> Located<()> {
    match settings.iter().find(|(_, stored, wanted)| stored != wanted) {
        Some((setting, stored, wanted)) => {
            let remedy = "Make the script agree, or use another name";
            refuse(span, format!("{what} already exists with {setting} {stored}, not {wanted}. {remedy}"))
        }
        None => Ok(()),
    }
}

fn setting<'a, T: ToString>(name: &'a str, stored: &T, wanted: &T) -> (&'a str, String, String) {
    (name, stored.to_string(), wanted.to_string())
}
