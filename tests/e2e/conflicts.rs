//! The target was changed behind replication's back: the source wins, and what lost is kept whole.

use crate::fixture::Fixture;

const MEMBERS: &str = "select * from members order by id";

/// Both sites start with member 1.
fn clash(at_target: &str, at_source: &str) -> Fixture {
    let mut test = Fixture::new("create table members (id int primary key, badge text unique, origin text)");
    test.at_source("insert into members values (1, 'gold', 'both')");
    test.expect_script("CREATE QSUB USING REPLQMAP A_TO_B (SUBNAME CLUB members EXIST TARGET NAME members);", 0, &[]);
    test.start_and_settle();
    test.at_target(at_target);
    test.at_source(at_source);
    test
}

/// Each exception's operation, the incoming row's key, and the target's row.
#[track_caller]
fn expect_exceptions(test: &Fixture, rows: &[&str]) {
    test.expect_now(
        "select lower(operation), source_row ->> 'id',
                target_row ->> 'id', target_row ->> 'badge', target_row ->> 'origin'
         from asn.ibmqrep_exceptions",
        rows,
    );
    test.expect_now("select distinct upper(subname), reason <> '' from asn.ibmqrep_exceptions", &["CLUB|t"]);
    test.expect_qrep(&["status"], 0, &[]);
}

#[test]
fn an_insert_replaces_the_row_with_its_key() {
    let mut test = clash(
        "insert into members values (2, 'tin', 'target')",
        "insert into members values (2, 'iron', 'source'), (3, 'lead', 'source')",
    );
    test.expect(MEMBERS, &["1|gold|both", "2|iron|source", "3|lead|source"]);
    expect_exceptions(&test, &["insert|2|2|tin|target"]);
    test.expect_now("select is_applied::boolean, source_row ->> 'badge' from asn.ibmqrep_exceptions", &["t|iron"]);
}

#[test]
fn an_update_brings_back_a_missing_row() {
    let mut test = clash("delete from members", "update members set origin = 'source'");
    test.expect(MEMBERS, &["1|gold|source"]);
    expect_exceptions(&test, &["update|1|NULL|NULL|NULL"]);
}

#[test]
fn a_delete_of_a_missing_row_is_recorded() {
    let mut test = clash("delete from members", "delete from members");
    test.expect(MEMBERS, &[]);
    expect_exceptions(&test, &["delete|1|NULL|NULL|NULL"]);
}

#[test]
fn a_clash_on_a_second_unique_key_removes_the_targets_row() {
    let mut test =
        clash("insert into members values (5, 'tin', 'target')", "insert into members values (2, 'tin', 'source')");
    test.expect(MEMBERS, &["1|gold|both", "2|tin|source"]);
    expect_exceptions(&test, &["insert|2|5|tin|target"]);
}

/// Replication sessions skip deferrable checks, so the server would keep both rows.
#[test]
fn a_clash_on_a_deferrable_key_removes_the_targets_row() {
    let mut test =
        Fixture::replicating("create table desks (id int primary key, room int unique deferrable)", &["desks"]);
    test.at_target("insert into desks values (5, 100)");
    test.at_source("insert into desks values (1, 100)");
    test.expect("table desks", &["1|100"]);
    test.expect_now("select target_row ->> 'id' from asn.ibmqrep_exceptions", &["5"]);
}

#[test]
fn a_clash_on_an_expression_removes_the_targets_row() {
    let schema = "create table u (id int primary key, mail text, gone bool);
                  create unique index on u (lower(mail)) where not gone";
    let mut test = Fixture::replicating(schema, &["u"]);
    test.at_target("insert into u values (5, 'Ann', false), (6, 'ann', true)");
    test.at_source("insert into u values (1, 'bob', false); update u set mail = 'ANN'");
    test.expect("select id from u order by id", &["1", "6"]);
    test.expect_now("select target_row ->> 'mail' from asn.ibmqrep_exceptions", &["Ann"]);
}

#[test]
fn each_conflict_in_a_backlog_is_recorded_once() {
    let mut test = Fixture::replicating("create table stock (id int primary key, k int)", &["stock"]);
    test.at_target("insert into stock values (7, -1), (1500, -1)");
    test.as_long_backlog(2000, "insert into stock values (n, 0); update stock set k = 1 where id = n");
    test.expect("select count(*), sum(k) from stock", &["2000|2000"]);
    test.expect_now("select target_row ->> 'id' from asn.ibmqrep_exceptions order by 1", &["1500", "7"]);
}

#[test]
fn a_target_whose_key_is_not_unique_still_gets_one_row() {
    let mut test = Fixture::new("");
    test.at_source("create table stock (id int primary key, n int); insert into stock values (1, 1)");
    test.at_target("create table stock (id int, n int); create index on stock (id)");
    test.replicate(&["stock"]);
    test.at_target("insert into stock values (2, -1)");
    test.at_source("insert into stock values (2, 2)");
    test.expect("select * from stock order by id", &["1|1", "2|2"]);
}

#[test]
fn a_clash_on_a_generated_column_or_under_another_collation_removes_the_targets_row() {
    let mut test = Fixture::replicating(
        "create collation blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
         create table parts (id int primary key, n int, twice int generated always as (2 * n) stored unique, code text);
         create unique index on parts (code collate blind)",
        &["parts"],
    );
    test.at_target("insert into parts (id, n, code) values (8, 1, 'x'), (9, 5, 'AB')");
    test.at_source("insert into parts (id, n, code) values (1, 1, 'y'), (2, 2, 'ab')");
    test.expect("select id from parts order by id", &["1", "2"]);
    test.expect_now("select target_row ->> 'id' from asn.ibmqrep_exceptions order by 1", &["8", "9"]);
}

#[test]
fn a_trigger_that_skips_an_update_is_no_missing_row() {
    let mut test = Fixture::new("create table flags (id int primary key, n int)");
    test.at_target(
        "create trigger calm before update on flags for each row execute function suppress_redundant_updates_trigger();
         alter table flags enable always trigger calm; create table seen (id int);
         create rule watch as on delete to flags do also insert into public.seen values (old.id);
         alter table flags enable always rule watch",
    );
    test.replicate(&["flags"]);
    test.at_source("insert into flags values (1, 1), (2, 2); update flags set n = n; delete from flags where id = 2");
    test.expect_equal(&["flags"]);
    test.expect_now("table seen", &["2"]);
}
