//! Rewriting a group through a query plan, to sort it or to move it to the current partitions.

use std::sync::Arc;

use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::LogicalPlanBuilder;
use sqlparser::tokenizer::Token;
use vatn_base::{Error, Result};
use vatn_table::{DataFile, FieldId, ScanTask, SortField, TableMetadata, Transform};

use super::{pack, zorder};
use crate::Lift;
use crate::scan::{FileWork, TableScan};
use crate::session::Session;
use crate::ship::Execution;
use crate::syntax::{Syntax, parse_text};
use crate::transaction::OpenTable;
use crate::write::Write;

pub(super) struct Key {
    column: Vec<String>,
    transform: Transform,
    descending: bool,
    nulls_first: bool,
}

/// The order that the user asked for.
pub(super) enum Order {
    AsWritten,
    OfTable,
    By(Vec<Key>),
    Z(Vec<Vec<String>>),
}

/// An [`Order`], with its columns found.
pub(super) enum Strategy {
    Pack,
    Sort(Vec<SortField>),
    Z(Vec<FieldId>),
}

fn find(metadata: &TableMetadata, column: &[String], transform: &Transform) -> Result<FieldId> {
    let schema = metadata.schema();
    let field = schema.resolve(column)?;
    if !field.ty.is_primitive() || !transform.accepts(&field.ty) || schema.struct_path(field.id).is_none() {
        let spelled = transform.to_sql(&field.name);
        return Err(Error::invalid(format!("cannot sort by {spelled}, a column of type {}", field.ty)));
    }
    Ok(field.id)
}

pub(crate) fn z_columns(columns: &[Vec<String>], metadata: &TableMetadata) -> Result<Vec<FieldId>> {
    columns.iter().map(|column| find(metadata, column, &Transform::Identity)).collect()
}

impl Order {
    pub(super) fn of(strategy: Option<String>, sort_order: Option<String>) -> Result<Self> {
        match (strategy.map(|name| name.to_ascii_lowercase()).as_deref(), sort_order) {
            (None | Some("binpack"), None) => Ok(Self::AsWritten),
            (Some("binpack"), Some(_)) => Err(Error::invalid("the strategy binpack takes no sort_order")
                .with_hint("give strategy => 'sort'")),
            (Some("sort"), None) => Ok(Self::OfTable),
            (None | Some("sort"), Some(text)) => {
                parse_text(&text, Self::parse).map_err(|e| e.context("cannot read the argument sort_order"))
            }
            (Some(other), _) => Err(Error::invalid(format!("there is no strategy {other}"))
                .with_hint("give binpack or sort; a z-order is sort_order => 'zorder(a, b)'")),
        }
    }

    fn parse(syntax: &mut Syntax) -> Result<Self> {
        if syntax.sees_token(1, &Token::LParen) && syntax.eat("zorder") {
            return Self::parse_z(syntax);
        }
        let keys = syntax.list(|syntax| {
            let of = syntax.transform()?;
            let descending = syntax.eat_any(&["ASC", "DESC"]) == Some("DESC");
            let nulls = syntax.eat_any(&["NULLS FIRST", "NULLS LAST"]);
            let nulls_first = nulls.map_or(!descending, |nulls| nulls == "NULLS FIRST");
            Ok(Key { column: of.column, transform: of.transform, descending, nulls_first })
        });
        keys.map(Self::By)
    }

    pub(super) fn parse_z(syntax: &mut Syntax) -> Result<Self> {
        let enclosed = syntax.eat_token(&Token::LParen);
        let columns = syntax.list(Syntax::name)?;
        if enclosed {
            syntax.expect_token(&Token::RParen)?;
        }
        Ok(Self::Z(columns))
    }

    pub(super) fn bind(&self, metadata: &TableMetadata) -> Result<Strategy> {
        let field = |key: &Key| {
            let id = find(metadata, &key.column, &key.transform)?;
            Ok(SortField::new(id, key.transform.clone(), key.descending, key.nulls_first))
        };
        match self {
            Self::AsWritten => Ok(Strategy::Pack),
            Self::OfTable if metadata.sort_fields().is_empty() => {
                Err(Error::invalid("the table has no sort order")
                    .with_hint("give sort_order, or run ALTER TABLE … WRITE ORDERED BY"))
            }
            Self::OfTable => Ok(Strategy::Sort(metadata.sort_fields().to_vec())),
            Self::By(keys) => keys.iter().map(field).collect::<Result<_>>().map(Strategy::Sort),
            Self::Z(columns) => z_columns(columns, metadata).map(Strategy::Z),
        }
    }
}

pub(super) async fn write(
    session: &Session,
    open: &OpenTable,
    tasks: &[ScanTask],
    strategy: &Strategy,
    mut write: Write,
) -> Result<Vec<DataFile>> {
    let scan = TableScan::of(session, open)?.only(tasks.iter().cloned().map(FileWork::new).collect());
    let (schema, columns) = pack::stored_columns(&scan, open)?;
    let rows = LogicalPlanBuilder::scan("files", provider_as_source(Arc::new(scan)), Some(columns));
    let mut plan = rows.and_then(LogicalPlanBuilder::build).lift()?;
    let mut order = Vec::new();
    match strategy {
        // Each task would write a small file of its own.
        Strategy::Pack
            if write.execution == Some(Execution::Cluster)
                && open.table.metadata.spec().is_unpartitioned() =>
        {
            write.state = Some(pack::in_order(session));
        }
        Strategy::Pack => {}
        Strategy::Sort(fields) => order.clone_from(fields),
        Strategy::Z(ids) => {
            let rows = tasks.iter().map(|task| task.entry.file.rows as u64).sum();
            plan = zorder::sorted(session, plan, &schema, ids, rows).await?;
        }
    }
    Ok(session.write(open, plan, Write { order: Some(order), ..write }).await?.files)
}
