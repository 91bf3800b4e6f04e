//! `CREATE REPLQMAP`.

use qrep_common::definition::{DEFAULT_HEARTBEAT_SECONDS, QueueMap, START_OVER};
use qrep_engines::control::capture::{Parameters, SendQueue};
use qrep_engines::control::progress::{self, Floor};
use qrep_engines::control::receive::ReceiveQueue;

use super::{Checker, check_unchanged, setting};
use crate::failure::{At, Located, refuse};
use crate::names;
use crate::plan::{Action, NewQueueMap, control_tables};
use crate::settings::Ends;
use crate::syntax::{Name, QueueMapOptions, Side, Span};

const DEFAULT_AGENTS: u32 = 4;
const DEFAULT_MEMORY_LIMIT_MB: u32 = 32;
const DEFAULT_MAX_MESSAGE_KB: u32 = 256;

fn define(
    ends: &Ends,
    parameters: &Parameters,
    name: String,
    options: &QueueMapOptions,
    is_portable: bool,
) -> NewQueueMap {
    let [send, receive] = [&options.send_queue, &options.receive_queue].map(|name| Some(name.as_ref()?.text.as_str()));
    let (send_queue, receive_queue) = names::data_queues(&name, send, receive);
    let max_message_kb = options.max_message_kb.unwrap_or(DEFAULT_MAX_MESSAGE_KB);
    let receive = ReceiveQueue {
        name: receive_queue.clone(),
        map: name.clone(),
        origin: parameters.origin,
        capture_server: ends.capture.server.name.clone(),
        capture_schema: ends.capture.schema.clone(),
        agents: options.apply_agents.unwrap_or(DEFAULT_AGENTS),
        memory_limit_mb: options.memory_limit_mb.unwrap_or(DEFAULT_MEMORY_LIMIT_MB),
        max_message_kb,
    };
    let heartbeat_seconds = options.heartbeat_seconds.unwrap_or(DEFAULT_HEARTBEAT_SECONDS);
    let map = QueueMap {
        name,
        send_queue,
        receive_queue,
        heartbeat_seconds,
        max_message_bytes: max_message_kb * 1024,
        is_portable,
    };
    NewQueueMap {
        ends: ends.clone(),
        send: SendQueue { map, apply_server: ends.apply.server.name.clone(), apply_schema: ends.apply.schema.clone() },
        receive,
        admin_queue: parameters.admin_queue.clone(),
        description: options.description.clone(),
        is_begun: false,
    }
}

fn check_same_receiver(stored: &ReceiveQueue, wanted: &ReceiveQueue, span: Span) -> Located<()> {
    let settings = [
        setting("RECVQ", &stored.name, &wanted.name),
        setting("NUM APPLY AGENTS", &stored.agents, &wanted.agents),
        setting("MEMORY LIMIT", &stored.memory_limit_mb, &wanted.memory_limit_mb),
        setting("MAX MESSAGE SIZE", &stored.max_message_kb, &wanted.max_message_kb),
    ];
    check_unchanged(&format!("queue map {}", stored.map), &settings, span)
}

