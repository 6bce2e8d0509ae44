//! The frame that every pipe runs in.

mod source;

use std::sync::Arc;

use vatn_base::{Error, Result};
use vatn_catalog::Object;
use vatn_engine::extend::Running;
use vatn_engine::intake::Destination;
use vatn_engine::{Lake, Session};

pub use source::{Advance, Connector, Direction, Feed, Origin, Parcel, Positions, Source};

/// One version of a pipe's definition.
pub struct Pipe {
    pub object: Object,
    pub connector: &'static dyn Connector,
    /// Its table, by the name that it has now, and the options on how rows get into it.
    pub destination: Destination,
}

impl Pipe {
    /// The pipe of that name, whoever asks, at the latest commit.
    pub fn find<'a>(_lake: &'a Lake, name: &'a str) -> Running<'a, Option<Arc<Self>>> {
        Box::pin(async move { Err(Error::unsupported(format!("cannot find {name}"))) })
    }

    /// Refuses unless the session may push rows: it needs `INSERT` on the pipe or on its table.
    pub fn authorize_push<'a>(&'a self, _session: &'a mut Session) -> Running<'a, ()> {
        Box::pin(async { Err(Error::unsupported("pipes are not supported")) })
    }
}

/// What one commit has done.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Landed {
    pub rows: u64,
    pub rejects: u64,
}

/// Commits parcels for one version of a pipe, with its owner's rights. It keeps the key index.
pub struct Landing(());

impl Landing {
    pub fn open(_lake: &Lake, _pipe: Arc<Pipe>) -> Running<'_, (Self, Feed)> {
        Box::pin(async { Err(Error::unsupported("pipes are not supported")) })
    }

    /// Lands the parcels in one commit, and tells what became of each. A position must not be there yet, or
    /// the error is a `Conflict`, as it is once the pipe has been altered.
    pub fn land<'a>(&'a mut self, _parcels: &'a [Parcel]) -> Running<'a, Vec<Landed>> {
        Box::pin(async { Result::Err(Error::unsupported("pipes are not supported")) })
    }
}
