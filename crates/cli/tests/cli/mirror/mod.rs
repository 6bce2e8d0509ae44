//! Pipes from catalogs, on SQLite and on a database in memory. `xtask/interop/test_mirror.py` has real logs.

mod capture;
mod crashes;
mod driver;
mod recovery;
mod shaping;
mod sqlite;
mod world;

use std::path::{Path, PathBuf};

use parking_lot::MutexGuard;
use tempfile::TempDir;
use vatn_base::{Ambient, Error};
use vatn_cli::{ADMIN, assemble};
use vatn_engine::{Lake, LakeOptions, Session};
use vatn_storage::Faults;

use self::driver::{DRIVER, Fake, WORLDS};
use self::world::World;
use crate::embedded::{Asking, options};

/// A lake whose catalog `shop` is a [`World`].
struct Scene {
    session: Session,
    lake: Lake,
    source: Fake,
    folder: TempDir,
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

impl Asking for Scene {
    fn session(&mut self) -> &mut Session {
        &mut self.session
    }
}

impl Scene {
    async fn seeded(seed: u64, faults: Option<Faults>) -> Self {
        let (folder, source) = (tempfile::tempdir().unwrap(), Fake::default());
        // In 2025.
        let ambient = Ambient::simulated(seed, 1_750_000_000_000);
        let mut options = LakeOptions { ambient, faults, ..options(&folder.path().join("lake")).await };
        vatn_connect::plug_with(&mut options.extensions, &[&DRIVER]);
        let lake = assemble(options).await.unwrap();
        let uri = format!("fake://{}", folder.path().display());
        WORLDS.lock().insert(uri.clone(), source.clone());
        let mut scene = Self { session: lake.session(ADMIN).unwrap(), lake, source, folder };
        scene.rows(&format!("CREATE CATALOG shop WITH ('type' = 'fake', 'uri' = '{uri}')")).await;
        scene
    }

    async fn new() -> Self {
        Self::seeded(1, None).await
    }

    /// With the tables `a` and `b` mirrored into `ods`.
    async fn mirrored() -> Self {
        let mut scene = Self::new().await;
        scene.world().create("a", "id:int v:int body").create("b", "id:int v:int");
        scene.world().insert("a", "1 10 x, 12 20 y, 35 30 z").insert("b", "1 5").commit();
        scene.create("").await;
        scene.run("RUN PIPE p").await;
        scene
    }

    fn world(&self) -> MutexGuard<'_, World> {
        self.source.0.lock()
    }

    fn creating(more: &str) -> String {
        format!("CREATE PIPE p INTO ods FROM CATALOG shop WITH ('tables' = '*.*' {more})")
    }

    async fn create(&mut self, more: &str) {
        self.rows(&Self::creating(more)).await;
    }

    /// Runs the pipe, compares these tables with the source's, and tells which tables were copied for that.
    async fn catch_up(&mut self, tables: &[&str]) -> Vec<String> {
        self.world().reads.clear();
        self.run("RUN PIPE p").await;
        for table in tables {
            let wanted = self.world().lines(table);
            assert_eq!(self.rows(&format!("SELECT * FROM ods.{table}")).await, wanted, "{table}");
        }
        let mut copied: Vec<_> =
            self.world().reads.iter().map(|read| read.split(' ').next().unwrap().to_owned()).collect();
        copied.sort();
        copied.dedup();
        copied
    }

    /// Makes each request of this kind fail for good, after so many have passed.
    fn refuse(&self, kind: &'static str, mut after: usize) {
        self.world().meddler = Some(Box::new(move |_, request| match request == kind {
            true if after == 0 => Err(Error::invalid("the source refuses")),
            is_counted => {
                after -= usize::from(is_counted);
                Ok(())
            }
        }));
    }

    fn relent(&self) {
        self.world().meddler = None;
    }

    fn files(&self, ending: &str) -> Vec<PathBuf> {
        let mut files = files_under(&self.folder.path().join("lake/warehouse"));
        files.retain(|file| file.to_string_lossy().ends_with(ending));
        files.sort();
        files
    }
}
