//! Runs every sqllogictest file under `tests/sql`, each on a lake of its own.
//!
//! - `SLT_FILTER=text` runs only the files whose path contains the text.
//! - `SLT_UPDATE=1` rewrites their expected output. Read the diff before you keep it.
//! - A file whose first line is `# On workers too.` runs a second time, on three workers and in the smallest
//!   tasks, and one with `# On workers only.` just so. With `SLT_WORKERS=all`, every file does.
//! - `${SCRATCH}` is an empty folder, in SQL, in `system ok` commands, in results and in errors.
//! - The statement `\user NAME` gives its connection a new session, as that user.
//! - A value is shown as in the table format, with `NULL`, `(empty)`, and `\n` for a line break.
//!   A plan gives a row for each of its lines. The letters after `query` are not checked.
//! - The text after `statement error` is a regular expression, sought in the whole error.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, io, thread};

use async_trait::async_trait;
use sqllogictest::{
    AsyncDB, DBOutput, DefaultColumnType, Record, Runner, default_column_validator, default_normalizer,
    default_validator,
};
use vatn_base::{Error, Result};
use vatn_cli::{ADMIN, assemble, block_on, collect_text};
use vatn_engine::{Outcome, Session};

use crate::cluster::rig::Rig;
use crate::sandbox::{crate_folder, files_under};

const SCRATCH: &str = "${SCRATCH}";
const WORKERS_TOO: &str = "# On workers too.";
const WORKERS_ONLY: &str = "# On workers only.";
const ON_WORKERS: [&str; 2] = ["SET execution = 'cluster'", "SET task_size = 1"];

thread_local! {
    /// The scratch folder of the file on this thread: `run_command` is given no connection to ask.
    static SCRATCH_FOLDER: RefCell<String> = const { RefCell::new(String::new()) };
}

#[test]
fn sql_files_give_their_expected_results() {
    run_files(false);
}

#[test]
fn sql_files_give_the_same_results_on_workers() {
    run_files(true);
}

fn first_line(file: &Path) -> String {
    std::fs::read_to_string(file).unwrap().lines().next().unwrap_or_default().to_owned()
}

fn run_files(on_workers: bool) {
    let filter = env::var("SLT_FILTER").unwrap_or_default();
    let update = env::var("SLT_UPDATE").is_ok_and(|value| value == "1");
    let root = crate_folder().join("tests/sql");
    let selected = |file: &PathBuf| {
        let name = file.to_string_lossy();
        name.ends_with(".slt") && name[crate_folder().as_os_str().len()..].contains(&filter)
    };
    let mut files: Vec<_> = files_under(&root).into_iter().filter(selected).collect();
    assert!(!files.is_empty(), "no .slt file under {} matches {filter:?}", root.display());
    files.retain(|file| match first_line(file).as_str() {
        WORKERS_ONLY => on_workers,
        // Its expected output comes from one machine.
        WORKERS_TOO => !on_workers || !update,
        _ => !on_workers || !update && env::var("SLT_WORKERS").is_ok_and(|value| value == "all"),
    });

    let next = AtomicUsize::new(0);
    let work = || {
        let mut failures = Vec::new();
        while let Some(file) = files.get(next.fetch_add(1, Ordering::Relaxed)) {
            let ended = block_on(|| run_file(file, update, on_workers)).flatten();
            failures.extend(ended.unwrap_or_else(|error| vec![format!("{error}\nat {}\n", file.display())]));
        }
        failures
    };
    let failures: Vec<_> = thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    assert!(
        failures.is_empty(),
        "{}\n{} failures in {} files run",
        failures.join("\n"),
        failures.len(),
        files.len()
    );
}

