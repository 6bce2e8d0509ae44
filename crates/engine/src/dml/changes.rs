//! `table_changes`: the net difference in rows between two snapshots.
//!
//! Each snapshot's changed files are read as they were before it, counting -1, and after it, counting +1.
//! Rows that were only carried over add up to nothing.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, Union, lit};
use vatn_base::{Error, Result};
use vatn_table::read::DeleteReader;
use vatn_table::{Content, DataFile, FieldId, Operation, Predicate, ScanTask, Schema};

use super::quoted;
use crate::Lift;
use crate::query::{Call, Version};
use crate::scan::{FileWork, TableScan};
use crate::session::{Action, Session};
use crate::syntax::{Fragment, Syntax, parse_text};
use crate::write::columns_of;

const USAGE: &str = "write table_changes('table', from[, to]), each a snapshot's id, a branch or a tag; identifier_columns => 'a, b' pairs updates";

/// The rows of `these` that `those` may lack. Where only position deletes differ, they tell which.
pub(super) async fn differing(
    reader: &DeleteReader,
    these: &[ScanTask],
    those: &[ScanTask],
) -> Result<Vec<FileWork>> {
    let deletes = |task: &ScanTask, content: Content| {
        let files = task.deletes.iter().map(|delete| &delete.entry.file);
        files.filter(|file| file.content == content).map(DataFile::key).collect::<HashSet<_>>()
    };
    let known: HashMap<_, _> = those.iter().map(|task| (&task.entry.file.path, task)).collect();
    let mut files = Vec::new();
    for task in these {
        let (path, mut work) = (&task.entry.file.path, FileWork::new(task.clone()));
        let agrees = |other: &ScanTask, content| deletes(task, content) == deletes(other, content);
        if let Some(other) = known.get(path).filter(|other| agrees(other, Content::EqualityDeletes)) {
            if agrees(other, Content::PositionDeletes) {
                continue;
            }
            let only =
                reader.positions(path, &other.deletes).await? - reader.positions(path, &task.deletes).await?;
            if only.is_empty() {
                continue;
            }
            work = work.only(&only);
        }
        files.push(work);
    }
    Ok(files)
}

