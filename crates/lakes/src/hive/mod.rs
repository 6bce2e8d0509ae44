//! Hive: its metastore, and its tables of files.

pub(crate) mod files;
pub mod iceberg_record;
pub(crate) mod metastore;
pub mod thrift;
