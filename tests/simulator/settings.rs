//! What a seed decides before its run begins. Limits are tiny, so that a few hundred changes take every path.

use fastrand::Rng;
use qrep_common::definition::Load;

use crate::tables::{PerTable, Table};

#[derive(Debug, Clone)]
pub struct Settings {
    /// No faults and roomy limits, which is when agents run side by side most, and chunks fold with changes.
    pub is_race: bool,
    /// Few tables and few keys make transactions collide; many let them overtake each other.
    pub tables: Vec<Table>,
    pub keys: u32,
    pub concurrent_transactions: usize,
    /// One transaction in so many is large.
    pub large_every: u32,
    /// The log streams a transaction once this many of its changes are waiting.
    pub stream_from: usize,
    pub loads: PerTable<Load>,
    pub has_whole_images: PerTable<bool>,
    /// If not, only the target can tell whether two tags are equal.
    pub tags_compare: bool,
    /// If not, the target has only an ordinary index on the key of `Table::Plain`.
    pub plain_key_is_enforced: bool,
    pub message_bytes: u32,
    pub capture: qrep_capture::Limits,
    pub apply: qrep_apply::Limits,
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub fn one_in(rng: &mut Rng, times: u32) -> bool {
    rng.u32(..times) == 0
}

impl Settings {
    pub fn draw(rng: &mut Rng) -> Self {
        let mut tables = Table::ALL.to_vec();
        rng.shuffle(&mut tables);
        tables.truncate(pick(rng, &[1, 1, 2, 2, 3, Table::ALL.len()]));
        if tables.contains(&Table::Child) && !tables.contains(&Table::Parent) {
            tables.push(Table::Parent);
        }
        let drawn = Self {
            is_race: false,
            tables,
            keys: pick(rng, &[4, 12, 40, 40]),
            concurrent_transactions: rng.usize(1..=5),
            large_every: pick(rng, &[8, 30, 100]),
            stream_from: pick(rng, &[1, 4, 12]),
            loads: PerTable::from_fn(|_| pick(rng, &[Load::None, Load::Append, Load::Replace])),
            has_whole_images: PerTable::from_fn(|table| table == Table::Keyless || rng.bool()),
            tags_compare: !one_in(rng, 5),
            plain_key_is_enforced: !one_in(rng, 3),
            message_bytes: pick(rng, &[70, 200, 600, 3000, 3000]),
            capture: qrep_capture::Limits {
                chunk_bytes: pick(rng, &[30, 200, 2000]),
                held_bytes: pick(rng, &[150, 1000, 100_000]),
                tracked_transactions: pick(rng, &[2, 10, 1000]),
                keys_to_read_again: pick(rng, &[1, 5, 1000]),
            },
            apply: qrep_apply::Limits {
                agents: rng.usize(1..=4),
                window_bytes: pick(rng, &[300, 2000, 8000, 8000, 50_000]),
                least_group_bytes: pick(rng, &[1, 1, 200, 1000]),
                prefetch: pick(rng, &[1, 4, 16, 100, 100]),
            },
        };
        if one_in(rng, 3) { drawn.into_race(rng) } else { drawn }
    }

    fn into_race(self, rng: &mut Rng) -> Self {
        let tables = pick(rng, &[&[Table::Plain][..], &[Table::Unique], &[Table::Parent, Table::Child]]).to_vec();
        let apply = qrep_apply::Limits { agents: 4, window_bytes: 50_000, least_group_bytes: 1, prefetch: 100 };
        Self { is_race: true, tables, keys: 100, large_every: 100, message_bytes: 3000, apply, ..self }
    }

    pub fn key_is_enforced(&self, table: Table) -> bool {
        table != Table::Keyless && (table != Table::Plain || self.plain_key_is_enforced)
    }
}
