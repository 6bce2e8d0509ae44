//! Making, changing and dropping namespaces, tables, views, storages and catalogs.

pub(crate) mod alter;
pub(crate) mod attached;
pub(crate) mod catalog;
pub(crate) mod create;
pub(crate) mod drop;
pub(crate) mod location;
pub(crate) mod namespace;
pub(crate) mod replace;
pub(crate) mod storage;
pub(crate) mod view;

use vatn_base::{Error, Result};

const LONGEST_NAME: usize = 255;

/// Checks one part of a new object's name.
pub fn check_name(name: &str) -> Result<()> {
    if name.trim().is_empty() || name.chars().count() > LONGEST_NAME || name.chars().any(char::is_control) {
        return Err(Error::invalid(format!("{name:?} cannot be a name"))
            .with_hint(format!("give 1 to {LONGEST_NAME} printable characters")));
    }
    Ok(())
}
