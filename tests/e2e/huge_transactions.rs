//! Transactions too large for memory, which travel in parts and possibly before they commit.

use qrep_deploy::{Connection, Role};

use crate::fixture::{Fixture, OrFail, wait_until, wait_until_published};
use crate::ledger::{self, HUGE};

/// Replication is flowing, and the connection has written a huge transaction without ending it.
fn in_a_huge_transaction() -> (Fixture, Connection) {
    let mut test = Fixture::alone(&format!("{}; create table seal (id int primary key)", ledger::SCHEMA));
    test.replicate(&["ledger", "seal"]);
    let mut open = test.source.connect().or_fail();
    open.run(&format!("begin; {}", ledger::huge_entries(1))).or_fail();
    (test, open)
}

#[test]
fn nothing_shows_until_all_of_it_does() {
    let (mut test, mut open) = in_a_huge_transaction();
    test.at_source("insert into seal values (1)");
    test.expect("select (select count(*) from seal), (select count(*) from ledger)", &["1|0"]);

    open.run("commit").or_fail();
    wait_until(&test.target, "exists (table ledger)");
    test.expect_now("select count(*) from ledger", &[&HUGE.to_string()]);
    ledger::expect_each_once(&mut test, HUGE);
}

#[test]
fn a_rollback_leaves_nothing() {
    let (mut test, mut open) = in_a_huge_transaction();
    test.settle();
    open.run("rollback").or_fail();
    test.at_source(&ledger::entry(1));
    ledger::expect_each_once(&mut test, 1);
}

#[test]
fn savepoints_that_were_rolled_back_are_left_out() {
    let (mut test, mut open) = in_a_huge_transaction();
    let (undone, kept) = (ledger::huge_entries(HUGE + 1), ledger::entry(HUGE + 1));
    open.run(&format!("savepoint outer_one; {kept}; savepoint inner_one; {undone}; release inner_one")).or_fail();
    test.settle();
    open.run(&format!("rollback to outer_one; savepoint last; {kept}; release last; commit")).or_fail();
    ledger::expect_each_once(&mut test, HUGE + 1);
}

#[test]
fn both_programs_are_killed_before_the_commit() {
    let (mut test, mut open) = in_a_huge_transaction();
    test.settle();
    for role in Role::BOTH {
        test.kill_and_restart(role);
    }
    open.run(&format!("{}; commit", ledger::entry(HUGE + 1))).or_fail();
    ledger::expect_each_once(&mut test, HUGE + 1);
}

#[test]
fn qapply_is_killed_half_way_through_writing_it() {
    let (mut test, mut open) = in_a_huge_transaction();
    let mut obstacle = test.target.connect().or_fail();
    obstacle.run("begin; lock table seal in share mode").or_fail();
    open.run("insert into seal values (1); commit").or_fail();
    wait_until(&test.target, "exists (select from pg_locks where relation = 'seal'::regclass and not granted)");

    test.kill_and_restart(Role::Apply);
    test.expect_now("select count(*) from ledger", &["0"]);
    obstacle.run("rollback").or_fail();
    ledger::expect_each_once(&mut test, HUGE);
    test.expect_now("table seal", &["1"]);
}

const REHEARSING: &str =
    "exists (select from pg_locks where relation = 'ledger'::regclass and mode = 'RowExclusiveLock')";

/// The source has let go of the row, while the rehearsal at the target still holds it.
#[test]
fn a_rehearsal_gives_way_to_a_transaction_that_it_blocks() {
    let mut test = Fixture::alone(&format!("{}; create table seal (id int primary key, n int)", ledger::SCHEMA));
    test.at_source("insert into seal values (1, 0)");
    test.replicate(&["ledger", "seal"]);
    let mut open = test.source.connect().or_fail();
    open.run(&format!("begin; savepoint s; update seal set n = 1; {}", ledger::huge_entries(1))).or_fail();
    wait_until(&test.target, REHEARSING);
    open.run("rollback to s").or_fail();
    test.at_source("update seal set n = n + 10");
    test.expect("table seal", &["1|10"]);

    open.run(&format!("{}; commit", ledger::entry(1))).or_fail();
    ledger::expect_each_once(&mut test, 1);
}

#[test]
fn a_rehearsal_leaves_no_done_record_or_part_behind() {
    let (mut test, mut open) = in_a_huge_transaction();
    wait_until(&test.target, REHEARSING);
    open.run("commit").or_fail();
    ledger::expect_each_once(&mut test, HUGE);
    test.expect_now("select (select count(*) from asn.ibmqrep_donemsg), count(*) from asn.ibmqrep_spill", &["0|0"]);
}

/// After a restart the server has this subtransaction only on disk, and then streams it all at once.
#[test]
fn a_savepoint_that_spans_a_restart_is_left_out() {
    let (mut test, mut open) = in_a_huge_transaction();
    open.run(&format!("savepoint s; {}", ledger::huge_entries(HUGE + 1))).or_fail();
    wait_until_published(&test.source);
    test.kill_and_restart(Role::Capture);
    test.at_source("insert into seal select generate_series(1, 100000)");
    test.settle();
    open.run("rollback to s; commit").or_fail();
    ledger::expect_each_once(&mut test, HUGE);
}

#[test]
fn a_column_that_is_rolled_back_stops_nothing() {
    let (mut test, mut open) = in_a_huge_transaction();
    open.run(&format!("alter table ledger add note text; {}", ledger::huge_entries(HUGE + 1))).or_fail();
    test.settle();
    open.run("rollback").or_fail();
    test.at_source(&ledger::entry(1));
    ledger::expect_each_once(&mut test, 1);
}

/// The catalog does not show the partition while its rows are being streamed.
#[test]
fn it_fills_a_partition_that_it_has_just_made() {
    let mut test = Fixture::alone("");
    test.at_source(&format!("{} partition by range (entry)", ledger::SCHEMA));
    test.at_target(ledger::SCHEMA);
    test.replicate(&["ledger"]);
    let mut open = test.source.connect().or_fail();
    open.run(&format!("begin; create table late partition of ledger default; {}", ledger::huge_entries(1))).or_fail();
    test.settle();
    open.run("commit").or_fail();
    ledger::expect_each_once(&mut test, HUGE);
}

#[test]
fn one_conflict_in_it_is_resolved() {
    let mut test = Fixture::alone("create table ledger (entry bigint primary key, filler bytea)");
    test.replicate(&["ledger"]);
    test.at_target("insert into ledger values (20000, 'local')");
    test.at_source(&ledger::huge_entries(1));
    test.expect_converged(&["ledger"]);
    test.expect_now("select reason, target_row ->> 'entry' from asn.ibmqrep_exceptions", &["DUPLICATE|20000"]);
}
