//! The Hive Metastore's protocol, for its client and for vatn's own listener: Thrift's binary encoding, unframed.
//!
//! The codec is vatn's own. The generated `hive_metastore` crate is 200,000 lines and an RPC framework, for two dozen
//! calls, and drops the fields that it does not know, which altering a table must keep. The `thrift` crate reads only
//! from a blocking stream, and an unframed message does not say how long it is.

mod measure;
mod message;
mod structs;
mod wire;

pub use message::{ApplicationException, Codec, Message, MessageKind};
pub use structs::*;
pub use wire::{Fields, Wire};
