//! `ERASE FROM`: some rows, out of every file that the lake keeps.
//!
//! The table itself comes last, after what is derived from it, its rejects and the audit log. Its rows are
//! what finds those, so a statement that is cut short anywhere can be run again.

mod beyond;
mod log;
mod related;
mod report;
mod values;

use std::sync::Arc;

use vatn_base::{Error, ErrorKind, Result};
use vatn_catalog::{Family, Kind, Object, ObjectId};
use vatn_engine::erase::{Condition, Eraser, Selector, SweptFiles};
use vatn_engine::extend::{Action, Rule, Running, Statement, Syntax, boxed, spell};
use vatn_engine::{Extensions, Outcome, Session};

use related::Holder;
use report::{Line, Report};
use values::Gathering;

const GRAMMAR: &[Rule] = &[("ERASE FROM", Erase::parse)];

pub(crate) fn plug(extensions: &mut Extensions) {
    extensions.grammar.push(GRAMMAR);
    extensions.commit_guards.push(Arc::new(SweptFiles));
}

struct Erase {
    table: Vec<String>,
    condition: Condition,
    goes_downstream: bool,
}

/// A table that has been erased from, and whose folder is yet to be swept.
struct Done {
    table: ObjectId,
    /// Its line in the report.
    line: usize,
    /// Its name, if it had distinct counts.
    to_analyze: Option<Vec<String>>,
}

impl Erase {
    fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
        let table = syntax.name()?;
        let is_aliased =
            syntax.eat("AS") || !syntax.at_end() && !syntax.sees("WHERE") && !syntax.sees("WITH");
        let alias = if is_aliased { syntax.word()? } else { table.last().cloned().unwrap_or_default() };
        syntax
            .expect("WHERE")
            .map_err(|e| e.with_hint("ERASE cannot be undone, and so takes a condition"))?;
        let condition = Condition::parse(syntax, &alias)?;
        boxed(Self { table, condition, goes_downstream: syntax.eat("WITH DOWNSTREAM") })
    }

    async fn erase(&self, session: &mut Session, name: &str, table: Object) -> Result<Report> {
        let start = session.lake().create_catalog().await?.last_commit().await?;
        let reading = self.condition.reading(session, &table, name).await?;
        let metadata = session.table_of(&table).await?.metadata;
        let mut columns = reading.columns.clone();
        if columns.is_empty() {
            columns.extend(metadata.schema().fields.iter().map(|field| (field.name.clone(), field.id)));
        }
        let selectors =
            vec![Selector::Where { condition: self.condition.clone(), columns, spares_nulls: false }];
        let mut eraser = Eraser::new(&table, name, selectors.clone());
        let mut gathering = Gathering::new(&reading, &metadata);
        eraser.preview(session, &mut |rows| gathering.add(rows)).await?;
        let (values, mut report) = (Arc::new(gathering.finish()?), Report::default());
        if values.is_partial {
            report.unreached(
                "rejects and the audit log",
                "log",
                "so many rows pass that not all their values were sought: erase fewer at a time",
            );
        }

        let source = Holder::new(session, table, "table", selectors).await?;
        let mut holders = vec![source];
        Box::pin(related::derived(session, self, &reading, &mut holders, &mut report)).await?;
        Box::pin(related::beside(session, &values, &mut holders, &mut report)).await?;
        Box::pin(beyond::out_of_reach(session, &holders, &mut report)).await?;
        Box::pin(beyond::sharers(session, &holders, &mut report)).await?;
        Box::pin(beyond::views(session, &values, &mut report)).await?;

        let lake = session.lake().clone();
        lake.flush_audit().await;
        lake.create_catalog().await?.note_erasure(lake.ambient().now_ms()).await?;
        let mut done = Vec::new();
        for holder in &holders[1..] {
            let eraser = Eraser::new(&holder.table, &holder.name, holder.selectors.clone());
            match Box::pin(apply(session, holder, eraser, &mut report)).await {
                Err(e)
                    if matches!(
                        e.kind(),
                        ErrorKind::Invalid | ErrorKind::Unsupported | ErrorKind::Data | ErrorKind::Denied
                    ) =>
                {
                    report.unreached(&holder.name, holder.kind, e.message());
                }
                applied => {
                    done.extend(applied.map_err(|e| e.context(format!("cannot erase from {}", holder.name)))?)
                }
            }
        }
        Box::pin(log::redact(session, &values, &holders, &mut report)).await?;
        done.extend(Box::pin(apply(session, &holders[0], eraser, &mut report)).await?);
        let finished = Box::pin(finish(session, &done, &mut report)).await;
        finished
            .map_err(|e| e.context("the rows are gone, but not all their files").with_hint("run it again"))?;
        if let Err(error) = Box::pin(lake.empty_caches()).await {
            report.pending(
                "the data cache",
                "cache",
                &format!("it could not be emptied: {}; run CLEAR CACHE", error.message()),
            );
        }
        Box::pin(beyond::written_since(session, start, &holders, &mut report)).await?;
        Box::pin(log::wipe(session, &values, &mut report)).await?;
        Ok(report)
    }
}

