//! Rows that a cascade gives another key while their table loads.
//!
//! The log does not name them, and they may move from where the scan has yet to come to where it has been. So once the
//! scan has ended, the table is scanned again for the rows that hold the new values.

use qrep_common::cascade::{Action, Match, Reference};
use qrep_common::definition::TableId;
use qrep_common::row::{self, Cell, Row};
use qrep_common::wire::LoadCursor;
use qrep_engines::source::RowChange;

use crate::open_transaction::OpenTransaction;
use crate::router::Limits;
use crate::routes::Routes;

const MATCHES_IN_A_SCAN: usize = 200;

/// The rows that held the first values now hold the second.
pub type Move = [Match; 2];

/// The same in terms of the children, if it changes them.
fn carried(moved: &Move, reference: &Reference<TableId>) -> Option<Move> {
    let place = |name: &String| moved[0].columns.iter().position(|own| own.eq_ignore_ascii_case(name));
    let pairs = reference.parent_columns.iter().zip(&reference.child_columns);
    let (places, columns): (Vec<_>, Vec<_>) =
        pairs.filter_map(|(own, child)| Some((place(own)?, child.clone()))).unzip();
    let values = |side: &Match| row::encode(places.iter().filter_map(|&at| Row(&side.values).nth(at))).into();
    (reference.on_update == Action::Cascade && !columns.is_empty())
        .then(|| moved.each_ref().map(|side| Match { columns: columns.clone(), values: values(side) }))
}

/// Keeps with the transaction how a cascade changes the keys of tables that are loading.
pub fn keep(routes: &Routes, change: &RowChange, open: &mut OpenTransaction, limits: &Limits) {
    let relation = &change.relation;
    if Row(&change.after).all(|cell| cell == Cell::Null) {
        return;
    }
    let columns: Vec<_> = relation.layout.columns.iter().map(|column| column.name.clone()).collect();
    let first =
        [&change.before, &change.after].map(|values| Match { columns: columns.clone(), values: values.clone() });
    let (mut reached, mut next) = (Vec::from_iter(relation.tables.iter().map(|&table| (table, first.clone()))), 0);
    while let Some((table, moved)) = reached.get(next).cloned() {
        next += 1;
        for reference in relation.onward.iter().filter(|reference| reference.parent == table) {
            let further = carried(&moved, reference).map(|moved| (reference.child, moved));
            reached.extend(further.filter(|further| !reached.contains(further)));
        }
        for record in routes.of_table(table).filter(|record| record.load.is_some()) {
            if moved[0].columns.iter().any(|name| record.definition.source.key.contains(name)) {
                let moves = &mut open.touch(&record.definition.name).moves;
                moves.extend((moves.len() <= limits.keys_to_read_again).then(|| moved.clone()));
            }
        }
    }
}

/// Returns false if there are too many, and the load has had to start over.
pub fn note(cursor: &mut LoadCursor, moves: &[Move], limits: &Limits) -> bool {
    for [old, new] in moves.iter().filter(|_| !cursor.has_read_all()).collect::<Vec<_>>() {
        // After the first scan, the target lacks only rows that match one of these.
        let is_apart = |lacking: &std::collections::BTreeSet<Match>| {
            let has_same_columns =
                lacking.first().into_iter().chain(lacking.last()).all(|other| other.columns == old.columns);
            has_same_columns && !lacking.contains(old)
        };
        if cursor.only.is_empty()
            || !cursor.read_again.is_empty()
            || !is_apart(&cursor.only)
            || !is_apart(&cursor.moved)
        {
            cursor.moved.insert(new.clone());
        }
    }
    let is_tracked = moves.len().max(cursor.moved.len()) <= limits.keys_to_read_again;
    if !is_tracked {
        cursor.start_over();
    }
    is_tracked
}

/// If all else has been read, starts a scan for some of the rows that have moved.
pub fn scan_again(cursor: &mut LoadCursor) {
    if cursor.has_read_all() && !cursor.moved.is_empty() {
        cursor.only = std::iter::from_fn(|| cursor.moved.pop_first()).take(MATCHES_IN_A_SCAN).collect();
        (cursor.after, cursor.scanned) = (None, false);
    }
}
