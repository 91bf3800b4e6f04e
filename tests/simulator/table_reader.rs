//! Reads the source's tables under a snapshot, for a load.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use qrep_common::definition::SourceTable;
use qrep_common::shape::Layout;
use qrep_common::{Result, row};
use qrep_engines::source::{Selection, Snapshot, TableReader, TransactionId};

use crate::catalog;
use crate::source::Source;
use crate::tables::{Change, Row, Table};
use crate::tasks::{Shared, pause};
use crate::trace::{self, Path};

struct Visibility {
    last_begun: TransactionId,
    running: Vec<TransactionId>,
}

impl Snapshot for Visibility {
    fn sees(&self, transaction: TransactionId) -> bool {
        transaction <= self.last_begun && !self.running.contains(&transaction)
    }
}

pub struct Reader {
    source: Shared<Source>,
    rows: VecDeque<Row>,
}

impl Reader {
    pub fn new(source: Shared<Source>) -> Self {
        Self { source, rows: VecDeque::new() }
    }

    fn writers(&self, made: impl Fn(&Change) -> bool) -> Vec<TransactionId> {
        let source = self.source.get();
        source.running.iter().filter(|(_, running)| running.changes.iter().any(&made)).map(|(id, _)| *id).collect()
    }
}

fn key(encoded: &Bytes) -> u32 {
    catalog::number(row::Row(encoded).next()).expect("a key is never null")
}

#[async_trait]
impl TableReader for Reader {
    async fn outwait_writers(&mut self, table: &SourceTable) -> Result<()> {
        for writer in self.writers(|change| change.table as u64 == table.id) {
            while self.source.get().running.contains_key(&writer) {
                pause().await;
            }
        }
        Ok(())
    }

    async fn begin(&mut self, table: &SourceTable) -> Result<(Layout, Arc<dyn Snapshot>)> {
        let table = Table::named(&table.name.name);
        pause().await;
        while !self.writers(|change| *change == Change::truncate(table)).is_empty() {
            pause().await;
        }
        let mut source = self.source.get();
        source.being_read = Some(table);
        self.rows = source.visible[table].clone().into();
        let visibility = Visibility { last_begun: source.last_id, running: source.running.keys().copied().collect() };
        trace::event("snapshot", (table, visibility.last_begun, &visibility.running));
        Ok((catalog::layout(table), Arc::new(visibility)))
    }

    async fn select(&mut self, selection: &Selection) -> Result<()> {
        match selection {
            Selection::All => {}
            Selection::Next { after, limit, .. } => {
                self.rows.retain(|row| after.as_ref().is_none_or(|after| row.key > key(after)));
                self.rows.truncate(*limit);
            }
            Selection::Keys(keys) => {
                self.rows.retain(|row| keys.iter().any(|wanted| key(wanted) == row.key));
                trace::reach_if(!self.rows.is_empty(), Path::KeysReadAgain);
            }
        }
        Ok(())
    }

    async fn rows(&mut self, bytes: usize) -> Result<Vec<Bytes>> {
        pause().await;
        let (mut rows, mut size) = (Vec::new(), 0);
        while size < bytes
            && let Some(row) = self.rows.pop_front()
        {
            trace::remark("load reads", row);
            self.source.get().rows_read.insert(row);
            let encoded = catalog::encode(row, |_| true);
            size += encoded.len();
            rows.push(encoded);
        }
        Ok(rows)
    }

    async fn end(&mut self) -> Result<()> {
        self.source.get().being_read = None;
        Ok(())
    }
}
