//! What apply stores about its progress: the floor, the done records and the spill table.
//!
//! Invariant: a message is acknowledged only once a committed checkpoint has put it below the floor or in the
//! spill table. Agents commit without waiting for the disk; the checkpoint's commit flushes theirs too.

use qrep_common::position::{Commit, MessageId, Micros, Position};
use qrep_common::wire::{Done, Message, Note, StreamId};
use qrep_common::{Kind, Result};

use super::receive::set_target_state;
use super::{SubscriptionState, all, atomically, run};
use crate::session::{Sql, Value};

/// Every message up to this one is applied, or is a spilled part.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Floor {
    pub message: MessageId,
    /// Every source transaction up to this one is applied.
    pub through: Commit,
    /// The highest marker below the floor.
    pub marker: u64,
}

/// What a restarted apply goes on from.
#[derive(Debug, Clone, Default)]
pub struct Stored {
    pub floor: Floor,
    pub done: Vec<Position>,
    pub last_parked: MessageId,
}

/// Stored whole or not at all.
#[derive(Debug, Clone, Default)]
pub struct Checkpoint {
    pub floor: Floor,
    pub notes: Vec<Note>,
    /// Parts that the floor passes before their transaction is applied.
    pub parts: Vec<(StreamId, Message)>,
    /// Messages that came before their turn.
    pub parked: Vec<Message>,
    /// Streams of the floor's run whose spilled parts can go.
    pub finished: Vec<StreamId>,
    /// The floor has passed parked messages, or the parts of an earlier run.
    pub sweep: bool,
}

/// Also returns how long after its commit the newest transaction below the floor had been applied.
pub async fn floor(db: &dyn Sql, queue: &str) -> Result<(Floor, Micros)> {
    let sql = "select floor_run, floor_number, floor_position, floor_time, floor_marker, latency
               from {asn}.ibmqrep_recvqueues where recvq = $1";
    let mut found = all(db, sql, &[queue.into()], |row| {
        let message = MessageId { run: row.int()?, number: row.int()? };
        let through = Commit { position: Position(row.int()?), time: row.int()? };
        Ok((Floor { message, through, marker: row.int()? }, row.int()?))
    })
    .await?;
    found.pop().ok_or_else(|| Kind::Outdated.because(format_args!("receive queue {queue} is no longer defined")))
}

pub async fn load(db: &dyn Sql, queue: &str) -> Result<Stored> {
    let (floor, _) = floor(db, queue).await?;
    let sql = "select positions from {asn}.ibmqrep_donemsg where recvq = $1";
    let done = all(db, sql, &[queue.into()], |row| Done::open(&row.bytes()?)).await?;
    let sql = "select run, number from {asn}.ibmqrep_spill where recvq = $1 and stream = 0
               order by run desc, number desc limit 1";
    let parked = all(db, sql, &[queue.into()], |row| Ok(MessageId { run: row.int()?, number: row.int()? })).await?;
    let done = done.into_iter().flat_map(|record| record.0).collect();
    Ok(Stored { floor, done, last_parked: parked.first().copied().unwrap_or_default() })
}

pub(crate) const INSERT_DONE: &str =
    "insert into {asn}.ibmqrep_donemsg (recvq, highest, positions) values ($1, $2, $3)";

pub(crate) fn done_values(queue: &str, done: &Done) -> [Value; 3] {
    [queue.into(), done.highest().0.into(), done.seal().into()]
}

pub(crate) async fn amend_done(db: &dyn Sql, queue: &str, done: &Done) -> Result<()> {
    let sql = "update {asn}.ibmqrep_donemsg set highest = $2, positions = $3 where recvq = $1 and highest = 0";
    run(db, sql, &done_values(queue, done)).await
}

/// Stream 0 holds the parked messages.
async fn spill(db: &dyn Sql, queue: &str, stream: StreamId, message: &Message) -> Result<()> {
    let sql = "insert into {asn}.ibmqrep_spill (recvq, stream, run, number, follows_run, follows_number, message)
               values ($1, $2, $3, $4, $5, $6, $7) {unless present}";
    let (id, follows) = (message.head.id, message.head.follows);
    let values = [
        queue.into(),
        stream.into(),
        id.run.into(),
        id.number.into(),
        follows.run.into(),
        follows.number.into(),
        message.frame.clone().into(),
    ];
    run(db, sql, &values).await
}

pub async fn store(db: &dyn Sql, queue: &str, checkpoint: &Checkpoint, latency: Micros) -> Result<()> {
    let Floor { message, through, marker } = checkpoint.floor;
    atomically(db, async {
        for (stream, part) in &checkpoint.parts {
            spill(db, queue, *stream, part).await?;
        }
        for early in &checkpoint.parked {
            spill(db, queue, 0, early).await?;
        }
        for &stream in &checkpoint.finished {
            let sql = "delete from {asn}.ibmqrep_spill where recvq = $1 and stream = $2 and run = $3";
            run(db, sql, &[queue.into(), stream.into(), message.run.into()]).await?;
        }
        if checkpoint.sweep {
            let sql = "delete from {asn}.ibmqrep_spill
                       where recvq = $1 and (run < $2 or stream = 0 and run = $2 and number <= $3)";
            run(db, sql, &[queue.into(), message.run.into(), message.number.into()]).await?;
        }
        for (subscription, state) in checkpoint.notes.iter().filter_map(SubscriptionState::of) {
            set_target_state(db, queue, subscription, state).await?;
        }
        // The lower bound keeps the index scan away from the dead records of earlier checkpoints.
        let sql = "delete from {asn}.ibmqrep_donemsg where recvq = $1 and highest <= $2
                   and highest > (select floor_position from {asn}.ibmqrep_recvqueues where recvq = $1)";
        run(db, sql, &[queue.into(), through.position.0.into()]).await?;
        let sql = "update {asn}.ibmqrep_recvqueues set floor_run = $2, floor_number = $3, floor_position = $4,
                   floor_time = $5, floor_marker = $6, latency = $7 where recvq = $1";
        let values = [
            queue.into(),
            message.run.into(),
            message.number.into(),
            through.position.0.into(),
            through.time.into(),
            marker.into(),
            latency.into(),
        ];
        run(db, sql, &values).await
    })
    .await
}

/// The first parked message that may come after `last`.
pub async fn next_parked(db: &dyn Sql, queue: &str, last: MessageId) -> Result<Option<Message>> {
    let sql = "select message from {asn}.ibmqrep_spill where recvq = $1 and stream = 0
               and (run, number) > ($2, $3) and (follows_run, follows_number) <= ($2, $3) order by run, number limit 1";
    let values = [queue.into(), last.run.into(), last.number.into()];
    Ok(all(db, sql, &values, |row| Message::open(row.bytes()?)).await?.pop())
}

pub(crate) async fn parts(
    db: &dyn Sql,
    queue: &str,
    stream: StreamId,
    after: MessageId,
    limit: u32,
) -> Result<Vec<Message>> {
    let sql = "select message from {asn}.ibmqrep_spill where recvq = $1 and stream = $2 and run = $3 and number > $4
               order by number limit $5";
    let values = [queue.into(), stream.into(), after.run.into(), after.number.into(), limit.into()];
    all(db, sql, &values, |row| Message::open(row.bytes()?)).await
}
