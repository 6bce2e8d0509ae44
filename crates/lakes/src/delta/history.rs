//! What each commit says of itself: `DESCRIBE HISTORY`, `t.history` and `delta_history`.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use serde_json::Value as Json;
use vatn_base::{Error, Result};
use vatn_engine::extend::{
    Action, Call, Columns, Rule, Running, Statement, Syntax, TableFunction, boxed, spell,
};
use vatn_engine::external::Options;
use vatn_engine::{Outcome, Session};
use vatn_storage::{Location, Storage};

use super::NAME;
use super::actions::info_of;
use super::files::in_order;
use super::listing::Listing;
use super::log::read_commit;
use super::times::{self, STATED_TIME};

pub(super) const GRAMMAR: &[Rule] = &[("DESCRIBE HISTORY …", parse), ("DESC HISTORY …", parse)];
pub(super) const FUNCTIONS: &[TableFunction] =
    &[("delta_history", |session, call| Box::pin(by_path(session, call)))];

struct Row {
    version: i64,
    time_ms: i64,
    info: Json,
    parameters: BTreeMap<String, String>,
    metrics: BTreeMap<String, String>,
}

fn texts(json: &Json) -> BTreeMap<String, String> {
    let pairs = json.as_object().into_iter().flatten();
    pairs
        .map(|(name, value)| (name.clone(), value.as_str().map_or_else(|| value.to_string(), str::to_owned)))
        .collect()
}

async fn row(storage: &Storage, root: &Location, version: i64, file_ms: i64) -> Result<Row> {
    let actions = read_commit(storage, root, version).await?;
    let info = info_of(&actions).cloned().unwrap_or_default();
    let (parameters, metrics) = (texts(&info["operationParameters"]), texts(&info["operationMetrics"]));
    Ok(Row { version, time_ms: info[STATED_TIME].as_i64().unwrap_or(file_ms), info, parameters, metrics })
}

/// At most `limit` versions, from `last` backwards, under Spark's names for the columns.
pub(super) async fn rows(
    storage: &Storage,
    root: &Location,
    last: i64,
    limit: usize,
    zone: &str,
) -> Result<RecordBatch> {
    let (times, mut reads) =
        (times::of_files(&Listing::of(storage, root).await?), Vec::<Running<'_, Row>>::new());
    for (version, file_ms) in times.range(..=last).rev().take(limit) {
        reads.push(Box::pin(row(storage, root, *version, *file_ms)));
    }
    let rows = in_order(reads).await?;
    Columns::of(&rows)
        .long("version", |row| Some(row.version))
        .time("timestamp", zone, |row| Some(row.time_ms))
        .text("userName", |row| row.info["userName"].as_str())
        .text("operation", |row| row.info["operation"].as_str())
        .text_map("operationParameters", |row| &row.parameters)
        .long("readVersion", |row| row.info["readVersion"].as_i64())
        .text("isolationLevel", |row| row.info["isolationLevel"].as_str())
        .flag("isBlindAppend", |row| row.info["isBlindAppend"].as_bool())
        .text_map("operationMetrics", |row| &row.metrics)
        .text("userMetadata", |row| row.info["userMetadata"].as_str())
        .text("engineInfo", |row| row.info["engineInfo"].as_str())
        .finish()
}

async fn by_path(session: &mut Session, call: Call) -> Result<RecordBatch> {
    let ([path], true) = (call.positional.as_slice(), call.options.is_empty()) else {
        return Err(Error::invalid("delta_history takes one path, and no options"));
    };
    let opened = session.external_at(NAME, path, Options::new(), None).await?;
    let zone = session.zone().to_owned();
    rows(&opened.io.storage, &opened.placement.location, i64::MAX, usize::MAX, &zone).await
}

struct DescribeHistory {
    table: Vec<String>,
    limit: usize,
}

fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
    let table = syntax.name()?;
    let limit = if syntax.eat("LIMIT") { syntax.integer::<usize>()? } else { usize::MAX };
    boxed(DescribeHistory { table, limit })
}

impl Statement for DescribeHistory {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            // Predicates and counts in it tell of rows as they are stored.
            let opened = session.open_external(&self.table, Action::Read).await?;
            let Some(opened) = opened.filter(|opened| opened.placement.format == NAME) else {
                let name = spell(&self.table);
                return Err(Error::not_found(format!("there is no Delta table {name}"))
                    .with_hint(format!("for an Iceberg or a Hudi table, SELECT * FROM {name}.history")));
            };
            let zone = session.zone().to_owned();
            rows(&opened.io.storage, &opened.placement.location, i64::MAX, self.limit, &zone)
                .await
                .map(Outcome::batch)
        })
    }
}
