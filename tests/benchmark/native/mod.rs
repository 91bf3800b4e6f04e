//! Each server's own replication.

mod mysql;
mod postgres;

pub use mysql::Replica;
pub use postgres::Subscription;
