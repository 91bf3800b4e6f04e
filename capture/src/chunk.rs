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

/// Applies to `rows` the transactions that their snapshot did not see, or gives `None` if that cannot be done.
///
/// Changes to other rows are left alone: the stream has already carried them.
pub fn bring_forward(rows: Vec<Bytes>, layout: &Layout, unseen: &[&Touch]) -> Option<Vec<Bytes>> {
    if unseen.is_empty() {
        return Some(rows);
    }
    let mut places: HashMap<Bytes, usize> =
        rows.iter().enumerate().map(|(at, row)| (key_of(Row(row), layout), at)).collect();
    let mut rows: Vec<Option<Bytes>> = rows.into_iter().map(Some).collect();
    for touch in unseen {
        if touch.is_too_large {
            return None;
        }
        for (route, change) in touch.changes() {
            // This also catches a truncate, whose layout is empty.
            if route.shape.layout.columns != layout.columns || route.shape.layout.key != layout.key {
                return None;
            }
            if change.op == Op::Insert {
                continue;
            }
            let Some(at) = places.remove(&key_of(change.old_key(), layout)) else { continue };
            let updated = rows[at].take().filter(|_| change.op == Op::Update);
            rows[at] = updated.map(|row| change.after.over(Row(&row)).into());
            places.extend(rows[at].iter().map(|row| (key_of(Row(row), layout), at)));
        }
    }
    Some(rows.into_iter().flatten().collect())
}
