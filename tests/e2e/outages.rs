//! The programs outlive each server's outage without being restarted.

use std::thread;
use std::time::Duration;

use qrep_deploy::{Error, Role, Server};

use crate::fixture::{Fixture, OrFail, wait_until, wait_until_published};
use crate::ledger;

const BACKLOG: u32 = 20_000;

fn flowing() -> Fixture {
    let mut test = Fixture::alone(ledger::SCHEMA);
    test.replicate(&["ledger"]);
    test
}

/// Takes a server down while a backlog is on its way.
fn outage(pick: fn(&Fixture) -> &Server, end: fn(&Server) -> Result<(), Error>) {
    let mut test = flowing();
    // RabbitMQ 3.10 does not recover a quorum queue that was declared just before it was killed.
    thread::sleep(Duration::from_secs(2));
    test.as_long_backlog(BACKLOG.into(), "insert into ledger values (n)");
    wait_until(&test.target, "exists (table ledger)");

    let server = pick(&test);
    end(server).or_fail();
    test.expect_qrep(&["status"], 1, &[]);
    server.start().or_fail();

    test.at_source(&ledger::entry(BACKLOG + 1));
    ledger::expect_each_once(&mut test, BACKLOG + 1);
    test.expect_qrep(&["status"], 0, &[]);
}

#[test]
fn the_source_crashes() {
    outage(|test| test.source.server(), Server::crash);
}

/// A server that shuts down waits for its log's readers to confirm all that it has sent.
#[test]
fn the_source_shuts_down() {
    outage(|test| test.source.server(), Server::stop);
}

#[test]
fn the_target_crashes() {
    outage(|test| test.target.server(), Server::crash);
}

#[test]
fn the_broker_crashes() {
    outage(|test| &test.sandbox.broker.server, Server::crash);
}

#[test]
fn each_program_needs_only_its_own_server() {
    let mut test = flowing();
    test.stop(Role::Apply).or_fail();
    test.target.server().crash().or_fail();
    test.kill_and_restart(Role::Capture);
    test.at_source(&ledger::entries(1, 100));
    wait_until_published(&test.source);

    test.source.server().crash().or_fail();
    test.target.server().start().or_fail();
    test.start(Role::Apply, &[]).or_fail();
    wait_until(&test.target, "count(*) = 100 from ledger");

    test.source.server().start().or_fail();
    ledger::expect_each_once(&mut test, 100);
}

#[test]
fn a_memory_alarm_is_shown_and_loses_nothing() {
    let mut test = flowing();
    let alarm = test.sandbox.broker.raise_memory_alarm().or_fail();
    let writer = test.keep_writing(ledger::entry);
    test.expect_unhealthy_soon(&["alarm"]);
    drop(alarm);
    ledger::expect_each_once(&mut test, writer.stop().or_fail());
    wait_until(&test.source, "state = 'A' from asn.ibmqrep_capparms");
    test.expect_qrep(&["status"], 0, &[]);
}
