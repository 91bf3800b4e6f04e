//! The control tables of a capture server.

use qrep_common::definition::{Load, Origin, QueueMap, Signal, SourceTable, Subscription};
use qrep_common::shape::TableName;
use qrep_common::wire::Note;
use qrep_common::{Kind, Result};

use super::{FORMAT_VERSION, State, SubscriptionState, all, atomically, check_version, run};
use crate::session::{Session, Side, Sql};

#[derive(Debug, Clone, PartialEq)]
pub struct Parameters {
    pub origin: Origin,
    pub restart_queue: String,
    pub admin_queue: String,
    /// The highest run that has begun.
    pub run: u64,
    pub state: State,
    pub cause: String,
}

/// `None` if the control tables do not exist.
pub async fn parameters(db: &dyn Session) -> Result<Option<Parameters>> {
    if !db.has_control_tables(Side::Capture).await? {
        return Ok(None);
    }
    let sql = "select format_version, origin, restartq, adminq, run, state, state_info from {asn}.ibmqrep_capparms";
    let mut found = all(db, sql, &[], |row| {
        check_version(row.int()?)?;
        Ok(Parameters {
            origin: row.int()?,
            restart_queue: row.text()?,
            admin_queue: row.text()?,
            run: row.int()?,
            state: State::read(row)?,
            cause: row.text()?,
        })
    })
    .await?;
    Ok(found.pop())
}

pub async fn insert_parameters(db: &dyn Sql, new: &Parameters) -> Result<()> {
    let sql = "insert into {asn}.ibmqrep_capparms (format_version, origin, restartq, adminq, run, state)
               values ($1, $2, $3, $4, $5, $6)";
    let (restart, admin) = ((&new.restart_queue).into(), (&new.admin_queue).into());
    run(db, sql, &[FORMAT_VERSION.into(), new.origin.into(), restart, admin, new.run.into(), new.state.letter()]).await
}

pub async fn set_run(db: &dyn Sql, number: u64) -> Result<()> {
    run(db, "update {asn}.ibmqrep_capparms set run = $1", &[number.into()]).await
}

pub async fn set_state(db: &dyn Sql, state: State, cause: &str) -> Result<()> {
    let sql = "update {asn}.ibmqrep_capparms set state = $1, state_info = $2, state_time = current_timestamp
               where state <> $1 or state_info <> $2";
    run(db, sql, &[state.letter(), cause.into()]).await
}

/// Must run in a transaction. Only signals that define something stay in the table; the log keeps them all.
async fn insert_signal(db: &dyn Sql, signal: &Signal) -> Result<u64> {
    let input = serde_json::to_string(signal).map_err(|error| Kind::Damaged.because(error))?;
    let sql = "insert into {asn}.ibmqrep_signal (signal_subtype, signal_input_in) values ($1, $2)";
    let id = db.insert_numbered(sql, &[signal.subtype().into(), (&input).into()], "signal_id").await?;
    match signal {
        Signal::StartQueue(_) | Signal::Start(_) => {}
        Signal::ForeignKeys(_) | Signal::Heartbeat | Signal::Marker | Signal::Watermark { .. } => {
            run(db, "delete from {asn}.ibmqrep_signal where signal_id = $1", &[id.into()]).await?;
        }
    }
    Ok(id)
}

/// From the column `signal_input_in` of a row in the log.
pub(crate) fn read_signal(input: &[u8]) -> Option<Box<Signal>> {
    let unknown = |_: &_| tracing::warn!("a row in ibmqrep_signal is not a signal that this program knows");
    serde_json::from_slice(input).inspect_err(unknown).ok()
}

/// Returns the signal's id. Ids grow in the order in which they are drawn.
pub async fn signal(db: &dyn Sql, signal: &Signal) -> Result<u64> {
    atomically(db, insert_signal(db, signal)).await
}

#[derive(Debug, Clone, PartialEq)]
pub struct SendQueue {
    pub map: QueueMap,
    pub apply_server: String,
    pub apply_schema: String,
}

