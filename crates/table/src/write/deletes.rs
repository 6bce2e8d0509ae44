//! Writing deleted positions: Parquet files in version 2, and deletion vectors in a Puffin file in version 3.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray, UInt32Array};
use futures::{FutureExt, StreamExt, TryStreamExt};
use roaring::RoaringTreemap;
use serde_json::json;
use vatn_base::{Error, Result};

use super::NewFiles;
use super::file::{FileLayout, RollingFile};
use crate::properties::{self, Properties};
use crate::puffin::PuffinWriter;
use crate::{Content, DataFile, Field, FieldId, Schema, Table, Type};

const VECTOR_MAGIC: [u8; 4] = [0xd1, 0xd3, 0x39, 0x64];
const FILES_IN_FLIGHT: usize = 8;
const ROWS_PER_BATCH: usize = 8192;

/// A `deletion-vector-v1` blob: its length, the magic and bitmap, and their checksum.
fn encode_vector(positions: &RoaringTreemap) -> std::io::Result<Vec<u8>> {
    let mut body = VECTOR_MAGIC.to_vec();
    positions.serialize_into(&mut body)?;
    Ok([&(body.len() as u32).to_be_bytes()[..], &body, &crc32fast::hash(&body).to_be_bytes()].concat())
}

/// A length, a bitmap and a checksum, as Iceberg and Delta Lake both store them.
pub fn decode_vector(blob: &[u8]) -> Result<RoaringTreemap> {
    let decode = || {
        let (length, rest) = blob.split_first_chunk::<4>()?;
        let (body, checksum) = rest.split_last_chunk::<4>()?;
        let intact = u32::from_be_bytes(*length) as usize == body.len()
            && crc32fast::hash(body).to_be_bytes() == *checksum;
        RoaringTreemap::deserialize_from(body.strip_prefix(&VECTOR_MAGIC).filter(|_| intact)?).ok()
    };
    decode().ok_or_else(|| Error::corrupt("the deletion vector is damaged"))
}

fn template_for(data: &DataFile) -> DataFile {
    DataFile {
        content: Content::PositionDeletes,
        spec_id: data.spec_id,
        partition: data.partition.clone(),
        referenced_data_file: Some(data.path.clone()),
        ..DataFile::default()
    }
}

/// Writes the delete files of one change.
#[derive(Debug)]
pub struct DeleteWriter(Arc<FileLayout>);

impl DeleteWriter {
    pub fn new(table: &Table, new_files: NewFiles) -> Result<Self> {
        let fields = vec![
            Field::optional("file_path", Type::String).with_id(FieldId::DELETED_FILE).into_required(),
            Field::optional("pos", Type::Long).with_id(FieldId::DELETED_POSITION).into_required(),
        ];
        // Whole paths as bounds let readers see which data file the deletes are for.
        let settings = Properties::from([(properties::METRICS.name.to_owned(), "full".to_owned())]);
        Ok(Self(Arc::new(FileLayout::new(
            table,
            Schema { fields, ..Schema::default() },
            &settings,
            true,
            new_files,
        )?)))
    }

    /// Leaves waiting for the disk to the commit, whose [`Change`](crate::Change) must say so.
    #[must_use]
    pub fn unsynced(mut self) -> Self {
        if let Some(layout) = Arc::get_mut(&mut self.0) {
            layout.unsynced = true;
        }
        self
    }

    /// Writes, for each data file, all the positions that are deleted from it.
    pub async fn write(&self, deletes: Vec<(&DataFile, RoaringTreemap)>) -> Result<Vec<DataFile>> {
        let deletes: Vec<_> = deletes.into_iter().filter(|(_, positions)| !positions.is_empty()).collect();
        if self.0.table.metadata.format_version >= 3 {
            let vectors = deletes.into_iter().map(|(data, positions)| (template_for(data), positions));
            return self.write_vectors(vectors.collect()).await;
        }
        let alone = deletes.iter().map(|(data, positions)| vec![(*data, positions)]);
        Ok(self.write_shared(alone.collect()).await?.concat())
    }

    /// Writes a file of version 2 for each list, or more if one is full. A list's data files are of one
    /// partition, and in order of path.
    pub async fn write_shared(
        &self,
        lists: Vec<Vec<(&DataFile, &RoaringTreemap)>>,
    ) -> Result<Vec<Vec<DataFile>>> {
        let writes: Vec<_> = lists.iter().map(|list| self.write_positions(list).boxed()).collect();
        futures::stream::iter(writes).buffered(FILES_IN_FLIGHT).boxed().try_collect().await
    }

    async fn write_positions(&self, deletes: &[(&DataFile, &RoaringTreemap)]) -> Result<Vec<DataFile>> {
        let internal = |e| Error::internal("cannot write position deletes").because(e);
        let Some(mut template) = deletes.first().map(|(data, _)| template_for(data)) else {
            return Ok(Vec::new());
        };
        template.referenced_data_file.take_if(|_| deletes.len() > 1);
        let paths = StringViewArray::from_iter_values(deletes.iter().map(|(data, _)| &data.path));
        let mut file = RollingFile::new(self.0.clone(), template, "-deletes.parquet");
        let (mut files, mut rows) = (Vec::new(), Vec::new());
        for (index, (_, positions)) in deletes.iter().enumerate() {
            let mut positions = positions.iter();
            loop {
                rows.extend(positions.by_ref().take(ROWS_PER_BATCH - rows.len()).map(|row| row as i64));
                files.resize(rows.len(), index as u32);
                let is_full = rows.len() == ROWS_PER_BATCH;
                if is_full || index + 1 == deletes.len() {
                    let files = UInt32Array::from(std::mem::take(&mut files));
                    let paths = arrow::compute::take(&paths, &files, None).map_err(internal)?;
                    let columns: Vec<ArrayRef> =
                        vec![paths, Arc::new(Int64Array::from(std::mem::take(&mut rows)))];
                    file.write(&RecordBatch::try_new(self.0.stored.clone(), columns).map_err(internal)?)
                        .await?;
                }
                if !is_full {
                    break;
                }
            }
        }
        file.finish().await
    }

    async fn write_vectors(&self, deletes: Vec<(DataFile, RoaringTreemap)>) -> Result<Vec<DataFile>> {
        let Some((first, _)) = deletes.first() else {
            return Ok(Vec::new());
        };
        let location = self.0.new_location(first.spec_id, &Vec::new(), "-deletes.puffin")?;
        let (mut puffin, mut files) = (PuffinWriter::new(), Vec::new());
        for (template, mut positions) in deletes {
            positions.optimize();
            let blob = encode_vector(&positions)
                .map_err(|e| Error::internal("cannot write a deletion vector").because(e))?;
            let description = json!({
                "type": "deletion-vector-v1", "fields": [FieldId::POSITION], "snapshot-id": -1, "sequence-number": -1,
                "properties": {"referenced-data-file": template.referenced_data_file, "cardinality": positions.len().to_string()},
            });
            files.push(DataFile {
                path: location.as_str().to_owned(),
                format: "PUFFIN".to_owned(),
                rows: positions.len() as i64,
                content_offset: Some(puffin.add(description, &blob) as i64),
                content_bytes: Some(blob.len() as i64),
                ..template
            });
        }
        let (puffin, _) = puffin.finish();
        files.iter_mut().for_each(|file| file.bytes = puffin.len() as i64);
        self.0.table.io.storage.write(&location, puffin).await?;
        Ok(files)
    }
}
