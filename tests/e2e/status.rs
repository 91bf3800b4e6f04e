//! `qrep status` and `qrep wait` tell the truth, in their exit status too.

use std::time::{Duration, Instant};

use qrep_deploy::Role;

use crate::fixture::{Fixture, OrFail, assert_exit};
use crate::ledger;

#[track_caller]
fn expect_json_status(test: &Fixture, code: i32) {
    let output = test.expect_qrep(&["status", "--json"], code, &["A_TO_B", "ledger"]);
    if let Err(error) = serde_json::from_str::<serde_json::Value>(&output.stdout) {
        panic!("{error} in:\n{}", output.stdout);
    }
}

#[test]
fn healthy_replication_exits_0() {
    let test = Fixture::replicating(ledger::SCHEMA, &["ledger"]);
    test.expect_qrep(&["status"], 0, &["qcapture", "qapply", "A_TO_B", "ledger"]);
    test.expect_qrep(&["status", "--server", "b"], 0, &["qapply"]);
    expect_json_status(&test, 0);
}

#[test]
fn a_program_that_is_down_is_reported_with_the_command_that_starts_it() {
    let mut test = Fixture::replicating(ledger::SCHEMA, &["ledger"]);
    for role in Role::BOTH {
        test.kill(role).or_fail();
        test.expect_unhealthy_soon(&[&format!("{} --server {}", role.program(), role.server())]);
        expect_json_status(&test, 1);

        test.start(role, &[]).or_fail();
        test.settle();
        test.expect_qrep(&["status"], 0, &[]);
    }
}

#[test]
fn wait_gives_a_program_that_is_down_the_whole_timeout() {
    let mut test = Fixture::replicating(ledger::SCHEMA, &["ledger"]);
    test.stop(Role::Apply).or_fail();
    test.at_source(&ledger::entry(1));
    let (timeout, began) = (Duration::from_secs(2), Instant::now());
    assert_exit(&test.wait(timeout).or_fail(), 1, &[]);
    assert!(began.elapsed() >= timeout);
}

#[test]
fn wait_covers_every_commit_before_it() {
    let mut test = Fixture::replicating(ledger::SCHEMA, &["ledger"]);
    for n in 1..=10 {
        test.at_source(&format!("set local synchronous_commit = off; {}", ledger::entry(n)));
        test.expect("select count(*) from ledger", &[&n.to_string()]);
    }
}

#[test]
fn a_rejected_password_is_not_printed() {
    const WRONG: &str = "not-the-password";
    let mut test = Fixture::replicating(ledger::SCHEMA, &["ledger"]);
    for variable in ["A_PASSWORD", "B_PASSWORD", "QM1_PASSWORD"] {
        test.programs.set_variable(variable, WRONG);
    }
    test.start_both().or_fail();
    test.expect_qrep(&["status"], 1, &[]);
    test.expect_script("", 1, &[]);
    assert_exit(&test.wait(Duration::from_secs(1)).or_fail(), 1, &[]);
    assert!(!test.programs.transcript().contains(WRONG));
}

#[test]
fn no_password_is_stored_in_the_control_tables() {
    let test = Fixture::replicating(ledger::SCHEMA, &["ledger"]);
    for site in [&test.source, &test.target] {
        test.assert_no_password(
            &site.connect().or_fail().value("select schema_to_xml('asn', true, false, '')").or_fail(),
        );
    }
}
