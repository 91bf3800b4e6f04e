//! Pairing, narrowing and health, over made-up snapshots.

use qrep_common::Kind;
use qrep_common::definition::{Load, QueueMap, SourceTable, Subscription};
use qrep_common::position::{Commit, Position};
use qrep_common::shape::TableName;
use qrep_engines::control::capture::{Parameters, SendQueue};
use qrep_engines::control::progress::Floor;
use qrep_engines::control::receive::{QueueState, ReceiveQueue, Target};
use qrep_engines::control::{State, SubscriptionState};

use crate::health;
use crate::lag::SECOND;
use crate::snapshot::{Capture, Place, Presence, Receiver, Snapshot};
use crate::view::{Scope, View};

/// Subscription S on queue map M from A to B, and an idle server C.
fn healthy() -> Snapshot {
    let table = TableName { schema: "public".into(), name: "t".into() };
    let (name, queue) = (String::from("M"), String::from("q"));
    let map = QueueMap {
        is_portable: false,
        name,
        send_queue: queue.clone(),
        receive_queue: queue.clone(),
        heartbeat_seconds: 5,
        max_message_bytes: 4096,
    };
    let capture = Capture {
        place: Place::new("A", "asn"),
        presence: Presence::Running,
        parameters: Parameters {
            origin: 7,
            restart_queue: "r".into(),
            admin_queue: "a".into(),
            run: 1,
            state: State::Active,
            cause: String::new(),
        },
        log: Default::default(),
        clock_lead: 0,
        queues: vec![SendQueue { map, apply_server: "B".into(), apply_schema: "asn".into() }],
        subscriptions: vec![Subscription {
            name: "S".into(),
            queue_map: "M".into(),
            source: SourceTable { id: 1, name: table.clone(), key: Vec::new() },
            target: table.clone(),
            load: Load::Append,
        }],
    };
    let receiver = Receiver {
        place: Place::new("B", "asn"),
        queue: ReceiveQueue {
            name: queue.clone(),
            map: "M".into(),
            origin: 7,
            capture_server: "A".into(),
            capture_schema: "asn".into(),
            agents: 4,
            memory_limit_mb: 32,
            max_message_kb: 4,
        },
        presence: Presence::Running,
        state: QueueState { state: State::Active, cause: String::new(), stopped_at: Position(10) },
        floor: Floor { through: Commit { position: Position(10), time: 100 * SECOND }, ..Floor::default() },
        latency: 1000,
        read_at: 101 * SECOND,
        targets: vec![Target {
            subscription: "S".into(),
            queue,
            source: table.clone(),
            target: table,
            state: SubscriptionState::Loading,
        }],
    };
    Snapshot {
        captures: vec![capture],
        receivers: vec![receiver],
        servers: ["A", "B", "C"].map(|name| (name.into(), None)).into(),
    }
}

fn cut_off(snapshot: &mut Snapshot, server: &str) {
    snapshot.captures.retain(|capture| capture.place.server != server);
    snapshot.receivers.retain(|receiver| receiver.place.server != server);
    snapshot.servers.insert(server.into(), Some(Kind::Unreachable.because("no answer")));
}

#[test]
fn each_trouble_is_named_once_and_only_errors_are_stops() {
    // A change, and for each problem some of its words and whether it is a stop.
    type Case = (fn(&mut Snapshot), &'static [(&'static str, bool)]);
    let cases: &[Case] = &[
        (|_| {}, &[]),
        (|all| cut_off(all, "A"), &[("unreachable", false)]),
        (|all| cut_off(all, "B"), &[("unreachable", false)]),
        (|all| all.captures[0].presence = Presence::Down, &[("qcapture --server A", false)]),
        (|all| all.captures[0].parameters.state = State::Stopped, &[("is stopped", true)]),
        (|all| all.captures[0].parameters.state = State::Waiting, &[("is waiting", false)]),
        (|all| all.captures[0].log.faults.push("slot".into()), &[("slot", true)]),
        (|all| all.captures[0].clock_lead = 60 * SECOND, &[("is stale", false)]),
        (|all| all.captures[0].subscriptions.clear(), &[("run that again", false)]),
        (|all| all.captures[0].parameters.origin = 8, &[("not at B", true), ("not at A", true)]),
        (|all| all.receivers[0].targets.clear(), &[("subscription S", true)]),
        (|all| all.receivers[0].state.state = State::Stopped, &[("is stopped", true)]),
        (|all| all.receivers[0].state.stopped_at = Position(11), &[("trying again", false)]),
        (|all| all.receivers[0].floor.through.time = 0, &[("nothing has arrived", false)]),
        (
            |all| (all.receivers[0].presence, all.receivers[0].state.state) = (Presence::Starting, State::Stopped),
            &[("is starting", false)],
        ),
        (
            |all| (all.receivers[0].presence, all.receivers[0].state.cause) = (Presence::Down, "a gap".into()),
            &[("qapply --server B. It last reported: a gap", false)],
        ),
    ];
    for (change, expected) in cases {
        let mut snapshot = healthy();
        change(&mut snapshot);
        let found = health::problems(&View::of(&snapshot, &Scope::default()).unwrap());
        let agree = found
            .iter()
            .zip(*expected)
            .all(|(found, (words, is_stop))| found.text.contains(words) && found.is_stop == *is_stop);
        assert!(agree && found.len() == expected.len(), "{found:?} is not {expected:?}");
    }
}

#[test]
fn a_scope_keeps_both_ends_and_only_the_servers_that_may_matter() {
    // The scope, the server that is cut off, and how many routes and failures result.
    for ([server, qmap, qsub], lost, expected) in [
        ([None, None, None], Some("C"), Some((1, 1))),
        ([Some("b"), None, None], Some("C"), Some((1, 0))),
        ([Some("b"), None, None], Some("A"), Some((1, 1))),
        ([Some("c"), None, None], Some("A"), Some((0, 0))),
        ([None, Some("m"), Some("s")], Some("C"), Some((1, 0))),
        ([None, Some("other"), None], Some("C"), Some((0, 1))),
        ([None, Some("other"), None], None, None),
        ([None, None, Some("other")], None, None),
    ] {
        let mut snapshot = healthy();
        lost.into_iter().for_each(|server| cut_off(&mut snapshot, server));
        let scope = Scope { server: server.map(Into::into), qmap: qmap.map(Into::into), qsub: qsub.map(Into::into) };
        let found = View::of(&snapshot, &scope).ok().map(|view| (view.routes.len(), view.failures.len()));
        assert_eq!(found, expected, "{server:?} {qmap:?} {qsub:?} without {lost:?}");
    }
}
