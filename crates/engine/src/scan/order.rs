//! Reading first the files that a sort with a `LIMIT` is likeliest to want.

use arrow::compute::SortOptions;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion_datasource::PartitionedFile;
use vatn_table::{DataFile, Field, Value};

use super::FileSet;
use super::file::OpenFile;
use super::pieces::{self, Piece, Run};
use super::source::Source;

/// A column that rows are sorted by.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub(super) struct Ranking {
    /// Its position in the scan's schema.
    pub(super) column: usize,
    pub(super) field: Field,
    pub(super) descending: bool,
    pub(super) nulls_first: bool,
}

impl Ranking {
    /// `sort` is on the scan's output.
    pub(super) fn new(source: &Source, sort: &PhysicalSortExpr) -> Option<Self> {
        let projected = source.projection.as_ref().get(sort.expr.downcast_ref::<Column>()?.index())?;
        let column = projected.expr.downcast_ref::<Column>()?.index();
        let (field, SortOptions { descending, nulls_first }) =
            (source.set.fields.get(column)?.clone(), sort.options);
        Some(Self { column, field, descending, nulls_first })
    }

    pub(super) fn options(&self) -> SortOptions {
        SortOptions::new(self.descending, self.nulls_first)
    }

    /// The key on the scan's own columns.
    pub(super) fn on_columns(&self) -> PhysicalSortExpr {
        PhysicalSortExpr::new(std::sync::Arc::new(Column::new(&self.field.name, self.column)), self.options())
    }

    pub(super) fn has_no_nulls(&self, file: &DataFile) -> bool {
        self.field.required || file.column(self.field.id).is_some_and(|stats| stats.nulls == Some(0))
    }

    /// A value that none of the file's comes before, or else after, nulls and NaN aside.
    pub(super) fn bound(&self, file: &DataFile, first: bool) -> Option<Value> {
        let stats = file.column(self.field.id)?;
        Value::from_bytes(
            if first == self.descending { &stats.upper } else { &stats.lower }.as_ref()?,
            &self.field.ty,
        )
    }

    /// Whether the first rows are likelier at the file's end. Files that are not sorted tend to rise.
    fn is_against(&self, set: &FileSet, file: &DataFile) -> bool {
        let orders = set.table.iter().flat_map(|(metadata, _)| &metadata.sort_orders);
        let mut leading = orders
            .filter(|order| Some(order.order_id) == file.sort_order_id)
            .filter_map(|order| order.fields.first());
        self.descending != leading.any(|sorted| sorted.source_id == self.field.id && sorted.descending())
    }

    pub(super) fn reads_backwards(&self, file: &OpenFile) -> bool {
        self.is_against(&file.taken.set, file.taken.piece.data_file())
    }

    /// Puts first the files whose bounds promise the first rows, so that the rest may be skipped.
    pub(super) fn best_first(&self, set: &FileSet, files: Vec<PartitionedFile>) -> Vec<PartitionedFile> {
        let ranked = |piece: Piece| {
            let file = piece.data_file();
            let place =
                if self.is_against(set, file) { u64::MAX - piece.bytes.start } else { piece.bytes.start };
            // The order of a float's bits is that of its value only above zero.
            let bound = self.bound(file, true).map(|bound| match bound {
                Value::Double(bits) => Value::Double(if bits >> 63 == 1 { !bits } else { bits | 1 << 63 }),
                other => other,
            });
            (bound, place, piece)
        };
        let mut pieces: Vec<_> = Run::pieces(files.iter()).map(ranked).collect();
        pieces
            .sort_by(|a, b| if self.descending { b.0.cmp(&a.0) } else { a.0.cmp(&b.0) }.then(a.1.cmp(&b.1)));
        pieces::runs(pieces.into_iter().map(|(.., piece)| piece).collect(), files.len())
    }
}
