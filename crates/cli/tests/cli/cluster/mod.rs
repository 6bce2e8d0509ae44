//! Statements on workers, and the workers themselves.

mod faults;
mod joining;
pub mod rig;
