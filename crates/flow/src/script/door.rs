//! The address at which a Python job reaches the lake.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::OnceLock;

use parking_lot::Mutex;
use vatn_base::{Error, Result};
use vatn_engine::Lake;
use vatn_engine::extend::Running;

/// An HTTP door, for as long as this is kept.
pub struct Door {
    pub url: String,
    /// Set if it is the run's own. Dropping it cuts every connection.
    pub server: Option<Box<dyn Send + Sync>>,
}

type Opener = fn(Lake) -> Running<'static, Door>;

static OPENER: OnceLock<Opener> = OnceLock::new();
/// This process's servers, by their lakes' folders.
static SERVERS: Mutex<BTreeMap<PathBuf, String>> = Mutex::new(BTreeMap::new());

/// Says how a run gets a door of its own, where no server has been announced. This crate listens on no socket.
pub fn open_doors_with(opener: Opener) {
    OPENER.get_or_init(|| opener);
}

/// Says that this process serves the lake at `url`, which a child on this machine can use as it is.
pub fn announce_server(lake: &Lake, url: String) {
    SERVERS.lock().insert(lake.folder().to_owned(), url);
}

pub(super) async fn open(lake: &Lake) -> Result<Door> {
    let announced = SERVERS.lock().get(lake.folder()).cloned();
    match (announced, OPENER.get()) {
        (Some(url), _) => Ok(Door { url, server: None }),
        (None, Some(opener)) => opener(lake.clone()).await,
        (None, None) => {
            Err(Error::unsupported("a Python job needs a server to reach the lake")
                .with_hint("run vatn serve"))
        }
    }
}
