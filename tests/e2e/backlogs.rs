//! Many transactions at once, folded and applied in parallel, while the programs are killed.

use std::thread;
use std::time::Duration;

use qrep_deploy::Role;

use crate::fixture::{Fixture, OrFail, PATIENCE, wait_until};
use crate::ledger;

#[test]
fn a_hot_row_ends_at_its_last_value() {
    let mut test = Fixture::new(&format!("{}; create table total (id int primary key, sum bigint)", ledger::SCHEMA));
    test.at_source("insert into total values (1, 0)");
    test.replicate(&["ledger", "total"]);
    test.as_long_backlog(5000, "insert into ledger values (n); update total set sum = sum + n");
    ledger::expect_each_once(&mut test, 5000);
    test.expect_now("select sum from total", &["12502500"]);
}

#[test]
fn kills_in_the_middle_of_a_backlog_lose_and_repeat_nothing() {
    let mut test = Fixture::replicating(ledger::SCHEMA, &["ledger"]);
    test.as_long_backlog(40_000, "insert into ledger values (n)");
    for (role, applied) in [(Role::Apply, 1), (Role::Capture, 5000), (Role::Apply, 15_000), (Role::Apply, 25_000)] {
        wait_until(&test.target, &format!("count(*) >= {applied} from ledger"));
        test.kill_and_restart(role);
    }
    ledger::expect_each_once(&mut test, 40_000);
}

#[test]
fn pgbench_survives_kills() {
    let tables = ["pgbench_accounts", "pgbench_branches", "pgbench_tellers", "pgbench_history"];
    let mut test = Fixture::new("");
    test.source.pgbench(&["--initialize", "--foreign-keys"]).or_fail().wait_for_success(PATIENCE).or_fail();
    test.target.pgbench(&["--initialize", "--init-steps=dtpf"]).or_fail().wait_for_success(PATIENCE).or_fail();
    test.replicate(&tables);

    let mut pgbench = test.source.pgbench(&["--no-vacuum", "--client=3", "--rate=400", "--time=4"]).or_fail();
    for role in [Role::Apply, Role::Capture, Role::Capture, Role::Apply] {
        thread::sleep(Duration::from_millis(800));
        test.kill_and_restart(role);
    }
    pgbench.wait_for_success(PATIENCE).or_fail();
    test.expect_equal(&tables);
}

#[test]
fn an_open_transaction_holds_nothing_back_and_survives_a_restart() {
    let mut test = Fixture::alone(ledger::SCHEMA);
    test.replicate(&["ledger"]);
    let mut slow = test.source.connect().or_fail();
    slow.run(&format!("begin; {}", ledger::entry(2))).or_fail();
    test.at_source(&ledger::entry(1));
    ledger::expect_each_once(&mut test, 1);

    test.kill_and_restart(Role::Capture);
    slow.run("commit").or_fail();
    ledger::expect_each_once(&mut test, 2);
}

#[test]
fn a_prepared_transaction_arrives_only_if_it_commits() {
    let mut test = Fixture::alone(ledger::SCHEMA);
    test.replicate(&["ledger"]);
    test.at_source(&format!("begin; {}; prepare transaction 'kept'", ledger::entry(1)));
    test.at_source(&format!("begin; {}; prepare transaction 'dropped'", ledger::entry(2)));
    // Nothing may fail until both have ended: they would outlive this test and block the others.
    let waited = test.wait(PATIENCE);
    let early = test.target.connect().and_then(|mut target| target.query("table ledger"));
    test.at_source("commit prepared 'kept'");
    test.at_source("rollback prepared 'dropped'");

    waited.or_fail().require_success().or_fail();
    assert_eq!(early.or_fail(), [""; 0]);
    ledger::expect_each_once(&mut test, 1);
}
