//! Thrift's binary protocol: known bytes, any division into pieces, and input that lies about its size.

use tokio_util::bytes::BytesMut;
use tokio_util::codec::{Decoder, Encoder};
use vatn_base::{ErrorKind, Result};
use vatn_lakes::hive::thrift::{Codec, Fields, Message, MessageKind, Table};

use crate::embedded::Dice;

/// A call of `f` with the sequence number 7.
const HEAD: &[u8] = b"\x80\x01\x00\x01\x00\x00\x00\x01f\x00\x00\x00\x07";

/// Argument 1 is a table with a name, parameters, a set of two doubles and a map whose keys are lists.
const BODY: &[u8] = b"\x0c\x00\x01\
    \x0b\x00\x01\x00\x00\x00\x01t\
    \x0d\x00\x09\x0b\x0b\x00\x00\x00\x01\x00\x00\x00\x01k\x00\x00\x00\x01v\
    \x0e\x00\x1e\x04\x00\x00\x00\x021234567812345678\
    \x0d\x00\x1f\x0f\x02\x00\x00\x00\x01\x06\x00\x00\x00\x01\x00\x05\x01\
    \x00\x00";

fn decode(bytes: &[u8]) -> Result<Option<Message>> {
    Codec::new(1 << 16).decode(&mut BytesMut::from(bytes)).map_err(Codec::error)
}

fn encode(message: Message) -> Vec<u8> {
    let mut buffer = BytesMut::new();
    Codec::new(0).encode(message, &mut buffer).unwrap();
    buffer.to_vec()
}

#[test]
fn a_message_is_the_same_in_any_pieces_and_keeps_unknown_fields() {
    let bytes = [HEAD, BODY].concat();
    let whole = decode(&bytes).unwrap().unwrap();
    assert_eq!((whole.kind, whole.name.as_str(), whole.sequence), (MessageKind::Call, "f", 7));
    assert_eq!(encode(whole.clone()), bytes);

    let table: Table = whole.body.need(1).unwrap();
    assert_eq!((table.name.as_str(), table.parameters["k"].as_str(), &table.owner), ("t", "v", &None));
    assert_eq!(table.other.numbers().collect::<Vec<_>>(), [30, 31]);
    assert_eq!(Fields::new().with(1, &table).need::<Table>(1).unwrap(), table);

    let twice = bytes.repeat(2);
    for size in 1..=twice.len() {
        let (mut codec, mut buffer, mut found) = (Codec::new(1 << 16), BytesMut::new(), Vec::new());
        for piece in twice.chunks(size) {
            buffer.extend_from_slice(piece);
            found.extend(std::iter::from_fn(|| codec.decode(&mut buffer).unwrap()));
        }
        assert_eq!(found, [whole.clone(), whole.clone()], "in pieces of {size}");
    }
}

#[test]
fn lengths_and_depths_are_refused_before_their_bytes_arrive() {
    let deep = b"\x0c\x00\x01".repeat(100);
    let empty_structs = [&b"\x0f\x00\x01\x0c\x00\x00\x10\x00"[..], &[0; 4096][..]].concat();
    let cases: [(&[u8], ErrorKind); 7] = [
        (b"\x0b\x00\x01\x7f\xff\xff\xff", ErrorKind::Limit),
        (b"\x0f\x00\x01\x02\x7f\xff\xff\xff", ErrorKind::Limit),
        (b"\x0d\x00\x01\x02\x02\x7f\xff\xff\xff", ErrorKind::Limit),
        (&deep, ErrorKind::Limit),
        (&empty_structs, ErrorKind::Limit),
        (b"\x0b\x00\x01\xff\xff\xff\xff", ErrorKind::Corrupt),
        (b"\x63\x00\x01", ErrorKind::Corrupt),
    ];
    for (body, kind) in cases {
        assert_eq!(decode(&[HEAD, body].concat()).unwrap_err().kind(), kind, "{:?}", &body[..3]);
    }
    for (first, name) in
        [(0x00_u8, "framed"), (0x01, "SASL"), (0x16, "TLS"), (0x82, "compact"), (b'G', "HTTP")]
    {
        assert!(decode(&[first]).unwrap_err().message().contains(name));
    }
}

#[test]
fn a_damaged_message_is_an_error_or_another_message() {
    let (dice, mut refused) = (Dice::new(1), 0);
    for _ in 0..5000 {
        let mut bytes = [HEAD, BODY].concat();
        for _ in 0..=dice.below(3) {
            let at = dice.below(bytes.len());
            bytes[at] = dice.pick(&[0, 1, 2, 8, 11, 12, 13, 15, 0x7f, 0xff]);
        }
        match decode(&bytes) {
            Ok(Some(message)) => {
                refused += usize::from(message.body.need::<Table>(1).is_err());
                assert_eq!(decode(&encode(message.clone())).unwrap(), Some(message));
            }
            Ok(None) => {}
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 1000, "{refused}");
}
