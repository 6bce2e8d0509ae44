//! Users' files to Arrow, and Arrow rows to text.
//!
//! Reading has three steps. [`Layout::infer`] sniffs each file and guesses one schema for all of
//! them. [`Layout::chunks`] decompresses and cuts them into runs of whole records, which is serial
//! and cheap. [`Layout::decode`] turns a run into a batch, on as many threads as the caller likes.
//! A value that disproves a guess comes back with a wider layout to start again with.
//! [`RecordDecoder`] does the same for records that are in memory and belong to no file.
//!
//! XML and workbooks take the same way, as the JSON of a [`Transcript`]. Avro and ORC are [`TypedFile`]s.
//!
//! It never opens a path, commits, or drops, rounds or truncates a value to make it fit.

mod avro;
mod calendar;
mod csv;
mod excel;
mod folders;
mod json;
mod layout;
mod log;
mod options;
mod orc;
mod records;
mod reject;
mod source;
mod target;
mod transcript;
mod typed;
mod value;
mod write;
mod xml;

pub use calendar::Julian;
pub use folders::{Folders, HIVE_NULL, unescape_folder};
pub use layout::{Chunks, DecodeError, Layout, Sampling};
pub use options::ReadOptions;
pub use orc::{OrcFile, OrcStripe};
pub use records::{RecordDecoder, Split};
pub use reject::{Decoded, NewColumns, Policy, Reject};
pub use source::{Chunk, Compression, Encoder, Format, Input, Seeker};
pub use target::{with_columns, with_texts};
pub use transcript::Transcript;
pub use typed::{Batches, TypedFile, panic_is_expected};
pub use write::{TextFormat, TextWriter, WriteOptions, display_column, json_column};
