//! `qcapture`: reads a source's log and publishes it to the send queues.
//!
//! `Router` makes every decision and does no I/O; `run` connects it to the log, the loader and the broker.

mod chunk;
mod housekeeping;
mod load;
mod loader;
mod moves;
mod open_transaction;
mod orphans;
mod packer;
mod publisher;
mod restart_queue;
mod router;
mod routes;
mod run;

use std::process::ExitCode;

use clap::Parser;
use qrep_common::program::{self, ServiceArgs};

pub use load::{ChunkEvent, ChunkRequest};
pub use loader::read_chunk;
pub use router::{Demand, Limits, Outgoing, Router};

/// Reads a server's log and publishes the subscribed changes to its send queues
#[derive(Parser)]
#[command(name = "qcapture", version)]
struct Arguments {
    #[command(flatten)]
    service: ServiceArgs,
}

pub fn main() -> ExitCode {
    program::main(tokio::runtime::Builder::new_current_thread(), Arguments::parse().service.serve(run::serve))
}
