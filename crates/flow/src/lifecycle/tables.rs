//! `system.lifecycle`.

use arrow::array::RecordBatch;
use vatn_base::Result;
use vatn_catalog::Object;
use vatn_engine::extend::{Columns, SystemTable};
use vatn_engine::{Lake, Session};
use vatn_table::Predicate;
use vatn_table::lifecycle::TIME_TO_LIVE;

use super::age::Clock;
use super::{Tiering, TimeToLive};

pub(super) const SYSTEM_TABLES: &[SystemTable] =
    &[("system.lifecycle", |session| Box::pin(lifecycle(session)))];

#[derive(Default)]
struct Row {
    column: Option<String>,
    ttl: Option<String>,
    expired_before_ms: Option<i64>,
    tiering: Option<Tiering>,
    /// Cold files, their bytes, and the files that are due to be dropped and to move.
    figures: [Option<i64>; 4],
    problem: Option<String>,
}

impl Row {
    /// Whether the table has, or has had, a rule.
    async fn fill(&mut self, lake: &Lake, object: &Object) -> Result<bool> {
        let table = lake.load_table(object).await?;
        let (metadata, now) = (&table.metadata, lake.ambient().now_ms());
        (self.ttl, self.expired_before_ms) =
            (metadata.properties.get(TIME_TO_LIVE).cloned(), metadata.expired_before_ms());
        if self.ttl.is_none() && self.expired_before_ms.is_none() && table.paths.tiers().is_empty() {
            return Ok(false);
        }
        self.tiering = Tiering::of(object, &table)?;
        self.column = Clock::of(metadata).ok().and_then(|clock| clock.column_name());
        let files = table.plan(metadata.current_snapshot_id, &Predicate::Always).await?.tasks;
        let cold = files.iter().filter(|task| metadata.tier_of(&task.location).is_some());
        self.figures[0] = Some(cold.clone().count() as i64);
        self.figures[1] = Some(cold.map(|task| task.entry.file.bytes).sum());
        let expiring = TimeToLive::of(metadata)?.map(|rule| rule.select(&files, now));
        self.figures[2] = expiring.as_ref().map(|due| due.files.len() as i64);
        let moving = self.tiering.as_ref().map(|rule| rule.select(&table, &files, now)).transpose()?;
        self.figures[3] = moving.as_ref().map(|due| due.files.len() as i64);
        self.problem = expiring.iter().chain(&moving).find_map(|due| due.warning());
        Ok(true)
    }
}

async fn lifecycle(session: &mut Session) -> Result<RecordBatch> {
    let (lake, mut rows) = (session.lake().clone(), Vec::new());
    for (namespace, table) in crate::maintenance::visible_tables(session).await? {
        let mut row = Row::default();
        // One table that cannot be read must not hide the others.
        let filled = row.fill(&lake, &table).await;
        if filled != Ok(false) {
            row.problem = filled.err().map(|e| e.to_string()).or(row.problem);
            rows.push((namespace, table.name, row));
        }
    }
    let mut columns = Columns::of(&rows)
        .text("namespace", |(namespace, ..)| Some(namespace))
        .text("name", |(_, name, _)| Some(name))
        .text("time_column", |(.., row)| row.column.as_ref())
        .text("ttl", |(.., row)| row.ttl.as_ref())
        .time("expired_before", session.zone(), |(.., row)| row.expired_before_ms)
        .text("tier_after", |(.., row)| Some(&row.tiering.as_ref()?.after))
        .text("tier_location", |(.., row)| Some(row.tiering.as_ref()?.folder.as_str()))
        .text("storage_class", |(.., row)| row.tiering.as_ref()?.class);
    for (index, name) in
        ["cold_files", "cold_bytes", "files_to_expire", "files_to_move"].into_iter().enumerate()
    {
        columns = columns.long(name, |(.., row)| row.figures[index]);
    }
    columns.text("problem", |(.., row)| row.problem.as_ref()).finish()
}
