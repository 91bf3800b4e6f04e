//! Finding rows and ordering transactions where the server's idea of equal is not that of the bytes.

use qrep_deploy::Pair;

use crate::fixture::Fixture;

on_pairs!([mariadb, mysql]:
    a_unique_value_changes_hands_in_another_letter_case,
    a_unique_value_changes_hands_with_trailing_spaces,
    a_unique_prefix_changes_hands,
    a_key_changes_only_its_letter_case,
    only_one_of_equal_rows_changes,
    a_bulk_update_without_a_key,
);

/// Each transaction frees a value, which the next gives to another row in a spelling that the index takes for the
/// same. `spelling` makes that value from the numbers `value` and `n`.
fn changes_hands(pair: Pair, column: &str, spelling: &str) {
    const ROWS: u64 = 600;
    let spelled = |value: &str| spelling.replace("value", value);
    let mut test = Fixture::between(pair, &format!("create table seats (id int primary key, holder {column})"));
    test.at_source(&format!("insert into seats select n, {} from {}", spelled("n"), pair.source.numbers(ROWS)));
    test.replicate(&["seats"]);
    test.as_long_backlog(ROWS, &format!("update seats set holder = {} where id = n", spelled("n - 1")));
    test.expect_equal(&["seats"]);
}

fn a_unique_value_changes_hands_in_another_letter_case(pair: Pair) {
    changes_hands(
        pair,
        "varchar(20) collate utf8mb4_unicode_ci unique",
        "concat(elt(n % 3 + 1, 'rene', 'RENE', 'René'), value)",
    );
}

fn a_unique_value_changes_hands_with_trailing_spaces(pair: Pair) {
    changes_hands(pair, "varchar(20) collate utf8mb4_bin unique", "concat(value, space(n % 3))");
}

fn a_unique_prefix_changes_hands(pair: Pair) {
    changes_hands(pair, "varbinary(20), unique (holder(5))", "concat(lpad(value, 5, '0'), n)");
}

fn a_key_changes_only_its_letter_case(pair: Pair) {
    let schema = "create table tags (name varchar(9) collate utf8mb4_general_ci primary key, uses int)";
    let mut test = Fixture::between(pair, schema);
    test.at_source("insert into tags values ('ant', 1), ('bee', 1)");
    test.replicate(&["tags"]);
    test.as_backlog(&[
        "update tags set name = 'ANT' where name = 'ant'",
        "delete from tags where name = 'bee'",
        "insert into tags values ('Bee', 2)",
        "update tags set uses = uses + 10",
    ]);
    test.expect("select * from tags order by name", &["ANT|11", "Bee|12"]);
    test.expect_no_exceptions();
}

fn only_one_of_equal_rows_changes(pair: Pair) {
    let mut test = Fixture::between(pair, "create table drips (tap varchar(5) collate utf8mb4_general_ci, size float)");
    test.at_source("insert into drips values ('a', 0.1), ('a', 0.1), ('a', 0.1), ('A', 0.1), ('a ', 0.1), (null, null), (null, null)");
    test.replicate(&["drips"]);
    test.at_source(
        "delete from drips where hex(tap) = '6120';
         update drips set size = 2 where hex(tap) = '41';
         update drips set size = 3 where hex(tap) = '61' limit 1;
         delete from drips where tap is null limit 1",
    );
    test.expect("select hex(tap), size from drips order by 1, 2", &["NULL|NULL", "41|2", "61|0.1", "61|0.1", "61|3"]);
    test.expect_no_exceptions();
}

/// A scan of the table for each row would outlast the test's patience. Each new row also equals an old one.
fn a_bulk_update_without_a_key(pair: Pair) {
    let mut test = Fixture::between(pair, "create table counts (n int, label varchar(20))");
    test.at_source(&format!("insert into counts select n, 'same' from {}", pair.source.numbers(20_000)));
    test.replicate(&["counts"]);
    test.at_source("update counts set n = n + 1");
    test.expect("select count(distinct n), min(n), max(n) from counts", &["20000|2|20001"]);
    test.expect_equal(&["counts"]);
}
