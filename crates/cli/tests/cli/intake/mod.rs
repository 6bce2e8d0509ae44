//! How the rows of pipes and of `COPY INTO` get into a table, with no source in front.

mod model;
pub mod outsider;
mod rows;
mod transforms;
mod upserts;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use futures::TryStreamExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tempfile::TempDir;
use vatn_base::Result;
use vatn_cli::{ADMIN, block_on};
use vatn_engine::extend::{Running, Statement};
use vatn_engine::intake::{Arrival, Delivered, Destination, Intake};
use vatn_engine::{Lake, Outcome, Session};

use crate::embedded::{open, rows};

#[derive(Clone)]
enum Step {
    Put(Arrival),
    Truncate,
}

#[derive(Debug, Default, Clone)]
struct Report {
    /// Each as its row, its column and its reason.
    refused: Vec<String>,
    delivered: Delivered,
    /// How often the statement ran.
    runs: usize,
}

struct Deliver<'a> {
    intake: &'a Intake,
    steps: Vec<Step>,
    /// Done once, after the rows are staged and before they are committed.
    meanwhile: Mutex<Option<BoxFuture<'a, ()>>>,
    report: Mutex<Report>,
}

impl Statement for Deliver<'_> {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let (mut delivery, mut refused) = (self.intake.begin(), Vec::new());
            for step in self.steps.clone() {
                match step {
                    Step::Put(arrival) => refused.extend(delivery.put(session, arrival).await?),
                    Step::Truncate => delivery.truncate(session).await?,
                }
            }
            let delivered = delivery.finish(session).await?;
            let refused = refused
                .into_iter()
                .map(|one| format!("{} {}: {}", one.row, one.column.unwrap_or("-".into()), one.reason));
            let runs = self.report.lock().runs + 1;
            *self.report.lock() = Report { refused: refused.collect(), delivered, runs };
            let meanwhile = self.meanwhile.lock().take();
            if let Some(meanwhile) = meanwhile {
                meanwhile.await;
            }
            Ok(Outcome::done("Delivered"))
        })
    }
}

async fn deliver<'a>(
    session: &mut Session,
    intake: &'a Intake,
    steps: Vec<Step>,
    meanwhile: Option<BoxFuture<'a, ()>>,
) -> Result<Report> {
    let statement = Deliver { intake, steps, meanwhile: Mutex::new(meanwhile), report: Mutex::default() };
    session.run("DELIVER", &statement).await?;
    Ok(statement.report.into_inner())
}

fn try_intake(options: &[(&str, &str)]) -> Result<Intake> {
    let mut destination = Destination::new(vec!["t".to_owned()]);
    for (name, value) in options {
        match *name {
            "transform" => destination.transform = Some((*value).to_owned()),
            _ => assert!(destination.set(name, value)?, "{name}"),
        }
    }
    Intake::new(destination)
}

/// A way into the table `t`.
fn intake(options: &[(&str, &str)]) -> Intake {
    try_intake(options).unwrap()
}

struct Bench {
    lake: Lake,
    session: Session,
    folder: Arc<TempDir>,
}

fn with_lake(test: impl AsyncFnOnce(&mut Bench) + Send) {
    block_on(|| async {
        let folder = Arc::new(tempfile::tempdir().unwrap());
        let (lake, session) = open(folder.path(), 1, None).await;
        test(&mut Bench { lake, session, folder }).await;
    })
    .unwrap();
}

impl Bench {
    async fn sql(&mut self, sql: &str) -> Vec<String> {
        rows(&mut self.session, sql).await
    }

    /// Work for another session.
    fn later(&self, sql: &'static str) -> Option<BoxFuture<'static, ()>> {
        let mut session = self.lake.session(ADMIN).unwrap();
        Some(Box::pin(async move { drop(rows(&mut session, sql).await) }))
    }

    /// A query's rows. Its column `op`, if it has one, is `d` for the deletes.
    async fn arrival(&mut self, query: &str) -> Arrival {
        let Outcome::Rows(rows) = self.session.execute(query).await.unwrap() else { panic!("{query}") };
        let (schema, batches) = (rows.schema(), rows.try_collect::<Vec<RecordBatch>>().await.unwrap());
        let mut rows = concat_batches(&schema, &batches).unwrap();
        let deletes = schema.index_of("op").ok().map(|op| {
            let ops = vatn_formats::display_column(&rows.remove_column(op)).unwrap();
            ops.iter().map(|op| op.as_deref() == Some("d")).collect()
        });
        Arrival { deletes, ..rows.into() }
    }

    /// Delivers each query's rows in one commit.
    async fn try_put(&mut self, intake: &Intake, queries: &[&str]) -> Result<Report> {
        let mut steps = Vec::new();
        for query in queries {
            steps.push(Step::Put(self.arrival(query).await));
        }
        deliver(&mut self.session, intake, steps, None).await
    }

    /// The same, for the rows that are refused.
    async fn put(&mut self, intake: &Intake, queries: &[&str]) -> Vec<String> {
        self.try_put(intake, queries).await.unwrap_or_else(|error| panic!("{queries:?}\n{error}")).refused
    }

    async fn take(&mut self, intake: &Intake, arrival: Arrival) -> Vec<String> {
        deliver(&mut self.session, intake, vec![Step::Put(arrival)], None).await.unwrap().refused
    }
}

#[track_caller]
fn assert_says(text: impl ToString, part: &str) {
    assert!(text.to_string().contains(part), "{}", text.to_string());
}
