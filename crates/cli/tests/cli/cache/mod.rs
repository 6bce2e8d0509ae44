//! The data cache, before a stand-in for S3.

mod blocks;
pub mod store;
mod tables;
