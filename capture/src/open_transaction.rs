//! What capture holds of a source transaction until it ends.

use std::rc::Rc;
use std::sync::Arc;

use hashbrown::HashSet;
use qrep_common::change::{Change, Op, Scope};
use qrep_common::definition::{Signal, TableId};
use qrep_common::wire::{self, Changes};
use qrep_engines::source::Relation;

use crate::moves::Move;
use crate::packer::Lane;
use crate::routes::Route;

#[derive(Default)]
pub struct OpenTransaction {
    /// By send queue.
    pub lanes: Vec<Lane>,
    pub signals: Vec<(Scope, u64, Signal)>,
    /// Every published table that it has written, subscribed or not.
    pub tables: HashSet<TableId>,
    pub touches: Vec<Touch>,
    /// Those of its cascades that go on to further tables.
    pub cascades: Vec<Arc<Relation>>,
    /// The subscriptions that must load again once it commits.
    pub reloads: Vec<String>,
}

impl OpenTransaction {
    pub fn lane(&mut self, queue: usize) -> &mut Lane {
        if self.lanes.len() <= queue {
            self.lanes.resize_with(queue + 1, Lane::default);
        }
        &mut self.lanes[queue]
    }

    pub fn touch(&mut self, subscription: &str) -> &mut Touch {
        let at = self.touches.iter().position(|touch| touch.subscription == subscription).unwrap_or_else(|| {
            self.touches.push(Touch { subscription: subscription.to_owned(), ..Touch::default() });
            self.touches.len() - 1
        });
        &mut self.touches[at]
    }

    /// Keeps a copy of a change to a table that is loading, up to `limit` bytes for the whole transaction.
    pub fn keep(&mut self, route: &Rc<Route>, change: &Change<'_>, limit: usize) {
        let kept: usize = self.touches.iter().map(Touch::bytes).sum();
        let touch = self.touch(&route.shape.subscription);
        touch.has_cascaded |= change.op == Op::Cascade;
        touch.moves_blindly |= is_blind_move(route, change);
        if kept + change.before.0.len() + change.after.0.len() > limit {
            touch.forget_changes();
        }
        if !touch.is_too_large {
            if !touch.routes.iter().any(|known| known.encoded.id == change.shape) {
                touch.routes.push(route.clone());
            }
            wire::put_change(&mut touch.changes, change);
        }
    }
}

/// The row moves to another key, and the log does not hold all its values.
pub fn is_blind_move(route: &Route, change: &Change<'_>) -> bool {
    change.moves_key(&route.shape.layout.key) && !change.after.is_complete()
}

/// One transaction's changes to one table that is loading.
#[derive(Default)]
pub struct Touch {
    pub subscription: String,
    routes: Vec<Rc<Route>>,
    changes: Vec<u8>,
    pub undone: Vec<Scope>,
    /// Its changes were not kept.
    pub is_too_large: bool,
    pub moves_blindly: bool,
    /// A cascade may have changed rows of the table.
    pub has_cascaded: bool,
    pub moves: Vec<Move>,
}

impl Touch {
    pub fn bytes(&self) -> usize {
        self.changes.len()
    }

    pub fn forget_changes(&mut self) {
        (self.changes, self.is_too_large) = (Vec::new(), true);
    }

    /// Those that were committed.
    pub fn changes(&self) -> impl Iterator<Item = (&Route, Change<'_>)> {
        let committed = Changes(&self.changes).filter(|change| self.undone.binary_search(&change.scope).is_err());
        committed.filter_map(|change| {
            let route = self.routes.iter().find(|route| route.encoded.id == change.shape)?;
            Some((&**route, Change { scope: 0, ..change }))
        })
    }
}