pub async fn send_queues(db: &dyn Sql) -> Result<Vec<SendQueue>> {
    let sql = "select pubqmapname, sendq, recvq, heartbeat_interval, max_message_size, portable_values, apply_server,
               apply_schema from {asn}.ibmqrep_sendqueues order by pubqmapname";
    all(db, sql, &[], |row| {
        let map = QueueMap {
            name: row.text()?,
            send_queue: row.text()?,
            receive_queue: row.text()?,
            heartbeat_seconds: row.int()?,
            max_message_bytes: row.int::<u32>()?.saturating_mul(1024),
            is_portable: row.text()? == "Y",
        };
        Ok(SendQueue { map, apply_server: row.text()?, apply_schema: row.text()? })
    })
    .await
}

/// Stores the queue and signals capture, both or neither.
pub async fn start_send_queue(db: &dyn Sql, queue: &SendQueue, description: Option<&str>) -> Result<()> {
    let sql = "insert into {asn}.ibmqrep_sendqueues (pubqmapname, sendq, recvq, heartbeat_interval, max_message_size,
               portable_values, apply_server, apply_schema, description) values ($1, $2, $3, $4, $5, $6, $7, $8, $9)";
    let map = &queue.map;
    let values = [
        (&map.name).into(),
        (&map.send_queue).into(),
        (&map.receive_queue).into(),
        map.heartbeat_seconds.into(),
        (map.max_message_bytes / 1024).into(),
        if map.is_portable { "Y" } else { "N" }.into(),
        (&queue.apply_server).into(),
        (&queue.apply_schema).into(),
        description.into(),
    ];
    atomically(db, async {
        run(db, sql, &values).await?;
        insert_signal(db, &Signal::StartQueue(map.clone())).await.map(drop)
    })
    .await
}

/// Keys are left empty: capture takes them from the signal.
pub async fn subscriptions(db: &dyn Sql) -> Result<Vec<Subscription>> {
    let sql = "select subname, pubqmapname, source_id, source_owner, source_name, target_owner, target_name,
               has_loadphase, exist_data from {asn}.ibmqrep_subs order by subname";
    all(db, sql, &[], |row| {
        Ok(Subscription {
            name: row.text()?,
            queue_map: row.text()?,
            source: SourceTable {
                id: row.int()?,
                name: TableName { schema: row.text()?, name: row.text()? },
                key: Vec::new(),
            },
            target: TableName { schema: row.text()?, name: row.text()? },
            load: match (row.text()?.as_str(), row.text()?.as_str()) {
                ("N", _) => Load::None,
                (_, "REPLACE") => Load::Replace,
                _ => Load::Append,
            },
        })
    })
    .await
}

/// Stores the subscription and signals capture, both or neither.
pub async fn start_subscription(db: &dyn Sql, new: &Subscription, description: Option<&str>) -> Result<()> {
    let sql = "insert into {asn}.ibmqrep_subs (subname, pubqmapname, source_id, source_owner, source_name,
               target_owner, target_name, has_loadphase, exist_data, description)
               values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)";
    let (phase, existing) = match new.load {
        Load::None => ("N", None),
        Load::Append => ("I", Some("APPEND")),
        Load::Replace => ("I", Some("REPLACE")),
    };
    let values = [
        (&new.name).into(),
        (&new.queue_map).into(),
        new.source.id.into(),
        (&new.source.name.schema).into(),
        (&new.source.name.name).into(),
        (&new.target.schema).into(),
        (&new.target.name).into(),
        phase.into(),
        existing.into(),
        description.into(),
    ];
    atomically(db, async {
        run(db, sql, &values).await?;
        insert_signal(db, &Signal::Start(new.clone())).await.map(drop)
    })
    .await
}

pub async fn note_subscription_state(db: &dyn Sql, note: &Note) -> Result<()> {
    let Some((name, state)) = SubscriptionState::of(note) else { return Ok(()) };
    let sql = "update {asn}.ibmqrep_subs set state = $2, state_time = current_timestamp
               where subname = $1 and state <> $2";
    run(db, sql, &[name.into(), state.letter()]).await
}
