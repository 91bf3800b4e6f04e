//! Which subscriptions take a relation's changes, and in what shape.

use std::collections::BTreeMap;
use std::rc::Rc;

use hashbrown::HashMap;
use qrep_common::cascade::{Onward, Reference};
use qrep_common::change::Op;
use qrep_common::definition::{QueueMap, TableId};
use qrep_common::shape::{Layout, Shape};
use qrep_common::wire::{EncodedShape, LoadCursor, SubscriptionRecord};
use qrep_engines::source::Relation;

/// Relations that are described again leave their old routes behind.
const MOST_CACHED: usize = 100_000;

pub struct Route {
    /// Its index among the send queues.
    pub queue: usize,
    pub shape: Shape,
    pub encoded: EncodedShape,
    /// The subscription is loading, so the load must hear of the change.
    pub is_watched: bool,
    /// A keyless table's changes wait for its load, which could not tell which of its rows they had reached.
    pub is_withheld: bool,
}

#[derive(Default)]
pub struct Routes {
    queues: Vec<String>,
    subscriptions: BTreeMap<String, SubscriptionRecord>,
    by_table: HashMap<TableId, Vec<String>>,
    cache: HashMap<(u64, bool), Rc<[Rc<Route>]>>,
}

impl Routes {
    pub fn add_queue(&mut self, map: &QueueMap) {
        self.queues.push(map.name.clone());
    }

    pub fn queue(&self, map: &str) -> Option<usize> {
        self.queues.iter().position(|name| name == map)
    }

    pub fn add(&mut self, record: SubscriptionRecord) {
        let name = record.definition.name.clone();
        self.by_table.entry(record.definition.source.id).or_default().push(name.clone());
        self.subscriptions.insert(name, record);
        self.cache.clear();
    }

    pub fn subscriptions(&self) -> &BTreeMap<String, SubscriptionRecord> {
        &self.subscriptions
    }

    pub fn cursor(&mut self, name: &str) -> Option<&mut LoadCursor> {
        self.subscriptions.get_mut(name)?.load.as_mut()
    }

    /// `None` ends the load.
    pub fn set_load(&mut self, name: &str, cursor: Option<LoadCursor>) {
        if let Some(record) = self.subscriptions.get_mut(name) {
            record.load = cursor;
        }
        self.cache.clear();
    }

    pub fn of_table(&self, table: TableId) -> impl Iterator<Item = &SubscriptionRecord> {
        self.names(table).filter_map(|name| self.subscriptions.get(name))
    }

    pub fn on_map<'a>(&'a self, table: TableId, map: &'a str) -> impl Iterator<Item = &'a SubscriptionRecord> {
        self.of_table(table).filter(move |record| record.definition.queue_map == map)
    }

    /// With an empty layout, this is the route of a truncate.
    pub fn route(&self, name: &str, layout: &Layout) -> Option<Rc<Route>> {
        self.route_within(name, layout, None)
    }

    /// `partition` comes with whether the change must find a row.
    fn route_within(&self, name: &str, layout: &Layout, partition: Option<(&String, bool)>) -> Option<Rc<Route>> {
        let definition = &self.subscriptions.get(name)?.definition;
        let position = |name: &String| layout.columns.iter().position(|column| column.name == *name);
        let mut key: Vec<usize> = definition.source.key.iter().map(position).collect::<Option<_>>().unwrap_or_default();
        key.sort_unstable();
        // A partition's own key says nothing about the others, so it is used only where the log gives no better one.
        let (key, partition) = match partition {
            _ if layout.key.is_empty() || layout.key == key => (key, None),
            Some((_, false)) => (key, None),
            Some((partition, true)) => (layout.key.clone(), Some(partition.clone())),
            None => (layout.key.clone(), None),
        };
        self.shaped(name, Layout { key, ..layout.clone() }, partition, None)
    }

    /// Foreign keys of tables that are not subscribed on the same queue map are left out.
    pub fn cascade_route(&self, name: &str, layout: &Layout, onward: &[Reference<TableId>]) -> Option<Rc<Route>> {
        let map = &self.subscriptions.get(name)?.definition.queue_map;
        let targets = |table| self.on_map(table, map).map(|record| &record.definition.target);
        let children = onward.iter().flat_map(|reference| self.on_map(reference.child, map));
        let loading =
            children.filter(|record| record.load.is_some()).map(|record| record.definition.target.clone()).collect();
        let references = onward.iter().flat_map(|reference| {
            targets(reference.parent).flat_map(move |parent| {
                targets(reference.child).map(move |child| reference.between(parent.clone(), child.clone()))
            })
        });
        self.shaped(name, layout.clone(), None, Some(Onward { references: references.collect(), loading }))
    }

    fn shaped(
        &self,
        name: &str,
        layout: Layout,
        partition: Option<String>,
        onward: Option<Onward>,
    ) -> Option<Rc<Route>> {
        let SubscriptionRecord { definition, load } = self.subscriptions.get(name)?;
        let is_withheld = load.is_some() && definition.source.key.is_empty();
        let (target, loading) = (definition.target.clone(), load.is_some() && !is_withheld);
        let shape = Shape { subscription: name.to_owned(), target, partition, layout, loading, onward };
        let (queue, encoded) = (self.queue(&definition.queue_map)?, EncodedShape::new(&shape));
        Some(Rc::new(Route { queue, encoded, shape, is_watched: load.is_some(), is_withheld }))
    }

    fn names(&self, table: TableId) -> impl Iterator<Item = &String> {
        self.by_table.get(&table).into_iter().flatten()
    }

    pub fn of_truncate(&self, table: TableId) -> Vec<Rc<Route>> {
        self.names(table).filter_map(|name| self.route(name, &Layout::default())).collect()
    }

    pub fn of(&mut self, relation: &Relation, op: Op) -> Rc<[Rc<Route>]> {
        let finds_row = op != Op::Insert;
        if let Some(routes) = self.cache.get(&(relation.serial, finds_row)) {
            return routes.clone();
        }
        if self.cache.len() >= MOST_CACHED {
            self.cache.clear();
        }
        let partition = relation.partition.as_ref().map(|name| (name, finds_row));
        let names = relation.tables.iter().flat_map(|&table| self.names(table));
        let route = |name: &String| match op {
            Op::Cascade => self.cascade_route(name, &relation.layout, &relation.onward),
            _ => self.route_within(name, &relation.layout, partition),
        };
        let routes: Rc<[_]> = names.filter_map(route).collect();
        self.cache.insert((relation.serial, finds_row), routes.clone());
        routes
    }
}
