//! The vocabulary that all four programs share.

pub mod broker;
pub mod cascade;
pub mod change;
pub mod definition;
pub mod error;
pub mod fault;
pub mod portable;
pub mod position;
pub mod program;
pub mod row;
pub mod shape;
pub mod site;
pub mod wire;

pub use error::{Error, Kind, Outcome, Result};
