//! `qrep resume`: asks apply to try its stopped queues again, and watches how that goes.

use std::time::Duration;

use qrep_common::Result;
use qrep_common::site::Site;
use qrep_engines::control::{State, receive};
use tokio::time::{Instant, sleep};

use crate::health::{self, Condition};
use crate::observer::Observer;
use crate::report::Verdict;
use crate::snapshot::{Place, Receiver};
use crate::view::{Route, Scope, View};

const BETWEEN_LOOKS: Duration = Duration::from_millis(100);
/// A qapply that is connecting again holds no lock for a moment.
const LONGEST_ABSENCE: Duration = Duration::from_secs(3);

/// A queue that has been asked to try again.
struct Attempt {
    map: String,
    place: Place,
    queue: String,
    /// When qapply was last seen to hold it.
    attended_at: Option<Instant>,
}

enum Progress {
    Cleared,
    Failed(String),
    Pending(String),
}

impl Attempt {
    fn progress(&mut self, view: &View) -> Progress {
        let is_own = |route: &&Route| route.to == self.place && route.receive_queue == self.queue;
        let Some((route, receiver)) =
            view.routes.iter().filter(is_own).find_map(|route| Some((route, route.receiver?)))
        else {
            return Progress::Pending(format!("queue map {} cannot be read at {}", self.map, self.place));
        };
        let condition = health::condition(route);
        if condition != Condition::Down {
            self.attended_at = Some(Instant::now());
        }
        let problem = health::of_queue(route).map(|problem| problem.text).unwrap_or_default();
        match condition {
            _ if receiver.state.state == State::Active && !receiver.has_uncleared_stop() => Progress::Cleared,
            Condition::Stopped => Progress::Failed(problem),
            Condition::Down if self.attended_at.is_none_or(|then| then.elapsed() > LONGEST_ABSENCE) => {
                Progress::Failed(format!("{problem}. Starting qapply tries the queue again"))
            }
            _ => Progress::Pending(problem),
        }
    }
}

/// What no request to apply can put right.
fn beyond_reach(view: &View) -> Vec<String> {
    let stopped =
        view.captures.iter().filter(|found| found.parameters.state == State::Stopped || !found.log.faults.is_empty());
    let captures = stopped.flat_map(|capture| health::of_capture(capture));
    let definitions = view.routes.iter().flat_map(|route| health::of_definition(view, route));
    health::texts(health::of_servers(view).chain(captures).chain(definitions.filter(|problem| problem.is_stop)))
}

pub async fn run(site: &Site, scope: &Scope, timeout: Duration) -> Result<Verdict> {
    let began = Instant::now();
    let mut observer = Observer::new(site);
    let snapshot = observer.observe().await;
    let view = View::of(&snapshot, scope)?;
    observer.keep_only(&view.servers);
    let mut problems = beyond_reach(&view);

    let mut attempts = Vec::new();
    let receivers = view.routes.iter().filter_map(|route| route.receiver);
    for Receiver { place, queue, .. } in receivers.filter(|receiver| receiver.has_uncleared_stop()) {
        let (map, place, queue) = (queue.map.clone(), place.clone(), queue.name.clone());
        match observer.ask(&place, async |db| receive::request_resume(db, &queue).await).await {
            Ok(()) => attempts.push(Attempt { map, place, queue, attended_at: None }),
            Err(error) => problems.push(format!("queue map {map} could not be asked: {error}. Run: qrep resume")),
        }
    }
    let maps: Vec<_> = attempts.iter().map(|attempt| attempt.map.as_str()).collect();
    let if_fine = if maps.is_empty() { "Nothing was stopped".into() } else { format!("Resumed {}", maps.join(", ")) };

    while !attempts.is_empty() {
        sleep(BETWEEN_LOOKS).await;
        let snapshot = observer.observe().await;
        let view = View::of(&snapshot, scope)?;
        attempts.retain_mut(|attempt| {
            match attempt.progress(&view) {
                Progress::Cleared => {}
                Progress::Failed(problem) => problems.push(problem),
                Progress::Pending(problem) if began.elapsed() >= timeout => {
                    problems.push(format!("timed out: {problem}"))
                }
                Progress::Pending(_) => return true,
            }
            false
        });
    }
    Ok(Verdict::of(problems, if_fine, "Not everything is running again"))
}
