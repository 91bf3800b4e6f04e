//! Cascades that pass through a table of which the target has only some rows.
//!
//! Apply follows a cascade through the target's rows, so it misses the children of any row that has yet to load.
//!
//! Invariant: a table that such a cascade may have reached is loading, and stays so until every table above it has
//! been read, its rows without a parent have been swept away, and it has been read once more. That reading brings back
//! the rows that the cascade only changed, and those that have no parent at the source either.

use std::rc::Rc;

use qrep_common::cascade::{Action, Reference};
use qrep_common::definition::{Subscription, TableId};
use qrep_common::shape::Layout;
use qrep_common::wire::{LoadCursor, SubscriptionRecord};
use qrep_engines::source::Relation;

use crate::open_transaction::OpenTransaction;
use crate::routes::{Route, Routes};

/// Tells the loads of the tables that a cascade reaches beyond its first.
pub fn warn_loads(routes: &Routes, cascade: &Relation, open: &mut OpenTransaction) {
    let tables = cascade.onward.iter().map(|reference| reference.child).chain(cascade.tables.iter().copied());
    for record in tables.flat_map(|table| routes.of_table(table)).filter(|record| record.load.is_some()) {
        let touch = open.touch(&record.definition.name);
        touch.has_cascaded = true;
        // A keyless load replays its changes late, when the other tables have moved on. It must start again.
        if record.definition.source.key.is_empty() {
            touch.forget_changes();
        }
    }
}

/// Whether the way to `table` leads only through tables of which the target has every row.
fn is_sure(routes: &Routes, onward: &[Reference<TableId>], table: TableId, map: &str) -> bool {
    let (mut above, mut to_do) = (Vec::new(), vec![table]);
    while let Some(child) = to_do.pop() {
        for reference in onward.iter().filter(|reference| reference.child == child) {
            if !above.contains(&reference.parent) {
                above.push(reference.parent);
                to_do.push(reference.parent);
            }
        }
    }
    let is_whole = |record: &SubscriptionRecord| record.load.as_ref().is_none_or(|cursor| cursor.is_whole);
    above.into_iter().all(|table| routes.on_map(table, map).any(is_whole))
}

/// Notes where a committed cascade may leave orphans, and returns the subscriptions that must load again for that.
pub fn note(routes: &mut Routes, cascade: &Relation) -> Vec<Subscription> {
    let mut unsure = Vec::new();
    for reference in &cascade.onward {
        let subscriptions = routes.of_table(reference.child).map(|record| &record.definition);
        let missed = subscriptions.filter(|found| !is_sure(routes, &cascade.onward, reference.child, &found.queue_map));
        unsure.extend(missed.map(|found| (found.clone(), reference)));
    }
    let mut again = Vec::new();
    for (subscription, reference) in unsure {
        // A keyless load starts by emptying its target, and needs no sweep.
        let has_key = !subscription.source.key.is_empty();
        if routes.cursor(&subscription.name).is_none() {
            routes.set_load(&subscription.name, Some(LoadCursor { scanned: has_key, ..LoadCursor::default() }));
            again.push(subscription.clone());
        }
        if let Some(cursor) = routes.cursor(&subscription.name).filter(|_| has_key)
            && !cursor.orphans.contains(reference)
        {
            cursor.orphans.push(reference.clone());
            cursor.is_whole = false;
        }
    }
    again
}

fn loading<'a>(routes: &'a Routes, map: &'a str) -> impl Iterator<Item = (&'a String, &'a LoadCursor)> {
    let on_map = routes.subscriptions().iter().filter(move |(_, record)| record.definition.queue_map == map);
    on_map.filter_map(|(name, record)| Some((name, record.load.as_ref()?)))
}

fn has_parents(routes: &Routes, cursor: &LoadCursor, map: &str) -> bool {
    cursor.orphans.iter().all(|reference| routes.on_map(reference.parent, map).next().is_some())
}

fn may_sweep(routes: &Routes, map: &str) -> bool {
    loading(routes, map).all(|(_, cursor)| cursor.has_read_all() && has_parents(routes, cursor, map))
}

/// Why a sweep must wait for a person, if one must.
pub fn obstacle(routes: &Routes) -> Option<String> {
    let is_stuck = |record: &&SubscriptionRecord| {
        record.load.as_ref().is_some_and(|cursor| !has_parents(routes, cursor, &record.definition.queue_map))
    };
    let Subscription { source, queue_map, .. } = &routes.subscriptions().values().find(is_stuck)?.definition;
    Some(format!(
        "a cascade has reached {} through a table that is not subscribed on queue map {queue_map}. Run its script \
         again, which names that table",
        source.name
    ))
}

/// Whether the load has nothing to do until other tables have been read or subscribed.
pub fn waits(routes: &Routes, subscription: &Subscription, cursor: &LoadCursor) -> bool {
    cursor.has_read_all() && !cursor.orphans.is_empty() && !may_sweep(routes, &subscription.queue_map)
}

/// If it is time, the route of one sweep of the subscription's whole queue map. The tables swept start over.
pub fn sweep(routes: &mut Routes, subscription: &Subscription) -> Option<Rc<Route>> {
    let map = &subscription.queue_map;
    if !may_sweep(routes, map) {
        return None;
    }
    let swept = loading(routes, map).filter(|(_, cursor)| !cursor.orphans.is_empty());
    let swept: Vec<_> = swept.map(|(name, cursor)| (name.clone(), cursor.orphans.clone())).collect();
    let references: Vec<_> = swept.iter().flat_map(|(_, orphans)| orphans.clone()).collect();
    for (name, orphans) in swept {
        // Through a table's reference to itself, only what the source has deleted is lost. Without this, the load of a
        // tree whose branches keep being deleted would never end.
        let is_tree = |reference: &Reference<TableId>| reference.parent == reference.child;
        let is_whole = orphans.iter().all(|reference| is_tree(reference) && reference.on_delete == Action::Cascade);
        routes.set_load(&name, Some(LoadCursor { is_whole, ..LoadCursor::default() }));
    }
    routes.cascade_route(&subscription.name, &Layout::default(), &references)
}
