//! The figures that a manifest would have for a file, from its footer and its partition.

use bytes::Bytes;
use parquet::basic::Type as PhysicalType;
use vatn_base::Result;
use vatn_table::properties::Properties;
use vatn_table::read::{Binder, Footer};
use vatn_table::write::describe_parquet;
use vatn_table::{ColumnStats, DataFile};

use super::Layout;
use crate::procedure::has_plain_statistics;

/// Its rows, row groups and top-level columns. A column that cannot be read fails only the scans that want it.
pub(super) fn from_footer(layout: &Layout, footer: &Footer) -> Result<DataFile> {
    let (stored, mapping) = (footer.schema.fields(), layout.mapping());
    let binder = match layout.by_id {
        true => Binder::by_id("UTC", stored, Some(&mapping))?,
        false => Binder::by_name("UTC", &mapping),
    };
    let leaves = footer.metadata.file_metadata().schema_descr();
    let roots: Vec<_> = (0..leaves.num_columns()).map(|leaf| leaves.get_column_root_idx(leaf)).collect();
    let mut ids = vec![None; roots.len()];
    for field in &layout.schema.fields {
        if !field.ty.is_primitive() || layout.partition_by.contains(&field.id) {
            continue;
        }
        let Some((root, _)) = binder.bind(field, stored).ok().and_then(|bound| bound.stored()) else {
            continue;
        };
        let Ok(leaf) = roots.binary_search(&root) else { continue };
        let physical = leaves.column(leaf).physical_type();
        // Hive's first writers ordered a decimal's bytes as if each were signed.
        let is_misordered = physical == PhysicalType::FIXED_LEN_BYTE_ARRAY
            && footer.metadata.row_groups().iter().any(|group| {
                group.column(leaf).statistics().is_some_and(|figures| figures.is_min_max_deprecated())
            });
        if !is_misordered && has_plain_statistics(stored[root].data_type(), physical, &field.ty) {
            ids[leaf] = Some(field.id);
        }
    }
    describe_parquet(&footer.metadata, &ids, &layout.schema, &Properties::new())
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
