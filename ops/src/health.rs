//! What is wrong in a view, each thing with its cause and the next command.

use qrep_common::definition::{DEFAULT_HEARTBEAT_SECONDS, START_OVER};
use qrep_common::{Error, Outcome};
use qrep_engines::control::State;

use crate::lag::Lag;
use crate::snapshot::{Capture, Place, Presence, Receiver};
use crate::view::{Route, View};

const RUN_AGAIN: &str = "If its script was interrupted, run that again";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    /// An error, as opposed to something that is worth waiting for.
    pub is_stop: bool,
    pub text: String,
}

fn stop(text: String) -> Problem {
    Problem { is_stop: true, text }
}

fn delay(text: String) -> Problem {
    Problem { is_stop: false, text }
}

pub fn texts(problems: impl IntoIterator<Item = Problem>) -> Vec<String> {
    problems.into_iter().map(|problem| problem.text).collect()
}

pub fn problems(view: &View) -> Vec<Problem> {
    let captures = view.captures.iter().flat_map(|capture| of_capture(capture));
    let routes = view.routes.iter().flat_map(|route| of_definition(view, route).into_iter().chain(of_queue(route)));
    of_servers(view).chain(captures).chain(routes).collect()
}

pub fn of_servers(view: &View) -> impl Iterator<Item = Problem> {
    view.failures.values().map(of_failure)
}

/// Of a server or broker that could not be read.
pub fn of_failure(error: &Error) -> Problem {
    match error.outcome() {
        Outcome::Retry => {
            delay(format!("{error}. It is unreachable: check that it runs, and its URL in the site file"))
        }
        Outcome::Conflict | Outcome::Stop | Outcome::Exit => stop(error.to_string()),
    }
}

fn down(program: &str, place: &Place, last_cause: &str) -> String {
    let text = format!("{program} is down at {place}. Run: {}", place.command(program));
    if last_cause.is_empty() { text } else { format!("{text}. It last reported: {last_cause}") }
}

pub fn of_capture(capture: &Capture) -> Vec<Problem> {
    let Capture { place, parameters, log, .. } = capture;
    let cause = &parameters.cause;
    let own = match (capture.presence, parameters.state) {
        (_, State::New) => Some(delay(format!("the capture control tables at {place} are unfinished. {RUN_AGAIN}"))),
        (Presence::Down, _) => Some(delay(down("qcapture", place, cause))),
        (Presence::Starting, _) => Some(delay(format!("qcapture at {place} is starting. Run: qrep wait"))),
        (Presence::Running, State::Active | State::Resuming) => None,
        (Presence::Running, State::Stopped) if log.faults.contains(cause) => None,
        (Presence::Running, State::Stopped) => {
            Some(stop(format!("qcapture at {place} is stopped, and tries again by itself: {cause}")))
        }
        (Presence::Running, State::Waiting) => {
            Some(delay(format!("qcapture at {place} is waiting, and goes on once this is put right: {cause}")))
        }
    };
    log.faults.iter().map(|fault| stop(format!("capture at {place} is stopped: {fault}"))).chain(own).collect()
}

/// Where the two ends, both within reach, disagree about what exists.
pub fn of_definition(view: &View, route: &Route) -> Vec<Problem> {
    let Route { map, from, to, .. } = route;
    if [from, to].iter().any(|end| view.failures.contains_key(end.server.as_str())) {
        return Vec::new();
    } else if route.sender.is_none() {
        return vec![stop(format!("queue map {map} exists at {to} but not at {from}. {RUN_AGAIN}. {START_OVER}"))];
    } else if route.receiver.is_none() {
        return vec![stop(format!("queue map {map} exists at {from} but not at {to}. {START_OVER}"))];
    }
    let lopsided = route.subscriptions.iter().filter_map(|subscription| {
        let name = subscription.name;
        match (subscription.is_captured, subscription.state) {
            (true, Some(_)) => None,
            (true, None) => Some(stop(format!("subscription {name} exists at {from} but not at {to}. {START_OVER}"))),
            (false, _) => Some(delay(format!("subscription {name} exists at {to} but not at {from}. {RUN_AGAIN}"))),
        }
    });
    lopsided.collect()
}

/// `None` if it is unknown, or nothing has arrived yet.
pub fn lag(route: &Route) -> Option<Lag> {
    let Receiver { floor, latency, read_at, .. } = route.receiver.filter(|end| end.floor.through.time != 0)?;
    let (clock_lead, heartbeat) = match route.sender {
        Some((capture, queue)) => (capture.clock_lead, queue.map.heartbeat_seconds),
        None => (0, DEFAULT_HEARTBEAT_SECONDS),
    };
    Some(Lag::of(read_at.saturating_add(clock_lead).saturating_sub(floor.through.time), *latency, heartbeat))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Unknown,
    Down,
    Starting,
    Stopped,
    Waiting,
    TryingAgain,
    /// Apply is ready, and nothing has come.
    Unfed,
    Stale,
    Active,
}

pub fn condition(route: &Route) -> Condition {
    let Some(receiver) = route.receiver else { return Condition::Unknown };
    match (receiver.presence, receiver.state.state, lag(route)) {
        (Presence::Down, ..) => Condition::Down,
        (Presence::Starting, ..) => Condition::Starting,
        (_, State::Stopped, _) => Condition::Stopped,
        (_, State::Waiting, _) => Condition::Waiting,
        _ if receiver.has_uncleared_stop() => Condition::TryingAgain,
        (.., None) => Condition::Unfed,
        (.., Some(lag)) if lag.is_stale => Condition::Stale,
        (.., Some(_)) => Condition::Active,
    }
}

pub fn of_queue(route: &Route) -> Option<Problem> {
    let (Route { map, from, to, .. }, cause) = (route, &route.receiver?.state.cause);
    let text = match condition(route) {
        Condition::Unknown | Condition::Active => return None,
        Condition::Stopped => return Some(stop(format!("queue map {map} is stopped at {to}: {cause}"))),
        Condition::Down => format!("is not being applied: {}", down("qapply", to, cause)),
        Condition::Starting => format!("is starting at {to}. Run: qrep wait"),
        Condition::Waiting => format!("is waiting at {to}, and goes on once this is put right: {cause}"),
        Condition::TryingAgain => format!("is trying again at {to}, and is not yet past its stop. Run: qrep resume"),
        Condition::Unfed => format!("is starting: nothing has arrived from {from} yet. Run: qrep wait"),
        Condition::Stale => {
            let behind = lag(route)?.seconds();
            format!("is stale: {to} is {behind:.0} s behind {from}. If nothing else is wrong, run: qrep wait")
        }
    };
    Some(delay(format!("queue map {map} {text}")))
}
