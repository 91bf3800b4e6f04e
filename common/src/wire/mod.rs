//! Every byte that outlives a process: messages, restart records and done records.
//!
//! Invariant: what one version of a format wrote opens whole in every later program. The golden bytes in
//! `tests.rs` fail when a format changes; such a change needs a new `VERSION` and a reader for the old one.

mod frame;
mod message;
mod payload;
mod records;
#[cfg(test)]
mod tests;

pub use frame::VERSION;
pub use message::{Content, EncodedShape, Head, Message, Note, StreamEnd, StreamId};
pub use payload::{Changes, Transactions, put_change, put_transaction};
pub use records::{Done, LoadCursor, QueueRecord, RestartRecord, SubscriptionRecord};
