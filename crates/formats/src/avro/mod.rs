//! Avro's container files. The library decodes the rows, and `blocks` makes sure that they are all there.

mod blocks;

use std::io::Read;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow_avro::reader::ReaderBuilder;
use vatn_base::{Error, Result};

use self::blocks::{Blocks, Run, put_long};
use crate::typed::{Batches, damaged};
use crate::{Format, Input};

const SYNC: [u8; 16] = [0; 16];

/// The start of an uncompressed file with this schema.
fn header(schema: &str) -> Vec<u8> {
    let mut header = b"Obj\x01\x02".to_vec();
    for text in ["avro.schema", schema] {
        put_long(&mut header, text.len() as u64);
        header.extend(text.as_bytes());
    }
    header.push(0);
    header.extend(SYNC);
    header
}

pub(crate) fn schema(input: &Input) -> Result<SchemaRef> {
    let header = header(&Blocks::open(input)?.schema);
    let reader = ReaderBuilder::new().build(&header[..]).map_err(|error| {
        let refusal = Error::unsupported(format!("the schema of {} is not supported", input.name));
        match error.to_string() {
            cause if cause.contains("Failed to resolve") => refusal
                .because("a record in it holds itself, or a type that is not defined")
                .because(cause)
                .with_hint("a table's types cannot be recursive: export the records as JSON"),
            cause => refusal.because(cause).with_hint("each row must be an Avro record"),
        }
    });
    Ok(reader?.schema())
}

pub(crate) fn batches(input: &Input, columns: &[usize]) -> Result<Batches> {
    let (mut blocks, name, columns) = (Blocks::open(input)?, input.name.clone(), columns.to_vec());
    let header = header(&blocks.schema);
    Ok(Box::new(std::iter::from_fn(move || {
        let run = blocks.next_run().transpose()?;
        Some(run.and_then(|run| {
            let batch =
                decode(&header, &run).and_then(|all| all.project(&columns).map_err(|e| e.to_string()));
            batch.map_err(|cause| damaged(&name, Format::Avro, cause))
        }))
    })))
}

/// Hands the run to the library as a file of one block.
///
/// The library never returns from a block that has bytes left after its rows. So the block claims twice the
/// rows that it has: a second batch, or a failure to read one, then shows such bytes.
fn decode(header: &[u8], run: &Run) -> Result<RecordBatch, String> {
    let mut start = header.to_vec();
    put_long(&mut start, 2 * run.rows as u64);
    put_long(&mut start, run.bytes.len() as u64);
    let file = start.as_slice().chain(run.bytes.as_slice()).chain(SYNC.as_slice());
    let mut reader = ReaderBuilder::new().with_batch_size(run.rows).build(file).map_err(|e| e.to_string())?;
    let batch = reader.next().transpose().map_err(|e| e.to_string())?;
    batch.filter(|_| reader.next().is_none()).ok_or_else(|| "a block holds more than its rows".to_owned())
}
