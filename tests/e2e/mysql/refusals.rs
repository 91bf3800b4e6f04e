//! `asnclp` refuses a server or a table on which replication could lose changes, and changes nothing.

use qrep_deploy::{Database, Engine, Pair};

use crate::fixture::{Fixture, OrFail};

on_pairs!([mariadb, mysql]: a_source_with_the_wrong_settings, a_target_that_does_not_flush_commits, a_myisam_table);

const SCHEMA: &str = "create table orders (id int primary key)";
const SUBSCRIBE: &str = "CREATE QSUB USING REPLQMAP A_TO_B (orders EXIST TARGET NAME orders);";

#[track_caller]
fn expect_refusal(test: &Fixture, words: &[&str]) {
    test.expect_script(SUBSCRIBE, 1, words);
    for site in [&test.source, &test.target] {
        assert_eq!(site.connect().or_fail().query("show databases like 'asn'").or_fail(), [""; 0]);
    }
}

/// Each setting has its name, a wrong value and the right one.
#[track_caller]
fn refused_until_mended(test: &Fixture, site: &Database, settings: &[[&str; 3]]) {
    settings.iter().for_each(|[name, wrong, _]| site.set_global(name, wrong).or_fail());
    let lines: Vec<String> = settings.iter().map(|[name, _, right]| format!("{name} = {right}")).collect();
    expect_refusal(test, &lines.iter().map(String::as_str).collect::<Vec<_>>());

    settings.iter().for_each(|[name, _, right]| site.set_global(name, right).or_fail());
    test.expect_script(SUBSCRIBE, 0, &[]);
}

fn a_source_with_the_wrong_settings(pair: Pair) {
    let mut settings = vec![
        ["binlog_format", "MIXED", "ROW"],
        ["binlog_row_image", "MINIMAL", "FULL"],
        ["binlog_row_metadata", "MINIMAL", "FULL"],
        ["sync_binlog", "0", "1"],
        ["innodb_flush_log_at_trx_commit", "2", "1"],
    ];
    if pair.source == Engine::MySql {
        settings.extend([["gtid_mode", "ON_PERMISSIVE", "ON"], ["binlog_order_commits", "OFF", "ON"]]);
    }
    let test = Fixture::between(pair, SCHEMA);
    refused_until_mended(&test, &test.source, &settings);
}

fn a_target_that_does_not_flush_commits(pair: Pair) {
    let test = Fixture::between(pair, SCHEMA);
    refused_until_mended(&test, &test.target, &[["innodb_flush_log_at_trx_commit", "2", "1"]]);
}

fn a_myisam_table(pair: Pair) {
    let test = Fixture::between(pair, SCHEMA);
    for site in [&test.source, &test.target] {
        let mut connection = site.connect().or_fail();
        connection.run("alter table orders engine = MyISAM").or_fail();
        expect_refusal(&test, &["orders", "MyISAM"]);
        connection.run("alter table orders engine = InnoDB").or_fail();
    }
}
