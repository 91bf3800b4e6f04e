use std::collections::BTreeMap;

use bytes::Bytes;
use qrep_common::position::Commit;

use super::fixtures::{change, table};
use crate::footprint::Footprint;
use crate::scheduler::Scheduler;
use crate::transaction::{Body, Transaction};

const UNLIMITED: usize = 1000;

/// Plays a script, and gives the groups that start after each of its lines.
///
/// A line is transactions, each as the keys that it updates; they weigh 1 and are numbered from 0. Or it is `-n`,
/// which finishes the group that began with transaction `n`.
fn play(mut scheduler: Scheduler, script: &[&str]) -> Vec<String> {
    let (table, mut footprint, mut tickets, mut running) = (table(1), Footprint::default(), 0.., BTreeMap::new());
    let play_line = |line: &&str| {
        if let Some(first) = line.strip_prefix('-') {
            scheduler.finish(running.remove(first).expect("that group is running"));
        } else {
            for (keys, ticket) in line.split(' ').zip(&mut tickets) {
                keys.chars().for_each(|key| footprint.add(&table, &change(&format!("update {key}v"))));
                let body = Body::Changes(Bytes::new());
                scheduler.push(Transaction { commit: Commit::default(), ticket, body, weight: 1 }, &mut footprint);
            }
        }
        let started = std::iter::from_fn(|| scheduler.next()).map(|(id, transactions)| {
            running.insert(transactions[0].ticket.to_string(), id);
            transactions.iter().map(|transaction| transaction.ticket.to_string()).collect::<String>()
        });
        started.collect::<Vec<_>>().join(" ")
    };
    script.iter().map(play_line).collect()
}

#[test]
fn independent_transactions_are_shared_among_the_agents() {
    let cases = [
        // Agents, the least weight of a group, transactions, groups.
        (1, 1, "a b c d", "0123"),
        (2, 1, "a b c d", "01 23"),
        (4, 1, "a b c d", "0 1 2 3"),
        (4, 2, "a b c d", "01 23"),
        (4, 9, "a b c d", "0123"),
        (4, 1, "a b a b", "02 13"),
        (4, 1, "a b ab c", "012 3"),
    ];
    for (agents, least_weight, transactions, groups) in cases {
        let started = play(Scheduler::new(agents, least_weight, UNLIMITED), &[transactions]);
        assert_eq!(started, [groups], "{transactions} for {agents} agents, at least {least_weight} each");
    }
}

#[test]
fn a_group_waits_for_exactly_those_that_it_depends_on() {
    let cases: [(&[&str], &[&str]); 5] = [
        (&["a", "a b", "-0"], &["0", "2", "1"]),
        (&["a b", "ab", "-0", "-1"], &["0 1", "", "", "2"]),
        (&["a b", "b", "-0", "-1"], &["0 1", "", "", "2"]),
        // A waiting group grows, and what it touches is as taken as what a running one does.
        (&["a", "ab", "b", "c", "-0"], &["0", "", "", "3", "12"]),
        (&["a b c", "d", "-1"], &["0 1 2", "", "3"]),
    ];
    for (script, groups) in cases {
        assert_eq!(play(Scheduler::new(3, 1, UNLIMITED), script), groups, "{script:?}");
    }
}

#[test]
fn a_window_is_no_heavier_than_the_idle_agents_can_take() {
    assert_eq!(play(Scheduler::new(1, 1, 2), &["a b c a e", "-0", "-2"]), ["01", "23", "4"]);
}
