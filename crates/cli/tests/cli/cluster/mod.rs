//! Statements on workers, and the workers themselves.

mod compaction;
mod faults;
mod joining;
pub mod rig;
