//! Packs waiting transactions into groups, one target transaction each, that agents can apply side by side.
//!
//! Invariant: of two transactions whose footprints clash, either both are in one group in source order, or the later
//! one's group starts only after the earlier one's has committed.
//!
//! Whenever an agent is idle, a window of waiting transactions becomes a graph. Components that depend on no unfinished
//! group are shared among the idle agents. The others form one group that waits. A group waits only for running groups
//! or for waiting groups older than itself, and holds no connection or lock meanwhile, so agents never deadlock on
//! each other. Hot rows make one big component; it grows while it waits, and folding makes it cheap.

use std::collections::VecDeque;

use hashbrown::HashMap;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::unionfind::UnionFind;

use crate::footprint::{ALONE, Access, Footprint, Mode};
use crate::transaction::Transaction;

/// A whole window can turn out to be one component.
const MOST_GROUPS_IN_A_WINDOW: usize = 4;

pub type GroupId = u64;

#[derive(Default)]
struct Group {
    id: GroupId,
    /// Emptied when it starts.
    transactions: Vec<Transaction>,
    weight: usize,
    modes: HashMap<u64, Mode>,
    waits_for: Vec<GroupId>,
}

impl Group {
    fn is_waiting(&self) -> bool {
        !self.transactions.is_empty()
    }

    fn add(&mut self, transaction: Transaction, accesses: &[Access]) {
        accesses.iter().for_each(|access| *self.modes.entry(access.key).or_default() |= access.mode);
        self.weight += transaction.weight;
        self.transactions.push(transaction);
    }
}

pub struct Scheduler {
    agents: usize,
    /// Less than this is not worth an agent of its own.
    least_weight: usize,
    most_weight: usize,
    /// Each with the number of its accesses.
    unplanned: VecDeque<(Transaction, usize)>,
    accesses: Vec<Access>,
    /// Oldest first.
    groups: Vec<Group>,
    last_id: GroupId,
    weight: usize,
}

impl Scheduler {
    pub fn new(agents: usize, least_weight: usize, most_weight: usize) -> Self {
        let (unplanned, accesses, groups) = Default::default();
        Self { agents, least_weight, most_weight, unplanned, accesses, groups, last_id: 0, weight: 0 }
    }

    /// Of everything that is not applied yet.
    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn push(&mut self, transaction: Transaction, footprint: &mut Footprint) {
        self.weight += transaction.weight;
        self.unplanned.push_back((transaction, footprint.drain_into(&mut self.accesses)));
    }

    pub fn finish(&mut self, id: GroupId) {
        self.weight -= self.groups.extract_if(.., |group| group.id == id).map(|group| group.weight).sum::<usize>();
        self.groups.iter_mut().for_each(|group| group.waits_for.retain(|other| *other != id));
    }

    /// A group that may start now, if an agent is idle.
    pub fn next(&mut self) -> Option<(GroupId, Vec<Transaction>)> {
        loop {
            let waiting = self.groups.iter().filter(|group| group.is_waiting()).count();
            let idle = self.agents.checked_sub(self.groups.len() - waiting).filter(|idle| *idle > 0)?;
            if let Some(group) = self.groups.iter_mut().find(|group| group.is_waiting() && group.waits_for.is_empty()) {
                return Some((group.id, std::mem::take(&mut group.transactions)));
            }
            if self.unplanned.is_empty() || waiting > 2 * self.agents {
                return None;
            }
            self.plan(idle);
        }
    }

