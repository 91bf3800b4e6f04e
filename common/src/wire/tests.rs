use bytes::Bytes;
use fastrand::Rng;

use super::*;
use crate::cascade::{Action, Match, Onward, Reference};
use crate::change::{Change, Op};
use crate::definition::{Load, QueueMap, SourceTable, Subscription};
use crate::portable::{Class, Encoding, Likeness, Portable};
use crate::position::{Commit, MessageId, Position};
use crate::row::{self, Cell, Row};
use crate::shape::{Column, ColumnType, Layout, Link, Shape, TableName};
use crate::{Kind, Result};

const COMMIT: Commit = Commit { position: Position(0x1_0000_0200), time: 1_700_000_000_000_000 };
/// The version and the checksum.
const ENVELOPE: usize = 5;

/// Anything that is sealed, as it is after opening.
#[derive(Debug, PartialEq)]
enum Value {
    Message(Head, Bytes),
    Restart(RestartRecord),
    Done(Done),
}

impl Value {
    fn seal(&self) -> Bytes {
        match self {
            Value::Message(head, payload) => Message::seal(head, payload),
            Value::Restart(record) => record.seal(),
            Value::Done(done) => done.seal(),
        }
    }

    /// Opens the frame as a value of this kind, and reads all that is in it.
    fn open_alike(&self, frame: &[u8]) -> Result<Value> {
        let frame = Bytes::copy_from_slice(frame);
        match self {
            Value::Restart(_) => RestartRecord::open(&frame).map(Value::Restart),
            Value::Done(_) => Done::open(&frame).map(Value::Done),
            Value::Message(..) => {
                let message = Message::open(frame)?;
                message.head.shapes.iter().try_for_each(|shape| shape.decode().map(drop))?;
                let payload = message.payload()?;
                if message.head.content == Content::Transactions {
                    read_transactions(payload.clone())?;
                }
                Ok(Value::Message(message.head, payload))
            }
        }
    }

    #[track_caller]
    fn assert_rejects(&self, frame: &[u8]) -> String {
        let error = self.open_alike(frame).expect_err(&hex(frame));
        assert_eq!(error.kind, Kind::Damaged, "{error}");
        error.message
    }
}

