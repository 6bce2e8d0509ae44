//! The data cache, before a stand-in for S3.

mod blocks;
mod store;
mod tables;
