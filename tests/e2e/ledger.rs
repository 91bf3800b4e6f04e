//! A table of consecutive numbers. It has no key to absorb a repeat, so it shows any loss or duplicate.

use crate::fixture::{Fixture, noise};

pub const SCHEMA: &str = "create table ledger (entry bigint, filler bytea)";

/// The entries in a huge transaction. At 1 kB each, they are well past what qapply keeps in memory.
pub const HUGE: u32 = 32_000;

pub fn entry(n: u32) -> String {
    entries(n, n)
}

pub fn entries(first: u32, last: u32) -> String {
    format!("insert into ledger select generate_series({first}, {last})")
}

pub fn huge_entries(first: u32) -> String {
    format!("insert into ledger select n, {} from generate_series({first}, {}) n", noise(1, "n"), first + HUGE - 1)
}

/// The entries from 1 to `count` must each have arrived once.
#[track_caller]
pub fn expect_each_once(test: &mut Fixture, count: u32) {
    let tally = "select count(*), count(distinct entry), min(entry), max(entry) from ledger";
    test.expect(tally, &[&format!("{count}|{count}|1|{count}")]);
    test.expect_equal(&["ledger"]);
}
