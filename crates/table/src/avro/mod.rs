//! As much of Avro as manifests and other engines' data files need, read by field id and without an intermediate value tree.

mod column;
mod container;
mod decode;
mod encode;
mod foreign;
mod shape;

pub(crate) use column::Column;
pub(crate) use container::{Block, Container};
pub(crate) use decode::{Cursor, Node, RecordField};
pub(crate) use encode::{ContainerWriter, Encoder, legal_name};
pub use foreign::{AvroRecords, avro_as_json};
pub(crate) use shape::Shape;

const MAGIC: &[u8] = b"Obj\x01";
