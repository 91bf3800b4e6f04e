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

use qrep_common::position::MessageId;
use qrep_common::wire::StreamId;
use qrep_engines::target::Writer;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender, error::SendError};

use crate::agent::{self, Failure};
use crate::receiver::{Job, Receiver};

use crate::transaction::Tables;

/// A stream's run, and its id within that run.
pub type Stream = (u64, StreamId);

/// The parts of `stream` up to message `up_to` are in the spill table.
pub struct Cue {
    pub stream: Stream,
    pub up_to: MessageId,
    pub(crate) tables: Arc<Tables>,
}

enum Direction {
    Continue(Cue),
    Finish(Job),
}

/// For `perform`.
pub struct Directions(UnboundedReceiver<Direction>);

struct Rehearsing {
    stream: Stream,
    cued_to: MessageId,
    directions: UnboundedSender<Direction>,
}

/// Runs one rehearsal at a time, and each stream's at most once.
#[derive(Default)]
pub struct Director {
    current: Option<Rehearsing>,
    first_unrehearsed: Stream,
}

impl Director {
    /// Gives the job back, unless it goes to the rehearsal of its transaction.
    pub fn offer(&mut self, job: Job) -> Option<Job> {
        let Some(current) = self.current.take_if(|current| job.ends(current.stream)) else { return Some(job) };
        match current.directions.send(Direction::Finish(job)) {
            Err(SendError(Direction::Finish(job))) => Some(job),
            _ => None,
        }
    }

    /// Cues or ends the current rehearsal. Returns the directions of a new one, if one should start.
    pub fn direct(&mut self, receiver: &Receiver) -> Option<Directions> {
        self.current.take_if(|current| current.directions.is_closed() || !receiver.awaits(current.stream));
        let cue = receiver.cue(self.current.as_ref().map_or(self.first_unrehearsed, |current| current.stream))?;
        let mut started = None;
        let current = self.current.get_or_insert_with(|| {
            let (directions, received) = mpsc::unbounded_channel();
            (started, self.first_unrehearsed) = (Some(Directions(received)), (cue.stream.0, cue.stream.1 + 1));
            Rehearsing { stream: cue.stream, cued_to: MessageId::default(), directions }
        });
        if current.stream == cue.stream && current.cued_to < cue.up_to {
            current.cued_to = cue.up_to;
            let _ = current.directions.send(Direction::Continue(cue));
        }
        started
    }
}

/// Follows the directions until the job comes, and returns it once it is applied. Gives up whenever `patience` ends
/// before the next direction.
pub async fn perform<Patience: Future<Output = ()>>(
    writer: &mut dyn Writer,
    Directions(mut directions): Directions,
    patience: impl Fn() -> Patience,
) -> Result<Option<Job>, Failure> {
    let mut rehearsed = None;
    loop {
        let direction = tokio::select! {
            biased;
            direction = directions.recv() => direction,
            () = patience() => None,
        };
        match direction {
            Some(Direction::Finish(job)) => {
                return agent::finish_job(writer, &job, rehearsed).await.map(|()| Some(job));
            }
            Some(Direction::Continue(cue)) => match agent::rehearse(writer, rehearsed, &cue).await {
                Ok(further) => rehearsed = Some(further),
                Err(_) => break,
            },
            None => break,
        }
    }
    directions.close();
    writer.rollback().await.map_err(|error| Failure { error, position: Default::default() })?;
    while let Some(direction) = directions.recv().await {
        if let Direction::Finish(job) = direction {
            return agent::apply_job(writer, &job).await.map(|()| Some(job));
        }
    }
    Ok(None)
}
