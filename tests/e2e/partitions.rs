//! Partitioned tables, subscribed by their root.

use crate::fixture::Fixture;

fn schema(key: &str) -> String {
    format!(
        "create table sales (id int, year int, item text {key}) partition by list (year);
         create table sales_2023 partition of sales for values in (2023);
         create table sales_2024 partition of sales for values in (2024)"
    )
}

const KEY: &str = ", primary key (id, year)";
const PLACES: &str = "select tableoid::regclass, id, item from sales order by id";

fn sales(schema: &str) -> Fixture {
    let mut test = Fixture::new(schema);
    test.at_source("insert into sales values (1, 2023, 'pen'), (2, 2024, 'ink')");
    test.replicate(&["sales"]);
    test
}

fn rows_change_and_move(key: &str) {
    let mut test = sales(&schema(key));
    test.at_source(
        "insert into sales values (3, 2023, 'pad'), (4, 2024, 'nib');
         update sales set year = 2024 where id = 1;
         update sales set item = 'blue ink' where id = 2;
         delete from sales where id = 4",
    );
    test.expect(PLACES, &["sales_2024|1|pen", "sales_2024|2|blue ink", "sales_2023|3|pad"]);
    test.expect_equal(&["sales"]);
}

#[test]
fn keyed_rows_change_and_move() {
    rows_change_and_move(KEY);
}

#[test]
fn keyless_rows_change_and_move() {
    rows_change_and_move("");
}

#[test]
fn a_partition_created_later_is_replicated() {
    let mut test = sales(&schema(KEY));
    let create = "create table sales_2025 partition of sales for values in (2025)";
    test.at_target(create);
    test.at_source(create);
    test.at_source("insert into sales values (3, 2025, 'pad'); update sales set item = 'big pad' where id = 3");
    test.expect(PLACES, &["sales_2023|1|pen", "sales_2024|2|ink", "sales_2025|3|big pad"]);
}

#[test]
fn a_keyless_partition_created_later_can_be_updated() {
    let mut test = sales(&schema(""));
    let create = "create table sales_2025 partition of sales for values in (2025)";
    test.at_target(create);
    test.at_source(&format!("{create}; insert into sales values (3, 2025, 'pad')"));
    // A new partition does not inherit the replica identity. Until qcapture has set it, the source refuses updates.
    test.settle();
    test.at_source("update sales set item = 'big pad' where id = 3");
    test.expect(PLACES, &["sales_2023|1|pen", "sales_2024|2|ink", "sales_2025|3|big pad"]);
}

#[test]
fn a_partition_has_its_own_column_order() {
    let mut test = sales(&format!(
        "{}; create table sales_2022 (item text, year int not null, id int not null);
         alter table sales attach partition sales_2022 for values in (2022)",
        schema(KEY)
    ));
    test.at_source("insert into sales values (3, 2022, 'pad'), (4, 2022, 'nib')");
    test.settle();
    test.at_source("update sales set item = 'old pad' where id = 3; delete from sales where id = 4");
    test.expect(PLACES, &["sales_2023|1|pen", "sales_2024|2|ink", "sales_2022|3|old pad"]);
}

#[test]
fn truncating_one_partition_leaves_the_others() {
    let mut test = sales(&schema(KEY));
    test.at_source("truncate sales_2023; insert into sales values (3, 2023, 'pad')");
    test.expect(PLACES, &["sales_2024|2|ink", "sales_2023|3|pad"]);
    test.at_source("truncate sales");
    test.expect(PLACES, &[]);
}

#[test]
fn the_target_need_not_be_partitioned() {
    let mut test = Fixture::new("");
    test.at_source(&schema(KEY));
    test.at_target(&format!("create table sales (id int, year int, item text {KEY})"));
    test.at_source("insert into sales values (1, 2023, 'pen'), (2, 2024, 'ink')");
    test.replicate(&["sales"]);
    test.at_source("update sales set year = 2023 where id = 2; insert into sales values (3, 2024, 'pad')");
    test.expect("select * from sales order by id", &["1|2023|pen", "2|2023|ink", "3|2024|pad"]);
}

#[test]
fn one_partition_is_truncated_by_hash_or_by_its_condition() {
    let mut test = Fixture::new(
        "create table spread (id int primary key) partition by hash (id);
         create table spread_0 partition of spread for values with (modulus 2, remainder 0);
         create table spread_1 partition of spread for values with (modulus 2, remainder 1)",
    );
    test.at_source(&schema(""));
    test.at_target("create table sales (id int, year int, item text)");
    test.replicate(&["spread", "sales"]);
    test.at_source("insert into spread select generate_series(1, 20); insert into sales values (1, 2023), (2, 2024)");
    test.at_source("truncate spread_0, sales_2023");
    test.expect("select (select count(*) from spread_0), exists (table spread_1), id from sales", &["0|t|2"]);
    test.expect_equal(&["spread"]);
}

/// Until it gets a full replica identity, the log names its rows by a key that other partitions repeat.
#[test]
fn a_new_partitions_own_key_reaches_no_other_partition() {
    let mut test = sales(&schema(""));
    test.at_target("create table sales_2025 partition of sales (primary key (id)) for values in (2025)");
    test.at_source("truncate sales; insert into sales values (1, 2023, 'old'), (2, 2023, 'old')");
    test.at_source(
        "create table sales_2025 partition of sales (primary key (id)) for values in (2025);
         insert into sales values (1, 2025, 'new'), (2, 2025, 'new');
         update sales_2025 set item = 'edited' where id = 1; delete from sales_2025 where id = 2",
    );
    test.expect("select * from sales order by year, id", &["1|2023|old", "2|2023|old", "1|2025|edited"]);
    test.expect_equal(&["sales"]);
}

#[test]
fn changes_arrive_from_partitions_that_have_left_since() {
    let mut test = sales(&schema(", primary key (id, year)"));
    test.as_backlog(&[
        "truncate sales_2024",
        "delete from sales; insert into sales values (9, 2023, 'last')",
        "alter table sales detach partition sales_2023; drop table sales_2024",
    ]);
    test.expect("table sales", &["9|2023|last"]);
}

#[test]
fn an_unlogged_partition_is_named() {
    let mut test = sales(&schema(", primary key (id, year)"));
    test.at_source("create unlogged table sales_2025 partition of sales for values in (2025)");
    test.expect_stop(&["sales_2025", "SET LOGGED"]);
}
