//! `GROUP BY`, in two steps.
//!
//! First each thread groups its rows in a table that fits the processor's cache. A full table is emptied into
//! piles, by the hash of its keys, and piles go to disk when memory is short. Then the threads take one pile
//! after another and finish its groups. A pile that does not fit is divided again.

mod collect;
mod exec;
mod few;
mod index;
mod keys;
mod merge;
mod piles;
mod stored;
mod table;

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Column;

pub use exec::GroupExec;

/// What to compute.
#[derive(Debug)]
pub struct Grouping {
    pub keys: Vec<Arc<dyn PhysicalExpr>>,
    pub sets: Vec<GroupingSet>,
    pub calls: Vec<Call>,
    /// Whether to give each function's state, for another grouping to merge, in place of its value.
    pub gives_states: bool,
    /// The keys, the set's id if sets have one, and then the calls.
    pub schema: SchemaRef,
}

#[derive(Debug, Clone)]
pub struct GroupingSet {
    /// Ascending positions among the grouping's keys. The others are null in its rows.
    pub keys: Vec<usize>,
    pub id: Option<ScalarValue>,
    pub source: Source,
}

/// What a grouping set is computed from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Rows,
    /// The rows' keys alone: the functions see no row.
    Keys,
    /// The groups of an earlier set, which has all of this one's keys.
    Set(usize),
}

#[derive(Debug, Clone)]
pub struct Call {
    pub function: Arc<AggregateFunctionExpr>,
    pub input: CallInput,
}

#[derive(Debug, Clone)]
pub enum CallInput {
    /// The function's own arguments, of the rows that pass a filter.
    Arguments(Option<Arc<dyn PhysicalExpr>>),
    /// Columns that hold its states.
    States(Range<usize>),
}

impl Call {
    /// A function with `ORDER BY` is given those keys after its arguments.
    fn arguments(&self) -> impl Iterator<Item = Arc<dyn PhysicalExpr>> {
        let keys = self.function.order_bys().iter().map(|key| key.expr.clone());
        self.function.expressions().into_iter().chain(keys)
    }
}

impl Grouping {
    pub fn can_group_by(ty: &DataType) -> bool {
        keys::plain_type(ty).is_some()
    }

    /// How many of the first columns tell groups apart: the keys, and the set's id.
    pub fn key_columns(&self) -> usize {
        self.keys.len() + usize::from(self.sets.iter().any(|set| set.id.is_some()))
    }

    /// The same in two steps: one for any part of the rows, and one that merges the groups of all parts.
    pub fn halves(&self) -> Result<(Self, Self)> {
        let mut fields = self.schema.fields()[..self.key_columns()].to_vec();
        let columns =
            fields.iter().enumerate().map(|(at, field)| Arc::new(Column::new(field.name(), at)) as _);
        let (keys, mut merging): (Vec<Arc<dyn PhysicalExpr>>, _) = (columns.collect(), Vec::new());
        for Call { function, .. } in &self.calls {
            let (start, states) = (fields.len(), function.state_fields()?);
            fields.extend(states.iter().map(|state| Arc::new(state.as_ref().clone().with_nullable(true))));
            merging.push(Call { function: function.clone(), input: CallInput::States(start..fields.len()) });
        }
        let first = Self {
            keys: self.keys.clone(),
            sets: self.sets.clone(),
            calls: self.calls.clone(),
            gives_states: true,
            schema: Arc::new(Schema::new(fields)),
        };
        let sets = vec![GroupingSet { keys: (0..keys.len()).collect(), id: None, source: Source::Rows }];
        let (gives_states, schema) = (self.gives_states, self.schema.clone());
        Ok((first, Self { keys, sets, calls: merging, gives_states, schema }))
    }

    /// The columns of a set's unfinished groups: the code of the keys, the keys, and each function's state.
    fn state_schema(&self, set: usize) -> Result<SchemaRef> {
        let mut types = vec![DataType::UInt64];
        types.extend(self.plain_types(set));
        for call in &self.calls {
            types.extend(call.function.state_fields()?.iter().map(|field| field.data_type().clone()));
        }
        let fields = types.into_iter().enumerate().map(|(at, ty)| Field::new(at.to_string(), ty, true));
        Ok(Arc::new(Schema::new(fields.collect::<Vec<_>>())))
    }

    fn plain_types(&self, set: usize) -> impl Iterator<Item = DataType> {
        self.sets[set].keys.iter().filter_map(|key| keys::plain_type(self.schema.field(*key).data_type()))
    }
}
