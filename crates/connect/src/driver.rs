//! The kinds of database.

use std::sync::Arc;

use vatn_base::Result;

use crate::{Database, Settings};

/// One value of a catalog's option `type`.
pub struct Driver {
    /// The first is the one that is shown.
    pub names: &'static [&'static str],
    /// Its options beside `uri`, `user`, `password`, `max-connections`, `connect-timeout` and `comment`.
    pub options: &'static [&'static str],
    /// Whether it has [`Database::insert`].
    pub inserts: bool,
    /// Checks the settings, and connects to nothing.
    pub open: fn(Settings) -> Result<Arc<dyn Database>>,
}

pub(crate) const DRIVERS: &[&Driver] = &[
    // One line for each kind.
    &crate::mongodb::DRIVER,
    &crate::mysql::DRIVER,
    &crate::postgres::DRIVER,
    &crate::sqlite::DRIVER,
];