pub(crate) async fn table_changes(session: &mut Session, call: Call) -> Result<Arc<dyn TableProvider>> {
    let (name, from, to) = match call.positional.as_slice() {
        [name, from] => (name, from, vatn_table::MAIN),
        [name, from, to] => (name, from, to.as_str()),
        _ => return Err(Error::invalid("table_changes has the wrong number of arguments").with_hint(USAGE)),
    };
    let name = parse_text(name, |syntax| syntax.name())?;
    if session.names_external(&name).await? {
        return session.provide_external_changes(&name, &call).await;
    }
    let open = session.open_table(&name, Action::Query).await?;
    let metadata = &open.table.metadata;
    let ((from, _), (to, mut schema)) =
        (Version::Named(from.clone()).find(metadata)?, Version::Named(to.to_owned()).find(metadata)?);
    let steps = metadata.snapshots_between(from, to).ok_or_else(|| {
        Error::invalid("the first snapshot is not an ancestor of the second, or one between them has expired")
            .with_hint(USAGE)
    })?;
    for (_, value) in call.options.iter().filter(|(option, _)| option == "columns") {
        if !value.eq_ignore_ascii_case("current") {
            return Err(Error::invalid(format!("the option columns takes 'current', not {value:?}")));
        }
        schema = metadata.schema().clone();
    }
    let mut key = schema.identifier_field_ids.clone();
    for (option, value) in call.options.iter().filter(|(option, _)| option != "columns") {
        if option != "identifier_columns" {
            return Err(Error::invalid(format!("table_changes has no option {option}")).with_hint(USAGE));
        }
        key = parse_text(value, |syntax| syntax.list(Syntax::name))?
            .iter()
            .map(|column| Ok(schema.resolve(column)?.id))
            .collect::<Result<_>>()?;
    }
    let scan = TableScan::new(session, &open.name, &open.table, schema.clone(), to)?;
    let guarded = session.guarded(&open, &scan, None).await?;
    // Rows are compared whole, so a column that the reader is refused can only be left out.
    let mut schema = Schema::clone(&schema);
    if let Some(guarded) = &guarded {
        let all = std::mem::take(&mut schema.fields).into_iter().enumerate();
        schema.fields = all.filter(|(at, _)| !guarded.is_refused(*at)).map(|(_, field)| field).collect();
        if schema.fields.is_empty() {
            return Err(Error::denied(format!("{} may read no column of {}", session.principal, open.name)));
        }
        if key.iter().any(|id| schema.field(*id).is_none()) {
            key.clear();
        }
    }
    let schema = Arc::new(schema);
    let by_row_id = key.is_empty() && metadata.format_version >= 3 && guarded.is_none();
    let ids: Vec<_> =
        schema.fields.iter().map(|field| field.id).chain(by_row_id.then_some(FieldId::ROW_ID)).collect();
    let part = |files, sign: i64, step: usize, snapshot: i64| -> Result<Arc<LogicalPlan>> {
        let source = provider_as_source(match &guarded {
            Some(guarded) => Arc::new(guarded.only(files)),
            None => Arc::new(scan.clone().only(files)),
        });
        let rows = LogicalPlanBuilder::scan("files", source, Some(scan.positions_of(&ids)?)).lift()?;
        let own = columns_of(rows.plan())
            .into_iter()
            .enumerate()
            .map(|(index, column)| column.alias(format!("c{index}")));
        let marks =
            [lit(sign).alias("sign"), lit(step as i64).alias("step"), lit(snapshot).alias("snapshot")];
        rows.project(own.chain(marks)).and_then(LogicalPlanBuilder::build).map(Arc::new).lift()
    };
    let mut parts = vec![part(Vec::new(), 0, 0, 0)?, part(Vec::new(), 0, 0, 0)?];
    let (storage, footers) = (open.table.io.storage.clone(), session.lake.footers().clone());
    let reader = DeleteReader::new(storage, footers, metadata.clone());
    let mut only_adds = true;
    let mut before = open.table.plan(from, &Predicate::Always).await?.tasks;
    for (step, snapshot) in steps.iter().rev().enumerate() {
        let after = open.table.plan(Some(snapshot.snapshot_id), &Predicate::Always).await?.tasks;
        if snapshot.operation() != Operation::Replace {
            let (gone, come) =
                (differing(&reader, &before, &after).await?, differing(&reader, &after, &before).await?);
            only_adds &= gone.is_empty();
            for (files, sign) in [(gone, -1), (come, 1)].into_iter().filter(|(files, _)| !files.is_empty()) {
                parts.push(part(files, sign, step, snapshot.snapshot_id.0)?);
            }
        }
        before = after;
    }
    let signed =
        Arc::new(ViewTable::new(LogicalPlan::Union(Union::try_new_with_loose_types(parts).lift()?), None));

    let count = schema.fields.len();
    let columns = (0..count).map(|index| format!("c{index}")).collect::<Vec<_>>().join(", ");
    let named = schema
        .fields
        .iter()
        .enumerate()
        .map(|(index, field)| format!("c{index} AS {}", quoted(&field.name)))
        .collect::<Vec<_>>()
        .join(", ");
    let key_column = |id: &FieldId| {
        let (path, lineage) = schema.struct_path(*id).zip(schema.lineage_of(*id))?;
        Some(
            lineage[1..]
                .iter()
                .fold(format!("c{}", path[0]), |sql, field| format!("{sql}.{}", quoted(&field.name))),
        )
    };
    let paired = match key
        .iter()
        .filter_map(key_column)
        .chain(by_row_id.then(|| "row_id".to_owned()))
        .collect::<Vec<_>>()
        .join(", ")
    {
        key if key.is_empty() => "false".to_owned(),
        key => format!(
            "min(net) OVER (PARTITION BY {key}) < 0 AND max(net) OVER (PARTITION BY {key}) > 0 {}",
            if by_row_id { "AND row_id IS NOT NULL" } else { "" }
        ),
    };
    let row_id = if by_row_id { format!("min(c{count})") } else { "0".to_owned() };
    let sql = format!(
        "WITH steps AS (SELECT {columns}, step, snapshot, sum(sign) AS net, {row_id} AS row_id FROM signed GROUP BY {columns}, step, snapshot HAVING sum(sign) <> 0),
         whole AS (SELECT {columns}, sum(net) AS net, max_by(snapshot, step) AS snapshot, max_by(row_id, step) AS row_id FROM steps GROUP BY {columns}),
         labelled AS (SELECT *, {paired} AS paired FROM whole WHERE net <> 0)
         SELECT {named},
           CASE WHEN paired AND net < 0 THEN 'UPDATE_BEFORE' WHEN paired THEN 'UPDATE_AFTER' WHEN net < 0 THEN 'DELETE' ELSE 'INSERT' END AS _change_type,
           snapshot AS _snapshot_id
         FROM labelled LATERAL VIEW explode(array_repeat(0, CAST(abs(net) AS INT))) copies AS copy"
    );
    // Where nothing has gone, no row has to be compared with any other.
    let added = format!("SELECT {named}, 'INSERT' AS _change_type, snapshot AS _snapshot_id FROM signed");
    let query = Fragment::of(if only_adds { &added } else { &sql })?.query(&session.sql)?;
    let changes = ViewTable::new(session.plan_query_over(&query, &[("signed", signed)]).await?, None);
    let source = session.source_for(&open.object, Some(&schema), to);
    Ok(session.traced(Arc::new(changes), source))
}
