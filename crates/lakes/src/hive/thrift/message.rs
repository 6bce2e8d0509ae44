//! Calls and their answers, on a socket.

use bytes::{Buf, BytesMut};
use tokio_util::codec::{Decoder, Encoder};
use vatn_base::Error;

use super::measure::{Measure, STRUCT, length_at, malformed};
use super::{Fields, Wire};

/// The first bytes of a message of the binary protocol.
const VERSION: [u8; 2] = [0x80, 0x01];
const LONGEST_NAME: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MessageKind {
    Call = 1,
    /// Field 0 is the result, if the call has one. Any other is an exception, numbered as the call declares it.
    Reply = 2,
    /// The body is an [`ApplicationException`].
    Exception = 3,
    /// A call that gets no answer.
    OneWay = 4,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Message {
    pub kind: MessageKind,
    pub name: String,
    /// An answer repeats its call's.
    pub sequence: i32,
    pub body: Fields,
}

/// A failure that the call does not declare.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ApplicationException {
    pub code: i32,
    pub message: String,
}

impl ApplicationException {
    pub const UNKNOWN_METHOD: i32 = 1;
    pub const INTERNAL_ERROR: i32 = 6;
    pub const PROTOCOL_ERROR: i32 = 7;

    pub fn of(body: &Fields) -> vatn_base::Result<Self> {
        Ok(Self { message: body.get(1)?.unwrap_or_default(), code: body.get(2)?.unwrap_or_default() })
    }
}

impl Message {
    /// The answer to this call.
    #[must_use]
    pub fn reply(&self, body: Fields) -> Self {
        Self { kind: MessageKind::Reply, name: self.name.clone(), sequence: self.sequence, body }
    }

    /// An [`ApplicationException`] in answer to this call.
    #[must_use]
    pub fn refusal(&self, code: i32, message: &str) -> Self {
        Self {
            kind: MessageKind::Exception,
            ..self.reply(Fields::new().with_text(1, message).with(2, &code))
        }
    }
}

/// For `tokio_util::codec::Framed`. After an error the stream cannot be read further. An error of kind
/// `InvalidData` holds a [`vatn_base::Error`], and [`Codec::error`] takes it out.
#[derive(Debug)]
pub struct Codec {
    most_bytes: usize,
    body: Option<Measure>,
}

/// Tells by its first byte what the other side speaks.
fn other_protocol(first: u8) -> Error {
    let what = match first {
        0x00 => "Thrift's framed transport",
        // The statuses of a negotiation. A server answers a plain call with the one for an error.
        0x01..=0x05 => "SASL (Kerberos)",
        0x15 | 0x16 => "TLS",
        0x82 => "Thrift's compact protocol",
        b'G' | b'H' | b'P' => "HTTP",
        _ => return malformed("it does not start as Thrift's binary protocol does"),
    };
    Error::unsupported(format!("the other side uses {what}, which is not supported"))
        .with_hint("vatn speaks Thrift's binary protocol on a plain socket, as a metastore does by default")
}

impl Codec {
    /// It refuses a longer message as soon as a length in it shows that.
    pub fn new(most_bytes: usize) -> Self {
        Self { most_bytes, body: None }
    }

    /// Our error, for one that reading or writing gave.
    pub fn error(error: std::io::Error) -> Error {
        error.downcast::<Error>().unwrap_or_else(|error| Error::unavailable(error.to_string()))
    }

    fn next_message(&mut self, buffer: &mut BytesMut) -> vatn_base::Result<Option<Message>> {
        if buffer.iter().zip(VERSION).any(|(found, wanted)| *found != wanted) {
            return Err(other_protocol(buffer[0]));
        }
        let Some(name_length) = length_at(&buffer[..], 4)? else { return Ok(None) };
        if name_length > LONGEST_NAME {
            return Err(malformed(format!("the name of its call is {name_length} bytes long")));
        }
        let kind = match buffer[3] {
            1 => MessageKind::Call,
            2 => MessageKind::Reply,
            3 => MessageKind::Exception,
            4 => MessageKind::OneWay,
            other => return Err(malformed(format!("it is of kind {other}, which Thrift does not define"))),
        };
        let most_bytes = self.most_bytes;
        let body = self.body.get_or_insert_with(|| Measure::new(STRUCT, 12 + name_length, most_bytes));
        let Some(end) = body.end(&buffer[..])? else { return Ok(None) };
        self.body = None;
        let mut input = buffer.split_to(end).freeze();
        input.advance(4);
        let (name, sequence) = (String::read(&mut input)?, i32::read(&mut input)?);
        Ok(Some(Message { kind, name, sequence, body: Fields::read(&mut input)? }))
    }
}

impl Decoder for Codec {
    type Item = Message;
    type Error = std::io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> std::io::Result<Option<Message>> {
        self.next_message(buffer).map_err(|e| std::io::Error::new(std::io::ErrorKind::InvalidData, e))
    }
}

impl Encoder<Message> for Codec {
    type Error = std::io::Error;

    fn encode(&mut self, message: Message, buffer: &mut BytesMut) -> std::io::Result<()> {
        let mut out = vec![VERSION[0], VERSION[1], 0, message.kind as u8];
        message.name.write(&mut out);
        message.sequence.write(&mut out);
        message.body.write(&mut out);
        buffer.extend_from_slice(&out);
        Ok(())
    }
}
