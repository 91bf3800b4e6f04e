//! Sends many statements before reading any answer, so that a small transaction costs one round trip.

use futures_util::future::{BoxFuture, join_all};
use futures_util::{FutureExt, TryStreamExt};
use qrep_common::Result;
use tokio_postgres::Row;
use tokio_postgres::types::BorrowToSql;

use super::binding::Binding;
use super::feed::Feed;
use super::statements::FEED;
use crate::postgres::connection::Connection;

/// `T` labels each statement, so that its rows can be told from the others'.
pub struct Pipeline<'a, T> {
    db: &'a Connection,
    queued: Vec<(T, BoxFuture<'a, Result<Vec<Row>>>)>,
}

impl<'a, T: Copy> Pipeline<'a, T> {
    pub fn new(db: &'a Connection) -> Self {
        Self { db, queued: Vec::new() }
    }

    /// A statement that is new to this connection is prepared at once, ahead of those queued.
    pub async fn push<P: BorrowToSql + Send + 'a>(&mut self, label: T, sql: &str, parameters: Vec<P>) -> Result<()> {
        let (db, statement) = (self.db, self.db.prepare(sql).await?);
        let run = async move {
            db.checked(db.checked(db.client.query_raw(&statement, parameters).await)?.try_collect().await)
        };
        self.queued.push((label, run.boxed()));
        Ok(())
    }

    pub async fn push_fed(&mut self, label: T, sql: &str, feed: &'a Feed<'a>, columns: &'a [Binding]) -> Result<()> {
        for (relation, parameters) in feed.batches(columns) {
            self.push(label, &sql.replace(FEED, &relation), parameters).await?;
        }
        Ok(())
    }

    pub fn push_unprepared(&mut self, label: T, sql: &'static str) {
        self.queued.push((label, self.db.run(sql).map(|done| done.map(|()| Vec::new())).boxed()));
    }

    /// Each statement is sent when first polled, and `join_all` polls in order. The results keep that order, so the
    /// first error is the cause of the others.
    pub async fn run(&mut self) -> impl Iterator<Item = (T, Result<Vec<Row>>)> + use<T> {
        let (labels, statements): (Vec<_>, Vec<_>) = self.queued.drain(..).unzip();
        labels.into_iter().zip(join_all(statements).await)
    }

    pub async fn rows(&mut self) -> Result<Vec<Row>> {
        let results: Result<Vec<_>> = self.run().await.map(|(_, rows)| rows).collect();
        Ok(results?.into_iter().flatten().collect())
    }
}