/// Erases from one table, and gives it if vatn may delete its files.
async fn apply(
    session: &mut Session,
    holder: &Holder,
    eraser: Eraser,
    report: &mut Report,
) -> Result<Option<Done>> {
    let erased = eraser.erase(session).await?;
    let line = report.add(Line {
        rows: Some(erased.rows),
        files: Some(erased.files),
        ..Line::erased(&holder.name, holder.kind)
    });
    erased.doubts.iter().for_each(|doubt| report.unreached(&holder.name, holder.kind, doubt));
    let why = erased
        .not_owned
        .as_deref()
        .unwrap_or("it lies outside the table's folder, where vatn deletes nothing");
    let caution = match session.lake().source_location(&holder.table)? {
        Some(folder) => {
            format!("; that breaks any table in {folder} that still lists it, so remove the rows there first")
        }
        None => String::new(),
    };
    for file in &erased.foreign {
        report.unreached(
            file,
            "file",
            &format!("{} no longer uses it, so delete it yourself: {why}{caution}", holder.name),
        );
    }
    if erased.not_owned.is_some() {
        report.unreached(
            &holder.name,
            holder.kind,
            &format!("files that it stopped using earlier may hold the rows: {why}"),
        );
        return Ok(None);
    }
    Ok(Some(Done {
        table: holder.table.id,
        line,
        to_analyze: erased.had_statistics.then(|| holder.path.clone()),
    }))
}

/// Deletes the files that the tables do not need, and counts their distinct values again.
async fn finish(session: &mut Session, done: &[Done], report: &mut Report) -> Result<()> {
    let tables: Vec<_> = done.iter().map(|done| done.table).collect();
    let (swept, readers) = session.sweep(&tables).await?;
    for (done, swept) in done.iter().zip(swept) {
        report.swept(done.line, &swept, &readers);
    }
    for name in done.iter().filter_map(|done| done.to_analyze.as_ref()) {
        let analyze = format!("ANALYZE TABLE {}", spell(name));
        if let Err(error) = session.execute_within(&analyze).await {
            session.warn(format!("run {analyze}, which has failed: {}", error.message()));
        }
    }
    Ok(())
}

impl Statement for Erase {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.refuse_in_transaction("ERASE")?;
            session.take_turn().await?;
            let (name, table) = session.open_object(Family::Relation, &self.table, Action::Own).await?;
            if table.kind != Kind::Table {
                return Err(Error::invalid(format!("{name} is a view, and holds no rows"))
                    .with_hint("erase from the tables that it reads"));
            }
            let report = Box::pin(self.erase(session, &name, table)).await;
            report.map_err(|e| e.context(format!("cannot erase from {name}")))?.outcome(session)
        })
    }
}
