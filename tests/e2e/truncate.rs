//! `TRUNCATE` keeps its place among the other changes.

use crate::fixture::Fixture;

#[test]
fn only_earlier_rows_go() {
    let schema = "create table scratch (id int primary key); create table other (id int primary key)";
    let mut test = Fixture::replicating(schema, &["scratch", "other"]);
    test.as_backlog(&[
        "insert into scratch values (1), (2); insert into other values (1)",
        "insert into scratch values (3); truncate scratch; insert into scratch values (2)",
        "insert into scratch values (4)",
        "begin; truncate scratch, other; rollback",
    ]);
    test.expect("select * from scratch order by id", &["2", "4"]);
    test.expect_equal(&["scratch", "other"]);
}

#[test]
fn tables_tied_by_a_foreign_key_go_together() {
    let schema = "create table albums (id int primary key);
                  create table tracks (id int primary key, album int references albums)";
    let mut test = Fixture::replicating(schema, &["albums", "tracks"]);
    test.at_source("insert into albums values (1); insert into tracks values (1, 1)");
    test.settle();
    test.at_source("truncate albums cascade; insert into albums values (2)");
    test.expect("select id from albums union all select id from tracks", &["2"]);
}
