//! The sandbox: private database servers and a broker on loopback, and a driver for the four programs.
//!
//! The demo, the end-to-end tests and the benchmark all run on it. Every call blocks. Everything started here is
//! killed, and its files removed, when its owner is dropped or the owning process ends in any way.

mod connection;
mod database;
mod databases;
pub mod demo;
mod engine;
mod error;
mod folder;
mod loopback;
mod mysql;
mod one_way;
mod poll;
mod postgres;
mod process;
mod programs;
mod rabbitmq;
mod sandbox;
mod server;
mod usage;
mod watchdog;
mod writer;

pub use connection::Connection;
pub use database::Database;
pub use databases::{Databases, Settings};
pub use engine::{Engine, Pair};
pub use error::Error;
pub use one_way::{LoadPhase, OneWay, Role};
pub use poll::poll;
pub use postgres::Postgres;
pub use process::Process;
pub use programs::{Output, Programs};
pub use rabbitmq::{MemoryAlarm, RabbitMq, Vhost};
pub use sandbox::Sandbox;
pub use server::Server;
pub use usage::Usage;
pub use writer::Writer;
