//! A value that the target's column cannot hold stops the queue. Even in strict mode, the server would take many.

use qrep_deploy::Pair;

use crate::fixture::Fixture;

on_pairs!([mariadb, mysql]:
    decimals_that_would_be_rounded,
    seconds_that_would_be_rounded,
    a_string_that_is_too_long,
    a_string_that_is_too_long_by_its_spaces,
    spaces_that_char_would_drop,
    a_label_that_the_enum_lacks,
    a_character_that_the_set_lacks,
    a_column_narrowed_while_qapply_runs,
);

fn table(column: &str) -> String {
    format!("create table gauges (id int primary key, reading {column})")
}

fn narrower_target(pair: Pair, [wide, narrow]: [&str; 2], fits: &str, too_much: &str) {
    let mut test = Fixture::between(pair, "");
    test.at_source(&table(wide));
    test.at_target(&table(narrow));
    test.replicate(&["gauges"]);
    test.at_source(&format!("insert into gauges values (1, '{fits}')"));
    test.settle();
    stops_until_widened(test, wide, fits, too_much);
}

#[track_caller]
fn stops_until_widened(mut test: Fixture, wide: &str, fits: &str, too_much: &str) {
    test.at_source(&format!(
        "insert into gauges values (2, '{fits}'), (7304219, '{too_much}'), (7304220, '{fits}'), (7304221, null)"
    ));
    test.expect_stop(&["gauges", "reading", "7304219", "qrep resume"]);
    test.expect_now("select id from gauges", &["1"]);

    test.at_target(&format!("alter table gauges modify reading {wide}"));
    test.expect_qrep(&["resume"], 0, &[]);
    test.expect("select reading from gauges where id = 7304219", &[too_much]);
    test.expect_converged(&["gauges"]);
}

fn decimals_that_would_be_rounded(pair: Pair) {
    narrower_target(pair, ["decimal(8, 3)", "decimal(8, 1)"], "2.500", "2.525");
}

fn seconds_that_would_be_rounded(pair: Pair) {
    narrower_target(pair, ["datetime(3)", "datetime(1)"], "2024-05-06 07:08:09.200", "2024-05-06 07:08:09.250");
}

fn a_string_that_is_too_long(pair: Pair) {
    narrower_target(pair, ["varchar(20)", "varchar(4)"], "føür", "seven");
}

/// Of this, the server gives only a note.
fn a_string_that_is_too_long_by_its_spaces(pair: Pair) {
    narrower_target(pair, ["varchar(20)", "varchar(4)"], "ab  ", "ab   ");
}

fn spaces_that_char_would_drop(pair: Pair) {
    narrower_target(pair, ["varchar(20)", "char(20)"], " lead", "trail ");
}

fn a_label_that_the_enum_lacks(pair: Pair) {
    // The server would read this label as a position, and store 'low'.
    narrower_target(pair, ["enum('high', 'low', '1')", "enum('low', 'high')"], "high", "1");
}

fn a_character_that_the_set_lacks(pair: Pair) {
    narrower_target(pair, ["varchar(9) character set utf8mb4", "varchar(9) character set latin1"], "5 €", "5 ₽");
}

fn a_column_narrowed_while_qapply_runs(pair: Pair) {
    let mut test = Fixture::replicating_between(pair, &table("decimal(9, 4)"), &["gauges"]);
    test.at_source("insert into gauges values (1, 1.5)");
    test.settle();
    test.at_target("alter table gauges modify reading decimal(9, 2)");
    stops_until_widened(test, "decimal(9, 4)", "1.25", "1.2345");
}
