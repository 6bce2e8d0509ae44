//! Pipes that keep many tables of a database in one namespace of the lake.
//!
//! ```text
//! survey -> copy: chunks into drafts, out of sight -> one commit: the drafts, and the log up to now -> follow
//! ```
//!
//! Every commit leaves all the tables as the source had them at one moment. So whenever one table needs a copy,
//! the others stand still, and all move on together once the log has been applied past every view that was read.
//! The log is applied by key, which makes it right over chunks of any later view too.
//!
//! It shares the lease, the retries and the statements of other pipes. Nothing but the [`ledger`] outlives an
//! attempt, and whatever changes the plan ends the attempt with a conflict.

mod batch;
mod check;
mod columns;
mod copy;
mod cursor;
mod follow;
mod ledger;
mod manage;
mod pattern;
mod poll;
mod reader;
mod run;
mod settings;
mod shaper;
mod source;
mod survey;
mod tables;
mod watch;

use vatn_base::Error;
use vatn_engine::extend::Running;

pub(crate) use self::manage::SlotGuard;
pub(super) use self::manage::{recover, release};
pub(super) use self::run::{Kept, Run};
pub(super) use self::settings::CATALOG;
pub(super) use self::tables::{Bound, bind, pause};
pub(super) use self::watch::{mirrored_tables, retained};
use super::{Connector, Direction, Feed, Source};

pub(crate) struct FromCatalog;

impl Connector for FromCatalog {
    fn word(&self) -> &'static str {
        "CATALOG"
    }

    fn direction(&self) -> Direction {
        Direction::Mirrors
    }

    fn fixed(&self) -> &'static [&'static str] {
        &[CATALOG, "mode"]
    }

    fn implied(&self, _: &[(String, String)]) -> Vec<(String, String)> {
        vec![("commit_interval".to_owned(), "2s".to_owned())]
    }

    fn check<'a>(&'a self, feed: &'a mut Feed) -> Running<'a, ()> {
        Box::pin(check::check(feed))
    }

    fn open<'a>(&'a self, _: &'a mut Feed) -> Running<'a, Box<dyn Source>> {
        Box::pin(async { Err(Error::internal("a mirror's rows do not come in parcels")) })
    }
}