/// Runs every record, also after one has failed, and returns the failures.
async fn run_file(file: &Path, update: bool, on_workers: bool) -> Result<Vec<String>> {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap();
    let scratch = root.join("scratch").to_str().unwrap().to_owned();
    std::fs::create_dir(&scratch).unwrap();
    SCRATCH_FOLDER.set(scratch.clone());

    let mut options = crate::embedded::options(&root.join("lake")).await;
    options.environment.insert("AWS_EC2_METADATA_DISABLED".into(), "true".into());
    let lake = assemble(options).await?;
    let rig = if on_workers { Some(Rig::start(&lake, 3).await) } else { None };
    let mut runner = Runner::new(|| {
        let connection = |session| Connection { session, scratch: scratch.clone(), on_workers, is_new: true };
        std::future::ready(lake.session(ADMIN).map(connection))
    });
    // For files that turn on `control substitution`, to use the values of `let` records.
    runner.set_var("SCRATCH".into(), scratch.clone());

    let mut failures = Vec::new();
    if update {
        let updated = runner.update_test_file(
            file,
            " ",
            default_validator,
            default_normalizer,
            default_column_validator,
        );
        updated.await.map_err(|error| Error::invalid(error.to_string()))?;
    } else {
        let records = sqllogictest::parse_file(file).map_err(|error| Error::syntax(error.to_string()))?;
        for record in records.into_iter().take_while(|record| !matches!(record, Record::Halt { .. })) {
            if let Err(failure) = runner.run_async(record).await {
                failures.push(failure.display(false).to_string());
            }
        }
    }
    drop(runner);
    if let Some(rig) = rig
        && [WORKERS_TOO, WORKERS_ONLY].contains(&first_line(file).as_str())
        && rig.cluster().load().workers.iter().all(|worker| worker.finished_tasks == 0)
    {
        failures.push(format!("no task ran on a worker\nat {}\n", file.display()));
    }
    lake.close().await;
    Ok(failures)
}

struct Connection {
    session: Session,
    scratch: String,
    on_workers: bool,
    /// Whether the session has run nothing yet.
    is_new: bool,
}

impl Connection {
    async fn execute(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>> {
        if let Some(user) = sql.strip_prefix("\\user ") {
            (self.session, self.is_new) = (self.session.lake().session(user)?, true);
            return Ok(DBOutput::StatementComplete(0));
        }
        if std::mem::take(&mut self.is_new) && self.on_workers {
            for setting in ON_WORKERS {
                self.session.execute(setting).await?;
            }
        }
        let rows = match self.session.execute(&sql.replace(SCRATCH, &self.scratch)).await? {
            Outcome::Done { rows, .. } => return Ok(DBOutput::StatementComplete(rows.unwrap_or(0))),
            Outcome::Rows(rows) => rows,
        };
        let types = vec![DefaultColumnType::Any; rows.schema().fields().len()];
        let is_plan = rows.is_plan();
        let values = collect_text(rows).await?;
        let rows = if is_plan {
            let lines = values.iter().flatten().flatten().flat_map(|text| text.lines());
            lines.filter(|line| !line.trim().is_empty()).map(|line| vec![self.show(Some(line))]).collect()
        } else {
            values.iter().map(|row| row.iter().map(|value| self.show(value.as_deref())).collect()).collect()
        };
        Ok(DBOutput::Rows { types, rows })
    }

    fn show(&self, value: Option<&str>) -> String {
        match value {
            None => "NULL".to_owned(),
            Some("") => "(empty)".to_owned(),
            Some(text) => text.replace(&self.scratch, SCRATCH).replace('\n', "\\n"),
        }
    }
}

#[async_trait]
impl AsyncDB for Connection {
    type Error = Error;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>> {
        let output = self.execute(sql).await;
        output.map_err(|error| Error::new(error.kind(), error.to_string().replace(&self.scratch, SCRATCH)))
    }

    async fn shutdown(&mut self) {}

    async fn run_command(mut command: Command) -> io::Result<Output> {
        SCRATCH_FOLDER.with_borrow(|folder| command.env("SCRATCH", folder).current_dir(folder).output())
    }
}
