//! Every value arrives exactly, by load and by log.

use qrep_deploy::Pair;

use super::samples::{self, ROWS, SQL_MODE, TYPES};
use crate::fixture::{Fixture, OrFail};

on_pairs!([mariadb, mysql, mysql_to_mariadb, mariadb_to_mysql]:
    every_type_in_a_table_with_a_key,
    every_type_in_a_table_without_one,
    the_error_value_of_an_enum,
    timestamps_keep_their_instant_under_other_time_zones,
);
on_pairs!([mariadb, mysql]: every_type_is_loaded_while_rows_change, a_created_target_has_every_type);
on_pairs!([mariadb]: the_types_that_only_mariadb_has);

fn insert_samples(test: &Fixture, first_id: usize) {
    let inserts =
        (first_id..first_id + ROWS).map(|id| format!("insert into kinds set id = {id}, {}", samples::assignments(id)));
    test.at_source(&format!("{SQL_MODE}; {}", inserts.collect::<Vec<_>>().join("; ")));
}

/// Goes column by column first, so that a failure names the type.
#[track_caller]
fn expect_same_samples(test: &mut Fixture) {
    test.settle();
    let [mut source, mut target] = [&test.source, &test.target].map(|site| site.connect().or_fail());
    for (index, (name, _)) in TYPES.iter().enumerate() {
        let column = samples::column(index);
        let query = format!("select id, left(hex(cast({column} as binary)), 140) from kinds order by id limit 50");
        assert_eq!(target.query(&query).or_fail(), source.query(&query).or_fail(), "{name}");
    }
    test.expect_equal(&["kinds"]);
}

fn every_type(pair: Pair, id: &str) {
    let mut test = Fixture::between(pair, &samples::create_table("kinds", id));
    insert_samples(&test, 0);
    test.replicate(&["kinds"]);
    expect_same_samples(&mut test);

    insert_samples(&test, ROWS);
    expect_same_samples(&mut test);

    for id in 0..ROWS {
        test.at_source(&format!(
            "{SQL_MODE}; update kinds set {} where id = {id}; delete from kinds where id = {}",
            samples::assignments(id + 1),
            id + ROWS
        ));
    }
    expect_same_samples(&mut test);
    test.expect_now("select count(*) from kinds", &[&ROWS.to_string()]);
}

fn every_type_in_a_table_with_a_key(pair: Pair) {
    every_type(pair, "id int primary key");
}

/// Here each value must also find its row again.
fn every_type_in_a_table_without_one(pair: Pair) {
    every_type(pair, "id int");
}

fn a_created_target_has_every_type(pair: Pair) {
    let mut test = Fixture::between(pair, "");
    test.at_source(&samples::create_table("kinds", "id int primary key"));
    insert_samples(&test, 0);
    test.expect_script("CREATE QSUB USING REPLQMAP A_TO_B (kinds);", 0, &[]);
    test.start_both().or_fail();
    expect_same_samples(&mut test);
    test.expect_same(
        "select column_name, column_type, collation_name, column_key from information_schema.columns
         where table_schema = database() and table_name = 'kinds' order by ordinal_position",
    );
}

/// A row that was read from the table has to be recognised in the log.
fn every_type_is_loaded_while_rows_change(pair: Pair) {
    const COPIES: usize = 100;
    let mut test = Fixture::between(pair, &samples::create_table("kinds", "id int primary key"));
    (0..COPIES).for_each(|copy| insert_samples(&test, copy * ROWS));
    let writer = test.keep_writing(|n| {
        let n = n as usize;
        format!("{SQL_MODE}; update kinds set {} where id = {}", samples::assignments(n / 3), n * 331 % (COPIES * ROWS))
    });
    test.replicate(&["kinds"]);
    writer.stop().or_fail();
    expect_same_samples(&mut test);
}

/// Outside strict mode, a label that the type lacks is stored as number 0, which prints like an empty label.
fn the_error_value_of_an_enum(pair: Pair) {
    let mut test = Fixture::between(pair, "create table polls (id int primary key, vote enum('yes', ''))");
    test.at_source("set sql_mode = ''; insert into polls values (1, 'maybe'), (2, '')");
    test.replicate(&["polls"]);
    test.at_source("set sql_mode = ''; insert into polls values (3, 'maybe'), (4, ''), (5, 'yes')");
    test.at_source("set sql_mode = ''; update polls set vote = 'never' where id = 5");
    test.expect("select id, vote + 0 from polls order by id", &["1|0", "2|2", "3|0", "4|2", "5|0"]);
}

fn timestamps_keep_their_instant_under_other_time_zones(pair: Pair) {
    let mut test =
        Fixture::between(pair, "create table calls (id int primary key, rang timestamp(3) null, wall datetime)");
    test.source.set_global("time_zone", "-07:00").or_fail();
    test.target.set_global("time_zone", "+05:45").or_fail();
    let call = |id| {
        format!(
            "set time_zone = '+02:00'; insert into calls values ({id}, '2001-09-09 03:46:40.125', '2001-09-09 03:46:40')"
        )
    };
    test.at_source(&call(1));
    test.replicate(&["calls"]);
    test.at_source(&call(2));
    test.expect("select unix_timestamp(rang), wall from calls", &["1000000000.125|2001-09-09 03:46:40"; 2]);
}

/// The log calls these `binary`, and drops their trailing zeros.
fn the_types_that_only_mariadb_has(pair: Pair) {
    let mut test = Fixture::between(pair, "create table hosts (id uuid primary key, address inet6)");
    test.at_source("insert into hosts values ('123e4567-e89b-12d3-a456-426614170000', '2001:db8::')");
    test.replicate(&["hosts"]);
    test.at_source(
        "insert into hosts values ('00000000-0000-0000-0000-000000000000', '::'),
                                  ('f47ac10b-58cc-4372-a567-0e02b2c3d400', '::ffff:192.0.2.1');
         update hosts set address = 'fe80::' where address = '2001:db8::'",
    );
    test.expect(
        "select * from hosts order by address",
        &[
            "00000000-0000-0000-0000-000000000000|::",
            "f47ac10b-58cc-4372-a567-0e02b2c3d400|::ffff:192.0.2.1",
            "123e4567-e89b-12d3-a456-426614170000|fe80::",
        ],
    );
    test.expect_no_exceptions();
}
