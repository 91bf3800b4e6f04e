//! What cannot be applied stops the queue, says why, and is never skipped.

use qrep_deploy::{OneWay, Role};

use crate::fixture::{Fixture, OrFail, wait_until, wait_until_published};
use crate::ledger;

/// Sends a value that fits the source's type but not the target's, and then widens the target.
fn narrower_target(wide: &str, narrow: &str, fits: &str, too_much: &str) {
    let mut test = Fixture::new("");
    test.at_source(&format!("create table gauges (id int primary key, reading {wide})"));
    test.at_target(&format!("create table gauges (id int primary key, reading {narrow})"));
    test.replicate(&["gauges"]);
    test.at_source(&format!("insert into gauges values (1, '{fits}')"));
    test.settle();

    test.at_source(&format!("insert into gauges values (2, '{fits}'), (7304219, '{too_much}')"));
    test.expect_stop(&["gauges", "reading", "7304219", "qrep resume"]);
    test.expect_now("select id from gauges", &["1"]);

    test.at_target(&format!("alter table gauges alter reading type {wide}"));
    test.expect_qrep(&["resume"], 0, &[]);
    test.expect("select reading from gauges where id = 7304219", &[too_much]);
    test.expect_converged(&["gauges"]);
}

#[test]
fn a_string_that_is_too_long() {
    narrower_target("text", "varchar(4)", "four", "seven");
}

/// PostgreSQL itself would cut these without an error.
#[test]
fn a_string_that_is_too_long_by_its_spaces() {
    narrower_target("text", "varchar(4)", "four", "four  ");
}

#[test]
fn an_integer_that_is_too_large() {
    narrower_target("bigint", "smallint", "32767", "32768");
}

#[test]
fn a_number_that_would_be_rounded() {
    narrower_target("numeric(8, 3)", "numeric(8, 1)", "2.500", "2.525");
}

#[test]
fn a_time_that_would_be_rounded() {
    narrower_target("timestamp", "timestamp(0)", "2024-05-06 07:08:09", "2024-05-06 07:08:09.25");
}

/// The target refuses the second of three transactions, which all touch one row.
fn stopped_by_a_check() -> Fixture {
    let mut test = Fixture::replicating("create table wallets (id int primary key, coins int)", &["wallets"]);
    test.at_target("alter table wallets add constraint solvent check (coins >= 0)");
    test.at_source("insert into wallets values (1, 10)");
    test.settle();
    test.at_source("update wallets set coins = 20; insert into wallets values (8150342, -1)");
    test.at_source("update wallets set coins = 30 where id = 1");
    test.expect_stop(&["wallets", "8150342", "solvent"]);
    test.expect_now("table wallets", &["1|10"]);
    test
}

#[test]
fn resume_stops_again_until_the_cause_is_gone() {
    let mut test = stopped_by_a_check();
    // Its exit status depends on whether it sees the stop cleared before it returns.
    test.qrep(&["resume"]).or_fail();
    test.expect_stop(&["wallets"]);

    test.at_target("alter table wallets drop constraint solvent");
    test.expect_qrep(&["resume"], 0, &[]);
    test.expect("select * from wallets order by id", &["1|30", "8150342|-1"]);
    test.expect_qrep(&["status"], 0, &[]);
}

#[test]
fn restarting_qapply_tries_again() {
    let mut test = stopped_by_a_check();
    test.at_target("alter table wallets drop constraint solvent");
    assert_eq!(test.stop(Role::Apply).or_fail().code(), Some(0));
    test.start(Role::Apply, &[]).or_fail();
    wait_until(&test.target, "count(*) = 2 from wallets");
    test.expect("select * from wallets order by id", &["1|30", "8150342|-1"]);
}

#[test]
fn a_purged_queue_is_a_gap() {
    let mut test = Fixture::replicating(ledger::SCHEMA, &["ledger"]);
    test.stop(Role::Apply).or_fail();
    test.at_source(&ledger::entry(1));
    wait_until_published(&test.source);
    test.vhost.purge(OneWay::DATA_QUEUE).or_fail();
    test.at_source(&ledger::entry(2));

    test.start(Role::Apply, &[]).or_fail();
    test.expect_stop(&["gap"]);
    test.expect_now("table ledger", &[]);
}

