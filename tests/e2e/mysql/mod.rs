//! What is particular to MySQL and MariaDB.

mod binary_log;
mod cascades;
mod columns;
mod conflicts;
mod initial_load;
mod json;
mod keys;
mod narrower_targets;
mod outages;
mod refusals;
mod samples;
mod statements;
mod transactions;
mod triggers;
mod types;

use qrep_deploy::Pair;

use crate::fixture::Fixture;

/// The table of [`crate::ledger`].
const LEDGER: &str = "create table ledger (entry bigint, filler longblob)";

#[track_caller]
fn flowing_ledger(pair: Pair) -> Fixture {
    Fixture::replicating_between(pair, LEDGER, &["ledger"])
}

fn entry(n: u32) -> String {
    format!("insert into ledger (entry) values ({n})")
}
