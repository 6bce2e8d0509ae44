//! Expressions that depend on nothing but their row, so that the same row always gives the same result.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::LogicalPlan;
use sqlparser::ast;
use vatn_base::Error;
use vatn_table::Field;

use super::carry::{has_node, is_plain};
use super::{Program, Transform};
use crate::intake::Destination;
use crate::intake::conform::{Faults, Traced};
use crate::session::Session;
use crate::syntax::Running;

/// These are bound to the statement's time before a plan could show them.
const CLOCKS: [&str; 7] =
    ["now", "current_timestamp", "current_date", "curdate", "today", "localtimestamp", "current_time"];

/// A query of [`SOURCE`](crate::intake::SOURCE) that only computes and filters.
pub struct RowMap {
    program: Program,
    /// Each column that it gives, with the positions of those that it is made of.
    pub outputs: Vec<(Field, BTreeSet<usize>)>,
    /// The positions of the columns that its filter reads.
    pub deciding: BTreeSet<usize>,
}

fn reads_clock(expr: &ast::Expr) -> bool {
    let ast::Expr::Function(function) = expr else { return false };
    let name = function.name.to_string().to_lowercase();
    CLOCKS.contains(&name.as_str()) || name == "unix_timestamp" && function.args.to_string() == "()"
}

fn is_impure(node: &LogicalPlan) -> bool {
    !is_plain(node)
        || matches!(node, LogicalPlan::Unnest(_))
        || node.expressions().iter().any(|expr| expr.is_volatile())
}

impl RowMap {
    pub fn plan<'a>(session: &'a mut Session, sql: &'a str, columns: SchemaRef) -> Running<'a, Self> {
        Box::pin(async move {
            let transform = Transform::parse(sql, &Destination::default())?;
            let program = transform.plan(session, &RecordBatch::new_empty(columns), None).await??;
            let look = |expr: &ast::Expr| {
                if reads_clock(expr) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            };
            if ast::visit_expressions(&transform.query, look).is_break()
                || has_node(&program.written, is_impure)
            {
                return Err(Error::invalid("it must give the same result each time for the same row")
                    .because("it reads a table, the clock or a random number, or gives several rows")
                    .with_hint("do that in a view of the table"));
            }
            let mut outputs = Vec::new();
            for (column, (_, flow)) in program.written.schema().fields().iter().zip(&program.outputs) {
                let mut field = Field::optional(column.name(), Field::from_arrow(column)?.ty);
                crate::ddl::create::to_microseconds(&mut field.ty);
                outputs.push((field, flow.from.clone()));
            }
            Ok(Self { outputs, deciding: program.deciding.clone(), program })
        })
    }

    /// The rows that come out, and the places of those that they come from. It is `None` if a row makes it fail,
    /// and does not say how, since that would show the row's values.
    pub fn run(&mut self, rows: RecordBatch) -> Running<'_, Option<(RecordBatch, Vec<u32>)>> {
        Box::pin(async move {
            let (origins, mut faults) = ((0..rows.num_rows() as u32).collect(), Faults::default());
            match self.program.run(Traced { rows, origins }, &mut faults).await {
                Ok(given) if faults.into_refusals().is_empty() => Ok(Some((given.rows, given.origins))),
                Err(error) if error.kind() == vatn_base::ErrorKind::Limit => Err(error),
                _ => Ok(None),
            }
        })
    }
}
