//! The four programs against real servers, driven only through their command lines and SQL.

#[macro_use]
mod pairs;

mod backlogs;
mod between_engines;
mod columns;
mod conflicts;
mod constraints;
mod fault_points;
mod fixture;
mod huge_transactions;
mod initial_load;
mod keys;
mod large_values;
mod ledger;
mod lifecycle;
mod mysql;
mod outages;
mod partitions;
mod scripts;
mod seat;
mod status;
mod stops;
mod truncate;
mod types;