fn read_transactions(payload: Bytes) -> Result<()> {
    Transactions(payload).try_for_each(|transaction| {
        let (_, bytes) = transaction?;
        let mut changes = Changes(&bytes);
        changes.by_ref().for_each(|change| change.before.chain(change.after).for_each(drop));
        changes.expect_end()
    })
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Damage that the checksum does not catch.
fn with_checksum(mut frame: Vec<u8>) -> Vec<u8> {
    let checksum = crc32fast::hash(&frame[ENVELOPE..]);
    frame[1..ENVELOPE].copy_from_slice(&checksum.to_be_bytes());
    frame
}

fn table() -> TableName {
    TableName { schema: "s".into(), name: "t".into() }
}

const LIKENESS: Likeness = Likeness { ignores_case: true, ignores_accents: false, ignores_padding: true };

fn column() -> Column {
    let portable = Portable { class: Class::Integer(32), encoding: Encoding::Charset("c".into()), likeness: LIKENESS };
    let kind = ColumnType { name: "integer".into(), modifier: -1, structure: "int4".into(), as_text: false, portable };
    Column { name: "id".into(), kind }
}

fn reference() -> Reference<u64> {
    let (parent_columns, child_columns) = (vec!["p".into()], vec!["c".into()]);
    let (on_delete, on_update) = (Action::Cascade, Action::SetNull);
    Reference {
        name: "k".into(),
        parent: 7,
        child: 8,
        parent_columns,
        child_columns,
        on_delete,
        on_update,
        likeness: vec![LIKENESS],
    }
}

fn shape() -> Shape {
    let links = vec![Link { id: 9, is_parent: true, columns: vec![0] }];
    let layout = Layout { family: "f".into(), columns: vec![column()], key: vec![0], links };
    let onward = Some(Onward { references: vec![reference().between(table(), table())], loading: vec![table()] });
    Shape { subscription: "sub".into(), target: table(), partition: None, layout, loading: true, onward }
}

fn changes() -> [Change<'static>; 5] {
    let (none, row) = (Row::default(), Row(row::encode([Cell::Value(b"v"), Cell::Null, Cell::Absent]).leak()));
    [
        (Op::Insert, none, row),
        (Op::Update, row, row),
        (Op::Delete, row, none),
        (Op::Truncate, none, none),
        (Op::Cascade, none, none),
    ]
    .map(|(op, before, after)| Change { op, shape: 3, scope: 4, before, after })
}

fn payload(transactions: usize) -> Bytes {
    let (mut packed, mut payload) = (Vec::new(), Vec::new());
    changes().iter().for_each(|change| put_change(&mut packed, change));
    (0..transactions).for_each(|_| put_transaction(&mut payload, COMMIT, &packed));
    payload.into()
}

fn head(content: Content) -> Head {
    let (id, follows) = (MessageId { run: 2, number: 300 }, MessageId { run: 2, number: 299 });
    Head { origin: 77, id, follows, through: COMMIT, shapes: Vec::new(), notes: Vec::new(), content }
}

fn transactions(count: usize) -> Value {
    let notes =
        [Note::Loading { subscription: "a".into() }, Note::Active { subscription: "b".into() }, Note::Marker(5)];
    let head = Head { shapes: vec![EncodedShape::new(&shape())], notes: notes.into(), ..head(Content::Transactions) };
    Value::Message(head, payload(count))
}

fn restart_record(keys_to_read_again: usize) -> Value {
    let map = QueueMap {
        name: "map".into(),
        send_queue: "out".into(),
        receive_queue: "in".into(),
        heartbeat_seconds: 5,
        max_message_bytes: 1024,
        is_portable: true,
    };
    let cursor = LoadCursor {
        key_columns: vec![column()],
        after: Some("k".into()),
        scanned: true,
        read_again: (0..keys_to_read_again).map(|key| format!("key {key}").into()).collect(),
        only: [Match { columns: vec!["c".into()], values: "v".into() }].into(),
        moved: [].into(),
        orphans: vec![reference()],
        is_whole: false,
    };
    let subscription = |(name, load, cursor): (&str, _, _)| {
        let source = SourceTable { id: 8, name: table(), key: vec!["id".into()] };
        let definition = Subscription { name: name.into(), queue_map: "map".into(), source, target: table(), load };
        (name.into(), SubscriptionRecord { definition, load: cursor })
    };
    let subscriptions = [("a", Load::None, None), ("b", Load::Append, None), ("c", Load::Replace, Some(cursor))];
    Value::Restart(RestartRecord {
        origin: 77,
        run: 2,
        serial: 6,
        position: Position(0x1_0000_0300),
        bookmark: "mark".into(),
        last_commit: COMMIT,
        queues: vec![QueueRecord { map, last_sent: MessageId { run: 2, number: 300 } }],
        subscriptions: subscriptions.map(subscription).into(),
    })
}

fn done(positions: impl IntoIterator<Item = u64>) -> Value {
    Value::Done(Done(positions.into_iter().map(Position).collect()))
}

/// Too small to be compressed, so their bytes do not depend on the version of zstd.
fn golden() -> [(Value, &'static str); 6] {
    let commit = Content::Commit { streams: vec![StreamEnd { id: 1, bytes: 70_000 }], undone: vec![4, 900] };
    [
        (
            transactions(1),
            "0136c82aa30000007b0000007b4d02fb2c0102fb2b01fd0002000001000000fd00803c3048140c0001fd04739bdfeb87ec43\
             4b03737562017301740001660102696407696e74656765720104696e74340001200201630100010100010901010001010101\
             6b0173017401730174010170010163010201010001010173017403000161010162020500000000b1000000b1000000010000\
             020000060a24181e40000000009d49000000000000000300000004000000000000000d0000000176fffffffffffffffe5500\
             00000000000003000000040000000d0000000d0000000176fffffffffffffffe0000000176fffffffffffffffe4400000000\
             00000003000000040000000d000000000000000176fffffffffffffffe540000000000000003000000040000000000000000\
             430000000000000003000000040000000000000000",
        ),
        (
            Value::Message(head(Content::Part(1)), "any bytes".into()),
            "012f37ebb20000001f0000001f4d02fb2c0102fb2b01fd0002000001000000fd00803c3048140c0000000101000000090000\
             0009616e79206279746573",
        ),
        (
            Value::Message(head(commit), Bytes::new()),
            "0136284a570000002a0000002a4d02fb2c0102fb2b01fd0002000001000000fd00803c3048140c000000020101fc70110100\
             0204fb84030000000000000000",
        ),
        (
            Value::Message(head(Content::Abort(1)), Bytes::new()),
            "0158952f9f0000001f0000001f4d02fb2c0102fb2b01fd0002000001000000fd00803c3048140c0000000301000000000000\
             0000",
        ),
        (
            restart_record(1),
            "012e5c4d16000000bd000000bd4d0206fd0003000001000000046d61726bfd0002000001000000fd00803c3048140c000103\
             6d6170036f757402696e05fb00040102fb2c010301610161036d617008017301740102696401730174000001620162036d61\
             7008017301740102696401730174010001630163036d61700801730174010269640173017402010102696407696e74656765\
             720104696e743400012002016301000101016b0101056b657920300101016301760001016b07080101700101630102010100\
             0100",
        ),
        (done([0x1_0000_0200, 0x1_0000_0230, 0x1_0000_1000]), "01d201c7580000000e0000000e03fd000200000100000030fbd00d"),
    ]
}

fn compressed() -> [Value; 3] {
    [transactions(50), restart_record(200), done((0..2000).map(|at| at * 48))]
}

fn samples() -> impl Iterator<Item = (Value, Bytes)> {
    golden().map(|(value, _)| value).into_iter().chain(compressed()).map(|value| {
        let frame = value.seal();
        (value, frame)
    })
}

#[test]
fn the_formats_have_not_changed() {
    for (value, bytes) in golden() {
        assert_eq!(hex(&value.seal()), bytes, "{value:?}");
    }
}

#[test]
fn what_is_sealed_opens_the_same() {
    for (value, frame) in samples() {
        assert_eq!(value.open_alike(&frame).unwrap(), value);
    }
    assert_eq!(EncodedShape::new(&shape()).decode().unwrap(), shape());
    let read: Vec<_> = Transactions(payload(2)).map(Result::unwrap).collect();
    assert_eq!(read.len(), 2);
    for (commit, bytes) in read {
        assert_eq!((commit, Changes(&bytes).collect()), (COMMIT, changes().to_vec()));
    }
}

#[test]
fn large_sections_are_compressed() {
    for value in compressed() {
        let plain = match &value {
            Value::Message(_, payload) => payload.len(),
            Value::Restart(record) => frame::encode(record).len(),
            Value::Done(done) => done.0.len(),
        };
        assert!(value.seal().len() < plain / 2, "{} bytes from {plain}", value.seal().len());
    }
}

#[test]
fn a_frame_that_is_cut_short_is_rejected() {
    for (value, frame) in samples() {
        for length in 0..frame.len() {
            value.assert_rejects(&frame[..length]);
            if length >= ENVELOPE {
                value.assert_rejects(&with_checksum(frame[..length].to_vec()));
            }
        }
    }
}

#[test]
fn a_flipped_bit_is_rejected() {
    for (value, frame) in samples() {
        for bit in 0..8 * frame.len() {
            let mut flipped = frame.to_vec();
            flipped[bit / 8] ^= 1 << (bit % 8);
            value.assert_rejects(&flipped);
        }
    }
}

#[test]
fn another_version_is_named() {
    for (value, frame) in samples() {
        let why = value.assert_rejects(&[&[VERSION + 1], &frame[1..]].concat());
        assert!(why.contains(&format!("format version {}", VERSION + 1)), "{why}");
    }
}

#[test]
fn random_bytes_are_rejected() {
    let mut rng = Rng::with_seed(1);
    for (value, _) in samples() {
        for _ in 0..300 {
            let mut noise = vec![VERSION; rng.usize(ENVELOPE..200)];
            rng.fill(&mut noise[1..]);
            value.assert_rejects(&noise);
            value.assert_rejects(&with_checksum(noise));
        }
    }
}

/// Some of these are another valid value, so all that can be asked is an error of the right kind, and no panic.
#[test]
fn damage_behind_a_good_checksum_never_panics() {
    let mut rng = Rng::with_seed(2);
    for (value, frame) in samples() {
        let scrambled = std::iter::repeat_with(|| {
            let mut bytes = frame.to_vec();
            (0..rng.usize(1..4)).for_each(|_| bytes[rng.usize(ENVELOPE..frame.len())] = rng.u8(..));
            with_checksum(bytes)
        });
        let errors: Vec<_> = scrambled.take(1000).filter_map(|bytes| value.open_alike(&bytes).err()).collect();
        assert!(!errors.is_empty() && errors.iter().all(|error| error.kind == Kind::Damaged), "{errors:?}");
    }
}

#[test]
fn a_payload_that_ends_inside_a_transaction_is_rejected() {
    let whole = payload(1);
    for length in 1..whole.len() {
        assert_eq!(read_transactions(whole.slice(..length)).unwrap_err().kind, Kind::Damaged, "{length} bytes");
    }
}

#[test]
fn a_shape_whose_key_is_not_among_its_columns_is_rejected() {
    let mut shape = shape();
    shape.layout.key = vec![1];
    assert_eq!(EncodedShape::new(&shape).decode().unwrap_err().kind, Kind::Damaged);
}
