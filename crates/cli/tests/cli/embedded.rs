//! A lake in this process, with a clock, ids and faults that come from a seed.

use std::path::Path;

use vatn_base::{Ambient, Result};
use vatn_cli::{ADMIN, assemble, block_on, collect_text};
use vatn_engine::{Lake, LakeOptions, Outcome, Session};
use vatn_storage::Faults;

/// On SQLite, or on the PostgreSQL database in `VATN_TEST_CATALOG_URL`.
pub async fn options(folder: &Path) -> LakeOptions {
    let mut options = LakeOptions::new(folder);
    let url = crate::databases::postgres_url(folder).await;
    options.environment.extend(url.map(|url| ("VATN_CATALOG_URL".to_owned(), url)));
    options
}

pub async fn open(folder: &Path, seed: u64, faults: Option<Faults>) -> (Lake, Session) {
    let ambient = Ambient::simulated(seed, 1_750_000_000_000);
    let lake = assemble(LakeOptions { ambient, faults, ..options(folder).await }).await.unwrap();
    let session = lake.session(ADMIN).unwrap();
    (lake, session)
}

/// A statement's rows, sorted, each as its values with spaces between.
pub async fn try_rows(session: &mut Session, sql: &str) -> Result<Vec<String>> {
    let Outcome::Rows(rows) = session.execute(sql).await? else { return Ok(Vec::new()) };
    let line = |row: Vec<Option<String>>| {
        row.into_iter().map(|value| value.unwrap_or("NULL".into())).collect::<Vec<_>>().join(" ")
    };
    let mut lines: Vec<_> = collect_text(rows).await?.into_iter().map(line).collect();
    lines.sort();
    Ok(lines)
}

pub async fn rows(session: &mut Session, sql: &str) -> Vec<String> {
    try_rows(session, sql).await.unwrap_or_else(|error| panic!("{sql}\n{error}"))
}

/// Whatever has a session to put statements to.
pub trait Asking {
    fn session(&mut self) -> &mut Session;

    async fn rows(&mut self, sql: &str) -> Vec<String> {
        rows(self.session(), sql).await
    }

    /// Statements with `;` between them, and none inside.
    async fn run(&mut self, script: &str) {
        for statement in script.split(';') {
            self.rows(statement).await;
        }
    }

    async fn fails(&mut self, sql: &str, part: &str) -> vatn_base::Error {
        let error = try_rows(self.session(), sql).await.expect_err(sql);
        assert!(error.to_string().contains(part), "{sql}\nexpected {part:?} in:\n{error}");
        error
    }
}

pub struct Bench {
    pub lake: Lake,
    pub session: Session,
}

impl Asking for Bench {
    fn session(&mut self) -> &mut Session {
        &mut self.session
    }
}

/// Runs `test` on a new lake.
pub fn with_lake(seed: u64, test: impl AsyncFnOnce(&mut Bench) + Send) {
    block_on(|| async {
        let folder = tempfile::tempdir().unwrap();
        let (lake, session) = open(folder.path(), seed, None).await;
        test(&mut Bench { lake, session }).await;
    })
    .unwrap();
}

/// A seeded source of small choices.
pub struct Dice(pub Ambient);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Ambient::simulated(seed, 0))
    }

    pub fn below(&self, limit: usize) -> usize {
        (self.0.random() % limit as u64) as usize
    }

    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}
