//! Which subscriptions take a relation's changes, and in what shape.

use std::collections::BTreeMap;
use std::rc::Rc;

use hashbrown::HashMap;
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
    cache: HashMap<u64, Rc<[Rc<Route>]>>,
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

    pub fn finish_load(&mut self, name: &str) {
        if let Some(record) = self.subscriptions.get_mut(name) {
            record.load = None;
        }
        self.cache.clear();
    }

    /// With an empty layout, this is the route of a truncate.
    pub fn route(&self, name: &str, layout: &Layout) -> Option<Rc<Route>> {
        let SubscriptionRecord { definition, load } = self.subscriptions.get(name)?;
        let mut layout = layout.clone();
        if layout.key.is_empty() {
            let position = |name: &String| layout.columns.iter().position(|column| column.name == *name);
            layout.key = definition.source.key.iter().map(position).collect::<Option<_>>().unwrap_or_default();
            layout.key.sort_unstable();
        }
        let is_withheld = load.is_some() && definition.source.key.is_empty();
        let loading = load.is_some() && !is_withheld;
        let shape = Shape { subscription: name.to_owned(), target: definition.target.clone(), layout, loading };
        let (queue, encoded) = (self.queue(&definition.queue_map)?, EncodedShape::new(&shape));
        Some(Rc::new(Route { queue, encoded, shape, is_watched: load.is_some(), is_withheld }))
    }

    pub fn of_tables(&self, tables: &[TableId], layout: &Layout) -> Rc<[Rc<Route>]> {
        let names = tables.iter().filter_map(|table| self.by_table.get(table)).flatten();
        names.filter_map(|name| self.route(name, layout)).collect()
    }

    pub fn of(&mut self, relation: &Relation) -> Rc<[Rc<Route>]> {
        if let Some(routes) = self.cache.get(&relation.serial) {
            return routes.clone();
        }
        if self.cache.len() >= MOST_CACHED {
            self.cache.clear();
        }
        let routes = self.of_tables(&relation.tables, &relation.layout);
        self.cache.insert(relation.serial, routes.clone());
        routes
    }
}
