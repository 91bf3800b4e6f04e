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
