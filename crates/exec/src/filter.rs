//! The condition that a join hands to the scans under its probe side: "this column is among my keys".

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::cast::as_boolean_array;
use datafusion::common::{Result, ScalarValue, internal_datafusion_err};
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, lit};
use parking_lot::RwLock;

use crate::KeySet;

/// The rows for which a condition is true, and so neither false nor NULL.
pub fn true_rows(truth: &dyn Array) -> Result<BooleanBuffer> {
    let truth = as_boolean_array(truth)?;
    Ok(truth.nulls().map_or_else(|| truth.values().clone(), |nulls| truth.values() & nulls.inner()))
}

/// Where a join leaves one column's keys, once it has read its build side.
#[derive(Debug, Clone, Default)]
pub struct KeySlot(Arc<RwLock<Option<Arc<KeySet>>>>);

impl KeySlot {
    pub(crate) fn publish(&self, keys: Option<KeySet>) {
        *self.0.write() = keys.map(Arc::new);
    }
}

impl PartialEq for KeySlot {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for KeySlot {}

impl Hash for KeySlot {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

/// False only for rows that the join would drop, so a scan may apply it to all its rows, some or none. It
/// never fails and is never NULL. The keys are there before the scan is first polled, or they never come.
#[derive(Debug, Clone, Eq)]
pub struct KeyFilter {
    column: Arc<dyn PhysicalExpr>,
    slot: KeySlot,
}

impl KeyFilter {
    pub fn new(column: Arc<dyn PhysicalExpr>, slot: KeySlot) -> Self {
        Self { column, slot }
    }

    pub fn column(&self) -> &Arc<dyn PhysicalExpr> {
        &self.column
    }

    pub fn keys(&self) -> Option<Arc<KeySet>> {
        self.slot.0.read().clone()
    }
}

impl PartialEq for KeyFilter {
    fn eq(&self, other: &Self) -> bool {
        self.column.eq(&other.column) && self.slot == other.slot
    }
}

impl Hash for KeyFilter {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.column.hash(state);
        self.slot.hash(state);
    }
}

impl fmt::Display for KeyFilter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} IN join_keys", self.column)
    }
}

impl PhysicalExpr for KeyFilter {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(false)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let Some(keys) = self.keys() else { return Ok(ColumnarValue::Scalar(true.into())) };
        let column = self.column.evaluate(batch)?.into_array(batch.num_rows())?;
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::new(keys.may_contain(&column)?, None))))
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        vec![&self.column]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn PhysicalExpr>>,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        let column = children.pop().ok_or_else(|| internal_datafusion_err!("a key filter needs a column"))?;
        Ok(Arc::new(Self::new(column, self.slot.clone())))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }

    /// The keys' range, as a condition that DataFusion can prune by.
    fn snapshot(&self) -> Result<Option<Arc<dyn PhysicalExpr>>> {
        let compare = |op, bound: &ScalarValue| -> Arc<dyn PhysicalExpr> {
            Arc::new(BinaryExpr::new(self.column.clone(), op, lit(bound.clone())))
        };
        Ok(Some(match self.keys().as_deref().and_then(KeySet::bounds) {
            Some((least, most)) => Arc::new(BinaryExpr::new(
                compare(Operator::GtEq, least),
                Operator::And,
                compare(Operator::LtEq, most),
            )),
            None => lit(true),
        }))
    }
}
