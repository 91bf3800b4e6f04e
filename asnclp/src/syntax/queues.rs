//! The statements that make and delete queues: `CREATE CONTROL TABLES`, `DROP CONTROL TABLES` and `CREATE REPLQMAP`.

use std::ops::RangeInclusive;

use super::clauses::Rule::{Always, Introduction, PlatformOnly, Read, Refused, Unsupported};
use super::clauses::{Clause, Clauses, Operand, set};
use super::parser::{Parsed, Parser};
use super::{ControlQueues, QueueMapOptions, Side, StatementKind};

const MAX_APPLY_AGENTS: u32 = 128;
const MAX_MEMORY_LIMIT_MB: u32 = 64 * 1024;
const MAX_HEARTBEAT_SECONDS: u32 = 24 * 60 * 60;
/// Well below the 16 MB that RabbitMQ 4 takes by default.
const MESSAGE_KB: RangeInclusive<u32> = 4..=8192;

const SIDES: &[(&str, Side)] = &[("CAPTURE SERVER", Side::Capture), ("APPLY SERVER", Side::Apply)];

const CAPTURE_SERVER: &[Clause<ControlQueues>] = &[
    ("RESTARTQ", Read(|parser, queues| set(&mut queues.restart_queue, parser.queue_name()))),
    ("ADMINQ", Read(|parser, queues| set(&mut queues.admin_queue, parser.queue_name()))),
    ("STARTMODE", Always("WARMSI", &["WARMNS", "COLD"])),
    ("MQDEFAULTS", PlatformOnly(Operand::Nothing)),
    ("CAPTURE PATH", PlatformOnly(Operand::Text)),
    ("MEMORY LIMIT", Unsupported),
    ("COMMIT INTERVAL", Unsupported),
];

const APPLY_SERVER: &[Clause<ControlQueues>] = &[
    ("APPLY PATH", PlatformOnly(Operand::Text)),
    ("PWDFILE", PlatformOnly(Operand::Text)),
    ("DEADLOCK RETRIES", Unsupported),
];

const EITHER_SERVER: &[Clause<ControlQueues>] = &[
    ("USING", Introduction),
    ("AUTOSTOP", Always("N", &["Y"])),
    ("TERM", Always("N", &["Y"])),
    ("LOGREUSE", PlatformOnly(Operand::OneOf(&["Y", "N"]))),
    ("LOGSTDOUT", PlatformOnly(Operand::OneOf(&["Y", "N"]))),
    ("RELEASE", PlatformOnly(Operand::Text)),
    ("IN ZOS", PlatformOnly(Operand::Storage)),
    ("IN UW", PlatformOnly(Operand::Storage)),
    ("IN FEDERATED", PlatformOnly(Operand::Storage)),
    ("ZOS INDEX", PlatformOnly(Operand::Storage)),
    ("MONITOR INTERVAL", Unsupported),
    ("PRUNE INTERVAL", Unsupported),
    ("SLEEP INTERVAL", Unsupported),
    ("MONITOR LIMIT", Unsupported),
    ("TRACE LIMIT", Unsupported),
    ("SIGNAL LIMIT", Unsupported),
];

const QUEUE_MAP: &[Clause<QueueMapOptions>] = &[
    ("DESC", Read(|parser, map| set(&mut map.description, parser.string()))),
    ("USING", Introduction),
    ("ADMINQ", Read(|parser, map| set(&mut map.admin_queue, parser.queue_name()))),
    ("RECVQ", Read(|parser, map| set(&mut map.receive_queue, parser.queue_name()))),
    ("SENDQ", Read(|parser, map| set(&mut map.send_queue, parser.queue_name()))),
    ("NUM APPLY AGENTS", Read(|parser, map| set(&mut map.apply_agents, parser.number(1..=MAX_APPLY_AGENTS)))),
    ("MEMORY LIMIT", Read(|parser, map| set(&mut map.memory_limit_mb, parser.number(1..=MAX_MEMORY_LIMIT_MB)))),
    ("HEARTBEAT INTERVAL", Read(|parser, map| set(&mut map.heartbeat_seconds, heartbeat_seconds(parser)))),
    ("MAX MESSAGE SIZE", Read(|parser, map| set(&mut map.max_message_kb, parser.number(MESSAGE_KB)))),
    ("ERROR ACTION", Always("Q", &["S", "I"])),
    ("MAXAGENTS CORRELID", PlatformOnly(Operand::NumberUpTo(u32::MAX))),
    ("( NODE", Refused("a queue map between nodes, (NODE n, NODE n), is not supported yet")),
];

pub fn create_control_tables(parser: &mut Parser) -> Parsed<StatementKind> {
    parser.expect("FOR")?;
    parser.refuse("CREATE CONTROL TABLES FOR", &["NODE", "MONITOR CONTROL SERVER"])?;
    let side = parser.one_of(SIDES)?;
    let clauses = match side {
        Side::Capture => Clauses::new(&[CAPTURE_SERVER, EITHER_SERVER]),
        Side::Apply => Clauses::new(&[APPLY_SERVER, EITHER_SERVER]),
    };
    Ok(StatementKind::CreateControlTables { side, queues: clauses.read_all(parser)? })
}

pub fn drop_control_tables(parser: &mut Parser) -> Parsed<StatementKind> {
    parser.expect("ON")?;
    parser.refuse("DROP CONTROL TABLES ON", &["NODE", "MONITOR CONTROL SERVER"])?;
    Ok(StatementKind::DropControlTables { side: parser.one_of(SIDES)? })
}

pub fn create_queue_map(parser: &mut Parser) -> Parsed<StatementKind> {
    let name = parser.name("a queue map name")?;
    let options = Box::new(Clauses::new(&[QUEUE_MAP]).read_all(parser)?);
    Ok(StatementKind::CreateQueueMap { name, options })
}

fn heartbeat_seconds(parser: &mut Parser) -> Parsed<u32> {
    // Zero means no heartbeats, and without them an idle source looks like a dead one.
    parser.refuse("HEARTBEAT INTERVAL", &["0"])?;
    parser.number(1..=MAX_HEARTBEAT_SECONDS)
}
