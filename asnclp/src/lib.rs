//! `asnclp`: runs the scripts that define replication.
//!
//! A script is parsed (`syntax`), its `SET` statements are followed (`settings`), and the rest is checked whole
//! against the servers (`check`). Only then are the steps of the resulting `plan` carried out (`execute`).
//!
//! Invariant: the last write of each step is the one that marks it as done, and all before it can be repeated. So
//! running a script again completes whatever was interrupted.

mod check;
mod cli;
mod connections;
mod execute;
mod failure;
mod names;
mod plan;
mod settings;
pub mod syntax;

pub use cli::main;
