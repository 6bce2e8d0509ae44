//! Pages that neither repeat nor skip a row.
//!
//! Every page reads the commit that the first one read, in a total order. Some results change even so, as those of
//! files and of other databases do. So a cursor also holds a digest of all the rows before it, which the next page
//! works out again.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{DataType, Field, Schema};
use futures::TryStreamExt;
use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};
use sqlparser::ast::{self, OrderByKind, PipeOperator, SetExpr};
use vatn_base::{Error, Result};
use vatn_dialect::{engine_error, to_text};
use vatn_engine::{Lake, Rows};

/// The last column of a page. It is NULL on the last one.
pub const NEXT_CURSOR: &str = "_next_cursor";
/// A cursor shows its holder the past, which must not become a way to rows that were deleted long ago.
const CURSOR_LIFE_MS: i64 = 3_600_000;
pub(super) const START_AGAIN: &str = "start again from the first page";

#[derive(Serialize, Deserialize)]
pub(super) struct Cursor {
    pub(super) commit: i64,
    /// When the first page was read.
    pub(super) now_ms: i64,
    /// How many rows earlier pages had, and their digest.
    pub(super) offset: usize,
    digest: Option<[u8; 8]>,
}

impl Cursor {
    pub(super) fn first(commit: i64, now_ms: i64) -> Self {
        Self { commit, now_ms, offset: 0, digest: None }
    }

    /// Sealed, so that nobody can choose their own commit, and in characters that a URL takes as they are.
    fn seal(&self, lake: &Lake, purpose: &str) -> Result<String> {
        let json =
            serde_json::to_string(self).map_err(|e| Error::internal("cannot write a cursor").because(e))?;
        Ok(lake.seal(&json, purpose)?.replace('+', "-").replace('/', "_").replace('=', "~").replace(':', "."))
    }

    pub(super) fn open(lake: &Lake, text: &str, purpose: &str) -> Result<Self> {
        let sealed = text.replace('-', "+").replace('_', "/").replace('~', "=").replace('.', ":");
        let cursor: Option<Self> =
            lake.unseal(&sealed, purpose).ok().and_then(|json| serde_json::from_str(&json).ok());
        match cursor {
            Some(cursor) if lake.ambient().now_ms() - cursor.now_ms <= CURSOR_LIFE_MS => Ok(cursor),
            Some(_) => Err(Error::invalid("the _cursor has expired, an hour after the first page")
                .with_hint(START_AGAIN)),
            None => Err(Error::invalid("the _cursor does not belong to this call")
                .because("one serves the same user, with the same parameters, until the endpoint is replaced")
                .with_hint(START_AGAIN)),
        }
    }
}

/// Breaks the ties of the query's own order by each of its columns in turn.
pub(super) fn order_totally(query: &mut ast::Query, columns: usize) {
    let position = |at: usize| ast::OrderByExpr {
        expr: ast::Expr::value(ast::Value::Number(at.to_string(), false)),
        options: ast::OrderByOptions::default(),
        with_fill: None,
    };
    let keys = (1..=columns).map(position);
    if let Some(last) =
        query.pipe_operators.iter().rposition(|step| !matches!(step, PipeOperator::Limit { .. }))
    {
        return match &mut query.pipe_operators[last] {
            PipeOperator::OrderBy { exprs } => exprs.extend(keys),
            _ => query.pipe_operators.insert(last + 1, PipeOperator::OrderBy { exprs: keys.collect() }),
        };
    }
    match (query.order_by.as_mut().map(|order| &mut order.kind), &mut *query.body) {
        (Some(OrderByKind::Expressions(own)), _) => own.extend(keys),
        (Some(OrderByKind::All(_)), _) => {}
        (None, SetExpr::Query(inner)) => order_totally(inner, columns),
        (None, body) => {
            let mut own = match body {
                SetExpr::Select(select) => std::mem::take(&mut select.sort_by),
                _ => Vec::new(),
            };
            own.extend(keys);
            query.order_by = Some(ast::OrderBy { kind: OrderByKind::Expressions(own), interpolate: None })
        }
    }
}

fn lift<T>(result: Result<T, arrow::error::ArrowError>) -> Result<T> {
    result.map_err(|error| engine_error(error.into()))
}

fn absorb(digest: &mut Context, rows: &RecordBatch) -> Result<()> {
    // A sum of doubles differs in its last digits with the order in which threads finish.
    let text = |column: &ArrayRef| match column.data_type() {
        DataType::Float64 => to_text(&lift(cast(column, &DataType::Float32))?),
        _ => to_text(column),
    };
    let (columns, mut bytes) = (rows.columns().iter().map(text).collect::<Result<Vec<_>>>()?, Vec::new());
    let mut columns: Vec<_> = columns.iter().map(|column| column.iter()).collect();
    for _ in 0..rows.num_rows() {
        for cell in columns.iter_mut().filter_map(Iterator::next) {
            // No text holds either of these bytes.
            bytes.extend(cell.map_or(&[0xfe][..], str::as_bytes));
            bytes.push(0xff);
        }
    }
    digest.update(&bytes);
    Ok(())
}

fn summary(digest: &Context) -> Option<[u8; 8]> {
    digest.clone().finish().as_ref().first_chunk().copied()
}

/// The `size` rows after the cursor. `rows` start at the very first, and go one past the page if they can.
pub(super) async fn read(
    mut rows: Rows,
    cursor: Cursor,
    size: usize,
    (lake, purpose): (&Lake, &str),
) -> Result<RecordBatch> {
    let (mut digest, mut to_skip, mut rest) = (Context::new(&SHA256), cursor.offset, Vec::new());
    while let Some(batch) = rows.try_next().await? {
        let skipped = to_skip.min(batch.num_rows());
        absorb(&mut digest, &batch.slice(0, skipped))?;
        to_skip -= skipped;
        rest.extend((skipped < batch.num_rows()).then(|| batch.slice(skipped, batch.num_rows() - skipped)));
    }
    if cursor.digest.is_some() && (to_skip > 0 || cursor.digest != summary(&digest)) {
        return Err(Error::invalid(
            "the rows before the _cursor have changed, so a page would repeat or skip some",
        )
        .because("the query is random or reads what has no snapshots, or your access has changed")
        .with_hint(START_AGAIN));
    }
    let schema = rows.schema();
    let loose = schema.fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
    let mut fields: Vec<_> = loose.collect();
    let rest = lift(concat_batches(&Arc::new(Schema::new(fields.clone())), &rest))?;
    let (page, mut next) = (rest.slice(0, size.min(rest.num_rows())), None);
    if rest.num_rows() > size {
        absorb(&mut digest, &page)?;
        next = Some(
            Cursor { offset: cursor.offset + size, digest: summary(&digest), ..cursor }
                .seal(lake, purpose)?,
        );
    }
    fields.push(Field::new(NEXT_CURSOR, DataType::Utf8, true));
    let cursors: StringArray = std::iter::repeat_n(next.as_deref(), page.num_rows()).collect();
    lift(RecordBatch::try_new(
        Arc::new(Schema::new(fields)),
        [page.columns(), &[Arc::new(cursors) as ArrayRef]].concat(),
    ))
}
