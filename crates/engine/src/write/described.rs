//! What a write has made, as rows that a worker can send.

use std::fmt;
use std::sync::Arc;

use arrow::array::{AsArray, BinaryArray, RecordBatch, StringArray, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use roaring::RoaringTreemap;
use vatn_base::{Error, Result};
use vatn_table::Sketches;

use super::Written;
use super::exec::{Twice, marked_twice};
use crate::Lift;

/// A row has a new file as JSON; or the path of a file, and its marked positions; or the sketches and the count.
pub(super) fn description() -> SchemaRef {
    Arc::new(Schema::new(vec![
        Field::new("file", DataType::Utf8, true),
        Field::new("bytes", DataType::Binary, true),
        Field::new("touched", DataType::UInt64, true),
    ]))
}

fn undescribable(error: impl fmt::Display) -> Error {
    Error::internal("cannot pass on what was written").because(error)
}

pub(super) fn describe(written: &Written) -> Result<RecordBatch> {
    let (mut files, mut bytes) = (vec![None], vec![Some(written.sketches.to_bytes()?)]);
    for file in &written.files {
        files.push(Some(serde_json::to_string(file).map_err(undescribable)?));
        bytes.push(None);
    }
    for (path, marked) in &written.marked {
        let mut positions = Vec::new();
        marked.serialize_into(&mut positions).map_err(undescribable)?;
        files.push(Some(path.clone()));
        bytes.push(Some(positions));
    }
    let touched = UInt64Array::from_iter((0..files.len()).map(|row| (row == 0).then_some(written.touched)));
    let (files, bytes) = (StringArray::from(files), BinaryArray::from_iter(bytes));
    RecordBatch::try_new(description(), vec![Arc::new(files), Arc::new(bytes), Arc::new(touched)]).lift()
}

/// What all the tasks of a write have made. Two of them may have marked one row.
pub(super) async fn read_back(
    mut batches: SendableRecordBatchStream,
    marks: Option<Twice>,
) -> Result<Written> {
    let mut written = Written::default();
    while let Some(batch) = batches.try_next().await.lift()? {
        written.touched += batch.column(2).as_primitive::<UInt64Type>().iter().flatten().sum::<u64>();
        for row in batch.column(0).as_string::<i32>().iter().zip(batch.column(1).as_binary::<i32>()) {
            match row {
                (Some(file), None) => written.files.push(serde_json::from_str(file).map_err(undescribable)?),
                (Some(path), Some(bytes)) => {
                    let more = RoaringTreemap::deserialize_from(bytes).map_err(undescribable)?;
                    let marked = written.marked.entry(path.to_owned()).or_default();
                    if marks == Some(Twice::Refused) && !marked.is_disjoint(&more) {
                        return Err(marked_twice());
                    }
                    *marked |= more;
                }
                (None, sketches) => written.sketches.add(Sketches::from_bytes(sketches.unwrap_or_default())?),
            }
        }
    }
    Ok(written)
}
