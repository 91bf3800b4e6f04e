//! The target was changed behind replication's back: the source wins, and what lost is kept whole.

use qrep_deploy::Pair;

use crate::fixture::Fixture;

on_pairs!([mariadb, mysql, postgres_to_mariadb]: each_kind_is_resolved_and_recorded);
on_pairs!([mariadb, mysql]: each_conflict_in_a_backlog_is_recorded_once, an_update_that_changes_nothing_is_no_conflict);

fn each_kind_is_resolved_and_recorded(pair: Pair) {
    let mut test =
        Fixture::between(pair, "create table members (id int primary key, badge varchar(9) unique, origin text)");
    test.at_source("insert into members values (1, 'gold', 'both'), (2, 'zinc', 'both'), (3, 'lead', 'both')");
    test.replicate(&["members"]);
    test.at_target(
        "delete from members where id in (1, 2);
         insert into members values (4, 'tin', 'target'), (50, 'iron', 'target'), (60, 'brass', 'target')",
    );
    for change in [
        "update members set origin = 'source' where id = 1",
        "delete from members where id = 2",
        "update members set badge = 'brass' where id = 3",
        "insert into members values (4, 'steel', 'source')",
        "insert into members values (5, 'iron', 'source')",
    ] {
        test.at_source(change);
    }
    test.expect(
        "select * from members order by id",
        &["1|gold|source", "3|brass|both", "4|steel|source", "5|iron|source"],
    );
    test.expect_now(
        "select json_value(source_row, '$.id'), reason, lower(operation), is_applied,
                json_value(target_row, '$.id'), json_value(target_row, '$.badge'), json_value(target_row, '$.origin')
         from asn.ibmqrep_exceptions order by 1",
        &[
            "1|NOTFOUND|update|Y|NULL|NULL|NULL",
            "2|NOTFOUND|delete|Y|NULL|NULL|NULL",
            "3|DUPLICATE|update|Y|60|brass|target",
            "4|DUPLICATE|insert|Y|4|tin|target",
            "5|DUPLICATE|insert|Y|50|iron|target",
        ],
    );
    test.expect_qrep(&["status"], 0, &[]);
}

const STOCK: &str = "create table stock (id int primary key, k int)";

fn each_conflict_in_a_backlog_is_recorded_once(pair: Pair) {
    let mut test = Fixture::replicating_between(pair, STOCK, &["stock"]);
    test.at_target("insert into stock values (7, -1), (900, -1)");
    test.as_long_backlog(1000, "insert into stock values (n, 0); update stock set k = 1 where id = n");
    test.expect("select count(*), sum(k) from stock", &["1000|1000"]);
    test.expect_now("select json_value(target_row, '$.id') from asn.ibmqrep_exceptions order by 1", &["7", "900"]);
}

/// By default the server counts only the rows that an update changed, so this one would look missing.
fn an_update_that_changes_nothing_is_no_conflict(pair: Pair) {
    let mut test = Fixture::between(pair, STOCK);
    test.at_source("insert into stock values (1, 0)");
    test.replicate(&["stock"]);
    test.at_target("update stock set k = 5");
    test.at_source("update stock set k = 5");
    test.expect_equal(&["stock"]);
}
