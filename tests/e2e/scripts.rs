//! `asnclp`: what a script does, and that a bad one does nothing.

use qrep_deploy::{OneWay, Output};

use crate::fixture::{Fixture, OrFail, PATIENCE, assert_exit};

const SUBSCRIBE_CITIES: &str = "CREATE QSUB USING REPLQMAP A_TO_B (SUBNAME CITIES cities);";

/// Only the source has the table.
fn cities() -> Fixture {
    let test = Fixture::new("");
    test.at_source(
        "create table cities (name varchar(20), country char(2), area numeric(7, 2) not null, districts text[],
                              primary key (country, name));
         insert into cities values ('Oslo', 'NO', 454.12, '{Frogner}')",
    );
    test
}

/// Everything that a script could create or alter in either database.
fn footprint(test: &Fixture) -> [Vec<String>; 2] {
    [&test.source, &test.target].map(|site| {
        let query = "select nspname::text from pg_namespace where nspname !~ '^pg_'
             union all select relname || ' ' || relreplident::text from pg_class where relowner = 'repl'::regrole
             union all select pubname from pg_publication
             union all select slot_name from pg_replication_slots where database = current_database()
             order by 1";
        site.connect().or_fail().query(query).or_fail()
    })
}

#[track_caller]
fn assert_changes_nothing(run: impl FnOnce(&Fixture) -> Output, code: i32, words: &[&str]) {
    let test = cities();
    let before = footprint(&test);
    assert_exit(&run(&test), code, words);
    assert_eq!(footprint(&test), before);
}

#[test]
fn a_missing_target_is_created_like_the_source() {
    let mut test = cities();
    test.expect_script(SUBSCRIBE_CITIES, 0, &[]);
    test.start_both().or_fail();
    test.expect("table cities", &["Oslo|NO|454.12|{Frogner}"]);
    test.expect_now(
        "select attname, format_type(atttypid, atttypmod), attnotnull from pg_attribute
         where attrelid = 'cities'::regclass and attnum > 0 order by attnum",
        &["name|character varying(20)|t", "country|character(2)|t", "area|numeric(7,2)|t", "districts|text[]|f"],
    );
    test.expect_now(
        "select pg_get_constraintdef(oid) from pg_constraint where conrelid = 'cities'::regclass and contype = 'p'",
        &["PRIMARY KEY (country, name)"],
    );
}

#[test]
fn the_target_may_have_another_name() {
    let mut test = cities();
    test.at_target("create schema atlas");
    test.expect_script("create qsub using replqmap a_to_b (CITIES target name atlas.towns);", 0, &[]);
    test.start_both().or_fail();
    test.expect("select name from atlas.towns", &["Oslo"]);
}

#[test]
fn running_a_script_again_is_harmless() {
    let mut test = cities();
    test.expect_script(SUBSCRIBE_CITIES, 0, &[]);
    let once = footprint(&test);
    test.expect_script(SUBSCRIBE_CITIES, 0, &[]);
    test.start_and_settle();

    // A second load would remove this row.
    test.at_target("insert into cities values ('Local', 'NO', 1)");
    test.at_source("insert into cities values ('Bergen', 'NO', 465)");
    test.expect_script(SUBSCRIBE_CITIES, 0, &[]);
    test.expect("select name from cities order by 1", &["Bergen", "Local", "Oslo"]);
    test.expect_now("select count(*) from asn.ibmqrep_exceptions", &["0"]);
    assert_eq!(footprint(&test)[0], once[0]);
    assert_eq!(test.source.connect().or_fail().value("select count(*) from asn.ibmqrep_subs").or_fail(), "1");
}

#[test]
fn one_statement_subscribes_several_tables_and_no_others() {
    let mut test = Fixture::new("create table a (n int); create table b (n int); create table left_out (n int)");
    test.expect_script(
        "CREATE QSUB USING REPLQMAP A_TO_B (SUBNAME ONE a EXIST TARGET NAME a), (public.b EXIST TARGET NAME b);",
        0,
        &[],
    );
    test.at_source("insert into a values (1); insert into b values (2); insert into left_out values (3)");
    test.start_both().or_fail();
    test.expect("table a union all table b union all table left_out order by 1", &["1", "2"]);
}

#[test]
fn a_syntax_error_is_placed_by_line_and_column() {
    let script = format!("{SUBSCRIBE_CITIES}\nCREATE QSUB USNIG REPLQMAP A_TO_B (cities);");
    assert_changes_nothing(|test| test.asnclp(&[], &script).or_fail(), 1, &["8:13", "USNIG"]);
}

#[test]
fn a_missing_table_in_the_last_statement_stops_the_first() {
    let script = format!("{SUBSCRIBE_CITIES}\nCREATE QSUB USING REPLQMAP A_TO_B (vilages);");
    assert_changes_nothing(|test| test.asnclp(&[], &script).or_fail(), 1, &["vilages"]);
}

#[test]
fn an_unknown_queue_map_or_server_is_named() {
    for (script, name) in [
        ("CREATE QSUB USING REPLQMAP NOWHERE (cities);", "NOWHERE"),
        ("SET SERVER TARGET TO DB ELSEWHERE; CREATE CONTROL TABLES FOR APPLY SERVER;", "ELSEWHERE"),
    ] {
        assert_changes_nothing(|test| test.asnclp(&[], script).or_fail(), 1, &[name]);
    }
}

#[test]
fn a_dry_run_prints_the_plan_and_its_locks() {
    assert_changes_nothing(|test| test.asnclp(&["--dry-run"], SUBSCRIBE_CITIES).or_fail(), 0, &["cities", "lock"]);
}

#[test]
fn check_only_parses() {
    let check = |test: &Fixture, statements| test.asnclp(&["--check", "--config", "absent.toml"], statements).or_fail();
    assert_changes_nothing(|test| check(test, "CREATE QSUB USING REPLQMAP A_TO_B (vilages);"), 0, &[]);
    assert_changes_nothing(|test| check(test, "CREATE QSUB USING;"), 1, &[]);
}

#[test]
fn every_program_exits_2_on_a_bad_site_file() {
    let test = cities();
    let before = footprint(&test);
    test.programs.write("good.asnclp", &OneWay::script(SUBSCRIBE_CITIES)).or_fail();
    // The faulty line holds a real password, which an excerpt of it would reveal.
    test.programs.write("unclosed.toml", &format!("[servers.A]\nurl = \"{}\n", test.source.url())).or_fail();
    test.programs.write("unset.toml", &test.site_file.replace("_PASSWORD}", "_NOT_SET}")).or_fail();

    for (file, word) in [("absent.toml", "absent.toml"), ("unclosed.toml", "unclosed.toml"), ("unset.toml", "_NOT_SET")]
    {
        for (program, arguments) in [
            ("asnclp", &["-f", "good.asnclp"][..]),
            ("qcapture", &["--server", "A"]),
            ("qapply", &["--server", "B"]),
            ("qrep", &["status"]),
        ] {
            let output = test.programs.run(program, &[arguments, &["--config", file]].concat(), PATIENCE).or_fail();
            assert_exit(&output, 2, &[word]);
        }
    }
    assert_eq!(footprint(&test), before);
}
