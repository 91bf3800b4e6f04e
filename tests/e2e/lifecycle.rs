//! Starting and stopping the two long-running programs.

use std::thread;
use std::time::Duration;

use qrep_deploy::{LoadPhase, Role};

use crate::fixture::{Fixture, OrFail, PATIENCE, assert_exit};
use crate::ledger;

const A_MOMENT: Duration = Duration::from_secs(1);

#[test]
fn sigterm_under_writes_exits_0_and_loses_nothing() {
    let mut test = Fixture::replicating(ledger::SCHEMA, &["ledger"]);
    let writer = test.keep_writing(ledger::entry);
    for role in Role::BOTH {
        test.settle();
        assert_eq!(test.stop(role).or_fail().code(), Some(0), "{}", role.program());
        test.start(role, &[]).or_fail();
    }
    ledger::expect_each_once(&mut test, writer.stop().or_fail());
}

#[test]
fn sigterm_exits_0_before_anything_is_set_up() {
    let mut test = Fixture::new("");
    test.start_both().or_fail();
    thread::sleep(A_MOMENT);
    for role in Role::BOTH {
        assert_eq!(test.stop(role).or_fail().code(), Some(0), "{}", role.program());
    }
}

#[test]
fn programs_started_first_pick_up_each_script() {
    let mut test = Fixture::new(&format!("{}; create table later (id int primary key)", ledger::SCHEMA));
    test.at_source(&format!("{}; insert into later values (7)", ledger::entry(1)));
    test.start_both().or_fail();
    thread::sleep(A_MOMENT);

    test.subscribe(&["ledger"], LoadPhase::Internal).or_fail();
    test.at_source(&ledger::entry(2));
    ledger::expect_each_once(&mut test, 2);
    test.subscribe(&["later"], LoadPhase::Internal).or_fail();
    test.expect("table later", &["7"]);
}

#[test]
fn a_second_copy_waits_and_takes_over() {
    let mut test = Fixture::replicating(ledger::SCHEMA, &["ledger"]);
    let mut standbys =
        Role::BOTH.map(|role| test.programs.start(role.program(), &["--server", role.server()], &[]).or_fail());
    let writer = test.keep_writing(ledger::entry);
    thread::sleep(A_MOMENT);
    for role in Role::BOTH {
        test.kill(role).or_fail();
    }
    test.settle();
    ledger::expect_each_once(&mut test, writer.stop().or_fail());
    for standby in &mut standbys {
        standby.require_running().or_fail();
    }
}

#[test]
fn wrong_usage_exits_2() {
    let test = Fixture::new("");
    for (program, arguments, word) in [
        ("qcapture", &["--server", "ELSEWHERE"][..], "ELSEWHERE"),
        ("qapply", &["--server", "ELSEWHERE"], "ELSEWHERE"),
        ("asnclp", &["--no-such-option"], "--no-such-option"),
        ("qrep", &["no-such-verb"], "no-such-verb"),
    ] {
        assert_exit(&test.programs.run(program, arguments, PATIENCE).or_fail(), 2, &[word]);
    }
}

#[test]
fn counters_are_kept_in_the_metrics_file() {
    let mut test = Fixture::replicating(ledger::SCHEMA, &["ledger"]);
    test.stop(Role::Apply).or_fail();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("qapply.prom");
    let arguments = ["--server", "B", "--metrics-file", file.to_str().unwrap()];
    let _apply = test.programs.start("qapply", &arguments, &[]).or_fail();
    (1..=3).for_each(|n| test.at_source(&ledger::entry(n)));
    test.settle();
    thread::sleep(2 * A_MOMENT);
    let text = std::fs::read_to_string(file).unwrap();
    assert!(text.contains("qrep_apply_transactions_total{qmap=\"A_TO_B\"} 3"), "{text}");
}
