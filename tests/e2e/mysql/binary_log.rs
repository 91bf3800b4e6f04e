//! The forms that the binary log takes, and its loss.

use qrep_deploy::{Engine, Pair, Role, poll};

use super::{entry, flowing_ledger};
use crate::fixture::{Fixture, OrFail, PATIENCE};
use crate::ledger;

on_pairs!([mariadb, mysql]: rotation_is_followed, a_compressed_log_is_read, a_purged_log_is_a_gap);
on_pairs!([mariadb]: several_gtid_domains_are_followed);

fn rotation_is_followed(pair: Pair) {
    let mut test = flowing_ledger(pair);
    test.source.set_global("max_binlog_size", "4096").or_fail();
    (1..=40).for_each(|n| test.at_source(&entry(n)));
    ledger::expect_each_once(&mut test, 40);
    test.as_backlog(&["flush binary logs", &entry(41), "flush binary logs", "flush binary logs", &entry(42)]);
    ledger::expect_each_once(&mut test, 42);
}

/// MySQL compresses whole transactions, and MariaDB single events.
fn a_compressed_log_is_read(pair: Pair) {
    let mut test = Fixture::replicating_between(pair, "create table notes (id int primary key, body text)", &["notes"]);
    if pair.source == Engine::MySql {
        test.source.set_global("binlog_transaction_compression", "ON").or_fail();
    } else {
        test.source.set_global("log_bin_compress", "ON").or_fail();
        test.source.set_global("log_bin_compress_min_len", "10").or_fail();
    }
    test.at_source("insert into notes values (9999, repeat('old ', 100)); truncate table notes");
    test.at_source(&format!(
        "begin;
         insert into notes select n, repeat('ab', 500) from {};
         update notes set body = repeat('c', 300) where id <= 100;
         delete from notes where id > 200;
         commit",
        pair.source.numbers(300)
    ));
    let totals = "select count(*), sum(length(body)) from notes";
    test.expect(totals, &["200|130000"]);
    test.as_backlog(&["delete from notes where id > 100"]);
    test.expect(totals, &["100|30000"]);
    test.expect_equal(&["notes"]);
}

fn a_purged_log_is_a_gap(pair: Pair) {
    let mut test = flowing_ledger(pair);
    test.stop(Role::Capture).or_fail();
    test.at_source(&entry(1));
    let mut source = test.source.connect().or_fail();
    // The server keeps a file until its last reader has gone and its transactions are flushed.
    poll("the old logs to be purged", PATIENCE, || {
        let logs = source.query("flush binary logs; show binary logs")?;
        let newest = logs.last().and_then(|row| row.split('|').next()).expect("a log is open");
        let left = source.query(&format!("purge binary logs to '{newest}'; show binary logs"))?;
        Ok((left.len() == 1).then_some(()))
    })
    .or_fail();
    test.at_source(&entry(2));

    test.start(Role::Capture, &[]).or_fail();
    test.expect_stop(&["gap"]);
    test.kill_and_restart(Role::Capture);
    test.expect_stop(&["gap"]);
    test.expect_now("select entry from ledger", &[]);
}

fn several_gtid_domains_are_followed(pair: Pair) {
    let in_domain = |domain, n| format!("set gtid_domain_id = {domain}; {}", entry(n));
    let mut test = flowing_ledger(pair);
    test.at_source(&in_domain(7, 1));
    ledger::expect_each_once(&mut test, 1);
    test.as_backlog(&[&in_domain(0, 2), &in_domain(9, 3), &in_domain(7, 4)]);
    ledger::expect_each_once(&mut test, 4);
}
