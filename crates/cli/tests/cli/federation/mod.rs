//! Databases as catalogs, with SQLite as the database. `xtask/interop/test_federation.py` has the others.

mod access;
mod catalogs;
mod pushdown;
mod sqlite;

use std::path::{Path, PathBuf};

use sqlx::sqlite::{SqliteConnectOptions, SqliteSynchronous};
use sqlx::{ConnectOptions, Connection, Executor};
use tempfile::TempDir;
use vatn_engine::{Lake, Session};

use crate::embedded::{Asking, open};

const SHOP: &str = "
    CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL COLLATE NOCASE, city TEXT);
    CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INT, items INT, amount DECIMAL(10,2));
    CREATE VIEW large AS SELECT id, items FROM orders WHERE items > 1;
    INSERT INTO customers VALUES (1, 'Ana', 'Oslo'), (2, 'ana', 'Lima'), (3, 'Bo', NULL);
    INSERT INTO orders VALUES (10, 1, 1, 9.99), (11, 1, 2, 20), (12, 2, 5, 0.1), (13, NULL, NULL, NULL)";

async fn run_in(file: &Path, script: &str) {
    let options = SqliteConnectOptions::new()
        .filename(file)
        .create_if_missing(true)
        .synchronous(SqliteSynchronous::Off);
    let mut connection = options.connect().await.unwrap();
    connection.execute(script).await.unwrap();
    connection.close().await.unwrap();
}

/// A lake whose catalog `app` is the file `app.db` beside it.
struct Scene {
    session: Session,
    lake: Lake,
    folder: TempDir,
}

impl Asking for Scene {
    fn session(&mut self) -> &mut Session {
        &mut self.session
    }
}

impl Scene {
    async fn with(script: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (lake, session) = open(&folder.path().join("lake"), 7, None).await;
        let mut scene = Self { session, lake, folder };
        run_in(&scene.path("app.db"), script).await;
        scene.rows(&scene.attaching("app", "app.db")).await;
        scene
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join(name)
    }

    fn attaching(&self, catalog: &str, file: &str) -> String {
        format!("CREATE CATALOG {catalog} WITH ('type' = 'sqlite', 'uri' = '{}')", self.path(file).display())
    }

    fn act_as(&mut self, user: &str) {
        self.session = self.lake.session(user).unwrap();
    }

    /// The requests that `EXPLAIN` shows.
    async fn sent(&mut self, query: &str) -> Vec<String> {
        let plan = self.rows(&format!("EXPLAIN {query}")).await.concat();
        plan.lines().filter_map(|line| Some(line.split_once(", sent=")?.1.to_owned())).collect()
    }
}
