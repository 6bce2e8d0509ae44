//! Writing one file that is to stand in the place of another.

use std::sync::Arc;

use arrow::array::RecordBatch;
use vatn_base::Result;

use super::file::{FileLayout, RollingFile};
use super::{NewFiles, stored};
use crate::{Content, DataFile, Schema, Table};

/// Writes rows in the order given, to one file of the same kind and partition as the old one.
pub struct FileCopy {
    layout: Arc<FileLayout>,
    file: RollingFile,
}

impl FileCopy {
    pub fn new(table: &Table, old: &DataFile, schema: Schema, new_files: NewFiles) -> Result<Self> {
        let mut layout = FileLayout::new(table, schema, &table.metadata.properties, true, new_files)?;
        layout.target_bytes = usize::MAX;
        let template = DataFile {
            content: old.content,
            spec_id: old.spec_id,
            partition: old.partition.clone(),
            equality_ids: old.equality_ids.clone(),
            sort_order_id: old.sort_order_id,
            ..DataFile::default()
        };
        let (layout, suffix) =
            (Arc::new(layout), if old.content == Content::Data { ".parquet" } else { "-deletes.parquet" });
        Ok(Self { file: RollingFile::new(layout.clone(), template, suffix), layout })
    }

    /// Columns after the schema's are passed over.
    pub async fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        self.file.write(&stored::to_stored(rows, &self.layout.schema, &self.layout.stored)?).await
    }

    /// The file, unless it got no rows.
    pub async fn finish(self) -> Result<Option<DataFile>> {
        Ok(self.file.finish().await?.pop())
    }
}
