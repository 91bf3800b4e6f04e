//! `qapply`: applies receive queues to their target.
//!
//! `Receiver` makes every decision and does no I/O; `apply_job` writes one of its jobs through any `Writer`.
//! `pipeline` connects the two to the broker and the database.

mod agent;
mod cascade;
mod consumer;
mod fold;
mod footprint;
mod inbox;
mod ledger;
mod pipeline;
mod receiver;
mod rehearsal;
mod resolve;
mod scheduler;
mod service;
mod spill_reader;
#[cfg(test)]
mod tests;
mod transaction;

use std::process::ExitCode;

use clap::Parser;
use qrep_common::program::{self, ServiceArgs};

pub use agent::{Failure, apply_job};
pub use inbox::Acknowledgements;
pub use receiver::{Job, Limits, Need, Receiver};
pub use rehearsal::{Director, perform};

/// Applies a server's receive queues to its tables
#[derive(Parser)]
#[command(name = "qapply", version)]
struct Arguments {
    #[command(flatten)]
    service: ServiceArgs,
}

pub fn main() -> ExitCode {
    program::main(tokio::runtime::Builder::new_multi_thread(), Arguments::parse().service.serve(service::serve))
}
