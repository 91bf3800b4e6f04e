//! Named locks that say who runs, and taking a table's lock without holding up the application.

use std::pin::pin;
use std::time::Duration;

use qrep_common::shape::TableName;
use qrep_common::{Kind, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::connection::Connection;
use super::quoting;
use crate::patience::Patience;
use crate::session::{Lock, SessionId};
use crate::sql_text::joined;

/// A named lock cannot be shared, so each agent takes one of its own. There are enough for the most agents.
const AGENT_LOCKS: usize = 160;
/// The application's writes queue up behind a request for a table's lock, and no timeout of the server's is this short.
const LOCK_WAIT: Duration = Duration::from_millis(50);
const BETWEEN_LOCK_WAITS: Duration = Duration::from_millis(200);

impl Connection {
    /// Quoted.
    fn lock_name(&self, (purpose, name): (&str, &str)) -> String {
        format!("'qrep {:016x}'", xxh3_64(format!("{}\0{purpose}\0{name}", self.address.control_schema).as_bytes()))
    }

    async fn take(&self, name: &str) -> Result<bool> {
        Ok(self.one(format!("select get_lock({name}, 0)")).await?.int::<u8>()? == 1)
    }

    pub async fn take_lock(&self, lock: Lock<'_>) -> Result<bool> {
        self.take(&self.lock_name(lock.label())).await
    }

    /// 0 if nobody holds it.
    pub async fn holder(&self, lock: Lock<'_>) -> Result<SessionId> {
        self.one(format!("select is_used_lock({})", self.lock_name(lock.label()))).await?.int()
    }

    fn agent_locks(&self, queue: &str) -> Vec<String> {
        (0..AGENT_LOCKS).map(|number| self.lock_name((&format!("agent {number}"), queue))).collect()
    }

    /// The owner is checked after the lock is taken: a successor either finds this session, or it is refused.
    pub async fn enlist_agent(&self, queue: &str, owner: SessionId) -> Result<()> {
        for name in self.agent_locks(queue) {
            if self.take(&name).await? {
                if self.holder(Lock::Queue(queue)).await? == owner {
                    return Ok(());
                }
                break;
            }
        }
        Err(self.address.error(Kind::Unreachable, "the session that holds the queue's lock has ended"))
    }

    /// A session lets go of its named locks only after its transaction has ended.
    pub async fn terminate_agents(&self, queue: &str) -> Result<()> {
        let sql = format!(
            "select {}",
            joined(self.agent_locks(queue).iter().map(|name| format!("is_used_lock({name})")), ", ")
        );
        let mut patience = Patience::default();
        loop {
            let mut found = self.one(sql.clone()).await?;
            let mut holders = (0..AGENT_LOCKS).map(|_| found.int::<SessionId>()).collect::<Result<Vec<_>>>()?;
            holders.retain(|&holder| holder != 0);
            if holders.is_empty() {
                return Ok(());
            }
            for holder in holders {
                match self.run(format!("kill {holder}")).await {
                    Err(error) if error.kind != Kind::Refused => return Err(error),
                    // It may have ended by itself.
                    _ => {}
                }
            }
            patience.pause("an earlier qapply's sessions to end").await;
        }
    }

    /// `mode` is `read` or `write`. `other` is an idle connection, which breaks off each wait.
    pub async fn lock_table(&self, table: &TableName, mode: &str, other: &Connection) -> Result<()> {
        let mut patience = Patience::default();
        loop {
            let mut locking = pin!(self.run(format!("lock tables {} {mode}", quoting::table(table))));
            if let Ok(locked) = tokio::time::timeout(LOCK_WAIT, &mut locking).await {
                return locked.map(drop);
            }
            other.run(format!("kill query {}", self.id)).await?;
            let _ = locking.await;
            // The lock may have come after all, and the kill may hit the next statement instead.
            let _ = self.run("do 0").await;
            self.run("unlock tables").await?;
            patience.pause(format!("a lock on {table}")).await;
            tokio::time::sleep(BETWEEN_LOCK_WAITS).await;
        }
    }

    /// Returns once the XA transactions that are prepared now have ended.
    pub async fn outwait_prepared(&self) -> Result<()> {
        let prepared = async || -> Result<Vec<Vec<_>>> {
            Ok(self.run("xa recover").await?.into_iter().map(|record| record.0.collect()).collect())
        };
        let (mut awaited, mut patience) = (prepared().await?, Patience::default());
        while !awaited.is_empty() {
            patience.pause("the prepared XA transactions to end. See: XA RECOVER").await;
            let remaining = prepared().await?;
            awaited.retain(|transaction| remaining.contains(transaction));
        }
        Ok(())
    }
}
