//! What lies outside the lake and needs credentials of its own: named storages, and other catalogs.
//!
//! Both are catalog objects whose properties are [`options`]. Statements reach another catalog's tables
//! through `transaction::remote`, which presents them as objects like the lake's own.

pub(crate) mod catalog;
pub(crate) mod foreign;
pub(crate) mod login;
pub(crate) mod metastore;
pub(crate) mod options;
pub(crate) mod rest;
pub(crate) mod storage;
pub(crate) mod tables;
