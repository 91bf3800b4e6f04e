//! Starts to write a huge transaction before the source has ended it, so that reading and writing it overlap.
//!
//! Invariant: a rehearsal commits only as that transaction's own job, and can be rolled back at any moment, after
//! which the transaction is applied from the spill table as if there had been none.
//!
//! It writes only parts below the stored floor, so whatever the source committed before them is applied. What the
//! source commits later cannot depend on them, as they were uncommitted there too. A later transaction can still wait
//! for a rehearsal's locks at the target, while the rehearsal waits for parts behind it in the queue; the database
//! cannot see that deadlock. But then the floor stands still, and a rehearsal that gets no cue for a while gives up.

use std::sync::Arc;
use std::time::Duration;

use qrep_common::position::MessageId;
use qrep_common::wire::StreamId;
use qrep_engines::target::Writer;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::agent::{self, Failure};
use crate::receiver::Job;
use crate::spill_reader::SpillReader;
use crate::transaction::Tables;

const GIVE_UP_AFTER: Duration = Duration::from_secs(5);

/// A stream's run, and its id within that run.
pub type Stream = (u64, StreamId);

/// The parts of `stream` up to message `up_to` are in the spill table.
pub struct Cue {
    pub stream: Stream,
    pub up_to: MessageId,
    pub(crate) tables: Arc<Tables>,
}

/// An open target transaction, and how far it has read.
pub struct Rehearsal(pub(crate) SpillReader);

pub enum Direction {
    Continue(Cue),
    Finish(Job),
}

/// Follows the directions until the job comes, and returns it once it is applied.
pub async fn perform(
    writer: &mut dyn Writer,
    mut directions: UnboundedReceiver<Direction>,
) -> Result<Option<Job>, Failure> {
    let mut rehearsal = None;
    loop {
        let direction = tokio::time::timeout(GIVE_UP_AFTER, directions.recv()).await;
        match direction.unwrap_or_default() {
            Some(Direction::Finish(job)) => return agent::apply_job(writer, &job, rehearsal).await.map(|()| Some(job)),
            Some(Direction::Continue(cue)) => match agent::rehearse(writer, rehearsal, &cue).await {
                Ok(further) => rehearsal = Some(further),
                Err(_) => break,
            },
            None => break,
        }
    }
    directions.close();
    writer.rollback().await.map_err(|error| Failure { error, position: Default::default() })?;
    while let Some(direction) = directions.recv().await {
        if let Direction::Finish(job) = direction {
            return agent::apply_job(writer, &job, None).await.map(|()| Some(job));
        }
    }
    Ok(None)
}
