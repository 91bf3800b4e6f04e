//! The source's application: random statements in concurrent transactions, small and large.

use fastrand::Rng;
use qrep_engines::source::TransactionId;

use crate::settings::{Settings, one_in, pick};
use crate::source::Source;
use crate::tables::{Change, PerTable, Row, Table, Tables};

/// Holds a key or a unique value for a moment while two rows swap theirs.
const SPARE: u32 = 1000;
/// Many random statements meet a lock or a constraint.
const ATTEMPTS: usize = 4;

pub struct Workload {
    rng: Rng,
    settings: Settings,
    /// Each with the number of statements that it has left.
    open: Vec<(TransactionId, usize)>,
    last_version: u32,
    /// The last row that was overwritten or deleted. Its key and tag may be free.
    displaced: PerTable<Row>,
}

impl Workload {
    pub fn new(rng: Rng, settings: Settings) -> Self {
        Self { rng, settings, open: Vec::new(), last_version: 0, displaced: PerTable::default() }
    }

    /// Gives the tables rows to load.
    pub fn populate(&mut self, source: &mut Source) {
        let id = source.begin();
        for table in Table::ALL {
            for _ in 0..if self.settings.tables.contains(&table) { self.settings.keys } else { 0 } {
                let view = source.view(id);
                let after = Some(self.new_row(table, &view));
                source.try_write(id, view, &[Change { table, before: None, after }]);
            }
        }
        source.commit(id);
        source.make_visible(id);
    }

    pub fn step(&mut self, source: &mut Source) {
        let mut at = self.rng.usize(..self.settings.concurrent_transactions);
        if at >= self.open.len() {
            let is_large = one_in(&mut self.rng, self.settings.large_every);
            let statements = if is_large { self.rng.usize(8..30) } else { pick(&mut self.rng, &[1, 1, 1, 2, 3]) };
            at = self.open.len();
            self.open.push((source.begin(), statements));
        }
        let (id, left) = self.open[at];
        match (left, self.rng.u32(..24)) {
            (0, 0 | 1) => source.abort(self.open.remove(at).0),
            (0, luck) => {
                source.commit(self.open.remove(at).0);
                if luck > 8 {
                    source.make_visible(id);
                }
            }
            (_, 0 | 1) => source.savepoint(id),
            (_, 2) => source.roll_back_to_savepoint(id),
            _ => {
                self.open[at].1 -= 1;
                self.write(source, id);
            }
        }
    }

    fn write(&mut self, source: &mut Source, id: TransactionId) {
        let view = source.view(id);
        for _ in 0..ATTEMPTS {
            let changes = self.statement(&view);
            if source.try_write(id, view.clone(), &changes) {
                let Change { table, before, .. } = changes[0];
                self.displaced[table] = before.unwrap_or(self.displaced[table]);
                return;
            }
        }
    }

    /// Lets snapshots see one of the commits, not always the oldest.
    pub fn reveal_commit(&mut self, source: &mut Source) {
        let hidden = source.running.iter().filter(|(_, running)| running.is_committed);
        if let Some(id) = self.rng.choice(hidden.map(|(id, _)| *id).collect::<Vec<_>>()) {
            source.make_visible(id);
        }
    }

    pub fn finish(&mut self, source: &mut Source) {
        self.open.drain(..).for_each(|(id, _)| source.commit(id));
    }

    fn version(&mut self, table: Table) -> u32 {
        self.last_version += 1;
        // A keyless table is only interesting with duplicates.
        if table == Table::Keyless { self.last_version % 2 } else { self.last_version }
    }

    /// Often the one written last: neighbours in the log that depend on each other are what apply can get wrong.
    fn some_row(&mut self, rows: &[Row]) -> Option<Row> {
        if one_in(&mut self.rng, 3) { rows.iter().max_by_key(|row| row.version) } else { self.rng.choice(rows) }
            .copied()
    }

    fn new_row(&mut self, table: Table, view: &Tables) -> Row {
        let values = if table == Table::Keyless { 2 } else { self.settings.keys };
        let tag = match table {
            _ if one_in(&mut self.rng, 6) => None,
            Table::Child => self.some_row(&view[Table::Parent]).map(|parent| parent.key),
            _ if one_in(&mut self.rng, 3) => self.displaced[table].tag,
            _ => Some(self.rng.u32(..values)),
        };
        let version = self.version(table);
        let key = if one_in(&mut self.rng, 3) { self.displaced[table].key } else { self.rng.u32(..values) };
        Row { key, tag, version, large: version }
    }

    fn statement(&mut self, view: &Tables) -> Vec<Change> {
        let table = pick(&mut self.rng, &self.settings.tables);
        let new = self.new_row(table, view);
        let insert = Change { table, before: None, after: Some(new) };
        let abandoned =
            view[table].iter().find(|row| table == Table::Parent && Some(row.key) == self.displaced[Table::Child].tag);
        let Some(old) = abandoned.copied().filter(|_| self.rng.bool()).or_else(|| self.some_row(&view[table])) else {
            return vec![insert];
        };
        let other = pick(&mut self.rng, &view[table]);
        let large = if one_in(&mut self.rng, 3) { new.large } else { old.large };
        let update = |after| vec![self::update(table, old, Row { version: new.version, large, ..after })];
        match self.rng.u32(..100) {
            0..32 => vec![insert],
            32..46 => update(old),
            46..60 => update(Row { tag: new.tag, ..old }),
            60..78 => update(Row { key: new.key, ..old }),
            78..83 if old != other => self.swap(table, old, other, |row, from| Row { key: from.key, ..row }),
            83..88 if old != other => self.swap(table, old, other, |row, from| Row { tag: from.tag, ..row }),
            88 if table == Table::Parent => vec![Change::truncate(Table::Child), Change::truncate(table)],
            88 => vec![Change::truncate(table)],
            _ => vec![Change { table, before: Some(old), after: None }],
        }
    }

    /// `take` gives a row one column of another.
    fn swap(&mut self, table: Table, first: Row, second: Row, take: fn(Row, Row) -> Row) -> Vec<Change> {
        let mut write = |row, from| Row { version: self.version(table), ..take(row, from) };
        let aside = write(first, Row { key: SPARE, tag: None, ..first });
        vec![
            update(table, first, aside),
            update(table, second, write(second, first)),
            update(table, aside, write(aside, second)),
        ]
    }
}

fn update(table: Table, before: Row, after: Row) -> Change {
    Change { table, before: Some(before), after: Some(after) }
}
