//! `qrep wait`: puts a marker in each source's log, and watches for it to pass each target's floor.

use std::collections::BTreeSet;
use std::collections::btree_map::{BTreeMap, Entry};
use std::time::Duration;

use qrep_common::definition::Signal;
use qrep_common::site::Site;
use qrep_common::{Outcome, Result};
use qrep_engines::control::{SubscriptionState, capture, progress, receive};
use qrep_engines::session::Session;
use tokio::time::{Instant, sleep, sleep_until};

use crate::health::{self, Problem};
use crate::observer::Observer;
use crate::report::Verdict;
use crate::snapshot::Place;
use crate::view::{Route, Scope, View};

const BETWEEN_HEALTH_CHECKS: Duration = Duration::from_millis(250);
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

pub async fn run(site: &Site, scope: &Scope, timeout: Option<Duration>) -> Result<Verdict> {
    let mut waiter = Waiter {
        observer: Observer::new(site),
        began: Instant::now(),
        goals: None,
        markers: BTreeMap::new(),
        problems: Vec::new(),
    };
    match tokio::time::timeout(timeout.unwrap_or(Duration::MAX), waiter.wait(scope)).await {
        Ok(verdict) => verdict,
        Err(_) => {
            let mut awaited: Vec<_> = match &waiter.goals {
                Some(goals) => goals.iter().map(Goal::describe).collect(),
                None => vec!["every server to be read".into()],
            };
            awaited.extend(health::texts(waiter.problems));
            Ok(Verdict::failed("Timed out, still waiting for", awaited))
        }
    }
}

/// What one queue map has still to do.
struct Goal {
    map: String,
    queue: String,
    from: Place,
    to: Place,
    has_passed_marker: bool,
    /// Of those that existed at the start, the ones not yet seen to be active behind the marker.
    subscriptions: BTreeSet<String>,
}

impl Goal {
    fn new(route: &Route) -> Self {
        let captured = route.subscriptions.iter().filter(|subscription| subscription.is_captured);
        Self {
            map: route.map.to_owned(),
            queue: route.receive_queue.to_owned(),
            from: route.from.clone(),
            to: route.to.clone(),
            has_passed_marker: false,
            subscriptions: captured.map(|subscription| subscription.name.to_owned()).collect(),
        }
    }

    fn is_reached(&self) -> bool {
        self.has_passed_marker && self.subscriptions.is_empty()
    }

    fn describe(&self) -> String {
        let Self { map, from, to, subscriptions, .. } = self;
        match subscriptions.first().filter(|_| self.has_passed_marker) {
            Some(first) => format!("subscription {first} to load at {to} ({} left on {map})", subscriptions.len()),
            None => format!("queue map {map} to bring {to} what was committed at {from}"),
        }
    }

    async fn look(&mut self, observer: &mut Observer<'_>, markers: &mut BTreeMap<Place, u64>) -> Result<()> {
        if !self.has_passed_marker {
            let marker = match markers.entry(self.from.clone()) {
                Entry::Occupied(written) => *written.get(),
                Entry::Vacant(slot) => {
                    let mark = async |db: &dyn Session| {
                        db.tend_published().await?;
                        capture::signal(db, &Signal::Marker).await
                    };
                    *slot.insert(observer.ask(&self.from, mark).await?)
                }
            };
            let (floor, _) = observer.ask(&self.to, async |db| progress::floor(db, &self.queue).await).await?;
            self.has_passed_marker = floor.marker >= marker;
        }
        if self.has_passed_marker {
            for target in observer.ask(&self.to, async |db| receive::targets(db).await).await? {
                if target.queue == self.queue && target.state == SubscriptionState::Active {
                    self.subscriptions.remove(&target.subscription);
                }
            }
        }
        Ok(())
    }
}

struct Waiter<'a> {
    observer: Observer<'a>,
    began: Instant,
    /// Those not yet reached. `None` until every server has been read, since any of them may have a queue map.
    goals: Option<Vec<Goal>>,
    /// The id of the marker that is known to have been written at each capture.
    markers: BTreeMap<Place, u64>,
    /// From the last health check.
    problems: Vec<Problem>,
}

impl Waiter<'_> {
    async fn wait(&mut self, scope: &Scope) -> Result<Verdict> {
        loop {
            let snapshot = self.observer.observe().await;
            let next_check = Instant::now() + BETWEEN_HEALTH_CHECKS;
            let view = View::of(&snapshot, scope)?;
            if self.goals.is_none() && view.routes.is_empty() && view.failures.is_empty() {
                return Ok(Verdict::fine("There is no queue map, and so nothing to wait for"));
            }
            // A snapshot is not of one instant, so a stop counts only if the next one shows it too.
            let had_stop = self.has_stop();
            self.problems = health::problems(&view);
            if self.has_stop() && had_stop {
                let stops = self.problems.drain(..).filter(|problem| problem.is_stop);
                return Ok(Verdict::failed("Replication has stopped", health::texts(stops)));
            }
            if !self.has_stop() {
                if self.goals.is_none() && view.failures.is_empty() {
                    self.goals = Some(view.routes.iter().map(Goal::new).collect());
                    self.observer.keep_only(&view.servers);
                }
                match self.poll(next_check).await {
                    Ok(true) => return Ok(Verdict::fine("Everything committed before the call is applied")),
                    Ok(false) => {}
                    Err(error) => return Ok(Verdict::failed("Cannot follow a marker", vec![error.to_string()])),
                }
            }
            sleep_until(next_check).await;
        }
    }

    fn has_stop(&self) -> bool {
        self.problems.iter().any(|problem| problem.is_stop)
    }

    /// True once every goal is reached.
    async fn poll(&mut self, until: Instant) -> Result<bool> {
        let Some(goals) = &mut self.goals else { return Ok(false) };

        while Instant::now() < until {
            for goal in goals.iter_mut() {
                match goal.look(&mut self.observer, &mut self.markers).await {
                    // The next health check connects again.
                    Err(error) if error.outcome() == Outcome::Retry => {}
                    other => other?,
                }
            }
            goals.retain(|goal| !goal.is_reached());
            if goals.is_empty() {
                return Ok(true);
            }

            sleep((self.began.elapsed() / 50).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
        Ok(false)
    }
}
