//! Hudi tables in states that the fixtures are not in. The interop suite `hudi` reads tables that Hudi wrote.

mod files;
mod logs;
mod tables;
mod timeline;

use vatn_base::quote_text;
use vatn_engine::{Lake, Session};

use self::files::Table;
use crate::embedded::{self, Asking};

const VERSIONS: [u32; 2] = [6, 8];

struct World {
    folder: tempfile::TempDir,
    _lake: Lake,
    session: Session,
    tables: usize,
}

impl Asking for World {
    fn session(&mut self) -> &mut Session {
        &mut self.session
    }
}

/// `options` follow the path, after a comma.
fn scan(table: &Table, options: &str) -> String {
    let comma = if options.is_empty() { "" } else { ", " };
    format!("hudi_scan({}{comma}{options})", quote_text(table.folder.to_str().unwrap()))
}

fn select(table: &Table, options: &str) -> String {
    format!("SELECT id, ts, v FROM {}", scan(table, options))
}

fn as_of(n: usize) -> String {
    format!("version => '{}'", files::instant(n))
}

/// The options for what has changed after a commit.
fn since(n: usize) -> String {
    format!("query_type => 'incremental', start_instant => '{}'", files::completion(n))
}

impl World {
    async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (_lake, session) = embedded::open(&folder.path().join("lake"), 1, None).await;
        Self { folder, _lake, session, tables: 0 }
    }

    fn empty(&mut self, version: u32) -> Table {
        self.tables += 1;
        Table::new(self.folder.path().join(format!("t{}", self.tables)), version)
    }

    /// Its commit 1 puts the rows into `oslo/a`.
    fn table(&mut self, version: u32, rows: &str) -> Table {
        let table = self.empty(version);
        table.commit(1, &[table.base("oslo/a", 1, rows)]);
        table
    }

    /// The rows, spelt as those of [`files`] are.
    async fn read(&mut self, table: &Table, options: &str) -> String {
        let rows = self.rows(&select(table, options)).await;
        rows.iter().map(|row| row.replace(' ', ":")).collect::<Vec<_>>().join(" ")
    }

    async fn refuses(&mut self, table: &Table, options: &str, part: &str) {
        self.fails(&select(table, options), part).await;
    }
}
