//! Each program dies on both sides of every hand-off, and every transaction still arrives once.
//!
//! With `QREP_FAULT=<point>:<n>`, a debug build aborts the n-th time it passes that point.
#![cfg(debug_assertions)]

use std::os::unix::process::ExitStatusExt;

use nix::sys::signal::Signal;
use qrep_deploy::Role;

use crate::fixture::{Fixture, OrFail, PATIENCE};
use crate::ledger::{self, HUGE};

#[track_caller]
fn start_with_fault(test: &mut Fixture, role: Role, point: &str, pass: u32) {
    test.start(role, &[("QREP_FAULT", &format!("{point}:{pass}"))]).or_fail();
}

#[track_caller]
fn expect_abort(test: &mut Fixture, role: Role) {
    let status = test.process(role).or_fail().wait(PATIENCE).or_fail();
    assert_eq!(status.signal(), Some(Signal::SIGABRT as i32), "{} ended with {status}", role.program());
}

/// The later deaths come while recovering from the earlier ones.
fn die_under_writes(role: Role, point: &str) {
    let mut test = Fixture::replicating(ledger::SCHEMA, &["ledger"]);
    let writer = test.keep_writing(ledger::entry);
    for pass in [3, 1, 2] {
        start_with_fault(&mut test, role, point, pass);
        expect_abort(&mut test, role);
    }
    test.start(role, &[]).or_fail();
    test.settle();
    ledger::expect_each_once(&mut test, writer.stop().or_fail());
}

#[test]
fn before_publish() {
    die_under_writes(Role::Capture, "before-publish");
}

#[test]
fn after_publish() {
    die_under_writes(Role::Capture, "after-publish");
}

#[test]
fn before_restart_record() {
    die_under_writes(Role::Capture, "before-restart-record");
}

#[test]
fn after_restart_record() {
    die_under_writes(Role::Capture, "after-restart-record");
}

#[test]
fn before_commit() {
    die_under_writes(Role::Apply, "before-commit");
}

#[test]
fn after_commit() {
    die_under_writes(Role::Apply, "after-commit");
}

#[test]
fn before_ack() {
    die_under_writes(Role::Apply, "before-ack");
}

#[test]
fn after_ack() {
    die_under_writes(Role::Apply, "after-ack");
}

#[test]
fn after_spill() {
    let mut test = Fixture::replicating(ledger::SCHEMA, &["ledger"]);
    // Two huge transactions, so that there is a second spill however much one of them takes at a time.
    test.stop(Role::Apply).or_fail();
    for first in [1, HUGE + 1] {
        test.at_source(&ledger::huge_entries(first));
    }
    for _ in 0..2 {
        start_with_fault(&mut test, Role::Apply, "after-spill", 1);
        expect_abort(&mut test, Role::Apply);
    }
    test.start(Role::Apply, &[]).or_fail();
    ledger::expect_each_once(&mut test, 2 * HUGE);
}
