//! Changes that reach the log as SQL text: `TRUNCATE` is followed, and the others stop replication by name.

use qrep_deploy::Pair;

use crate::fixture::Fixture;

on_pairs!([mariadb, mysql]:
    truncate_in_any_spelling,
    statements_on_other_tables_stop_nothing,
    a_write_as_a_statement_stops,
    a_write_through_a_view_stops,
    a_write_through_a_trigger_stops,
    dropping_the_table_stops,
    renaming_the_table_stops,
    truncating_a_partition_stops,
    dropping_a_partition_stops,
);

const AS_STATEMENTS: &str = "set binlog_format = 'STATEMENT'";
const PARCELS: &str = "select id from parcels order by id";

/// Rows 1 and 11 have arrived. `at_source` runs before the subscription.
fn parcels(pair: Pair, at_source: &str) -> Fixture {
    let mut test = Fixture::between(pair, "create table parcels (id int primary key)");
    test.at_source("insert into parcels values (1), (11); create table other (id int primary key)");
    test.at_source(at_source);
    test.replicate(&["parcels"]);
    test
}

fn truncate_in_any_spelling(pair: Pair) {
    let mut test = parcels(pair, "");
    for (id, truncate) in (20..).zip([
        "truncate parcels",
        "TRUNCATE TABLE `parcels`",
        "/* other */ Truncate\n\ttable -- other\n `shop` . parcels # other\n",
        "use mysql; truncate shop.parcels",
        "set sql_mode = 'ANSI_QUOTES'; truncate \"shop\".\"parcels\"",
        "/*!50000 truncate table*/ `parcels`",
    ]) {
        test.at_source(truncate);
        test.at_source(&format!("insert into parcels values ({id})"));
        test.expect(PARCELS, &[&id.to_string()]);
    }
    test.as_backlog(&["insert into parcels values (1), (2)", "truncate parcels", "insert into parcels values (2)"]);
    test.expect(PARCELS, &["2"]);
    test.expect_no_exceptions();
}

fn statements_on_other_tables_stop_nothing(pair: Pair) {
    let mut test = parcels(pair, "create database elsewhere; create table elsewhere.parcels (id int)");
    test.at_source(&format!(
        "{AS_STATEMENTS};
         insert into other values (length('parcels')); update other set id = 2 /* parcels */; truncate other;
         analyze table parcels; drop table other;
         use elsewhere; insert into parcels values (5); truncate parcels; drop table parcels"
    ));
    test.at_source("insert into parcels values (2)");
    test.expect(PARCELS, &["1", "2", "11"]);
    test.expect_qrep(&["status"], 0, &[]);
}

#[track_caller]
fn stops(pair: Pair, before: &str, statement: &str) {
    let mut test = parcels(pair, before);
    test.at_source(statement);
    test.expect_stop(&["parcels"]);
    test.expect_now(PARCELS, &["1", "11"]);
}

fn a_write_as_a_statement_stops(pair: Pair) {
    stops(pair, "", &format!("{AS_STATEMENTS}; update parcels set id = id + 1"));
}

fn a_write_through_a_view_stops(pair: Pair) {
    stops(pair, "create view front as select id from parcels", &format!("{AS_STATEMENTS}; delete from front"));
}

fn a_write_through_a_trigger_stops(pair: Pair) {
    stops(
        pair,
        "create trigger pass_on after insert on other for each row insert into parcels values (new.id)",
        &format!("{AS_STATEMENTS}; insert into other values (2)"),
    );
}

fn dropping_the_table_stops(pair: Pair) {
    stops(pair, "", "drop table other, parcels");
}

/// The swap with which tools for online schema changes end.
fn renaming_the_table_stops(pair: Pair) {
    stops(pair, "", "rename table parcels to retired, other to parcels");
}

const PARTITION: &str = "alter table parcels partition by range (id)
                         (partition low values less than (10), partition high values less than maxvalue)";

fn truncating_a_partition_stops(pair: Pair) {
    stops(pair, PARTITION, "alter table parcels truncate partition low");
}

fn dropping_a_partition_stops(pair: Pair) {
    stops(pair, PARTITION, "alter table parcels drop partition low");
}
