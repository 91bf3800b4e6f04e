use qrep_common::shape::Link;
use qrep_engines::target::TargetTable;

use super::fixtures::{altered, change, keyless, table, with_unique_value};
use crate::footprint::{ALONE, Access, Footprint};

const CLASH: bool = true;
const COMMUTE: bool = false;

fn accesses(table: &TargetTable, text: &str) -> Vec<Access> {
    let (mut footprint, mut accesses) = (Footprint::default(), Vec::new());
    footprint.add(table, &change(text));
    footprint.drain_into(&mut accesses);
    accesses
}

/// Each case is a change to the first table, one to the second, and whether their order matters.
fn check(first: &TargetTable, second: &TargetTable, cases: &[(&str, &str, bool)]) {
    for &(one, other, expected) in cases {
        let (ours, theirs) = (accesses(first, one), accesses(second, other));
        let clash = ours.iter().any(|a| theirs.iter().any(|b| a.key == b.key && a.mode | b.mode == ALONE));
        assert_eq!(clash, expected, "{one} and {other}");
    }
}

fn check_one(table: TargetTable, cases: &[(&str, &str, bool)]) {
    check(&table, &table, cases);
}

fn linked(id: u64, is_parent: bool, columns: &[usize]) -> TargetTable {
    altered(table(id), |table| table.links.push(Link { id: 7, is_parent, columns: columns.to_vec() }))
}

#[test]
fn changes_clash_on_a_row() {
    let cases = [
        ("insert 1a", "update 1b", CLASH),
        ("insert 1a", "update 2a", COMMUTE),
        ("delete k?", "insert Ka", CLASH),
        ("update 1? 2a", "insert 1b", CLASH),
        ("update 1? 2a", "delete 2?", CLASH),
        ("delete ??", "insert 1a", CLASH),
        ("truncate", "insert 1a", CLASH),
    ];
    check_one(table(1), &cases);
    check(&table(1), &table(2), &[("insert 1a", "insert 1a", COMMUTE), ("truncate", "insert 1a", COMMUTE)]);
    check_one(keyless(1), &[("insert 1-", "delete 1-", CLASH), ("insert 1a", "delete 1b", COMMUTE)]);
}

#[test]
fn every_row_clashes_where_keys_cannot_be_compared_or_a_trigger_watches() {
    check_one(altered(table(1), |table| table.equality[0] = None), &[("insert 1a", "insert 2b", CLASH)]);
    check_one(table(1), &[("insert ?a", "insert 2b", CLASH)]);
    check_one(altered(table(1), |table| table.folds = false), &[("insert 1a", "insert 2b", CLASH)]);
}

#[test]
fn changes_clash_on_a_unique_value_that_they_may_share() {
    let cases = [
        ("insert 1a", "insert 2b", COMMUTE),
        ("delete 1a", "insert 2A", CLASH),
        ("delete 1a", "insert 2b", COMMUTE),
        ("delete 1?", "insert 2b", CLASH),
        ("update 1a 1c", "insert 2a", CLASH),
        ("update 1a 1c", "insert 2b", COMMUTE),
        ("update 1c", "insert 2b", CLASH),
        ("delete 1-", "insert 2-", COMMUTE),
    ];
    check_one(with_unique_value(1), &cases);
    let nulls_clash = altered(with_unique_value(1), |table| table.uniques[0].nulls_clash = true);
    check_one(nulls_clash, &[("delete 1-", "insert 2-", CLASH)]);
}

#[test]
fn a_child_clashes_with_its_parent_and_not_with_its_siblings() {
    let (parent, child) = (linked(1, true, &[0]), linked(2, false, &[1]));
    let cases = [
        ("insert 1a", "insert x1", CLASH),
        ("insert 1a", "insert x2", COMMUTE),
        ("insert 1a", "insert x-", COMMUTE),
        ("delete 1?", "delete x1", CLASH),
        ("delete 1?", "delete x2", COMMUTE),
        ("delete 1?", "delete x?", CLASH),
        ("delete 1?", "update x2", CLASH),
        ("update 1? 2a", "insert x2", CLASH),
        ("truncate", "insert x1", CLASH),
        ("delete 1?", "truncate", CLASH),
    ];
    check(&parent, &child, &cases);
    check(&linked(1, true, &[]), &child, &[("insert 1a", "insert x2", CLASH)]);
    check_one(child, &[("insert x1", "insert y1", COMMUTE), ("delete x?", "delete y?", COMMUTE)]);
    check_one(parent, &[("update 1a", "delete 2?", COMMUTE)]);
}
