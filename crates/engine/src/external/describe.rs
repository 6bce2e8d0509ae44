//! The figures that a manifest would have for a file, from its footer and its partition.

use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use parquet::basic::Type as PhysicalType;
use vatn_base::Result;
use vatn_table::properties::Properties;
use vatn_table::read::{Binder, Footer};
use vatn_table::schema::NameMapping;
use vatn_table::write::describe_parquet;
use vatn_table::{ColumnStats, DataFile, Field, Schema};

use super::Layout;
use crate::procedure::has_plain_statistics;

/// As many as an Iceberg table keeps figures of. The others still prune row groups.
const DESCRIBED_COLUMNS: usize = 100;

/// Describes the files of one table, which mostly have the same columns.
pub(super) struct Describer {
    /// The top-level columns that get figures.
    columns: Schema,
    mapping: NameMapping,
    by_id: bool,
    /// Which figures to keep, as an Iceberg table's properties say.
    pub(super) settings: Properties,
    /// The last file's columns, and where each of those above is among them.
    last: Option<(SchemaRef, Vec<Option<usize>>)>,
}

impl Describer {
    pub(super) fn new(layout: &Layout) -> Self {
        let is_plain = |field: &&Field| field.ty.is_primitive() && !layout.partition_by.contains(&field.id);
        let fields = layout.schema.fields.iter().filter(is_plain).take(DESCRIBED_COLUMNS).cloned().collect();
        Self {
            columns: Schema { fields, ..Schema::default() },
            mapping: layout.mapping(),
            by_id: layout.by_id,
            settings: Properties::new(),
            last: None,
        }
    }

    /// A column that cannot be read fails only the scans that want it.
    fn find(&self, stored: &SchemaRef) -> Result<Vec<Option<usize>>> {
        let binder = match self.by_id {
            true => Binder::by_id("UTC", stored.fields(), Some(&self.mapping))?,
            false => Binder::by_name("UTC", &self.mapping),
        };
        let position = |field: &Field| Some(binder.bind(field, stored.fields()).ok()?.stored()?.0);
        Ok(self.columns.fields.iter().map(position).collect())
    }

    /// A file's rows, row groups and figures.
    pub(super) fn describe(&mut self, footer: &Footer) -> Result<DataFile> {
        let positions = match self.last.take().filter(|(stored, _)| *stored == footer.schema) {
            Some((_, positions)) => positions,
            None => self.find(&footer.schema)?,
        };
        let leaves = footer.metadata.file_metadata().schema_descr();
        let roots: Vec<_> = (0..leaves.num_columns()).map(|leaf| leaves.get_column_root_idx(leaf)).collect();
        let mut ids = vec![None; roots.len()];
        for (field, root) in self.columns.fields.iter().zip(&positions) {
            let Some(leaf) = root.and_then(|root| roots.binary_search(&root).ok()) else { continue };
            let (stored, physical) =
                (footer.schema.field(roots[leaf]).data_type(), leaves.column(leaf).physical_type());
            // Hive's first writers ordered a decimal's bytes as if each were signed.
            let is_misordered = physical == PhysicalType::FIXED_LEN_BYTE_ARRAY
                && footer.metadata.row_groups().iter().any(|group| {
                    group.column(leaf).statistics().is_some_and(|figures| figures.is_min_max_deprecated())
                });
            let is_relabelled = footer.julian(roots[leaf]).is_some();
            if !is_misordered && !is_relabelled && has_plain_statistics(stored, physical, &field.ty) {
                ids[leaf] = Some(field.id);
            }
        }
        self.last = Some((footer.schema.clone(), positions));
        describe_parquet(&footer.metadata, &ids, &self.columns, &self.settings)
    }
}

/// With figures for the partition columns, which estimates go by.
pub(super) fn with_partition(layout: &Layout, mut file: DataFile) -> DataFile {
    file.columns.retain(|column| !layout.partition_by.contains(&column.id));
    for (column, value) in layout.partition_columns().zip(&file.partition) {
        if column.ty.is_floating() {
            continue;
        }
        let bound = value.as_ref().map(|value| Bytes::from(value.to_bytes(&column.ty)));
        file.columns.push(ColumnStats {
            id: column.id,
            values: Some(file.rows),
            nulls: Some(if value.is_some() { 0 } else { file.rows }),
            lower: bound.clone(),
            upper: bound,
            ..ColumnStats::default()
        });
    }
    file.columns.sort_by_key(|column| column.id);
    file
}
