//! `qrep status`.

use std::collections::BTreeMap;
use std::fmt;

use futures_util::future::join_all;
use qrep_common::Result;
use qrep_common::broker::Broker;
use qrep_common::definition::START_OVER;
use qrep_common::site::{QManager, Site};
use qrep_engines::control::{State, SubscriptionState};
use serde::Serialize;

use crate::health::{self, Condition};
use crate::lag::Lag;
use crate::observer::{Observer, promptly};
use crate::report::{Report, Verdict};
use crate::snapshot::{Place, Presence};
use crate::table;
use crate::view::{Route, Scope, View};

#[derive(Serialize)]
pub struct Status {
    #[serde(flatten)]
    verdict: Verdict,
    programs: Vec<ProgramRow>,
    queues: Vec<QueueRow>,
    subscriptions: Vec<SubscriptionRow>,
}

#[derive(Serialize)]
struct ProgramRow {
    program: &'static str,
    server: String,
    schema: String,
    state: &'static str,
}

#[derive(Serialize)]
struct QueueRow {
    qmap: String,
    from: String,
    to: String,
    receive_queue: String,
    state: &'static str,
    depth: Option<u32>,
    lag_seconds: Option<f64>,
    retained_log_bytes: Option<u64>,
}

#[derive(Serialize)]
struct SubscriptionRow {
    qsub: String,
    qmap: String,
    source: String,
    target: String,
    state: &'static str,
}

pub async fn run(site: &Site, scope: &Scope) -> Result<Status> {
    let snapshot = Observer::new(site).observe().await;
    let view = View::of(&snapshot, scope)?;
    let mut problems = health::texts(health::problems(&view));
    if view.routes.is_empty() && view.failures.is_empty() {
        problems.push("nothing is set up: there is no queue map. Write a script and run: asnclp -f FILE".into());
    }
    let depths = join_all(view.routes.iter().map(|route| depth(site, route))).await;
    let mut queues = Vec::new();
    for (route, depth) in view.routes.iter().zip(depths) {
        problems.extend(depth.clone().err().filter(|problem| !problems.contains(problem)));
        queues.push(queue_row(route, depth.ok()));
    }
    Ok(Status {
        verdict: Verdict::of(problems, "Replication is healthy", "Replication needs attention"),
        programs: program_rows(&view),
        queues,
        subscriptions: view.routes.iter().flat_map(subscription_rows).collect(),
    })
}

/// The error is a problem to show.
async fn depth(site: &Site, route: &Route<'_>) -> Result<u32, String> {
    let Route { map, receive_queue, from, to, .. } = route;
    let server = site.server(&to.server).or_else(|_| site.server(&from.server)).map_err(|error| error.to_string())?;
    let name = &server.qmanager.name;
    match promptly("broker", name, ask_broker(&server.qmanager, receive_queue)).await {
        Ok(Some(depth)) => Ok(depth),
        Ok(None) => {
            Err(format!("queue {receive_queue} of queue map {map} is missing from broker {name}. {START_OVER}"))
        }
        Err(error) => Err(health::of_failure(&error).text),
    }
}

async fn ask_broker(qmanager: &QManager, queue: &str) -> Result<Option<u32>> {
    let broker = Broker::connect(qmanager, "qrep status").await?;
    let depth = broker.depth(queue).await;
    broker.close().await;
    depth
}

fn program_rows(view: &View) -> Vec<ProgramRow> {
    let row = |program, place: &Place, presence, state| ProgramRow {
        program,
        server: place.server.clone(),
        schema: place.schema.clone(),
        state: match (presence, state) {
            (Presence::Down, _) => "down",
            (Presence::Starting, _) => "starting",
            (Presence::Running, State::Stopped) => "stopped",
            (Presence::Running, State::Waiting) => "waiting",
            (Presence::Running, _) => "running",
        },
    };
    // One qapply serves all the queues of its place, each of which has a state of its own.
    let mut appliers = BTreeMap::new();
    for receiver in view.routes.iter().filter_map(|route| route.receiver) {
        let presence = appliers.entry(&receiver.place).or_insert(Presence::Down);
        *presence = receiver.presence.max(*presence);
    }
    let captures =
        view.captures.iter().map(|found| row("qcapture", &found.place, found.presence, found.parameters.state));
    captures
        .chain(appliers.into_iter().map(|(place, presence)| row("qapply", place, presence, State::Active)))
        .collect()
}

fn queue_row(route: &Route, depth: Option<u32>) -> QueueRow {
    QueueRow {
        qmap: route.map.to_owned(),
        from: route.from.to_string(),
        to: route.to.to_string(),
        receive_queue: route.receive_queue.to_owned(),
        state: match health::condition(route) {
            Condition::Unknown => "unknown",
            Condition::Down => "down",
            Condition::Starting | Condition::Unfed => "starting",
            Condition::Stopped => "stopped",
            Condition::Waiting => "waiting",
            Condition::TryingAgain => "trying again",
            Condition::Stale => "stale",
            Condition::Active => "active",
        },
        depth,
        lag_seconds: health::lag(route).map(Lag::seconds),
        retained_log_bytes: route.sender.and_then(|(capture, _)| capture.log.retained_bytes),
    }
}

fn subscription_rows(route: &Route) -> impl Iterator<Item = SubscriptionRow> {
    route.subscriptions.iter().map(|subscription| SubscriptionRow {
        qsub: subscription.name.to_owned(),
        qmap: route.map.to_owned(),
        source: subscription.source.to_string(),
        target: subscription.target.to_string(),
        state: match subscription.state {
            Some(SubscriptionState::New) => "new",
            Some(SubscriptionState::Loading) => "loading",
            Some(SubscriptionState::Active) => "active",
            None if route.receiver.is_some() => "missing",
            None => "unknown",
        },
    })
}

impl Report for Status {
    fn is_fine(&self) -> bool {
        self.verdict.is_fine()
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let programs =
            self.programs.iter().map(|row| [row.program, &row.server, &row.schema, row.state].map(String::from));
        table::write(f, ["PROGRAM", "SERVER", "SCHEMA", "STATE"], programs)?;

        let queues = self.queues.iter().map(|row| {
            let [depth, lag, retained] = [
                row.depth.map(|depth| depth.to_string()),
                row.lag_seconds.map(|seconds| format!("{seconds:.3} s")),
                row.retained_log_bytes.map(|bytes| format!("{:.1} MB", bytes as f64 / f64::from(1 << 20))),
            ]
            .map(|cell| cell.unwrap_or_else(|| "-".into()));
            [&row.qmap, &row.from, &row.to, &row.receive_queue, row.state, &depth, &lag, &retained].map(String::from)
        });
        table::write(f, ["QUEUE MAP", "FROM", "TO", "QUEUE", "STATE", "DEPTH", "LAG", "RETAINED LOG"], queues)?;

        let subscriptions = self.subscriptions.iter();
        let subscriptions =
            subscriptions.map(|row| [&row.qsub, &row.qmap, &row.source, &row.target, row.state].map(String::from));
        table::write(f, ["SUBSCRIPTION", "QUEUE MAP", "SOURCE", "TARGET", "STATE"], subscriptions)?;
        self.verdict.fmt(f)
    }
}
