use std::collections::BTreeSet;

use qrep_common::position::MessageId;
use qrep_common::wire::{Content, Head, Message};

use crate::inbox::{Acknowledgements, Inbox};

fn id(text: &str) -> MessageId {
    let (run, number) = text.split_once('.').unwrap();
    MessageId { run: run.parse().unwrap(), number: number.parse().unwrap() }
}

/// `1.3`, or `2.0<1.3` for the first of a run and the message that it follows.
fn message(text: &str) -> Message {
    let (id, follows) = match text.split_once('<') {
        Some((first, follows)) => (id(first), id(follows)),
        None => (id(text), MessageId { number: id(text).number - 1, ..id(text) }),
    };
    let (origin, through, shapes, notes) = Default::default();
    let head = Head { origin, id, follows, through, shapes, notes, content: Content::Transactions };
    Message::open(Message::seal(&head, &[])).unwrap()
}

/// Its floor is at 1.1, and receipts count from 1.
fn inbox_with(deliveries: &str) -> Inbox {
    let mut inbox = Inbox::new(id("1.1"), MessageId::default());
    (1..).zip(deliveries.split(' ')).for_each(|(receipt, text)| inbox.receive(receipt, message(text)));
    inbox
}

fn ids(messages: impl IntoIterator<Item = Message>) -> String {
    messages.into_iter().map(|message| message.head.id.to_string()).collect::<Vec<_>>().join(" ")
}

fn take_all(inbox: &mut Inbox) -> String {
    ids(std::iter::from_fn(|| inbox.take()))
}

#[test]
fn messages_are_taken_in_the_order_of_their_chain() {
    let cases = [
        // Delivered, taken, left early.
        ("1.2 1.3", "1.2 1.3", ""),
        ("1.4 1.2 1.3", "1.2 1.3 1.4", ""),
        ("1.1 1.2 1.2", "1.2", ""),
        ("1.2 1.5 1.4", "1.2", "1.4 1.5"),
        ("2.1 2.0<1.1", "2.0 2.1", ""),
        ("2.0<1.1 1.2", "1.2 2.0", ""),
        ("1.2 1.4 2.0<1.2", "1.2 2.0", ""),
        ("1.2 2.0<1.3 2.1", "1.2", "2.0 2.1"),
        ("2.1 3.0<1.1", "3.0", ""),
        ("3.0<2.0", "", "3.0"),
    ];
    for (delivered, taken, early) in cases {
        let mut inbox = inbox_with(delivered);
        assert_eq!(take_all(&mut inbox), taken, "{delivered}");
        assert_eq!(inbox.has_hole(), !early.is_empty(), "{delivered}");
        assert_eq!(ids(inbox.take_early()), early, "{delivered}");
    }
}

#[test]
fn only_what_is_below_the_floor_or_parked_is_acknowledged() {
    let cases: [(_, _, _, &[u64], _); 5] = [
        // Delivered, floor, parked, receipts, whether they are a prefix.
        ("1.2 1.3 1.4", "1.3", None, &[1, 2], true),
        ("1.3 1.2", "1.2", None, &[2], false),
        ("1.1 1.1 1.2", "1.1", None, &[1, 2], true),
        ("1.2 1.5", "1.1", Some("1.5"), &[2], false),
        ("1.7 2.0<1.1 2.1", "2.0", None, &[1, 2], true),
    ];
    for (delivered, floor, parked, receipts, is_prefix) in cases {
        let released = inbox_with(delivered).release(id(floor), &parked.into_iter().map(id).collect());
        assert_eq!(released, Acknowledgements { receipts: receipts.to_vec(), is_prefix }, "{delivered}");
    }
}

#[test]
fn a_lost_consumer_voids_receipts_and_keeps_messages() {
    let mut inbox = inbox_with("1.2");
    inbox.forget_receipts();
    assert_eq!(take_all(&mut inbox), "1.2");
    assert_eq!(inbox.release(id("1.2"), &BTreeSet::new()).receipts, [0; 0]);
}

#[test]
fn parked_messages_are_searched_again_only_once_the_chain_has_moved() {
    let mut inbox = Inbox::new(id("1.1"), id("1.3"));
    assert!(inbox.should_search_parked());
    inbox.found_parked(None);
    assert!(inbox.has_hole() && !inbox.should_search_parked());

    inbox.receive(1, message("1.2"));
    assert_eq!(take_all(&mut inbox), "1.2");
    assert!(inbox.should_search_parked());
    inbox.found_parked(Some(message("1.3")));
    assert_eq!(take_all(&mut inbox), "1.3");
    assert!(!inbox.has_hole() && !inbox.should_search_parked());
}
