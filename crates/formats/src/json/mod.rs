//! JSON rows: objects one after another, on lines or not, or inside arrays.

mod cut;
mod decode;
mod frame;
mod root;
mod tape;

pub(crate) use cut::{compact, record_end};
pub(crate) use decode::{Embedded, Observer, arrays, decode, named_arrays, observe};
pub(crate) use frame::{Framer, Skipper, after_punctuation, between_lines};
pub(crate) use root::Unwrapper;
pub(crate) use tape::{Slot, Tape, Text};
