//! The broker's queue. It loses nothing that it has confirmed, and promises nothing else.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use fastrand::Rng;
use qrep_apply::Acknowledgements;
use qrep_common::broker::Receipt;

#[derive(Default)]
pub struct Queue {
    ready: VecDeque<Bytes>,
    delivered: BTreeMap<Receipt, Bytes>,
    last_receipt: Receipt,
}

impl Queue {
    pub fn depth(&self) -> usize {
        self.ready.len() + self.delivered.len()
    }

    pub fn publish(&mut self, frame: Bytes) {
        self.ready.push_back(frame);
    }

    pub fn deliver(&mut self, prefetch: u16) -> Option<(Receipt, Bytes)> {
        let frame = self.ready.pop_front_if(|_| self.delivered.len() < prefetch.into())?;
        self.last_receipt += 1;
        self.delivered.insert(self.last_receipt, frame.clone());
        Some((self.last_receipt, frame))
    }

    pub fn acknowledge(&mut self, Acknowledgements { receipts, is_prefix }: Acknowledgements) {
        for receipt in &receipts {
            assert!(self.delivered.remove(receipt).is_some(), "receipt {receipt} is unknown, or was given back twice");
        }
        if let Some(last) = receipts.last().filter(|_| is_prefix) {
            self.delivered.retain(|receipt, _| receipt > last);
        }
    }

    /// What the consumer held comes again: first or last, in order or not.
    pub fn lose_consumer(&mut self, rng: &mut Rng) {
        let mut returned: Vec<Bytes> = std::mem::take(&mut self.delivered).into_values().collect();
        if rng.bool() {
            rng.shuffle(&mut returned);
        }
        let count = returned.len();
        self.ready.extend(returned);
        self.ready.rotate_right(if rng.bool() { count } else { 0 });
        self.last_receipt = 0;
    }

    pub fn duplicate(&mut self, rng: &mut Rng) {
        let held: Vec<&Bytes> = self.ready.iter().chain(self.delivered.values()).collect();
        self.ready.extend(rng.choice(held).cloned());
    }

    pub fn reorder(&mut self, rng: &mut Rng) {
        if let Some(frame) = self.ready.pop_front() {
            self.ready.insert(rng.usize(..=self.ready.len()), frame);
        }
    }
}
