//! What every crate shares: the error type, the rule for matching names, and injected time and
//! randomness.
//!
//! It never does I/O and knows nothing of files, tables or SQL.

mod ambient;
mod error;
mod name;
mod span;

pub use ambient::Ambient;
pub use error::{Error, ErrorKind, Result};
pub use name::{fold, nearest, quote_name, quote_text, same_name};
pub use span::parse_span;
