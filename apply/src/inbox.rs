//! Puts received messages back into the order of their chain.
//!
//! Invariant: a message is taken only if it is later than the last one taken, and follows that one or an earlier one.
//! Within a run that is the next number. The first message of a later run follows the last one that capture's restart
//! record covers, so taking it leaves no hole; what is left of the older run is then sent again.
//!
//! Rejected: trusting the queue's order. RabbitMQ reorders redeliveries once two consumers have died.

use std::collections::{BTreeMap, BTreeSet};

use qrep_common::broker::Receipt;
use qrep_common::position::MessageId;
use qrep_common::wire::Message;

pub struct Inbox {
    last: MessageId,
    waiting: BTreeMap<MessageId, Message>,
    /// In the order of delivery.
    unacknowledged: Vec<(Receipt, MessageId)>,
    last_parked: MessageId,
    /// The spill table has been searched in vain since `last` or the table last changed.
    searched: bool,
}

/// Receipts to give back to the broker.
#[derive(Debug, Default, PartialEq)]
pub struct Acknowledgements {
    pub receipts: Vec<Receipt>,
    /// No earlier delivery is still held, so the last receipt can stand for them all.
    pub is_prefix: bool,
}

impl Inbox {
    pub fn new(last: MessageId, last_parked: MessageId) -> Self {
        Self { last, waiting: BTreeMap::new(), unacknowledged: Vec::new(), last_parked, searched: false }
    }

    pub fn last(&self) -> MessageId {
        self.last
    }

    pub fn receive(&mut self, receipt: Receipt, message: Message) {
        self.unacknowledged.push((receipt, message.head.id));
        self.insert(message);
    }

    fn insert(&mut self, message: Message) {
        if message.head.id > self.last {
            self.waiting.insert(message.head.id, message);
        }
    }

    /// The broker will deliver again whatever was not acknowledged.
    pub fn forget_receipts(&mut self) {
        self.unacknowledged.clear();
    }

    pub fn unacknowledged(&self) -> usize {
        self.unacknowledged.len()
    }

    /// Whether a duplicate of a message up to `floor` waits to be acknowledged.
    pub fn holds_up_to(&self, floor: MessageId) -> bool {
        self.unacknowledged.iter().any(|(_, id)| *id <= floor)
    }

    pub fn peek(&self) -> Option<&Message> {
        self.waiting.values().find(|message| message.head.follows <= self.last)
    }

    pub fn take(&mut self) -> Option<Message> {
        (self.last, self.searched) = (self.peek()?.head.id, false);
        while let Some((id, message)) = self.waiting.pop_first() {
            if id == self.last {
                return Some(message);
            }
        }
        None
    }

    pub fn has_parked_after(&self, id: MessageId) -> bool {
        self.last_parked > id
    }

    pub fn should_search_parked(&self) -> bool {
        self.last_parked > self.last && !self.searched
    }

    pub fn found_parked(&mut self, message: Option<Message>) {
        self.searched = true;
        message.into_iter().for_each(|message| self.insert(message));
    }

    /// Later messages have come, and the next one has not.
    pub fn has_hole(&self) -> bool {
        self.peek().is_none() && (!self.waiting.is_empty() || self.last_parked > self.last)
    }

    pub fn has_early(&self) -> bool {
        !self.waiting.is_empty() && self.peek().is_none()
    }

    /// Early messages must be parked, or they would fill the prefetch window and keep out the one that is missing.
    pub fn take_early(&mut self) -> Vec<Message> {
        if self.has_early() { std::mem::take(&mut self.waiting).into_values().collect() } else { Vec::new() }
    }

    /// Everything up to `floor`, and the messages `parked`, are now safe in the target.
    pub fn release(&mut self, floor: MessageId, parked: &BTreeSet<MessageId>) -> Acknowledgements {
        if let Some(&last) = parked.last() {
            (self.last_parked, self.searched) = (self.last_parked.max(last), false);
        }
        let safe = self.unacknowledged.extract_if(.., |(_, id)| *id <= floor || parked.contains(id));
        let receipts: Vec<Receipt> = safe.map(|(receipt, _)| receipt).collect();
        let is_prefix =
            self.unacknowledged.first().is_none_or(|(held, _)| receipts.iter().all(|receipt| receipt < held));
        Acknowledgements { receipts, is_prefix }
    }
}
