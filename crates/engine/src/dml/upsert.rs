//! Keeping one row for each key: the last, or the one with the greatest value in the sequence column.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::logical_expr::LogicalPlan;
use datafusion::scalar::ScalarValue;
use vatn_base::Result;
use vatn_table::properties::SEQUENCE_COLUMN;
use vatn_table::{FieldId, Schema};

use super::numbered::{ORDINAL, numbered};
use super::stage::{DELETE, MERGE, has_lineage, stage};
use super::{Target, quoted};
use crate::inspect::Columns;
use crate::procedure::{Arguments, Procedure};
use crate::scan::{FILE_COLUMN, POSITION_COLUMN, TableScan};
use crate::session::{Action, Outcome, Resource, Session};
use crate::syntax::{Fragment, Syntax, parse_text};
use crate::transaction::OpenTable;
use crate::write::{Leaving, Sketching, Twice, Write, Written};

/// A field's dotted name as SQL.
fn column(schema: &Schema, id: FieldId) -> String {
    schema
        .lineage_of(id)
        .unwrap_or_default()
        .iter()
        .map(|field| quoted(&field.name))
        .collect::<Vec<_>>()
        .join(".")
}

fn listed(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

/// How rows of the source `s` compete.
struct Contest {
    key: Vec<String>,
    sequence: Option<String>,
}

impl Contest {
    fn new(open: &OpenTable, key: &[FieldId]) -> Result<Self> {
        let (schema, declared) =
            (open.table.metadata.schema(), open.table.metadata.properties.get(SEQUENCE_COLUMN));
        let sequence = declared.map(|name| schema.resolve(std::slice::from_ref(name))).transpose();
        let sequence = sequence.map_err(|e| e.context(format!("the table's {SEQUENCE_COLUMN} is wrong")))?;
        Ok(Self {
            key: key.iter().map(|id| column(schema, *id)).collect(),
            sequence: sequence.map(|field| column(schema, field.id)),
        })
    }

    fn partition(&self) -> String {
        format!("PARTITION BY {}", listed(self.key.iter().map(|column| format!("s.{column}"))))
    }

    /// True of one row for each key.
    fn wins(&self) -> String {
        let first =
            self.sequence.as_ref().map(|column| format!("s.{column} DESC NULLS LAST, ")).unwrap_or_default();
        format!("row_number() OVER ({} ORDER BY {first}s.{ORDINAL} DESC) = 1", self.partition())
    }
}

async fn plan_over(
    session: &mut Session,
    sql: &str,
    given: &[(&str, Arc<dyn TableProvider>)],
) -> Result<LogicalPlan> {
    let query = Fragment::of(sql)?.query(&session.sql)?;
    session.plan_query_over(&query, given).await
}

fn source_columns(open: &OpenTable) -> String {
    listed(open.table.metadata.schema().fields.iter().map(|field| format!("s.{}", quoted(&field.name))))
}

/// Writes the winning rows, whatever the table holds.
pub(crate) async fn write_one_per_key(
    session: &mut Session,
    open: &OpenTable,
    rows: LogicalPlan,
    leaving: Leaving,
) -> Result<Written> {
    let contest = Contest::new(open, &open.table.metadata.schema().identifier_field_ids)?;
    let sql = format!("SELECT {} FROM s QUALIFY {}", source_columns(open), contest.wins());
    let plan = plan_over(session, &sql, &[("s", numbered(session, &rows).await?)]).await?;
    session.write_new(open, plan, Write { leaving, ..Write::sketching(Sketching::IfMany) }).await
}

/// Writes the winning rows, and marks the table's rows with their keys. If `stored_compete`, a stored row
/// with a greater sequence value stays instead.
pub(super) async fn write_over(
    session: &mut Session,
    open: &OpenTable,
    rows: LogicalPlan,
    key: &[FieldId],
    stored_compete: bool,
    leaving: Leaving,
) -> Result<Written> {
    let (contest, lineage) = (Contest::new(open, key)?, has_lineage(open));
    let on = contest
        .key
        .iter()
        .map(|column| format!("s.{column} <=> t.{column}"))
        .collect::<Vec<_>>()
        .join(" AND ");
    let current = contest.sequence.as_ref().filter(|_| stored_compete).map(|column| {
        let [new, old] =
            ["s", "t"].map(|side| format!("max({side}.{column}) OVER ({})", contest.partition()));
        format!("QUALIFY {old} IS NULL OR {new} >= {old}")
    });
    let sql = format!(
        "SELECT {}, {} t.{FILE_COLUMN}, t.{POSITION_COLUMN}, {} FROM s LEFT JOIN t ON {on} {}",
        source_columns(open),
        if lineage { "t._row_id, CAST(NULL AS BIGINT)," } else { "" },
        contest.wins(),
        current.unwrap_or_default(),
    );
    let given = [("s", numbered(session, &rows).await?), ("t", Arc::new(TableScan::of(session, open)?) as _)];
    let plan = plan_over(session, &sql, &given).await?;
    session
        .write_new(
            open,
            plan,
            Write { lineage, marks: Some(Twice::Allowed), leaving, ..Write::sketching(Sketching::IfMany) },
        )
        .await
}

/// Stages `rows` in place of those with the same key, and returns how many were written.
pub(crate) async fn upsert(
    session: &mut Session,
    open: &OpenTable,
    rows: LogicalPlan,
    key: &[FieldId],
) -> Result<u64> {
    session.authorize(Action::Delete, Resource::Object(&open.object)).await?;
    session.refuse_under_masks(&open.object, "upserting into").await?;
    let written = write_over(session, open, rows, key, true, Leaving::default()).await?;
    let count = written.rows();
    stage(session, open, written, Vec::new(), &MERGE).await.map(|()| count)
}

pub(crate) const DEDUPLICATE: &[Procedure] = &[Procedure {
    name: "deduplicate",
    parameters: &["table", "key", "sequence_column"],
    run: |session, arguments| Box::pin(deduplicate(session, arguments)),
}];

/// The columns that an argument names, as an array or with commas between.
fn columns_in(value: Option<&ScalarValue>, schema: &Schema) -> Result<Vec<FieldId>> {
    let names = match value {
        None => Vec::new(),
        Some(ScalarValue::List(list)) => vatn_formats::display_column(&list.value(0))?
            .into_iter()
            .flatten()
            .map(|name| vec![name])
            .collect(),
        Some(text) => parse_text(&text.to_string(), |syntax| syntax.list(Syntax::name))?,
    };
    names.iter().map(|name| Ok(schema.resolve(name)?.id)).collect()
}

async fn deduplicate(session: &mut Session, arguments: Arguments) -> Result<Outcome> {
    let open = session.open_for_writing(&arguments.table_name()?, Action::Delete).await?;
    session.authorize(Action::Read, Resource::Object(&open.object)).await?;
    let schema = open.table.metadata.schema();
    let choices = [
        columns_in(arguments.values.get("key"), schema)?,
        schema.identifier_field_ids.clone(),
        schema.fields.iter().map(|field| field.id).collect(),
    ];
    let mut contest =
        Contest::new(&open, &choices.into_iter().find(|key| !key.is_empty()).unwrap_or_default())?;
    if let Some(id) = columns_in(arguments.values.get("sequence_column"), schema)?.pop() {
        contest.sequence = Some(column(schema, id));
    }
    let target = Target::of(&open)?;
    let stored =
        plan_over(session, &format!("SELECT *, {} FROM {}", target.place(&open), target.source(&open)), &[])
            .await?;
    let losers =
        format!("SELECT s.{FILE_COLUMN}, s.{POSITION_COLUMN} FROM s QUALIFY NOT ({})", contest.wins());
    let plan = plan_over(session, &losers, &[("s", numbered(session, &stored).await?)]).await?;
    let marked = session
        .write(&open, plan, Write { deletes_only: true, marks: Some(Twice::Allowed), ..Write::default() })
        .await?;
    let count = [marked.touched as i64];
    stage(session, &open, marked, Vec::new(), &DELETE).await?;
    Columns::of(&count).long("deleted_rows_count", |count| Some(*count)).finish().map(Outcome::batch)
}
