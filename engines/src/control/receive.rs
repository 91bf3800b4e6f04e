//! The definitions and states in the control tables of an apply server.

use qrep_common::Result;
use qrep_common::definition::{Origin, Subscription};
use qrep_common::position::Position;
use qrep_common::shape::TableName;

use super::{FORMAT_VERSION, State, SubscriptionState, all, check_version, run};
use crate::session::{Session, Side, Sql, Value};
use crate::target::{Exception, Reason};

#[derive(Debug, Clone, PartialEq)]
pub struct ReceiveQueue {
    pub name: String,
    pub map: String,
    pub origin: Origin,
    pub capture_server: String,
    pub capture_schema: String,
    pub agents: u32,
    pub memory_limit_mb: u32,
    pub max_message_kb: u32,
}

#[derive(Debug, Clone, PartialEq)]
pub struct QueueState {
    pub state: State,
    pub cause: String,
    /// The last stop is not cleared until the floor has reached this.
    pub stopped_at: Position,
}

pub async fn insert_parameters(db: &dyn Sql) -> Result<()> {
    let sql = "insert into {asn}.ibmqrep_applyparms (format_version)
               select $1 where not exists (select 1 from {asn}.ibmqrep_applyparms)";
    run(db, sql, &[FORMAT_VERSION.into()]).await
}

/// `None` if the control tables do not exist.
pub async fn queues(db: &dyn Session) -> Result<Option<Vec<ReceiveQueue>>> {
    if !db.has_control_tables(Side::Apply).await? {
        return Ok(None);
    }
    let sql = "select format_version from {asn}.ibmqrep_applyparms";
    if all(db, sql, &[], |row| check_version(row.int()?)).await?.is_empty() {
        return Ok(None);
    }
    let sql = "select recvq, repqmapname, origin, capture_server, capture_schema, num_apply_agents, memory_limit,
               max_message_size from {asn}.ibmqrep_recvqueues order by repqmapname";
    let found = all(db, sql, &[], |row| {
        Ok(ReceiveQueue {
            name: row.text()?,
            map: row.text()?,
            origin: row.int()?,
            capture_server: row.text()?,
            capture_schema: row.text()?,
            agents: row.int()?,
            memory_limit_mb: row.int()?,
            max_message_kb: row.int()?,
        })
    });
    found.await.map(Some)
}

pub async fn insert_queue(db: &dyn Sql, queue: &ReceiveQueue, send_queue: &str, admin_queue: &str) -> Result<()> {
    let sql = "insert into {asn}.ibmqrep_recvqueues (recvq, repqmapname, origin, capture_server, capture_schema,
               num_apply_agents, memory_limit, max_message_size, sendq, adminq)
               values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)";
    let values = [
        (&queue.name).into(),
        (&queue.map).into(),
        queue.origin.into(),
        (&queue.capture_server).into(),
        (&queue.capture_schema).into(),
        queue.agents.into(),
        queue.memory_limit_mb.into(),
        queue.max_message_kb.into(),
        send_queue.into(),
        admin_queue.into(),
    ];
    run(db, sql, &values).await
}

pub async fn state(db: &dyn Sql, queue: &str) -> Result<Option<QueueState>> {
    let sql = "select state, state_info, stopped_at from {asn}.ibmqrep_recvqueues where recvq = $1";
    let mut found = all(db, sql, &[queue.into()], |row| {
        Ok(QueueState { state: State::read(row)?, cause: row.text()?, stopped_at: Position(row.int()?) })
    })
    .await?;
    Ok(found.pop())
}

pub async fn set_state(db: &dyn Sql, queue: &str, new: &QueueState) -> Result<()> {
    let sql = "update {asn}.ibmqrep_recvqueues
               set state = $2, state_info = $3, stopped_at = $4, state_time = current_timestamp where recvq = $1";
    run(db, sql, &[queue.into(), new.state.letter(), (&new.cause).into(), new.stopped_at.0.into()]).await
}

/// Asks apply to try a stopped queue again.
pub async fn request_resume(db: &dyn Sql, queue: &str) -> Result<()> {
    let sql = "update {asn}.ibmqrep_recvqueues set state = $2, state_time = current_timestamp
               where recvq = $1 and state = $3";
    run(db, sql, &[queue.into(), State::Resuming.letter(), State::Stopped.letter()]).await
}

#[derive(Debug, Clone, PartialEq)]
pub struct Target {
    pub subscription: String,
    pub queue: String,
    pub source: TableName,
    pub target: TableName,
    pub state: SubscriptionState,
}

pub async fn targets(db: &dyn Sql) -> Result<Vec<Target>> {
    let sql = "select subname, recvq, source_owner, source_name, target_owner, target_name, state
               from {asn}.ibmqrep_targets order by subname";
    all(db, sql, &[], |row| {
        Ok(Target {
            subscription: row.text()?,
            queue: row.text()?,
            source: TableName { schema: row.text()?, name: row.text()? },
            target: TableName { schema: row.text()?, name: row.text()? },
            state: SubscriptionState::read(row)?,
        })
    })
    .await
}

/// Replaces what an interrupted script may have left under the same name.
pub async fn put_target(db: &dyn Sql, queue: &str, new: &Subscription) -> Result<()> {
    let values = [
        (&new.name).into(),
        queue.into(),
        (&new.source.name.schema).into(),
        (&new.source.name.name).into(),
        (&new.target.schema).into(),
        (&new.target.name).into(),
    ];
    run(db, "delete from {asn}.ibmqrep_targets where subname = $1 and recvq = $2", &values[..2]).await?;
    let sql = "insert into {asn}.ibmqrep_targets (subname, recvq, source_owner, source_name, target_owner, target_name)
               values ($1, $2, $3, $4, $5, $6)";
    run(db, sql, &values).await
}

pub(super) async fn set_target_state(db: &dyn Sql, queue: &str, name: &str, state: SubscriptionState) -> Result<()> {
    let sql = "update {asn}.ibmqrep_targets set state = $3, state_time = current_timestamp
               where recvq = $1 and subname = $2";
    run(db, sql, &[queue.into(), name.into(), state.letter()]).await
}

pub(crate) async fn insert_exception(db: &dyn Sql, queue: &str, new: &Exception) -> Result<()> {
    let sql = "insert into {asn}.ibmqrep_exceptions (recvq, subname, src_commit_lsn, src_trans_time, reason,
               operation, is_applied, source_row, target_row, sqlerrmc) values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)";
    let (reason, applied) = match new.reason {
        Reason::Duplicate => ("DUPLICATE", "Y"),
        Reason::NotFound => ("NOTFOUND", "Y"),
        Reason::Error => ("SQLERROR", "N"),
    };
    let values = [
        queue.into(),
        (&new.subscription).into(),
        (&new.commit.position.to_string()).into(),
        Value::Time(new.commit.time),
        reason.into(),
        new.op.name().into(),
        applied.into(),
        new.source_row.as_ref().into(),
        new.target_row.as_ref().into(),
        new.error.as_ref().into(),
    ];
    run(db, sql, &values).await
}
