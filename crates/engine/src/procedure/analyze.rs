//! `ANALYZE TABLE` and `compute_table_stats`: counting each column's distinct values, for the optimiser.

use std::sync::Arc;

use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::LogicalPlanBuilder;
use vatn_base::{Error, Result};
use vatn_storage::Location;
use vatn_table::{Field, Schema, SnapshotId, Staged, Table};

use super::{Arguments, Procedure, open_to_alter};
use crate::inspect::Columns;
use crate::scan::TableScan;
use crate::session::{Outcome, Session};
use crate::syntax::{Running, Statement, Syntax, boxed};
use crate::transaction::OpenTable;
use crate::{Lift, counted};

pub(super) const PROCEDURES: &[Procedure] = &[Procedure {
    name: "compute_table_stats",
    parameters: &["table", "snapshot_id", "columns"],
    run: |session, arguments| Box::pin(compute_table_stats(session, arguments)),
}];

/// The named columns or, with no names, all that have distinct counts.
pub(crate) fn chosen(schema: &Schema, names: &[String]) -> Result<Vec<Field>> {
    let named = names.iter().map(|name| schema.resolve(std::slice::from_ref(name)));
    let named = named.collect::<Result<Vec<_>>>()?;
    if let Some(nested) = named.iter().find(|field| !field.ty.is_primitive()) {
        return Err(Error::invalid(format!(
            "column {} is of type {}, which has no distinct count",
            nested.name, nested.ty
        ))
        .with_hint("name only columns that are not structs, arrays or maps"));
    }
    let is_wanted = |field: &&Field| field.ty.is_primitive() && (named.is_empty() || named.contains(field));
    Ok(schema.fields.iter().filter(is_wanted).cloned().collect())
}

/// Stages a statistics file for a snapshot, and returns it with the number of columns and of rows. There
/// is none if there is nothing to count.
async fn analyze(
    session: &mut Session,
    open: &OpenTable,
    snapshot: Option<SnapshotId>,
    names: &[String],
) -> Result<Option<(Location, usize, u64)>> {
    let (table, metadata) = (&open.table, &open.table.metadata);
    let schema = match snapshot {
        Some(id) if snapshot != open.head() => metadata.schema_of(metadata.snapshot(id)?)?,
        _ => metadata.schema(),
    };
    let fields = chosen(schema, names)?;
    let Some(id) = snapshot.filter(|_| !fields.is_empty()) else { return Ok(None) };
    let scan = TableScan::new(session, &open.name, table, schema.clone(), snapshot)?;
    let columns = scan.positions_of(&fields.iter().map(|field| field.id).collect::<Vec<_>>())?;
    let plan = LogicalPlanBuilder::scan("rows", provider_as_source(Arc::new(scan)), Some(columns));
    let sketches = session.sketch(&plan.and_then(LogicalPlanBuilder::build).lift()?, &fields).await?;
    if sketches.rows() == 0 {
        return Ok(None);
    }
    let Staged { updates, mut files } = table.statistics_of(&sketches, metadata.snapshot(id)?).await;
    let Some((location, bytes)) = files.pop() else { return Ok(None) };
    session.transaction.new_files().record(location.clone());
    table.io.storage.write(&location, bytes).await?;
    let edit = move |table: &Table| match table.metadata.snapshot(id) {
        Ok(_) => Ok(updates.clone()),
        Err(_) => Err(Error::conflict(format!("another commit expired snapshot {id}"))),
    };
    session.transaction.edit(open, edit).await?;
    Ok(Some((location, fields.len(), sketches.rows())))
}

async fn compute_table_stats(session: &mut Session, arguments: Arguments) -> Result<Outcome> {
    session.refuse_in_transaction(arguments.procedure)?;
    let open = arguments.table(session).await?;
    let snapshot = arguments.long("snapshot_id")?.map(SnapshotId).or(open.head());
    let made = analyze(session, &open, snapshot, &arguments.texts("columns")?.unwrap_or_default()).await;
    let made = made.map_err(|e| e.context(format!("cannot analyze {}", open.name)))?;
    Columns::of(made.as_slice())
        .text("statistics_file", |(file, ..)| Some(file.as_str()))
        .finish()
        .map(Outcome::batch)
}

struct Analyze {
    table: Vec<String>,
    columns: Vec<String>,
}

pub(super) fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
    syntax.refuse(&[
        ("TABLES IN", "analyze one table at a time"),
        ("TABLES COMPUTE", "analyze one table at a time"),
    ])?;
    syntax.eat("TABLE");
    let (table, mut columns) = (syntax.name()?, Vec::new());
    syntax.refuse(&[("PARTITION", "distinct counts are kept for the whole table")])?;
    if syntax.eat("COMPUTE") {
        syntax.expect("STATISTICS")?;
        syntax.refuse(&[("NOSCAN", "row counts and sizes are always current, with no ANALYZE")])?;
        if !syntax.eat("FOR ALL COLUMNS") && syntax.eat("FOR COLUMNS") {
            columns = syntax.list(Syntax::word)?;
        }
    }
    boxed(Analyze { table, columns })
}

impl Statement for Analyze {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.refuse_in_transaction("ANALYZE")?;
            if session.names_external(&self.table).await? {
                return session.analyze_external(&self.table, &self.columns).await;
            }
            let open = open_to_alter(session, &self.table).await?;
            let made = analyze(session, &open, open.head(), &self.columns).await;
            Ok(Outcome::done(match made.map_err(|e| e.context(format!("cannot analyze {}", open.name)))? {
                Some((_, columns, rows)) => {
                    let (columns, rows) = (counted(columns as u64, "column"), counted(rows, "row"));
                    format!("Analyzed {columns} and {rows} of {}", open.name)
                }
                None => format!("Nothing to do: {} has no values to count", open.name),
            }))
        })
    }
}
