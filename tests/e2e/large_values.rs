//! Values stored out of line (TOAST), which the log leaves out of an update that does not change them.

use qrep_deploy::LoadPhase;

use crate::fixture::{Fixture, OrFail, noise};

const SCHEMA: &str = "create table files (id int primary key, reads int default 0, front bytea, back bytea)";

fn insert(first: u32, last: u32) -> String {
    let (front, back) = (noise(4, "id"), noise(4, "-id"));
    format!("insert into files select id, 0, {front}, {back} from generate_series({first}, {last}) id")
}

fn with_files(count: u32) -> Fixture {
    let mut test = Fixture::new(SCHEMA);
    test.at_source(&insert(1, count));
    test.replicate(&["files"]);
    test
}

#[test]
fn an_unchanged_value_stays() {
    let mut test = with_files(3);
    test.at_source(&format!(
        "update files set reads = 1;
         update files set front = {} where id = 2;
         update files set back = null where id = 3",
        noise(5, "99")
    ));
    test.expect(
        "select id, reads, length(front), length(back) from files order by id",
        &["1|1|4096|4096", "2|1|5120|4096", "3|1|4096|NULL"],
    );
    test.expect_equal(&["files"]);
}

#[test]
fn folded_changes_take_the_value_from_the_earlier_one() {
    let mut test = with_files(1);
    test.as_backlog(&[
        &insert(2, 2),
        &format!("update files set front = {}", noise(6, "id + 50")),
        "update files set reads = reads + 1",
        "update files set reads = reads + 1",
    ]);
    test.expect(
        "select id, reads, length(front), length(back) from files order by id",
        &["1|2|6144|4096", "2|2|6144|4096"],
    );
    test.expect_equal(&["files"]);
}

#[test]
fn an_unchanged_value_follows_its_row_to_a_new_key() {
    let mut test = with_files(3);
    test.as_backlog(&[
        "update files set id = 0 where id = 1;
         update files set id = 1 where id = 2;
         update files set id = 2 where id = 0",
        "update files set id = 30 where id = 3",
        &insert(3, 3),
        "update files set id = 300, reads = 1 where id = 30",
    ]);
    test.expect(
        &format!(
            "select id, (select n from generate_series(1, 3) n where front = {}) from files order by id",
            noise(4, "n")
        ),
        &["1|2", "2|1", "3|3", "300|3"],
    );
    test.expect_equal(&["files"]);
}

#[test]
fn a_keyless_table_keeps_its_unchanged_values() {
    let mut test = Fixture::replicating(&SCHEMA.replace("primary key", ""), &["files"]);
    test.at_source(&insert(1, 3));
    test.settle();
    test.at_source("update files set reads = 5 where id < 3; delete from files where id = 1");
    test.expect("select id, reads, length(front) from files order by id", &["2|5|4096", "3|0|4096"]);
    test.expect_equal(&["files"]);
}

#[test]
fn rows_that_move_during_a_load_keep_their_values() {
    const ROWS: u32 = 3000;
    let mut test = Fixture::new(SCHEMA);
    test.at_source(&insert(1, ROWS));
    test.subscribe(&["files"], LoadPhase::Internal).or_fail();
    // The highest key becomes the lowest: the row leaves the part still to be loaded for the part already loaded.
    let writer = test.keep_writing(|n| {
        format!(
            "update files set id = -{n} where id = (select max(id) from files);
             update files set reads = reads + 1 where id = {}",
            n * 37 % ROWS
        )
    });
    test.start_and_settle();
    writer.stop().or_fail();
    test.expect("select count(front), count(back) from files", &[&format!("{ROWS}|{ROWS}")]);
    test.expect_converged(&["files"]);
}

#[test]
fn a_value_larger_than_any_message_arrives() {
    let mut test = with_files(1);
    test.at_source(&format!("update files set back = {}", noise(18 * 1024, "1")));
    test.expect("select length(front), length(back) from files", &["4096|18874368"]);
    test.expect_equal(&["files"]);
}
