//! One run of capture: the real router and loader, driven as `capture/src/run.rs` and `publisher.rs` drive them.

use std::collections::VecDeque;

use bytes::Bytes;
use fastrand::Rng;
use qrep_capture::{ChunkEvent, ChunkRequest, Demand, Router, read_chunk};
use qrep_common::definition::Signal;
use qrep_common::wire::{Message, RestartRecord};
use tokio::sync::mpsc;

use crate::log_reader::LogReader;
use crate::queue::Queue;
use crate::settings::Settings;
use crate::source::Source;
use crate::table_reader::Reader;
use crate::tasks::{Shared, Task, pause};
use crate::trace::{self, Path};

#[derive(Debug, Clone, Copy)]
pub enum Step {
    ReadLog,
    Flush,
    Record,
    Confirm,
    BeginChunk,
    ReadTable,
    TakeChunkEvent,
    WriteWatermark,
}

enum Unconfirmed {
    Message(Bytes),
    Record(Bytes),
}

type Reading = (ChunkRequest, mpsc::Sender<ChunkEvent>);

pub struct Capture {
    source: Shared<Source>,
    router: Router,
    log: LogReader,
    /// The newest in the restart queue, which outlives the run.
    stored: RestartRecord,
    unconfirmed: VecDeque<Unconfirmed>,
    /// The router gets nothing until its record is stored.
    demand: Option<Demand>,
    loader: Task<()>,
    requests: mpsc::UnboundedSender<Reading>,
    reading: Option<(u64, mpsc::Receiver<ChunkEvent>)>,
    watermarks: VecDeque<Signal>,
}

async fn read_chunks(mut reader: Reader, mut requests: mpsc::UnboundedReceiver<Reading>) {
    while let Some((request, ref events)) = requests.recv().await {
        let deliver = |event| async move { events.send(event).await.is_ok() };
        read_chunk(&mut reader, request, deliver, pause).await.expect("the simulated reader never fails");
    }
}

impl Capture {
    pub fn start(settings: &Settings, source: Shared<Source>, mut stored: RestartRecord) -> Self {
        stored.run += 1;
        trace::event("capture starts", (stored.run, stored.position));
        source.get().being_read = None;
        let (requests, to_read) = mpsc::unbounded_channel();
        Self {
            router: Router::new(stored.clone(), settings.capture),
            log: LogReader::new(settings, stored.position),
            stored,
            unconfirmed: VecDeque::new(),
            demand: None,
            loader: Task::new(read_chunks(Reader::new(source.clone()), to_read)),
            requests,
            reading: None,
            watermarks: VecDeque::new(),
            source,
        }
    }

    /// Any of the unconfirmed messages may have reached the queue, and a watermark may still be on its way.
    pub fn restart(&mut self, settings: &Settings, queue: &mut Queue, rng: &mut Rng) {
        let arriving = rng.u32(..=4);
        for unconfirmed in self.unconfirmed.drain(..) {
            if let Unconfirmed::Message(frame) = unconfirmed
                && rng.u32(..4) < arriving
            {
                queue.publish(frame);
            }
        }
        let late = self.watermarks.pop_front();
        *self = Self::start(settings, self.source.clone(), self.stored.clone());
        self.watermarks.extend(late);
    }

    pub fn wants_new_run(&self) -> bool {
        self.demand == Some(Demand::NewRun) && self.unconfirmed.is_empty()
    }

    /// It would send nothing again, even after a crash.
    pub fn is_settled(&self) -> bool {
        self.unconfirmed.is_empty() && self.stored.position == self.source.get().end_of_log()
    }

    pub fn step(&mut self, step: Step, queue: &mut Queue) {
        match step {
            Step::Confirm => self.confirm(queue),
            Step::ReadTable => assert!(self.loader.step().is_pending(), "the loader has ended"),
            Step::WriteWatermark => _ = self.watermarks.pop_front().map(|signal| self.source.get().signal([signal])),
            _ if self.demand.is_some() => {}
            Step::ReadLog => self.read_log(),
            Step::Flush => self.router.flush(),
            Step::Record => {
                let is_storing = self.unconfirmed.iter().any(|found| matches!(found, Unconfirmed::Record(_)));
                if self.router.position() != self.stored.position && !is_storing {
                    self.store_record();
                }
            }
            Step::BeginChunk => {
                if let Some(request) = self.router.begin_chunk() {
                    let (sender, receiver) = mpsc::channel(2);
                    self.reading = Some((request.id, receiver));
                    self.requests.send((request, sender)).expect("the loader is running");
                }
            }
            Step::TakeChunkEvent => {
                if let Some((chunk, events)) = &mut self.reading
                    && let Ok(event) = events.try_recv()
                {
                    self.watermarks.extend(self.router.chunk_read(*chunk, event));
                }
            }
        }
        self.publish();
        self.reading.take_if(|(chunk, _)| self.router.chunk() != Some(*chunk));
    }

    fn read_log(&mut self) {
        let Some(event) = self.log.next(&self.source.get()) else { return };
        self.router.handle(event);
        self.demand = self.router.take_demand();
        if self.demand.is_some() {
            trace::reach_if(self.demand == Some(Demand::NewRun), Path::NewRunDemanded);
            self.store_record();
        }
    }

    fn publish(&mut self) {
        for outgoing in self.router.take_outgoing() {
            let head = Message::open(outgoing.frame.clone()).expect("capture's message opens").head;
            let checksum = &outgoing.frame[1..5];
            trace::event("capture sends", (head.id, head.follows, head.through.position, checksum));
            trace::remark("  holding", (head.content, head.notes));
            self.unconfirmed.push_back(Unconfirmed::Message(outgoing.frame));
        }
    }

    fn store_record(&mut self) {
        let record = self.router.record();
        self.publish();
        self.unconfirmed.push_back(Unconfirmed::Record(record.seal()));
    }

    fn confirm(&mut self, queue: &mut Queue) {
        match self.unconfirmed.pop_front() {
            Some(Unconfirmed::Message(frame)) => queue.publish(frame),
            Some(Unconfirmed::Record(bytes)) => {
                self.stored = RestartRecord::open(&bytes).expect("capture's record opens");
                trace::event("capture records", self.stored.position);
            }
            None => {}
        }
        self.demand.take_if(|demand| *demand == Demand::Record && self.unconfirmed.is_empty());
    }
}
