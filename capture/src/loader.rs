//! Reads the chunks that the router asks for.

use std::time::Duration;

use qrep_common::Result;
use qrep_engines::source::{Selection, TableReader};

use crate::load::{ChunkEvent, ChunkRequest};

const KEYLESS_BATCH_BYTES: usize = 1 << 20;
pub const RETAKE_PAUSE: Duration = Duration::from_millis(5);

/// Hands each event to `deliver`, and stops early if that returns false. `pause` comes between snapshots.
pub async fn read_chunk<Delivered: Future<Output = bool>, Paused: Future<Output = ()>>(
    reader: &mut dyn TableReader,
    request: ChunkRequest,
    deliver: impl Fn(ChunkEvent) -> Delivered,
    pause: impl Fn() -> Paused,
) -> Result<()> {
    if request.must_see.is_none() {
        reader.outwait_writers(&request.table).await?;
    }
    let (layout, snapshot) = loop {
        let (layout, snapshot) = reader.begin(&request.table).await?;
        if request.must_see.iter().flatten().all(|&transaction| snapshot.sees(transaction)) {
            break (layout, snapshot);
        }
        reader.end().await?;
        pause().await;
    };
    let keys_are_valid = request.key_columns.is_empty() || request.key_columns == layout.key_columns();
    if deliver(ChunkEvent::Snapshot(layout, snapshot)).await && keys_are_valid {
        if request.selection != Selection::Keys(Vec::new()) {
            reader.select(&request.selection).await?;
        }
        let mut is_last = true;
        if let Selection::Next { limit, .. } = request.selection {
            // The limit in rows is a guess; this one keeps it from being a fatal one.
            let rows = reader.rows(2 * request.bytes).await?;
            is_last = rows.len() < limit && reader.rows(1).await?.is_empty();
            deliver(ChunkEvent::Rows(rows)).await;
        } else {
            while let rows = reader.rows(KEYLESS_BATCH_BYTES.min(request.bytes)).await?
                && !rows.is_empty()
                && deliver(ChunkEvent::Rows(rows)).await
            {}
        }
        deliver(ChunkEvent::End { is_last }).await;
    }
    reader.end().await
}
