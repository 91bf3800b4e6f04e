//! The log can hold rows that were never committed. Only those that were arrive, and all at once.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use qrep_deploy::{Connection, Engine, Pair, Role};

use super::{LEDGER, entry, flowing_ledger};
use crate::fixture::{Fixture, OrFail, wait_until};
use crate::ledger::{self, HUGE};

on_pairs!([mariadb, mysql]:
    xa_arrives_only_if_it_commits,
    xa_stays_prepared_through_a_restart_of_qcapture,
    xa_was_prepared_before_the_subscription,
    savepoints_that_were_rolled_back_are_left_out,
    undone_rows_that_reach_the_log_are_left_out,
    a_huge_transaction_shows_all_at_once,
);

/// Returns the connection that can end it.
fn prepare(test: &Fixture, name: &str, statement: &str) -> Connection {
    let mut connection = test.source.connect().or_fail();
    connection.run(&format!("xa start '{name}'; {statement}; xa end '{name}'; xa prepare '{name}'")).or_fail();
    connection
}

fn xa_arrives_only_if_it_commits(pair: Pair) {
    let mut test = flowing_ledger(pair);
    let (mut kept, mut dropped) = (prepare(&test, "kept", &entry(2)), prepare(&test, "dropped", &entry(99)));
    test.at_source(&format!("xa start 'quick'; {}; xa end 'quick'; xa commit 'quick' one phase", entry(1)));
    ledger::expect_each_once(&mut test, 1);

    dropped.run("xa rollback 'dropped'").or_fail();
    kept.run("xa commit 'kept'").or_fail();
    // A name may be used again.
    prepare(&test, "dropped", &entry(3)).run("xa commit 'dropped'").or_fail();
    ledger::expect_each_once(&mut test, 3);
}

fn xa_stays_prepared_through_a_restart_of_qcapture(pair: Pair) {
    let mut test = flowing_ledger(pair);
    let mut slow = prepare(&test, "slow", &entry(3));
    for n in 1..=2 {
        test.at_source(&format!("flush binary logs; {}", entry(n)));
        ledger::expect_each_once(&mut test, n);
        test.kill_and_restart(Role::Capture);
    }
    slow.run("xa commit 'slow'").or_fail();
    ledger::expect_each_once(&mut test, 3);
}

/// Its rows are neither in the table when that is loaded, nor in the log from the subscription on.
fn xa_was_prepared_before_the_subscription(pair: Pair) {
    let mut test = Fixture::between(pair, LEDGER);
    test.at_source(&entry(1));
    let mut early = prepare(&test, "early", &entry(2));
    test.at_source("flush binary logs");
    let (loaded, until_loaded) = mpsc::channel::<()>();
    let application = thread::spawn(move || {
        // The subscription may rightly wait for the transaction, so that cannot wait for ever in turn.
        let _ = until_loaded.recv_timeout(Duration::from_secs(10));
        early.run("xa commit 'early'")
    });
    test.replicate(&["ledger"]);
    drop(loaded);
    application.join().unwrap().or_fail();
    ledger::expect_each_once(&mut test, 2);
}

/// Keeps entries 1 to 3. `aside` runs at the start, and inside a savepoint.
fn with_savepoints(aside: [&str; 2]) -> String {
    let ([first, inside], [one, two, three, undone]) = (aside, [1, 2, 3, 99].map(entry));
    format!(
        "begin; {first}; {one};
         savepoint outer_one; {undone}; savepoint `odd ``name`; {inside}; delete from ledger;
         rollback to `odd ``name`; {undone}; rollback to savepoint OUTER_ONE;
         savepoint again; {two}; savepoint again; {inside}; {undone}; rollback to again;
         savepoint kept; {three}; release savepoint kept;
         commit"
    )
}

fn savepoints_that_were_rolled_back_are_left_out(pair: Pair) {
    let mut test = flowing_ledger(pair);
    test.at_source(&with_savepoints(["do 0"; 2]));
    ledger::expect_each_once(&mut test, 3);
}

/// Once a transaction has written a table that cannot roll back, MariaDB logs the undone rows and the rollback.
fn undone_rows_that_reach_the_log_are_left_out(pair: Pair) {
    const JOT: &str = "insert into jottings values (1)";
    let mut test = flowing_ledger(pair);
    test.at_source("create table jottings (n int) engine = MyISAM");
    // With GTIDs, MySQL allows such a write only before the first to InnoDB.
    test.at_source(&with_savepoints([JOT, if pair.source == Engine::MySql { "do 0" } else { JOT }]));
    test.at_source(&format!("begin; {JOT}; {}; rollback", entry(99)));
    ledger::expect_each_once(&mut test, 3);
}

fn a_huge_transaction_shows_all_at_once(pair: Pair) {
    let mut test = flowing_ledger(pair);
    test.at_source(&format!(
        "insert into ledger select n, random_bytes(1024) from {}",
        pair.source.numbers(HUGE.into())
    ));
    wait_until(&test.target, "exists (select 1 from ledger)");
    test.expect_now("select count(*) from ledger", &[&HUGE.to_string()]);
    ledger::expect_each_once(&mut test, HUGE);
}
