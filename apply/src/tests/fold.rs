use qrep_engines::target::{Edit, Step, TargetTable};

use super::fixtures::{altered, change, keyless, show_row, table, with_unique_value};
use crate::fold::Fold;

/// Each step as its operation, then its edits as `old>new`.
fn folded<'a>(changes: impl IntoIterator<Item = (&'a TargetTable, &'a str)>) -> String {
    let mut fold = Fold::default();
    changes.into_iter().for_each(|(table, text)| fold.add(table, &change(text)));
    let edit = |edit: &Edit<'_>| format!(" {}>{}", show_row(edit.old), show_row(edit.new));
    let step = |step: &Step<'_>| step.op.name().to_lowercase() + &step.edits.iter().map(edit).collect::<String>();
    fold.steps().iter().map(step).collect::<Vec<_>>().join(", ")
}

fn check(table: &TargetTable, cases: &[(&str, &str)]) {
    for (changes, steps) in cases {
        assert_eq!(folded(changes.split(", ").map(|text| (table, text))), *steps, "{changes}");
    }
}

#[test]
fn changes_to_a_row_become_their_net_change() {
    let cases = [
        ("insert 1a, update 1b", "insert >1b"),
        ("insert 1a, update 1?", "insert >1a"),
        ("insert 1a, update 1-", "insert >1-"),
        ("insert 1a, delete 1?", ""),
        ("insert 1a, update 1? 2?", "insert >2a"),
        ("update 1a, update 1b", "update 1a>1b"),
        ("update 1?, update 1?", "update 1?>1?"),
        ("update 1a, delete 1?", "delete 1a>"),
        ("update 1? 2a, update 2? 3?", "update 1?>3a"),
        ("update 1? 2a, delete 2?", "delete 1?>"),
        ("delete 1?, insert 1b", "delete 1?>, insert >1b"),
    ];
    check(&table(1), &cases);
}

#[test]
fn a_key_is_freed_before_it_is_taken() {
    let cases = [
        ("insert 3a, update 2a, delete 1?", "delete 1?>, update 2a>2a, insert >3a"),
        ("update 1? 2a, insert 1b", "update 1?>2a, insert >1b"),
        ("delete 2?, update 1? 2a", "delete 2?>, update 1?>2a"),
        ("update 2? 3?, update 1? 2?", "update 2?>3?, update 1?>2?"),
        ("update 1? 9?, update 2? 1?, update 9? 2?", "update 1?>9?, update 2?>1?, update 9?>2?"),
        ("insert 1a, truncate, insert 1b", "insert >1a, truncate >, insert >1b"),
    ];
    check(&table(1), &cases);
}

#[test]
fn updates_go_in_key_order_unless_a_unique_value_may_change_hands() {
    let changes = "update 1x, update 2y, update 1b";
    check(&table(1), &[(changes, "update 1x>1b 2y>2y")]);
    check(&with_unique_value(1), &[(changes, "update 2y>2y 1x>1b")]);
}

#[test]
fn a_loading_table_may_already_have_an_inserted_row() {
    let cases = [
        ("insert 1a, update 1b", "insert >1b"),
        ("insert 1a, delete 1?", "insert >1a, delete 1?>"),
        ("insert 1a, update 1? 2?", "insert >1a, update 1?>2?"),
        ("update 1a, insert 1a, delete 1?", "update 1a>1a, insert >1a, delete 1?>"),
    ];
    check(&altered(table(1), |table| table.shape.loading = true), &cases);
}

#[test]
fn a_key_that_is_not_enforced_is_inserted_once_in_a_step() {
    let unenforced = altered(table(1), |table| table.key_is_enforced = false);
    check(&unenforced, &[("insert 1a, insert 2a, insert 1b", "insert >1a >2a, insert >1b")]);
}

#[test]
fn keyless_rows_are_counted() {
    let cases = [
        ("insert 1a, insert 1a, delete 1a", "insert >1a"),
        ("insert 1a, delete 1a, delete 1a", "delete 1a>"),
        ("insert 1a, delete 1b", "delete 1b>, insert >1a"),
        ("update 1a 1b, update 1b 1c", "delete 1a>, insert >1c"),
    ];
    check(&keyless(1), &cases);
}

#[test]
fn only_a_trigger_or_another_shape_keeps_a_tables_changes_apart() {
    let (ours, reshaped, other) = (table(1), table(1), table(2));
    let watched = altered(table(2), |table| table.folds = false);
    let apart = "insert >1a, insert >5x, update 1b>1b";
    for (between, steps) in [(&other, "insert >1b, insert >5x"), (&watched, apart), (&reshaped, apart)] {
        assert_eq!(folded([(&ours, "insert 1a"), (between, "insert 5x"), (&ours, "update 1b")]), steps);
    }
    check(&watched, &[("insert 1a, delete 1?", "insert >1a, delete 1?>")]);
}
