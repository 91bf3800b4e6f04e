//! Repeats at the target what the source's foreign keys did without logging it.
//!
//! The target's own foreign keys are off for replicated rows, so this is the only cascade there, whether the target
//! has such keys or not. Children are looked up before their parents change, and changed afterwards: a row that is
//! its own ancestor is then gone when the cascade comes round to it.

use bytes::Bytes;
use qrep_common::cascade::Action;
use qrep_common::change::Op;
use qrep_common::row::{self, Cell, Row};
use qrep_common::{Kind, Result};
use qrep_engines::target::{Edit, Hop, Step, TargetTable, Writer};

/// The source gives up at 15. Keys that the target alone has could otherwise be changed in a circle for ever.
const MOST_LEVELS: usize = 1000;
const DELETES_AT_A_TIME: usize = 512;

/// Old and new values of one foreign key's columns. No new ones delete the rows.
struct Wave<'a> {
    table: &'a TargetTable,
    level: usize,
    edits: Vec<(Bytes, Bytes)>,
}

/// With `clears`, rows of a loading table that hold a new value already are removed: an earlier cascade missed them.
pub async fn repeat(writer: &mut dyn Writer, step: &Step<'_>, clears: bool) -> Result<()> {
    let hops = &step.table.onward;
    if step.table.shape.layout.columns.is_empty() {
        return sweep(writer, hops).await;
    }
    let copied = |edit: &Edit<'_>| (Bytes::copy_from_slice(edit.old.0), Bytes::copy_from_slice(edit.new.0));
    let mut edits: Vec<_> = step.edits.iter().map(copied).collect();
    edits.reverse();
    let mut to_do = vec![Wave { table: step.table, level: 0, edits }];
    // Depth first, and updates one at a time: a key may take the value that the one before it has left.
    while let Some(mut wave) = to_do.pop() {
        let Some((_, new)) = wave.edits.last() else { continue };
        let count = if new.is_empty() { DELETES_AT_A_TIME } else { 1 };
        let (table, level, edits) =
            (wave.table, wave.level, wave.edits.split_off(wave.edits.len().saturating_sub(count)));
        to_do.push(wave);
        if level > MOST_LEVELS {
            return Err(Kind::Refused.because(format_args!("a cascade goes on for over {MOST_LEVELS} levels")));
        }
        let edits: Vec<_> = edits.iter().map(|(old, new)| Edit { old: Row(old), new: Row(new) }).collect();
        let names_a_parent = |new: Row<'_>| !new.is_empty() && { new }.all(|cell| cell != Cell::Null);
        if clears
            && table.shape.loading
            && names_a_parent(edits[0].new)
            && !edits[0].new.0.eq_ignore_ascii_case(edits[0].old.0)
        {
            writer
                .write(&[Step { table, op: Op::Cascade, edits: vec![Edit { old: edits[0].new, new: Row::default() }] }])
                .await?;
        }
        for (table, edits) in change(writer, Step { table, op: Op::Cascade, edits }, hops).await? {
            to_do.push(Wave { table, level: level + 1, edits });
        }
    }
    Ok(())
}

/// Writes one step, and returns what its rows' children must undergo.
async fn change<'a>(
    writer: &mut dyn Writer,
    step: Step<'_>,
    hops: &'a [Hop],
) -> Result<Vec<(&'a TargetTable, Vec<(Bytes, Bytes)>)>> {
    let (shape, new) = (&step.table.shape, step.edits[0].new);
    let columns: Vec<_> = shape.layout.columns.iter().map(|column| column.name.clone()).collect();
    let changed = (!new.is_empty()).then_some(&columns[..]);
    let mut found = Vec::new();
    for hop in hops.iter().filter(|hop| hop.reference.parent == shape.target) {
        let action = hop.reference.action(changed);
        if action != Action::Nothing {
            let mut keys = writer.select(&step, &hop.reference.parent_columns).await?;
            keys.retain(|key| Row(key).all(|cell| cell != Cell::Null));
            found.push((hop, action, keys));
        }
    }
    writer.write(std::slice::from_ref(&step)).await?;

    let mut next = Vec::new();
    for (hop, action, keys) in found.into_iter().filter(|(.., keys)| !keys.is_empty()) {
        let referred = &hop.reference.parent_columns;
        let nulls = row::encode(referred.iter().map(|_| Cell::Null)).into();
        // The new values are read back, because the children need them in the encoding of the old ones.
        let fresh: Option<Bytes> = match action {
            Action::Cascade if new.is_empty() => None,
            Action::Cascade if new.into_iter().all(|cell| cell != Cell::Null) => {
                let moved = Step { edits: vec![Edit { old: new, new }], ..step };
                Some(writer.select(&moved, referred).await?.pop().unwrap_or(nulls))
            }
            _ => Some(nulls),
        };
        let is_set =
            |name: &String| action == Action::SetNull || columns.iter().any(|own| own.eq_ignore_ascii_case(name));
        let new_key = |key: &Bytes, fresh: &Bytes| {
            let cells = referred.iter().zip(Row(key).zip(Row(fresh)));
            row::encode(cells.map(|(name, (old, new))| if is_set(name) { new } else { old })).into()
        };
        let edits =
            keys.iter().map(|key| (key.clone(), fresh.as_ref().map(|fresh| new_key(key, fresh)).unwrap_or_default()));
        next.push((&hop.child, edits.collect()));
    }
    Ok(next)
}

async fn sweep(writer: &mut dyn Writer, hops: &[Hop]) -> Result<()> {
    loop {
        let mut has_removed = false;
        for hop in hops {
            has_removed |= writer.remove_orphans(hop).await?;
        }
        if !has_removed {
            return Ok(());
        }
    }
}
