//! `system.lineage` and `system.lineage_history`.

use arrow::array::RecordBatch;
use vatn_base::Result;
use vatn_engine::Session;
use vatn_engine::extend::{Columns, SystemTable};

use super::graph::{Graph, Row, Sight};

pub(super) const TABLES: &[SystemTable] = &[
    ("system.lineage", |session| Box::pin(lineage(session))),
    ("system.lineage_history", |session| Box::pin(history(session))),
];

/// Adds the columns of `system.lineage`.
pub(super) fn describe<'a>(columns: Columns<'a, Row<'a>>, sight: &Sight, zone: &str) -> Result<RecordBatch> {
    columns
        .text("source_table", |row| Some(&row.source.0))
        .text("source_column", |row| row.source.1.as_ref())
        .text("target_table", |row| Some(&row.target.0))
        .text("target_column", |row| row.target.1.as_ref())
        .text("kind", |row| Some(row.kind.as_str()))
        .flag("masked", |row| Some(row.is_masked))
        .text("source_type", |row| Some(sight.kind(&row.link.source)))
        .text("target_type", |row| Some(sight.kind(&row.link.target)))
        .text("via", |row| Some(&row.link.via))
        .text("job", |row| row.link.last.job.as_ref())
        .text("operation", |row| Some(&row.link.last.operation))
        .text("written_by", |row| Some(&row.link.last.principal))
        .time("written_at", zone, |row| Some(row.link.last.landed?.1))
        .long("commit_number", |row| Some(row.link.last.landed?.0?.0))
        .long("source_snapshot_id", |row| row.link.source_snapshot)
        .long("target_snapshot_id", |row| row.link.last.snapshot)
        .finish()
}

async fn lineage(session: &mut Session) -> Result<RecordBatch> {
    let graph = Graph::load(session).await?;
    let mut steps = Vec::new();
    for entry in graph.ledger.entries().filter(|entry| graph.sight.shows_link(&entry.link)) {
        steps.extend(entry.edges.iter().map(|edge| (0, &entry.link, edge)));
    }
    let rows = graph.rows(session, steps).await?;
    describe(Columns::of(&rows), &graph.sight, session.zone())
}

async fn history(session: &mut Session) -> Result<RecordBatch> {
    let (mut sight, lake) = (Sight::of(session).await?, session.lake().clone());
    let writes = match lake.catalog().await? {
        Some(catalog) => catalog.traced_writes().await?,
        None => Vec::new(),
    };
    let mut rows = Vec::new();
    for write in writes.iter().rev() {
        for (source, snapshot) in &write.sources {
            sight.learn_ownership(session, [source, &write.target]).await?;
            if sight.shows(source, &write.target, sight.is_principal(&write.stamp.principal), false) {
                rows.push((write, source, *snapshot));
            }
        }
    }
    Columns::of(&rows)
        .time("written_at", session.zone(), |(write, ..)| Some(write.stamp.landed?.1))
        .long("commit_number", |(write, ..)| Some(write.stamp.landed?.0?.0))
        .text("source_table", |(_, source, _)| sight.name(source))
        .long("source_snapshot_id", |(.., snapshot)| *snapshot)
        .text("target_table", |(write, ..)| sight.name(&write.target))
        .text("target_branch", |(write, ..)| write.branch.as_ref())
        .long("target_snapshot_id", |(write, ..)| write.stamp.snapshot)
        .text("operation", |(write, ..)| Some(&write.stamp.operation))
        .text("job", |(write, ..)| write.stamp.job.as_ref())
        .text("written_by", |(write, ..)| Some(&write.stamp.principal))
        .text("id", |(write, ..)| Some(write.id.to_string()))
        .finish()
}
