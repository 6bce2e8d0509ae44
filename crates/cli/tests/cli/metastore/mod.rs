//! A Hive Metastore as a catalog, against a stand-in that can fail at any call. The interop suite `metastore` has a
//! real one.

mod commits;
mod migration;
mod stand_in;
mod tables;
mod thrift;

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use vatn_engine::{Lake, Session};
use vatn_lakes::hive::thrift::Message;

use self::stand_in::{Mishap, State};
use crate::embedded::{self, Asking};

/// A lake with the catalog `old`, whose database `db` is the current one.
struct World {
    folder: tempfile::TempDir,
    lake: Lake,
    session: Session,
    uri: String,
    state: Arc<Mutex<State>>,
}

impl Asking for World {
    fn session(&mut self) -> &mut Session {
        &mut self.session
    }
}

impl World {
    async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (lake, session) = embedded::open(&folder.path().join("lake"), 1, None).await;
        let (uri, state) = stand_in::start().await;
        let mut world = Self { folder, lake, session, uri, state };
        let script = format!(
            "CREATE CATALOG old WITH ('type' = 'iceberg', 'catalog-type' = 'hive', 'uri' = '{}', 'clients' = '5',
               'property-version' = '1', 'warehouse' = '{}');
             CREATE DATABASE old.db; USE old.db",
            world.uri,
            world.path("hive").display()
        );
        world.run(&script).await;
        world
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn plan(&self, call: &'static str, mishap: Mishap) {
        self.state.lock().mishaps.insert(call, mishap);
    }

    /// The calls since this was last asked.
    fn calls(&self) -> Vec<Message> {
        std::mem::take(&mut self.state.lock().calls)
    }

    fn parameter(&self, table: &str, name: &str) -> Option<String> {
        self.state.lock().tables[table].parameters.get(name).cloned()
    }
}
