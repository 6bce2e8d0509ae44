//! `ERASE`: afterwards no file holds the value, and every snapshot has all its other rows.

mod history;
mod races;
mod reach;

use std::path::Path;

use tempfile::TempDir;
use vatn_cli::{ADMIN, assemble, block_on};
use vatn_engine::extend::Action;
use vatn_engine::{Lake, LakeOptions, Session, split_statements};
use vatn_table::{ManifestFile, SnapshotId};

use crate::embedded::{options, rows, try_rows};
use crate::sandbox::files_under;

/// A lake on the real clock, by which the store stamps its files.
struct Bench {
    folder: TempDir,
    lake: Lake,
    admin: Session,
}

impl Bench {
    async fn new(adjust: impl FnOnce(&mut LakeOptions)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut options = options(&folder.path().join("lake")).await;
        adjust(&mut options);
        let lake = Box::pin(assemble(options)).await.unwrap();
        Self { admin: lake.session(ADMIN).unwrap(), lake, folder }
    }

    /// The last rows of a script, in which `$DIR` is a folder beside the lake.
    async fn run(&mut self, script: &str) -> Vec<String> {
        let (script, mut last) = (script.replace("$DIR", self.folder.path().to_str().unwrap()), Vec::new());
        for piece in split_statements(&script) {
            last = Box::pin(rows(&mut self.admin, piece.text)).await;
        }
        last
    }

    /// The report's lines, but for those of what was not searched.
    async fn erase(&mut self, rest: &str) -> Vec<String> {
        let mut report = self.run(&format!("ERASE FROM {rest}")).await;
        report.retain(|line| !line.contains("not searched"));
        report
    }

    /// The files and folders of the lake that hold one of the values: in their name, their bytes or their rows.
    async fn holding(&self, values: &[&str]) -> Vec<String> {
        self.lake.flush_audit().await;
        let (root, mut found) = (self.folder.path().join("lake"), Vec::new());
        // Another lake reads them, so that this one's log and caches stay as they are.
        let other = Box::pin(assemble(LakeOptions::new(self.folder.path().join("other")))).await.unwrap();
        let mut reader = other.session(ADMIN).unwrap();
        for file in files_under(&root) {
            let mut text = String::from_utf8_lossy(&std::fs::read(&file).unwrap_or_default()).into_owned();
            if let Some(format @ ("parquet" | "avro")) =
                file.extension().and_then(|extension| extension.to_str())
            {
                let copy =
                    self.folder.path().join(format!("{}.{format}", file.file_stem().unwrap().display()));
                std::fs::copy(&file, &copy).unwrap();
                let read = format!("SELECT * FROM read_{format}('{}')", copy.display());
                text += &match Box::pin(try_rows(&mut reader, &read)).await {
                    Ok(rows) => rows.concat(),
                    // Arrow's reader cannot make the empty partition of a table that has none.
                    Err(_) => Box::pin(unpartitioned_manifest(&mut reader, &copy)).await,
                };
            }
            let as_hex = |value: &str| String::from_iter(value.bytes().map(|byte| format!("{byte:02x}")));
            if values.iter().any(|value| text.contains(value) || text.to_lowercase().contains(&as_hex(value)))
            {
                found.push(file.strip_prefix(&root).unwrap().display().to_string());
            }
        }
        drop(reader);
        other.close().await;
        found.extend(
            folders_under(&root).into_iter().filter(|name| values.iter().any(|value| name.contains(value))),
        );
        found
    }

    async fn assert_gone(&self, values: &[&str]) {
        assert_eq!(self.holding(values).await, [""; 0]);
    }
}

async fn unpartitioned_manifest(session: &mut Session, file: &Path) -> String {
    rows(session, "CREATE TABLE IF NOT EXISTS plain (id INT)").await;
    let object = session.find_table(&["plain".to_owned()], Action::Read).await.unwrap().unwrap();
    let manifest = ManifestFile {
        path: file.display().to_string(),
        bytes: 0,
        spec_id: 0,
        holds_deletes: false,
        sequence_number: 0,
        min_sequence_number: 0,
        added_snapshot_id: SnapshotId(0),
        files: [None; 3],
        rows: [None; 3],
        partitions: Vec::new(),
        key_metadata: None,
        first_row_id: None,
    };
    format!("{:?}", session.table_of(&object).await.unwrap().entries(&manifest).await.unwrap())
}

fn folders_under(folder: &Path) -> Vec<String> {
    let inside =
        std::fs::read_dir(folder).into_iter().flatten().flatten().filter(|entry| entry.path().is_dir());
    inside
        .flat_map(|entry| {
            [vec![entry.file_name().display().to_string()], folders_under(&entry.path())].concat()
        })
        .collect()
}

fn with_bench(test: impl AsyncFnOnce(&mut Bench) + Send) {
    block_on(async || {
        let mut bench = Bench::new(|_| {}).await;
        test(&mut bench).await;
        drop(bench.admin);
        bench.lake.close().await;
    })
    .unwrap();
}

#[track_caller]
fn assert_has(lines: &[String], start: &str) {
    assert!(lines.iter().any(|line| line.starts_with(start)), "no {start:?} in {lines:#?}");
}
