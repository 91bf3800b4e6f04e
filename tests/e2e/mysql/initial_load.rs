//! Loading in chunks while the application keeps writing, by keys whose order is easy to get wrong.

use qrep_deploy::{LoadPhase, Pair, Role};

use crate::fixture::{Fixture, OrFail, wait_until};

on_pairs!([mariadb, mysql]: enum_key, bit_key, decimal_key, binary_key, case_insensitive_key, composite_key, no_key);

/// With the padding, several chunks.
const ROWS: u32 = 12_000;

/// `key` has the type of each column, and an expression that makes its value from the row's number `?`.
fn load_under_writes(pair: Pair, key: &'static [(&str, &str)]) {
    let each = |text: &dyn Fn(usize, &str) -> String| {
        key.iter().enumerate().map(|(n, (name, _))| text(n, name)).collect::<Vec<_>>().join(", ")
    };
    let key_columns = match key {
        [] => String::new(),
        _ => format!(", {}, primary key ({})", each(&|n, name| format!("k{n} {name}")), each(&|n, _| format!("k{n}"))),
    };
    let mut test = Fixture::between(
        pair,
        &format!("create table stock (number int, sold int, padding text, index (number) {key_columns})"),
    );
    let key_values = |number: &str| key.iter().map(|(_, value)| value.replace('?', number)).collect::<Vec<_>>();
    let row =
        move |number: &str| [vec![format!("{number}, 0, repeat('-', 500)")], key_values(number)].concat().join(", ");
    test.at_source(&format!("insert into stock select {} from {}", row("n"), pair.source.numbers(ROWS.into())));

    let writer = test.keep_writing(move |n| {
        let [updated, moved, deleted] = [7919, 104_729, 1543].map(|stride| u64::from(n) * stride % u64::from(ROWS));
        let [added, renumbered] = [ROWS + 2 * n, ROWS + 2 * n + 1].map(|number| number.to_string());
        let new_key: Vec<_> =
            key_values(&renumbered).iter().enumerate().map(|(k, value)| format!(", k{k} = {value}")).collect();
        format!(
            "begin;
             insert into stock values ({});
             update stock set sold = sold + 1 where number = {updated};
             update stock set number = {renumbered} {} where number = {moved};
             delete from stock where number = {deleted};
             commit",
            row(&added),
            new_key.concat()
        )
    });
    test.subscribe(&["stock"], LoadPhase::Internal).or_fail();
    test.start_both().or_fail();
    wait_until(&test.target, &format!("count(*) > {} from stock", ROWS / 10));
    test.kill_and_restart(Role::Capture);
    test.settle();
    writer.stop().or_fail();
    test.expect_equal(&["stock"]);
}

/// The index sorts by a label's number, but a comparison with a string goes by its text.
fn enum_key(pair: Pair) {
    load_under_writes(pair, &[("enum('west', 'north', '1', 'east')", "? % 4 + 1"), ("int", "?")]);
}

fn bit_key(pair: Pair) {
    load_under_writes(pair, &[("bit(64)", "(? % 4) << 62 | ?")]);
}

/// As doubles, all keys of one sign would be equal.
fn decimal_key(pair: Pair) {
    load_under_writes(pair, &[("decimal(40, 10)", "(100000000000000000000000 + ? * 0.0000000001) * (? % 2 * 2 - 1)")]);
}

/// Neighbours differ only in their trailing zeros.
fn binary_key(pair: Pair) {
    load_under_writes(pair, &[("varbinary(20)", "concat(unhex(md5(? div 3)), repeat(x'00', ? % 3))")]);
}

fn case_insensitive_key(pair: Pair) {
    load_under_writes(
        pair,
        &[("varchar(20) collate utf8mb4_unicode_ci", "concat(elt(? % 5 + 1, 'a', 'B', '_', 'É', 'z'), ?)")],
    );
}

fn composite_key(pair: Pair) {
    load_under_writes(
        pair,
        &[
            ("time(1)", "sec_to_time(? % 3 - 1.5)"),
            ("char(2) character set latin1", "elt(? % 2 + 1, 'ö', 'P')"),
            ("bigint unsigned", "18446744073709551615 - ?"),
        ],
    );
}

fn no_key(pair: Pair) {
    load_under_writes(pair, &[]);
}
