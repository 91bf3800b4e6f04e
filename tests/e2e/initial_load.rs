//! Copying the rows that a table already has, while the application keeps writing.

use std::thread;
use std::time::Duration;

use qrep_deploy::{LoadPhase, Role};

use crate::fixture::{Fixture, OrFail, wait_until};

/// With the padding, many chunks.
const ROWS: u32 = 60_000;

/// Loads a table keyed by `key` under inserts, updates, key changes and deletes, killing each program on the way.
fn load_under_fire(key: &str) {
    let mut test = Fixture::new(&format!(
        "create table stock (number int, code text, shelf int, sold int, padding text {key});
         create index on stock (number)"
    ));
    let row = |number: &str| format!("{number}, md5({number}::text), {number} % 7, 0, repeat('-', 200)");
    test.at_source(&format!("insert into stock select {} from generate_series(1, {ROWS}) n", row("n")));

    let writer = test.keep_writing(move |n| {
        let [updated, moved, deleted] = [7919, 104_729, 1543].map(|stride| u64::from(n) * stride % u64::from(ROWS));
        format!(
            "insert into stock values ({});
             update stock set sold = sold + 1 where number = {updated};
             update stock set number = -number, code = md5(code) where number = {moved};
             delete from stock where number = {deleted}",
            row(&(ROWS + n).to_string())
        )
    });
    test.subscribe(&["stock"], LoadPhase::Internal).or_fail();
    test.start_both().or_fail();
    for (role, loaded) in [(Role::Capture, ROWS / 20), (Role::Apply, ROWS / 3), (Role::Capture, ROWS / 2)] {
        wait_until(&test.target, &format!("count(*) > {loaded} from stock"));
        test.kill_and_restart(role);
    }
    test.settle();
    writer.stop().or_fail();
    test.expect_equal(&["stock"]);
}

#[test]
fn integer_key() {
    load_under_fire(", primary key (number)");
}

#[test]
fn text_key() {
    load_under_fire(", primary key (code)");
}

#[test]
fn composite_key() {
    load_under_fire(", primary key (shelf, code)");
}

#[test]
fn no_key() {
    load_under_fire("");
}

#[test]
fn the_sites_sort_the_key_differently() {
    let mut test = Fixture::new("");
    test.at_source(
        r#"create table words (word text collate "C" primary key, padding text);
           insert into words select (array['a', 'B', '_c', 'É'])[n % 4 + 1] || n, repeat('-', 200)
           from generate_series(1, 40000) n"#,
    );
    test.at_target(r#"create table words (word text collate "en-x-icu" primary key, padding text)"#);
    test.replicate(&["words"]);
    test.expect_equal(&["words"]);
}

#[test]
fn a_transaction_open_during_the_script_arrives_whole() {
    let mut test = Fixture::alone("create table early (id int primary key)");
    test.expect_script("", 0, &[]);
    let mut open = test.source.connect().or_fail();
    open.run("begin; insert into early values (1)").or_fail();
    let application = thread::spawn(move || {
        thread::sleep(Duration::from_secs(2));
        open.run("insert into early values (2); commit")
    });
    test.replicate(&["early"]);
    application.join().unwrap().or_fail();
    test.expect("select * from early order by id", &["1", "2"]);
}

fn books(at_target: &str) -> Fixture {
    let test = Fixture::new("create table books (id int primary key, title text)");
    test.at_source("insert into books values (1, 'atlas'), (3, 'codex')");
    test.at_target(at_target);
    test
}

const BOOKS: &str = "select * from books order by id";
const LOCAL_BOOKS: &str = "insert into books values (1, 'stale'), (2, 'local'), (9, 'last')";

fn subscription(options: &str) -> String {
    format!("CREATE QSUB USING REPLQMAP A_TO_B (SUBNAME BOOKS books EXIST TARGET NAME books {options});")
}

#[test]
fn without_a_load_phase_only_later_changes_travel() {
    let mut test = books("insert into books values (2, 'local')");
    test.subscribe(&["books"], LoadPhase::None).or_fail();
    test.at_source("insert into books values (4, 'before the programs start')");
    test.start_both().or_fail();
    test.expect(BOOKS, &["2|local", "4|before the programs start"]);
}

#[test]
fn a_target_with_rows_is_refused() {
    let test = books(LOCAL_BOOKS);
    test.expect_script(&subscription(""), 1, &["books", "EXIST DATA"]);
    test.expect_now(BOOKS, &["1|stale", "2|local", "9|last"]);
}

#[test]
fn replace_discards_the_targets_rows() {
    let mut test = books(LOCAL_BOOKS);
    test.expect_script(&subscription("LOAD TYPE 0 EXIST DATA REPLACE"), 0, &[]);
    test.start_both().or_fail();
    test.expect(BOOKS, &["1|atlas", "3|codex"]);
}

#[test]
fn append_keeps_the_targets_other_rows() {
    let mut test = books(LOCAL_BOOKS);
    test.expect_script(&subscription("LOAD TYPE 0 EXIST DATA APPEND"), 0, &[]);
    test.start_both().or_fail();
    test.expect(BOOKS, &["1|atlas", "2|local", "3|codex", "9|last"]);
}
