//! `qrep`: the operator's tool.
//!
//! Each verb works from a `snapshot` of what the programs have recorded, which an `observer` takes. A `view` pairs
//! the two ends of each queue map and narrows them, and `health` says what is wrong with them.

mod cli;
mod health;
mod lag;
mod observer;
mod report;
mod resume;
mod snapshot;
mod status;
mod table;
#[cfg(test)]
mod tests;
mod view;
mod wait;

pub use cli::main;