impl Checker<'_> {
    pub async fn create_queue_map(
        &mut self,
        ends: &Ends,
        name: &Name,
        options: &QueueMapOptions,
        span: Span,
    ) -> Located<()> {
        let Ends { capture, apply } = ends;
        if !capture.shares_broker(apply) {
            let (from, to) = (&capture.server.name, &apply.server.name);
            let remedy = format!("Give {from} and {to} the same qmanager in the site file");
            return refuse(span, format!("two brokers are not supported yet. {remedy}"));
        }
        let parameters = self.parameters(ends, span)?;
        if let Some(named) = options.admin_queue.as_ref().filter(|named| named.text != parameters.admin_queue) {
            let actual = &parameters.admin_queue;
            return refuse(named.span, format!("the admin queue of {capture} is \"{actual}\". Name that, or none"));
        }
        let known = self.outlook.at(capture).capture.queue_map(&name.text);
        let name = known.map_or_else(|| names::stored(name), |known| known.map.name.clone());
        let mut new = define(ends, parameters, name, options, self.crosses_families(ends));
        let map = &new.send.map;

        if let Some(known) = known {
            let what = format!("queue map {}", map.name);
            check_same_receiver(self.receiver(ends, known, span)?, &new.receive, span)?;
            let settings = [
                setting("SENDQ", &known.map.send_queue, &map.send_queue),
                setting("HEARTBEAT INTERVAL", &known.map.heartbeat_seconds, &map.heartbeat_seconds),
            ];
            check_unchanged(&what, &settings, span)?;
            return self.skip(format!("{what} already exists"), span);
        }
        new.is_begun = self.is_begun(ends, &new.receive, span).await?;
        for (queue, named) in [(&map.receive_queue, &options.receive_queue), (&map.send_queue, &options.send_queue)] {
            let own = new.is_begun.then_some(map.name.as_str());
            self.check_queue_name(capture, queue, own, named.as_ref().map_or(span, |named| named.span))?;
        }
        self.check_queue_is_empty(capture, &map.receive_queue, "RECVQ", span).await?;
        self.add(Action::CreateQueueMap(Box::new(new)), span);
        Ok(())
    }

    /// Capture's parameters. Fails unless both ends have their control tables.
    pub fn parameters(&self, Ends { capture, apply }: &Ends, span: Span) -> Located<&Parameters> {
        let (missing, role) = match self.outlook.at(capture).capture.complete() {
            Some(parameters) if self.outlook.at(apply).apply.are_complete => return Ok(parameters),
            Some(_) => (control_tables(Side::Apply, apply), "APPLY"),
            None => (control_tables(Side::Capture, capture), "CAPTURE"),
        };
        refuse(span, format!("{missing} are missing. Put CREATE CONTROL TABLES FOR {role} SERVER before this"))
    }

    /// The other end of a queue map that capture has, which must be at the script's target server.
    pub fn receiver(&self, ends: &Ends, sender: &SendQueue, span: Span) -> Located<&ReceiveQueue> {
        let (SendQueue { map: QueueMap { name, .. }, apply_server, apply_schema }, apply) = (sender, &ends.apply);
        if !apply.is(apply_server, apply_schema) {
            let actual = format!("server {apply_server} (schema {apply_schema})");
            let remedy = "Correct SET SERVER TARGET, or use another queue map";
            return refuse(span, format!("queue map {name} leads to {actual}, not to {apply}. {remedy}"));
        }
        let origin = self.parameters(ends, span)?.origin;
        match self.outlook.at(apply).apply.queue_map(name).filter(|receiver| receiver.origin == origin) {
            Some(receiver) => Ok(receiver),
            None => refuse(span, format!("{apply} has lost queue map {name} with its control tables. {START_OVER}")),
        }
    }

    /// Whether an interrupted script has left, at the apply server, a queue map that capture lacks.
    async fn is_begun(&self, ends: &Ends, wanted: &ReceiveQueue, span: Span) -> Located<bool> {
        let Ends { capture, apply } = ends;
        let Some(stored) = self.outlook.at(apply).apply.queue_map(&wanted.map) else { return Ok(false) };
        let ReceiveQueue { map, capture_server, capture_schema, .. } = stored;
        if !capture.is(capture_server, capture_schema) {
            let other = format!("server {capture_server} (schema {capture_schema})");
            return refuse(span, format!("{apply} already has a queue map {map}, from {other}. Use another name"));
        }
        if stored.origin != wanted.origin
            || progress::floor(self.connections.db(apply), &stored.name).await.at(span)?.0 != Floor::default()
        {
            return refuse(span, format!("{apply} has a queue map {map} that {capture} has lost. {START_OVER}"));
        }
        check_same_receiver(stored, wanted, span).map(|()| true)
    }
}
