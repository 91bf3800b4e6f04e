//! The replication slot, which keeps the log until capture is done with it.

use qrep_common::definition::START_OVER;
use qrep_common::position::Position;
use qrep_common::{Kind, Result};
use serde::Deserialize;

use super::connection::Connection;
use crate::patience::Patience;

#[derive(Deserialize)]
pub struct Slot {
    pub is_lost: bool,
    pub confirmed: u64,
    pub log_end: u64,
    pub retained_bytes: u64,
}

impl Connection {
    /// Names both the publication and, with the database's OID in front, the slot.
    pub fn publication_name(&self) -> String {
        format!("qrep_{}", self.address.control_schema)
    }

    pub async fn slot_name(&self) -> Result<String> {
        let database: u32 = self.value("select oid from pg_database where datname = current_database()", &[]).await?;
        Ok(format!("qrep_{database}_{}", self.address.control_schema))
    }

    /// Fails as `Damaged` if the slot is gone or has let go of its log.
    pub async fn slot(&self) -> Result<Slot> {
        let sql = "select restart_lsn is null or wal_status = 'lost'
                       or to_jsonb(s) ->> 'invalidation_reason' is not null as is_lost,
                   coalesce(confirmed_flush_lsn - '0/0', 0) as confirmed, pg_current_wal_lsn() - '0/0' as log_end,
                   greatest(pg_current_wal_lsn() - restart_lsn, 0) as retained_bytes
                   from pg_replication_slots s where slot_name = $1";
        match self.structs::<Slot>(sql, &[&self.slot_name().await?]).await?.pop() {
            Some(slot) if !slot.is_lost => Ok(slot),
            Some(_) => Err(self.lost_slot("has been invalidated").await),
            None => Err(self.lost_slot("has been dropped").await),
        }
    }

    async fn lost_slot(&self, how: &str) -> qrep_common::Error {
        match self.slot_name().await {
            Ok(name) => Kind::Damaged.because(format_args!(
                "server {}: replication slot {name} {how}, so changes are lost. {START_OVER}",
                self.address.server
            )),
            Err(error) => error,
        }
    }

    /// Checks that the slot holds everything after `from`. The server would skip ahead without a word.
    pub async fn check_slot_holds(&self, from: Position) -> Result<()> {
        let slot = self.slot().await?;
        if slot.confirmed > from.0 {
            Err(self.lost_slot("is ahead of the restart record: it was made anew, or read by someone else").await)
        } else if slot.log_end < from.0 {
            Err(self.lost_slot("is in a log that ends before the restart record, as after a restore").await)
        } else {
            Ok(())
        }
    }

    /// Waits for the transactions that are open now.
    pub async fn create_slot(&self) -> Result<Position> {
        self.drop_slot().await?;
        let sql = "select (lsn - '0/0')::int8 from pg_create_logical_replication_slot($1, 'pgoutput')";
        let name = self.slot_name().await?;
        let mut patience = Patience::default();
        let parameters = [&name as _];
        let mut created = std::pin::pin!(self.value::<i64>(sql, &parameters));
        loop {
            let pause = patience.pause("the open transactions to end, so that the replication slot can be made");
            if let futures_util::future::Either::Left((position, _)) =
                futures_util::future::select(&mut created, std::pin::pin!(pause)).await
            {
                return Ok(Position(position? as u64));
            }
        }
    }

    pub async fn drop_slot(&self) -> Result<()> {
        let name = self.slot_name().await?;
        let mut patience = Patience::default();
        let sql = "select pg_terminate_backend(active_pid) from pg_replication_slots where slot_name = $1 and active";
        while !self.rows(sql, &[&name]).await?.is_empty() {
            patience.pause("the slot's reader to end").await;
        }
        let sql = "select pg_drop_replication_slot(slot_name) from pg_replication_slots where slot_name = $1";
        self.rows(sql, &[&name]).await.map(drop)
    }
}
