//! Brings the rows that a snapshot read up to a later place in the log.

use bytes::Bytes;
use hashbrown::HashMap;
use qrep_common::change::Op;
use qrep_common::row::{self, Row};
use qrep_common::shape::Layout;

use crate::open_transaction::Touch;

pub fn key_of(row: Row<'_>, layout: &Layout) -> Bytes {
    row::encode(row.pick(&layout.key)).into()
}

/// Takes into account the transactions that the snapshot of `rows` may not have seen, or gives `None` if that cannot
/// be done. Their cascades are left to the caller.
///
/// A row that the stream has carried whole is left out, so it does not matter whether the snapshot saw the change.
pub fn bring_forward(rows: Vec<Bytes>, layout: &Layout, unseen: &[&Touch]) -> Option<Vec<Bytes>> {
    if unseen.is_empty() {
        return Some(rows);
    }
    let places: HashMap<Bytes, usize> =
        rows.iter().enumerate().map(|(at, row)| (key_of(Row(row), layout), at)).collect();
    let mut rows: Vec<Option<Bytes>> = rows.into_iter().map(Some).collect();
    for touch in unseen {
        if touch.is_too_large {
            return None;
        }
        for (route, change) in touch.changes().filter(|(_, change)| change.op != Op::Cascade) {
            // This also catches a truncate, whose layout is empty.
            if route.shape.layout.columns != layout.columns || route.shape.layout.key != layout.key {
                return None;
            }
            let is_partial = change.op == Op::Update && !change.after.is_complete() && !change.moves_key(&layout.key);
            let images = if is_partial { &[change.after][..] } else { &[change.before, change.after] };
            for &at in images.iter().filter_map(|image| places.get(&key_of(*image, layout))) {
                rows[at] = rows[at].take().filter(|_| is_partial).map(|row| change.after.over(Row(&row)).into());
            }
        }
    }
    Some(rows.into_iter().flatten().collect())
}