    /// The window's transactions are the first nodes, and the unfinished groups the rest.
    fn graph(&self, window: &[&[Access]]) -> DiGraph<(), ()> {
        let mut graph = DiGraph::with_capacity(window.len() + self.groups.len(), window.len());
        (0..window.len() + self.groups.len()).for_each(|_| _ = graph.add_node(()));
        let mut keys: HashMap<u64, (Mode, Option<NodeIndex>)> = HashMap::with_capacity(window.len());
        for access in window.iter().copied().flatten() {
            keys.entry(access.key).or_default().0 |= access.mode;
        }
        for (at, accesses) in window.iter().enumerate() {
            let node = NodeIndex::new(at);
            for access in *accesses {
                // Once any two accesses to a key clash, all that touch it are connected, so a chain will do.
                if let Some((ALONE, last)) = keys.get_mut(&access.key)
                    && let Some(earlier) = last.replace(node).filter(|earlier| *earlier != node)
                {
                    graph.add_edge(earlier, node, ());
                }
                for (offset, group) in self.groups.iter().enumerate() {
                    if group.modes.get(&access.key).is_some_and(|mode| mode | access.mode == ALONE) {
                        graph.add_edge(NodeIndex::new(window.len() + offset), node, ());
                    }
                }
            }
        }
        graph
    }

    fn plan(&mut self, idle: usize) {
        let all = std::mem::take(&mut self.accesses);
        let (mut window, mut used, mut weight) = (Vec::new(), 0, 0);
        for (transaction, count) in &self.unplanned {
            if weight >= idle.min(MOST_GROUPS_IN_A_WINDOW) * self.most_weight {
                break;
            }
            window.push(&all[used..used + count]);
            (used, weight) = (used + count, weight + transaction.weight);
        }
        let graph = self.graph(&window);
        let edges = || graph.raw_edges().iter().map(|edge| (edge.source().index(), edge.target().index()));
        let mut components = UnionFind::new(window.len());
        edges().filter(|(from, _)| *from < window.len()).for_each(|(from, to)| _ = components.union(from, to));
        let component = components.into_labeling();

        let (mut is_blocked, mut is_awaited) = (vec![false; window.len()], vec![false; self.groups.len()]);
        for (from, to) in edges().filter(|(from, _)| *from >= window.len()) {
            (is_blocked[component[to]], is_awaited[from - window.len()]) = (true, true);
        }
        let awaited = self.groups.iter().zip(is_awaited).filter(|(_, is_awaited)| *is_awaited);
        let blocked = self.group_that_waits_for(awaited.map(|(group, _)| group.id).collect());

        let mut weights = vec![0; window.len()];
        for ((transaction, _), &component) in self.unplanned.iter().zip(&component) {
            weights[component] += if is_blocked[component] { 0 } else { transaction.weight };
        }
        let free_weight: usize = weights.iter().sum();
        let share = free_weight.div_ceil((free_weight / self.least_weight).clamp(1, idle));
        // Neighbours in the log stay together: they tend to be neighbours in the tables too.
        let (mut homes, mut filling) = (vec![None; window.len()], None::<(usize, usize)>);
        for (at, accesses) in window.into_iter().enumerate() {
            let Some((transaction, _)) = self.unplanned.pop_front() else { break };
            let home = *homes[component[at]].get_or_insert_with(|| {
                blocked.filter(|_| is_blocked[component[at]]).unwrap_or_else(|| {
                    let (home, filled) =
                        filling.filter(|(_, filled)| *filled < share).unwrap_or_else(|| (self.new_group(), 0));
                    filling = Some((home, filled + weights[component[at]]));
                    home
                })
            });
            self.groups[home].add(transaction, accesses);
        }
        self.accesses = all;
        self.accesses.drain(..used);
    }

    fn new_group(&mut self) -> usize {
        self.last_id += 1;
        self.groups.push(Group { id: self.last_id, ..Group::default() });
        self.groups.len() - 1
    }

    /// The newest waiting group, if joining it would not make it wait for anything more; else a new one.
    fn group_that_waits_for(&mut self, awaited: Vec<GroupId>) -> Option<usize> {
        if awaited.is_empty() {
            return None;
        }
        let newest = self.groups.iter().rposition(Group::is_waiting).filter(|&at| {
            let group = &self.groups[at];
            let is_covered = awaited.iter().all(|id| *id == group.id || group.waits_for.contains(id));
            is_covered && group.weight < 2 * self.most_weight
        });
        newest.or_else(|| {
            let at = self.new_group();
            self.groups[at].waits_for = awaited;
            Some(at)
        })
    }
}
