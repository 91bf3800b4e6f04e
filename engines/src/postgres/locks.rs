//! Advisory locks that say who runs, and waiting for other sessions' locks.

use std::time::Duration;

use qrep_common::definition::SourceTable;
use qrep_common::{Kind, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::catalog::TREE;
use super::connection::Connection;
use crate::patience::Patience;
use crate::session::{Lock, SessionId};

/// The granted holders of advisory lock `$1`.
const HOLDERS: &str = "from pg_locks where locktype = 'advisory' and granted and objsubid = 1
    and database = (select oid from pg_database where datname = current_database())
    and (classid::int8 << 32 | objid::int8) = $1";

impl Connection {
    pub fn advisory_key(&self, purpose: &str, name: &str) -> i64 {
        (xxh3_64(format!("qrep\0{}\0{purpose}\0{name}", self.address.control_schema).as_bytes()) >> 1) as i64
    }

    pub fn lock_key(&self, lock: Lock<'_>) -> i64 {
        let (purpose, name) = lock.label();
        self.advisory_key(purpose, name)
    }

    pub async fn holders(&self, key: i64) -> Result<Vec<i32>> {
        self.column(&format!("select pid {HOLDERS} and pid is not null"), &[&key]).await
    }

    /// The owner is checked after the lock is taken: a successor either finds this session, or it is refused.
    pub async fn enlist_agent(&self, queue: &str, owner: SessionId) -> Result<()> {
        self.rows("select pg_advisory_lock_shared($1)", &[&self.advisory_key("agents", queue)]).await?;
        if self.holders(self.lock_key(Lock::Queue(queue))).await?.iter().any(|&pid| i64::from(pid) == owner) {
            Ok(())
        } else {
            Err(self.address.unreachable("the session that holds the queue's lock has ended"))
        }
    }

    pub async fn terminate_agents(&self, queue: &str) -> Result<()> {
        let key = self.advisory_key("agents", queue);
        while !self.value::<bool>("select pg_try_advisory_lock($1)", &[&key]).await? {
            self.rows(&format!("select pg_terminate_backend(pid) {HOLDERS}"), &[&key]).await?;
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        self.rows("select pg_advisory_unlock($1)", &[&key]).await.map(drop)
    }

    /// Waits for the transactions that hold a write lock on the table now. They release it only once visible.
    pub async fn outwait_writers(&self, table: &SourceTable) -> Result<()> {
        let sql = &format!(
            "select distinct virtualtransaction from pg_locks where locktype = 'relation' and granted
             and database = (select oid from pg_database where datname = current_database()) and relation = any({TREE})
             and mode in ('RowExclusiveLock', 'AccessExclusiveLock') and (pid is null or not $2)"
        );
        let id = table.id as u32;
        let mut patience = Patience::default();
        // Preparing a transaction can rename it, so the prepared ones are listed again at the end.
        for only_prepared in [false, true] {
            let mut writers: Vec<String> = self.column(sql, &[&id, &only_prepared]).await?;
            while !writers.is_empty() {
                patience.pause(format!("open transactions that have written {}", table.name)).await;
                let remaining: Vec<String> = self.column(sql, &[&id, &only_prepared]).await?;
                writers.retain(|writer| remaining.contains(writer));
            }
        }
        Ok(())
    }

    /// Runs statements, whose lock timeouts must be their own, in one transaction. False if a lock was not to be had.
    pub async fn try_ddl(&self, sql: &str) -> Result<bool> {
        match self.run(sql).await {
            Err(error) if error.kind == Kind::Contention => Ok(false),
            other => other.map(|()| true),
        }
    }
}
