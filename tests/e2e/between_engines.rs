//! From PostgreSQL to MySQL or MariaDB and back: a value arrives exactly, or stops the queue.

use qrep_deploy::{Engine, LoadPhase, Pair};

use crate::fixture::{Fixture, OrFail};

on_pairs!([postgres_to_mariadb, postgres_to_mysql]:
    the_usual_types_leave_postgres,
    nan_stops,
    infinity_stops,
    an_infinite_time_stops,
    keys_that_the_targets_collation_merges_stop,
    such_keys_stop_a_load_too,
    truncating_a_partition_leaves_the_others,
    a_wide_table_is_created,
);
on_pairs!([mariadb_to_postgres, mysql_to_postgres]: the_usual_types_reach_postgres, nul_in_text_stops, a_zero_date_stops);
on_pairs!([postgres_to_mariadb, postgres_to_mysql, mariadb_to_postgres, mysql_to_postgres]:
    too_many_digits_stop,
    a_missing_target_is_created_with_its_key,
);
on_pairs!([mysql_to_mariadb, mariadb_to_mysql]: a_missing_target_is_created_in_the_other_dialect);

struct Sample {
    /// At the source and at the target.
    types: [&'static str; 2],
    value: &'static str,
    /// How to read the column `?` at the target.
    probe: &'static str,
    expected: &'static str,
}

const fn sample(types: [&'static str; 2], value: &'static str, probe: &'static str, expected: &'static str) -> Sample {
    Sample { types, value, probe, expected }
}

const UUID: &str = "f47ac10b-58cc-4372-a567-0e02b2c3d400";
const QUOTED_UUID: &str = "'F47AC10B-58CC-4372-A567-0E02B2C3D400'";
const LONG: &str = "-98765432109876543210987654321.000000000000000000001";
const DOCUMENT: &str = r#"'{"a": [1, "é", null], "b": 0.30000000000000004}'"#;

#[rustfmt::skip]
const FROM_POSTGRES: &[Sample] = &[
    sample(["boolean", "boolean"], "true", "?", "1"),
    sample(["boolean", "boolean"], "false", "?", "0"),
    sample(["bigint", "bigint"], "-9223372036854775808", "?", "-9223372036854775808"),
    sample(["uuid", "char(36)"], QUOTED_UUID, "?", UUID),
    sample(["bytea", "longblob"], r"'\x005c27ff00'", "hex(?)", "005C27FF00"),
    sample(["numeric", "decimal(50, 21)"], LONG, "?", LONG),
    sample(["float8", "double"], "0.30000000000000004", "?", "0.30000000000000004"),
    sample(["float4", "float"], "1.0000001", "? + 0e0", "1.0000001192092896"),
    sample(["json", "json"], DOCUMENT, "json_value(?, '$.a[1]'), json_extract(?, '$.b')", "é|0.30000000000000004"),
    sample(["jsonb", "json"], DOCUMENT, "json_type(?), json_extract(?, '$.b')", "OBJECT|0.30000000000000004"),
    sample(["timestamptz", "timestamp(6) null"], "'2001-09-09 03:46:40.000001+02'", "unix_timestamp(?)", "1000000000.000001"),
    sample(["timestamptz", "datetime(6)"], "'1900-01-01 02:00:00.5+02'", "?", "1900-01-01 00:00:00.500000"),
    sample(["timestamp", "datetime(6)"], "'9999-12-31 23:59:59.999999'", "?", "9999-12-31 23:59:59.999999"),
    sample(["date", "date"], "'1000-01-01'", "?", "1000-01-01"),
    sample(["time", "time(6)"], "'24:00:00'", "?", "24:00:00.000000"),
    sample(["bit(10)", "bit(10)"], "B'1000000101'", "bin(?)", "1000000101"),
    sample(["mood", "enum('wild', 'calm')"], "'calm'", "?", "calm"),
    sample(["text", "longtext"], r"'\N ''🦀 '", "?", r"\N '🦀 "),
    sample(["text", "varchar(9) character set latin1"], "'é€'", "hex(?)", "E980"),
    sample(["int[]", "text"], "'{{1,2},{3,NULL}}'", "?", "{{1,2},{3,NULL}}"),
    sample(["inet", "text"], "'192.0.2.0/24'", "?", "192.0.2.0/24"),
    sample(["int4range", "text"], "'[1,5]'", "?", "[1,6)"),
];

#[rustfmt::skip]
const TO_POSTGRES: &[Sample] = &[
    sample(["boolean", "boolean"], "true", "?", "t"),
    sample(["boolean", "boolean"], "false", "?", "f"),
    sample(["mediumint", "int"], "-8388608", "?", "-8388608"),
    sample(["bigint unsigned", "numeric(20)"], "18446744073709551615", "?", "18446744073709551615"),
    sample(["year", "smallint"], "2155", "?", "2155"),
    sample(["char(36)", "uuid"], "'f47ac10b-58cc-4372-a567-0e02b2c3d400'", "?", UUID),
    sample(["blob", "bytea"], "x'005C27FF00'", "?", r"\x005c27ff00"),
    sample(["binary(3)", "bytea"], "x'61'", "?", r"\x610000"),
    sample(["decimal(50, 21)", "numeric"], LONG, "?", LONG),
    sample(["double", "float8"], "0.30000000000000004", "?", "0.30000000000000004"),
    sample(["float", "float4"], "1.0000001", "?", "1.0000001"),
    sample(["json", "json"], DOCUMENT, "? -> 'a' ->> 1, ? -> 'b'", "é|0.30000000000000004"),
    sample(["json", "jsonb"], "json_array(98765432109876543210.0123456789)", "?", "[98765432109876543210.0123456789]"),
    sample(["timestamp(6) null", "timestamptz"], "'2001-09-09 01:46:40.000001'", "?", "2001-09-09 01:46:40.000001+00"),
    sample(["datetime(6)", "timestamp"], "'9999-12-31 23:59:59.999999'", "?", "9999-12-31 23:59:59.999999"),
    sample(["date", "date"], "'1000-01-01'", "?", "1000-01-01"),
    sample(["time(3)", "time"], "'23:59:59.999'", "?", "23:59:59.999"),
    sample(["bit(10)", "bit(10)"], "b'0000000101'", "?", "0000000101"),
    sample(["enum('wild', 'calm')", "mood"], "'calm'", "?", "calm"),
    sample(["set('r', 'w', 'x')", "text"], "'x,r'", "?", "r,x"),
    sample(["text", "text"], r"'\\N ''🦀 '", "?", r"\N '🦀 "),
    sample(["varchar(9) character set latin1", "text"], "x'E980'", "?", "é€"),
];

/// Row 1 is loaded, row 2 inserted and row 3 updated. Row 4 is all nulls.
fn values_arrive(pair: Pair, samples: &[Sample]) {
    let list = |text: &dyn Fn(usize, &Sample) -> String| {
        samples.iter().enumerate().map(|(n, sample)| text(n, sample)).collect::<Vec<_>>().join(", ")
    };
    let mut test = Fixture::between(pair, "");
    for (end, site) in [&test.source, &test.target].into_iter().enumerate() {
        let mut connection = site.connect().or_fail();
        if site.engine() == Engine::Postgres {
            connection.run("create type mood as enum ('calm', 'wild')").or_fail();
        } else {
            site.set_global("time_zone", "+09:30").or_fail();
        }
        let columns = list(&|n, sample| format!("c{n} {}", sample.types[end]));
        connection.run(&format!("create table kinds (id int primary key, {columns})")).or_fail();
    }
    let values = list(&|_, sample| sample.value.to_owned());
    test.at_source(&format!("insert into kinds values (1, {values}); insert into kinds (id) values (3)"));
    test.replicate(&["kinds"]);
    test.at_source(&format!(
        "insert into kinds values (2, {values}); insert into kinds (id) values (4); update kinds set {} where id = 3",
        list(&|n, sample| format!("c{n} = {}", sample.value))
    ));

    test.settle();
    for (n, sample) in samples.iter().enumerate() {
        let probe = sample.probe.replace('?', &format!("c{n}"));
        test.expect_now(&format!("select {probe} from kinds where id < 4 order by id",), &[sample.expected; 3]);
        test.expect_now(&format!("select id from kinds where c{n} is null"), &["4"]);
    }
    test.expect_no_exceptions();
}

fn the_usual_types_leave_postgres(pair: Pair) {
    values_arrive(pair, FROM_POSTGRES);
}

fn the_usual_types_reach_postgres(pair: Pair) {
    values_arrive(pair, TO_POSTGRES);
}

/// Nothing of the transaction that holds `misfit` may show.
#[track_caller]
fn stops(pair: Pair, [at_source, at_target]: [&str; 2], fits: &str, misfit: &str) {
    let mut test = Fixture::between(pair, "");
    test.at_source(&format!("create table gauges (id int primary key, reading {at_source})"));
    test.at_target(&format!("create table gauges (id int primary key, reading {at_target})"));
    test.at_source(&format!("insert into gauges values (1, {fits})"));
    test.replicate(&["gauges"]);
    // Without this, MySQL has no zero dates.
    let lenient = if pair.source == Engine::Postgres { "" } else { "set sql_mode = '';" };
    test.at_source(&format!("{lenient} insert into gauges values (2, {fits}), (7304219, {misfit})"));
    test.expect_stop(&["gauges", "reading", "7304219"]);
    test.expect_now("select id from gauges", &["1"]);
}

fn nan_stops(pair: Pair) {
    stops(pair, ["numeric", "decimal(9, 2)"], "1.5", "'NaN'");
}

fn infinity_stops(pair: Pair) {
    stops(pair, ["float8", "double"], "1e308", "'-Infinity'");
}

fn an_infinite_time_stops(pair: Pair) {
    stops(pair, ["timestamp", "datetime(6)"], "'2020-01-01'", "'infinity'");
}

fn nul_in_text_stops(pair: Pair) {
    stops(pair, ["text", "text"], "'ab'", r"'a\0b'");
}

fn a_zero_date_stops(pair: Pair) {
    stops(pair, ["datetime", "timestamp"], "'2020-01-01'", "'0000-00-00'");
}

fn too_many_digits_stop(pair: Pair) {
    stops(pair, ["decimal(30, 20)", "decimal(30, 10)"], "0.0000000001", "0.00000000011");
}

fn words(pair: Pair) -> Fixture {
    let test = Fixture::between(pair, "");
    test.at_source("create table words (word varchar(9) primary key, n int); insert into words values ('a', 1)");
    test.at_target("create table words (word varchar(9) collate utf8mb4_general_ci primary key, n int)");
    test
}

/// As a conflict, the second row would silently take the place of the first.
fn keys_that_the_targets_collation_merges_stop(pair: Pair) {
    let mut test = words(pair);
    test.replicate(&["words"]);
    test.at_source("insert into words values ('A', 2)");
    test.expect_stop(&["words", "collation"]);
    test.expect_now("select * from words", &["a|1"]);
}

fn such_keys_stop_a_load_too(pair: Pair) {
    let mut test = words(pair);
    test.at_source("insert into words values ('A', 2)");
    test.subscribe(&["words"], LoadPhase::Internal).or_fail();
    test.start_both().or_fail();
    test.expect_stop(&["words", "collation"]);
}

fn a_missing_target_is_created_with_its_key(pair: Pair) {
    let mut test = Fixture::between(pair, "");
    test.at_source(
        "create table cities (name varchar(20), country char(2), area decimal(7, 2) not null, founded date, motto text,
                              primary key (country, name));
         insert into cities values ('Tromsø', 'NO', 2521.27, '1794-06-20', null)",
    );
    test.expect_script("CREATE QSUB USING REPLQMAP A_TO_B (cities);", 0, &[]);
    test.start_and_settle();
    test.at_source("insert into cities values ('Bergen', 'NO', 465.3, null, '🌧')");

    let schema = if pair.target == Engine::Postgres { "public" } else { test.target.name() }.to_owned();
    test.expect(
        &format!("select * from {schema}.cities order by name"),
        &["Bergen|NO|465.30|NULL|🌧", "Tromsø|NO|2521.27|1794-06-20|NULL"],
    );
    test.expect_now(
        &format!(
            "select column_name from information_schema.key_column_usage
             where table_schema = '{schema}' and table_name = 'cities' order by ordinal_position"
        ),
        &["country", "name"],
    );
}

/// Neither dialect has all of the other's collations.
fn a_missing_target_is_created_in_the_other_dialect(pair: Pair) {
    a_missing_target_is_created_with_its_key(pair);
}

fn truncating_a_partition_leaves_the_others(pair: Pair) {
    let mut test = Fixture::between(pair, "");
    test.at_source(
        "create table visits (id int primary key) partition by range (id);
         create table early partition of visits for values from (0) to (10);
         create table late partition of visits for values from (10) to (20);
         insert into visits values (1), (2), (11)",
    );
    test.at_target("create table visits (id int primary key)");
    test.replicate(&["visits"]);
    test.as_backlog(&[
        "begin; truncate early; insert into visits values (2); commit",
        "insert into visits values (12)",
    ]);
    test.expect("select id from visits order by id", &["2", "11", "12"]);
    test.expect_no_exceptions();
}

/// As `varchar`, these columns would not fit a row, and neither a document nor a long text fits an index.
fn a_wide_table_is_created(pair: Pair) {
    let mut test = Fixture::between(pair, "");
    let columns: String = (0..80).map(|n| format!(", c{n} varchar({})", if n < 60 { 50 } else { 255 })).collect();
    test.at_source(&format!(
        "create table forms (id int primary key, answers jsonb unique, essay text unique {columns});
         insert into forms (id, answers, essay, c79) values (1, '[]', repeat('x', 2000), 'last')"
    ));
    test.expect_script("CREATE QSUB USING REPLQMAP A_TO_B (forms);", 0, &[]);
    test.start_both().or_fail();
    test.expect("select length(essay), c79 from forms", &["2000|last"]);
}