#[test]
fn a_dropped_slot_is_named_and_not_made_again() {
    let mut test = Fixture::replicating(ledger::SCHEMA, &["ledger"]);
    test.stop(Role::Capture).or_fail();
    test.at_source(&ledger::entry(1));
    test.source.drop_slots().or_fail();
    test.at_source(&ledger::entry(2));

    test.start(Role::Capture, &[]).or_fail();
    test.expect_stop(&["slot"]);
    test.kill_and_restart(Role::Capture);
    test.expect_stop(&["slot"]);
    test.expect_now("table ledger", &[]);
}

/// A statement prepared before the change would round without a word.
#[test]
fn a_column_narrowed_while_qapply_runs() {
    let mut test = Fixture::replicating("create table rates (id int primary key, factor numeric(9, 4))", &["rates"]);
    test.at_source("insert into rates values (1, 1.5)");
    test.settle();
    test.at_target("alter table rates alter factor type numeric(9, 2)");
    test.at_source("insert into rates values (2, 1.2345)");
    test.expect_stop(&["rates", "column factor"]);
    test.expect_now("table rates", &["1|1.50"]);
}

#[test]
fn a_label_that_the_targets_enum_lacks() {
    let schema = "create type mood as enum ('calm'); create table days (id int primary key, feel mood)";
    let mut test = Fixture::replicating(schema, &["days"]);
    test.at_source("alter type mood add value 'wild'");
    test.at_source("insert into days values (42, 'wild')");
    test.expect_stop(&["days", "column feel", "42"]);
    test.at_target("alter type mood add value 'wild'");
    test.expect_qrep(&["resume"], 0, &[]);
    test.expect("table days", &["42|wild"]);
}

#[test]
fn a_column_that_the_target_lacks() {
    let mut test = Fixture::replicating("create table pets (id int primary key)", &["pets"]);
    test.at_source("alter table pets add name text; insert into pets values (1, 'rex')");
    test.expect_stop(&["pets", "no column name"]);
    test.at_target("alter table pets add name text");
    test.expect_qrep(&["resume"], 0, &[]);
    test.expect("table pets", &["1|rex"]);
}

#[test]
fn a_source_table_that_is_made_again_is_named() {
    let mut test = Fixture::replicating(ledger::SCHEMA, &["ledger"]);
    test.at_source(&format!("drop table ledger; {}; {}", ledger::SCHEMA, ledger::entry(1)));
    test.expect_stop(&["ledger", "dropped"]);
}

#[test]
fn an_empty_restart_queue_is_an_error_and_starting_over_mends_it() {
    let mut test = Fixture::replicating(ledger::SCHEMA, &["ledger"]);
    test.at_source(&ledger::entry(1));
    test.settle();
    test.stop(Role::Capture).or_fail();
    test.at_source(&ledger::entry(2));
    // Long enough for the broker to take back a record that qcapture was holding.
    std::thread::sleep(std::time::Duration::from_secs(1));
    test.vhost.purge("qrep.A.asn.restart").or_fail();
    test.start(Role::Capture, &[]).or_fail();
    test.expect_stop(&["restart queue", "DROP CONTROL TABLES"]);

    Role::BOTH.into_iter().for_each(|role| _ = test.stop(role).or_fail());
    let script = "DROP CONTROL TABLES ON CAPTURE SERVER; DROP CONTROL TABLES ON APPLY SERVER;
        CREATE CONTROL TABLES FOR CAPTURE SERVER; CREATE CONTROL TABLES FOR APPLY SERVER; CREATE REPLQMAP A_TO_B;
        CREATE QSUB USING REPLQMAP A_TO_B (ledger EXIST DATA REPLACE);";
    test.expect_script(script, 0, &[]);
    test.start_and_settle();
    ledger::expect_each_once(&mut test, 2);
}
