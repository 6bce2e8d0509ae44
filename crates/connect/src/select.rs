//! What vatn may ask of a database. Every part has vatn's meaning, whatever the database would make of it.
//!
//! Text compares by its UTF-8 bytes, so case and trailing spaces count. NaN equals itself and is above all other
//! numbers, and -0.0 equals 0.0. Conditions have SQL's three values. All this holds for the values as vatn reads
//! them, after the driver's mapping.

use std::sync::Arc;

use datafusion::scalar::ScalarValue;
use vatn_table::Type;

use crate::{Column, SourceTable};

/// A column of one of a [`Select`]'s tables: table 0 is `from`, and the others are those of `joins`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ColumnRef {
    pub table: usize,
    pub column: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

/// A value in a condition is never null, and has its column's Arrow type, except that text is always `Utf8`.
#[derive(Debug, Clone, PartialEq)]
pub enum Condition {
    Compare(ColumnRef, Comparison, ScalarValue),
    /// The columns have one type, or are both integers or both decimals.
    CompareColumns(ColumnRef, Comparison, ColumnRef),
    /// There is at least one value.
    In(ColumnRef, Vec<ScalarValue>),
    IsNull(ColumnRef),
    /// `%` is any text, `_` is one character, and `\` comes only before one of these three.
    Like(ColumnRef, String),
    Not(Box<Condition>),
    And(Vec<Condition>),
    Or(Vec<Condition>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Output {
    Column(ColumnRef),
    CountRows,
    Count(ColumnRef),
    CountDistinct(ColumnRef),
    Min(ColumnRef),
    Max(ColumnRef),
    /// The exact sum of integers or decimals, as a `DECIMAL(38, s)` with the column's scale.
    Sum(ColumnRef),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SortKey {
    pub by: Output,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    /// Keeps the rows that have a match. Only `on` names the table's columns.
    Semi,
    /// Keeps the rows that have none.
    Anti,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Join {
    pub kind: JoinKind,
    pub table: Arc<SourceTable>,
    pub on: Vec<Condition>,
}

/// Its clauses apply in the order of its fields.
#[derive(Debug, Clone, PartialEq)]
pub struct Select {
    pub from: Arc<SourceTable>,
    pub joins: Vec<Join>,
    pub filter: Vec<Condition>,
    /// With no keys there is exactly one group, even of no rows. Without groups, all outputs are columns.
    pub group_by: Option<Vec<ColumnRef>>,
    pub order_by: Vec<SortKey>,
    pub limit: Option<u64>,
    /// There may be none, if only the number of rows matters.
    pub outputs: Vec<Output>,
}

impl Select {
    /// These columns of all the table's rows.
    pub fn of(from: Arc<SourceTable>, columns: impl IntoIterator<Item = usize>) -> Self {
        let outputs =
            columns.into_iter().map(|column| Output::Column(ColumnRef { table: 0, column })).collect();
        let (joins, filter, order_by) = (Vec::new(), Vec::new(), Vec::new());
        Self { from, joins, filter, group_by: None, order_by, limit: None, outputs }
    }

    pub fn table(&self, position: usize) -> &SourceTable {
        position.checked_sub(1).map_or(&self.from, |join| &self.joins[join].table)
    }

    pub fn column(&self, at: ColumnRef) -> &Column {
        &self.table(at.table).columns[at.column]
    }

    /// What an output is decoded as. A key, a minimum and a maximum are described as their column is.
    pub fn result_of(&self, output: Output) -> Column {
        match output {
            Output::Column(at) | Output::Min(at) | Output::Max(at) => {
                let always_there = output == Output::Column(at)
                    && at.table.checked_sub(1).is_none_or(|join| self.joins[join].kind == JoinKind::Inner);
                let column = self.column(at);
                Column { nullable: column.nullable || !always_there, ..column.clone() }
            }
            Output::CountRows | Output::Count(_) | Output::CountDistinct(_) => {
                Column { nullable: false, ..Column::new("count", Type::Long, "") }
            }
            Output::Sum(at) => {
                let scale = if let Type::Decimal { scale, .. } = self.column(at).ty { scale } else { 0 };
                Column::new("sum", Type::Decimal { precision: 38, scale }, "")
            }
        }
    }

    /// The columns of the result.
    pub fn results(&self) -> Vec<Column> {
        self.outputs.iter().map(|output| self.result_of(*output)).collect()
    }
}
