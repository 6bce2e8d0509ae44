//! Plan operators that take the place of DataFusion's, where those are slow or cannot spill.
//!
//! The crate knows no table and no SQL, and never chooses a plan: `vatn-optimizer` does.

mod filter;
pub mod group;
mod join;
mod keys;
pub mod memory;
mod shared;
mod sort;
mod substitute;
mod switches;
mod window;

pub use filter::{KeyFilter, KeySlot, true_rows};
pub use join::JoinExec;
pub use keys::KeySet;
pub use shared::{SharedExec, SharedRows};
pub use substitute::SubstituteExec;
pub use switches::{Optimization, Switches};
