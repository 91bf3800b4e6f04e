//! Finding the right row at the target: keys that change, and tables that have none.

use crate::fixture::Fixture;

fn seats() -> Fixture {
    let mut test = Fixture::new("create table seats (id int primary key, guest text)");
    test.at_source("insert into seats values (1, 'first'), (2, 'second'), (3, 'third')");
    test.replicate(&["seats"]);
    test
}

#[test]
fn a_key_changes_twice_and_is_used_again() {
    let mut test = seats();
    test.as_backlog(&[
        "update seats set id = 10 where id = 1",
        "update seats set id = 20, guest = 'moved' where id = 10",
        "insert into seats values (1, 'new'), (10, 'newer')",
        "update seats set id = 30 where id = 3; delete from seats where id = 30",
    ]);
    test.expect("select * from seats order by id", &["1|new", "2|second", "10|newer", "20|moved"]);
    test.expect_equal(&["seats"]);
}

#[test]
fn two_rows_swap_keys() {
    let mut test = seats();
    test.at_source(
        "update seats set id = 0 where id = 1;
         update seats set id = 1 where id = 2;
         update seats set id = 2 where id = 0",
    );
    test.expect("select * from seats order by id", &["1|second", "2|first", "3|third"]);
    test.expect_equal(&["seats"]);
}

#[test]
fn a_row_is_deleted_and_inserted_again() {
    let mut test = seats();
    test.as_backlog(&[
        "delete from seats where id = 1",
        "insert into seats values (1, 'again'), (4, 'brief')",
        "delete from seats where id in (2, 4)",
        "insert into seats values (2, 'brief'); delete from seats where id = 2",
    ]);
    test.expect("select * from seats order by id", &["1|again", "3|third"]);
    test.expect_equal(&["seats"]);
}

#[test]
fn part_of_a_composite_key_changes() {
    let schema = "create table stock (amount int, shop text, article int, primary key (article, shop))";
    let mut test = Fixture::replicating(schema, &["stock"]);
    test.at_source("insert into stock values (5, 'north', 1), (6, 'north', 2), (7, 'south', 1)");
    test.settle();
    test.at_source("update stock set shop = 'east' where amount = 5; delete from stock where amount = 7");
    test.expect("select * from stock order by amount", &["5|east|1", "6|north|2"]);
}

#[test]
fn equal_keys_with_different_bytes_are_one_row() {
    let mut test = Fixture::replicating("create table sizes (size numeric primary key, label text)", &["sizes"]);
    test.as_backlog(&[
        "insert into sizes values (1.0, 'one')",
        "update sizes set size = 1.00",
        "delete from sizes",
        "insert into sizes values (1.000, 'uno')",
    ]);
    test.expect("table sizes", &["1.000|uno"]);
    test.expect_equal(&["sizes"]);
}

#[test]
fn a_table_with_only_a_unique_index_can_be_updated() {
    let mut test = Fixture::replicating("create table codes (code text not null unique, uses int)", &["codes"]);
    test.at_source("insert into codes values ('a', 0), ('b', 0), ('c', 0)");
    test.settle();
    test.at_source("update codes set code = 'z', uses = 1 where code = 'a'; delete from codes where code = 'b'");
    test.expect("select * from codes order by code", &["c|0", "z|1"]);
}

#[test]
fn one_of_several_identical_rows_changes() {
    let mut test = Fixture::replicating("create table tallies (mark text, weight int)", &["tallies"]);
    test.at_source("insert into tallies select 'same', null from generate_series(1, 5)");
    test.settle();
    let one = "ctid = (select min(ctid) from tallies where weight is null)";
    test.as_backlog(&[
        &format!("update tallies set weight = 1 where {one}"),
        &format!("delete from tallies where {one}"),
        &format!("delete from tallies where {one}"),
    ]);
    test.expect("select * from tallies order by weight", &["same|1", "same|NULL", "same|NULL"]);
    test.expect_equal(&["tallies"]);
}

#[test]
fn keyless_rows_are_found_by_columns_that_have_no_equality() {
    let mut test = Fixture::replicating("create table pins (detail json, place point)", &["pins"]);
    test.at_source(r#"insert into pins values ('{"a":1}', '(1,2)'), ('{"a": 1}', '(1,2)'), ('{"a":1}', '(3,4)')"#);
    test.settle();
    test.at_source(
        r#"update pins set place = '(9,9)' where detail::text = '{"a": 1}'; delete from pins where place ~= '(3,4)'"#,
    );
    test.expect("select * from pins order by place[0]", &[r#"{"a":1}|(1,2)"#, r#"{"a": 1}|(9,9)"#]);
}

#[test]
fn keyless_rows_that_only_compare_equal_are_told_apart() {
    let mut test = Fixture::replicating("create table doses (amount numeric, period interval)", &["doses"]);
    test.at_source("insert into doses values (1.0, '1 day'), (1.00, '1 day'), (1.00, '24 hours')");
    test.settle();
    test.at_source("delete from doses where period::text = '24:00:00'");
    test.expect("select * from doses order by scale(amount)", &["1.0|1 day", "1.00|1 day"]);
}

/// Its operators are not in `pg_catalog`, and sort otherwise than text's.
#[test]
fn a_key_of_an_extension_type_is_loaded_and_found() {
    let mut test =
        Fixture::new("create extension citext; create table tags (n int, tag citext, hits int, primary key (tag, n))");
    test.at_source("insert into tags select g % 2, case when g % 3 = 0 then upper(md5(g::text)) else md5(g::text) end, 0 from generate_series(1, 3000) g");
    test.replicate(&["tags"]);
    test.at_source("update tags set tag = lower(tag), hits = 1");
    test.expect("select count(*), sum(hits) from tags", &["3000|3000"]);
    test.expect_equal(&["tags"]);
}
